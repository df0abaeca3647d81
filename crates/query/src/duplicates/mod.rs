//! Duplicate detection. The user documentation calls two rows of one request with different timestamps "twins".

mod pending;
mod scan;

pub use pending::PendingDuplicates;
pub use scan::{DeduplicationCheckpoint, DuplicateScan, list_deduplication_progress, plan_duplicate_scans};
