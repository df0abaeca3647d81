//! A URL of this service. Building every link here keeps it under the base path and percent-encodes its values.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Link {
    base_path: String,
    route: String,
    pairs: Vec<(String, String)>,
}

impl Link {
    pub fn new(base_path: &str, route: &str) -> Self {
        Self { base_path: base_path.into(), route: route.into(), pairs: Vec::new() }
    }

    pub fn route(&self) -> &str {
        &self.route
    }

    pub fn pairs(&self) -> &[(String, String)] {
        &self.pairs
    }

    pub fn get_param(&self, name: &str) -> Option<&str> {
        self.pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn with_route(&self, route: &str) -> Self {
        Self { route: route.into(), ..self.clone() }
    }

    pub fn append_param(mut self, name: &str, value: &str) -> Self {
        self.pairs.push((name.into(), value.into()));
        self
    }

    /// Replaces every value of `name` with `value`.
    pub fn with_param(&self, name: &str, value: &str) -> Self {
        self.without_params(&[name]).append_param(name, value)
    }

    pub fn without_params(&self, names: &[&str]) -> Self {
        self.filter_params(|name, _| !names.contains(&name))
    }

    pub fn filter_params(&self, predicate: impl Fn(&str, &str) -> bool) -> Self {
        let mut link = self.clone();
        link.pairs.retain(|(name, value)| predicate(name, value));
        link
    }

    /// Returns the URL without its query string, as the `action` of a form needs it.
    pub fn format_path(&self) -> String {
        format!("{}{}", self.base_path, self.route)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.format_path())?;
        if self.pairs.is_empty() {
            return Ok(());
        }
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.pairs).finish();
        // `/` and `:` are valid in a query string, and keep time zones and timestamps readable.
        write!(f, "?{}", query.replace("%2F", "/").replace("%3A", ":"))
    }
}
