//! The worker's lifecycle: joins the consumer group, reads until it is stopped, and rejoins after a read error.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use meterbook_storage::RETRY_POLICY;
use rdkafka::ClientConfig;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::KafkaResult;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::checkpoint_store::OffsetCheckpointStore;
use super::config::{KafkaError, Subscription};
use super::group_context::{Consumer, GroupContext};
use super::health::{NOT_JOINED, WorkerHealth};
use super::monitor::LagMonitor;
use super::reader::{MessageReader, ReadError};
use super::writer::BatchWriter;
use crate::Pipeline;

/// The time that a stopping worker has to store what it has read, and then to commit and leave its group. Their sum is
/// within the 30 s that service managers commonly allow. Unstored messages are read again.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(12);
const LEAVE_GROUP_TIMEOUT: Duration = Duration::from_secs(8);
const MAX_REJOIN_DELAY: Duration = Duration::from_secs(30);
/// Slower than the store's policy, since each rejoin rebalances the whole group.
const REJOIN_POLICY: ExponentialBuilder =
    RETRY_POLICY.with_min_delay(Duration::from_millis(250)).with_max_delay(MAX_REJOIN_DELAY);

/// A handle to the thread that consumes a Kafka topic.
pub struct Worker {
    health: WorkerHealth,
    stop_token: CancellationToken,
    abort_token: CancellationToken,
    exit_receiver: oneshot::Receiver<()>,
}

impl Worker {
    /// Starts reading on a new thread. Fails on invalid settings, but not on unreachable brokers.
    pub fn start(
        subscription: Subscription,
        store_id: String,
        pipeline: Pipeline,
        stop_token: CancellationToken,
    ) -> Result<Worker, KafkaError> {
        let (health, abort_token) = (WorkerHealth::new(), CancellationToken::new());
        let writer = BatchWriter {
            pipeline,
            runtime: Handle::current(),
            health: health.clone(),
            abort_token: abort_token.clone(),
        };
        let (config, Subscription { topic, group, .. }) = (subscription.build_consumer_config()?, subscription);
        let checkpoint_store = OffsetCheckpointStore {
            group,
            topic,
            store_id,
            store: writer.pipeline.store().clone(),
            runtime: Handle::current(),
        };
        let member = GroupMember { config, checkpoint_store, writer, stop_token: stop_token.clone() };
        let consumer = member.join_group()?;
        let (exit_sender, exit_receiver) = oneshot::channel();
        let spawn_result = thread::Builder::new().name("kafka-reader".into()).spawn(move || {
            member.run_until_stopped(consumer);
            let _ = exit_sender.send(());
        });
        spawn_result.map_err(|_| KafkaError::Crashed)?;
        Ok(Worker { health, stop_token, abort_token, exit_receiver })
    }

    pub fn health(&self) -> WorkerHealth {
        self.health.clone()
    }

    /// Waits until the worker has been told to stop and has drained.
    pub async fn wait_for_exit(self) -> Result<(), KafkaError> {
        let shutdown_timeout = async {
            self.stop_token.cancelled().await;
            sleep(DRAIN_TIMEOUT).await;
            self.abort_token.cancel();
            sleep(LEAVE_GROUP_TIMEOUT).await;
            tracing::warn!("the Kafka brokers did not respond in time, so the last messages will be read again");
        };
        tokio::select! {
            result = self.exit_receiver => result.map_err(|_| KafkaError::Crashed),
            () = shutdown_timeout => Ok(()),
        }
    }
}

/// The worker thread's state, which outlives each consumer that it creates.
struct GroupMember {
    checkpoint_store: OffsetCheckpointStore,
    config: ClientConfig,
    writer: BatchWriter,
    stop_token: CancellationToken,
}

impl GroupMember {
    fn join_group(&self) -> KafkaResult<Consumer> {
        let consumer: Consumer = self.config.create_with_context(GroupContext::new(self.checkpoint_store.clone()))?;
        consumer.subscribe(&[&self.checkpoint_store.topic])?;
        Ok(consumer)
    }

    fn run_until_stopped(self, first_consumer: Consumer) {
        let (mut consumer, mut backoff) = (Ok(first_consumer), REJOIN_POLICY.build());
        loop {
            let joined_at = Instant::now();
            let Err(error) = consumer.map_err(ReadError::from).and_then(|consumer| self.consume_messages(consumer))
            else {
                return;
            };
            metrics::counter!("meterbook_kafka_interruptions_total").increment(1);
            if joined_at.elapsed() > MAX_REJOIN_DELAY {
                backoff = REJOIN_POLICY.build();
            }
            let delay = backoff.next().unwrap_or(MAX_REJOIN_DELAY);
            tracing::error!("stopped reading from Kafka: {error}");
            if self.writer.runtime.block_on(async { timeout(delay, self.stop_token.cancelled()).await }).is_ok() {
                return;
            }
            self.writer.health.lock_issues().reader = None;
            consumer = self.join_group();
        }
    }

    /// Dropping the consumer at the end commits the stored offsets and leaves the group.
    fn consume_messages(&self, consumer: Consumer) -> Result<(), ReadError> {
        let writer = &self.writer;
        let monitor = LagMonitor { consumer: &consumer, writer };
        let outcome = thread::scope(|scope| {
            let (_stop_sender, stop_receiver) = mpsc::channel();
            scope.spawn(move || monitor.run_until_stopped(&stop_receiver));
            MessageReader::new(&consumer, writer).run_until_stopped(&self.stop_token)
        });
        let mut issues = writer.health.lock_issues();
        issues.brokers = Some(NOT_JOINED);
        if let Err(ReadError::CorruptBatch(_)) = outcome {
            issues.reader = Some("a batch of Kafka messages is damaged");
        }
        outcome
    }
}
