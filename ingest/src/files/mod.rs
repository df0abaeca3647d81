//! Imports usage from JSON, CSV, TSV and log files. Every format is converted to events for the ingest pipeline, so
//! importing a file is idempotent.

mod destination;
mod documents;
mod error;
mod file_reader;
mod import;
mod json_format;
mod layout;
mod pricing_task;
mod source;
mod splitter;
mod stream;
mod summary;
mod table;
#[cfg(test)]
mod tests;

pub use destination::ImportDestination;
pub use documents::for_each_document;
pub use error::ImportError;
pub use import::ImportJob;
pub use source::ImportSources;
pub use summary::{ImportProblem, ImportSummary};
pub use table::{DateOrder, DecimalMark, InputTokens, TableOptions, UnknownOptionValue};
