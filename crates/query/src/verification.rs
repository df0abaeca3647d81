//! Verifies the store's consistency: each stored charge against its rate card, and spend query results against the
//! rows.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use meterbook_pricing::Money;
use meterbook_schema::{StoredRow, format_instant};
use meterbook_storage::{
    DayWatermark, ServiceError, Sql, Store, compute_covered_range, group_days, list_day_watermarks,
    list_day_watermarks_in,
};

use crate::rate_cards::RateCardCache;
use crate::selection::Selection;
use crate::spend::{Dimension, SpendQueries, SpendQuery, TokenCounts};

const MAX_DIFFERENCES: usize = 100;
/// A day that receives writes during its comparison is compared up to this many times.
const MAX_ATTEMPTS: usize = 3;

#[derive(Debug, Default)]
pub struct VerificationReport {
    pub line_count: u64,
    /// The cost in each currency, recomputed from tokens and rate cards.
    pub totals: BTreeMap<String, Money>,
    /// The first differences that were found.
    pub differences: Vec<String>,
    pub difference_count: u64,
    /// Days whose charges were checked, but which changed too often for their sums to be compared.
    pub concurrently_modified_days: Vec<String>,
}

impl VerificationReport {
    fn record_difference(&mut self, description: String) {
        self.difference_count += 1;
        if self.differences.len() < MAX_DIFFERENCES {
            self.differences.push(description);
        }
    }

    fn add_comparison(&mut self, Comparison { recomputed, report, .. }: Comparison) {
        self.line_count += report.line_count;
        self.difference_count += report.difference_count - report.differences.len() as u64;
        report.differences.into_iter().for_each(|description| self.record_difference(description));
        for ((_, _, currency), GroupSums { cost, .. }) in recomputed.into_iter().filter(|(key, _)| !key.2.is_empty()) {
            *self.totals.entry(currency).or_default() += cost;
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
struct GroupSums {
    requests: u64,
    tokens: u64,
    cost: Money,
}

/// Keyed by account, model and currency.
type SumsByGroup = BTreeMap<(String, String, String), GroupSums>;

/// The sums of some days as recomputed from rows and as reported by the spend query.
struct Comparison {
    recomputed: SumsByGroup,
    reported: SumsByGroup,
    /// The line count and the differences of these days.
    report: VerificationReport,
}

impl Comparison {
    fn is_consistent(&self) -> bool {
        self.recomputed == self.reported
    }

    fn record_differences(&mut self, date: &str) {
        let Self { recomputed, reported, report } = self;
        let keys = recomputed.keys().chain(reported.keys().filter(|key| !recomputed.contains_key(*key)));
        for key in keys.filter(|key| recomputed.get(*key) != reported.get(*key)) {
            let [rows, spend] = [&*recomputed, &*reported].map(|sums| sums.get(key).copied().unwrap_or_default());
            report.record_difference(format!(
                "{date}, account {:?}, model {:?}: the rows give {} requests, {} tokens and {} {}, but spend answers {} \
                 requests, {} tokens and {}",
                key.0, key.1, rows.requests, rows.tokens, rows.cost, key.2, spend.requests, spend.tokens, spend.cost
            ));
        }
    }
}

/// Recomputes stored charges and compares them with the spend query.
#[derive(Clone)]
pub struct Verifier {
    store: Store,
    rate_cards: RateCardCache,
    spend: SpendQueries,
}

impl Verifier {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), rate_cards: RateCardCache::new(store), spend: SpendQueries::new(store) }
    }

    /// Calls `on_progress` with the number of verified lines after each group of days.
    pub async fn verify_requests(
        &self,
        selection: &Selection,
        mut on_progress: impl FnMut(u64),
    ) -> Result<VerificationReport, ServiceError> {
        let selection = &selection.exclude_pending_duplicates(&self.store).await?;
        let (mut report, days) =
            (VerificationReport::default(), list_day_watermarks_in(&self.store, &selection.period().range_ms()).await?);
        for day_group in group_days(&days, |day| day) {
            // Small days are compared together, and individually only to locate a difference.
            let combined =
                if day_group.len() > 1 { Some(self.compare_days(selection, day_group).await?) } else { None };
            match combined.filter(Comparison::is_consistent) {
                Some(comparison) => report.add_comparison(comparison),
                None => {
                    for day in day_group {
                        self.verify_day(selection, *day, &mut report).await?;
                    }
                }
            }
            on_progress(report.line_count);
        }
        Ok(report)
    }

    async fn verify_day(
        &self,
        selection: &Selection,
        day: DayWatermark,
        report: &mut VerificationReport,
    ) -> Result<(), ServiceError> {
        let date = &format_instant(day.range_ms().start)[..10];
        let fetch_watermark = async || {
            list_day_watermarks(&self.store)
                .await
                .map(|days| days.into_iter().find(|other| other.day_number == day.day_number))
        };
        for attempt in 1..=MAX_ATTEMPTS {
            let initial_watermark = fetch_watermark().await?;
            let mut comparison = self.compare_days(selection, &[day]).await?;
            if comparison.is_consistent() || fetch_watermark().await? == initial_watermark {
                comparison.record_differences(date);
            } else if attempt < MAX_ATTEMPTS {
                continue;
            } else {
                report.concurrently_modified_days.push(date.to_owned());
            }
            report.add_comparison(comparison);
            break;
        }
        Ok(())
    }

    async fn compare_days(&self, selection: &Selection, days: &[DayWatermark]) -> Result<Comparison, ServiceError> {
        let (selection, mut report) =
            (selection.intersect_range(compute_covered_range(days)), VerificationReport::default());
        let recomputed = self.recompute_sums(&selection, &mut report).await?;
        Ok(Comparison { recomputed, reported: self.query_reported_sums(&selection).await?, report })
    }

    async fn recompute_sums(
        &self,
        selection: &Selection,
        report: &mut VerificationReport,
    ) -> Result<SumsByGroup, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT {} FROM requests FINAL WHERE {}",
            StoredRow::build_select_list(),
            selection.build_counted_condition(&mut sql)
        );
        let mut cursor = self.store.stream_row_batches(sql.with_statement(statement))?;
        let (mut sums, mut cards) = (foldhash::HashMap::<_, GroupSums>::default(), foldhash::HashMap::default());
        while let Some(batch) = cursor.next().await? {
            for stored in batch.rows() {
                if let Entry::Vacant(entry) = cards.entry(stored.rate_card) {
                    entry.insert(self.rate_cards.get_rate_card(stored.rate_card).await?);
                }
                let mut row = StoredRow { cost: 0, saved: 0, currency: "", ..stored.clone() };
                cards[&stored.rate_card].iter().for_each(|card| row.apply_rate_card(card));
                if (row.cost, row.saved, row.currency, row.model)
                    != (stored.cost, stored.saved, stored.currency, stored.model)
                {
                    let format_charge = |row: &StoredRow<'_>| {
                        format!(
                            "{} {} (saved {})",
                            Money::from_atto(row.cost),
                            row.currency,
                            Money::from_atto(row.saved)
                        )
                    };
                    report.record_difference(format!(
                        "request {:?} of account {:?}: stored as {}, but its rate card gives {}",
                        row.request_id,
                        row.account,
                        format_charge(&stored),
                        format_charge(&row)
                    ));
                }
                report.line_count += 1;
                let sum =
                    sums.entry((row.account.to_owned(), row.model.to_owned(), row.currency.to_owned())).or_default();
                sum.requests += u64::from(row.line == 0);
                sum.tokens += TokenCounts::from(row.quantities().tokens).total_tokens();
                sum.cost += Money::from_atto(row.cost);
            }
        }
        Ok(sums.into_iter().collect())
    }

    async fn query_reported_sums(&self, selection: &Selection) -> Result<SumsByGroup, ServiceError> {
        let dimensions = [Dimension::Account, Dimension::Model];
        let rows =
            self.spend.query_all_spend_rows(&SpendQuery::new(selection.clone(), dimensions.to_vec(), None)?).await?;
        let sums = rows.into_iter().map(|row| {
            let [account, model] =
                dimensions.each_ref().map(|dimension| row.dimension_value(dimension).unwrap_or_default().to_owned());
            let currency = row.currency.map(|currency| currency.to_string()).unwrap_or_default();
            (
                (account, model, currency),
                GroupSums {
                    requests: row.requests,
                    tokens: row.tokens.total_tokens(),
                    cost: row.cost.unwrap_or_default(),
                },
            )
        });
        Ok(sums.collect())
    }
}
