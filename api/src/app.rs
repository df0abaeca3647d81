//! The state that all API handlers and pages share, and the operations that both of them perform.

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderMap;
use jiff::tz::TimeZone;
use meterbook_auth::{Grant, KeyStore, NewLink, Role};
use meterbook_billing::{
    BalanceQueries, CloseReport, ClosingStore, Credit, CreditStore, HoldAdmitter, HoldStore, MonthCloser, NewCredit,
    StatementStore,
};
use meterbook_ingest::{CatalogStore, DismissalStore, IngestBatcher, MemoryBudget, Pipeline, Reservation};
use meterbook_maintenance::deduplicate_all_requests;
use meterbook_query::{CacheAnalyzer, FocusExporter, RejectQueries, RequestExporter, RequestQueries, SpendQueries};
use meterbook_storage::Store;

use crate::body_buffer::BodyBuffer;
use crate::body_reader::receive_body;
use crate::sign_in_link::{SignInLink, resolve_link_lifetime};
use crate::{ApiError, PublicUrl, ReadAdmission};

const MAX_FORM_BYTES: usize = 1 << 20;
const MAX_ANONYMOUS_FORM_BYTES: usize = 16 << 10;
/// The decoded size of a form of one-letter fields, as a multiple of its encoded size.
const FORM_EXPANSION_FACTOR: usize = 24;

pub struct ServerSettings {
    /// The default of the `tz` parameter, and the time zone that defines the months of statements.
    pub timezone: TimeZone,
    pub public_url: PublicUrl,
    pub admin_grant: Grant,
    /// Renders the process's metrics for Prometheus.
    pub render_metrics: Box<dyn Fn() -> String + Send + Sync>,
    /// Returns the reason if a component other than the store is not ready.
    pub readiness_check: Box<dyn Fn() -> Option<String> + Send + Sync>,
}

/// The services that handlers call. Clones share their caches, queues and limits.
#[derive(Clone)]
pub struct AppState {
    pub store: Store,
    pub keys: KeyStore,
    pub spend: SpendQueries,
    pub requests: RequestQueries,
    pub request_exporter: RequestExporter,
    pub focus_exporter: FocusExporter,
    pub cache_analyzer: CacheAnalyzer,
    pub rejects: RejectQueries,
    pub dismissals: DismissalStore,
    pub catalogs: CatalogStore,
    pub credits: CreditStore,
    pub balances: BalanceQueries,
    pub holds: HoldStore,
    pub closings: ClosingStore,
    pub statements: StatementStore,
    pub month_closer: MonthCloser,
    pub pipeline: Pipeline,
    pub settings: Arc<ServerSettings>,
    pub read_admission: Arc<ReadAdmission>,
    pub hold_admitter: HoldAdmitter,
    pub(crate) ingest_batcher: IngestBatcher,
    pub(crate) memory_budget: MemoryBudget,
}

impl AppState {
    pub fn new(pipeline: Pipeline, settings: ServerSettings) -> Self {
        let store = pipeline.store();
        Self {
            store: store.clone(),
            keys: KeyStore::new(store),
            spend: SpendQueries::new(store),
            requests: RequestQueries::new(store),
            request_exporter: RequestExporter::new(store),
            focus_exporter: FocusExporter::new(store),
            cache_analyzer: CacheAnalyzer::new(store),
            rejects: RejectQueries::new(store),
            dismissals: DismissalStore::new(store),
            catalogs: CatalogStore::new(store),
            credits: CreditStore::new(store),
            balances: BalanceQueries::new(store),
            holds: HoldStore::new(store),
            closings: ClosingStore::new(store),
            statements: StatementStore::new(store),
            month_closer: MonthCloser::new(store),
            read_admission: Arc::default(),
            hold_admitter: HoldAdmitter::new(store),
            ingest_batcher: IngestBatcher::start(pipeline.clone()),
            pipeline,
            settings: Arc::new(settings),
            memory_budget: MemoryBudget::default(),
        }
    }

    /// Returns the credit and whether it was created. Every hold that this process admits afterwards counts it.
    pub async fn add_credit(&self, credit: NewCredit) -> Result<(Credit, bool), ApiError> {
        // A separate task is not cancelled when the client disconnects, so it always releases the credits lock.
        let app = self.clone();
        let task = tokio::spawn(async move { app.credits.add_credit(&credit, &app.pipeline.catalog()).await });
        let outcome = task.await.map_err(ApiError::internal)??;
        self.hold_admitter.wait_for_refresh().await;
        Ok(outcome)
    }

    /// Continues if the client disconnects, since closing a large month can exceed a proxy's timeout.
    /// Deduplicates first, so that spend and balances agree with the new statements at once.
    pub async fn close_month(&self, month: String, force: bool, limit: Option<u32>) -> Result<CloseReport, ApiError> {
        let app = self.clone();
        let task = tokio::spawn(async move {
            deduplicate_all_requests(&app.store).await?;
            app.month_closer.close_month(&month, &app.settings.timezone, force, limit).await
        });
        Ok(task.await.map_err(ApiError::internal)??)
    }

    /// Creates a link to `account`. The link and its session become invalid when the key of `grant` is revoked.
    pub async fn create_sign_in_link(
        &self,
        grant: &Grant,
        account: &str,
        expires_in_seconds: Option<u32>,
    ) -> Result<SignInLink, ApiError> {
        // A customer could otherwise renew their own access indefinitely.
        grant.scope.require_operator("sign-in links")?;
        if grant.role == Role::Ingest {
            return Err(ApiError::forbidden("this needs a read key, and the key's role is ingest"));
        }
        let lifetime = resolve_link_lifetime(expires_in_seconds)?;
        let NewLink { id, token, expires_at } =
            self.keys.create_link(&grant.restrict_to_account(account)?, lifetime).await?;
        Ok(SignInLink { id, url: self.format_link_url(&token), account: account.into(), expires_at, token })
    }

    pub fn format_link_url(&self, token: &str) -> String {
        self.settings.public_url.join_route(&format!("/sign-in?token={token}"))
    }

    /// Buffers a page's form. Keep the reservation until the handler returns. All requests without a `grant`
    /// share one per-key memory limit.
    pub async fn read_form(
        &self,
        grant: Option<&Grant>,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<(Body, Reservation), ApiError> {
        let limit_bytes = if grant.is_some() { MAX_FORM_BYTES } else { MAX_ANONYMOUS_FORM_BYTES };
        let memory = self.memory_budget.start_reservation(grant.map_or("", Grant::key_hash));
        let BodyBuffer { bytes, mut memory, .. } = receive_body(headers, body, limit_bytes, memory).await?;
        memory.grow(FORM_EXPANSION_FACTOR * bytes.len())?;
        Ok((bytes.into(), memory))
    }
}
