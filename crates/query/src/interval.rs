//! The time buckets that a period can be split into. They follow the local time and calendar of its time zone.

use jiff::{Span, Timestamp, ZonedDateTime};
use meterbook_schema::{convert_ms_to_instant, get_start_of_day};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interval {
    Hour,
    Day,
    /// Starts on Monday.
    Week,
    Month,
}

impl Interval {
    pub const NAMES: [(&str, Self); 4] =
        [("hour", Self::Hour), ("day", Self::Day), ("week", Self::Week), ("month", Self::Month)];

    /// Returns the start of the interval that contains `from`, then the start of each later interval.
    pub(super) fn iter_starts(self, from: &ZonedDateTime) -> Box<dyn Iterator<Item = Timestamp>> {
        let (date, tz) = (from.date(), from.time_zone().clone());
        let (first, step) = match self {
            Self::Hour => {
                // A UTC offset can change by half an hour, so each start is computed from the local time.
                let floor_to_hour = move |instant: Timestamp| {
                    let local_seconds = instant.as_second() + i64::from(tz.to_offset(instant).seconds());
                    convert_ms_to_instant((instant.as_second() - local_seconds.rem_euclid(3600)) * 1000)
                };
                let first = floor_to_hour(from.timestamp());
                return Box::new(std::iter::successors(Some(first), move |instant| {
                    let hour_later_ms = instant.as_millisecond() + 3_600_000;
                    Some(floor_to_hour(convert_ms_to_instant(hour_later_ms)))
                        .filter(|next| next > instant)
                        .or(Some(convert_ms_to_instant(hour_later_ms)))
                }));
            }
            Self::Day => (date, Span::new().days(1)),
            Self::Week => {
                (date.saturating_sub(Span::new().days(date.weekday().to_monday_zero_offset())), Span::new().weeks(1))
            }
            Self::Month => (date.first_of_month(), Span::new().months(1)),
        };
        Box::new(first.series(step).filter_map(move |day| get_start_of_day(day, &tz)))
    }
}
