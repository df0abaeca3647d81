//! The billing steps of pruning: refuses to delete unbilled spend, and stores the sums that balances need.

use meterbook_auth::Scope;
use meterbook_pricing::Money;
use meterbook_query::Dimension;
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, Store};

use super::adjustments::{AdjustmentSums, sum_adjustments, sum_spend_in_open_months};
use super::closing::Closing;
use super::closing_store::ClosingStore;
use crate::credits::{AccountAmounts, AccountSpendQueries, PrunedSpend, fetch_pruned_before_ms, save_pruned_spend};

/// Fails if a later closing would bill anything before `end_ms`, even unpriced requests or changes that add up to zero.
pub async fn require_billed_before(store: &Store, end_ms: i64) -> Result<(), ServiceError> {
    let (scope, closed) = (&Scope::AllAccounts, ClosingStore::new(store).list_closings().await?);
    let Some(start_ms) = Closing::find_earliest_start_ms(&closed) else { return Ok(()) };
    let AdjustmentSums { billable, deferred } = sum_adjustments(store, scope, &closed, start_ms..end_ms).await?;
    let mut open = sum_spend_in_open_months(store, scope, &closed, start_ms..end_ms).await?;
    open.retain(|_, spend| *spend != Money::ZERO);
    let retained_ms = start_ms.max(fetch_pruned_before_ms(store).await?).min(end_ms)..end_ms;
    let unpriced = AccountSpendQueries::new(store)
        .without_pending_duplicates()
        .count_unpriced(scope, &[retained_ms], Dimension::Account)
        .await?;
    if let Some(account) = unpriced.keys().next() {
        return Err(ServiceError::Conflict(format!(
            "account {account:?} has unpriced requests before {} that are on no statement yet; price and bill them, \
                 void them, or prune less",
            format_instant(end_ms)
        )));
    }
    let Some((account, _)) = [billable, deferred, open].into_iter().flat_map(AccountAmounts::into_keys).next() else {
        return Ok(());
    };
    Err(ServiceError::Conflict(format!(
        "account {account:?} has spend or changes before {} that are on no statement yet; close the months that \
             bill them, or prune less",
        format_instant(end_ms)
    )))
}

/// Replaces the requests before `before_ms` in every balance by their sums. No such request may change any more.
pub async fn summarize_spend_before(store: &Store, before_ms: i64) -> Result<(), ServiceError> {
    let (scope, range_ms) = (&Scope::AllAccounts, fetch_pruned_before_ms(store).await?..before_ms);
    if range_ms.is_empty() {
        return Ok(());
    }
    let unclosed =
        sum_spend_in_open_months(store, scope, &ClosingStore::new(store).list_closings().await?, range_ms.clone())
            .await?;
    let cost = AccountSpendQueries::new(store).without_pending_duplicates().sum_spend_during(scope, range_ms).await?;
    Ok(save_pruned_spend(store, PrunedSpend { before_ms, cost, unclosed }).await?)
}
