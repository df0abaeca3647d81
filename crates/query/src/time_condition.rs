//! SQL conditions on the `timestamp` column.

use std::ops::Range;

use meterbook_schema::HOUR_MS;

/// The condition for `range_ms`. The primary index cannot derive the hour from a bound on `timestamp`, so the condition
/// includes an index hint.
pub fn build_time_condition(range_ms: Range<i64>) -> String {
    let format_hour_literal =
        |timestamp_ms: i64| format!("toDateTime({}, 'UTC')", timestamp_ms.div_euclid(HOUR_MS) * 3600);
    format!(
        "indexHint(toStartOfHour(timestamp) BETWEEN {} AND {}) AND timestamp >= {} AND timestamp < {}",
        format_hour_literal(range_ms.start),
        format_hour_literal(range_ms.end - 1),
        format_timestamp_literal(range_ms.start),
        format_timestamp_literal(range_ms.end)
    )
}

pub fn format_timestamp_literal(timestamp_ms: i64) -> String {
    format!("fromUnixTimestamp64Milli(toInt64({timestamp_ms}), 'UTC')")
}
