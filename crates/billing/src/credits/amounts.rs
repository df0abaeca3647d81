//! Sums of money by account and currency.

use std::collections::BTreeMap;

use meterbook_pricing::{Currency, Money};
use meterbook_storage::{Sql, Store, StoreError};

/// An account and a currency.
pub(crate) type AccountCurrency = (String, Currency);
pub(crate) type AccountAmounts = BTreeMap<AccountCurrency, Money>;

pub(crate) fn add_amounts(sums: &mut AccountAmounts, amounts: impl IntoIterator<Item = (AccountCurrency, Money)>) {
    amounts.into_iter().for_each(|(key, amount)| *sums.entry(key).or_default() += amount);
}

/// Runs `sql`, which selects an account, a currency and an amount. Skips rows without a valid currency.
pub(crate) async fn fetch_amounts(store: &Store, sql: Sql) -> Result<AccountAmounts, StoreError> {
    let rows = store.fetch_all::<(String, String, i128)>(sql).await?;
    let parse_row = |(account, currency, atto): (String, String, i128)| {
        Some(((account, currency.parse().ok()?), Money::from_atto(atto)))
    };
    Ok(rows.into_iter().filter_map(parse_row).collect())
}
