//! Decodes an HTTP body to events within its memory reservation, and stores them.

use tokio::runtime::Handle;

use super::batcher::IngestBatcher;
use super::event_splitter::{BYTES_PER_EVENT, split_events};
use super::report::IngestReport;
use crate::adapters::Records;
use crate::adapters::litellm::{self, AccountSource};
use crate::adapters::spans::{self, AbsentParents, OtlpEncoding};
use crate::{IngestError, Reservation, Sender};

/// The size at which an adapter's output is stored before it produces more.
const CHUNK_BYTES: usize = 8 << 20;
/// Charged for every request, which bounds the request count.
const REQUEST_OVERHEAD_BYTES: usize = 8 << 10;

/// The format of an ingest request's body.
#[derive(Clone, Copy)]
pub enum BodyFormat {
    Events,
    LiteLlm(AccountSource),
    Otlp(OtlpEncoding),
}

impl IngestBatcher {
    /// Returns once the events of `body` are durable. `memory` must already cover `body`.
    pub async fn submit(
        &self,
        body: Vec<u8>,
        format: BodyFormat,
        sender: Sender,
        mut memory: Reservation,
    ) -> Result<IngestReport, IngestError> {
        memory.grow(REQUEST_OVERHEAD_BYTES)?;
        let (batcher, decoder_sender) = (self.clone(), sender.clone());
        let decode_task =
            tokio::task::spawn_blocking(move || decode_body(&batcher, body, format, &decoder_sender, memory));
        let (records, report) = decode_task.await.unwrap_or_else(|error| {
            tracing::error!(%error, "a request body could not be decoded");
            Err(IngestError::Busy)
        })?;
        let mut report = self.store_records(records, sender, report).await?;
        report.release_unused_memory();
        Ok(report)
    }
}

/// Returns the records that remain to be stored, and the report for those that already are.
fn decode_body(
    batcher: &IngestBatcher,
    body: Vec<u8>,
    format: BodyFormat,
    sender: &Sender,
    mut memory: Reservation,
) -> Result<(Records, IngestReport), IngestError> {
    let mut events = Records::default();
    let writer = match format {
        BodyFormat::Events => return Ok((split_events(body, &mut memory)?, IngestReport::new(memory))),
        BodyFormat::LiteLlm(account_source) => {
            let payloads = split_events(body, &mut memory)?;
            let largest_payload_bytes = payloads.iter().map(|payload| payload.json.len()).max().unwrap_or(0);
            memory.grow(litellm::COPIES_PER_PAYLOAD * largest_payload_bytes)?;
            let mut writer = ChunkWriter::new(batcher, sender, memory);
            for payload in payloads.iter() {
                litellm::convert_payload(payload, account_source, sender, &mut events);
                writer.flush_if_full(&mut events)?;
            }
            writer
        }
        BodyFormat::Otlp(encoding) => {
            let export = spans::index_export(encoding, &body, &mut memory)?;
            let mut writer = ChunkWriter::new(batcher, sender, memory);
            let analysis = spans::analyze_export(&export, sender)?;
            analysis
                .write_events(0, sender, AbsentParents::Defer, &mut events, |events| writer.flush_if_full(events))?;
            drop(export);
            drop(body);
            writer
        }
    };
    let mut report = writer.report.ok_or(IngestError::Busy)?;
    let pending_bytes = events.size_bytes() + events.len() * BYTES_PER_EVENT;
    report.memory.shrink_to(REQUEST_OVERHEAD_BYTES + pending_bytes + report.size_bytes());
    Ok((events, report))
}

/// Stores an adapter's output in chunks. It can be far larger than the body: each span repeats its resource's tags.
struct ChunkWriter<'a> {
    batcher: &'a IngestBatcher,
    sender: &'a Sender,
    /// `None` after a failed write.
    report: Option<IngestReport>,
    reserved_bytes: usize,
}

impl<'a> ChunkWriter<'a> {
    fn new(batcher: &'a IngestBatcher, sender: &'a Sender, memory: Reservation) -> Self {
        Self { batcher, sender, report: Some(IngestReport::new(memory)), reserved_bytes: 0 }
    }

    /// Reserves memory for `events`, and stores them if they have reached `CHUNK_BYTES`. Blocks the thread.
    fn flush_if_full(&mut self, events: &mut Records) -> Result<(), IngestError> {
        let size_bytes = events.size_bytes();
        if size_bytes > self.reserved_bytes {
            // Doubles, as the buffer does.
            self.report.as_mut().ok_or(IngestError::Busy)?.memory.grow(2 * size_bytes - self.reserved_bytes)?;
            self.reserved_bytes = 2 * size_bytes;
        }
        if size_bytes >= CHUNK_BYTES {
            let report = self.report.take().ok_or(IngestError::Busy)?;
            let store_future = self.batcher.store_records(std::mem::take(events), self.sender.clone(), report);
            self.report = Some(Handle::current().block_on(store_future)?);
        }
        Ok(())
    }
}
