//! Pruning: raises the retention watermark, stores the sums that balances need, and deletes the days before it.

use meterbook_billing::{STATEMENTS_LEASE, require_billed_before, summarize_spend_before};
use meterbook_query::{build_time_condition, format_timestamp_literal};
use meterbook_schema::{DAY_MS, RowState};
use meterbook_storage::{
    DayWatermark, Lease, ServiceError, Store, StoreError, compute_covered_range, delete_rows, drop_days,
    list_day_watermarks_in,
};

use crate::deduplication::deduplicate_requests;

/// Returns the days that end at or before `before_ms`, and deletes them if `apply` is set.
pub async fn prune_days(store: &Store, before_ms: i64, apply: bool) -> Result<Vec<DayWatermark>, ServiceError> {
    let days = list_day_watermarks_in(store, &(0..before_ms - before_ms.rem_euclid(DAY_MS))).await?;
    if days.is_empty() {
        return Ok(days);
    }
    let watermark_ms = compute_covered_range(&days).end;
    if watermark_ms > store.fetch_now_ms().await? {
        return Err(ServiceError::Conflict(
            "a day that has not ended cannot be pruned, because its remaining events would be rejected".into(),
        ));
    }
    Lease::run_exclusive(store, STATEMENTS_LEASE, async |_| {
        require_billed_before(store, watermark_ms).await?;
        if !apply {
            return Ok(days);
        }
        // Duplicates of the previous pruning's last day are found only while its watermark is the current one.
        deduplicate_requests(store, 0..watermark_ms + DAY_MS).await?;
        store.execute(format!("INSERT INTO retention_watermarks VALUES ({watermark_ms})")).await?;
        // Ingest acknowledges no older event from here on, so everything below reads the final rows.
        deduplicate_requests(store, 0..watermark_ms + DAY_MS).await?;
        let days = list_day_watermarks_in(store, &(0..watermark_ms)).await?;
        require_billed_before(store, watermark_ms).await?;
        save_pruned_ids(store, watermark_ms).await?;
        summarize_spend_before(store, watermark_ms).await?;
        delete_days(store, &days, watermark_ms).await?;
        Ok(days)
    })
    .await
}

/// Stores the ids of the last pruned day, so that a duplicate dated on the first retained day is still recognized.
async fn save_pruned_ids(store: &Store, watermark_ms: i64) -> Result<(), StoreError> {
    let insert = format!(
        "INSERT INTO pruned_ids SELECT timestamp, account, request_id FROM requests FINAL \
         WHERE {} AND line = 0 AND gone IN ({counted}, {void}) AND (account, request_id) NOT IN \
         (SELECT account, request_id FROM requests FINAL WHERE {} AND gone IN ({counted}, {void}))",
        build_time_condition(watermark_ms - DAY_MS..watermark_ms),
        build_time_condition(watermark_ms..watermark_ms + DAY_MS),
        counted = RowState::COUNTED,
        void = RowState::VOID,
    );
    store.execute(insert).await?;
    delete_rows(store, "pruned_ids", &format!("timestamp < {}", format_timestamp_literal(watermark_ms - DAY_MS))).await
}

async fn delete_days(store: &Store, days: &[DayWatermark], watermark_ms: i64) -> Result<(), StoreError> {
    for table in ["rollup_manifests", "sweep_marks", "closing_stamps"] {
        delete_rows(store, table, &format!("day < {}", watermark_ms / DAY_MS)).await?;
    }
    drop_days(store, "requests", days).await?;
    drop_days(store, "rollups", days).await
}
