//! Checks that a month is complete before it is closed.

use std::cmp::Reverse;
use std::ops::Range;

use meterbook_auth::Scope;
use meterbook_query::{Dimension, RejectQueries, RejectQuery, Selection, list_active_progress};
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, Sql, Store};

use super::adjustments::{list_changed_ranges, load_snapshot};
use super::blockers::{CloseBlocker, RejectBlocker, UnpricedBlocker};
use super::closing::Closing;
use super::draft::StatementDrafter;
use crate::credits::AccountSpendQueries;

const MAX_NAMED_MODELS: usize = 20;
const MAX_NAMED_REJECTS: u32 = 5;
/// The delay allowed for a partition with lag. A healthy worker always has a few events in flight, but for less time.
const MAX_LAGGING_DELAY_MS: i64 = 5_000;
/// The delay allowed for a partition without lag. After this long without a progress report, its lag is unknown.
const MAX_IDLE_DELAY_MS: i64 = 30_000;

/// Finds the reasons to refuse a closing.
#[derive(Clone)]
pub(super) struct ClosePreconditions {
    store: Store,
    account_spend: AccountSpendQueries,
    rejects: RejectQueries,
    drafter: StatementDrafter,
}

impl ClosePreconditions {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            account_spend: AccountSpendQueries::new(store).without_pending_duplicates(),
            rejects: RejectQueries::new(store),
            drafter: StatementDrafter::new(store),
        }
    }

    /// Returns every reason to refuse `closing` at `now_ms`. `closed` has the published closings.
    pub async fn list_blockers(
        &self,
        closing: &Closing,
        closed: &[Closing],
        now_ms: i64,
    ) -> Result<Vec<CloseBlocker>, ServiceError> {
        let mut blockers = Vec::new();
        if now_ms < closing.to_ms {
            blockers.push(CloseBlocker::Other(format!(
                "it has not ended, and does so at {}",
                format_instant(closing.to_ms)
            )));
        }
        if closing.pruned_before_ms > closing.from_ms {
            blockers.push(CloseBlocker::Other("some of its days have been pruned".into()));
        }
        if self.is_empty_month(closing, closed, now_ms).await? {
            blockers.push(CloseBlocker::Other("it has no requests and nothing to bill".into()));
        }
        blockers.extend(self.find_unpriced_blocker(closing, closed).await?);
        blockers.extend(self.find_reject_blocker(closing.list_billing_ranges(closed)).await?);

        let partitions = list_active_progress(&self.store).await?;
        let delayed = partitions.iter().filter(|partition| {
            let max_delay_ms = if partition.lag > 0 { MAX_LAGGING_DELAY_MS } else { MAX_IDLE_DELAY_MS };
            let ended_ms = if closing.to_ms <= now_ms { closing.to_ms } else { 0 };
            partition.consumed_until_ms < ended_ms.max(now_ms - max_delay_ms)
        });
        if let Some(slowest) = delayed.min_by_key(|partition| partition.consumed_until_ms) {
            blockers.push(CloseBlocker::Other(format!(
                "events may still be waiting in Kafka: partition {} of {:?} is read only up to {}, with a lag of {} \
                 when its worker last reported",
                slowest.partition,
                slowest.topic,
                format_instant(slowest.consumed_until_ms),
                slowest.lag
            )));
        }
        Ok(blockers)
    }

    /// True if there are no requests, adjustments or credits to bill, which suggests the wrong month or store.
    async fn is_empty_month(&self, closing: &Closing, closed: &[Closing], now_ms: i64) -> Result<bool, ServiceError> {
        let mut sql = Sql::default();
        let condition =
            Selection::from_range_ms(&Scope::AllAccounts, closing.range_ms())?.build_counted_condition(&mut sql);
        let any_request =
            sql.with_statement(format!("SELECT toUInt8(1) FROM requests FINAL WHERE {condition} LIMIT 1"));
        if !self.store.fetch_all::<u8>(any_request).await?.is_empty() {
            return Ok(false);
        }
        let start_ms = closing.find_billing_start_ms(closed);
        let snapshot = load_snapshot(&self.store, start_ms..closing.to_ms).await?;
        Ok(list_changed_ranges(&self.store, closed, &snapshot, start_ms..closing.from_ms).await?.is_empty()
            && self.drafter.draft_statements(closing, closed, now_ms).await?.is_empty())
    }

    /// Reports the unpriced requests in the months that `closing` bills or adjusts.
    pub async fn find_unpriced_blocker(
        &self,
        closing: &Closing,
        closed: &[Closing],
    ) -> Result<Option<CloseBlocker>, ServiceError> {
        let range_ms = closing.find_billing_start_ms(closed)..closing.to_ms;
        let counts = self
            .account_spend
            .count_unpriced(&Scope::AllAccounts, &closing.list_billing_ranges(closed), Dimension::Model)
            .await?;
        if counts.is_empty() {
            return Ok(None);
        }
        let (request_count, omitted_model_count) =
            (counts.values().sum(), counts.len().saturating_sub(MAX_NAMED_MODELS));
        let mut models = Vec::from_iter(counts);
        models.sort_by_key(|(_, count)| Reverse(*count));
        models.truncate(MAX_NAMED_MODELS);
        let (from, to) = (format_instant(range_ms.start), format_instant(range_ms.end));
        Ok(Some(CloseBlocker::Unpriced(UnpricedBlocker { request_count, models, omitted_model_count, from, to })))
    }

    /// Reports the unresolved rejects whose events may belong to `ranges_ms`.
    async fn find_reject_blocker(&self, ranges_ms: Vec<Range<i64>>) -> Result<Option<CloseBlocker>, ServiceError> {
        let query = RejectQuery { event_ranges_ms: Some(ranges_ms), ..RejectQuery::default() };
        let counts_by_code = self.rejects.count_rejects_by_code(&query).await?;
        if counts_by_code.is_empty() {
            return Ok(None);
        }
        let newest = self.rejects.list_rejected_request_ids(&query, MAX_NAMED_REJECTS).await?;
        Ok(Some(CloseBlocker::Rejects(RejectBlocker { counts_by_code, newest })))
    }
}
