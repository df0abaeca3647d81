//! Usage totals per rate card, for itemized charges. SQL sums the quantities, and the rate card prices the sums.

use clickhouse::Row;
use meterbook_pricing::{ChargeItem, ItemKind, Money, RateCard};
use meterbook_schema::{LineCondition, RowState, build_item_count_expression};
use meterbook_storage::format_integer_array;
use serde::Deserialize;

/// The sums over the rows of one account and rate card in one time range.
#[derive(Row, Deserialize)]
pub struct RateCardTotals {
    pub start_ms: i64,
    pub account: String,
    pub model: String,
    pub rate_card: u64,
    pub is_reversal: bool,
    pub requests: u64,
    /// Disjoint counts, in the order of [`ItemKind::ALL`].
    quantities: Vec<u64>,
    total_cost: i128,
}

impl RateCardTotals {
    /// `source` is a table followed by a `WHERE` clause. `starts_ms` are the sorted starts of the time ranges: each row
    /// is grouped under the latest start that is not after its timestamp.
    pub fn build_query(source: &str, starts_ms: impl IntoIterator<Item = i64>) -> String {
        // A failed request is free, whatever its tokens.
        let quantities = ItemKind::ALL
            .map(build_item_count_expression)
            .map(|quantity| format!("toUInt64(sumIf({quantity}, NOT {}))", LineCondition::FAILED))
            .join(", ");
        format!(
            "SELECT toInt64(roundDown(toUnixTimestamp64Milli(timestamp), CAST({}, 'Array(Int64)'))) AS start_ms, \
                account, model, rate_card, toBool(gone = {}) AS is_reversal, countIf(line = 0) AS requests, \
                [{quantities}] AS quantities, sum(cost) AS total_cost \
             FROM {source} AND rate_card != 0 GROUP BY start_ms, account, model, rate_card, is_reversal \
             ORDER BY start_ms, account, model",
            // ClickHouse rejects an empty array, and `starts_ms` is empty for a period that can contain no request.
            format_integer_array([0].into_iter().chain(starts_ms)),
            RowState::REVERSED,
        )
    }

    pub fn cost(&self) -> Money {
        Money::from_atto(self.total_cost)
    }

    /// Returns items whose costs sum to the stored cost. If a rate is so precise that each request's cost was rounded
    /// to 18 decimal places, the rounding difference is added to the most expensive item.
    pub fn itemize_charges(&self, card: &RateCard) -> Vec<ChargeItem> {
        let mut items: Vec<ChargeItem> =
            card.itemize_quantities(self.quantities.as_slice().try_into().unwrap_or_default());
        let rounding_difference = self.cost() - items.iter().map(|item| item.cost).sum();
        if let Some(most_expensive) = items.iter_mut().max_by_key(|item| (item.cost, item.rate)) {
            most_expensive.cost += rounding_difference;
            if card.discount.is_zero() {
                most_expensive.list_cost = most_expensive.cost;
            }
        }
        items
    }
}
