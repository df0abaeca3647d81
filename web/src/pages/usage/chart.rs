//! The Usage page's chart: spend by model in one currency, or tokens by bucket.

use meterbook_pricing::Currency;
use meterbook_query::{Dimension, SpendRow};
use meterbook_storage::ServiceError;

use crate::components::{BUCKETS, Chart, ChartUnit, Series, Tab, get_bucket_counts, sum_tokens, take_top_rows};
use crate::page_filter::PageFilter;

/// The stylesheet has this many colours for models.
const MAX_MODEL_SERIES: usize = 6;

pub(super) fn build_tabs(
    page_filter: &PageFilter,
    currencies: &[Currency],
    selected_currency: Option<Currency>,
) -> Vec<Tab> {
    let spend = currencies.iter().map(|&currency| {
        let label = if currencies.len() == 1 { "Spend".into() } else { format!("Spend in {currency}") };
        Tab::new(label, page_filter.link.with_param("chart", currency.as_str()), selected_currency == Some(currency))
    });
    spend
        .chain([Tab::new("Tokens", page_filter.link.with_param("chart", "tokens"), selected_currency.is_none())])
        .collect()
}

/// `models` must be ranked by spend. Charts tokens if `currency` is `None`.
pub(super) fn build_chart(
    page_filter: &PageFilter,
    rows: &[SpendRow],
    models: &[SpendRow],
    currency: Option<Currency>,
) -> Result<Chart, ServiceError> {
    match currency {
        Some(currency) => {
            Chart::new(page_filter, rows, ChartUnit::Money(currency), &build_model_series(models, currency))
        }
        None => Chart::new(page_filter, rows, ChartUnit::Count, &build_bucket_series()),
    }
}

fn build_bucket_series() -> Vec<Series<'static>> {
    let series = BUCKETS.into_iter().enumerate().map(|(index, (name, class))| Series {
        name: name.into(),
        class: class.into(),
        value: Box::new(move |rows| get_bucket_counts(&sum_tokens(rows))[index].into()),
    });
    series.collect()
}

fn build_model_series(models: &[SpendRow], currency: Currency) -> Vec<Series<'static>> {
    let top_rows = take_top_rows(models.iter().filter(|row| row.currency == Some(currency)), MAX_MODEL_SERIES);
    let named_keys: Vec<_> = top_rows.iter().filter(|row| !row.is_remainder()).map(|row| row.keys.clone()).collect();
    let series = top_rows.iter().enumerate().map(|(index, top_row)| {
        let (name, class) = match top_row.is_remainder() {
            true => ("Other models", "other".to_owned()),
            false => (top_row.dimension_value(&Dimension::Model).unwrap_or_default(), format!("s{index}")),
        };
        let named_keys = named_keys.clone();
        let value = move |rows: &[SpendRow]| {
            let get_series_index =
                |row: &SpendRow| named_keys.iter().position(|keys| *keys == row.keys).unwrap_or(named_keys.len());
            let rows = rows.iter().filter(|row| row.currency == Some(currency) && get_series_index(row) == index);
            rows.map(|row| row.cost.unwrap_or_default().atto()).sum()
        };
        Series { name: name.into(), class, value: Box::new(value) }
    });
    series.collect()
}
