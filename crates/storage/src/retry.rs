//! Timeouts for calls to the store, and the one retry policy.

use std::time::{Duration, Instant};

use backon::{ExponentialBuilder, Retryable};

use crate::error::StoreError;

/// Exponential backoff with no limit on the number of attempts. The caller decides which errors end them.
pub const RETRY_POLICY: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(3))
    .without_max_times();

/// Fails with [`StoreError::Unavailable`] if `operation` takes longer than `timeout`.
pub async fn with_timeout<T>(
    timeout: Duration,
    operation: impl Future<Output = Result<T, impl Into<StoreError>>>,
) -> Result<T, StoreError> {
    match tokio::time::timeout(timeout, operation).await {
        Ok(result) => result.map_err(Into::into),
        Err(_) => Err(StoreError::Unavailable(format!("no response within {} s", timeout.as_secs()))),
    }
}

/// Repeats `operation`, which must be idempotent, for up to `timeout` while the store is unavailable.
pub async fn retry_while_unavailable<T, Operation: Future<Output = Result<T, StoreError>>>(
    timeout: Duration,
    operation: impl FnMut() -> Operation,
) -> Result<T, StoreError> {
    let started_at = Instant::now();
    operation
        .retry(RETRY_POLICY)
        .when(|error| matches!(error, StoreError::Unavailable(_)) && started_at.elapsed() < timeout)
        .notify(|error, delay| tracing::warn!(%error, "retrying in {delay:?}"))
        .await
}
