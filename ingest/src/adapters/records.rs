//! JSON documents that share one buffer. Sources pass them to adapters and to the pipeline.

use std::ops::Range;

use meterbook_pricing::{Rejection, RejectionCode};
use meterbook_query::SpanSummary;

#[derive(Default)]
pub(crate) struct Records {
    pub bytes: Vec<u8>,
    entries: Vec<RecordEntry>,
    rejection_bytes: usize,
    /// Summaries of all spans in the OTLP exports that these documents were converted from.
    pub span_summaries: Vec<SpanSummary>,
}

struct RecordEntry {
    position: u64,
    range: Range<usize>,
    rejection: Option<Box<Rejection>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    /// The line number in a file, or the index in an HTTP body.
    pub position: u64,
    pub json: &'a [u8],
    /// Set if the source could not convert this input to an event.
    pub rejection: Option<&'a Rejection>,
}

impl Records {
    pub fn iter(&self) -> impl Iterator<Item = Record<'_>> {
        self.iter_from(0)
    }

    pub fn iter_from(&self, start_index: usize) -> impl Iterator<Item = Record<'_>> {
        self.entries[start_index..].iter().map(|entry| Record {
            position: entry.position,
            json: &self.bytes[entry.range.clone()],
            rejection: entry.rejection.as_deref(),
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.span_summaries.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.entries[..]) + self.rejection_bytes + size_of_val(&self.span_summaries[..])
    }

    /// Adds a record for `range`, which is already in `bytes`.
    pub fn push_range(&mut self, position: u64, range: Range<usize>, rejection: Option<Rejection>) {
        self.rejection_bytes +=
            rejection.as_ref().map_or(0, |rejection| size_of::<Rejection>() + rejection.message.len());
        self.entries.push(RecordEntry { position, range, rejection: rejection.map(Box::new) });
    }

    pub fn push(&mut self, position: u64, json: &[u8], rejection: Option<Rejection>) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(json);
        self.push_range(position, start..self.bytes.len(), rejection);
    }

    /// Adds `record` as rejected because it is not what `expected` describes. The parser's message for a type error is
    /// omitted, since it could quote a prompt.
    pub fn reject_document(&mut self, record: Record<'_>, expected: &str, error: &serde_json::Error) {
        let rejection = if error.is_data() {
            let message =
                format!("not {expected}: a field is missing or has another type at column {}", error.column());
            Rejection::new(RejectionCode::InvalidField, message)
        } else {
            Rejection::new(RejectionCode::InvalidJson, format!("invalid JSON: {error}"))
        };
        self.push(record.position, record.json, Some(rejection));
    }
}
