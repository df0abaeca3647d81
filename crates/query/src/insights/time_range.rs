//! Selects the most recent part of a period that is small enough to read request by request.

use std::ops::Range;

use jiff::tz::TimeZone;
use meterbook_pricing::EARLIEST_EVENT_MS;
use meterbook_schema::{DAY_MS, HOUR_MS, get_now_ms};
use meterbook_storage::{DayWatermark, ServiceError, Sql, Store, list_day_watermarks};

use crate::interval::Interval;
use crate::period::Period;
use crate::selection::Selection;
use crate::spend::{SpendQueries, SpendQuery};

/// The primary index covers only time and account. Any other filter scans every stored row, so those are bounded too.
const MAX_SCANNED_ROWS: u64 = 8_000_000;
/// An account filter costs one read per hour regardless of the row count, so it may exceed `MAX_SCANNED_ROWS` for this
/// many days.
const MIN_ACCOUNT_DAYS: i64 = 7;

/// Intervals in Unix milliseconds with their request counts, oldest first.
type IntervalCounts = Vec<(Range<i64>, u64)>;

/// The part of the requested period that an analysis reads.
pub(super) struct AnalysisRange {
    pub period: Period,
    /// No selected request lies outside `period`.
    pub is_complete: bool,
}

/// Returns a range with at most about `max_requests` selected requests. If that limit truncates the range, it has at
/// least half as many.
pub(super) async fn select_analysis_range(
    store: &Store,
    spend: &SpendQueries,
    selection: &Selection,
    max_requests: u64,
) -> Result<AnalysisRange, ServiceError> {
    let (requested_ms, days) = (selection.period().range_ms(), list_day_watermarks(store).await?);
    let full_range = AnalysisRange { period: selection.period().clone(), is_complete: true };
    if count_stored_rows(&days, &requested_ms) <= max_requests {
        return Ok(full_range);
    }
    let mut counts = count_requests_by_interval(spend, selection, requested_ms, Interval::Day).await?;
    let Some(end_ms) = counts.last().map(|(day, _)| day.end) else { return Ok(full_range) };
    let active_day_count = counts.len();
    let min_length_ms = if selection.filter().account.is_empty() { DAY_MS } else { MIN_ACCOUNT_DAYS * DAY_MS };
    counts.retain(|(day, _)| {
        end_ms - day.start <= min_length_ms || count_stored_rows(&days, &(day.start..end_ms)) <= MAX_SCANNED_ROWS
    });
    let (mut start_ms, mut remaining, has_all_days) = (end_ms, max_requests, counts.len() == active_day_count);
    let mut overflow = extend_backwards(counts, &mut start_ms, &mut remaining);
    let is_complete = has_all_days && overflow.is_none();
    if let Some(day) = overflow.take().filter(|_| remaining > max_requests / 2) {
        let counts = count_requests_by_interval(spend, selection, day, Interval::Hour).await?;
        overflow = extend_backwards(counts, &mut start_ms, &mut remaining);
    }
    if let Some(hour) = overflow.filter(|_| remaining > max_requests / 2) {
        start_ms = fetch_nth_newest_timestamp_ms(store, &selection.intersect_range(hour.clone()), remaining)
            .await?
            .unwrap_or(hour.start);
    }
    Ok(AnalysisRange { period: Period::from_range_ms(start_ms..end_ms, selection.period().tz().clone()), is_complete })
}

/// Counts the selected requests of each UTC day or hour of `range_ms` that has any.
async fn count_requests_by_interval(
    spend: &SpendQueries,
    selection: &Selection,
    range_ms: Range<i64>,
    interval: Interval,
) -> Result<IntervalCounts, ServiceError> {
    // No request is stored outside these bounds, and an unbounded period exceeds a query's limit on intervals.
    let stored_ms = range_ms.start.max(EARLIEST_EVENT_MS)..range_ms.end.min(get_now_ms() + 2 * DAY_MS);
    let period = Period::from_range_ms(stored_ms, TimeZone::UTC);
    let query = SpendQuery::new(selection.with_period(period), Vec::new(), Some(interval))?;
    let rows = spend.query_spend(&query).await?.data;
    let length_ms = if interval == Interval::Day { DAY_MS } else { HOUR_MS };
    let counts = rows.chunk_by(|a, b| a.start == b.start).map(|rows| {
        let start_ms = rows[0].start.unwrap_or_default().as_millisecond();
        (
            start_ms.max(range_ms.start)..range_ms.end.min(start_ms + length_ms),
            rows.iter().map(|row| row.requests).sum(),
        )
    });
    Ok(counts.collect())
}

/// `rank` is 1 for the newest request.
async fn fetch_nth_newest_timestamp_ms(
    store: &Store,
    selection: &Selection,
    rank: u64,
) -> Result<Option<i64>, ServiceError> {
    let mut sql = Sql::default();
    let statement = format!(
        "SELECT toUnixTimestamp64Milli(timestamp) FROM requests FINAL WHERE {} AND line = 0 \
         ORDER BY timestamp DESC LIMIT 1 OFFSET {}",
        selection.build_counted_condition(&mut sql),
        rank - 1
    );
    Ok(store.fetch_optional(sql.with_statement(statement)).await?)
}

fn count_stored_rows(days: &[DayWatermark], range_ms: &Range<i64>) -> u64 {
    days.iter().filter(|day| day.overlaps(range_ms)).map(|day| day.row_count).sum()
}

/// Moves `start_ms` back over the newest intervals while their requests fit in `remaining`. Returns the first interval
/// that does not fit.
fn extend_backwards(counts: IntervalCounts, start_ms: &mut i64, remaining: &mut u64) -> Option<Range<i64>> {
    for (range_ms, request_count) in counts.into_iter().rev() {
        if request_count > *remaining {
            return Some(range_ms);
        }
        (*start_ms, *remaining) = (range_ms.start, *remaining - request_count);
    }
    None
}
