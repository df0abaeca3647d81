//! Measures consumer lag on its own thread, so that it stays accurate while the reader is paused. Publishes it to the
//! metrics, the readiness check and the store.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;

use super::assignment::MembershipState;
use super::group_context::{Consumer, TopicError};
use super::health::NOT_JOINED;
use super::partition_metrics::set_lag_gauges;
use super::topic_description::DescribeError;
use super::writer::BatchWriter;
use crate::offset_checkpoints::PartitionProgress;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Applies while the lag is changing. Each report costs an insert.
const MIN_REPORT_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REPORT_INTERVAL: Duration = Duration::from_secs(5);
/// A rebalance shorter than this does not fail the readiness check.
const REBALANCE_GRACE_PERIOD: Duration = Duration::from_secs(30);
const BROKERS_UNREACHABLE: &str = "the Kafka brokers do not respond";

pub(super) struct LagMonitor<'a> {
    pub(super) consumer: &'a Consumer,
    pub(super) writer: &'a BatchWriter,
}

impl LagMonitor<'_> {
    /// Runs until the sender of `stop_receiver` is dropped.
    pub(super) fn run_until_stopped(&self, stop_receiver: &Receiver<()>) {
        let (mut reported_lags, mut reported_at) = (Vec::new(), None::<Instant>);
        let mut delay = POLL_INTERVAL / 10;
        while stop_receiver.recv_timeout(delay) == Err(RecvTimeoutError::Timeout) {
            let issue = self.refresh_end_offsets().and_then(|()| self.check_membership()).err();
            self.writer.health.lock_issues().brokers = issue;
            // Poll faster until the first assignment, so that readiness is reported promptly.
            delay = if issue == Some(NOT_JOINED) { POLL_INTERVAL / 4 } else { POLL_INTERVAL };

            let progress = self.measure_progress();
            let lags: Vec<_> = progress.iter().map(|partition| (partition.partition, partition.lag)).collect();
            let report_interval = if lags == reported_lags { MAX_REPORT_INTERVAL } else { MIN_REPORT_INTERVAL };
            // While the brokers are unreachable the lag is unknown, which a stale report indicates.
            if issue.is_none() && reported_at.is_none_or(|instant| instant.elapsed() >= report_interval) {
                self.report_progress(&progress);
                (reported_lags, reported_at) = (lags, Some(Instant::now()));
            }
        }
        if self.writer.health.current_issue().is_none() {
            self.report_progress(&self.measure_progress());
        }
    }

    fn refresh_end_offsets(&self) -> Result<(), &'static str> {
        let context = self.consumer.context();
        let partition_ids: Vec<i32> = context.lock_assignment().partitions.keys().copied().collect();
        let requested_at_ms = Timestamp::now().as_millisecond();
        let end_offsets =
            (!partition_ids.is_empty()).then(|| context.fetch_watermarks(self.consumer, &partition_ids, Offset::End));
        // After the end offsets are fetched, so that those of a re-created topic are never compared with old positions.
        context.refresh_topic_description(self.consumer).map_err(|error| match error {
            TopicError::Describe(DescribeError::Request(_)) => BROKERS_UNREACHABLE,
            TopicError::Describe(DescribeError::Topic(_)) => "the Kafka topic does not exist, or may not be read",
            TopicError::Recreated => "the Kafka topic was re-created",
        })?;
        let end_offsets = end_offsets.transpose().map_err(|_| BROKERS_UNREACHABLE)?.unwrap_or_default();
        for (id, partition) in &mut context.lock_assignment().partitions {
            if let Some(&end_offset) = end_offsets.get(id) {
                partition.update_end_offset(end_offset, requested_at_ms);
            }
        }
        Ok(())
    }

    fn check_membership(&self) -> Result<(), &'static str> {
        match self.consumer.context().lock_assignment().membership {
            MembershipState::Member => Ok(()),
            MembershipState::Revoked(instant) if instant.elapsed() < REBALANCE_GRACE_PERIOD => Ok(()),
            MembershipState::Joining | MembershipState::Revoked(_) => Err(NOT_JOINED),
        }
    }

    fn measure_progress(&self) -> Vec<PartitionProgress> {
        let context = self.consumer.context();
        let now_ms = Timestamp::now().as_millisecond();
        let assignment = context.lock_assignment();
        let rows =
            context.checkpoint_store.build_progress_rows(&context.get_topic_description(), &assignment.partitions);
        for &PartitionProgress { ref topic, partition, lag, consumed_until_ms, .. } in &rows {
            set_lag_gauges(topic, partition, lag, if consumed_until_ms == 0 { 0 } else { now_ms - consumed_until_ms });
        }
        rows
    }

    /// A failure is not retried: the next report supersedes this one, and the writer logs an unavailable store.
    fn report_progress(&self, progress: &[PartitionProgress]) {
        if let Err(error) = self.consumer.context().checkpoint_store.try_write_progress(progress) {
            tracing::debug!(%error, "cannot report the Kafka worker's progress");
        }
    }
}
