//! Parses the date and time formats of spreadsheets and databases.

use std::cell::RefCell;

use jiff::Timestamp;
use jiff::civil::{Date, Time};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::TimeZone;

use super::cells::CellError;
use super::options::DateOrder;

const INVALID_TIMESTAMP: CellError = CellError::Invalid("not a date and time such as 2026-10-05T09:30:00Z");

/// Formats that need no `DateOrder`. Every locale that separates dates with dots puts the day before the month, unless
/// the year is first.
const UNAMBIGUOUS_DATE_FORMATS: [&str; 15] = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
    "%b %d %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
    "%a %b %d %Y",
];
const DAY_FIRST_FORMATS: [&str; 3] = ["%d/%m/%Y", "%d/%m/%y", "%d-%m-%Y"];
const MONTH_FIRST_FORMATS: [&str; 3] = ["%m/%d/%Y", "%m/%d/%y", "%m-%d-%Y"];
const TIME_FORMATS_12_HOUR: [&str; 2] = ["%I:%M:%S%.f %p", "%I:%M %p"];
const TIME_FORMATS_24_HOUR: [&str; 2] = ["%H:%M:%S%.f", "%H:%M"];

/// Parses the timestamp cells of one file with a consistent date order and default time zone.
pub(super) struct DateParser {
    zone: Option<TimeZone>,
    /// From `--date-order`, or else from the first unambiguous date.
    order: Option<DateOrder>,
    /// The text and value of the most recently parsed date. Most rows repeat it, and trying each format is slow.
    cached_date: RefCell<Option<(String, Date)>>,
}

impl DateParser {
    pub fn new(zone: Option<TimeZone>, order: Option<DateOrder>) -> Self {
        Self { zone, order, cached_date: RefCell::default() }
    }

    /// Sets the date order if it is unknown and `text` is valid in only one order.
    pub fn infer_date_order(&mut self, text: &str) {
        if self.order.is_none() && !starts_with_year(text) {
            self.order =
                match (parse_date_prefix(&DAY_FIRST_FORMATS, text), parse_date_prefix(&MONTH_FIRST_FORMATS, text)) {
                    (Some(_), None) => Some(DateOrder::DayFirst),
                    (None, Some(_)) => Some(DateOrder::MonthFirst),
                    _ => None,
                };
        }
    }

    pub fn parse_timestamp(&self, text: &str) -> Result<Timestamp, CellError> {
        if starts_with_year(text)
            && let Ok(timestamp) = text.parse()
        {
            return Ok(timestamp);
        }
        let (date, rest) = self.parse_date_cached(text)?;
        let rest = rest.trim_start_matches([' ', ',', 'T']);
        let rest = rest.strip_prefix("at ").unwrap_or(rest);
        let normalized = (!rest.is_ascii()).then(|| rest.replace(['\u{202f}', '\u{a0}'], " "));
        let rest = normalized.as_deref().unwrap_or(rest);
        let (time, zone) =
            if rest.is_empty() { (Time::midnight(), "") } else { parse_time_prefix(rest).ok_or(INVALID_TIMESTAMP)? };
        let zone = match zone.trim() {
            "" => self.zone.clone().ok_or_else(|| create_missing_zone_error("which has no time zone"))?,
            name => match parse_time_zone(name) {
                Some(zone) => zone,
                // An abbreviation such as CST can refer to several time zones.
                None if name.bytes().all(|byte| byte.is_ascii_uppercase()) && name.len() > 2 => {
                    self.zone.clone().ok_or_else(|| create_missing_zone_error("whose time zone is only abbreviated"))?
                }
                None => return Err(INVALID_TIMESTAMP),
            },
        };
        let timestamp = zone.to_ambiguous_timestamp(date.to_datetime(time)).unambiguous();
        timestamp.map_err(|_| {
            CellError::Invalid("a time that a daylight saving transition skips or repeats; write its offset")
        })
    }

    fn parse_date_cached<'a>(&self, text: &'a str) -> Result<(Date, &'a str), CellError> {
        if let Some((date_text, date)) = &*self.cached_date.borrow()
            && let Some(rest) = text.strip_prefix(date_text).filter(|rest| rest.starts_with([' ', 'T']))
        {
            return Ok((*date, rest));
        }
        let (date, rest) = self.parse_date(text)?;
        self.cached_date.replace(text.strip_suffix(rest).map(|date_text| (date_text.to_owned(), date)));
        Ok((date, rest))
    }

    /// Returns the date at the start of `text` and the remaining text.
    fn parse_date<'a>(&self, text: &'a str) -> Result<(Date, &'a str), CellError> {
        let ordered_date = match self.order {
            Some(DateOrder::DayFirst) => parse_date_prefix(&DAY_FIRST_FORMATS, text),
            Some(DateOrder::MonthFirst) => parse_date_prefix(&MONTH_FIRST_FORMATS, text),
            None => None,
        };
        if let Some(parsed) = ordered_date.or_else(|| parse_date_prefix(&UNAMBIGUOUS_DATE_FORMATS, text)) {
            return Ok(parsed);
        }
        match (self.order, parse_date_prefix(&DAY_FIRST_FORMATS, text), parse_date_prefix(&MONTH_FIRST_FORMATS, text)) {
            (None, Some(day_first), Some(month_first)) if day_first != month_first => Err(CellError::Ambiguous(
                "which may have the day or the month first; pass --date-order day-first or --date-order month-first"
                    .to_owned(),
            )),
            (None, day_first, month_first) => day_first.or(month_first).ok_or(INVALID_TIMESTAMP),
            (Some(_), None, None) => Err(INVALID_TIMESTAMP),
            (Some(_), ..) => Err(CellError::Invalid(
                "not a date with day and month in the order of the other rows or of --date-order",
            )),
        }
    }
}

fn starts_with_year(text: &str) -> bool {
    text.bytes().take(4).all(|byte| byte.is_ascii_digit())
}

fn create_missing_zone_error(cause: &str) -> CellError {
    CellError::Ambiguous(format!("{cause}; name it, as in --assume-timezone UTC or --assume-timezone Europe/Paris"))
}

fn parse_date_prefix<'a>(formats: &[&str], text: &'a str) -> Option<(Date, &'a str)> {
    formats.iter().find_map(|format| {
        let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        let rest = text.get(length..).filter(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))?;
        // `%Y` also accepts fewer than four digits.
        Some((parts.to_date().ok().filter(|date| date.year() >= 1000)?, rest))
    })
}

fn parse_time_prefix(text: &str) -> Option<(Time, &str)> {
    let may_have_meridiem = text.contains(['M', 'm']);
    let formats = TIME_FORMATS_12_HOUR.iter().filter(|_| may_have_meridiem).chain(&TIME_FORMATS_24_HOUR);
    formats.into_iter().find_map(|format| {
        let (parts, length) = BrokenDownTime::parse_prefix(format, text).ok()?;
        Some((parts.to_time().ok()?, text.get(length..)?))
    })
}

fn parse_time_zone(name: &str) -> Option<TimeZone> {
    match name.trim_start_matches("UTC").trim_start_matches("GMT").trim() {
        "" | "Z" | "z" => Some(TimeZone::UTC),
        offset if offset.starts_with(['+', '-']) => {
            let offset = offset.trim_end_matches(" UTC");
            let parts = BrokenDownTime::parse("%:::z", offset).or_else(|_| BrokenDownTime::parse("%z", offset));
            parts.ok()?.offset().map(TimeZone::fixed)
        }
        region if region.contains('/') => TimeZone::get(region).ok(),
        _ => None,
    }
}
