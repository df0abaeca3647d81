//! Spend ranked by one dimension, separately for each currency. Each name links to a filter on it.

use askama::Template;
use meterbook_pricing::Currency;
use meterbook_query::{Dimension, SpendQuery, SpendRow};
use meterbook_storage::ServiceError;

use crate::components::{Tab, take_top_rows};
use crate::context::PageContext;
use crate::format;
use crate::link::Link;
use crate::page_filter::PageFilter;
use crate::url_params::{find_filter, list_menu_filters};

/// The row limit without `top`, shared among all currencies.
pub(super) const DEFAULT_ROW_COUNT: u32 = 10;
const MIN_ROW_COUNT: usize = 3;
const EXPANDED_ROW_COUNT: u32 = 100;

/// The second ranking on the page. Only the selected dimension is queried, because some need a scan of all requests.
pub(super) struct Breakdown {
    pub query: SpendQuery,
    available_dimensions: Vec<Dimension>,
    pub top: Option<u32>,
}

#[derive(Template)]
#[template(path = "components/ranking.html")]
pub(super) struct Ranking {
    heading: &'static str,
    groups: Vec<Vec<RankingRow>>,
    expand_toggle: Option<Tab>,
}

struct RankingRow {
    /// `None` for requests without a value for the dimension, and for the remainder.
    name: Option<(String, Link)>,
    is_remainder: bool,
    percent: i128,
    requests: String,
    cost: Option<(String, String)>,
    is_unpriced: bool,
}

impl Breakdown {
    pub fn from_context(context: &mut PageContext, page_filter: &PageFilter) -> Result<Self, ServiceError> {
        let filters = list_menu_filters(&context.grant.scope);
        let dimensions = filters.iter().filter_map(|filter| Dimension::parse(filter.name));
        let available_dimensions: Vec<_> = dimensions.filter(|dimension| *dimension != Dimension::Model).collect();
        let expected =
            format!("one of {}", available_dimensions.iter().map(Dimension::name).collect::<Vec<_>>().join(", "));
        let selected = context.params.take_parsed("by", &expected, |name| {
            available_dimensions.iter().find(|dimension| dimension.name() == name)
        })?;
        let default_dimension =
            if page_filter.selection.filter().account.len() == 1 { &Dimension::KeyId } else { &Dimension::Account };
        let top = context.params.take_number("top", 1..=1000)?;
        let query =
            SpendQuery::new(page_filter.selection.clone(), vec![selected.unwrap_or(default_dimension).clone()], None)?;
        Ok(Self {
            query: query.with_remainder(top.unwrap_or(DEFAULT_ROW_COUNT)).without_totals(),
            available_dimensions,
            top,
        })
    }

    pub fn build_tabs(&self, page_filter: &PageFilter) -> Vec<Tab> {
        let build_tab = |dimension| {
            Tab::new(
                format!("{}s", get_label(dimension)),
                page_filter.link.with_param("by", &dimension.name()),
                self.query.group_by()[0] == *dimension,
            )
        };
        self.available_dimensions.iter().map(build_tab).collect()
    }

    /// `rows` must be ranked within each currency. Rows beyond the limit are summed into a remainder row.
    pub fn build_ranking(
        &self,
        page_filter: &PageFilter,
        dimension: &Dimension,
        rows: &[SpendRow],
        currencies: &[Currency],
    ) -> Ranking {
        let mut groups = vec![Vec::new(); currencies.len() + 1];
        let mut available_rows = DEFAULT_ROW_COUNT as usize;
        for (index, group) in groups.iter_mut().enumerate().rev() {
            let default_count = if index == 0 { available_rows.max(MIN_ROW_COUNT) } else { MIN_ROW_COUNT };
            let currency_rows = rows.iter().filter(|row| row.currency == currencies.get(index).copied());
            *group = take_top_rows(currency_rows, self.top.map_or(default_count, |top| top as usize));
            available_rows = available_rows.saturating_sub(group.iter().filter(|row| !row.is_remainder()).count());
        }
        groups.retain(|group| !group.is_empty());
        let expand_toggle = match self.top {
            Some(_) => Some(Tab::new("Show fewer", page_filter.link.without_params(&["top"]), false)),
            None => groups.iter().flatten().any(SpendRow::is_remainder).then(|| {
                Tab::new("Show more", page_filter.link.with_param("top", &EXPANDED_ROW_COUNT.to_string()), false)
            }),
        };
        let get_cost_atto = |row: &SpendRow| row.cost.unwrap_or_default().atto();
        let build_row = |row: &SpendRow, first: &SpendRow| RankingRow {
            name: row
                .dimension_value(dimension)
                .map(|name| (name.to_owned(), page_filter.build_filter_link(&dimension.name(), name))),
            is_remainder: row.is_remainder(),
            percent: if row.is_remainder() {
                0
            } else {
                format::scale_fraction(get_cost_atto(row), get_cost_atto(first), 100)
            },
            requests: format::format_count(if row.unpriced_requests > 0 {
                row.unpriced_requests
            } else {
                row.requests
            }),
            is_unpriced: row.unpriced_requests > 0,
            cost: row
                .cost
                .zip(row.currency)
                .map(|(cost, unit)| (format::format_money(cost, unit), format::format_exact_money(cost, unit))),
        };
        let groups = groups.iter().map(|group| group.iter().map(|row| build_row(row, &group[0])).collect());
        Ranking { heading: get_label(dimension), groups: groups.collect(), expand_toggle }
    }
}

fn get_label(dimension: &Dimension) -> &'static str {
    find_filter(&dimension.name()).map_or("", |filter| filter.label)
}
