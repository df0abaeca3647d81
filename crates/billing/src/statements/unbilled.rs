//! Spend that is on no statement yet: open months, adjustments to closed months, and unpriced requests.

use std::collections::BTreeSet;

use meterbook_auth::Scope;
use meterbook_pricing::{Currency, Money};
use meterbook_schema::MAX_TIMESTAMP_MS;
use meterbook_storage::{ServiceError, Store};
use serde::Serialize;
use utoipa::ToSchema;

use super::adjustments::{AdjustmentSums, sum_adjustments, sum_spend_in_open_months};
use super::closing_store::ClosingStore;
use super::pagination::Pagination;
use crate::credits::AccountSpendQueries;

/// The unrounded unbilled spend of one account and currency.
#[derive(Debug, Serialize, ToSchema)]
pub struct UnbilledSpend {
    pub account: String,
    #[schema(value_type = String)]
    pub currency: Currency,
    /// Spend in months that are not closed.
    #[schema(value_type = String)]
    pub open_months: Money,
    /// Changes to closed months, which the next statement will carry.
    #[schema(value_type = String)]
    pub adjustments: Money,
    /// Changes to requests that are now unpriced. No statement carries them until those requests have a price.
    #[schema(value_type = String)]
    pub deferred_adjustments: Money,
    /// The sum of the three amounts.
    #[schema(value_type = String)]
    pub total: Money,
    /// The account's unpriced requests, whose cost is in no amount.
    pub unpriced_requests: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UnpricedAccount {
    pub account: String,
    pub unpriced_requests: u64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct UnbilledList {
    /// A row for each account and currency.
    pub data: Vec<UnbilledSpend>,
    /// The accounts with unpriced requests. Those have no currency, so an account may be here and not in `data`.
    pub unpriced: Vec<UnpricedAccount>,
    /// The `cursor` of the next page. Null on the last page.
    pub next_cursor: Option<String>,
}

/// Lists the spend that is on no statement yet. `total` and the unrounded totals of all statements add up to the exact
/// spend. `pagination` counts accounts.
pub async fn list_unbilled(
    store: &Store,
    scope: &Scope,
    pagination: &Pagination,
) -> Result<UnbilledList, ServiceError> {
    let closed = &ClosingStore::new(store).list_closings().await?;
    let AdjustmentSums { billable, deferred } = sum_adjustments(store, scope, closed, 0..MAX_TIMESTAMP_MS).await?;
    let open = sum_spend_in_open_months(store, scope, closed, 0..MAX_TIMESTAMP_MS).await?;
    let unpriced_counts =
        AccountSpendQueries::new(store).without_pending_duplicates().count_unpriced_by_account(scope).await?;

    let sums = [&open, &billable, &deferred];
    let nonzero_sums = sums.into_iter().flatten().filter(|(_, amount)| **amount != Money::ZERO);
    let keys: BTreeSet<_> = nonzero_sums.map(|(key, _)| key).collect();
    let all_accounts: BTreeSet<&String> = keys.iter().map(|key| &key.0).chain(unpriced_counts.keys()).collect();
    let mut accounts: Vec<&String> =
        all_accounts.into_iter().filter(|account| Some(*account) > pagination.after_key.as_ref()).collect();
    let next_cursor = pagination.truncate_rows(&mut accounts, |account| (*account).clone());

    let data = keys.into_iter().filter(|key| accounts.binary_search(&&key.0).is_ok()).map(|key| {
        let [open_months, adjustments, deferred_adjustments] =
            sums.map(|amounts| amounts.get(key).copied().unwrap_or_default());
        UnbilledSpend {
            account: key.0.clone(),
            currency: key.1,
            open_months,
            adjustments,
            deferred_adjustments,
            total: open_months + adjustments + deferred_adjustments,
            unpriced_requests: unpriced_counts.get(&key.0).copied().unwrap_or_default(),
        }
    });
    let unpriced = accounts.iter().filter_map(|&account| {
        Some(UnpricedAccount { account: account.clone(), unpriced_requests: *unpriced_counts.get(account)? })
    });
    Ok(UnbilledList { data: data.collect(), unpriced: unpriced.collect(), next_cursor })
}
