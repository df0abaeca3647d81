//! The URL parameters that select a period and filters.

use meterbook_auth::Scope;
use meterbook_query::{FILTERS, FilterDefinition};

/// As `from`, this includes every stored request in any time zone.
pub(crate) const EARLIEST_DATE: &str = "2019-12-31";
pub(crate) const PERIOD_PARAMETERS: [&str; 4] = ["period", "from", "to", "month"];

/// Whether `name` sets the time zone, the period or a filter.
pub(crate) fn is_selection_param(name: &str) -> bool {
    name == "tz" || PERIOD_PARAMETERS.contains(&name) || is_filter(name)
}

pub(crate) fn is_filter(name: &str) -> bool {
    find_filter(name).is_some()
}

pub(crate) fn find_filter(name: &str) -> Option<&'static FilterDefinition> {
    FILTERS.iter().find(|filter| filter.name == name)
}

/// Returns the filters that the filter menu offers to `scope`, in menu order.
pub(crate) fn list_menu_filters(scope: &Scope) -> Vec<&'static FilterDefinition> {
    let mut filters: Vec<_> =
        FILTERS.iter().filter(|filter| !filter.is_boolean() && filter.is_offered_to(scope)).collect();
    filters.sort_by_key(|filter| filter.menu_index);
    filters
}
