//! The retention watermark: the instant before which requests have been pruned and no row may be written.

use meterbook_storage::{Store, StoreError};

/// Returns 0 for a store that has never been pruned.
pub async fn fetch_retention_watermark(store: &Store) -> Result<i64, StoreError> {
    store.fetch_or_default("SELECT max(before_ms) FROM retention_watermarks").await
}
