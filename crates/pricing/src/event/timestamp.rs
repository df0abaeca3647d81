//! Parses an event's timestamp (RFC 3339, or Unix seconds or milliseconds) and truncates it to milliseconds.

use jiff::Timestamp;
use jiff::civil::DateTime;
use rust_decimal::Decimal;
use rust_decimal::prelude::ToPrimitive;

use crate::money::parse_exact_decimal;
use crate::{Rejection, RejectionCode, json};

/// 2020-01-01T00:00:00Z.
pub const EARLIEST_EVENT_MS: i64 = 1_577_836_800_000;
const MAX_FUTURE_OFFSET_MS: i64 = 24 * 3_600_000;
/// Smaller numbers are seconds. This is the year 5138 in seconds and 1973 in milliseconds, so no valid timestamp is
/// ambiguous.
const MIN_UNIX_MILLISECONDS: i64 = 100_000_000_000;

#[inline]
pub(super) fn parse_timestamp(value: &str, now_ms: i64) -> Result<i64, Rejection> {
    let milliseconds = match value.strip_circumfix('"', '"').map(str::parse::<Timestamp>) {
        Some(Ok(instant)) => instant.as_millisecond(),
        _ => match value.parse::<i64>() {
            Ok(number) if number < MIN_UNIX_MILLISECONDS => number.saturating_mul(1000),
            Ok(number) => number,
            Err(_) => parse_uncommon_timestamp(json::parse_string(value).as_deref().unwrap_or(value).trim())?,
        },
    };
    let reject_out_of_range = |message| Err(Rejection::new(RejectionCode::TimestampOutOfRange, message));
    if milliseconds < EARLIEST_EVENT_MS {
        reject_out_of_range("timestamp is before the limit of 2020-01-01")
    } else if milliseconds > now_ms.saturating_add(MAX_FUTURE_OFFSET_MS) {
        reject_out_of_range(
            "timestamp is ahead of the clock by more than the limit of 24 hours (a number is seconds or milliseconds)",
        )
    } else {
        Ok(milliseconds)
    }
}

/// The slow path: fractional or quoted numbers, and strings with escapes or surrounding whitespace.
fn parse_uncommon_timestamp(text: &str) -> Result<i64, Rejection> {
    if let Some(number) = parse_exact_decimal(text) {
        let unit = if number < Decimal::from(MIN_UNIX_MILLISECONDS) { Decimal::ONE_THOUSAND } else { Decimal::ONE };
        return Ok(number.saturating_mul(unit).floor().to_i64().unwrap_or(i64::MAX));
    }
    text.parse().map(Timestamp::as_millisecond).map_err(|_| {
        let message = match text.parse::<DateTime>() {
            Ok(_) => "timestamp has no time zone: end it with Z or an offset, as in 2026-10-05T09:30:00Z",
            Err(_) => "timestamp must be RFC 3339, as in 2026-10-05T09:30:00Z, or Unix seconds or milliseconds",
        };
        Rejection::new(RejectionCode::InvalidTimestamp, message)
    })
}
