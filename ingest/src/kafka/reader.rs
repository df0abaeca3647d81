//! The polling loop: fills one batch while the previous one is written, and stores each batch's offsets after its
//! write, in order.
//!
//! Memory is bounded by two batches and librdkafka's queue. When a full batch waits longer than `PAUSE_DELAY`, the
//! partitions are paused and polling continues, so that the worker stays in its group through an outage of any length.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};
use tokio_util::sync::CancellationToken;

use super::framing::strip_registry_header;
use super::group_context::{Consumer, collect_offsets};
use super::writer::{BatchWriter, PendingWrite, WriteStatus};
use crate::adapters::Record;
use crate::{Batch, EncodedBatch, Origin, Sender};

/// The maximum time that a message waits for others to share its insert. A shorter one would give ClickHouse more
/// inserts to merge.
const LINGER: Duration = Duration::from_millis(250);
const POLL_TIMEOUT: Duration = Duration::from_millis(20);
/// The number of messages that are polled between two checks of the clock and of the pending write.
const MAX_MESSAGES_PER_ITERATION: usize = 2_048;
/// Pausing discards prefetched messages, so a write must block for this long to cause it.
const PAUSE_DELAY: Duration = Duration::from_secs(1);

/// An error that stops the reader. The worker rejoins the group, and resumes from the stored offsets.
#[derive(Debug, thiserror::Error)]
pub(super) enum ReadError {
    /// librdkafka has skipped the batch, so continuing would store an offset beyond it.
    #[error("a batch of messages is damaged or cannot be decompressed, and is not skipped: {0}")]
    CorruptBatch(RDKafkaErrorCode),
    #[error("a partition no longer has the offset that was to be read next")]
    OffsetOutOfRange,
    #[error("the topic was deleted and created again, so its offsets are no longer valid")]
    TopicRecreated,
    #[error("the partition assignment could not be applied")]
    Rebalance,
    #[error("a batch was not stored, and will be read again")]
    Aborted,
    #[error(transparent)]
    Client(#[from] KafkaError),
}

/// Each partition's read position at the time that a batch was closed.
struct BatchOffsets {
    generation: u64,
    next_offsets: BTreeMap<i32, i64>,
    produced_ms: BTreeMap<i32, i64>,
}

/// Polls one consumer, and passes its messages to the writer in batches.
pub(super) struct MessageReader<'a> {
    consumer: &'a Consumer,
    writer: &'a BatchWriter,
    sender: Sender,
    batch: Batch,
    batch_opened_at: Instant,
    /// The timestamp of each partition's last message in the batch.
    produced_ms: BTreeMap<i32, i64>,
    queued_batch: Option<(EncodedBatch, BatchOffsets)>,
    pending_write: Option<(PendingWrite, BatchOffsets)>,
}

impl<'a> MessageReader<'a> {
    pub(super) fn new(consumer: &'a Consumer, writer: &'a BatchWriter) -> MessageReader<'a> {
        MessageReader {
            consumer,
            writer,
            sender: Sender::default(),
            batch: writer.pipeline.create_batch(),
            batch_opened_at: Instant::now(),
            produced_ms: BTreeMap::new(),
            queued_batch: None,
            pending_write: None,
        }
    }

    /// Polls until `stop_token` is cancelled or an error occurs, and then writes the remaining batches and stores their
    /// offsets.
    pub(super) fn run_until_stopped(mut self, stop_token: &CancellationToken) -> Result<(), ReadError> {
        let mut outcome = Ok(());
        while outcome.is_ok() && !stop_token.is_cancelled() {
            outcome = self.run_once();
        }
        // No offset after an aborted batch may be stored.
        if !matches!(outcome, Err(ReadError::Aborted)) {
            self.drain_batches()?;
        }
        outcome
    }

    fn run_once(&mut self) -> Result<(), ReadError> {
        let (consumer, context) = (self.consumer, self.consumer.context());
        if context.is_topic_recreated() {
            return Err(ReadError::TopicRecreated);
        }
        let must_close = self.batch.is_full() || self.has_outdated_catalog();
        if self.queued_batch.is_none()
            && (must_close || self.pending_write.is_none() && self.batch_opened_at.elapsed() >= LINGER)
        {
            self.close_batch()?;
        }
        self.advance_writes(if self.queued_batch.is_some() { POLL_TIMEOUT } else { Duration::ZERO })?;
        let is_blocked = self.queued_batch.is_some();
        if is_blocked && self.batch_opened_at.elapsed() < PAUSE_DELAY {
            return Ok(());
        }
        if is_blocked != context.is_paused() {
            tracing::info!("{}", if is_blocked { "paused until ClickHouse accepts the last batch" } else { "resumed" });
            context.set_paused(consumer, is_blocked)?;
        }
        self.poll_messages()
    }

    fn has_outdated_catalog(&self) -> bool {
        !Arc::ptr_eq(self.batch.catalog(), &self.writer.pipeline.catalog())
    }

    fn poll_messages(&mut self) -> Result<(), ReadError> {
        let (consumer, context) = (self.consumer, self.consumer.context());
        for message_index in 0..MAX_MESSAGES_PER_ITERATION {
            if self.batch.is_full() && self.queued_batch.is_none() {
                break;
            }
            // Only the first poll blocks, so that a low, steady message rate cannot prolong the iteration.
            let message = match consumer.poll(if message_index == 0 { POLL_TIMEOUT } else { Duration::ZERO }) {
                Some(Ok(message)) => message,
                Some(Err(error)) => return classify_poll_error(error).map_or(Ok(()), Err),
                None if context.has_rebalance_failed() => return Err(ReadError::Rebalance),
                None => break,
            };
            // The prices may have changed while the poll waited.
            if self.batch.is_empty() && self.has_outdated_catalog() {
                self.batch = self.writer.pipeline.create_batch();
            }
            let (partition, offset) = (message.partition(), message.offset());
            let origin = Origin::Kafka { topic: context.topic(), partition, offset };
            // The batch records any rejection, including that of a message with no value.
            let value = message.payload().unwrap_or_default();
            let _ = match strip_registry_header(value) {
                Ok(json) => self.batch.push_event(&json, origin, &self.sender),
                Err(rejection) => {
                    let record = Record { position: 0, json: value, rejection: Some(&rejection) };
                    self.batch.push_record(record, origin, &self.sender)
                }
            };
            if let Some(produced_ms) = message.timestamp().to_millis() {
                self.produced_ms.insert(partition, produced_ms);
            }
        }
        Ok(())
    }

    fn close_batch(&mut self) -> Result<(), ReadError> {
        // Unlike the last message's offset, the position also passes the markers that end transactions.
        let batch_offsets = BatchOffsets {
            next_offsets: collect_offsets(&self.consumer.position()?)?,
            generation: self.consumer.context().lock_assignment().generation,
            produced_ms: std::mem::take(&mut self.produced_ms),
        };
        let batch = std::mem::replace(&mut self.batch, self.writer.pipeline.create_batch());
        if !batch.is_empty() {
            self.queued_batch = Some((batch.encode(), batch_offsets));
        } else if self.pending_write.is_none() {
            self.store_offsets(&batch_offsets)?;
        }
        self.batch_opened_at = Instant::now();
        Ok(())
    }

    /// Waits up to `timeout` for the pending write. If it has finished, starts the queued batch and stores the finished
    /// one's offsets.
    fn advance_writes(&mut self, timeout: Duration) -> Result<(), ReadError> {
        match self.pending_write.as_ref().map(|(write, _)| write.wait_for_status(timeout)) {
            Some(WriteStatus::Pending) => return Ok(()),
            Some(WriteStatus::Aborted) => return Err(ReadError::Aborted),
            Some(WriteStatus::Durable) | None => {}
        }
        let next =
            self.queued_batch.take().map(|(batch, batch_offsets)| (self.writer.start_write(batch), batch_offsets));
        match std::mem::replace(&mut self.pending_write, next) {
            Some((_, batch_offsets)) => self.store_offsets(&batch_offsets),
            None => Ok(()),
        }
    }

    fn drain_batches(&mut self) -> Result<(), ReadError> {
        while self.queued_batch.is_some() || self.pending_write.is_some() || !self.batch.is_empty() {
            if self.queued_batch.is_none() && !self.batch.is_empty() {
                self.close_batch()?;
            }
            self.advance_writes(LINGER)?;
        }
        Ok(())
    }

    fn store_offsets(&self, batch_offsets: &BatchOffsets) -> Result<(), ReadError> {
        let context = self.consumer.context();
        let mut assignment = context.lock_assignment();
        if assignment.generation != batch_offsets.generation {
            return Ok(());
        }
        let advanced_offsets = batch_offsets.next_offsets.iter().filter(|&(id, &next)| {
            let produced_ms = batch_offsets.produced_ms.get(id).copied();
            assignment
                .partitions
                .get_mut(id)
                .is_some_and(|partition| partition.advance_durable_offset(next, produced_ms))
        });
        let offsets = context.build_partition_list(advanced_offsets.map(|(&id, &next)| (id, Offset::Offset(next))))?;
        if offsets.count() > 0 {
            self.consumer.store_offsets(&offsets)?;
        }
        Ok(())
    }
}

/// Returns `None` for an error that librdkafka recovers from. The context has already logged it.
fn classify_poll_error(error: KafkaError) -> Option<ReadError> {
    use RDKafkaErrorCode::{AutoOffsetReset, BadCompression, BadMessage, Fatal, LogTruncation, NotImplemented};
    match error {
        KafkaError::MessageConsumption(code @ (BadMessage | BadCompression | NotImplemented)) => {
            Some(ReadError::CorruptBatch(code))
        }
        KafkaError::MessageConsumption(AutoOffsetReset | LogTruncation) => Some(ReadError::OffsetOutOfRange),
        KafkaError::MessageConsumption(Fatal) | KafkaError::MessageConsumptionFatal(_) => Some(error.into()),
        _ => None,
    }
}
