//! Prices chunks of events on a blocking thread while the file is still being read. A task produces one insert batch,
//! or several if its events expand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};

use meterbook_schema::Block;
use serde_json::value::{RawValue, to_raw_value};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, mpsc as async_mpsc};
use tokio::task::JoinHandle;

use super::destination::ImportDestination;
use super::summary::{ImportProblem, ImportSummary};
use crate::adapters::Records;
use crate::{Batch, EncodedBatch, Origin, Sender};

/// The amount of buffered standard output at which a task is full.
const FULL_STDOUT_BYTES: usize = 16 << 20;

/// The reader closes a task once it is full, but chunks that are already queued still join its batch. This limit bounds
/// the batch if those chunks expand.
const MAX_BATCH_BYTES: usize = Block::FULL_BYTES + (32 << 20);

/// Consecutive records of one file, queued for pricing.
pub(super) struct Chunk {
    pub file: Arc<str>,
    pub records: Records,
    /// The input bytes read up to the end of this chunk.
    pub bytes_read: u64,
    /// Counts this chunk against the read-ahead limit until it is priced.
    pub _permit: OwnedSemaphorePermit,
}

/// The input side of a pricing thread. Dropping it makes the thread emit its last batch and exit.
pub(super) struct PricingTask {
    chunks: mpsc::Sender<Chunk>,
    /// Set when the batch reaches its byte limit before its row limit.
    is_batch_full: Arc<AtomicBool>,
    event_count: usize,
}

/// The batches of a `PricingTask` in order, and the thread that produces them.
pub(super) struct PricingOutput {
    pub batches: async_mpsc::Receiver<PricedBatch>,
    pub join_handle: JoinHandle<Option<()>>,
}

/// One priced batch: its counts, and the data to insert or print.
#[derive(Default)]
pub(super) struct PricedBatch {
    pub summary: ImportSummary,
    pub encoded_batch: Option<EncodedBatch>,
    pub stdout_bytes: Vec<u8>,
    pub bytes_read: u64,
}

impl PricingTask {
    pub fn start(runtime: &Handle, destination: ImportDestination, sender: Arc<Sender>) -> (Self, PricingOutput) {
        let (chunks, chunk_receiver) = mpsc::channel();
        let (output, batches) = async_mpsc::channel(1);
        let is_batch_full = Arc::<AtomicBool>::default();
        let thread_is_batch_full = Arc::clone(&is_batch_full);
        let join_handle = runtime.spawn_blocking(move || {
            price_chunks(chunk_receiver, &destination, &sender, &thread_is_batch_full, &output)
        });
        (Self { chunks, is_batch_full, event_count: 0 }, PricingOutput { batches, join_handle })
    }

    pub fn add_chunk(&mut self, chunk: Chunk) {
        self.event_count += chunk.records.len();
        // If the thread has panicked, its `JoinHandle` reports the failure.
        let _ = self.chunks.send(chunk);
    }

    pub fn is_full(&self) -> bool {
        self.event_count >= Block::FULL_ROWS || self.is_batch_full.load(Relaxed)
    }
}

/// Prices `chunks` and sends the batches to `output`. Returns `None` if the receiver of `output` has been dropped.
fn price_chunks(
    chunks: Receiver<Chunk>,
    destination: &ImportDestination,
    sender: &Sender,
    is_batch_full: &AtomicBool,
    output: &async_mpsc::Sender<PricedBatch>,
) -> Option<()> {
    let start_batch = || match destination {
        ImportDestination::Store(pipeline) => pipeline.create_batch(),
        ImportDestination::DryRun(catalog) | ImportDestination::StandardOutput(catalog) => {
            Batch::new(Arc::clone(catalog), 0)
        }
    };
    let send_batch = |batch: Batch, mut priced: PricedBatch| {
        priced.summary.events = batch.event_counts();
        priced.encoded_batch =
            (matches!(destination, ImportDestination::Store(_)) && !batch.is_empty()).then(|| batch.encode());
        output.blocking_send(priced).ok()
    };
    let (mut batch, mut priced) = (start_batch(), PricedBatch::default());
    for chunk in chunks {
        priced.bytes_read = chunk.bytes_read;
        for record in chunk.records.iter() {
            if batch.size_bytes() >= MAX_BATCH_BYTES {
                send_batch(batch, priced)?;
                // Waits until that batch is received, so that a task holds one batch at a time.
                drop(Handle::current().block_on(output.reserve()).ok()?);
                (batch, priced) =
                    (start_batch(), PricedBatch { bytes_read: chunk.bytes_read, ..PricedBatch::default() });
            }
            let origin = Origin::File { name: &chunk.file, line: record.position };
            if let Err(rejection) = batch.push_record(record, origin, sender) {
                priced.summary.record_rejection(|| ImportProblem {
                    file: Arc::clone(&chunk.file),
                    line: Some(record.position),
                    message: format!("{}: {}", rejection.code.as_str(), rejection.message),
                });
            } else if matches!(destination, ImportDestination::StandardOutput(_)) {
                let event_with_account =
                    sender.account.as_deref().and_then(|account| set_default_account(record.json, account));
                let json = event_with_account.as_deref().unwrap_or(record.json);
                priced.stdout_bytes.extend(json.iter().filter(|byte| !matches!(byte, b'\n' | b'\r')).chain(b"\n"));
            }
        }
        batch.add_span_summaries(&chunk.records.span_summaries);
        is_batch_full.store(batch.is_full() || priced.stdout_bytes.len() >= FULL_STDOUT_BYTES, Relaxed);
    }
    send_batch(batch, priced)
}

/// Returns `event` with `account` set, so that a printed event is self-contained. Returns `None` if it already has an
/// account.
fn set_default_account(event: &[u8], account: &str) -> Option<Vec<u8>> {
    let account = to_raw_value(account).ok()?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(event).ok()?;
    let previous_account = fields.insert("account".to_owned(), &account);
    previous_account
        .is_none_or(|previous_account| matches!(previous_account.get(), "null" | "\"\""))
        .then(|| serde_json::to_vec(&fields).ok())?
}
