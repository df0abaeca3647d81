//! Blocking access to the consumer-group offsets that are checkpointed in ClickHouse. Unlike Kafka's committed offsets,
//! they roll back when the database is restored.

use std::collections::BTreeMap;
use std::time::Duration;

use meterbook_storage::{Store, StoreError, retry_while_unavailable, with_timeout};
use tokio::runtime::Handle;

use super::assignment::PartitionState;
use super::topic_description::TopicDescription;
use crate::offset_checkpoints::{OffsetCheckpoint, PartitionProgress, list_offset_checkpoints, save_progress};

const SINGLE_ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// A worker whose assignment fails leaves the group, which causes another rebalance. So this is long enough for a slow
/// or restarting store, and below the five minutes of `max.poll.interval.ms`.
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// Reads and writes the checkpoints of one consumer group and topic.
#[derive(Clone)]
pub(super) struct OffsetCheckpointStore {
    pub(super) group: String,
    pub(super) topic: String,
    pub(super) store_id: String,
    pub(super) store: Store,
    pub(super) runtime: Handle,
}

impl OffsetCheckpointStore {
    /// Returns the checkpoints by partition id.
    pub(super) fn read_checkpoints(&self) -> Result<BTreeMap<i32, OffsetCheckpoint>, StoreError> {
        let query =
            retry_while_unavailable(RETRY_TIMEOUT, || list_offset_checkpoints(&self.store, &self.group, &self.topic));
        Ok(self.runtime.block_on(query)?.into_iter().map(|checkpoint| (checkpoint.partition, checkpoint)).collect())
    }

    pub(super) fn build_progress_rows(
        &self,
        topic: &TopicDescription,
        partitions: &BTreeMap<i32, PartitionState>,
    ) -> Vec<PartitionProgress> {
        let rows = partitions.iter().map(|(&id, partition)| PartitionProgress {
            consumer_group: self.group.clone(),
            topic: self.topic.clone(),
            partition: id,
            lag: partition.lag(),
            consumed_until_ms: partition.consumed_until_ms(),
            next_offset: partition.durable_offset(),
            topic_id: topic.id.clone(),
            partition_count: topic.partition_count,
        });
        rows.collect()
    }

    pub(super) fn write_progress(&self, rows: &[PartitionProgress]) -> Result<(), StoreError> {
        self.runtime.block_on(retry_while_unavailable(RETRY_TIMEOUT, || save_progress(&self.store, rows)))
    }

    /// Makes one attempt, limited to [`SINGLE_ATTEMPT_TIMEOUT`].
    pub(super) fn try_write_progress(&self, rows: &[PartitionProgress]) -> Result<(), StoreError> {
        self.runtime.block_on(with_timeout(SINGLE_ATTEMPT_TIMEOUT, save_progress(&self.store, rows)))
    }
}
