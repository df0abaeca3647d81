//! A spend query and its SQL, which reads rollups for the hours that they cover and raw rows for the rest.

use jiff::Timestamp;
use meterbook_pricing::Money;
use meterbook_schema::LineCondition;
use meterbook_storage::{ServiceError, Sql, Store, StoreError, format_integer_array};

use super::dimension::Dimension;
use super::remainder::merge_remainder;
use super::row::{SpendRow, TokenCounts};
use super::sums::{SUM_COLUMNS, SpendSums};
use crate::filter_definition::ReadStrategy;
use crate::interval::Interval;
use crate::params::QueryParams;
use crate::rollups::{RollupCoverage, RollupLevel};
use crate::selection::Selection;

const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Debug)]
pub struct SpendQuery {
    selection: Selection,
    group_by: Vec<Dimension>,
    interval: Option<Interval>,
    top_row_count: Option<u32>,
    remainder_after: Option<u32>,
    has_totals: bool,
    is_raw_only: bool,
}

impl SpendQuery {
    pub fn new(
        selection: Selection,
        group_by: Vec<Dimension>,
        interval: Option<Interval>,
    ) -> Result<Self, ServiceError> {
        for dimension in group_by.iter().filter(|dimension| dimension.is_operator_only()) {
            selection.scope().require_operator(&format!("`{}`", dimension.name()))?;
        }
        Ok(Self {
            selection,
            group_by,
            interval,
            top_row_count: None,
            remainder_after: None,
            has_totals: true,
            is_raw_only: false,
        })
    }

    /// Takes `group_by` and `interval`.
    pub fn from_query_params(params: &mut QueryParams, selection: Selection) -> Result<Self, ServiceError> {
        let group_by = params.take_parsed("group_by", Dimension::EXPECTED, |list| {
            let names = list.split(',').map(str::trim).filter(|_| list != "none");
            let all: Vec<Dimension> = names.map(Dimension::parse).collect::<Option<_>>()?;
            let distinct = all.iter().enumerate().all(|(index, dimension)| !all[..index].contains(dimension));
            (distinct && all.len() <= MAX_DIMENSIONS).then_some(all)
        })?;
        let interval = params.take_choice("interval", &Interval::NAMES)?;
        Self::new(selection, group_by.unwrap_or_else(|| vec![Dimension::Model]), interval)
    }

    /// Keeps only the `row_count` most expensive rows of each currency and interval. The totals still cover all rows.
    #[must_use]
    pub fn with_top_rows(self, row_count: u32) -> Self {
        Self { top_row_count: Some(row_count), ..self }
    }

    /// Keeps the `group_count` groups of each currency that cost most over the whole period, and merges the others
    /// into one row for each currency and interval. See [`SpendRow::is_remainder`].
    #[must_use]
    pub fn with_remainder(self, group_count: u32) -> Self {
        Self { remainder_after: Some(group_count), ..self }
    }

    /// Leaves `totals` empty, which saves a second query with a row limit or a grouping by tag.
    #[must_use]
    pub fn without_totals(self) -> Self {
        Self { has_totals: false, ..self }
    }

    /// Reads only raw rows, in order to check that rollups produce the same result.
    #[must_use]
    pub fn without_rollups(self) -> Self {
        Self { is_raw_only: true, ..self }
    }

    /// See [`Selection::exclude_pending_duplicates`].
    pub async fn exclude_pending_duplicates(self, store: &Store) -> Result<Self, StoreError> {
        Ok(Self { selection: self.selection.exclude_pending_duplicates(store).await?, ..self })
    }

    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    pub fn group_by(&self) -> &[Dimension] {
        &self.group_by
    }

    pub fn interval(&self) -> Option<Interval> {
        self.interval
    }

    pub(super) fn has_totals(&self) -> bool {
        self.has_totals
    }

    /// Returns a separate query for the totals if the rows of this one do not add up to them.
    pub(super) fn build_totals_query(&self) -> Option<Self> {
        (self.top_row_count.is_some() || self.group_by.contains(&Dimension::Tag)).then(|| Self {
            group_by: Vec::new(),
            interval: None,
            top_row_count: None,
            remainder_after: None,
            ..self.clone()
        })
    }

    /// Returns the read strategy of each dimension and of each filter that is set.
    fn iter_read_strategies(&self) -> impl Iterator<Item = ReadStrategy> {
        self.group_by.iter().map(Dimension::read_strategy).chain(self.selection.filter().iter_read_strategies())
    }

    pub(super) fn fits_rollups(&self) -> bool {
        !self.is_raw_only && self.iter_read_strategies().all(ReadStrategy::uses_rollups)
    }

    /// Builds the statement, which returns [`SpendSums`]. Without `coverage`, it reads only raw rows.
    pub(super) fn build_sql(&self, coverage: Option<&RollupCoverage>) -> Result<Sql, ServiceError> {
        let (selection, mut sql) = (&self.selection, Sql::default());
        let starts = self
            .interval
            .map(|interval| selection.period().list_interval_starts(interval))
            .transpose()?
            .unwrap_or_default();
        let (rollups_condition, requests_condition) = match coverage.filter(|_| self.fits_rollups()) {
            None => (None, Some(selection.build_counted_condition(&mut sql))),
            Some(coverage) => {
                let boundaries_ms: Vec<i64> = starts.iter().map(|start| start.as_millisecond()).collect();
                let needs_accounts =
                    self.iter_read_strategies().any(|strategy| strategy == ReadStrategy::AccountRollups);
                let level = if needs_accounts { RollupLevel::Days } else { RollupLevel::QuarterHourTotals };
                let plan = coverage.plan_read(selection, &boundaries_ms, level);
                (plan.build_rollups_condition(selection, &mut sql), plan.build_requests_condition(selection, &mut sql))
            }
        };

        let keys: Vec<String> = (0..self.group_by.len()).map(|index| format!("key{index}")).collect();
        let grouping: String = keys.iter().map(|key| format!("{key}, ")).collect();
        let expressions: String = self
            .group_by
            .iter()
            .zip(&keys)
            .map(|(by, key)| format!("{} AS {key}, ", by.build_expression(selection.scope(), &mut sql)))
            .collect();
        let sums = SUM_COLUMNS.map(|column| format!("sum({column}) AS sum_{column}")).join(", ");
        let build_source_query = |from: &str,
                                  time_column: &str,
                                  [requests, lines, estimated, unpriced]: [&str; 4],
                                  state_columns: &str,
                                  condition: &str| {
            let start = match starts.is_empty() {
                true => "toInt64(0)".to_owned(),
                false => format!(
                    "toInt64(roundDown(toUInt32({time_column}), {}))",
                    format_integer_array(starts.iter().map(|at| at.as_second().max(0)))
                ),
            };
            format!(
                "SELECT {expressions}{start} AS interval_start, currency, {estimated} AS is_estimated, {unpriced} AS is_unpriced, \
                 {requests} AS sum_requests, {lines} AS sum_lines, {sums} FROM {from} WHERE {condition} \
                 GROUP BY {grouping}interval_start, currency, {state_columns}"
            )
        };
        let build_requests_query = |condition: &str| {
            build_source_query(
                "requests FINAL",
                "timestamp",
                ["countIf(line = 0)", "count()", LineCondition::ESTIMATED, LineCondition::UNPRICED],
                "standing",
                condition,
            )
        };
        let build_rollups_query = |condition: &str| {
            build_source_query(
                "rollups",
                "start",
                ["sum(requests)", "sum(lines)", "estimated", "unpriced"],
                "estimated, unpriced",
                condition,
            )
        };
        let sources = match (rollups_condition, requests_condition) {
            (Some(first), Some(second)) => {
                format!("{} UNION ALL {}", build_rollups_query(&first), build_requests_query(&second))
            }
            (Some(only), None) => build_rollups_query(&only),
            (None, only) => build_requests_query(only.as_deref().unwrap_or("0")),
        };

        let totals = SUM_COLUMNS.map(|column| format!("sum(sum_{column}) AS {column}")).join(", ");
        let limit_clause =
            self.top_row_count.map(|rows| format!("LIMIT {rows} BY interval_start, currency")).unwrap_or_default();
        let groups = format!(
            "SELECT CAST([{}], 'Array(String)') AS keys, interval_start, currency, sum(sum_requests) AS requests, \
                sumIf(sum_requests, is_estimated) AS estimated_requests, sumIf(sum_lines, is_unpriced) AS unpriced_lines, \
                {totals}, sumIf(sum_cost, is_estimated) AS estimated_cost \
             FROM ({sources}) GROUP BY {grouping}interval_start, currency",
            keys.join(", ")
        );
        let rows = match self.remainder_after {
            Some(group_count) => merge_remainder(&groups, group_count, self.interval.is_some()),
            None => format!(
                "SELECT *, if(cache_write_tokens > 0, cache_read_tokens, 0) AS reads_with_writes FROM ({groups})"
            ),
        };
        Ok(sql.with_statement(format!(
            "{rows} ORDER BY interval_start, currency = '', currency, empty(keys), \
             cost DESC, requests DESC, keys {limit_clause}"
        )))
    }

    pub(super) fn convert_row(&self, sums: SpendSums) -> SpendRow {
        let start = self.interval.and_then(|_| Timestamp::from_second(sums.interval_start).ok());
        let to_amount = |atto: i128| (sums.unpriced_lines == 0).then(|| Money::from_atto(atto));
        let values = sums.keys.into_iter().map(|value| Some(value).filter(|value| !value.is_empty()));
        SpendRow {
            keys: self.group_by.iter().map(Dimension::name).zip(values).collect(),
            period: start.map(|start| self.selection.period().format_local_time(start)),
            start,
            currency: sums.currency.parse().ok(),
            requests: sums.requests,
            estimated_requests: sums.estimated_requests,
            unpriced_requests: sums.unpriced_lines,
            tokens: TokenCounts {
                input: sums.input_tokens,
                cache_read: sums.cache_read_tokens,
                cache_write: sums.cache_write_tokens,
                cache_write_long: sums.cache_write_long_tokens,
                output: sums.output_tokens,
                reasoning: sums.reasoning_tokens,
            },
            reads_with_writes: sums.reads_with_writes,
            cost: to_amount(sums.cost),
            estimated_cost: to_amount(sums.estimated_cost),
            saved: to_amount(sums.saved),
        }
    }
}
