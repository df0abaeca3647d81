//! Rollup manifests: which generations represent each hour of a day at a watermark.

use std::time::Duration;

use clickhouse::Row;
use meterbook_storage::{Store, StoreError};
use serde::Deserialize;

/// A reader or builder that takes longer than this restarts, since the generations that it read may have been deleted.
pub const PLAN_LIFETIME: Duration = Duration::from_secs(600);
/// The manifests of this day, which is later than any request, store the generation cutoff in `build`.
pub const CUTOFF_DAY: u16 = u16::MAX;

#[derive(Clone, Debug, Row, Deserialize)]
pub struct RollupManifest {
    pub day: u16,
    build: u64,
    pub lineage: u64,
    pub last_block: u64,
    /// A generation for each hour, or 0.
    pub hours: Vec<u64>,
    pub whole_day: u64,
}

/// Returns the newest manifest of each day. Call it before reading day watermarks, because a manifest that is newer
/// than its day's watermark is ignored.
pub async fn list_manifests(store: &Store) -> Result<Vec<RollupManifest>, StoreError> {
    let sql = "SELECT day, build, lineage, last_block, hours, whole_day FROM rollup_manifests \
               ORDER BY day, build DESC LIMIT 1 BY day";
    let mut manifests: Vec<RollupManifest> = store.fetch_all(sql).await?;
    let cutoff = manifests.pop_if(|manifest| manifest.day == CUTOFF_DAY).map_or(0, |manifest| manifest.build);
    manifests.retain(|manifest| manifest.hours.iter().all(|&generation| generation == 0 || generation >= cutoff));
    Ok(manifests)
}

/// Generations below the returned one may have been deleted.
pub(super) async fn fetch_generation_cutoff(store: &Store) -> Result<u64, StoreError> {
    let sql = format!("SELECT max(build) FROM rollup_manifests WHERE day = {CUTOFF_DAY}");
    store.fetch_or_default(sql).await
}
