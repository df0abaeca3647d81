//! Stores credit entries. An id permanently identifies one entry, so adding an entry is idempotent.

use std::collections::BTreeSet;

use meterbook_auth::Scope;
use meterbook_pricing::{Catalog, Currency};
use meterbook_schema::{MAX_TIMESTAMP_MS, get_now_ms};
use meterbook_storage::{Lease, ServiceError, Sql, Store, StoreError};

use super::account_spend::AccountSpendQueries;
use super::amounts::{AccountAmounts, fetch_amounts};
use super::credit::{Credit, CreditRow, NewCredit};
use super::warning::CreditWarning;

/// Serializes the writers of one process, so that they do not poll the lease.
static WRITE_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Adds and lists top-ups and manual adjustments.
#[derive(Clone)]
pub struct CreditStore {
    store: Store,
    account_spend: AccountSpendQueries,
}

impl CreditStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), account_spend: AccountSpendQueries::new(store) }
    }

    /// Fails as [`Self::add_credit`] would, and writes nothing. A repeat of a stored entry has no warning.
    pub async fn check_credit(
        &self,
        new: &NewCredit,
        catalog: &Catalog,
    ) -> Result<Option<CreditWarning>, ServiceError> {
        let row = self.validate_credit(new, catalog).await?;
        if self.find_repeated_credit(new, &row).await?.is_some() {
            return Ok(None);
        }
        let credit = row.into_credit()?;
        self.find_credit_warning(&credit.account, credit.currency, catalog).await
    }

    /// Returns the entry, and whether it is new.
    pub async fn add_credit(&self, new: &NewCredit, catalog: &Catalog) -> Result<(Credit, bool), ServiceError> {
        let row = self.validate_credit(new, catalog).await?;
        let _guard = WRITE_LOCK.lock().await;
        Lease::run_exclusive(&self.store, "credits", async |lease| {
            if let Some(credit) = self.find_repeated_credit(new, &row).await? {
                return Ok((credit, false));
            }
            if !lease.is_held() {
                return Err(
                    StoreError::Unavailable("the `credits` lease expired before the entry was written".into()).into()
                );
            }
            self.store.insert_rows("credits", std::slice::from_ref(&row)).await?;
            Ok((row.into_credit()?, true))
        })
        .await
    }

    async fn validate_credit(&self, new: &NewCredit, catalog: &Catalog) -> Result<CreditRow, ServiceError> {
        let row = new.to_row(self.store.fetch_now_ms().await?)?;
        self.check_currency(&row.currency, catalog).await?;
        Ok(row)
    }

    /// Returns the stored entry with the id of `row`, or a conflict if its content differs.
    async fn find_repeated_credit(&self, new: &NewCredit, row: &CreditRow) -> Result<Option<Credit>, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!("SELECT * FROM credits FINAL WHERE id = {}", sql.bind_string(&row.id));
        let Some(stored) = self.store.fetch_optional::<CreditRow>(sql.with_statement(statement)).await? else {
            return Ok(None);
        };
        let timestamp_ms = if new.timestamp.is_some() { row.timestamp_ms } else { stored.timestamp_ms };
        let is_repeat = stored == CreditRow { timestamp_ms, ..row.clone() };
        match stored.into_credit()? {
            credit if is_repeat => Ok(Some(credit)),
            Credit { id, account, amount, currency, timestamp, .. } => Err(ServiceError::Conflict(format!(
                "the `id` {id:?} was used with other content: {amount} {currency} for {account:?} at {timestamp}. \
                 Use a unique `id` for a new entry"
            ))),
        }
    }

    /// Rejects a currency that nothing is billed in, because such credits could never be spent.
    async fn check_currency(&self, currency: &str, catalog: &Catalog) -> Result<(), ServiceError> {
        let mut known: Vec<String> = catalog.list_currencies().iter().map(Currency::to_string).collect();
        if !known.iter().any(|other| other == currency) {
            let sql = "SELECT DISTINCT JSONExtractString(card, 'currency') AS currency FROM rate_cards \
                        UNION DISTINCT SELECT currency FROM credits";
            known.extend(self.store.fetch_all::<String>(sql).await?);
        }
        if known.iter().any(|other| other == currency) {
            return Ok(());
        }
        known.sort_unstable();
        known.dedup();
        let expected = format!("a currency that the price catalog bills in: {}", known.join(", "));
        Err(ServiceError::invalid_value("currency", currency, &expected))
    }

    /// Returns the entries, newest first.
    pub async fn list_credits(&self, scope: &Scope) -> Result<Vec<Credit>, StoreError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT * FROM credits FINAL WHERE {} ORDER BY timestamp_ms DESC, id",
            scope.build_account_condition(&mut sql)
        );
        self.store
            .fetch_all::<CreditRow>(sql.with_statement(statement))
            .await?
            .into_iter()
            .map(CreditRow::into_credit)
            .collect()
    }

    pub(crate) async fn sum_credits(&self, scope: &Scope) -> Result<AccountAmounts, StoreError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT account, currency, sum(amount) FROM credits FINAL WHERE {} GROUP BY account, currency",
            scope.build_account_condition(&mut sql)
        );
        fetch_amounts(&self.store, sql.with_statement(statement)).await
    }

    /// An account is billed in the currencies of its spend, and in the currency of its price list if that has only one.
    /// If neither has a currency, it is billed in those of its credits.
    async fn find_credit_warning(
        &self,
        account: &str,
        currency: Currency,
        catalog: &Catalog,
    ) -> Result<Option<CreditWarning>, ServiceError> {
        let scope = Scope::Account(account.to_owned());
        let collect_currencies =
            |amounts: AccountAmounts| amounts.into_keys().map(|(_, currency)| currency).collect::<BTreeSet<_>>();
        let mut expected = collect_currencies(self.account_spend.sum_spend_before(&scope, MAX_TIMESTAMP_MS).await?);
        let credited = collect_currencies(self.sum_credits(&scope).await?);
        if expected.is_empty() && credited.is_empty() && !self.has_requests(account).await? {
            return Ok(Some(CreditWarning::UnknownAccount { account: account.to_owned() }));
        }
        let listed: BTreeSet<Currency> =
            catalog.list_prices(Some(account), get_now_ms()).iter().map(|prices| prices.card.currency).collect();
        if listed.len() == 1 {
            expected.extend(listed);
        } else if expected.is_empty() {
            expected = credited;
        }
        let is_unexpected = !expected.is_empty() && !expected.contains(&currency);
        Ok(is_unexpected.then(|| CreditWarning::UnexpectedCurrency { account: account.to_owned(), currency, expected }))
    }

    /// Includes unpriced requests, which have no spend.
    async fn has_requests(&self, account: &str) -> Result<bool, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!("SELECT 1 FROM requests WHERE account = {} LIMIT 1", sql.bind_string(account));
        Ok(!self.store.fetch_all::<u8>(sql.with_statement(statement)).await?.is_empty())
    }
}
