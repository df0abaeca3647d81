//! Kafka consumer progress as workers report it to the store, for processes that have no Kafka connection.

use clickhouse::Row;
use meterbook_schema::DAY_MS;
use meterbook_storage::{Store, StoreError};
use serde::{Deserialize, Serialize};

/// The latest progress report for one partition.
#[derive(Clone, Debug, Row, Serialize, Deserialize)]
pub struct ReportedProgress {
    pub consumer_group: String,
    pub topic: String,
    pub partition: i32,
    pub lag: u64,
    pub consumed_until_ms: i64,
    /// The age of the report by ClickHouse's clock. An old report means that the partition is assigned to no worker.
    pub age_ms: i64,
}

/// Like [`list_progress`], but omits partitions with no report for a week, which are assumed to be retired.
pub async fn list_active_progress(store: &Store) -> Result<Vec<ReportedProgress>, StoreError> {
    let mut partitions = list_progress(store).await?;
    partitions.retain(|partition| partition.age_ms < 7 * DAY_MS);
    Ok(partitions)
}

/// The latest report for each partition, except those that a re-created topic no longer has.
pub async fn list_progress(store: &Store) -> Result<Vec<ReportedProgress>, StoreError> {
    let sql = "SELECT consumer_group, topic, partition, lag, consumed_until_ms, \
                      toUnixTimestamp64Milli(now64(3)) - toUnixTimestamp64Milli(reported_at) AS age_ms \
               FROM (SELECT *, argMax(partition_count, reported_at) OVER (PARTITION BY consumer_group, topic) \
                       AS latest_partition_count FROM kafka_progress FINAL) \
               WHERE partition < latest_partition_count ORDER BY consumer_group, topic, partition";
    store.fetch_all(sql).await
}
