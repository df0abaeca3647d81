//! The filters on requests, each declared once.
//!
//! The [`Filter`] struct, its parser and its SQL are generated from the declaration. The OpenAPI parameters, the pages'
//! filter menu and the command-line flags are built from [`FILTERS`].

use meterbook_auth::Scope;
use meterbook_schema::LineCondition;
use meterbook_storage::{ServiceError, Sql};

use crate::filter_definition::{FilterDefinition, FilterField, FilterKind, ReadStrategy};
use crate::model_names::build_model_expression;
use crate::params::QueryParams;

/// How many `=` or `:` characters of a tag filter are tried as the separator between key and value.
const MAX_TAG_SEPARATORS: usize = 4;

/// Generates [`Filter`] and [`FILTERS`] from entries of the form `field: Type { properties of FilterDefinition }`.
macro_rules! declare_filters {
    ($($field:ident: $field_type:ty { $($property:ident: $value:expr,)+ })+) => {
        /// The values of every filter. A request must match all the filters that are set.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Filter {
            $(pub $field: $field_type,)+
        }

        /// The definition of each field of [`Filter`], in declaration order.
        pub const FILTERS: &[FilterDefinition] =
            &[$(FilterDefinition { name: stringify!($field), $($property: $value,)+ },)+];

        impl Filter {
            pub fn from_query_params(params: &mut QueryParams) -> Result<Self, ServiceError> {
                Ok(Self { $($field: FilterField::from_query_params(params, stringify!($field))?,)+ })
            }

            /// Returns each filter that is set, with its values as they are written in a query string.
            pub fn iter_active(&self) -> impl Iterator<Item = (&'static FilterDefinition, Vec<String>)> {
                FILTERS.iter().zip([$(self.$field.to_strings(),)+]).filter(|(_, values)| !values.is_empty())
            }
        }
    };
}

declare_filters! {
    account: Vec<String> {
        kind: FilterKind::Column,
        read_strategy: ReadStrategy::AccountRollups,
        is_operator_only: false,
        label: "Account",
        menu_index: 1,
        api_description: "Any of these accounts.",
        cli_help: "Only this account. This and the next five can be repeated",
        environment_variable: "METERBOOK_FILTER_ACCOUNT",
    }
    model: Vec<String> {
        kind: FilterKind::Model,
        read_strategy: ReadStrategy::Rollups,
        is_operator_only: false,
        label: "Model",
        menu_index: 0,
        api_description: "Any of these models, by catalog id.",
        cli_help: "Only this model",
        environment_variable: "METERBOOK_FILTER_MODEL",
    }
    provider: Vec<String> {
        kind: FilterKind::Column,
        read_strategy: ReadStrategy::Rollups,
        is_operator_only: true,
        label: "Provider",
        menu_index: 3,
        api_description: "Any of these providers. Not for a key that is bound to an account.",
        cli_help: "Only this provider",
        environment_variable: "METERBOOK_PROVIDER",
    }
    key_id: Vec<String> {
        kind: FilterKind::Column,
        read_strategy: ReadStrategy::AccountRollups,
        is_operator_only: false,
        label: "Key",
        menu_index: 2,
        api_description: "Any of these keys of the gateway.",
        cli_help: "Only this key of the gateway",
        environment_variable: "METERBOOK_KEY_ID",
    }
    user: Vec<String> {
        kind: FilterKind::Column,
        read_strategy: ReadStrategy::IndexHint,
        is_operator_only: false,
        label: "User",
        menu_index: 4,
        api_description: "Any of these users.",
        cli_help: "Only this user",
        environment_variable: "METERBOOK_USER",
    }
    session: Vec<String> {
        kind: FilterKind::Column,
        read_strategy: ReadStrategy::IndexHint,
        is_operator_only: false,
        label: "Session",
        menu_index: 5,
        api_description: "Any of these sessions.",
        cli_help: "Only this session",
        environment_variable: "METERBOOK_SESSION",
    }
    tag: Vec<String> {
        kind: FilterKind::Tag,
        read_strategy: ReadStrategy::Scan,
        is_operator_only: false,
        label: "Tag",
        menu_index: 6,
        api_description: "All of these tags, each as `key=value`, `key:value` or a key alone.",
        cli_help: "Only requests with this tag, as KEY=VALUE. Repeat it to ask for several at once",
        environment_variable: "METERBOOK_TAG",
    }
    estimated: Option<bool> {
        kind: FilterKind::Boolean { requests_expression: LineCondition::ESTIMATED },
        read_strategy: ReadStrategy::Rollups,
        is_operator_only: false,
        label: "Estimated",
        menu_index: 7,
        api_description: "Only estimated requests, or none of them.",
        cli_help: "Only estimated requests, or with `false` none of them",
        environment_variable: "METERBOOK_ESTIMATED",
    }
    unpriced: Option<bool> {
        kind: FilterKind::Boolean { requests_expression: LineCondition::UNPRICED },
        read_strategy: ReadStrategy::Rollups,
        is_operator_only: false,
        label: "Unpriced",
        menu_index: 8,
        api_description: "Only unpriced requests, or none of them.",
        cli_help: "Only unpriced requests, or with `false` none of them",
        environment_variable: "METERBOOK_UNPRICED",
    }
}

/// The table that a condition is built for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum SourceTable {
    Requests,
    Rollups,
}

impl Filter {
    /// Returns the read strategy of each filter that is set.
    pub(crate) fn iter_read_strategies(&self) -> impl Iterator<Item = ReadStrategy> {
        self.iter_active().map(|(definition, _)| definition.read_strategy)
    }

    /// Whether the rollups have a column for every filter that is set.
    pub(crate) fn is_covered_by_rollups(&self) -> bool {
        self.iter_read_strategies().all(ReadStrategy::uses_rollups)
    }

    pub(crate) fn needs_index_hint(&self) -> bool {
        self.iter_read_strategies().any(|strategy| strategy == ReadStrategy::IndexHint)
    }

    pub(crate) fn build_requests_condition(&self, scope: &Scope, sql: &mut Sql) -> String {
        self.build_condition(SourceTable::Requests, scope, sql)
    }

    pub(crate) fn build_rollups_condition(&self, scope: &Scope, sql: &mut Sql) -> String {
        self.build_condition(SourceTable::Rollups, scope, sql)
    }

    fn build_condition(&self, table: SourceTable, scope: &Scope, sql: &mut Sql) -> String {
        let mut conditions = vec!["1".to_owned()];
        for (definition, values) in self.iter_active() {
            match definition.kind {
                FilterKind::Column => conditions.push(build_membership_condition(definition.name, &values, sql)),
                FilterKind::Model => {
                    let expression = build_model_expression(scope, sql);
                    conditions.push(build_membership_condition(&expression, &values, sql));
                }
                FilterKind::Tag => conditions.extend(values.iter().map(|tag| build_tag_condition(tag, sql))),
                FilterKind::Boolean { requests_expression } => {
                    let expression = if table == SourceTable::Requests { requests_expression } else { definition.name };
                    conditions.push(format!("{expression} = {}", u8::from(values == ["true"])));
                }
            }
        }
        conditions.join(" AND ")
    }
}

fn build_membership_condition(expression: &str, values: &[String], sql: &mut Sql) -> String {
    match values {
        [value] => format!("{expression} = {}", sql.bind_string(value)),
        values => format!("{expression} IN {}", sql.bind_strings(values)),
    }
}

/// A key or a value may itself contain `=` or `:`, so the condition accepts each possible split of `tag`.
fn build_tag_condition(tag: &str, sql: &mut Sql) -> String {
    let mut alternatives = vec![format!("mapContains(tags, {})", sql.bind_string(tag))];
    for (index, _) in tag.match_indices(['=', ':']).take(MAX_TAG_SEPARATORS) {
        let (key, value) = (sql.bind_string(&tag[..index]), &tag[index + 1..]);
        alternatives.push(match value {
            // ClickHouse also returns an empty string for a missing key.
            "" => format!("(tags[{key}] = '' AND mapContains(tags, {key}))"),
            value => format!("tags[{key}] = {}", sql.bind_string(value)),
        });
    }
    format!("({})", alternatives.join(" OR "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_filter(name: &str, value: &str) -> Filter {
        Filter::from_query_params(&mut [(name, value)].into_iter().collect()).unwrap()
    }

    #[test]
    fn every_filter_has_the_field_type_that_its_kind_requires() {
        for definition in FILTERS {
            let mut params: QueryParams = [(definition.name, "true"); 2].into_iter().collect();
            let is_repeatable = Filter::from_query_params(&mut params).is_ok();
            assert_eq!(is_repeatable, !definition.is_boolean(), "{}", definition.name);

            let filter = parse_filter(definition.name, "true");
            let active: Vec<_> = filter.iter_active().map(|(active, values)| (active.name, values)).collect();
            assert_eq!(active, [(definition.name, vec!["true".to_owned()])]);
        }
    }

    #[test]
    fn boolean_filter_uses_the_expression_of_each_table() {
        for (value, expected) in [("true", 1), ("false", 0)] {
            let (filter, scope, sql) = (parse_filter("unpriced", value), Scope::AllAccounts, &mut Sql::default());
            assert_eq!(filter.build_rollups_condition(&scope, sql), format!("1 AND unpriced = {expected}"));
            assert_eq!(
                filter.build_requests_condition(&scope, sql),
                format!("1 AND {} = {expected}", LineCondition::UNPRICED)
            );
        }
    }
}
