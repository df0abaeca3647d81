//! Ingest of HTTP request bodies: decoding, batching and the outcome of each event.

mod batcher;
mod decoding;
mod event_splitter;
mod report;

pub use batcher::IngestBatcher;
pub use decoding::BodyFormat;
pub use report::{IngestReport, RejectedEvent};
