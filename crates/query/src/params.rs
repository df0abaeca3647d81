//! The parser for the parameters of a query string, a form or a command line.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use meterbook_storage::{ServiceError, truncate_input};

/// Name-value pairs. Each `take_` method removes and validates one parameter; any that remains at the end is unknown.
#[derive(Clone, Debug, Default)]
pub struct QueryParams {
    remaining: Vec<(String, String)>,
    /// Every name that a `take_` method was called with, whether or not it was present.
    known_names: BTreeSet<&'static str>,
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for QueryParams {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let remaining = pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        Self { remaining, known_names: BTreeSet::new() }
    }
}

impl QueryParams {
    /// The pairs that have not been taken yet.
    pub fn pairs(&self) -> &[(String, String)] {
        &self.remaining
    }

    pub fn take_all(&mut self, name: &'static str) -> Vec<String> {
        self.known_names.insert(name);
        self.remaining.extract_if(.., |(key, _)| key == name).map(|(_, value)| value).collect()
    }

    /// Takes a parameter that must not be repeated.
    pub fn take_string(&mut self, name: &'static str) -> Result<Option<String>, ServiceError> {
        let mut values = self.take_all(name);
        if values.len() > 1 {
            return Err(ServiceError::Invalid(format!("`{name}` is given more than once")));
        }
        Ok(values.pop())
    }

    /// Takes a value and converts it with `parse`. `expected` describes the valid values in the error message.
    pub fn take_parsed<T>(
        &mut self,
        name: &'static str,
        expected: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, ServiceError> {
        let value = self.take_string(name)?;
        value.map(|value| parse(&value).ok_or_else(|| ServiceError::invalid_value(name, &value, expected))).transpose()
    }

    /// Takes a value that must be one of the names in `choices`.
    pub fn take_choice<T: Copy>(
        &mut self,
        name: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ServiceError> {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        self.take_parsed(name, &format!("one of {}", names.join(", ")), |value| {
            choices.iter().find(|(name, _)| *name == value).map(|(_, choice)| *choice)
        })
    }

    pub fn take_bool(&mut self, name: &'static str) -> Result<Option<bool>, ServiceError> {
        self.take_choice(name, &[("true", true), ("false", false)])
    }

    pub fn take_number(&mut self, name: &'static str, range: RangeInclusive<u32>) -> Result<Option<u32>, ServiceError> {
        let expected = format!("a whole number from {} to {}", range.start(), range.end());
        self.take_parsed(name, &expected, |value| value.parse().ok().filter(|number| range.contains(number)))
    }

    /// Fails if a parameter was not taken, and lists the known names.
    pub fn reject_unknown(self) -> Result<(), ServiceError> {
        let Some((name, _)) = self.remaining.first() else { return Ok(()) };
        let name = truncate_input(name);
        let expected = match Vec::from_iter(self.known_names).join(", ") {
            names if names.is_empty() => "none".into(),
            names => format!("one of {names}"),
        };
        Err(ServiceError::Invalid(format!("unknown parameter `{name}`; expected {expected}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn invalid_parameter_error_names_the_parameter_and_the_cause() {
        for (pairs, expected) in [
            (vec![("limit", "1"), ("limit", "2")], "`limit` is given more than once"),
            (vec![("limit", "11")], "a whole number from 1 to 10"),
            (vec![("bom", "yes")], "one of true, false"),
            (vec![("limt", "1")], "unknown parameter `limt`; expected one of bom, limit"),
        ] {
            let mut params: QueryParams = pairs.into_iter().collect();
            let result = params.take_number("limit", 1..=10).and(params.take_bool("bom")).and(params.reject_unknown());
            let message = result.unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
