//! Errors that fail a whole ingest request. An invalid event is not one: it becomes a reject.

use meterbook_storage::StoreError;

use crate::adapters::spans::ExportError;

/// Bounds the memory of the response, whose size is proportional to the reject count.
pub(crate) const MAX_EVENTS_PER_REQUEST: usize = 500_000;

#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    #[error("the server's memory budget for requests, or this key's share of it, is in use; send the request again")]
    Busy,
    #[error("an HTTP request is limited to {MAX_EVENTS_PER_REQUEST} events; send them in several requests")]
    TooManyEvents,
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Store(StoreError),
}
