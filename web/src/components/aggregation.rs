//! In-memory aggregation of spend rows that a page has already fetched, which avoids additional queries.

use std::collections::BTreeMap;

use meterbook_pricing::Currency;
use meterbook_query::{SpendReport, SpendRow, TokenCounts};

use crate::format;

/// The label and CSS class of each token bucket.
pub(crate) const BUCKETS: [(&str, &str); 4] =
    [("Input", "input"), ("Cache read", "read"), ("Cache write", "write"), ("Output", "output")];

pub(crate) fn get_bucket_counts(tokens: &TokenCounts) -> [u64; 4] {
    [tokens.input, tokens.cache_read, tokens.cache_write, tokens.output]
}

pub(crate) fn sum_tokens<'a>(rows: impl IntoIterator<Item = &'a SpendRow>) -> TokenCounts {
    let mut sum = TokenCounts::default();
    rows.into_iter().for_each(|row| sum += row.tokens);
    sum
}

/// Returns the currencies of `totals` by descending request count, because their amounts are not comparable.
pub(crate) fn list_currencies(totals: &[SpendRow]) -> Vec<Currency> {
    let mut rows: Vec<&SpendRow> = totals.iter().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.requests));
    rows.into_iter().filter_map(|row| row.currency).collect()
}

/// Empties `previous` if it has under 1% of the requests of `current`, as in the period when metering began.
pub(crate) fn discard_if_sparse(mut previous: SpendReport, current: &SpendReport) -> SpendReport {
    let count_requests = |spend: &SpendReport| spend.totals.iter().map(|row| row.requests).sum::<u64>();
    if count_requests(&previous) < count_requests(current) / 100 {
        (previous.data, previous.totals) = Default::default();
    }
    previous
}

/// Sums time series `rows` into one row per group and currency, by descending cost.
pub(crate) fn sum_over_time(rows: &[SpendRow]) -> Vec<SpendRow> {
    let mut sums = BTreeMap::new();
    for row in rows {
        sums.entry((&row.keys, row.currency))
            .and_modify(|sum: &mut SpendRow| sum.add_row(row))
            .or_insert_with(|| row.clone());
    }
    let mut sums: Vec<SpendRow> = sums.into_values().collect();
    sums.sort_by_key(|row| std::cmp::Reverse((row.cost, row.requests)));
    sums
}

/// The first `row_count` groups of one currency's ranked `rows`, then one remainder row if there are more.
pub(crate) fn take_top_rows<'a>(rows: impl IntoIterator<Item = &'a SpendRow>, row_count: usize) -> Vec<SpendRow> {
    let (mut top_rows, mut remainder) = (Vec::new(), None::<SpendRow>);
    for row in rows {
        if top_rows.len() < row_count && !row.is_remainder() {
            top_rows.push(row.clone());
        } else if let Some(sum) = &mut remainder {
            sum.add_row(row);
        } else {
            remainder = Some(SpendRow { keys: BTreeMap::new(), ..row.clone() });
        }
    }
    top_rows.extend(remainder);
    top_rows
}

/// Scaled by [`format::FIXED_POINT_ONE`]. `rows` must be grouped by model: models that report no writes are excluded.
pub(crate) fn compute_reads_per_write(rows: &[SpendRow]) -> Option<i128> {
    let (reads, writes) = (rows.iter().map(|row| row.reads_with_writes).sum::<u64>(), sum_tokens(rows).cache_write);
    (writes > 0).then(|| format::scale_fraction(reads.into(), writes.into(), format::FIXED_POINT_ONE))
}
