//! The history of the store's price catalog.

use askama::Template;
use jiff::tz::TimeZone;
use meterbook_ingest::{CatalogChange, CatalogStore};
use meterbook_storage::ServiceError;

use crate::format;

const MAX_ROWS: usize = 100;

#[derive(Template)]
#[template(path = "components/catalog_changes.html")]
pub(crate) struct CatalogChanges {
    /// Each change with its formatted time, newest first.
    rows: Vec<(String, CatalogChange)>,
    total_count: usize,
}

impl CatalogChanges {
    pub async fn load(catalogs: &CatalogStore, timezone: &TimeZone) -> Result<Self, ServiceError> {
        let changes = catalogs.list_catalog_changes().await?;
        let total_count = changes.len();
        let newest = changes.into_iter().rev().take(MAX_ROWS);
        let rows = newest
            .map(|change| (format::format_time(change.catalog.since_ms, timezone, "%-d %b %Y, %H:%M:%S"), change));
        Ok(Self { rows: rows.collect(), total_count })
    }
}
