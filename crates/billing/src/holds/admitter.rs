//! The entry point for creating and releasing holds. A process acquires the admission lease on its first hold request.

use std::sync::Arc;
use std::time::Duration;

use meterbook_auth::Scope;
use meterbook_pricing::{Catalog, Pricer};
use meterbook_schema::get_now_ms;
use meterbook_storage::{Lease, ServiceError, Store};
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::balance_cache::BalanceCache;
use super::hold::{Hold, HoldError, HoldRequest};
use super::refresh::BalanceRefresher;
use super::session::AdmissionSession;
use super::store::HoldStore;

/// A refusal within this time of the account's previous refusal does not trigger a refresh.
const REFUSAL_TTL: Duration = Duration::from_millis(200);

/// An admission session, and the channel to its [`BalanceRefresher`].
#[derive(Clone)]
struct SessionHandle {
    session: Arc<AdmissionSession>,
    refresh_requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl SessionHandle {
    /// Waits for a refresh that starts after this call, or for the session to be cancelled.
    async fn wait_for_refresh(&self) {
        let (ack_sender, ack_receiver) = oneshot::channel();
        if self.refresh_requests.send(ack_sender).is_ok() {
            let _ = ack_receiver.await;
        }
    }
}

/// Admits and releases holds, and starts an admission session when none is active.
#[derive(Clone)]
pub struct HoldAdmitter {
    store: Store,
    holds: HoldStore,
    /// Outlives a session, so that this process need not wait for its own lease to expire after a failed write. Locked
    /// only to start or end a session: requests that queued here would each wait for the previous one to be scheduled.
    lease: Arc<tokio::sync::Mutex<Option<Arc<Lease>>>>,
    session_handle: Arc<Mutex<Option<SessionHandle>>>,
    pricer: Arc<Mutex<Option<Pricer>>>,
    refused_accounts: Cache<String, ()>,
}

impl HoldAdmitter {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            holds: HoldStore::new(store),
            lease: Arc::default(),
            session_handle: Arc::default(),
            pricer: Arc::default(),
            refused_accounts: Cache::builder().time_to_live(REFUSAL_TTL).build(),
        }
    }

    /// Returns the hold once it is durable, and whether it is new.
    pub async fn admit_hold(
        &self,
        request: HoldRequest,
        scope: Scope,
        catalog: Arc<Catalog>,
    ) -> Result<(Hold, bool), HoldError> {
        let requested = {
            let mut pricer = self.pricer.lock();
            pricer.take_if(|pricer| !Arc::ptr_eq(pricer.catalog(), &catalog));
            request.into_hold(scope, pricer.get_or_insert_with(|| Pricer::new(catalog)), get_now_ms())?
        };
        let handle = self.get_or_start_session().await?;
        match handle.session.reserve_hold(&requested).await {
            // A top-up or an event may have arrived since the last refresh.
            Err(HoldError::InsufficientBalance(_)) if self.record_refusal(&requested.account) => {
                handle.wait_for_refresh().await;
                self.get_or_start_session().await?.session.reserve_hold(&requested).await
            }
            result => result,
        }
    }

    /// Works in any process. The lease owner sees another process's release at its next refresh.
    pub async fn release_hold(&self, scope: &Scope, request_id: &str) -> Result<Hold, ServiceError> {
        match self.get_active_session() {
            Some(handle) => handle.session.release_hold(scope, request_id).await,
            None => self.holds.release_without_lease(scope, request_id).await,
        }
    }

    /// If this process has an active session, waits until its balances include everything that is stored now.
    pub async fn wait_for_refresh(&self) {
        if let Some(handle) = self.get_active_session() {
            handle.wait_for_refresh().await;
        }
    }

    /// Ends the session and releases the lease, so that another process can admit immediately.
    pub async fn shut_down(&self) {
        let mut lease = self.lease.lock().await;
        self.end_session();
        if let Some(lease) = lease.take() {
            if let Err(error) = self.holds.clear_journal(&lease).await {
                tracing::warn!(%error, "the holds journal could not be flushed; the next process will recover it");
            }
            lease.release().await;
        }
    }

    /// Restarts the [`REFUSAL_TTL`] of `account`. Returns true if it had no refusal within that time.
    fn record_refusal(&self, account: &str) -> bool {
        !self.refused_accounts.entry_by_ref(account).and_upsert_with(|_| ()).is_old_value_replaced()
    }

    fn get_active_session(&self) -> Option<SessionHandle> {
        self.session_handle.lock().clone().filter(|handle| handle.session.is_active())
    }

    fn end_session(&self) {
        self.session_handle.lock().take().inspect(|handle| handle.session.cancellation_token.cancel());
    }

    async fn get_or_start_session(&self) -> Result<SessionHandle, HoldError> {
        if let Some(handle) = self.get_active_session() {
            return Ok(handle);
        }
        // Runs in a separate task, so that a caller's timeout does not cancel a slow start.
        let admitter = self.clone();
        tokio::spawn(async move { admitter.start_session().await }).await.unwrap_or(Err(HoldError::NotAdmitting))
    }

    async fn start_session(&self) -> Result<SessionHandle, HoldError> {
        let mut lease_guard = self.lease.lock().await;
        if let Some(handle) = self.get_active_session() {
            return Ok(handle);
        }
        self.end_session();
        if !lease_guard.as_ref().is_some_and(|lease| lease.is_held()) {
            *lease_guard = Lease::try_acquire(&self.store, "holds").await?.map(Arc::new);
        }
        let lease = Option::clone(&lease_guard).ok_or(HoldError::NotAdmitting)?;
        self.holds.clear_journal(&lease).await?;
        let (holds, watermarks) = self.holds.load_unended_holds(&Scope::AllAccounts).await?;
        let session =
            Arc::new(AdmissionSession::start(&self.store, lease, BalanceCache::new(holds, watermarks)).await?);
        let mut refresher = BalanceRefresher::new(&self.store, Arc::clone(&session));
        refresher.refresh_balances().await?;
        let (refresh_requests, receiver) = mpsc::unbounded_channel();
        tokio::spawn(session.cancellation_token.clone().run_until_cancelled_owned(refresher.run_loop(receiver)));
        Ok(self.session_handle.lock().insert(SessionHandle { session, refresh_requests }).clone())
    }
}
