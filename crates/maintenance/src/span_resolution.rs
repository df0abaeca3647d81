//! Marks the requests of OpenTelemetry wrapper spans, and restores those that a later span shows to be real calls.

use meterbook_query::{PendingSpans, SpanSummary, build_span_rows_condition};
use meterbook_schema::{HOUR_MS, REVISION_SHIFT, RowState, TOMBSTONE_BIT};
use meterbook_storage::{Lease, Store, StoreError, drop_partitions, list_partition_watermarks};

/// A span summary is retained for at least this long after it was stored.
const RETENTION_HOURS: i64 = 7 * 24;
const SPANS_PER_INSERT: usize = 100_000;

/// A later span can reverse a resolution, so this holds a lease: a process that read fewer spans must not write last.
pub(crate) async fn resolve_pending_spans(store: &Store) -> Result<(), StoreError> {
    if PendingSpans::load(store).await?.is_none() {
        return Ok(());
    }
    Lease::run_exclusive(store, "wrappers", async |lease| {
        let Some(pending) = PendingSpans::load(store).await? else { return Ok(()) };
        for shard in 0..pending.shard_count {
            let resolutions = pending.resolve_shard(store, shard).await?;
            change_row_states(store, lease, resolutions.wrapper_spans, RowState::COUNTED, RowState::WRAPPER).await?;
            change_row_states(store, lease, resolutions.restored_spans, RowState::WRAPPER, RowState::COUNTED).await?;
        }
        store.execute(format!("INSERT INTO span_marks (last_block) VALUES ({})", pending.last_block)).await?;
        drop_expired_spans(store, pending.last_block).await
    })
    .await
}

/// Inserts a copy of each row of `spans` in `new_state`. Adding the tombstone bit either sets it, or clears it and
/// carries into the time of storing, so the copy always has the higher version. A correction stays as it was sent.
async fn change_row_states(
    store: &Store,
    lease: &Lease,
    mut spans: Vec<SpanSummary>,
    old_state: u8,
    new_state: u8,
) -> Result<(), StoreError> {
    spans.sort_unstable_by_key(|span| span.timestamp_ms);
    for spans in spans.chunks(SPANS_PER_INSERT) {
        if !lease.is_held() {
            return Err(StoreError::Unavailable("the lease expired while spans were being resolved".into()));
        }
        let insert_copies = format!(
            "INSERT INTO requests SELECT * REPLACE (version + toUInt128({TOMBSTONE_BIT}) AS version, {new_state} AS gone) \
             FROM (SELECT * FROM (SELECT * FROM requests WHERE {} \
               ORDER BY version DESC LIMIT 1 BY account, timestamp, request_id, line) \
             WHERE gone = {old_state} AND bitShiftRight(version, {REVISION_SHIFT}) = 0)",
            build_span_rows_condition(spans)
        );
        store.execute(insert_copies).await?;
    }
    Ok(())
}

/// `spans` is partitioned by hour. The partition of `resolved_block` always stays, so block numbers never restart.
async fn drop_expired_spans(store: &Store, resolved_block: u64) -> Result<(), StoreError> {
    let first_retained_hour = store.fetch_now_ms().await? / HOUR_MS - RETENTION_HOURS;
    let expired = list_partition_watermarks(store, "spans").await?.into_iter().filter(|(hour, last_block)| {
        *last_block < resolved_block && hour.parse().is_ok_and(|hour: i64| hour < first_retained_hour)
    });
    drop_partitions(store, "spans", &expired.map(|(hour, _)| hour).collect::<Vec<_>>()).await
}
