//! The header of a filtered page, with controls for the period, time zone and filters.

use askama::Template;
use jiff::Span;
use meterbook_query::Period;

use super::Tab;
use crate::link::Link;
use crate::page_filter::{self, DEFAULT_PRESET, PRESETS, PageFilter};
use crate::url_params::{self, PERIOD_PARAMETERS};

#[derive(Template)]
#[template(path = "components/controls.html")]
pub(crate) struct FilterControls {
    title: &'static str,
    link: Link,
    presets: Vec<Tab>,
    period_name: String,
    period_text: String,
    first_date: String,
    last_date: String,
    tz: String,
    filter_options: Vec<(&'static str, &'static str)>,
    chips: Vec<FilterChip>,
    unfiltered_link: Link,
    default_zone_link: Link,
    download_link: Link,
}

struct FilterChip {
    label: &'static str,
    value: String,
    remove_link: Link,
}

impl FilterControls {
    /// `download_link` is the target of the Export CSV button.
    pub fn new(title: &'static str, page_filter: &PageFilter, download_link: Link) -> Self {
        let (link, period) = (&page_filter.link, page_filter.period());
        let default_period_link = link.without_params(&PERIOD_PARAMETERS);
        let selected_preset =
            if default_period_link == *link { Some(DEFAULT_PRESET) } else { link.get_param("period") };
        let presets = PRESETS.map(|(name, label, _)| {
            Tab::new(label, default_period_link.with_param("period", name), selected_preset == Some(name))
        });
        let chips = link.pairs().iter().filter_map(|(name, value)| {
            Some(FilterChip {
                label: url_params::find_filter(name)?.label,
                value: value.clone(),
                remove_link: link.filter_params(|key, other| key != name || other != value),
            })
        });
        let menu_filters = url_params::list_menu_filters(page_filter.selection.scope());
        Self {
            title,
            period_name: presets
                .iter()
                .find(|preset| preset.is_current)
                .map_or("Custom range", |tab| &tab.label)
                .into(),
            presets: presets.into(),
            period_text: format_period(period),
            first_date: period.from().date().to_string(),
            last_date: period.to().saturating_sub(Span::new().milliseconds(1)).date().to_string(),
            tz: period.tz_name().into(),
            filter_options: menu_filters.iter().map(|filter| (filter.name, filter.label)).collect(),
            chips: chips.collect(),
            unfiltered_link: page_filter.build_unfiltered_link(),
            default_zone_link: link.without_params(&["tz"]),
            link: link.clone(),
            download_link: download_link.append_param("bom", "true"),
        }
    }
}

/// Formats `period` with an inclusive end date.
pub(crate) fn format_period(period: &Period) -> String {
    let (from, to) = (period.from(), period.to());
    if !(page_filter::is_midnight(&from) && page_filter::is_midnight(&to)) {
        let start = from.strftime(if from.year() == to.year() { "%-d %b %H:%M" } else { "%-d %b %Y %H:%M" });
        return format!("{start} – {}", to.strftime("%-d %b %Y %H:%M"));
    }
    let (first_date, last_date) = (from.date(), to.date().saturating_sub(Span::new().days(1)));
    let end = last_date.strftime("%-d %b %Y");
    if first_date == last_date {
        return end.to_string();
    }
    format!(
        "{} – {end}",
        first_date.strftime(if first_date.year() == last_date.year() { "%-d %b" } else { "%-d %b %Y" })
    )
}
