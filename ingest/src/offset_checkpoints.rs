//! Consumer-group offsets checkpointed in ClickHouse. Unlike Kafka's committed offsets, they roll back when the database
//! is restored.

use clickhouse::Row;
use meterbook_storage::{Sql, Store, StoreError};
use serde::{Deserialize, Serialize};

/// A row of `kafka_progress`: a consumer group's position in one partition.
#[derive(Clone, Debug, PartialEq, Eq, Row, Serialize)]
pub struct PartitionProgress {
    pub consumer_group: String,
    pub topic: String,
    pub partition: i32,
    /// The number of offsets that are in the partition and not yet stored.
    pub lag: u64,
    /// Every message that was produced before this instant is stored.
    pub consumed_until_ms: i64,
    /// Every message before this offset is stored.
    pub next_offset: i64,
    /// The id of the topic that `next_offset` was read from. Empty if the brokers report none.
    pub topic_id: String,
    pub partition_count: i32,
}

/// The `next_offset` and `topic_id` of a partition's latest [`PartitionProgress`].
#[derive(Clone, Debug, PartialEq, Eq, Row, Deserialize)]
pub struct OffsetCheckpoint {
    pub partition: i32,
    pub topic_id: String,
    pub next_offset: i64,
}

pub async fn save_progress(store: &Store, partitions: &[PartitionProgress]) -> Result<(), StoreError> {
    store.insert_rows("kafka_progress", partitions).await
}

pub async fn list_offset_checkpoints(
    store: &Store,
    group: &str,
    topic: &str,
) -> Result<Vec<OffsetCheckpoint>, StoreError> {
    let mut sql = Sql::default();
    let (group, topic) = (sql.bind_string(group), sql.bind_string(topic));
    let statement = format!(
        "SELECT partition, topic_id, next_offset FROM kafka_progress FINAL \
         WHERE consumer_group = {group} AND topic = {topic}"
    );
    store.fetch_all(sql.with_statement(statement)).await
}
