//! Conversions between stored Unix milliseconds, instants, local dates and RFC 3339 text.

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::fmt::temporal::DateTimePrinter;
use jiff::tz::TimeZone;

pub const HOUR_MS: i64 = 3_600_000;
pub const DAY_MS: i64 = 24 * HOUR_MS;
/// 2100-01-01, the exclusive upper bound of a request's timestamp.
pub const MAX_TIMESTAMP_MS: i64 = 4_102_444_800_000;

/// Formats `timestamp_ms` as RFC 3339 in UTC, with millisecond precision.
pub fn format_instant(timestamp_ms: i64) -> String {
    let mut text = Vec::new();
    write_instant(timestamp_ms, &mut text);
    String::from_utf8(text).unwrap_or_default()
}

/// Like [`format_instant`], but appends to `output`.
pub fn write_instant(timestamp_ms: i64, output: &mut Vec<u8>) {
    const PRINTER: DateTimePrinter = DateTimePrinter::new().precision(Some(3));
    // Writing to a `Vec` cannot fail.
    let _ = PRINTER.print_timestamp(&convert_ms_to_instant(timestamp_ms), output);
}

/// Converts Unix milliseconds to an instant. An out-of-range value becomes [`Timestamp::MAX`].
pub fn convert_ms_to_instant(timestamp_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(timestamp_ms).unwrap_or(Timestamp::MAX)
}

/// Returns the first instant of `day` in `time_zone`, or `None` if it is out of range.
pub fn get_start_of_day(day: Date, time_zone: &TimeZone) -> Option<Timestamp> {
    day.to_zoned_datetime(time_zone.clone()).ok().map(|start| start.timestamp())
}

/// Returns the local clock's time, in Unix milliseconds.
pub fn get_now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}
