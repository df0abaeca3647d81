//! Queries, statements and inserts against one ClickHouse database. Every call has a timeout.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use clickhouse::query::Query;
use clickhouse::{Row, RowOwned, RowRead, RowWrite};
use meterbook_schema::{EncodedBlock, RowBatch};

use crate::connection::{Connection, ConnectionConfig, LONG_TIMEOUT};
use crate::cursor::{RowBatchCursor, RowCursor};
use crate::error::StoreError;
use crate::memory::Workload;
use crate::retry::with_timeout;
use crate::sql::Sql;

const MAX_QUERY_SECONDS: u64 = 60;
/// Bounds the memory of a streamed scan, however long its strings are.
const MAX_ROWS_PER_BATCH: u32 = 8192;
const INSERT_TIMEOUT: Duration = Duration::from_secs(60);
const PING_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle to meterbook's ClickHouse database. Clones share one connection pool.
#[derive(Clone)]
pub struct Store {
    connection: Connection,
    journal_directory: Option<Arc<Path>>,
}

impl Store {
    /// Opens no connection. Call [`Store::migrate`] before use.
    pub fn new(config: &ConnectionConfig) -> Self {
        Self { connection: Connection::new(config), journal_directory: None }
    }

    /// Uses `config` for all later calls, and drops the idle connections to the previous address.
    pub fn set_connection(&self, config: &ConnectionConfig) {
        self.connection.set_config(config);
    }

    /// Returns a handle whose queries use one thread, leaving ClickHouse's other cores to higher-priority work.
    #[must_use]
    pub fn with_single_thread(&self) -> Self {
        Self { connection: self.connection.with_single_thread(), journal_directory: self.journal_directory() }
    }

    /// Declares a local directory that every process using this store shares, as those of an embedded engine do.
    #[must_use]
    pub fn with_journal_directory(self, directory: &Path) -> Self {
        Self { journal_directory: Some(directory.into()), ..self }
    }

    /// The directory in which a journal is visible to every process that uses this store, if there is one.
    pub fn journal_directory(&self) -> Option<Arc<Path>> {
        self.journal_directory.clone()
    }

    pub(crate) fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn with_database(&self, name: &str) -> Self {
        Self { connection: self.connection.with_database(name), journal_directory: self.journal_directory() }
    }

    pub(crate) fn get_database_name(&self) -> String {
        self.connection.get_client().database().unwrap_or_default().to_owned()
    }

    /// Checks that ClickHouse responds and that the table `requests` exists.
    pub async fn ping(&self) -> Result<(), StoreError> {
        let query = self.connection.get_client().query_raw("SELECT 1 FROM requests LIMIT 0");
        with_timeout(PING_TIMEOUT, query.execute()).await
    }

    /// Returns all rows of a query, which must finish within a minute.
    pub async fn fetch_all<T: RowOwned + RowRead>(&self, sql: impl Into<Sql>) -> Result<Vec<T>, StoreError> {
        let rows: Vec<T> = self.run_limited_query(sql.into(), Query::fetch_all).await?;
        self.connection.get_memory_budget().admit_result(rows.len()).await;
        Ok(rows)
    }

    /// Like [`Store::fetch_all`], for a query that returns at most one row.
    pub async fn fetch_optional<T: RowOwned + RowRead>(&self, sql: impl Into<Sql>) -> Result<Option<T>, StoreError> {
        Ok(self.fetch_all(sql).await?.pop())
    }

    /// Like [`Store::fetch_optional`], but returns the default value of `T` if there is no row.
    pub async fn fetch_or_default<T: RowOwned + RowRead + Default>(
        &self,
        sql: impl Into<Sql>,
    ) -> Result<T, StoreError> {
        Ok(self.fetch_optional(sql).await?.unwrap_or_default())
    }

    /// Like [`Store::fetch_all`], for a query with the select list of [`meterbook_schema::StoredRow`].
    pub async fn fetch_row_batches(&self, sql: Sql) -> Result<Vec<RowBatch>, StoreError> {
        self.run_limited_query(sql, |query| async {
            let (mut cursor, mut batches) = (RowBatchCursor::new(query, &self.connection)?, Vec::new());
            while let Some(batch) = cursor.next().await? {
                batches.push(batch);
            }
            Ok::<_, StoreError>(batches)
        })
        .await
    }

    /// Calls `visit_row` with each row of a query, which must finish within a minute. Rows borrow from the response.
    pub async fn for_each_row<T: RowRead>(
        &self,
        sql: Sql,
        mut visit_row: impl FnMut(T::Value<'_>),
    ) -> Result<(), StoreError> {
        self.run_limited_query(sql, |query| async {
            let mut cursor = query.fetch::<T>()?;
            while let Some(row) = cursor.next().await? {
                visit_row(row);
            }
            Ok::<_, StoreError>(())
        })
        .await
    }

    /// Runs `read_result` under the query time limit and, for [`Workload::Read`], the concurrency limit.
    async fn run_limited_query<T, E: Into<StoreError>, ReadFuture: Future<Output = Result<T, E>>>(
        &self,
        sql: Sql,
        read_result: impl FnOnce(Query) -> ReadFuture,
    ) -> Result<T, StoreError> {
        let _permit = match Workload::get_current() {
            Workload::Read => self.connection.get_memory_budget().read_permits.acquire().await.ok(),
            Workload::Internal | Workload::Export => None,
        };
        let query = self.build_query(sql.with_setting("max_execution_time", MAX_QUERY_SECONDS));
        let (started_at, timeout) = (Instant::now(), Duration::from_secs(MAX_QUERY_SECONDS + 5));
        let result = self.connection.run_with_liveness_probe(timeout, read_result(query)).await;
        metrics::histogram!("meterbook_query_seconds").record(started_at.elapsed());
        result
    }

    fn build_query(&self, sql: Sql) -> Query {
        sql.into_query(&self.connection.get_client())
    }

    /// Streams the rows of an export or another full scan, with no limit on the total time.
    pub fn stream_rows<T: Row>(&self, sql: impl Into<Sql>) -> Result<RowCursor<T>, StoreError> {
        RowCursor::new(self.build_query(sql.into()), &self.connection)
    }

    /// Like [`Store::stream_rows`], for a query with the select list of [`meterbook_schema::StoredRow`].
    pub fn stream_row_batches(&self, sql: Sql) -> Result<RowBatchCursor, StoreError> {
        RowBatchCursor::new(self.build_query(sql.with_setting("max_block_size", MAX_ROWS_PER_BATCH)), &self.connection)
    }

    /// Runs a statement that returns no rows, and waits until it has finished.
    pub async fn execute(&self, sql: impl Into<Sql>) -> Result<(), StoreError> {
        let query = self.build_query(sql.into().with_setting("http_wait_end_of_query", 1));
        self.connection.run_with_liveness_probe(LONG_TIMEOUT, query.execute()).await
    }

    /// Inserts rows into one of the small tables. They are on disk when this returns.
    pub async fn insert_rows<T: RowOwned + RowWrite>(&self, table: &'static str, rows: &[T]) -> Result<(), StoreError> {
        if rows.is_empty() {
            return Ok(());
        }
        // Client-side validation would cost a DESCRIBE, and the server makes the same checks.
        let client = self.connection.get_client().with_validation(false);
        let operation = async {
            let mut insert = client.insert::<T>(table).await?;
            for row in rows {
                insert.write(row).await?;
            }
            insert.end().await
        };
        self.connection.run_with_liveness_probe(INSERT_TIMEOUT, operation).await
    }

    /// Inserts a block into `requests`. After an error the outcome is unknown, and a retry is safe.
    pub async fn insert_block(&self, block: &EncodedBlock) -> Result<(), StoreError> {
        for encoded in block.iter_pending_inserts() {
            let client = self.connection.get_client();
            // The block is already sorted and deduplicated.
            let mut insert = client.insert_formatted_with(&encoded.statement).with_setting("optimize_on_insert", "0");
            let started_at = Instant::now();
            let operation = async {
                insert.send(encoded.body.clone()).await?;
                insert.end().await
            };
            let result = self.connection.run_with_liveness_probe(INSERT_TIMEOUT, operation).await;
            metrics::histogram!("meterbook_insert_seconds").record(started_at.elapsed());
            result?;
            encoded.mark_acknowledged();
        }
        Ok(())
    }

    /// Returns an id that distinguishes this database from any other, including a restored copy of it.
    pub async fn fetch_store_id(&self) -> Result<String, StoreError> {
        let sql = "SELECT toString(uuid) FROM system.tables WHERE database = currentDatabase() AND name = 'migrations'";
        self.fetch_or_default(sql).await
    }

    /// Returns the time by ClickHouse's clock, which every process shares.
    pub async fn fetch_now_ms(&self) -> Result<i64, StoreError> {
        let now_ms = self.fetch_optional("SELECT toUnixTimestamp64Milli(now64(3))").await?;
        now_ms.ok_or_else(|| StoreError::Fatal("ClickHouse returned no row for `now64`".into()))
    }
}
