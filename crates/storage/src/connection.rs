//! The HTTP client for ClickHouse: its address, the settings that we rely on, memory limits and the liveness probe.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use clickhouse::{Client, Compression};
use parking_lot::RwLock;

use crate::error::StoreError;
use crate::memory::{MemoryBudget, Workload};
use crate::retry::with_timeout;

/// For statements that copy, rewrite or stream much of a table.
pub(crate) const LONG_TIMEOUT: Duration = Duration::from_hours(6);
const PROBE_INTERVAL: Duration = Duration::from_secs(3);
const PROBE_TIMEOUT: Duration = Duration::from_secs(7);

const REQUIRED_SETTINGS: &[(&str, &str)] = &[
    // An acknowledged insert must be on disk, and a batch may span any number of days.
    ("async_insert", "0"),
    ("max_partitions_per_insert_block", "0"),
    // Rows are idempotent, so insert tokens add nothing and could only drop a retry.
    ("deduplicate_insert", "disable"),
    // A key never spans days, so FINAL can process each partition separately.
    ("do_not_merge_across_partitions_select_final", "1"),
    // Without exact mode a skip index can hide the newer version of a row from FINAL.
    ("use_skip_indexes_if_final_exact_mode", "1"),
    // An export and its list of duplicates must see the same rows.
    ("enable_shared_storage_snapshot_in_query", "1"),
    ("cancel_http_readonly_queries_on_client_close", "1"),
    // A server's profile may silently truncate a result, return a stale one, or change a query's semantics.
    ("read_overflow_mode", "throw"),
    ("result_overflow_mode", "throw"),
    ("timeout_overflow_mode", "throw"),
    ("group_by_overflow_mode", "throw"),
    ("set_overflow_mode", "throw"),
    ("use_query_cache", "0"),
    ("join_use_nulls", "0"),
    // Lists of rollup generations, period boundaries and day watermarks are written into the statement.
    ("max_query_size", "268435456"),
    ("max_ast_elements", "5000000"),
    ("max_expanded_ast_elements", "5000000"),
];

/// The address and credentials of a ClickHouse server.
#[derive(Clone, Default)]
pub struct ConnectionConfig {
    pub url: String,
    pub database: String,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The name and value of an HTTP header to send with every query.
    pub header: Option<(String, String)>,
    /// Enables LZ4, which is worth its CPU cost over a network but not on loopback.
    pub compress: bool,
}

impl ConnectionConfig {
    fn build_client(&self) -> Client {
        let compression = if self.compress { Compression::Lz4 } else { Compression::None };
        let mut client =
            Client::default().with_url(&self.url).with_database(&self.database).with_compression(compression);
        if let Some(user) = &self.user {
            client = client.with_user(user);
        }
        if let Some(password) = &self.password {
            client = client.with_password(password);
        }
        if let Some((name, value)) = &self.header {
            client = client.with_header(name, value);
        }
        REQUIRED_SETTINGS.iter().fold(client, |client, (name, value)| client.with_setting(*name, *value))
    }
}

/// A ClickHouse client whose address can be replaced. Clones share the address and the memory budget.
#[derive(Clone)]
pub(crate) struct Connection {
    client: Arc<RwLock<Client>>,
    is_single_threaded: bool,
    /// Empty until ClickHouse has reported its memory limit.
    memory_budget: Arc<OnceLock<MemoryBudget>>,
}

impl Connection {
    pub fn new(config: &ConnectionConfig) -> Self {
        let client = Arc::new(RwLock::new(config.build_client()));
        Self { client, is_single_threaded: false, memory_budget: Arc::default() }
    }

    pub fn set_config(&self, config: &ConnectionConfig) {
        *self.client.write() = config.build_client();
    }

    pub fn with_single_thread(&self) -> Self {
        Self { is_single_threaded: true, ..self.clone() }
    }

    /// Returns a connection to the database `name`, which does not follow later changes of the address.
    pub fn with_database(&self, name: &str) -> Self {
        let client = Arc::new(RwLock::new(self.get_client().with_database(name)));
        Self { client, is_single_threaded: false, ..self.clone() }
    }

    /// Returns a client with the memory limits of the current task's [`Workload`].
    pub fn get_client(&self) -> Client {
        let client = self.client.read().clone();
        let client = self.get_memory_budget().apply_limits(client, Workload::get_current());
        if self.is_single_threaded { client.with_setting("max_threads", "1") } else { client }
    }

    pub fn get_memory_budget(&self) -> &MemoryBudget {
        static DEFAULT_BUDGET: LazyLock<MemoryBudget> = LazyLock::new(MemoryBudget::default);
        self.memory_budget.get().unwrap_or_else(|| &DEFAULT_BUDGET)
    }

    /// Derives the memory budget from ClickHouse's limit. Only the first call has an effect.
    pub fn init_memory_budget(&self, engine_bytes: u64) {
        self.memory_budget.get_or_init(|| MemoryBudget::new(engine_bytes));
    }

    /// Runs `operation` for up to `timeout`, but fails early if the server does not respond to a probe query. On one
    /// connection, a slow query cannot be distinguished from an unresponsive server.
    pub async fn run_with_liveness_probe<T>(
        &self,
        timeout: Duration,
        operation: impl Future<Output = Result<T, impl Into<StoreError>>>,
    ) -> Result<T, StoreError> {
        let probe_failure = async {
            loop {
                tokio::time::sleep(PROBE_INTERVAL).await;
                let probe = self.get_client().with_database("system").query_raw("SELECT 1").execute();
                if tokio::time::timeout(PROBE_TIMEOUT, probe).await.is_err() {
                    let message = format!("no response to a liveness probe within {} s", PROBE_TIMEOUT.as_secs());
                    return StoreError::Unavailable(message);
                }
            }
        };
        tokio::select! {
            biased;
            result = with_timeout(timeout, operation) => result,
            error = probe_failure => Err(error),
        }
    }
}
