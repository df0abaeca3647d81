//! A stacked column chart over time. Columns are SVG and labels are HTML, so text keeps its size at any width.

use askama::Template;
use jiff::Timestamp;
use meterbook_pricing::{Currency, Money};
use meterbook_query::{Interval, Period, SpendRow};
use meterbook_storage::ServiceError;

use crate::format;
use crate::link::Link;
use crate::page_filter::PageFilter;

/// In `viewBox` units.
const COLUMN_HEIGHT: i128 = 1000;
const MAX_TICK_STEPS: i128 = 4;
const MAX_TIME_LABELS: usize = 8;

#[derive(Clone, Copy)]
pub(crate) enum ChartUnit {
    /// Values are in the units of [`Money::atto`].
    Money(Currency),
    Count,
    /// `Percent` and `Ratio` values are scaled by [`format::FIXED_POINT_ONE`].
    Percent,
    Ratio,
}

impl ChartUnit {
    fn format_value(self, value: i128) -> String {
        match self {
            Self::Money(currency) => format::format_money(Money::from_atto(value), currency),
            Self::Percent => format::format_percent(value, format::FIXED_POINT_ONE),
            Self::Ratio => format::format_ratio(value, format::FIXED_POINT_ONE),
            Self::Count => format::format_compact(value.try_into().unwrap_or_default()),
        }
    }
}

/// One layer of the stack.
pub(crate) struct Series<'a> {
    pub name: String,
    /// The CSS class that sets the colour.
    pub class: String,
    pub value: Box<Aggregator<'a>>,
}

/// Computes a series value from the rows of one interval.
type Aggregator<'a> = dyn Fn(&[SpendRow]) -> i128 + 'a;

#[derive(Template)]
#[template(path = "components/chart.html")]
pub(crate) struct Chart {
    /// Y-axis labels, in descending order.
    ticks: Vec<String>,
    columns: Vec<Column>,
    legend: Vec<(String, String)>,
}

struct Column {
    title: String,
    label: Option<String>,
    /// Minor labels are hidden on narrow screens.
    has_minor_label: bool,
    link: Link,
    total: String,
    segments: Vec<Segment>,
}

struct Segment {
    name: String,
    class: String,
    value: String,
    y: i128,
    height: i128,
}

impl Chart {
    /// `rows` must be sorted by start and grouped by `page_filter.choose_interval()`.
    pub fn new(
        page_filter: &PageFilter,
        rows: &[SpendRow],
        unit: ChartUnit,
        series: &[Series<'_>],
    ) -> Result<Self, ServiceError> {
        let (period, interval) = (page_filter.period(), page_filter.choose_interval());
        let starts = period.list_interval_starts(interval)?;
        let compute_stack = |start: &Timestamp| {
            let first = rows.partition_point(|row| row.start < Some(*start));
            let interval_rows = &rows[first..rows.partition_point(|row| row.start <= Some(*start))];
            series.iter().map(|series| (series.value)(interval_rows)).collect()
        };
        let stacks: Vec<Vec<i128>> = starts.iter().map(compute_stack).collect();
        let ticks = compute_ticks(stacks.iter().map(|stack| stack.iter().sum()).collect(), unit);
        let (top, bottom) = (ticks[0], ticks[ticks.len() - 1]);
        let scale_y = |value: i128| format::scale_fraction(top - value, top - bottom, COLUMN_HEIGHT);
        let (title, label) = match interval {
            Interval::Hour => ("%a %-d %b, %H:%M", "%H:%M"),
            Interval::Day => ("%a %-d %b %Y", "%-d %b"),
            Interval::Week => ("Week of %-d %b %Y", "%-d %b"),
            Interval::Month => ("%B %Y", "%b %Y"),
        };
        let (range_ms, label_stride) = (period.range_ms(), starts.len().div_ceil(MAX_TIME_LABELS).max(1));
        let columns = stacks.iter().enumerate().map(|(index, stack)| {
            let start = starts[index].as_millisecond();
            let end = starts.get(index + 1).map_or(range_ms.end, |next| next.as_millisecond());
            let mut total = 0;
            let segments = series.iter().zip(stack).filter(|(_, value)| **value != 0).map(|(series, &value)| {
                let (from, to) = (scale_y(total), scale_y(total + value));
                total += value;
                let (name, class) = (series.name.clone(), if value < 0 { "loss" } else { &series.class }.to_owned());
                Segment { name, class, value: unit.format_value(value), y: from.min(to), height: (from - to).abs() }
            });
            Column {
                segments: segments.collect(),
                total: unit.format_value(total),
                title: format::format_time(start, period.tz(), title),
                label: (index % label_stride == label_stride / 2)
                    .then(|| format::format_time(start, period.tz(), label)),
                has_minor_label: index / label_stride % 2 == 1,
                link: page_filter
                    .build_period_link(&Period::from_range_ms(start.max(range_ms.start)..end, period.tz().clone())),
            }
        });
        let format_tick = |value: &i128| {
            let text = unit.format_value(*value);
            text.strip_suffix(".00").or(text.strip_suffix(".0")).unwrap_or(&text).replace(".0%", "%")
        };
        Ok(Self {
            columns: columns.collect(),
            ticks: ticks.iter().map(format_tick).collect(),
            legend: series.iter().map(|series| (series.name.clone(), series.class.clone())).collect(),
        })
    }
}

/// Returns at least two round values, in descending order, that span zero and every total.
fn compute_ticks(totals: Vec<i128>, unit: ChartUnit) -> Vec<i128> {
    let (low, mut high) = totals.into_iter().fold((0, 0), |(low, high), total| (total.min(low), total.max(high)));
    if low == high {
        high = match unit {
            ChartUnit::Money(_) => 10_i128.pow(18),
            ChartUnit::Count => 1,
            ChartUnit::Percent | ChartUnit::Ratio => format::FIXED_POINT_ONE,
        };
    }
    let min_step = ((high - low + MAX_TICK_STEPS - 1) / MAX_TICK_STEPS).max(1);
    let power = 10_i128.pow(min_step.ilog10());
    let steps = [power, power * 2, power * 5 / 2, power * 5];
    let step = steps.into_iter().find(|step| *step >= min_step).unwrap_or(power * 10);
    (low.div_euclid(step)..=(high + step - 1) / step).rev().map(|number| number * step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn compute_ticks_spans_zero_and_every_total() {
        for (total, expected) in [(0, vec![1, 0]), (70, vec![80, 60, 40, 20, 0]), (-3, vec![0, -1, -2, -3])] {
            assert_eq!(compute_ticks(vec![total], ChartUnit::Count), expected);
        }
    }
}
