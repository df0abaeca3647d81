//! Prices stored requests once the catalog contains their model.
//!
//! Nobody reviews these charges, so only the store's catalog makes them. A process that has another catalog, as it does
//! briefly after a change, skips the job.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_ingest::{CatalogStore, Pipeline};
use meterbook_pricing::Catalog;
use meterbook_query::{Dimension, Filter, Period, Selection, SpendQueries, SpendQuery};
use meterbook_storage::{DayWatermark, ServiceError, Store, compute_covered_range, list_day_watermarks};
use tokio::time::Instant;

use crate::repricing::reprice_requests;

const CATALOG_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How often to look for rows that another process stored with an older catalog.
const RESCAN_INTERVAL: Duration = Duration::from_secs(60);
/// A filter takes at most this many values.
const MODELS_PER_PASS: usize = 100;

/// The last completed scan.
struct Scan {
    catalog: Arc<Catalog>,
    days: Vec<DayWatermark>,
    finished_at: Instant,
}

/// Never returns.
pub(crate) async fn run_unpriced_job(pipeline: Pipeline) {
    let mut last_scan = None;
    loop {
        tokio::time::sleep(CATALOG_POLL_INTERVAL).await;
        if let Err(error) = scan_if_due(pipeline.store(), pipeline.catalog(), &mut last_scan).await {
            tracing::warn!(%error, "pricing of unpriced requests failed and will be retried");
        }
    }
}

async fn scan_if_due(store: &Store, catalog: Arc<Catalog>, last_scan: &mut Option<Scan>) -> Result<(), ServiceError> {
    let stored_catalogs = CatalogStore::new(store).list_catalogs().await?;
    if stored_catalogs.first().is_some_and(|current| current.id != catalog.id()) {
        return Ok(());
    }
    // A file that a command was given may have omitted models on purpose, so list prices must not fill them in.
    if catalog.id() == Catalog::BUNDLED_ID && stored_catalogs.iter().any(|other| other.id != Catalog::BUNDLED_ID) {
        return Ok(());
    }
    let previous = last_scan.as_ref().filter(|scan| Arc::ptr_eq(&scan.catalog, &catalog));
    if previous.is_none_or(|scan| scan.finished_at.elapsed() >= RESCAN_INTERVAL) {
        let days = list_day_watermarks(store).await?;
        let changed_days = days.iter().copied().filter(|day| previous.is_none_or(|scan| !scan.days.contains(day)));
        price_unpriced_requests(store, &catalog, &changed_days.collect::<Vec<_>>()).await?;
        *last_scan = Some(Scan { catalog, days, finished_at: Instant::now() });
    }
    Ok(())
}

async fn price_unpriced_requests(
    store: &Store,
    catalog: &Arc<Catalog>,
    days: &[DayWatermark],
) -> Result<(), ServiceError> {
    if days.is_empty() {
        return Ok(());
    }
    let select_unpriced = |models: &[&str]| {
        let model = models.iter().map(|model| (*model).to_owned()).collect();
        let filter = Filter { model, unpriced: Some(true), ..Filter::default() };
        Selection::new(Scope::AllAccounts, Period::from_range_ms(compute_covered_range(days), TimeZone::UTC), filter)
    };
    let query = SpendQuery::new(select_unpriced(&[])?, vec![Dimension::Model], None)?;
    let rows = SpendQueries::new(store).query_all_spend_rows(&query).await?;
    let models = rows.iter().filter_map(|row| row.dimension_value(&Dimension::Model));
    for models in models.filter(|model| catalog.contains_model(model)).collect::<Vec<_>>().chunks(MODELS_PER_PASS) {
        // The catalog that was compared with the store's must be the one that prices.
        let pipeline = Pipeline::with_fixed_catalog(store, Arc::clone(catalog)).await?;
        let report = reprice_requests(&pipeline, &select_unpriced(models)?, true, drop).await?;
        let lines: u64 = report.changes.iter().map(|change| change.lines).sum();
        if lines > 0 {
            tracing::info!(lines, "priced requests whose model the catalog now contains");
        }
    }
    Ok(())
}
