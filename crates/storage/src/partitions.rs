//! Statements that act on a table's parts and partitions: deletion, truncation and the block numbers of inserts.

use crate::error::StoreError;
use crate::sql::Sql;
use crate::store::Store;
use crate::watermarks::{DayWatermark, group_days};

/// An expression that orders the rows of a table by the time of their insert.
pub const INSERT_ORDER: &str = "_block_number";

/// The ID of each partition of `table`, with the highest block number among its parts.
pub async fn list_partition_watermarks(store: &Store, table: &'static str) -> Result<Vec<(String, u64)>, StoreError> {
    let query = format!(
        "SELECT partition_id, toUInt64(max(max_block_number)) FROM system.parts \
         WHERE database = currentDatabase() AND table = '{table}' AND active GROUP BY partition_id"
    );
    store.fetch_all(query).await
}

/// A condition on `requests` that matches at least the rows inserted since `since_ms`. It selects days and not parts,
/// because a merge can rename a part between the subquery and the scan.
pub fn build_modified_days_condition(since_ms: i64) -> String {
    format!(
        "toDate(timestamp) IN (SELECT toDate(partition) FROM system.parts WHERE database = currentDatabase() \
         AND table = 'requests' AND active AND toUnixTimestamp(modification_time) >= {})",
        since_ms / 1000 - 1
    )
}

/// Drops whole days from a table that is partitioned by date.
pub async fn drop_days(store: &Store, table: &'static str, days: &[DayWatermark]) -> Result<(), StoreError> {
    for group in group_days(days, |day| day) {
        let partitions = group.iter().map(|day| format!("tuple(toDate({}))", day.day_number));
        drop_partition_expressions(store, table, partitions.collect()).await?;
    }
    Ok(())
}

/// Drops partitions by the IDs that [`list_partition_watermarks`] returned.
pub async fn drop_partitions(store: &Store, table: &'static str, partition_ids: &[String]) -> Result<(), StoreError> {
    drop_partition_expressions(store, table, partition_ids.iter().map(|id| format!("ID '{id}'")).collect()).await
}

/// Drops every partition of `table` that has a row matching `condition`.
pub async fn drop_matching_partitions(store: &Store, table: &'static str, condition: &str) -> Result<(), StoreError> {
    let query = format!("SELECT DISTINCT _partition_id FROM {table} WHERE {condition}");
    drop_partitions(store, table, &store.fetch_all::<String>(query).await?).await
}

async fn drop_partition_expressions(store: &Store, table: &str, partitions: Vec<String>) -> Result<(), StoreError> {
    if partitions.is_empty() {
        return Ok(());
    }
    let statement = format!("ALTER TABLE {table} DROP PARTITION {}", partitions.join(", DROP PARTITION "));
    store.execute(Sql::new(statement).with_setting("max_partition_size_to_drop", 0)).await
}

/// Deletes the rows that match `condition`, and returns when no query can read them.
pub async fn delete_rows(store: &Store, table: &'static str, condition: &str) -> Result<(), StoreError> {
    store.execute(format!("ALTER TABLE {table} DELETE WHERE {condition} SETTINGS mutations_sync = 1")).await
}

/// Starts to delete the rows of one day that match `condition`, in a table that is partitioned by date.
pub async fn start_deleting_day_rows(
    store: &Store,
    table: &'static str,
    day_number: u16,
    condition: &str,
) -> Result<(), StoreError> {
    store
        .execute(format!("ALTER TABLE {table} DELETE IN PARTITION tuple(toDate({day_number})) WHERE {condition}"))
        .await
}

pub async fn truncate_table(store: &Store, table: &'static str) -> Result<(), StoreError> {
    store.execute(Sql::new(format!("TRUNCATE TABLE {table}")).with_setting("max_table_size_to_drop", 0)).await
}
