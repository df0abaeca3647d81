//! The consumer's callbacks: handles partition assignment and revocation, and chooses each partition's start offset.
//!
//! The callbacks run inside `poll`, on the reader's thread.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use meterbook_storage::StoreError;
use parking_lot::{Mutex, MutexGuard};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

use super::assignment::{Assignment, MembershipState, PartitionState};
use super::checkpoint_store::OffsetCheckpointStore;
use super::partition_metrics::set_lag_gauges;
use super::resume::{OffsetScope, ResumePoint};
use super::start_offset::choose_start_offset;
use super::topic_description::{DescribeError, TopicDescription, describe_topic};
use crate::offset_checkpoints::OffsetCheckpoint;

const BROKER_TIMEOUT: Duration = Duration::from_secs(3);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub(super) type Consumer = BaseConsumer<GroupContext>;

/// A failure to apply a rebalance.
#[derive(Debug, thiserror::Error)]
enum AssignmentError {
    #[error(transparent)]
    Kafka(#[from] KafkaError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Topic(#[from] TopicError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum TopicError {
    #[error(transparent)]
    Describe(#[from] DescribeError),
    #[error("the topic's id has changed")]
    Recreated,
}

/// The state of one consumer, shared by its callbacks, the reader and the lag monitor.
pub(super) struct GroupContext {
    pub(super) checkpoint_store: OffsetCheckpointStore,
    assignment: Mutex<Assignment>,
    /// Its id is fixed for the lifetime of the consumer, and is recorded with every offset. librdkafka keeps its fetch
    /// positions when the topic is re-created, so a new id requires a new consumer.
    topic_description: Mutex<Option<TopicDescription>>,
    topic_recreated: AtomicBool,
    paused: AtomicBool,
    /// Set when partitions were assigned and could not be started, so the group has to be joined again.
    rebalance_failed: AtomicBool,
    /// The kind and time of each warning that was logged within `WARNING_INTERVAL`.
    recent_warnings: Mutex<Vec<(String, Instant)>>,
}

impl GroupContext {
    pub(super) fn new(checkpoint_store: OffsetCheckpointStore) -> GroupContext {
        GroupContext {
            checkpoint_store,
            assignment: Mutex::default(),
            topic_description: Mutex::default(),
            topic_recreated: AtomicBool::new(false),
            paused: AtomicBool::new(false),
            rebalance_failed: AtomicBool::new(false),
            recent_warnings: Mutex::default(),
        }
    }

    pub(super) fn topic(&self) -> &str {
        &self.checkpoint_store.topic
    }

    /// The default until `refresh_topic_description` has succeeded, which precedes every non-empty assignment.
    pub(super) fn get_topic_description(&self) -> TopicDescription {
        self.topic_description.lock().clone().unwrap_or_default()
    }

    /// Fails with `TopicError::Recreated` if the id differs from the first one that this consumer fetched.
    pub(super) fn refresh_topic_description(&self, consumer: &Consumer) -> Result<(), TopicError> {
        let latest = describe_topic(consumer.client(), self.topic(), BROKER_TIMEOUT)?;
        let mut description = self.topic_description.lock();
        if description.as_ref().is_some_and(|description| description.id != latest.id) {
            self.topic_recreated.store(true, Ordering::Relaxed);
            return Err(TopicError::Recreated);
        }
        *description = Some(latest);
        Ok(())
    }

    pub(super) fn is_topic_recreated(&self) -> bool {
        self.topic_recreated.load(Ordering::Relaxed)
    }

    pub(super) fn lock_assignment(&self) -> MutexGuard<'_, Assignment> {
        self.assignment.lock()
    }

    pub(super) fn has_rebalance_failed(&self) -> bool {
        self.rebalance_failed.load(Ordering::Relaxed)
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::Relaxed)
    }

    pub(super) fn set_paused(&self, consumer: &Consumer, paused: bool) -> KafkaResult<()> {
        self.paused.store(paused, Ordering::Relaxed);
        metrics::gauge!("meterbook_kafka_paused").set(u8::from(paused));
        let partitions = consumer.assignment()?;
        if paused { consumer.pause(&partitions) } else { consumer.resume(&partitions) }
    }

    /// Fetches each partition's low watermark (`Offset::Beginning`) or high watermark (`Offset::End`).
    pub(super) fn fetch_watermarks(
        &self,
        consumer: &Consumer,
        partition_ids: &[i32],
        watermark: Offset,
    ) -> KafkaResult<BTreeMap<i32, i64>> {
        let response = consumer.offsets_for_times(
            self.build_partition_list(partition_ids.iter().map(|&id| (id, watermark)))?,
            BROKER_TIMEOUT,
        )?;
        let offsets = collect_offsets(&response)?;
        if partition_ids.iter().all(|id| offsets.contains_key(id)) {
            return Ok(offsets);
        }
        Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable))
    }

    /// Builds a list whose commit metadata has the store id and the topic id.
    pub(super) fn build_partition_list(
        &self,
        offsets: impl Iterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let topic_id = &self.get_topic_description().id;
        let metadata = OffsetScope { store_id: &self.checkpoint_store.store_id, topic_id }.format_commit_metadata();
        let mut list = TopicPartitionList::new();
        for (id, offset) in offsets {
            let mut element = list.add_partition(self.topic(), id);
            element.set_offset(offset)?;
            element.set_metadata(&metadata);
        }
        Ok(list)
    }

    fn assign_partitions(&self, consumer: &Consumer, assigned: &TopicPartitionList) -> Result<(), AssignmentError> {
        let partition_ids: Vec<i32> = assigned.elements().iter().map(|element| element.partition()).collect();
        let (mut start_offsets, mut partitions) = (Vec::new(), BTreeMap::new());
        if !partition_ids.is_empty() {
            let requested_at_ms = Timestamp::now().as_millisecond();
            // Before any offset is fetched: if the topic is re-created in between, the offsets carry the old id.
            self.refresh_topic_description(consumer)?;
            let checkpoints = self.checkpoint_store.read_checkpoints()?;
            let committed = consumer.committed_offsets(assigned.clone(), BROKER_TIMEOUT)?;
            let (oldest, end_offsets) = (
                self.fetch_watermarks(consumer, &partition_ids, Offset::Beginning)?,
                self.fetch_watermarks(consumer, &partition_ids, Offset::End)?,
            );
            for id in &partition_ids {
                let resume_offset = self.resolve_resume_offset(*id, &committed, checkpoints.get(id), oldest[id])?;
                let start = choose_start_offset(self.topic(), *id, resume_offset, oldest[id], end_offsets[id]);
                start_offsets.push((*id, Offset::Offset(start)));
                partitions.insert(*id, PartitionState::new(start, end_offsets[id], requested_at_ms));
            }
        }
        // Before the commit, or a crash between the two would undo an offset that was set by hand.
        self.checkpoint_store
            .write_progress(&self.checkpoint_store.build_progress_rows(&self.get_topic_description(), &partitions))?;
        let start_offsets = self.build_partition_list(start_offsets.into_iter())?;
        consumer.assign(&start_offsets)?;
        if !partition_ids.is_empty() {
            // Committing the start offsets tags them with this store's id, reports a loss only once, and lets a later
            // loss be measured. They are also stored, so that the next periodic commit retries a commit that fails.
            consumer.store_offsets(&start_offsets)?;
            consumer.commit(&start_offsets, CommitMode::Async)?;
        }
        // A partition stays paused from an earlier assignment, and a newly assigned one is not paused.
        self.set_paused(consumer, self.is_paused())?;
        tracing::info!(topic = self.topic(), partitions = ?partition_ids, "joined the Kafka consumer group");
        self.replace_assignment(MembershipState::Member, partitions);
        Ok(())
    }

    /// The offset after the last message of `partition` that the store is known to hold. A result below `oldest` means
    /// that retention deleted unread messages.
    fn resolve_resume_offset(
        &self,
        partition: i32,
        committed: &TopicPartitionList,
        checkpoint: Option<&OffsetCheckpoint>,
        oldest: i64,
    ) -> KafkaResult<Option<i64>> {
        let (topic, topic_id) = (self.topic(), &self.get_topic_description().id);
        let element = committed.find_partition(topic, partition);
        element.as_ref().map_or(Ok(()), |element| element.error())?;
        let commit = element.as_ref().and_then(|element| match element.offset() {
            Offset::Offset(offset) => Some((offset, element.metadata())),
            _ => None,
        });
        let scope = OffsetScope { store_id: &self.checkpoint_store.store_id, topic_id };
        match scope.choose_resume_point(commit, checkpoint) {
            ResumePoint::Offset(offset) => return Ok(Some(offset)),
            ResumePoint::TopicRecreated => {
                tracing::warn!(
                    topic_id,
                    "{topic} was re-created, so partition {partition} is read from its oldest message. Messages of the \
                     deleted topic that were still unread must be sent again"
                );
                return Ok(Some(0));
            }
            ResumePoint::OtherStore => tracing::warn!(
                "the group read {topic} partition {partition} into another store, so it is read again from its oldest \
                 message. If that store is still in use, give each a --kafka-group of its own, or both will miss events"
            ),
            ResumePoint::Uncommitted => {}
        }
        Ok(checkpoint.map(|checkpoint| checkpoint.next_offset.min(oldest)))
    }

    /// Logs each `kind` once per `WARNING_INTERVAL`. An unreachable broker causes the same warning many times a second.
    fn log_throttled_warning(&self, kind: String, message: &str) {
        let mut recent_warnings = self.recent_warnings.lock();
        recent_warnings.retain(|(_, logged_at)| logged_at.elapsed() < WARNING_INTERVAL);
        if !recent_warnings.iter().any(|(logged_kind, _)| *logged_kind == kind) {
            tracing::warn!(kind, "Kafka: {message}");
            recent_warnings.push((kind, Instant::now()));
        }
    }

    fn replace_assignment(&self, membership: MembershipState, partitions: BTreeMap<i32, PartitionState>) {
        let mut assignment = self.lock_assignment();
        for &id in assignment.partitions.keys() {
            set_lag_gauges(self.topic(), id, 0, 0);
        }
        *assignment = Assignment { generation: assignment.generation + 1, membership, partitions };
    }
}

impl ConsumerContext for GroupContext {
    /// Rows that were read from a revoked partition are still written, and its new owner reads them once more.
    fn rebalance(&self, consumer: &Consumer, event: RDKafkaRespErr, partitions: &mut TopicPartitionList) {
        let outcome = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            // The protocol requires a call to `assign`, even with an empty list.
            self.assign_partitions(consumer, partitions)
                .inspect_err(|_| _ = consumer.assign(&TopicPartitionList::new()))
        } else {
            if consumer.assignment_lost() {
                tracing::warn!("this worker's session timed out, so the group reassigned its partitions");
                metrics::counter!("meterbook_kafka_assignments_lost_total").increment(1);
            }
            self.replace_assignment(MembershipState::Revoked(Instant::now()), BTreeMap::new());
            consumer.unassign().map_err(AssignmentError::from)
        };
        if let Err(error) = outcome {
            tracing::warn!(%error, "cannot apply a rebalance");
            self.rebalance_failed.store(true, Ordering::Relaxed);
        }
    }

    fn commit_callback(&self, result: KafkaResult<()>, _: &TopicPartitionList) {
        match result {
            Ok(()) | Err(KafkaError::ConsumerCommit(RDKafkaErrorCode::NoOffset)) => {}
            Err(error) => self.error(error, "offsets were not committed, so some messages may be read again"),
        }
    }
}

impl ClientContext for GroupContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        self.log_throttled_warning(facility.to_owned(), message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log_throttled_warning(error.to_string(), reason);
    }
}

/// Returns the offsets of `list` by partition id, and omits partitions that have none.
pub(super) fn collect_offsets(list: &TopicPartitionList) -> KafkaResult<BTreeMap<i32, i64>> {
    let mut offsets = BTreeMap::new();
    for element in list.elements() {
        element.error()?;
        if let Offset::Offset(offset) = element.offset() {
            offsets.insert(element.partition(), offset);
        }
    }
    Ok(offsets)
}
