//! The counts and errors that an import reports.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::EventCounts;

/// Enough to diagnose a file. The store keeps every rejected event.
const MAX_LISTED_REJECTIONS: usize = 20;

/// The result of an import, or of one of its batches.
#[derive(Debug, Default)]
pub struct ImportSummary {
    pub file_count: u64,
    pub events: EventCounts,
    /// The first `MAX_LISTED_REJECTIONS` rejected events, in file order.
    pub rejections: Vec<ImportProblem>,
    /// Files that were not read to their end.
    pub failed_files: Vec<ImportProblem>,
    /// Directory entries that contain no usage data.
    pub skipped_files: Vec<String>,
    pub ignored_columns: BTreeSet<String>,
}

/// A rejected event or a failed file, with its location.
#[derive(Debug)]
pub struct ImportProblem {
    pub file: Arc<str>,
    pub line: Option<u64>,
    pub message: String,
}

impl ImportSummary {
    /// Whether no event was rejected and no file failed.
    pub fn is_clean(&self) -> bool {
        self.events.rejected == 0 && self.failed_files.is_empty()
    }

    pub(super) fn record_rejection(&mut self, create_problem: impl FnOnce() -> ImportProblem) {
        if self.rejections.len() < MAX_LISTED_REJECTIONS {
            self.rejections.push(create_problem());
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        self.file_count += other.file_count;
        self.events += other.events;
        self.rejections.extend(other.rejections);
        self.rejections.truncate(MAX_LISTED_REJECTIONS);
        self.failed_files.extend(other.failed_files);
        self.skipped_files.extend(other.skipped_files);
        self.ignored_columns.extend(other.ignored_columns);
    }
}

impl std::fmt::Display for ImportProblem {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            Some(line) => write!(formatter, "{}:{line}: {}", self.file, self.message),
            None => write!(formatter, "{}: {}", self.file, self.message),
        }
    }
}
