//! Finds duplicates: rows of one request that are stored under different timestamps, and additional lines that a
//! correction no longer has. The deduplication job and exact reads both use these queries.

use std::ops::Range;

use clickhouse::Row;
use meterbook_schema::DAY_MS;
use meterbook_storage::{DayWatermark, Store, StoreError, build_new_rows_condition, list_day_watermarks_in};
use serde::{Deserialize, Serialize};

use crate::retention::fetch_retention_watermark;
use crate::time_condition::build_time_condition;

/// New request ids are compared in shards of this size, which bounds the memory of one query.
const IDS_PER_SHARD: u64 = 4_000_000;

/// A row of `sweep_marks`: the watermark up to which a day has been deduplicated.
#[derive(Row, Serialize, Deserialize)]
pub struct DeduplicationCheckpoint {
    pub day: u16,
    pub lineage: u64,
    pub last_block: u64,
}

/// A query for superseded rows. It returns `account, timestamp, request_id, line, version`.
pub struct DuplicateScan {
    /// Every returned row lies in this range.
    pub search_range_ms: Range<i64>,
    pub query: String,
}

impl DuplicateScan {
    /// Scans the requests that have a row matching `new_rows`.
    pub(super) fn new(search_range_ms: Range<i64>, new_rows: &str, retention_watermark_ms: i64) -> Self {
        let search_range = build_time_condition(search_range_ms.clone());
        let mut query = include_str!("superseded_rows.sql").replace("$SEARCH_RANGE", &search_range);
        let first_day_ms =
            search_range_ms.start.max(retention_watermark_ms)..search_range_ms.end.min(retention_watermark_ms + DAY_MS);
        if retention_watermark_ms > 0 && !first_day_ms.is_empty() {
            query += "UNION ALL\n";
            query +=
                &include_str!("superseded_by_pruned.sql").replace("$FIRST_DAY", &build_time_condition(first_day_ms));
        }
        Self { search_range_ms, query: query.replace("$NEW_ROWS", new_rows) }
    }
}

/// Each day that overlaps `range_ms`, with the block number up to which it has been deduplicated.
pub async fn list_deduplication_progress(
    store: &Store,
    range_ms: &Range<i64>,
) -> Result<Vec<(DayWatermark, u64)>, StoreError> {
    let checkpoints: Vec<DeduplicationCheckpoint> =
        store.fetch_all("SELECT day, lineage, last_block FROM sweep_marks FINAL").await?;
    let days = list_day_watermarks_in(store, range_ms).await?.into_iter().map(|day| {
        let checkpoints = checkpoints.iter().filter(|checkpoint| checkpoint.day == day.day_number);
        let blocks = checkpoints.map(|checkpoint| day.validate_checkpoint(checkpoint.lineage, checkpoint.last_block));
        (day, blocks.max().unwrap_or(0))
    });
    Ok(days.collect())
}

/// The scans that together find every row superseded by, or among, the rows of `days` after their block numbers.
pub async fn plan_duplicate_scans(
    store: &Store,
    days: &[(DayWatermark, u64)],
) -> Result<Vec<DuplicateScan>, StoreError> {
    let new_rows = build_new_rows_condition(days);
    let bounds_query = format!(
        "SELECT count(), toUnixTimestamp64Milli(min(timestamp)), toUnixTimestamp64Milli(max(timestamp)) \
         FROM requests WHERE {new_rows}"
    );
    let (row_count, earliest_ms, latest_ms) = store.fetch_or_default::<(u64, i64, i64)>(bounds_query).await?;
    let retention_watermark_ms = fetch_retention_watermark(store).await?;
    let shard_count = row_count.div_ceil(IDS_PER_SHARD);
    let scans = (0..shard_count).map(|shard| {
        let shard_rows = format!("{new_rows} AND id_hash % {shard_count} = {shard}");
        DuplicateScan::new(earliest_ms - DAY_MS..latest_ms + DAY_MS + 1, &shard_rows, retention_watermark_ms)
    });
    Ok(scans.collect())
}
