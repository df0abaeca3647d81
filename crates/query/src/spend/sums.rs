//! The result columns of a spend statement.

use clickhouse::Row;
use serde::Deserialize;

/// The summed columns that `requests` and `rollups` share.
pub(super) const SUM_COLUMNS: [&str; 8] = [
    "input_tokens",
    "cache_read_tokens",
    "cache_write_tokens",
    "cache_write_long_tokens",
    "output_tokens",
    "reasoning_tokens",
    "cost",
    "saved",
];

/// The sums of one group, interval and currency. Amounts are in atto units.
#[derive(Row, Deserialize)]
pub(super) struct SpendSums {
    pub keys: Vec<String>,
    pub interval_start: i64,
    pub currency: String,
    pub requests: u64,
    pub estimated_requests: u64,
    pub unpriced_lines: u64,
    pub input_tokens: u64,
    pub cache_read_tokens: u64,
    pub cache_write_tokens: u64,
    pub cache_write_long_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cost: i128,
    pub saved: i128,
    pub estimated_cost: i128,
    pub reads_with_writes: u64,
}
