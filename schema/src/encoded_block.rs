//! A block as Native `INSERT` bodies, with the progress of sending them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;

/// Kept across attempts, so that a retry sends identical bytes and resumes at the insert that failed.
pub struct EncodedBlock {
    pub(crate) inserts: Vec<EncodedInsert>,
    pub(crate) earliest_ms: Option<i64>,
}

impl EncodedBlock {
    /// The lowest timestamp, or `None` for an empty block.
    pub fn earliest_ms(&self) -> Option<i64> {
        self.earliest_ms
    }

    /// Iterates over the inserts that ClickHouse has not acknowledged.
    pub fn iter_pending_inserts(&self) -> impl Iterator<Item = &EncodedInsert> {
        self.inserts.iter().filter(|insert| !insert.is_acknowledged.load(Relaxed))
    }
}

/// One `INSERT` statement and its Native body.
pub struct EncodedInsert {
    pub statement: String,
    pub body: Bytes,
    is_acknowledged: AtomicBool,
}

impl EncodedInsert {
    pub(crate) fn new(column_names: &[&str], body: Bytes) -> Self {
        let statement = format!("INSERT INTO requests ({}) FORMAT Native", column_names.join(", "));
        Self { statement, body, is_acknowledged: AtomicBool::new(false) }
    }

    pub fn mark_acknowledged(&self) {
        self.is_acknowledged.store(true, Relaxed);
    }
}
