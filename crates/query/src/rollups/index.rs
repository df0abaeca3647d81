//! Loads the rollup coverage of a time range from manifests and watermarks.

use std::ops::Range;
use std::time::Instant;

use meterbook_schema::{DAY_MS, HOUR_MS};
use meterbook_storage::{Store, StoreError, build_new_rows_condition, list_day_watermarks_in};

use super::coverage::{DayCoverage, RollupCoverage};
use super::manifest::{PLAN_LIFETIME, fetch_generation_cutoff, list_manifests};

/// Finds the hours that current rollups cover. An hour that received rows after its rollup was built is
/// not covered.
pub async fn load_rollup_coverage(store: &Store, range_ms: Range<i64>) -> Result<RollupCoverage, StoreError> {
    let loaded_at = Instant::now();
    let manifests = list_manifests(store).await?;
    let mut days = Vec::new();
    let mut changed_days = Vec::new();
    for day in list_day_watermarks_in(store, &range_ms).await? {
        let mut day_coverage = DayCoverage::default();
        let manifest = manifests.iter().find(|manifest| manifest.day == day.day_number);
        if let Some(manifest) =
            manifest.filter(|manifest| day.validate_checkpoint(manifest.lineage, manifest.last_block) != 0)
        {
            day_coverage.hours = manifest.hours.as_slice().try_into().unwrap_or_default();
            day_coverage.whole_day = manifest.whole_day;
            if manifest.last_block != day.last_block {
                changed_days.push((day, manifest.last_block));
            }
        }
        days.push((day, day_coverage));
    }
    if !changed_days.is_empty() {
        let sql = format!(
            "SELECT DISTINCT toInt64(toStartOfHour(timestamp)) * 1000 FROM requests WHERE {}",
            build_new_rows_condition(&changed_days)
        );
        for hour_ms in store.fetch_all::<i64>(sql).await? {
            if let Some((_, day_coverage)) = days.iter_mut().find(|(day, _)| day.range_ms().contains(&hour_ms)) {
                day_coverage.hours[(hour_ms % DAY_MS / HOUR_MS) as usize] = 0;
                day_coverage.whole_day = 0;
            }
        }
    }
    Ok(RollupCoverage { days, loaded_at })
}

/// Whether every generation in `coverage` still exists. Call it after the query, and discard the result if false.
pub(crate) async fn is_coverage_valid(store: &Store, coverage: Option<&RollupCoverage>) -> Result<bool, StoreError> {
    let Some(coverage) = coverage else { return Ok(true) };
    // A day's own generation is never older than those of its hours.
    let generations = coverage.days.iter().flat_map(|(_, day_coverage)| day_coverage.hours);
    let Some(oldest) = generations.filter(|&generation| generation != 0).min() else { return Ok(true) };
    Ok(coverage.loaded_at.elapsed() < PLAN_LIFETIME && oldest >= fetch_generation_cutoff(store).await?)
}
