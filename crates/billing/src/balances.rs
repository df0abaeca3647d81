//! Prepaid balances: credits minus spend minus open holds.

use std::collections::BTreeSet;

use meterbook_auth::Scope;
use meterbook_pricing::{Currency, Money};
use meterbook_schema::MAX_TIMESTAMP_MS;
use meterbook_storage::{ServiceError, Store};
use serde::Serialize;
use utoipa::ToSchema;

use crate::credits::{AccountAmounts, AccountCurrency, AccountSpendQueries, CreditStore, add_amounts};
use crate::holds::HoldStore;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Balance {
    pub account: String,
    #[schema(value_type = String)]
    pub currency: Currency,
    /// Top-ups and adjustments.
    #[schema(value_type = String)]
    pub credits: Money,
    /// All-time spend, unrounded.
    #[schema(value_type = String)]
    pub spend: Money,
    #[schema(value_type = String)]
    pub held: Money,
    #[schema(value_type = String)]
    pub balance: Money,
    /// The account's unpriced requests, whose cost is in neither `spend` nor `balance`.
    pub unpriced_requests: u64,
}

/// Computes prepaid balances.
#[derive(Clone)]
pub struct BalanceQueries {
    account_spend: AccountSpendQueries,
    credits: CreditStore,
    holds: HoldStore,
}

impl BalanceQueries {
    pub fn new(store: &Store) -> Self {
        Self {
            account_spend: AccountSpendQueries::new(store),
            credits: CreditStore::new(store),
            holds: HoldStore::new(store),
        }
    }

    /// Makes balances exclude the duplicates that deduplication has not marked yet.
    #[must_use]
    pub fn without_pending_duplicates(self) -> Self {
        Self { account_spend: self.account_spend.without_pending_duplicates(), ..self }
    }

    /// Returns the balances of each account that has ever had credits: one for each currency of its credits, then one
    /// for each other currency of its spend. Writes nothing.
    pub async fn list_balances(&self, scope: &Scope) -> Result<Vec<Balance>, ServiceError> {
        let credited = self.credits.sum_credits(scope).await?;
        if credited.is_empty() {
            return Ok(Vec::new());
        }
        // Holds are read first, so that a concurrently settled request is never missing from both `held` and `spent`.
        let mut held = AccountAmounts::new();
        add_amounts(
            &mut held,
            self.holds.list_open_holds(scope).await?.iter().map(|hold| (hold.account_currency(), hold.amount)),
        );
        let spent = self.account_spend.sum_spend_before(scope, MAX_TIMESTAMP_MS).await?;
        let unpriced_counts = self.account_spend.count_unpriced_by_account(scope).await?;
        let balances = add_uncredited_currencies(credited, &spent).into_iter().map(|(key, credits)| {
            let [spend, held] = [&spent, &held].map(|amounts| amounts.get(&key).copied().unwrap_or_default());
            let unpriced_requests = unpriced_counts.get(&key.0).copied().unwrap_or_default();
            Balance {
                account: key.0,
                currency: key.1,
                credits,
                spend,
                held,
                balance: credits - spend - held,
                unpriced_requests,
            }
        });
        Ok(balances.collect())
    }
}

/// Adds zero credits for each currency in which a credited account has only spend, so that no spend is hidden.
fn add_uncredited_currencies(credited: AccountAmounts, spent: &AccountAmounts) -> Vec<(AccountCurrency, Money)> {
    let accounts: BTreeSet<&String> = credited.keys().map(|(account, _)| account).collect();
    let uncredited = spent.keys().filter(|key| accounts.contains(&key.0) && !credited.contains_key(*key));
    let uncredited: Vec<_> = uncredited.map(|key| (key.clone(), Money::ZERO)).collect();
    let mut rows: Vec<_> = credited.into_iter().chain(uncredited).collect();
    // The sort is stable, so an account's credited currencies stay first.
    rows.sort_by(|((left, _), _), ((right, _), _)| left.cmp(right));
    rows
}
