//! The conditions under which a price rule applies. Times are compared with the request's timestamp, in UTC.

use std::fmt;

use super::instant::format_instant;
use super::table_reader::{Result, TableReader};
use crate::{CacheMode, PricingTerms, normalize_service_tier};

const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_PER_DAY: i64 = 24 * 60;
const PROVIDER_PREFIX: &str = "provider ";

/// A time range in Unix milliseconds. `from` is inclusive and `until` is exclusive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Period {
    pub from: i64,
    pub until: i64,
}

impl Default for Period {
    fn default() -> Period {
        Period { from: i64::MIN, until: i64::MAX }
    }
}

impl Period {
    pub(super) fn from_table(table: &mut TableReader<'_>) -> Result<Period> {
        let from = table.read_instant("from")?.unwrap_or(i64::MIN);
        let until = table.read_instant("until")?.unwrap_or(i64::MAX);
        if from < until {
            Ok(Period { from, until })
        } else {
            Err(table.build_error("until", "until must be after from"))
        }
    }

    #[inline]
    pub(super) fn contains(self, instant: i64) -> bool {
        self.from <= instant && instant < self.until
    }

    pub(super) fn overlaps(self, other: Period) -> bool {
        self.from < other.until && other.from < self.until
    }
}

/// The conditions of one rule. A request must satisfy all that are set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Conditions {
    pub period: Period,
    pub prompt_tokens_above: Option<u64>,
    pub service_tier: Option<Box<str>>,
    /// The request's provider must be one of these. Empty matches every provider.
    pub providers: Vec<Box<str>>,
    pub cache_mode: Option<CacheMode>,
    /// Monday is 0. Empty means every day.
    pub weekdays: Vec<i64>,
    /// Half-open ranges of minutes since midnight. A range whose end is not after its start wraps past midnight.
    pub hours: Vec<(i64, i64)>,
}

impl Conditions {
    pub(super) fn from_table(table: &mut TableReader<'_>) -> Result<Conditions> {
        let cache_mode = match table.read_string("cache_mode")? {
            None => None,
            Some("explicit") => Some(CacheMode::Explicit),
            Some("automatic") => Some(CacheMode::Automatic),
            Some(_) => return Err(table.build_error("cache_mode", "cache_mode must be \"explicit\" or \"automatic\"")),
        };
        Ok(Conditions {
            period: Period::from_table(table)?,
            prompt_tokens_above: table.read_unsigned("prompt_tokens_above")?,
            service_tier: table.read_string("service_tier")?.map(|tier| normalize_service_tier(tier.into()).into()),
            providers: table.read_string_or_list("provider")?.into_iter().map(Box::from).collect(),
            cache_mode,
            weekdays: read_list(table, "weekdays", "[\"mon\", \"tue\"]", parse_weekday)?,
            hours: read_list(table, "hours_utc", "[\"01:00-04:00\"]", parse_time_window)?,
        })
    }

    #[inline]
    pub(super) fn matches_terms(&self, terms: &PricingTerms<'_>) -> bool {
        self.service_tier.as_deref().is_none_or(|tier| is_same_tier(tier, terms.service_tier))
            && self.prompt_tokens_above.is_none_or(|threshold| terms.prompt_tokens > threshold)
            && self.period.contains(terms.timestamp_ms)
            && (self.providers.is_empty()
                || self.providers.iter().any(|name| name.eq_ignore_ascii_case(terms.provider)))
            && self.cache_mode.is_none_or(|mode| mode == terms.cache_mode)
            && (self.weekdays.is_empty() && self.hours.is_empty() || self.matches_schedule(terms.timestamp_ms))
    }

    pub(super) fn list_weekday_names(&self) -> Vec<&'static str> {
        (0..).zip(WEEKDAYS).filter(|(day, _)| self.weekdays.contains(day)).map(|(_, name)| &name[..3]).collect()
    }

    pub(super) fn format_time_windows(&self) -> Vec<String> {
        let format_time = |minute: i64| format!("{:02}:{:02}", minute / 60, minute % 60);
        self.hours.iter().map(|&(start, end)| format!("{}-{}", format_time(start), format_time(end))).collect()
    }

    fn matches_schedule(&self, timestamp_ms: i64) -> bool {
        let minutes = timestamp_ms.div_euclid(60_000);
        // 1970 began on a Thursday.
        let weekday = (minutes.div_euclid(MINUTES_PER_DAY) + 3).rem_euclid(7);
        let minute = minutes.rem_euclid(MINUTES_PER_DAY);
        let is_within = |&(start, end): &(i64, i64)| match start < end {
            true => start <= minute && minute < end,
            false => start <= minute || minute < end,
        };
        (self.weekdays.is_empty() || self.weekdays.contains(&weekday))
            && (self.hours.is_empty() || self.hours.iter().any(is_within))
    }
}

/// Providers use several names for the default tier, and many omit it.
#[inline]
fn is_same_tier(expected: &str, actual: &str) -> bool {
    let is_default_tier = |tier| matches!(tier, "" | "standard" | "default" | "auto");
    expected == actual || is_default_tier(expected) && is_default_tier(actual)
}

/// Whether the description `rule` reveals the upstream provider, which must be hidden from customers.
pub(crate) fn has_provider_condition(rule: &str) -> bool {
    rule.starts_with(PROVIDER_PREFIX)
}

impl fmt::Display for Conditions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_bound = |label: &str, time_ms| format_instant(time_ms).map(|instant| format!("{label} {instant}"));
        let parts = [
            (!self.providers.is_empty()).then(|| format!("{PROVIDER_PREFIX}{}", self.providers.join(" or "))),
            self.service_tier.as_ref().map(|tier| format!("{tier} tier")),
            format_bound("from", self.period.from),
            format_bound("until", self.period.until),
            self.prompt_tokens_above.map(|threshold| format!("prompt above {threshold} tokens")),
            self.cache_mode.map(|mode| format!("{} caching", mode.as_str())),
            (!self.weekdays.is_empty()).then(|| format!("on {}", self.list_weekday_names().join(" "))),
            (!self.hours.is_empty()).then(|| format!("{} UTC", self.format_time_windows().join(" and "))),
        ];
        let text = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        f.write_str(if text.is_empty() { "always" } else { &text })
    }
}

fn read_list<T>(
    table: &mut TableReader<'_>,
    key: &'static str,
    example: &str,
    parse: fn(&str) -> Option<T>,
) -> Result<Vec<T>> {
    let Some(texts) = table.read_strings(key)? else { return Ok(Vec::new()) };
    let items = texts.into_iter().map(parse).collect::<Option<Vec<T>>>().filter(|items| !items.is_empty());
    items.ok_or_else(|| table.build_error(key, format!("{key} must be a list such as {example}")))
}

fn parse_weekday(name: &str) -> Option<i64> {
    let matches_name = |day: &str| day.eq_ignore_ascii_case(name) || day[..3].eq_ignore_ascii_case(name);
    (0..).zip(WEEKDAYS).find(|(_, day)| matches_name(day)).map(|(number, _)| number)
}

pub(super) fn parse_time_window(text: &str) -> Option<(i64, i64)> {
    let parse_minutes = |time: &str| {
        let (hour, minute) = time.trim().split_once(':')?;
        let (hour, minute) = (i64::from(hour.parse::<u8>().ok()?), i64::from(minute.parse::<u8>().ok()?));
        Some(hour * 60 + minute).filter(|&total| minute < 60 && total <= MINUTES_PER_DAY)
    };
    let (start, end) = text.split_once('-')?;
    Some((parse_minutes(start)?, parse_minutes(end)?)).filter(|&(start, end)| start != end && start < MINUTES_PER_DAY)
}
