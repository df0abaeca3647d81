//! The outcome of an ingest request.

use std::sync::{Arc, LazyLock};

use foldhash::HashSet;
use meterbook_pricing::Rejection;
use serde::Serialize;

use crate::Reservation;

/// Bounds the distinct rejection messages of one response.
const MAX_MESSAGE_BYTES: usize = 16 << 20;
/// The reference counts and the set entry of an interned message.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
static OMITTED_MESSAGE: LazyLock<Arc<str>> =
    LazyLock::new(|| "this response has too many distinct messages; the stored reject has this one".into());

/// Holds the request's memory reservation, so keep it until the response is sent.
pub struct IngestReport {
    pub accepted: u64,
    pub rejected: Vec<RejectedEvent>,
    messages: HashSet<Arc<str>>,
    message_bytes: usize,
    pub(super) memory: Reservation,
}

#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct RejectedEvent {
    /// The event's index in the body, from 0. Blank lines are not counted.
    pub index: usize,
    pub code: &'static str,
    #[schema(value_type = String)]
    pub message: Arc<str>,
}

impl IngestReport {
    pub(super) fn new(memory: Reservation) -> Self {
        Self { accepted: 0, rejected: Vec::new(), messages: HashSet::default(), message_bytes: 0, memory }
    }

    #[inline]
    pub(super) fn record_outcome(&mut self, index: usize, outcome: Result<(), Rejection>) {
        match outcome {
            Ok(()) => self.accepted += 1,
            Err(rejection) => {
                let message = self.intern_message(rejection.message);
                self.rejected.push(RejectedEvent { index, code: rejection.code.as_str(), message });
            }
        }
    }

    /// A two-byte event can have a message of hundreds of bytes, so equal messages share one allocation.
    fn intern_message(&mut self, message: String) -> Arc<str> {
        if let Some(interned) = self.messages.get(message.as_str()) {
            return Arc::clone(interned);
        }
        let size_bytes = message.len() + MESSAGE_OVERHEAD_BYTES;
        if self.message_bytes + size_bytes > MAX_MESSAGE_BYTES || self.memory.grow(size_bytes).is_err() {
            return Arc::clone(&OMITTED_MESSAGE);
        }
        self.message_bytes += size_bytes;
        let interned = Arc::from(message);
        self.messages.insert(Arc::clone(&interned));
        interned
    }

    pub(super) fn size_bytes(&self) -> usize {
        size_of_val(&self.rejected[..]) + self.message_bytes
    }

    /// Shrinks the reservation to the report itself, once the events are stored.
    pub(super) fn release_unused_memory(&mut self) {
        self.memory.shrink_to(self.size_bytes());
    }
}
