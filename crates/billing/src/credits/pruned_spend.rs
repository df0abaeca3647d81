//! The sums that replace pruned requests in balances and opening balances.

use clickhouse::Row;
use meterbook_auth::Scope;
use meterbook_storage::{Sql, Store, StoreError};
use serde::Serialize;

use super::amounts::{AccountAmounts, fetch_amounts};

/// The spend before `before_ms`.
#[derive(Default)]
pub(crate) struct PrunedSpend {
    pub before_ms: i64,
    pub cost: AccountAmounts,
    /// The part of `cost` that is on no statement.
    pub unclosed: AccountAmounts,
}

#[derive(Default, Row, Serialize)]
struct PrunedSpendRow {
    before_ms: i64,
    account: String,
    currency: String,
    cost: i128,
    unclosed: i128,
}

/// Adds the spend between the previous pruning and `spend.before_ms`. It is one insert, so no balance changes meanwhile.
pub(crate) async fn save_pruned_spend(store: &Store, spend: PrunedSpend) -> Result<(), StoreError> {
    let PrunedSpend { before_ms, cost, unclosed } = spend;
    let rows = cost.into_iter().map(|(key, cost)| PrunedSpendRow {
        before_ms,
        cost: cost.atto(),
        unclosed: unclosed.get(&key).copied().unwrap_or_default().atto(),
        currency: key.1.to_string(),
        account: key.0,
    });
    // A row with no currency records a pruning that deleted no spend.
    let marker = PrunedSpendRow { before_ms, ..PrunedSpendRow::default() };
    store.insert_rows("pruned_spend", &rows.chain([marker]).collect::<Vec<_>>()).await
}

/// Returns the end of the time range that the sums cover, or 0 if nothing has been pruned.
pub(crate) async fn fetch_pruned_before_ms(store: &Store) -> Result<i64, StoreError> {
    store.fetch_or_default("SELECT max(before_ms) FROM pruned_spend").await
}

pub(crate) async fn fetch_pruned_spend(store: &Store, scope: &Scope) -> Result<PrunedSpend, StoreError> {
    let before_ms = fetch_pruned_before_ms(store).await?;
    if before_ms == 0 {
        return Ok(PrunedSpend::default());
    }
    let sum_column = |column: &str| {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT account, currency, sum({column}) FROM pruned_spend FINAL \
             WHERE before_ms <= {before_ms} AND {} GROUP BY account, currency",
            scope.build_account_condition(&mut sql)
        );
        fetch_amounts(store, sql.with_statement(statement))
    };
    Ok(PrunedSpend { before_ms, cost: sum_column("cost").await?, unclosed: sum_column("unclosed").await? })
}
