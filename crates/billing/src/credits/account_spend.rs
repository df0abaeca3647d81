//! What each account has spent in each currency, including requests that have been pruned.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_query::{Dimension, Filter, Period, Selection, SpendQueries, SpendQuery};
use meterbook_schema::MAX_TIMESTAMP_MS;
use meterbook_storage::{ServiceError, Store, StoreError};

use super::amounts::{AccountAmounts, add_amounts};
use super::pruned_spend::{PrunedSpend, fetch_pruned_before_ms, fetch_pruned_spend};

/// Sums spend and counts unpriced requests by account.
#[derive(Clone)]
pub(crate) struct AccountSpendQueries {
    store: Store,
    spend: SpendQueries,
    excludes_pending_duplicates: bool,
}

impl AccountSpendQueries {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), spend: SpendQueries::new(store), excludes_pending_duplicates: false }
    }

    /// Makes every sum exclude the duplicates that deduplication has not marked yet.
    #[must_use]
    pub fn without_pending_duplicates(self) -> Self {
        Self { excludes_pending_duplicates: true, ..self }
    }

    async fn select_requests(&self, selection: Selection) -> Result<Selection, StoreError> {
        if self.excludes_pending_duplicates {
            selection.exclude_pending_duplicates(&self.store).await
        } else {
            Ok(selection)
        }
    }

    /// Sums the stored requests in `range_ms`, without the pruned ones.
    pub async fn sum_spend_during(&self, scope: &Scope, range_ms: Range<i64>) -> Result<AccountAmounts, ServiceError> {
        if range_ms.is_empty() {
            return Ok(AccountAmounts::new());
        }
        let query = SpendQuery::new(
            self.select_requests(Selection::from_range_ms(scope, range_ms)?).await?,
            vec![Dimension::Account],
            None,
        )?;
        let rows = self.spend.query_all_spend_rows(&query).await?;
        let amounts = rows
            .iter()
            .filter_map(|row| Some(((row.dimension_value(&Dimension::Account)?.to_owned(), row.currency?), row.cost?)));
        Ok(amounts.collect())
    }

    /// Sums all requests before `end_ms`, including the pruned ones.
    pub async fn sum_spend_before(&self, scope: &Scope, end_ms: i64) -> Result<AccountAmounts, ServiceError> {
        loop {
            let PrunedSpend { before_ms, mut cost, .. } = fetch_pruned_spend(&self.store, scope).await?;
            add_amounts(&mut cost, self.sum_spend_during(scope, before_ms..end_ms).await?);
            // A concurrent pruning may have deleted requests that the sums did not include yet.
            if fetch_pruned_before_ms(&self.store).await? == before_ms {
                return Ok(cost);
            }
        }
    }

    /// Counts the unpriced requests in `ranges_ms` by the value of `dimension`. No amount includes their cost.
    pub async fn count_unpriced(
        &self,
        scope: &Scope,
        ranges_ms: &[Range<i64>],
        dimension: Dimension,
    ) -> Result<BTreeMap<String, u64>, ServiceError> {
        let mut counts = BTreeMap::new();
        for range in ranges_ms {
            let filter = Filter { unpriced: Some(true), ..Filter::default() };
            let selection = Selection::new(scope.clone(), Period::from_range_ms(range.clone(), TimeZone::UTC), filter)?;
            let selection = self.select_requests(selection).await?;
            for row in
                self.spend.query_all_spend_rows(&SpendQuery::new(selection, vec![dimension.clone()], None)?).await?
            {
                *counts.entry(row.dimension_value(&dimension).unwrap_or_default().to_owned()).or_default() +=
                    row.unpriced_requests;
            }
        }
        Ok(counts)
    }

    /// Counts each account's unpriced requests of all time.
    pub async fn count_unpriced_by_account(&self, scope: &Scope) -> Result<BTreeMap<String, u64>, ServiceError> {
        self.count_unpriced(scope, std::slice::from_ref(&(0..MAX_TIMESTAMP_MS)), Dimension::Account).await
    }
}
