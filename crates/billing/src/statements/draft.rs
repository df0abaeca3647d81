//! Builds the statements of a closing from its billed rows.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_pricing::{ChargeItem, ItemKind, Money};
use meterbook_query::{Dimension, Period, RateCardCache, RateCardTotals};
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, Sql, Store};
use sha2::{Digest, Sha256};

use super::adjustments::sum_spend_in_open_months;
use super::closing::Closing;
use super::rounding::{allocate_rounded_total, round_to_minor_unit};
use super::statement::{Statement, StatementLine, StatementSummary};
use super::statement_store::StatementStore;
use crate::credits::{
    AccountAmounts, AccountCurrency, AccountSpendQueries, Credit, CreditKind, CreditStore, add_amounts, fetch_amounts,
    fetch_pruned_spend,
};

/// Accumulates the statement of one account and currency.
#[derive(Default)]
struct StatementBuilder {
    /// Keyed by whether it is an adjustment, month, model and kind, so the month's own lines come first.
    lines: BTreeMap<(bool, String, String, ItemKind), StatementLine>,
    request_count: u64,
    unpriced_requests: u64,
    credits: Vec<Credit>,
}

impl StatementBuilder {
    fn add_item(&mut self, month: &str, is_adjustment: bool, sums: &RateCardTotals, item: &ChargeItem) {
        let key = (is_adjustment, month.to_owned(), sums.model.clone(), item.kind);
        let line = self.lines.entry(key).or_insert_with(|| StatementLine {
            month: month.to_owned(),
            adjustment: is_adjustment,
            model: sums.model.clone(),
            bucket: item.kind,
            quantity: 0,
            rate: Some(item.rate.normalize()),
            discount: Money::ZERO,
            exact_amount: Money::ZERO,
            amount: Money::ZERO,
        });
        let apply_sign = |amount: Money| if sums.is_reversal { -amount } else { amount };
        let quantity = i64::try_from(item.quantity).unwrap_or(i64::MAX);
        line.quantity += if sums.is_reversal { -quantity } else { quantity };
        line.rate = line.rate.filter(|rate| *rate == item.rate);
        line.discount += apply_sign(item.list_cost - item.cost);
        line.exact_amount += apply_sign(item.cost);
    }

    fn into_statement(
        self,
        (account, currency): AccountCurrency,
        closing: &Closing,
        opening_balance: Money,
        now_ms: i64,
    ) -> Statement {
        let is_nonzero = |line: &StatementLine| line.quantity != 0 || line.exact_amount != Money::ZERO;
        let mut lines: Vec<StatementLine> = self.lines.into_values().filter(is_nonzero).collect();
        let exact: Vec<Money> = lines.iter().map(|line| line.exact_amount).collect();
        lines.iter_mut().zip(allocate_rounded_total(&exact, currency)).for_each(|(line, amount)| line.amount = amount);
        let exact_total: Money = exact.into_iter().sum();
        let total = round_to_minor_unit(exact_total, currency);
        let [top_ups, credit_adjustments] = [CreditKind::TopUp, CreditKind::Adjustment]
            .map(|kind| self.credits.iter().filter(|credit| credit.kind == kind).map(|credit| credit.amount).sum());
        let period = Period::from_range_ms(closing.range_ms(), TimeZone::get(&closing.tz).unwrap_or(TimeZone::UTC));
        let summary = StatementSummary {
            id: format!("{}-{currency}-{}", closing.month, hex::encode(&Sha256::digest(&account)[..8])),
            month: closing.month.clone(),
            account,
            currency,
            from: period.format_local_time(period.from().timestamp()),
            to: period.format_local_time(period.to().timestamp()),
            tz: closing.tz.clone(),
            closed_at: format_instant(now_ms),
            requests: self.request_count,
            unpriced_requests: Some(self.unpriced_requests),
            exact_total,
            total,
            opening_balance,
            top_ups,
            credit_adjustments,
            closing_balance: opening_balance + top_ups + credit_adjustments - total,
        };
        Statement { summary, lines, credits: self.credits }
    }
}

/// Builds a closing's statements from its billed rows.
#[derive(Clone)]
pub(super) struct StatementDrafter {
    store: Store,
    account_spend: AccountSpendQueries,
    credits: CreditStore,
    rate_cards: RateCardCache,
    statements: StatementStore,
}

impl StatementDrafter {
    pub fn new(store: &Store) -> Self {
        Self {
            store: store.clone(),
            account_spend: AccountSpendQueries::new(store).without_pending_duplicates(),
            credits: CreditStore::new(store),
            rate_cards: RateCardCache::new(store),
            statements: StatementStore::new(store),
        }
    }

    /// Returns a statement for each account and currency that has charges, new credits or a nonzero prepaid balance.
    pub async fn draft_statements(
        &self,
        closing: &Closing,
        closed: &[Closing],
        now_ms: i64,
    ) -> Result<Vec<Statement>, ServiceError> {
        let months: BTreeMap<i64, &str> =
            closed.iter().chain([closing]).map(|other| (other.from_ms, other.month.as_str())).collect();
        let mut drafts: BTreeMap<AccountCurrency, StatementBuilder> = BTreeMap::new();
        let rows = format!("billed_rows WHERE closing = {}", closing.id);
        let mut cursor =
            self.store.stream_rows::<RateCardTotals>(RateCardTotals::build_query(&rows, months.keys().copied()))?;
        while let Some(sums) = cursor.next().await? {
            let Some(card) = self.rate_cards.get_rate_card(sums.rate_card).await? else { continue };
            let draft = drafts.entry((sums.account.clone(), card.currency)).or_default();
            let is_adjustment = sums.start_ms != closing.from_ms;
            draft.request_count += if is_adjustment { 0 } else { sums.requests };
            sums.itemize_charges(&card)
                .iter()
                .for_each(|item| draft.add_item(months[&sums.start_ms], is_adjustment, &sums, item));
        }

        let mut opening_balances = self.sum_earlier_charges(closing, closed).await?;
        opening_balances.values_mut().for_each(|charged| *charged = -*charged);
        let (reported_ids, mut prepaid) = (self.statements.list_reported_credit_ids(closed).await?, BTreeSet::new());
        for credit in self.credits.list_credits(&Scope::AllAccounts).await?.into_iter().rev() {
            let (key, timestamp_ms) = ((credit.account.clone(), credit.currency), credit.timestamp_ms);
            if timestamp_ms >= closing.to_ms {
                continue;
            }
            prepaid.insert(key.clone());
            // A credit that is backdated into a closed month goes on this statement, like a late event.
            let is_due = closed.iter().chain([closing]).any(|month| month.range_ms().contains(&timestamp_ms));
            if is_due && !reported_ids.contains(&credit.id) {
                drafts.entry(key).or_default().credits.push(credit);
            } else {
                *opening_balances.entry(key).or_default() += credit.amount;
            }
        }
        for key in
            prepaid.into_iter().filter(|key| opening_balances.get(key).is_some_and(|balance| *balance != Money::ZERO))
        {
            drafts.entry(key).or_default();
        }
        let unpriced_counts = self
            .account_spend
            .count_unpriced(&Scope::AllAccounts, &closing.list_billing_ranges(closed), Dimension::Account)
            .await?;
        let statements = drafts.into_iter().map(|(key, mut draft)| {
            draft.unpriced_requests = unpriced_counts.get(&key.0).copied().unwrap_or_default();
            let opening_balance = opening_balances.get(&key).copied().unwrap_or_default();
            draft.into_statement(key, closing, opening_balance, now_ms)
        });
        Ok(statements.collect())
    }

    /// The totals of earlier months' statements, and the spend of earlier months that were never closed.
    async fn sum_earlier_charges(&self, closing: &Closing, closed: &[Closing]) -> Result<AccountAmounts, ServiceError> {
        let pruned = fetch_pruned_spend(&self.store, &Scope::AllAccounts).await?;
        let mut charged =
            sum_spend_in_open_months(&self.store, &Scope::AllAccounts, closed, pruned.before_ms..closing.from_ms)
                .await?;
        add_amounts(&mut charged, pruned.unclosed);
        charged.iter_mut().for_each(|((_, currency), amount)| *amount = round_to_minor_unit(*amount, *currency));
        let earlier: Vec<Closing> = closed.iter().filter(|other| other.month < closing.month).cloned().collect();
        let totals = Sql::new(format!(
            "SELECT account, JSONExtractString(summary, 'currency') AS currency, \
             sum(toDecimal128(JSONExtractString(summary, 'total'), 18)) FROM statements WHERE {} GROUP BY account, currency",
            Closing::build_id_condition(&earlier)
        ));
        add_amounts(&mut charged, fetch_amounts(&self.store, totals).await?);
        Ok(charged)
    }
}
