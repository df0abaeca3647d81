//! The period and filters of a page, parsed from its URL, and the links that change them.
//!
//! The parameters are those of the API, plus `period`, which names a time range relative to the current date.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ZonedDateTime};
use meterbook_query::{Filter, Interval, Period, Selection};
use meterbook_schema::DAY_MS;
use meterbook_storage::ServiceError;

use crate::context::PageContext;
use crate::error::PageError;
use crate::link::Link;
use crate::url_params::{PERIOD_PARAMETERS, is_filter, is_selection_param};

/// A period aligned to this interval is summed from rollups alone.
const ROLLUP_INTERVAL_MS: i64 = 900_000;

#[derive(Clone, Copy)]
pub(crate) enum PeriodPreset {
    /// The number of days, and how many days before today the last one is.
    Days(i64, i64),
    MonthsAgo(i64),
}

pub(crate) const DEFAULT_PRESET: &str = "30d";
pub(crate) const PRESETS: [(&str, &str, PeriodPreset); 7] = [
    ("today", "Today", PeriodPreset::Days(1, 0)),
    ("yesterday", "Yesterday", PeriodPreset::Days(1, 1)),
    ("7d", "Last 7 days", PeriodPreset::Days(7, 0)),
    ("30d", "Last 30 days", PeriodPreset::Days(30, 0)),
    ("90d", "Last 90 days", PeriodPreset::Days(90, 0)),
    ("this-month", "This month", PeriodPreset::MonthsAgo(0)),
    ("last-month", "Last month", PeriodPreset::MonthsAgo(1)),
];

impl PeriodPreset {
    /// Returns the start date and the exclusive end date.
    fn resolve_dates(self, tz: &TimeZone) -> [Date; 2] {
        let today = Timestamp::now().to_zoned_datetime(tz.clone()).date();
        match self {
            Self::Days(days, offset) => {
                [1 - offset - days, 1 - offset].map(|days| today.saturating_add(Span::new().days(days)))
            }
            Self::MonthsAgo(offset) => {
                [-offset, 1 - offset].map(|months| today.first_of_month().saturating_add(Span::new().months(months)))
            }
        }
    }
}

pub(crate) struct PageFilter {
    pub selection: Selection,
    /// The current URL without its pagination cursor.
    pub link: Link,
}

impl PageFilter {
    pub fn from_context(context: &mut PageContext) -> Result<Self, PageError> {
        if let Some(link) = build_canonical_link(&context.current_url)? {
            return Err(PageError::Redirect(link));
        }
        let (params, default_tz) = (&mut context.params, &context.app.settings.timezone);
        let period = match params.take_choice("period", &PRESETS.map(|(name, _, preset)| (name, preset)))? {
            None => Period::from_query_params(params, default_tz)?,
            Some(preset) => {
                if ["from", "to", "month"].iter().any(|name| context.current_url.get_param(name).is_some()) {
                    let message = "`period` cannot be combined with `from`, `to` or `month`";
                    return Err(ServiceError::Invalid(message.into()).into());
                }
                let tz = Period::parse_time_zone(params, default_tz)?;
                let [from, to] = preset.resolve_dates(&tz).map(|date| date.to_string());
                Period::from_query_params(&mut [("from", from), ("to", to)].into_iter().collect(), &tz)?
            }
        };
        let selection = Selection::new(context.grant.scope.clone(), period, Filter::from_query_params(params)?)?;
        Ok(Self { selection, link: context.current_url.without_params(&["cursor"]) })
    }

    pub fn period(&self) -> &Period {
        self.selection.period()
    }

    pub fn is_filtered(&self) -> bool {
        self.link.pairs().iter().any(|(name, _)| is_filter(name))
    }

    pub fn build_unfiltered_link(&self) -> Link {
        self.link.filter_params(|name, _| !is_filter(name))
    }

    /// Returns the current URL with `name` set to `value`. Tag filters accumulate.
    pub fn build_filter_link(&self, name: &str, value: &str) -> Link {
        self.link
            .filter_params(|other_name, other_value| other_name != name || name == "tag" && other_value != value)
            .append_param(name, value)
    }

    pub fn build_period_link(&self, period: &Period) -> Link {
        let format_bound = |at: ZonedDateTime| match is_midnight(&at) {
            true => at.date().to_string(),
            false => at.timestamp().to_string(),
        };
        self.link
            .without_params(&PERIOD_PARAMETERS)
            .append_param("from", &format_bound(period.from()))
            .append_param("to", &format_bound(period.to()))
    }

    /// Returns a link to `route` with the same filters and an absolute period.
    pub fn build_api_link(&self, route: &str) -> Link {
        self.build_period_link(self.period()).with_route(route).filter_params(|name, _| is_selection_param(name))
    }

    /// Returns the shortest interval that keeps the chart's column count readable.
    pub fn choose_interval(&self) -> Interval {
        let range_ms = self.period().range_ms();
        match (range_ms.end - range_ms.start) / DAY_MS {
            0..=3 => Interval::Hour,
            4..=100 => Interval::Day,
            101..=700 => Interval::Week,
            _ => Interval::Month,
        }
    }

    /// Selects the preceding period. If the current one has not ended, it is truncated to the same elapsed time.
    pub fn build_previous_selection(&self) -> Selection {
        let (from, to, range_ms) = (self.period().from(), self.period().to(), self.period().range_ms());
        let is_day_aligned = is_midnight(&from) && is_midnight(&to);
        let start =
            if is_day_aligned && from.day() == 1 && to.date() == from.date().saturating_add(Span::new().months(1)) {
                from.saturating_sub(Span::new().months(1)).timestamp().as_millisecond()
            } else if is_day_aligned {
                from.saturating_sub(to.date() - from.date()).timestamp().as_millisecond()
            } else {
                range_ms.start - (range_ms.end - range_ms.start)
            };
        let now =
            (Timestamp::now().as_millisecond() + ROLLUP_INTERVAL_MS / 2) / ROLLUP_INTERVAL_MS * ROLLUP_INTERVAL_MS;
        let end = if now < range_ms.end { start + (now - range_ms.start).max(1) } else { range_ms.start };
        self.selection.with_period(Period::from_range_ms(start..end.min(range_ms.start), self.period().tz().clone()))
    }
}

pub(crate) fn is_midnight(at: &ZonedDateTime) -> bool {
    at.start_of_day().is_ok_and(|start| start == *at)
}

/// Converts date picker and filter form fields to API parameters, or returns `None` if there are none.
/// The `last` date is inclusive.
fn build_canonical_link(current_url: &Link) -> Result<Option<Link>, ServiceError> {
    let mut link = current_url.without_params(&["first", "last", "filter", "value"]);
    if link == *current_url {
        return Ok(None);
    }
    if let (Some(name), Some(value)) = (current_url.get_param("filter"), current_url.get_param("value")) {
        link = link
            .filter_params(|other_name, other_value| other_name != name || other_value != value.trim())
            .append_param(name, value.trim());
    }
    let parse_date = |name: &str| {
        let parse = |text: &str| text.parse().map_err(|_| ServiceError::invalid_value(name, text, "a date"));
        current_url.get_param(name).map(parse).transpose()
    };
    let days: Vec<Date> = [parse_date("first")?, parse_date("last")?].into_iter().flatten().collect();
    if let (Some(first), Some(last)) = (days.iter().min(), days.iter().max()) {
        let to = last.saturating_add(Span::new().days(1));
        link = link
            .without_params(&PERIOD_PARAMETERS)
            .append_param("from", &first.to_string())
            .append_param("to", &to.to_string());
    }
    Ok(Some(link))
}
