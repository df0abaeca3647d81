//! The Kafka worker's readiness, for `/readyz`. That route is unauthenticated, so no message names a host.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

pub(super) const NOT_JOINED: &str = "the Kafka worker has not joined its group";

/// A shared handle to the worker's current [`HealthIssues`].
#[derive(Clone)]
pub struct WorkerHealth(Arc<Mutex<HealthIssues>>);

/// A message for each component that is failing.
pub(super) struct HealthIssues {
    pub(super) reader: Option<&'static str>,
    pub(super) brokers: Option<&'static str>,
    pub(super) store: Option<&'static str>,
}

impl WorkerHealth {
    pub(super) fn new() -> Self {
        Self(Arc::new(Mutex::new(HealthIssues { reader: None, brokers: Some(NOT_JOINED), store: None })))
    }

    /// Returns the reason that messages are not being stored, or `None` if the worker is healthy.
    pub fn current_issue(&self) -> Option<&'static str> {
        let issues = self.lock_issues();
        issues.store.or(issues.reader).or(issues.brokers)
    }

    pub(super) fn lock_issues(&self) -> MutexGuard<'_, HealthIssues> {
        self.0.lock()
    }
}
