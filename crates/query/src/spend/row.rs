//! The result of a spend query.

use std::collections::BTreeMap;

use jiff::Timestamp;
use meterbook_pricing::{Buckets, Currency, Money};
use serde::Serialize;
use utoipa::ToSchema;

use super::dimension::Dimension;
use crate::period::Period;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct TokenCounts {
    /// The part of the prompt that was not cached.
    pub input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// A part of `cache_write`.
    pub cache_write_long: u64,
    pub output: u64,
    /// A part of `output`.
    pub reasoning: u64,
}

impl TokenCounts {
    pub(crate) const COLUMNS: [&str; 7] = [
        "uncached_input_tokens",
        "cache_read_tokens",
        "cache_write_tokens",
        "output_tokens",
        "total_tokens",
        "cache_write_long_tokens",
        "reasoning_tokens",
    ];

    pub fn cached_tokens(&self) -> u64 {
        self.cache_read + self.cache_write
    }

    pub fn prompt_tokens(&self) -> u64 {
        self.input + self.cached_tokens()
    }

    pub fn total_tokens(&self) -> u64 {
        self.prompt_tokens() + self.output
    }

    /// Returns the values in the order of [`Self::COLUMNS`].
    pub(crate) fn to_csv_cells(self) -> [u64; 7] {
        [
            self.input,
            self.cache_read,
            self.cache_write,
            self.output,
            self.total_tokens(),
            self.cache_write_long,
            self.reasoning,
        ]
    }
}

impl std::ops::AddAssign for TokenCounts {
    fn add_assign(&mut self, other: Self) {
        self.input += other.input;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.cache_write_long += other.cache_write_long;
        self.output += other.output;
        self.reasoning += other.reasoning;
    }
}

impl From<Buckets> for TokenCounts {
    fn from(buckets: Buckets) -> Self {
        Self {
            input: buckets.input.into(),
            cache_read: buckets.cache_read.into(),
            cache_write: buckets.cache_write.into(),
            cache_write_long: buckets.cache_write_long.into(),
            output: buckets.output.into(),
            reasoning: buckets.reasoning.into(),
        }
    }
}

/// One group's spend in one currency. Unpriced requests form rows whose `currency` and `cost` are null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct SpendRow {
    /// A field for each name in `group_by`. Null if the requests have no value for it.
    #[serde(flatten)]
    #[schema(value_type = BTreeMap<String, serde_json::Value>)]
    pub keys: BTreeMap<String, Option<String>>,
    /// The start of the interval, with the offset of `tz`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub period: Option<String>,
    #[serde(skip)]
    pub start: Option<Timestamp>,
    #[schema(value_type = Option<String>)]
    pub currency: Option<Currency>,
    pub requests: u64,
    pub estimated_requests: u64,
    pub unpriced_requests: u64,
    pub tokens: TokenCounts,
    /// The part of `tokens.cache_read` that belongs to groups that also report cache writes.
    #[serde(skip)]
    pub reads_with_writes: u64,
    #[schema(value_type = Option<String>)]
    pub cost: Option<Money>,
    /// The part of `cost` that is based on estimated usage.
    #[schema(value_type = Option<String>)]
    pub estimated_cost: Option<Money>,
    /// The cost with no cache, minus `cost`.
    #[schema(value_type = Option<String>)]
    pub saved: Option<Money>,
}

impl SpendRow {
    /// The row's value of one of its query's dimensions.
    pub fn dimension_value(&self, dimension: &Dimension) -> Option<&str> {
        self.keys.get(&dimension.name())?.as_deref()
    }

    /// Whether this row of a grouped query is the sum of the groups that are not listed.
    pub fn is_remainder(&self) -> bool {
        self.keys.is_empty()
    }

    /// Adds a row of the same currency.
    pub fn add_row(&mut self, other: &Self) {
        let sum = |a: Option<Money>, b: Option<Money>| Some(a? + b?);
        self.requests += other.requests;
        self.estimated_requests += other.estimated_requests;
        self.unpriced_requests += other.unpriced_requests;
        self.tokens += other.tokens;
        self.reads_with_writes += other.reads_with_writes;
        self.cost = sum(self.cost, other.cost);
        self.estimated_cost = sum(self.estimated_cost, other.estimated_cost);
        self.saved = sum(self.saved, other.saved);
    }

    /// Returns one row for each currency, followed by one for the unpriced requests.
    pub(super) fn sum_by_currency(rows: &[Self]) -> Vec<Self> {
        let mut totals: BTreeMap<(bool, Option<Currency>), Self> = BTreeMap::new();
        for row in rows {
            totals
                .entry((row.currency.is_none(), row.currency))
                .and_modify(|total| total.add_row(row))
                .or_insert_with(|| Self { keys: BTreeMap::new(), period: None, start: None, ..row.clone() });
        }
        totals.into_values().collect()
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct SpendReport {
    pub period: Period,
    /// By interval, then currency, then cost from the highest.
    pub data: Vec<SpendRow>,
    /// One row for each currency.
    pub totals: Vec<SpendRow>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_row(currency: &str, cost: &str, requests: u64) -> SpendRow {
        SpendRow {
            currency: currency.parse().ok(),
            cost: cost.parse().ok(),
            requests,
            tokens: TokenCounts { input: 10 * requests, ..TokenCounts::default() },
            ..SpendRow::default()
        }
    }

    #[test]
    fn totals_are_ungrouped_by_currency_with_unpriced_requests_last() {
        let rows = [("", "", 1), ("USD", "0.1", 2), ("EUR", "5", 4), ("USD", "0.2", 8), ("", "", 16)].map(
            |(currency, cost, requests)| SpendRow {
                keys: [("model".to_owned(), Some(format!("model-{requests}")))].into(),
                period: Some("2026-10-01T00:00:00+00:00".into()),
                ..create_row(currency, cost, requests)
            },
        );
        let expected = [create_row("EUR", "5", 4), create_row("USD", "0.3", 10), create_row("", "", 17)];
        assert_eq!(SpendRow::sum_by_currency(&rows), expected);
    }
}
