//! Marks duplicates as superseded. A superseded row keeps its values, so that `meterbook twins` can list it.

use std::ops::Range;

use meterbook_query::{
    DeduplicationCheckpoint, DuplicateScan, build_time_condition, list_deduplication_progress, plan_duplicate_scans,
};
use meterbook_schema::{MAX_TIMESTAMP_MS, RowState, TOMBSTONE_BIT};
use meterbook_storage::{DayWatermark, Lease, Store, StoreError, compute_covered_range, group_days};

use crate::span_resolution::resolve_pending_spans;

/// Concurrent deduplication is correct without a lease. From this size on, a lease prevents repeated work.
const MIN_ROWS_FOR_LEASE: u64 = 500_000;
/// Days are spread over this many leases, so that processes can work on different days at once.
const LEASE_COUNT: u16 = 7;

/// Marks every wrapper span and every duplicate that is stored at this moment.
pub async fn deduplicate_all_requests(store: &Store) -> Result<(), StoreError> {
    deduplicate_requests(store, 0..MAX_TIMESTAMP_MS).await
}

/// Marks every wrapper span, and every duplicate in the days that overlap `range_ms`, that is stored at this moment.
pub(crate) async fn deduplicate_requests(store: &Store, range_ms: Range<i64>) -> Result<(), StoreError> {
    resolve_pending_spans(store).await?;
    for group in group_days(&list_pending_days(store, &range_ms).await?, |(day, _)| day) {
        let days: Vec<DayWatermark> = group.iter().map(|(day, _)| *day).collect();
        if days.iter().map(|day| day.row_count).sum::<u64>() < MIN_ROWS_FOR_LEASE {
            deduplicate_days(store, group).await?;
            continue;
        }
        Lease::run_exclusive(store, &format!("sweep_{}", days[0].day_number % LEASE_COUNT), async |_| {
            deduplicate_days(store, &list_pending_days(store, &compute_covered_range(&days)).await?).await
        })
        .await?;
    }
    Ok(())
}

/// The days that have rows after their checkpoint, each with the checkpoint's block number.
async fn list_pending_days(store: &Store, range_ms: &Range<i64>) -> Result<Vec<(DayWatermark, u64)>, StoreError> {
    let mut days = list_deduplication_progress(store, range_ms).await?;
    days.retain(|(day, block)| *block != day.last_block);
    Ok(days)
}

async fn deduplicate_days(store: &Store, days: &[(DayWatermark, u64)]) -> Result<(), StoreError> {
    if days.is_empty() {
        return Ok(());
    }
    for DuplicateScan { search_range_ms, query } in plan_duplicate_scans(store, days).await? {
        // Most scans find nothing, and then no whole row has to be read.
        if store.stream_rows::<u8>(format!("SELECT 1 FROM ({query}) LIMIT 1"))?.next().await?.is_none() {
            continue;
        }
        let insert_tombstones = format!(
            "INSERT INTO requests SELECT * REPLACE (bitOr(version, toUInt128({TOMBSTONE_BIT})) AS version, {} AS gone) \
             FROM (SELECT * FROM requests WHERE {} AND (account, timestamp, request_id, line, version) IN ({query}))",
            RowState::SUPERSEDED,
            build_time_condition(search_range_ms)
        );
        store.execute(insert_tombstones).await?;
    }
    let checkpoints = days.iter().map(|(day, _)| DeduplicationCheckpoint {
        day: day.day_number,
        lineage: day.lineage,
        last_block: day.last_block,
    });
    store.insert_rows("sweep_marks", &checkpoints.collect::<Vec<_>>()).await
}
