//! A SQL statement builder. Strings are sent only as server-side parameters, which prevents SQL injection.

use std::fmt::Display;

#[derive(Clone, Debug, PartialEq)]
enum Parameter {
    String(String),
    StringArray(Vec<String>),
}

/// A statement with its bound parameters and ClickHouse settings.
#[derive(Clone, Debug, Default)]
pub struct Sql {
    statement: String,
    parameters: Vec<Parameter>,
    settings: Vec<(&'static str, String)>,
}

impl Sql {
    pub fn new(statement: impl Into<String>) -> Self {
        Self { statement: statement.into(), ..Self::default() }
    }

    /// Binds a `String` parameter and returns its placeholder.
    pub fn bind_string(&mut self, value: &str) -> String {
        self.bind_parameter(Parameter::String(value.to_owned()), "String")
    }

    /// Binds an `Array(String)` parameter and returns its placeholder.
    pub fn bind_strings(&mut self, values: &[String]) -> String {
        self.bind_parameter(Parameter::StringArray(values.to_vec()), "Array(String)")
    }

    /// Sets the statement, which uses the placeholders that the `bind_` methods returned.
    #[must_use]
    pub fn with_statement(mut self, statement: impl Into<String>) -> Self {
        self.statement = statement.into();
        self
    }

    #[must_use]
    pub fn with_setting(mut self, name: &'static str, value: impl Display) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    fn bind_parameter(&mut self, value: Parameter, type_name: &str) -> String {
        self.parameters.push(value);
        format!("{{p{}:{type_name}}}", self.parameters.len() - 1)
    }

    pub(crate) fn into_query(self, client: &clickhouse::Client) -> clickhouse::query::Query {
        let mut query = client.query_raw(&self.statement);
        for (index, value) in self.parameters.into_iter().enumerate() {
            let name = format!("p{index}");
            query = match value {
                Parameter::String(value) => query.param(&name, value),
                Parameter::StringArray(values) => query.param(&name, values),
            };
        }
        self.settings.into_iter().fold(query, |query, (name, value)| query.with_setting(name, value))
    }
}

impl From<&str> for Sql {
    fn from(statement: &str) -> Self {
        Self::new(statement)
    }
}

impl From<String> for Sql {
    fn from(statement: String) -> Self {
        Self::new(statement)
    }
}

/// Formats integers as an array literal. Long lists must be inlined, since a parameter is limited to 128 KiB.
pub fn format_integer_array<N: Into<i128>>(numbers: impl IntoIterator<Item = N>) -> String {
    let items: Vec<String> = numbers.into_iter().map(|number| number.into().to_string()).collect();
    format!("[{}]", items.join(","))
}

/// Formats an `Array(UInt64)` expression that ClickHouse parses as one token, for lists of any length.
pub fn format_large_integer_array(numbers: impl IntoIterator<Item = u64>) -> String {
    format!("CAST('{}', 'Array(UInt64)')", format_integer_array(numbers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bound_values_get_numbered_placeholders_and_stay_out_of_the_statement() {
        let mut sql = Sql::default();
        let statement = format!("{} IN {}", sql.bind_string("O'Brien"), sql.bind_strings(&["{p0:String}".into()]));
        let sql = sql.with_statement(statement);
        assert_eq!(sql.statement, "{p0:String} IN {p1:Array(String)}");
        let expected = [Parameter::String("O'Brien".into()), Parameter::StringArray(vec!["{p0:String}".into()])];
        assert_eq!(sql.parameters, expected);
    }

    #[test]
    fn integer_arrays_format_empty_negative_and_maximum_values() {
        assert_eq!(format_integer_array([0_u8; 0]), "[]");
        assert_eq!(format_integer_array([-1, 2]), "[-1,2]");
        assert_eq!(format_large_integer_array([u64::MAX]), "CAST('[18446744073709551615]', 'Array(UInt64)')");
    }
}
