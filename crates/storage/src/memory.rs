//! Per-query memory limits, derived from ClickHouse's limit so that client reads cannot exhaust it.

use std::sync::Arc;

use clickhouse::Client;
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};

/// Assumed for a server that does not report its `max_server_memory_usage`.
const DEFAULT_ENGINE_BYTES: u64 = 16 << 30;
const MAX_QUERY_BYTES: u64 = 4 << 30;
/// Below this, the read buffers of a scan leave no memory for its aggregation.
const MIN_CLIENT_QUERY_BYTES: u64 = 256 << 20;
/// The caller of [`Workload::Export`] enforces this. The memory budget relies on it.
pub const MAX_CONCURRENT_EXPORTS: u32 = 3;
/// A response takes up to 2 KiB of this process's memory for each row while it is being built.
const LARGE_RESULT_ROW_COUNT: usize = 10_000;

tokio::task_local! {
    static WORKLOAD: Workload;
    /// Shared by the queries of one request, and released when the request's scope ends.
    static LARGE_RESULT_PERMIT: Arc<OnceCell<Option<OwnedSemaphorePermit>>>;
}

/// The class of a task's queries, which selects their memory limit and whether they queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    /// The default: ingest, holds, authentication, maintenance, closing and commands. Never queues.
    Internal,
    /// A page or a JSON read. Each buffered query holds one permit while it runs and none in between, so a request
    /// that runs more queries than there are permits cannot deadlock.
    Read,
    /// A streamed download.
    Export,
}

impl Workload {
    /// Applies this workload to every query of `future`. Tasks that it spawns do not inherit it.
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        WORKLOAD.scope(self, LARGE_RESULT_PERMIT.scope(Arc::default(), future))
    }

    pub(crate) fn get_current() -> Self {
        WORKLOAD.try_with(|workload| *workload).unwrap_or(Self::Internal)
    }
}

/// The memory limit of each workload, and the semaphores that bound concurrent reads.
pub(crate) struct MemoryBudget {
    internal_query_bytes: u64,
    client_query_bytes: u64,
    pub read_permits: Semaphore,
    large_result_permits: Arc<Semaphore>,
}

impl Default for MemoryBudget {
    fn default() -> Self {
        Self::new(DEFAULT_ENGINE_BYTES)
    }
}

impl MemoryBudget {
    /// From an `engine_bytes` of 2 GiB, the limits of all concurrent reads and exports total at most 3/4 of it.
    pub fn new(engine_bytes: u64) -> Self {
        let client_query_bytes = (engine_bytes / 10).clamp(MIN_CLIENT_QUERY_BYTES, MAX_QUERY_BYTES);
        let client_query_count = engine_bytes / 4 * 3 / client_query_bytes;
        let read_query_count = client_query_count.saturating_sub(MAX_CONCURRENT_EXPORTS.into()).clamp(1, 16);
        Self {
            internal_query_bytes: (engine_bytes / 2).min(MAX_QUERY_BYTES),
            client_query_bytes,
            read_permits: Semaphore::new(read_query_count as usize),
            large_result_permits: Arc::new(Semaphore::new(1)),
        }
    }

    /// Lets one read at a time build a response from a large result. The caller must hold none of `read_permits`,
    /// which the current holder may need for its next query.
    pub async fn admit_result(&self, row_count: usize) {
        if row_count > LARGE_RESULT_ROW_COUNT && Workload::get_current() == Workload::Read {
            let permit = LARGE_RESULT_PERMIT.with(Arc::clone);
            let semaphore = Arc::clone(&self.large_result_permits);
            permit.get_or_init(|| async move { semaphore.acquire_owned().await.ok() }).await;
        }
    }

    /// Sets the limit of `workload`, and the thresholds at which aggregations and sorts spill to disk before it.
    pub fn apply_limits(&self, client: Client, workload: Workload) -> Client {
        let limit_bytes = match workload {
            Workload::Internal => self.internal_query_bytes,
            Workload::Read | Workload::Export => self.client_query_bytes,
        };
        client
            .with_setting("max_memory_usage", limit_bytes.to_string())
            .with_setting("max_bytes_before_external_group_by", (limit_bytes / 3).to_string())
            .with_setting("max_bytes_before_external_sort", (limit_bytes / 4).to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn client_queries_leave_a_quarter_of_the_engine_memory() {
        for engine_bytes in [2 << 30, 3 << 30, 12 << 30, 64 << 30, 1 << 40] {
            let budget = MemoryBudget::new(engine_bytes);
            let query_count = budget.read_permits.available_permits() as u64 + u64::from(MAX_CONCURRENT_EXPORTS);
            assert!(query_count * budget.client_query_bytes <= engine_bytes / 4 * 3, "{engine_bytes}");
            assert!(budget.internal_query_bytes <= engine_bytes / 2, "{engine_bytes}");
        }
    }

    #[test]
    fn smallest_engine_runs_one_read_query_at_a_time() {
        assert_eq!(MemoryBudget::new(512 << 20).read_permits.available_permits(), 1);
    }
}
