//! A cross-process lock, built on ClickHouse's only atomic test-and-set operation: creating a table.
//!
//! Each holder creates an empty table with the next generation number, and renews it by updating its comment. The
//! highest generation holds the lock. Once it is released, or not renewed for [`EXPIRY`], the next generation can be
//! created, so a crash never leaves the lock held.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::StoreError;
use crate::store::Store;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);
/// How long after a renewal the holder considers its lease valid. Well below [`EXPIRY`], when another may acquire it.
const VALIDITY: Duration = Duration::from_secs(7);
const EXPIRY: Duration = Duration::from_secs(10);
const WAIT_WARNING_THRESHOLD: Duration = Duration::from_secs(10);
const TABLE_ALREADY_EXISTS: u32 = 57;

/// An acquired lock. Dropping it releases the lock in the background.
pub struct Lease {
    /// The start time of the last successful renewal, or `None` once released.
    last_renewal: Arc<Mutex<Option<Instant>>>,
    /// Sending on it or dropping it makes the renewal task release the lock.
    release_signal: watch::Sender<()>,
}

impl Lease {
    /// Acquires the lock, runs `operation`, and releases the lock on success, failure or cancellation.
    pub async fn run_exclusive<T, E: From<StoreError>>(
        store: &Store,
        name: &str,
        operation: impl AsyncFnOnce(&Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let lease = Self::acquire(store, name).await?;
        let result = operation(&lease).await;
        lease.release().await;
        result
    }

    /// Waits until the lock is free, and acquires it. `name` becomes part of a table's name.
    pub async fn acquire(store: &Store, name: &str) -> Result<Self, StoreError> {
        let mut warning_timer = Some(Instant::now());
        loop {
            if let Some(lease) = Self::try_acquire(store, name).await? {
                return Ok(lease);
            }
            if warning_timer.take_if(|started_at| started_at.elapsed() >= WAIT_WARNING_THRESHOLD).is_some() {
                tracing::warn!(lock = name, "still waiting for a lock that another task or process holds");
            }
            tokio::time::sleep(Duration::from_millis(rand::random_range(50..150))).await;
        }
    }

    /// Acquires the lock, or returns `None` if it is held.
    pub async fn try_acquire(store: &Store, name: &str) -> Result<Option<Self>, StoreError> {
        let tables = LockTables { store: store.clone(), name: name.to_owned() };
        // If the caller is cancelled after `CREATE TABLE` was sent, the task completes and drops the lease.
        let acquisition = tokio::spawn(Self::try_acquire_next(tables));
        acquisition.await.map_err(|error| StoreError::Unavailable(format!("acquiring lock {name} failed: {error}")))?
    }

    async fn try_acquire_next(tables: LockTables) -> Result<Option<Self>, StoreError> {
        let (store, previous_generations) = (&tables.store, tables.list_generations().await?);
        let generation = match previous_generations.last() {
            Some(&(_, true)) => return Ok(None),
            Some(&(highest, false)) => highest + 1,
            None => 1,
        };
        let started_at = Instant::now();
        match store
            .execute(format!("CREATE TABLE {} (x UInt8) ENGINE = Null", tables.format_table_name(generation)))
            .await
        {
            Err(error) if error.has_code(TABLE_ALREADY_EXISTS) => return Ok(None),
            result => result?,
        }
        let (release_signal, release_requested) = watch::channel(());
        let lease = Self { last_renewal: Arc::new(Mutex::new(Some(started_at))), release_signal };
        tokio::spawn(tables.clone().renew_until_released(
            generation,
            Arc::clone(&lease.last_renewal),
            release_requested,
        ));
        // A slow contender can create a generation that was used and dropped in the meantime.
        if !tables.is_highest(generation).await? {
            return Ok(None);
        }
        for (previous, _) in previous_generations {
            store.execute(format!("DROP TABLE IF EXISTS {}", tables.format_table_name(previous))).await?;
        }
        Ok(Some(lease))
    }

    /// Whether this lease is still exclusive. Once false, it stays false. Sends no query.
    pub fn is_held(&self) -> bool {
        is_within_validity(*self.last_renewal.lock())
    }

    /// Releases the lock, and waits until ClickHouse has recorded that.
    pub async fn release(&self) {
        *self.last_renewal.lock() = None;
        self.release_signal.send_replace(());
        self.release_signal.closed().await;
    }
}

fn is_within_validity(last_renewal: Option<Instant>) -> bool {
    last_renewal.is_some_and(|renewed_at| renewed_at.elapsed() < VALIDITY)
}

/// The tables of one lock, one per generation.
#[derive(Clone)]
struct LockTables {
    store: Store,
    name: String,
}

impl LockTables {
    fn format_table_name(&self, generation: u64) -> String {
        format!("lock_{}_{generation}", self.name)
    }

    /// Returns each existing generation, lowest first, and whether it is still held.
    async fn list_generations(&self) -> Result<Vec<(u64, bool)>, StoreError> {
        let sql = format!(
            "SELECT toUInt64(extract(name, '[0-9]+$')) AS generation, \
                    toBool(comment != 'released' AND metadata_modification_time >= now() - {}) \
             FROM system.tables WHERE database = currentDatabase() AND match(name, '^lock_{}_[0-9]+$') \
             ORDER BY generation",
            EXPIRY.as_secs(),
            self.name
        );
        self.store.fetch_all(sql).await
    }

    async fn is_highest(&self, generation: u64) -> Result<bool, StoreError> {
        Ok(self.list_generations().await?.last().is_some_and(|(highest, _)| *highest == generation))
    }

    async fn set_comment(&self, generation: u64, comment: &str) -> Result<(), StoreError> {
        self.store
            .execute(format!("ALTER TABLE {} MODIFY COMMENT '{comment}'", self.format_table_name(generation)))
            .await
    }

    /// One task sends both renewals and the release, so a renewal in flight cannot overwrite the release.
    async fn renew_until_released(
        self,
        generation: u64,
        last_renewal: Arc<Mutex<Option<Instant>>>,
        mut release_requested: watch::Receiver<()>,
    ) {
        for renewal_count in 1_u64.. {
            if tokio::time::timeout(RENEWAL_INTERVAL, release_requested.changed()).await.is_ok() {
                break;
            }
            let (started_at, was_valid) = (Instant::now(), is_within_validity(*last_renewal.lock()));
            if was_valid && self.set_comment(generation, &format!("held {renewal_count}")).await.is_ok() {
                let mut renewed_at = last_renewal.lock();
                if is_within_validity(*renewed_at) {
                    *renewed_at = Some(started_at);
                }
            }
        }
        if let Err(error) = self.set_comment(generation, "released").await {
            tracing::debug!(%error, lock = self.name, "releasing the lock failed, so it will expire");
        }
    }
}
