//! Applies holds to the [`BalanceCache`] while this process owns the admission lease. Changes are group-committed in
//! order: to the journal if the store has one, and otherwise directly to ClickHouse.
//!
//! After a write whose outcome is unknown, the cache and the store may differ. The session is then cancelled
//! permanently, and the next session reloads from the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use meterbook_auth::Scope;
use meterbook_schema::get_now_ms;
use meterbook_storage::{Lease, ServiceError, Store, StoreError};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::balance_cache::BalanceCache;
use super::hold::{Hold, HoldError};
use super::journal::Journal;
use super::row::{HoldRow, HoldState};
use crate::credits::AccountAmounts;

/// Limits the insert rate, because ClickHouse must merge the data of each insert.
const MIN_INSERT_INTERVAL: Duration = Duration::from_millis(5);

/// Rows to write, and the channel that acknowledges them.
type PendingWrite = (Vec<HoldRow>, oneshot::Sender<()>);

/// One uninterrupted period of admission, during which the cache is authoritative.
pub(super) struct AdmissionSession {
    cache: Mutex<BalanceCache>,
    write_sender: mpsc::UnboundedSender<PendingWrite>,
    lease: Arc<Lease>,
    pub cancellation_token: CancellationToken,
}

impl AdmissionSession {
    /// Starts the background writer.
    pub async fn start(store: &Store, lease: Arc<Lease>, cache: BalanceCache) -> Result<Self, StoreError> {
        let journal = OptionFuture::from(store.journal_directory().map(Journal::create)).await.transpose()?;
        let ((write_sender, queue), cancellation_token) = (mpsc::unbounded_channel(), CancellationToken::new());
        let (store, cancel_guard) = (store.clone(), cancellation_token.clone().drop_guard());
        tokio::spawn(cancellation_token.clone().run_until_cancelled_owned(async move {
            let _cancel_guard = cancel_guard;
            let result = match &journal {
                Some(journal) => tokio::select! {
                    result = run_group_commit_loop(queue, Duration::ZERO, |rows| journal.append(rows)) => result,
                    result = journal.run_flush_loop(&store) => result,
                },
                None => {
                    let store = &store;
                    run_group_commit_loop(queue, MIN_INSERT_INTERVAL, |rows| async move {
                        store.insert_rows("holds", &rows).await
                    })
                    .await
                }
            };
            if let Err(error) = result {
                tracing::warn!(%error, "holds could not be written, and will be reloaded from the store");
            }
        }));
        Ok(Self { cache: Mutex::new(cache), write_sender, lease, cancellation_token })
    }

    pub fn is_active(&self) -> bool {
        self.lease.is_held() && !self.cancellation_token.is_cancelled()
    }

    /// See [`BalanceCache::snapshot_open_holds`].
    pub fn snapshot_open_holds(&self) -> (Vec<Hold>, i64) {
        self.cache.lock().snapshot_open_holds()
    }

    /// Returns the hold once it is durable, and whether it is new.
    pub async fn reserve_hold(&self, requested: &Hold) -> Result<(Hold, bool), HoldError> {
        let (reservation, written) = {
            let mut cache = self.cache.lock();
            // The clock is read under the lock, so every row that is stored after `created_us` is also newer than the
            // snapshot of the last refresh that did not see this hold.
            let reservation = cache.reserve_hold(requested, get_now_ms() * 1000)?;
            // A repeated request is written again, because its first write may still be pending.
            let written = self.enqueue_write(vec![HoldRow::new(reservation.0.clone(), HoldState::Open)]);
            (reservation, written)
        };
        written.await?;
        Ok(reservation)
    }

    pub async fn release_hold(&self, scope: &Scope, request_id: &str) -> Result<Hold, ServiceError> {
        let (hold, written) = {
            let mut cache = self.cache.lock();
            let hold = cache.find_hold(scope, request_id)?;
            cache.remove_hold(&hold);
            (hold.clone(), self.enqueue_write(vec![HoldRow::new(hold, HoldState::Released)]))
        };
        written.await?;
        Ok(hold)
    }

    /// Replaces the funds and removes the `ended` holds atomically.
    pub async fn apply_refresh(&self, funds: AccountAmounts, ended: Vec<(Hold, HoldState)>) -> Result<(), StoreError> {
        let written = {
            let mut cache = self.cache.lock();
            cache.set_funds(funds);
            let ended = ended.into_iter().filter(|(hold, _)| cache.remove_hold(hold));
            self.enqueue_write(ended.map(|(hold, state)| HoldRow::new(hold, state)).collect())
        };
        written.await
    }

    /// Enqueues `rows` before the returned future is polled. Call it with the cache locked, so that the store receives
    /// changes in the cache's order.
    fn enqueue_write(&self, rows: Vec<HoldRow>) -> impl Future<Output = Result<(), StoreError>> {
        let (ack_sender, written) = oneshot::channel();
        // A closed queue drops `ack_sender`, which the wait below reports.
        let _ = self.write_sender.send((rows, ack_sender));
        async move {
            // While this session is active no later session has loaded the holds, so the next one will see these rows.
            let is_committed = written.await.is_ok() && self.is_active();
            is_committed.then_some(()).ok_or_else(|| StoreError::Unavailable("a hold could not be written".into()))
        }
    }
}

/// Writes all queued rows with one call of `write`, at most once per `min_interval`, until the queue is closed.
async fn run_group_commit_loop<WriteFuture: Future<Output = Result<(), StoreError>>>(
    mut queue: mpsc::UnboundedReceiver<PendingWrite>,
    min_interval: Duration,
    write: impl Fn(Vec<HoldRow>) -> WriteFuture,
) -> Result<(), StoreError> {
    let mut group = Vec::new();
    while queue.recv_many(&mut group, usize::MAX).await > 0 {
        let next_write_at = Instant::now() + min_interval;
        let rows: Vec<HoldRow> = group.iter_mut().flat_map(|(rows, _)| std::mem::take(rows)).collect();
        if !rows.is_empty() {
            write(rows).await?;
        }
        for (_, ack_sender) in group.drain(..) {
            // The send fails only if the caller has been dropped.
            let _ = ack_sender.send(());
        }
        if next_write_at > Instant::now() {
            tokio::time::sleep_until(next_write_at).await;
        }
    }
    Ok(())
}
