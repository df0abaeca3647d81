//! Narrows the search for the most expensive requests. Each rollup row stores the costs of its most expensive lines, so
//! most raw rows need not be read.

use std::collections::BTreeSet;

use meterbook_storage::{ServiceError, Sql, Store, format_integer_array};

use super::cursor::format_money_literal;
use crate::rollups::{RollupLevel, is_coverage_valid, load_rollup_coverage};
use crate::selection::Selection;

/// With more candidates than this, listing them in the statement costs more than it saves.
const MAX_CANDIDATES: usize = 20_000;
const MAX_ACCOUNT_BYTES: usize = 100_000;

/// A minimum cost and the quarter hours that can contain the most expensive lines.
pub(super) struct TopCostBounds {
    min_cost: i128,
    /// The start of a quarter hour in Unix seconds, and a 1-based index into `accounts`.
    candidates: Vec<(u32, u32)>,
    accounts: Vec<String>,
    /// The starts, in Unix seconds, of the hours that no rollup covers.
    raw_hours: Vec<i64>,
}

impl TopCostBounds {
    /// A condition on `requests` that every row of the page meets.
    pub fn build_condition(&self, sql: &mut Sql) -> String {
        let candidates_query = format!(
            "SELECT toStartOfHour(toDateTime(quarter, 'UTC') AS start), {}[account], start \
             FROM (SELECT 1) ARRAY JOIN {} AS quarter, {} AS account",
            sql.bind_strings(&self.accounts),
            format_integer_array(self.candidates.iter().map(|candidate| candidate.0)),
            format_integer_array(self.candidates.iter().map(|candidate| candidate.1))
        );
        format!(
            "cost >= {} AND ((toStartOfHour(timestamp), account, toStartOfFifteenMinutes(timestamp)) \
             IN ({candidates_query}) \
             OR toStartOfHour(timestamp) IN {})",
            format_money_literal(self.min_cost),
            format_integer_array(self.raw_hours.iter().copied().chain([0]))
        )
    }

    /// Finds bounds for the `row_count` most expensive lines that cost at most `max_cost`. Returns `None` if rollups
    /// cannot narrow the search.
    pub async fn load(
        store: &Store,
        selection: &Selection,
        max_cost: Option<i128>,
        row_count: usize,
    ) -> Result<Option<Self>, ServiceError> {
        if !selection.filter().is_covered_by_rollups() {
            return Ok(None);
        }
        let range_ms = selection.period().range_ms();
        let coverage = load_rollup_coverage(store, range_ms.clone()).await?;
        let (daily_plan, quarter_hour_plan) = (
            coverage.plan_read(selection, &[], RollupLevel::Days),
            coverage.plan_read(selection, &[], RollupLevel::QuarterHours),
        );

        // If `row_count` rollup rows each have a line of at least some cost, no cheaper line is on the page.
        let mut sql = Sql::default();
        let Some(daily_condition) = daily_plan.build_rollups_condition(selection, &mut sql) else { return Ok(None) };
        let cost_condition = max_cost.map_or("1".into(), |cost| format!("top_cost < {}", format_money_literal(cost)));
        let min_cost_query = format!(
            "SELECT top_cost FROM rollups WHERE {daily_condition} AND {cost_condition} \
             ORDER BY top_cost DESC LIMIT 1 OFFSET {}",
            row_count - 1
        );
        let Some(min_cost) = store.fetch_optional::<i128>(sql.clone().with_statement(min_cost_query)).await? else {
            return Ok(None);
        };

        let Some(quarter_hour_condition) = quarter_hour_plan.build_rollups_condition(selection, &mut sql) else {
            return Ok(None);
        };
        // `reach` is the highest cost that a rollup row can contribute to this page. If its stored costs all exceed
        // `max_cost`, its other lines can cost anything up to `max_cost`.
        let (highest_cost, is_exact) = match max_cost.map(format_money_literal) {
            Some(max_cost) => (
                format!(
                    "arrayFirst(one -> one <= {max_cost}, \
                     arrayConcat([top_cost], next_costs, [if(lines > 1 + length(next_costs), {max_cost}, {})]))",
                    format_money_literal(-1)
                ),
                format!("reach < {max_cost}"),
            ),
            None => ("top_cost".into(), "1".into()),
        };
        let min_cost_literal = format_money_literal(min_cost);
        let quarter_hours_query = format!(
            "SELECT CAST(account, 'String'), toUInt32(start), {highest_cost} AS reach, toBool({is_exact}) FROM rollups \
             PREWHERE top_cost >= {min_cost_literal} AND reach >= {min_cost_literal} WHERE {quarter_hour_condition} \
             AND indexHint(account IN (SELECT account FROM rollups WHERE {daily_condition} \
               AND top_cost >= {min_cost_literal})) \
             ORDER BY reach DESC LIMIT {MAX_CANDIDATES}"
        );
        let quarter_hours: Vec<(String, u32, i128, bool)> =
            store.fetch_all(sql.with_statement(quarter_hours_query)).await?;

        // There are more quarter hours than days, so the same reasoning yields a higher minimum.
        let min_cost =
            quarter_hours.iter().filter(|quarter| quarter.3).nth(row_count - 1).map_or(min_cost, |quarter| quarter.2);
        let is_truncated =
            quarter_hours.len() == MAX_CANDIDATES && quarter_hours.last().is_some_and(|last| last.2 >= min_cost);
        let expensive = quarter_hours.into_iter().filter(|quarter| quarter.2 >= min_cost);
        let mut bounds = Self {
            min_cost,
            candidates: Vec::new(),
            accounts: Vec::new(),
            raw_hours: quarter_hour_plan.into_raw_hours(),
        };
        for (account, start) in expensive.map(|(account, start, ..)| (account, start)).collect::<BTreeSet<_>>() {
            if bounds.accounts.last() != Some(&account) {
                bounds.accounts.push(account);
            }
            bounds.candidates.push((start, bounds.accounts.len() as u32));
        }
        let account_bytes: usize = bounds.accounts.iter().map(|account| 2 * account.len() + 3).sum();
        let is_usable = !is_truncated && !bounds.candidates.is_empty() && account_bytes < MAX_ACCOUNT_BYTES;
        Ok((is_usable && is_coverage_valid(store, Some(&coverage)).await?).then_some(bounds))
    }
}
