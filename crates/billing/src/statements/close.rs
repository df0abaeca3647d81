//! Closes a month: copies the billed rows, writes the statements, and then publishes the closing. A crash before the
//! last step leaves the month open.

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_query::Period;
use meterbook_storage::{Lease, ServiceError, Store, StoreError, drop_matching_partitions};
use serde::Serialize;
use utoipa::ToSchema;

use super::billed_rows::copy_billed_rows;
use super::blockers::{CloseBlocker, build_refusal};
use super::closing::{Closing, parse_month};
use super::closing_store::ClosingStore;
use super::draft::StatementDrafter;
use super::pagination::Pagination;
use super::preconditions::ClosePreconditions;
use super::statement::{StatementList, StatementQuery, StatementSummary};
use super::statement_store::StatementStore;
use crate::credits::fetch_pruned_before_ms;

/// The lease that is held while a month is closed, and while requests are pruned.
pub const STATEMENTS_LEASE: &str = "statements";

#[derive(Debug, Serialize, ToSchema)]
pub struct CloseReport {
    pub month: String,
    /// True if the month was already closed, in which case nothing changed.
    pub already_closed: bool,
    /// The blockers that `force` overrode.
    pub overridden: Vec<String>,
    /// The number of statements in the month, regardless of `limit`.
    pub statement_count: u64,
    pub data: Vec<StatementSummary>,
    /// The `cursor` with which `GET /api/v1/statements?month=` continues `data`. Null if `data` is complete.
    pub next_cursor: Option<String>,
}

/// Closes months.
#[derive(Clone)]
pub struct MonthCloser {
    store: Store,
    preconditions: ClosePreconditions,
    closings: ClosingStore,
    drafter: StatementDrafter,
    statements: StatementStore,
}

impl MonthCloser {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            preconditions: ClosePreconditions::new(store),
            closings: ClosingStore::new(store),
            drafter: StatementDrafter::new(store),
            statements: StatementStore::new(store),
        }
    }

    /// Without `force`, it refuses a month that looks incomplete. The result lists at most `limit` statements.
    pub async fn close_month(
        &self,
        month: &str,
        tz: &TimeZone,
        force: bool,
        limit: Option<u32>,
    ) -> Result<CloseReport, ServiceError> {
        let period = parse_month(month, tz)?;
        let (closing, already_closed) = Lease::run_exclusive(&self.store, STATEMENTS_LEASE, async |lease| {
            self.close_under_lease(month, &period, force, lease).await
        })
        .await?;
        let query = StatementQuery { scope: Scope::AllAccounts, month: Some(closing.month.clone()) };
        let StatementList { data, next_cursor } =
            self.statements.list_statements(&query, &Pagination { limit, after_key: None }).await?;
        let count_sql = format!("SELECT count() FROM statements WHERE closing = {}", closing.id);
        let statement_count = self.store.fetch_or_default::<u64>(count_sql).await?;
        Ok(CloseReport {
            month: closing.month,
            already_closed,
            overridden: closing.overridden,
            statement_count,
            data,
            next_cursor,
        })
    }

    /// The reasons for which `month` would be refused now, or `None` if it is closed.
    pub async fn list_close_blockers(
        &self,
        month: &str,
        tz: &TimeZone,
    ) -> Result<Option<Vec<CloseBlocker>>, ServiceError> {
        let (period, closed) = (parse_month(month, tz)?, self.closings.list_closings().await?);
        if closed.iter().any(|closing| closing.month == month) {
            return Ok(None);
        }
        let (closing, now_ms) = self.start_attempt(month, &period, &closed).await?;
        Ok(Some(self.preconditions.list_blockers(&closing, &closed, now_ms).await?))
    }

    /// Returns an unpublished closing of `month`, and the store's current time.
    async fn start_attempt(
        &self,
        month: &str,
        period: &Period,
        closed: &[Closing],
    ) -> Result<(Closing, i64), ServiceError> {
        let closing = Closing::new_attempt(month, period, closed, fetch_pruned_before_ms(&self.store).await?);
        let now_ms = self.store.fetch_now_ms().await?;
        if now_ms < closing.from_ms {
            return Err(ServiceError::invalid_value("month", month, "a month that has begun"));
        }
        Ok((closing, now_ms))
    }

    /// Returns the closing of `month`, and whether it already existed.
    async fn close_under_lease(
        &self,
        month: &str,
        period: &Period,
        force: bool,
        lease: &Lease,
    ) -> Result<(Closing, bool), ServiceError> {
        let closed = self.closings.list_closings().await?;
        if let Some(closing) = closed.iter().find(|closing| closing.month == month) {
            return Ok((closing.clone(), true));
        }
        let (mut closing, now_ms) = self.start_attempt(month, period, &closed).await?;
        let blockers = self.preconditions.list_blockers(&closing, &closed, now_ms).await?;
        if !force && !blockers.is_empty() {
            return Err(build_refusal(month, &blockers));
        }
        closing.overridden = blockers.iter().map(ToString::to_string).collect();

        copy_billed_rows(&self.store, &closing, &closed).await?;
        // An unpriced request may have arrived between the first check and the copy.
        if !force && let Some(blocker) = self.preconditions.find_unpriced_blocker(&closing, &closed).await? {
            return Err(build_refusal(month, &[blocker]));
        }
        self.statements
            .insert_statements(&closing, &self.drafter.draft_statements(&closing, &closed, now_ms).await?)
            .await?;
        let lease_expired =
            || StoreError::Unavailable("the `statements` lease expired while the month was being closed".into());
        if !lease.is_held() {
            return Err(lease_expired().into());
        }
        self.store.insert_rows("closings", std::slice::from_ref(&closing)).await?;
        let published = self.closings.list_closings().await?;
        if !published.iter().any(|other| other.id == closing.id) {
            return Err(lease_expired().into());
        }
        if let Err(error) = self.drop_failed_attempts(&published).await {
            tracing::warn!(%error, "the rows of a failed closing are left for the next one to delete");
        }
        Ok((closing, false))
    }

    /// Deletes the rows of the attempts whose sequence number another closing has taken. Those can never be published.
    async fn drop_failed_attempts(&self, published: &[Closing]) -> Result<(), StoreError> {
        let failed = format!(
            "bitShiftRight(closing, 32) <= {} AND NOT {}",
            published.len(),
            Closing::build_id_condition(published)
        );
        for table in ["billed_rows", "statements"] {
            drop_matching_partitions(&self.store, table, &failed).await?;
        }
        Ok(())
    }
}
