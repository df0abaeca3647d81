//! A summary metric and its change from the previous period. A money metric has one value per currency.

use askama::Template;
use meterbook_pricing::Money;
use meterbook_query::SpendRow;

use super::{compute_reads_per_write, list_currencies, sum_tokens};
use crate::format::{self, FIXED_POINT_ONE};

#[derive(Template)]
#[template(path = "components/stat.html")]
pub(crate) struct Stat {
    label: &'static str,
    values: Vec<StatValue>,
    /// If true, an increase is styled as good and a decrease as bad. Otherwise both are neutral.
    is_higher_better: bool,
}

#[derive(Default)]
struct StatValue {
    text: String,
    /// The unrounded amount, shown as a tooltip.
    exact_text: String,
    change: Option<Change>,
}

struct Change {
    is_increase: bool,
    magnitude: String,
    previous: String,
}

impl StatValue {
    /// Includes the percentage change, unless `previous` is 0.
    fn with_change(current: i128, previous: i128, format_value: impl Fn(i128) -> String) -> Self {
        let (difference, base) = ((current - previous).abs(), previous.abs());
        let magnitude = if difference / 10 >= base { ">999%".into() } else { format::format_percent(difference, base) };
        let change = (previous != 0).then(|| Change {
            is_increase: current >= previous,
            magnitude,
            previous: format_value(previous),
        });
        Self { text: format_value(current), exact_text: String::new(), change }
    }
}

impl Stat {
    pub fn from_spend(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        Self { label: "Spend", values: build_money_values(current, previous, |row| row.cost), is_higher_better: false }
    }

    pub fn from_savings(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        Self {
            label: "Saved by caching",
            values: build_money_values(current, previous, |row| row.saved),
            is_higher_better: true,
        }
    }

    pub fn from_request_count(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        let [current, previous] = [current, previous].map(|rows| rows.iter().map(|row| i128::from(row.requests)).sum());
        let value = StatValue::with_change(current, previous, |count| {
            format::format_count(count.try_into().unwrap_or_default())
        });
        Self { label: "Requests", values: vec![value], is_higher_better: false }
    }

    pub fn from_cache_reads(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        let [current, previous] = [current, previous].map(|rows| sum_tokens(rows).cache_read.into());
        let value = StatValue::with_change(current, previous, |count| {
            format::format_compact(count.try_into().unwrap_or_default())
        });
        Self { label: "Tokens read from the cache", values: vec![value], is_higher_better: false }
    }

    /// The rows must be grouped by model.
    pub fn from_reads_per_write(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        let previous = compute_reads_per_write(previous).unwrap_or_default();
        let value = compute_reads_per_write(current).map(|current| {
            StatValue::with_change(current, previous, |ratio| format::format_ratio(ratio, FIXED_POINT_ONE))
        });
        Self { label: "Reads per write", values: value.into_iter().collect(), is_higher_better: true }
    }

    pub fn from_hit_rate(current: &[SpendRow], previous: &[SpendRow]) -> Self {
        let [current, previous] = [current, previous].map(sum_tokens).map(|tokens| {
            (tokens.prompt_tokens() > 0).then(|| {
                format::scale_fraction(tokens.cache_read.into(), tokens.prompt_tokens().into(), FIXED_POINT_ONE)
            })
        });
        let change = current.zip(previous).map(|(current, previous)| Change {
            is_increase: current >= previous,
            magnitude: format::format_ratio((current - previous).abs(), FIXED_POINT_ONE / 100) + " pt",
            previous: format::format_percent(previous, FIXED_POINT_ONE),
        });
        let values = current.map(|current| StatValue {
            text: format::format_percent(current, FIXED_POINT_ONE),
            change,
            ..StatValue::default()
        });
        Self { label: "Cache hit rate", values: values.into_iter().collect(), is_higher_better: true }
    }
}

fn build_money_values(
    current: &[SpendRow],
    previous: &[SpendRow],
    get_amount: fn(&SpendRow) -> Option<Money>,
) -> Vec<StatValue> {
    let values = list_currencies(current).into_iter().map(|currency| {
        let [current, previous] = [current, previous].map(|rows| {
            rows.iter().find(|row| row.currency == Some(currency)).and_then(get_amount).unwrap_or_default()
        });
        let format_value = |atto| format::format_money(Money::from_atto(atto), currency);
        StatValue {
            exact_text: format::format_exact_money(current, currency),
            ..StatValue::with_change(current.atto(), previous.atto(), format_value)
        }
    });
    values.collect()
}
