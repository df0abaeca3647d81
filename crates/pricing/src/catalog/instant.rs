//! Conversion between a catalog's dates and timestamps and Unix milliseconds.

use jiff::Timestamp;

/// Formats as RFC 3339, or as a date at midnight UTC. Returns `None` for the unbounded end of a period.
pub(super) fn format_instant(milliseconds: i64) -> Option<String> {
    Some(Timestamp::from_millisecond(milliseconds).ok()?.to_string().trim_end_matches("T00:00:00Z").to_owned())
}

/// Parses a timestamp with an offset, or a date (as midnight UTC), to Unix milliseconds.
pub(super) fn parse_instant(text: &str) -> Option<i64> {
    let instant = if text.len() == "2026-07-01".len() { format!("{text}T00:00:00Z").parse() } else { text.parse() };
    instant.map(Timestamp::as_millisecond).ok()
}
