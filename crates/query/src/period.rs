//! A time range with the time zone that defines its days and months. SQL receives only instants, never a time zone.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use meterbook_schema::{MAX_TIMESTAMP_MS, convert_ms_to_instant, get_start_of_day};
use meterbook_storage::ServiceError;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::interval::Interval;
use crate::params::QueryParams;

const DEFAULT_DAYS: i64 = 30;
const MAX_INTERVAL_COUNT: usize = 10_000;
/// 1970-01-02 to 2100-01-01. The range is limited by ClickHouse's 32-bit `DateTime`.
const EARLIEST_MS: i64 = 86_400_000;
const LATEST_MS: i64 = MAX_TIMESTAMP_MS;

/// The half-open time range `from..to` in the time zone `tz`.
#[derive(Clone, Debug)]
pub struct Period {
    from: Timestamp,
    to: Timestamp,
    tz: TimeZone,
}

impl Period {
    pub fn new(from: Timestamp, to: Timestamp, tz: TimeZone) -> Self {
        // Request timestamps have millisecond precision, so a finer bound is rounded up.
        let normalize = |instant: Timestamp| {
            let rounded_ms = instant.as_millisecond() + i64::from(instant.subsec_nanosecond() % 1_000_000 > 0);
            convert_ms_to_instant(rounded_ms.clamp(EARLIEST_MS, LATEST_MS))
        };
        Self { from: normalize(from), to: normalize(to), tz }
    }

    pub fn from_range_ms(range_ms: std::ops::Range<i64>, tz: TimeZone) -> Self {
        Self::new(convert_ms_to_instant(range_ms.start), convert_ms_to_instant(range_ms.end), tz)
    }

    pub(super) fn for_all_time(tz: TimeZone) -> Self {
        Self::new(Timestamp::MIN, Timestamp::MAX, tz)
    }

    /// Parses a calendar month such as `2026-10`.
    pub fn from_month(text: &str, tz: TimeZone) -> Option<Self> {
        let first_day: Date = format!("{text}-01").parse().ok().filter(|_| text.len() == 7)?;
        let next_month = first_day.checked_add(Span::new().months(1)).ok()?;
        Some(Self::new(get_start_of_day(first_day, &tz)?, get_start_of_day(next_month, &tz)?, tz))
    }

    /// Takes `from`, `to`, `month` and `tz`. `to` defaults to the next midnight, and `from` to 30 days before `to`.
    pub fn from_query_params(params: &mut QueryParams, default_tz: &TimeZone) -> Result<Self, ServiceError> {
        let tz = Self::parse_time_zone(params, default_tz)?;
        let expected =
            "a date such as 2026-10-01, or an instant such as 2026-10-01T09:30:00Z (write + as %2B in a URL)";
        let from = params.take_parsed("from", expected, |text| parse_instant(text, &tz))?;
        let to = params.take_parsed("to", expected, |text| parse_instant(text, &tz))?;
        if let Some(month) =
            params.take_parsed("month", "a month such as 2026-10", |text| Self::from_month(text, tz.clone()))?
        {
            return match from.or(to) {
                None => Ok(month),
                Some(_) => Err(ServiceError::Invalid("`month` cannot be combined with `from` or `to`".into())),
            };
        }
        let get_next_midnight = || {
            Timestamp::now()
                .to_zoned_datetime(tz.clone())
                .date()
                .tomorrow()
                .ok()
                .and_then(|day| get_start_of_day(day, &tz))
        };
        let to = to.or_else(get_next_midnight).unwrap_or(Timestamp::MAX);
        let from = from.unwrap_or_else(|| {
            to.to_zoned_datetime(tz.clone()).saturating_sub(Span::new().days(DEFAULT_DAYS)).timestamp()
        });
        if from >= to {
            return Err(ServiceError::Invalid(format!(
                "`from` ({from}) must be before `to` ({to}), which is exclusive"
            )));
        }
        Ok(Self::new(from, to, tz))
    }

    pub fn parse_time_zone(params: &mut QueryParams, default_tz: &TimeZone) -> Result<TimeZone, ServiceError> {
        let requested = params.take_parsed("tz", "a time zone such as UTC or Europe/Berlin", |name| {
            TimeZone::get(name).ok().filter(|tz| tz.iana_name().is_some())
        })?;
        Ok(requested.unwrap_or_else(|| default_tz.clone()))
    }

    pub fn from(&self) -> ZonedDateTime {
        self.from.to_zoned_datetime(self.tz.clone())
    }

    pub fn to(&self) -> ZonedDateTime {
        self.to.to_zoned_datetime(self.tz.clone())
    }

    pub fn tz(&self) -> &TimeZone {
        &self.tz
    }

    pub fn tz_name(&self) -> &str {
        self.tz.iana_name().unwrap_or("UTC")
    }

    pub fn range_ms(&self) -> std::ops::Range<i64> {
        self.from.as_millisecond()..self.to.as_millisecond()
    }

    /// Returns the start of each interval that overlaps the period. The first may precede the period.
    pub fn list_interval_starts(&self, interval: Interval) -> Result<Vec<Timestamp>, ServiceError> {
        let starts: Vec<Timestamp> = interval
            .iter_starts(&self.from())
            .take_while(|start| *start < self.to)
            .take(MAX_INTERVAL_COUNT + 1)
            .collect();
        if starts.len() > MAX_INTERVAL_COUNT {
            return Err(ServiceError::TooLarge(format!(
                "the period has more than {MAX_INTERVAL_COUNT} intervals; ask for a shorter period or a longer `interval`"
            )));
        }
        Ok(starts)
    }

    /// Formats `instant` as RFC 3339, with the UTC offset of this period's time zone.
    pub fn format_local_time(&self, instant: Timestamp) -> String {
        instant.display_with_offset(self.tz.to_offset(instant)).to_string()
    }

    /// Formats the period and time zone for a file name. A period of whole days shows its first and last day.
    pub fn format_file_label(&self) -> String {
        let (from, to) = (self.from(), self.to());
        let is_whole_days = [&from, &to].iter().all(|end| end.start_of_day().is_ok_and(|start| start == **end));
        let (first, last) = if is_whole_days {
            (from.date().to_string(), to.date().yesterday().unwrap_or(to.date()).to_string())
        } else {
            (from.strftime("%Y-%m-%dT%H%M%S").to_string(), to.strftime("%Y-%m-%dT%H%M%S").to_string())
        };
        format!("{first}_to_{last}_{}", self.tz_name().replace('/', "-"))
    }
}

impl Serialize for Period {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_struct("Period", 3)?;
        fields.serialize_field("from", &self.format_local_time(self.from))?;
        fields.serialize_field("to", &self.format_local_time(self.to))?;
        fields.serialize_field("tz", self.tz_name())?;
        fields.end()
    }
}

impl utoipa::PartialSchema for Period {
    fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::schema::Schema> {
        let object = utoipa::openapi::ObjectBuilder::new().description(Some("`from` is included, and `to` is not."));
        ["from", "to", "tz"]
            .into_iter()
            .fold(object, |object, name| object.property(name, String::schema()).required(name))
            .into()
    }
}

impl utoipa::ToSchema for Period {}

/// Parses an RFC 3339 instant, or a date as its midnight in `tz`.
fn parse_instant(text: &str, tz: &TimeZone) -> Option<Timestamp> {
    // The `Date` parser also accepts a time without an offset and discards the time, so the length decides.
    if text.len() == "2026-10-01".len() { get_start_of_day(text.parse().ok()?, tz) } else { text.parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_period(pairs: &[(&str, &str)]) -> Result<Period, ServiceError> {
        Period::from_query_params(&mut pairs.iter().copied().collect(), &TimeZone::UTC)
    }

    #[test]
    fn month_starts_and_ends_at_local_midnight() {
        let october = parse_period(&[("month", "2026-10"), ("tz", "Europe/Berlin")]).unwrap();
        assert_eq!(october.from().timestamp().to_string(), "2026-09-30T22:00:00Z");
        assert_eq!(october.to().timestamp().to_string(), "2026-10-31T23:00:00Z");
        assert_eq!(october.format_file_label(), "2026-10-01_to_2026-10-31_Europe-Berlin");
    }

    #[test]
    fn intervals_follow_local_time_across_offset_change() {
        for (tz, from, to, interval, expected_count) in [
            ("Europe/Berlin", "2026-10-25", "2026-10-26", Interval::Hour, 25),
            ("Europe/Berlin", "2026-03-29", "2026-03-30", Interval::Hour, 23),
            ("Asia/Kathmandu", "2026-10-01", "2026-10-02", Interval::Hour, 24),
            ("America/Santiago", "2026-09-05", "2026-09-08", Interval::Day, 3),
            ("UTC", "2026-10-01", "2026-10-06", Interval::Week, 2),
            ("UTC", "2026-01-31", "2026-04-01", Interval::Month, 3),
        ] {
            let starts = parse_period(&[("from", from), ("to", to), ("tz", tz)])
                .unwrap()
                .list_interval_starts(interval)
                .unwrap();
            assert_eq!(starts.len(), expected_count, "{tz} {from}");
        }
    }

    #[test]
    fn invalid_period_error_names_the_parameter() {
        for (pairs, expected) in [
            (vec![("from", "2026-10-01T09:30:00")], "`from`"),
            (vec![("to", "yesterday")], "`to`"),
            (vec![("month", "2026-13")], "`month`"),
            (vec![("month", "2026-10"), ("to", "2026-10-05")], "`month`"),
            (vec![("tz", "Mars/Olympus")], "`tz`"),
            (vec![("from", "2026-10-02"), ("to", "2026-10-02")], "`from`"),
        ] {
            let message = parse_period(&pairs).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }
}
