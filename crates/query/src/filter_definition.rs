//! The properties that the declaration of a filter must supply.

use meterbook_auth::Scope;
use meterbook_storage::ServiceError;

use crate::params::QueryParams;

const MAX_VALUE_COUNT: usize = 100;
const MAX_VALUE_BYTES: usize = 1024;

/// Everything that SQL, the API, the pages and the command line need to know about one filter.
#[derive(Debug)]
pub struct FilterDefinition {
    /// The query parameter. With `-` for `_`, it is also the command-line flag.
    pub name: &'static str,
    pub(crate) kind: FilterKind,
    pub(crate) read_strategy: ReadStrategy,
    /// Whether a key that is bound to an account is refused this filter.
    pub(crate) is_operator_only: bool,
    /// The name shown on pages and in terminal output.
    pub label: &'static str,
    /// The position in the pages' filter menu and ranking tabs.
    pub menu_index: u8,
    pub api_description: &'static str,
    pub cli_help: &'static str,
    pub environment_variable: &'static str,
}

impl FilterDefinition {
    /// Whether the filter takes one `true` or `false`. Every other filter takes a list of strings.
    pub fn is_boolean(&self) -> bool {
        matches!(self.kind, FilterKind::Boolean { .. })
    }

    /// Whether pages offer the filter to `scope`. A customer has only one account to choose from.
    pub fn is_offered_to(&self, scope: &Scope) -> bool {
        !scope.is_customer() || !(self.is_operator_only || self.name == "account")
    }
}

/// How a filter's values become a SQL condition.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FilterKind {
    /// The column with the filter's name equals any of the values.
    Column,
    /// The model equals any of the values. A customer's values are compared with public model names only, so the
    /// filter cannot confirm a hidden id.
    Model,
    /// The request has all of the tags, each written as `key=value`, `key:value` or a key alone.
    Tag,
    /// An expression on `requests`, or the rollup column with the filter's name, equals the value.
    Boolean { requests_expression: &'static str },
}

/// How rows are read for a filter or a dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReadStrategy {
    /// Every rollup level has the column, so sums can be read from any of them.
    Rollups,
    /// Only the rollup levels that keep accounts and keys separate have the column.
    AccountRollups,
    /// Each value occurs in few accounts and hours, which a subquery finds before `requests FINAL` is read.
    IndexHint,
    /// Every request in the period is read.
    Scan,
}

impl ReadStrategy {
    pub fn uses_rollups(self) -> bool {
        matches!(self, Self::Rollups | Self::AccountRollups)
    }
}

/// A type that a field of `Filter` can have.
pub(crate) trait FilterField: Sized {
    fn from_query_params(params: &mut QueryParams, name: &'static str) -> Result<Self, ServiceError>;

    /// Returns the values as they are written in a query string, or none if the filter is not set.
    fn to_strings(&self) -> Vec<String>;
}

impl FilterField for Vec<String> {
    fn from_query_params(params: &mut QueryParams, name: &'static str) -> Result<Self, ServiceError> {
        let values = params.take_all(name);
        if values.len() > MAX_VALUE_COUNT || values.iter().any(|value| value.len() > MAX_VALUE_BYTES) {
            return Err(ServiceError::Invalid(format!(
                "`{name}` takes at most {MAX_VALUE_COUNT} values, each of at most {MAX_VALUE_BYTES} bytes"
            )));
        }
        Ok(values)
    }

    fn to_strings(&self) -> Vec<String> {
        self.clone()
    }
}

impl FilterField for Option<bool> {
    fn from_query_params(params: &mut QueryParams, name: &'static str) -> Result<Self, ServiceError> {
        params.take_bool(name)
    }

    fn to_strings(&self) -> Vec<String> {
        self.iter().map(bool::to_string).collect()
    }
}
