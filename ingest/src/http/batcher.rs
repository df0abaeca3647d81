//! Ingest over HTTP. Requests that arrive together share an insert, and each returns once its rows are durable.
//!
//! One batch is read and priced while another is written, so at most two exist. Events that do not fit in a batch are
//! queued again after it is written.

use std::collections::VecDeque;
use std::sync::Arc;

use meterbook_storage::StoreError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::report::IngestReport;
use crate::adapters::Records;
use crate::{Batch, IngestError, Origin, Pipeline, Sender};

/// The decoded size at which a batch is written. Encoding briefly doubles it.
const MAX_BATCH_BYTES: usize = 32 << 20;
/// The number of span summaries that are added between two checks of the batch's size.
const SUMMARIES_PER_STEP: usize = 8192;

/// Records to store, and how many of them have been added to a batch.
struct Submission {
    records: Records,
    next_record_index: usize,
    next_summary_index: usize,
    sender: Sender,
    /// Owns the reservation for `records`, which thus outlives a client that disconnects.
    report: IngestReport,
}

impl Submission {
    fn is_complete(&self) -> bool {
        self.next_record_index == self.records.len() && self.next_summary_index == self.records.span_summaries.len()
    }

    fn fill_batch(&mut self, batch: &mut Batch) {
        for record in self.records.iter_from(self.next_record_index) {
            if is_batch_full(batch) {
                return;
            }
            let outcome = batch.push_record(record, Origin::Http, &self.sender);
            self.report.record_outcome(record.position as usize, outcome);
            self.next_record_index += 1;
        }
        for summaries in self.records.span_summaries[self.next_summary_index..].chunks(SUMMARIES_PER_STEP) {
            if is_batch_full(batch) {
                return;
            }
            batch.add_span_summaries(summaries);
            self.next_summary_index += summaries.len();
        }
    }
}

#[inline]
fn is_batch_full(batch: &Batch) -> bool {
    batch.size_bytes() >= MAX_BATCH_BYTES
}

/// A submission, and the channel that returns it after one batch is written.
type QueuedSubmission = (Submission, oneshot::Sender<(Submission, Result<(), StoreError>)>);

/// Combines the events of concurrent HTTP requests into shared inserts.
#[derive(Clone)]
pub struct IngestBatcher {
    /// Bounded by the memory budget, since each submission holds a reservation.
    queue: mpsc::UnboundedSender<QueuedSubmission>,
}

impl IngestBatcher {
    /// Its task ends when the last clone is dropped.
    pub fn start(pipeline: Pipeline) -> Self {
        let (queue, receiver) = mpsc::unbounded_channel();
        tokio::spawn(run_batch_loop(pipeline, receiver));
        Self { queue }
    }

    /// Stores `records`, and adds the outcome of each to `report`.
    pub(super) async fn store_records(
        &self,
        records: Records,
        sender: Sender,
        report: IngestReport,
    ) -> Result<IngestReport, IngestError> {
        let mut submission = Submission { records, next_record_index: 0, next_summary_index: 0, sender, report };
        while !submission.is_complete() {
            let Submission { next_record_index, next_summary_index, .. } = submission;
            let (accepted_count, rejected_count) = (submission.report.accepted, submission.report.rejected.len());
            let (reply, response) = oneshot::channel();
            self.queue.send((submission, reply)).map_err(|_| IngestError::Busy)?;
            let outcome;
            (submission, outcome) = response.await.map_err(|_| IngestError::Busy)?;
            match outcome {
                // The next batch has the new retention watermark, so the same records are read again.
                Err(StoreError::Pruned) => {
                    (submission.next_record_index, submission.next_summary_index) =
                        (next_record_index, next_summary_index);
                    submission.report.accepted = accepted_count;
                    submission.report.rejected.truncate(rejected_count);
                }
                outcome => outcome.map_err(IngestError::Store)?,
            }
        }
        Ok(submission.report)
    }
}

/// Adds submissions to the open group while the previous group is being written, since the cost of an insert is nearly
/// independent of its size.
async fn run_batch_loop(pipeline: Pipeline, mut receiver: mpsc::UnboundedReceiver<QueuedSubmission>) {
    let (mut open_group, mut write_tasks, mut backlog) = (None::<WriteGroup>, JoinSet::new(), VecDeque::new());
    loop {
        write_tasks.try_join_next();
        if write_tasks.is_empty()
            && let Some(group) = open_group.take()
        {
            write_tasks.spawn(group.write_and_reply(pipeline.clone()));
        }
        backlog.extend(std::iter::from_fn(|| receiver.try_recv().ok()));
        if backlog.is_empty() || open_group.as_ref().is_some_and(|group| is_batch_full(&group.batch)) {
            tokio::select! {
                biased;
                Some(_) = write_tasks.join_next() => {}
                Some(queued) = receiver.recv() => backlog.push_back(queued),
                else => return,
            }
            continue;
        }
        let mut group =
            open_group.take().unwrap_or_else(|| WriteGroup { batch: pipeline.create_batch(), submissions: Vec::new() });
        let fill_task = run_blocking(move || {
            group.fill_from(&mut backlog);
            (Some(group), backlog)
        });
        (open_group, backlog) = fill_task.await.unwrap_or_default();
    }
}

/// If `task` panics, its submissions are dropped, and their clients get a retryable error.
async fn run_blocking<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    tokio::task::spawn_blocking(task)
        .await
        .inspect_err(|error| tracing::error!(%error, "a batching task panicked"))
        .ok()
}

/// A batch, and the submissions that have records in it.
struct WriteGroup {
    batch: Batch,
    submissions: Vec<QueuedSubmission>,
}

impl WriteGroup {
    /// The key that fills the batch moves to the end of `backlog`, so that it cannot starve other keys.
    fn fill_from(&mut self, backlog: &mut VecDeque<QueuedSubmission>) {
        while let Some((mut submission, reply)) = backlog.pop_front() {
            submission.fill_batch(&mut self.batch);
            let key = Arc::clone(submission.report.memory.key());
            self.submissions.push((submission, reply));
            if is_batch_full(&self.batch) {
                backlog.make_contiguous().sort_by_key(|(waiting, _)| *waiting.report.memory.key() == key);
                return;
            }
        }
    }

    async fn write_and_reply(self, pipeline: Pipeline) {
        let Self { batch, submissions } = self;
        let Some(encoded_batch) = run_blocking(|| batch.encode()).await else { return };
        let outcome = pipeline.write_batch(&encoded_batch).await;
        for (submission, reply) in submissions {
            // A client that has disconnected needs no reply.
            let _ = reply.send((submission, outcome.clone()));
        }
    }
}
