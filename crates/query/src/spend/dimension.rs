//! The dimensions that spend can be grouped by, each declared once.
//!
//! The `group_by` parser, its error message, the OpenAPI description and the command-line help follow from the
//! declaration. Pages rank by every dimension that has a filter of the same name.

use meterbook_auth::Scope;
use meterbook_storage::Sql;

use crate::filter_definition::ReadStrategy;
use crate::model_names::build_model_expression;

const MAX_TAG_KEY_BYTES: usize = 256;

/// Generates [`Dimension`] from one entry for each column of `requests` that can be grouped by.
macro_rules! declare_dimensions {
    ($($variant:ident { column: $column:literal, read_strategy: $read_strategy:ident, is_operator_only: $is_operator_only:literal })+) => {
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Dimension {
            $($variant,)+
            /// Every `key=value` pair. A request with two tags is counted in two rows, and once in the totals.
            Tag,
            /// The value of the tag with this key.
            TagValue(String),
        }

        impl Dimension {
            /// Every dimension that takes no argument.
            pub const ALL: &[Self] = &[$(Self::$variant,)+ Self::Tag];
            /// The valid values of `group_by`, for error messages.
            pub(crate) const EXPECTED: &str = concat!("none, or a comma list of ", $($column, ", ",)+ "tag and tag:KEY");

            /// The name in `group_by`, which is also the JSON field and the CSV column.
            pub fn name(&self) -> String {
                match self {
                    $(Self::$variant => $column.into(),)+
                    Self::Tag => "tag".into(),
                    Self::TagValue(key) => format!("tag:{key}"),
                }
            }

            pub(crate) fn read_strategy(&self) -> ReadStrategy {
                match self {
                    $(Self::$variant => ReadStrategy::$read_strategy,)+
                    Self::Tag | Self::TagValue(_) => ReadStrategy::Scan,
                }
            }

            /// Whether a key that is bound to an account is refused this dimension.
            pub(crate) fn is_operator_only(&self) -> bool {
                match self {
                    $(Self::$variant => $is_operator_only,)+
                    Self::Tag | Self::TagValue(_) => false,
                }
            }
        }
    };
}

declare_dimensions! {
    Model { column: "model", read_strategy: Rollups, is_operator_only: false }
    Account { column: "account", read_strategy: AccountRollups, is_operator_only: false }
    Provider { column: "provider", read_strategy: Rollups, is_operator_only: true }
    KeyId { column: "key_id", read_strategy: AccountRollups, is_operator_only: false }
    User { column: "user", read_strategy: Scan, is_operator_only: false }
    Session { column: "session", read_strategy: Scan, is_operator_only: false }
    Endpoint { column: "endpoint", read_strategy: Scan, is_operator_only: false }
}

impl Dimension {
    pub fn parse(name: &str) -> Option<Self> {
        if let Some(key) = name.strip_prefix("tag:") {
            return (1..=MAX_TAG_KEY_BYTES).contains(&key.len()).then(|| Self::TagValue(key.to_owned()));
        }
        Self::ALL.iter().find(|dimension| dimension.name() == name).cloned()
    }

    /// Returns the SQL expression to group by.
    pub(crate) fn build_expression(&self, scope: &Scope, sql: &mut Sql) -> String {
        match self {
            Self::Model => build_model_expression(scope, sql),
            Self::Tag => {
                "arrayJoin(emptyArrayToSingle(arrayMap((k, v) -> concat(k, '=', v), tags.keys, tags.values)))".into()
            }
            Self::TagValue(key) => format!("tags[{}]", sql.bind_string(key)),
            column => column.name(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_accepts_the_name_of_every_dimension() {
        for dimension in Dimension::ALL.iter().cloned().chain([Dimension::TagValue("team:a".into())]) {
            assert_eq!(Dimension::parse(&dimension.name()), Some(dimension));
        }
    }

    #[test]
    fn parse_rejects_unknown_names_and_invalid_tag_keys() {
        for name in ["", "cost", "Model", "tag:", &format!("tag:{}", "k".repeat(MAX_TAG_KEY_BYTES + 1))] {
            assert_eq!(Dimension::parse(name), None, "{name}");
        }
    }
}
