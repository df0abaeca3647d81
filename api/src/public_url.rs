//! The external URL of the service. Behind a reverse proxy, it may include a base path.

use std::str::FromStr;

use url::Url;

#[derive(Clone, Debug)]
pub struct PublicUrl(Url);

impl PublicUrl {
    /// The path without a trailing slash, which is empty for the root.
    pub fn base_path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }

    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    /// Returns the absolute URL of `route`, which must start with a slash.
    pub fn join_route(&self, route: &str) -> String {
        format!("{}{}{route}", self.origin(), self.base_path())
    }
}

impl FromStr for PublicUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let has_safe_path = |url: &Url| {
            !url.path().contains("//")
                && url.path().bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~".contains(&byte))
        };
        Url::parse(text)
            .ok()
            .filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().is_none() && has_safe_path(url))
            .map(Self)
            .ok_or_else(|| "expected a URL such as https://example.com/billing".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn public_url_accepts_only_http_urls_with_a_safe_path() {
        for (text, expected) in [
            ("https://example.com", Some("https://example.com/usage")),
            ("http://example.com:8080/billing/", Some("http://example.com:8080/billing/usage")),
            ("ftp://example.com", None),
            ("https://example.com/billing?a=1", None),
            ("https://example.com//billing", None),
            ("https://example.com/{id}", None),
            ("example.com", None),
        ] {
            let url = text.parse::<PublicUrl>().ok().map(|url| url.join_route("/usage"));
            assert_eq!(url.as_deref(), expected, "{text}");
        }
    }
}
