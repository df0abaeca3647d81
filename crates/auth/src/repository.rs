//! Reads and writes the table `keys`.

use std::sync::Arc;
use std::time::Instant;

use meterbook_schema::get_now_ms;
use meterbook_storage::{Lease, Sql, Store, StoreError};

use crate::cache::CredentialCache;
use crate::credential::{Credential, KEY_KIND, LINK_KIND};
use crate::grant::{Grant, Role};
use crate::secret::hash_secret;

/// The queries on credentials, with a read-through cache for lookups by hash. Clones share the cache.
#[derive(Clone)]
pub(crate) struct CredentialRepository {
    store: Store,
    cache: Arc<CredentialCache>,
}

impl CredentialRepository {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), cache: Arc::default() }
    }

    /// Inserts new rows or new versions of rows, atomically. This process sees them immediately.
    pub async fn write_rows(&self, rows: &[Credential]) -> Result<(), StoreError> {
        self.store.insert_rows("keys", rows).await?;
        rows.iter().for_each(|row| self.cache.invalidate(&row.hash));
        Ok(())
    }

    /// Runs `operation` under the lock that serializes link redemptions and revocations across processes.
    pub async fn run_with_link_lock<T, E: From<StoreError>>(
        &self,
        operation: impl AsyncFnOnce(&Lease) -> Result<T, E>,
    ) -> Result<T, E> {
        Lease::run_exclusive(&self.store, "sign_in", operation).await
    }

    /// Reads through the cache. The row may be revoked, suspended or expired.
    pub async fn find_by_hash(&self, hash: &str, kind: &str) -> Result<Option<Credential>, StoreError> {
        let mut row = self.cache.get(hash);
        if row.is_none() {
            let queried_at = Instant::now();
            row = self.fetch_by_column("hash", hash).await?.inspect(|row| self.cache.insert(row.clone(), queried_at));
        }
        Ok(row.filter(|row| row.kind == kind))
    }

    pub async fn find_valid_by_hash(&self, hash: &str, kind: &str) -> Result<Option<Credential>, StoreError> {
        Ok(self.find_by_hash(hash, kind).await?.filter(Credential::is_valid))
    }

    /// Returns the session or link with `secret`, if both it and its parent key are valid.
    pub async fn find_valid_derived(
        &self,
        secret: &str,
        kind: &str,
        admin: &Grant,
    ) -> Result<Option<Credential>, StoreError> {
        let Some(row) = self.find_valid_by_hash(&hash_secret(secret), kind).await? else { return Ok(None) };
        let is_parent_valid =
            row.parent == admin.key_hash || self.find_valid_by_hash(&row.parent, KEY_KIND).await?.is_some();
        Ok(is_parent_valid.then_some(row))
    }

    /// Bypasses the cache.
    pub async fn fetch_by_column(&self, column: &'static str, value: &str) -> Result<Option<Credential>, StoreError> {
        let mut sql = Sql::default();
        let statement = format!("SELECT * FROM keys FINAL WHERE {column} = {}", sql.bind_string(value));
        self.store.fetch_optional(sql.with_statement(statement)).await
    }

    pub async fn fetch_keys(&self) -> Result<Vec<Credential>, StoreError> {
        self.store.fetch_all("SELECT * FROM keys FINAL WHERE kind = 'key' ORDER BY created_ms, id").await
    }

    pub async fn fetch_suspended_keys(&self) -> Result<Vec<Credential>, StoreError> {
        self.store.fetch_all("SELECT * FROM keys FINAL WHERE suspended ORDER BY created_ms, id").await
    }

    /// Returns the unused links that `caller` may manage, and the valid sessions of its used ones, newest first.
    pub async fn fetch_active_links(
        &self,
        caller: Option<&Grant>,
        limit: Option<usize>,
    ) -> Result<Vec<Credential>, StoreError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT * FROM keys FINAL WHERE id IN (SELECT id FROM keys WHERE {}) AND revoked_ms = 0 AND expires_ms > {} \
             AND parent NOT IN (SELECT hash FROM keys WHERE kind = 'key' AND revoked_ms != 0) \
             ORDER BY created_ms DESC, id{}",
            build_link_condition(caller, &mut sql),
            get_now_ms(),
            limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default()
        );
        self.store.fetch_all(sql.with_statement(statement)).await
    }

    /// Returns the link `id` and its session, if `caller` may manage the link.
    pub async fn fetch_link_rows(&self, caller: Option<&Grant>, id: &str) -> Result<Vec<Credential>, StoreError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT * FROM keys FINAL WHERE id IN (SELECT id FROM keys WHERE {} AND id = {})",
            build_link_condition(caller, &mut sql),
            sql.bind_string(id)
        );
        self.store.fetch_all(sql.with_statement(statement)).await
    }
}

/// Returns the SQL condition for the rows of the links that `caller` may manage.
fn build_link_condition(caller: Option<&Grant>, sql: &mut Sql) -> String {
    match caller.filter(|grant| grant.role != Role::Admin) {
        Some(grant) => format!("kind = '{LINK_KIND}' AND parent = {}", sql.bind_string(&grant.key_hash)),
        None => format!("kind = '{LINK_KIND}'"),
    }
}
