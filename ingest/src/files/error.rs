//! The errors of an import.

use std::io;
use std::path::PathBuf;

use meterbook_storage::StoreError;

use crate::adapters::spans::ExportError;

/// An error that aborts the whole import.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {}", path.display())]
    Path { path: PathBuf, source: io::Error },
    #[error("{} contains no .jsonl, .ndjson, .json, .csv, .tsv, .gz or .zst file", path.display())]
    EmptyDirectory { path: PathBuf },
    #[error("the store failed after {stored_count} events; run the same import again, which counts none of them twice")]
    Store { stored_count: u64, source: StoreError },
    #[error("cannot print the events")]
    Output(#[source] io::Error),
    #[error("a thread of the import stopped early")]
    Interrupted,
}

/// An error that aborts the rest of one file.
#[derive(Debug, thiserror::Error)]
pub(super) enum FileError {
    #[error("cannot be read to its end: {0}")]
    Unreadable(#[from] io::Error),
    /// The file is unsupported, ambiguous or lacks required data.
    #[error("{message}")]
    InvalidInput { line: Option<u64>, message: String },
    #[error(transparent)]
    Export(#[from] ExportError),
    /// A file found in a directory contains unrelated JSON, and is skipped.
    #[error("contains no usage data")]
    NotUsage,
    /// The receiver of the events has been dropped.
    #[error("the import was cancelled")]
    Cancelled,
}

impl FileError {
    /// Creates an `InvalidInput` error without a line number.
    pub fn from_message(message: &str) -> Self {
        Self::InvalidInput { line: None, message: message.to_owned() }
    }
}
