//! Finds unbilled spend: the spend of open months, and the differences between closed months and their billed rows.

use std::ops::Range;

use clickhouse::Row;
use meterbook_auth::Scope;
use meterbook_pricing::Money;
use meterbook_query::{PendingDuplicates, build_time_condition};
use meterbook_schema::{DAY_MS, LineCondition, RowState, StoredRow, list_priced_columns};
use meterbook_storage::{
    ServiceError, Sql, Store, StoreError, build_new_rows_condition, format_integer_array, group_days_up_to,
};
use serde::{Deserialize, Serialize};

use super::closing::Closing;
use crate::credits::{AccountAmounts, AccountSpendQueries, add_amounts};

/// Changed rows are compared about this many at a time, which bounds the memory of a comparison.
const ROWS_PER_COMPARISON: i64 = 500_000;
/// Two rows that are equal in these columns and in every priced quantity are the same charge.
const BILLED_FOR: &str = "account, timestamp, request_id, line, standing, rate_card, cost";
/// Charges minus reversals.
const NET_COST: &str = "sum(if(gone = 0, cost, -cost))";

/// A row of `closing_stamps`: the watermark up to which a closing has billed a day.
#[derive(Row, Serialize, Deserialize)]
pub(super) struct ClosingCheckpoint {
    pub closing: u64,
    pub day: u16,
    pub lineage: u64,
    pub last_block: u64,
}

/// Net changes to closed months that are on no statement yet.
#[derive(Default)]
pub(super) struct AdjustmentSums {
    /// What the next closing bills.
    pub billable: AccountAmounts,
    /// The changes to requests that have an unpriced line.
    pub deferred: AccountAmounts,
}

/// Reads the watermarks and pending duplicates that a comparison of `range_ms` with its billed rows depends on.
pub(super) async fn load_snapshot(store: &Store, range_ms: Range<i64>) -> Result<PendingDuplicates, StoreError> {
    PendingDuplicates::load(store, range_ms.start - DAY_MS..range_ms.end + DAY_MS).await
}

/// A time range in a closed month, and the condition for its rows that were inserted after its last comparison.
pub(super) struct ChangedRange {
    range_ms: Range<i64>,
    new_rows_condition: String,
}

impl ChangedRange {
    /// Returns the query for the adjustment rows, with the columns of [`StoredRow::build_select_list`] and `is_deferred`.
    pub fn build_query(
        &self,
        scope: &Scope,
        closed: &[Closing],
        snapshot: &PendingDuplicates,
        sql: &mut Sql,
    ) -> String {
        let (time_condition, account_condition) =
            (build_time_condition(self.range_ms.clone()), scope.build_account_condition(sql));
        let nearby_ms = self.range_ms.start - DAY_MS..self.range_ms.end + DAY_MS;
        include_str!("adjustments.sql")
            .replace("$CHANGED", &format!("{time_condition} AND {account_condition} AND {}", self.new_rows_condition))
            .replace("$CURRENT", &format!("{time_condition} AND $COUNTED"))
            .replace("$COUNTED", &snapshot.build_counted_condition(&nearby_ms))
            .replace("$NEARBY", &build_time_condition(nearby_ms))
            .replace("$UNPRICED", LineCondition::UNPRICED)
            .replace("$BILLED_FOR", &format!("{BILLED_FOR}, {}", list_priced_columns().join(", ")))
            .replace("$BILLED", &format!("{time_condition} AND {}", Closing::build_id_condition(closed)))
            .replace("$COLUMNS", &StoredRow::build_select_list())
            .replace("$REVERSED", &RowState::REVERSED.to_string())
    }
}

/// Returns the parts of the closed months in `range_ms` that may differ from their billed rows.
pub(super) async fn list_changed_ranges(
    store: &Store,
    closed: &[Closing],
    snapshot: &PendingDuplicates,
    range_ms: Range<i64>,
) -> Result<Vec<ChangedRange>, ServiceError> {
    let (mut changes, affected_hours_ms) = (Vec::new(), snapshot.list_affected_hours_ms());
    for month in closed {
        let range_ms = month.from_ms.max(range_ms.start)..month.to_ms.min(range_ms.end);
        if range_ms.is_empty() {
            continue;
        }
        // A closing compares its own month and the closed ones before it.
        let last_closing = closed.iter().rev().find(|other| other.month >= month.month).unwrap_or(month);
        let checkpoints: Vec<ClosingCheckpoint> =
            store.fetch_all(format!("SELECT * FROM closing_stamps WHERE closing = {}", last_closing.id)).await?;
        let compared_days = snapshot.days().iter().filter(|day| day.overlaps(&range_ms)).map(|day| {
            let checkpoint = checkpoints.iter().find(|checkpoint| checkpoint.day == day.day_number);
            (
                *day,
                checkpoint.map_or(0, |checkpoint| day.validate_checkpoint(checkpoint.lineage, checkpoint.last_block)),
            )
        });
        for group in
            group_days_up_to(ROWS_PER_COMPARISON.unsigned_abs(), &compared_days.collect::<Vec<_>>(), |(day, _)| day)
        {
            let changed: Vec<_> = group.iter().copied().filter(|(day, block)| *block != day.last_block).collect();
            // A pending duplicate has no new row, so its whole hour is compared.
            let hours_ms = group.iter().flat_map(|(day, _)| affected_hours_ms.range(day.range_ms()));
            let hours: Vec<i64> = hours_ms.map(|hour_ms| hour_ms / 1000).collect();
            let mut conditions = Vec::from_iter((!changed.is_empty()).then(|| build_new_rows_condition(&changed)));
            conditions.extend(
                (!hours.is_empty()).then(|| format!("toStartOfHour(timestamp) IN {}", format_integer_array(hours))),
            );
            if !conditions.is_empty() {
                changes.extend(
                    split_changed_range(store, range_ms.clone(), format!("({})", conditions.join(" OR "))).await?,
                );
            }
        }
    }
    Ok(changes)
}

/// Splits the rows that match `new_rows_condition` into equal time ranges of about [`ROWS_PER_COMPARISON`] rows.
async fn split_changed_range(
    store: &Store,
    range_ms: Range<i64>,
    new_rows_condition: String,
) -> Result<Vec<ChangedRange>, ServiceError> {
    let extent_query = format!(
        "SELECT toInt64(count()), toUnixTimestamp64Milli(min(timestamp)), toUnixTimestamp64Milli(max(timestamp)) + 1 \
             FROM requests WHERE {} AND {new_rows_condition}",
        build_time_condition(range_ms)
    );
    let (row_count, start_ms, end_ms) = store.fetch_or_default::<(i64, i64, i64)>(extent_query).await?;
    let slice_count = (row_count + ROWS_PER_COMPARISON - 1) / ROWS_PER_COMPARISON;
    let get_boundary_ms = |slice: i64| start_ms + (end_ms - start_ms) * slice / slice_count;
    let ranges = (0..slice_count)
        .map(|slice| get_boundary_ms(slice)..get_boundary_ms(slice + 1))
        .filter(|range_ms| !range_ms.is_empty());
    Ok(ranges.map(|range_ms| ChangedRange { range_ms, new_rows_condition: new_rows_condition.clone() }).collect())
}

/// Sums the changes to the closed months in `range_ms`, split by whether a closing would bill them.
pub(super) async fn sum_adjustments(
    store: &Store,
    scope: &Scope,
    closed: &[Closing],
    range_ms: Range<i64>,
) -> Result<AdjustmentSums, ServiceError> {
    let (snapshot, mut sums) = (load_snapshot(store, range_ms.clone()).await?, AdjustmentSums::default());
    for change in list_changed_ranges(store, closed, &snapshot, range_ms).await? {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT account, currency, is_deferred, {NET_COST} FROM ({}) GROUP BY account, currency, is_deferred",
            change.build_query(scope, closed, &snapshot, &mut sql)
        );
        let rows = store.fetch_all::<(String, String, u8, i128)>(sql.with_statement(statement)).await?;
        for (account, currency, is_deferred, atto) in rows {
            let Ok(currency) = currency.parse() else { continue };
            let amounts = if is_deferred == 1 { &mut sums.deferred } else { &mut sums.billable };
            *amounts.entry((account, currency)).or_default() += Money::from_atto(atto);
        }
    }
    Ok(sums)
}

/// The spend within `range_ms` that lies in no closed month.
pub(super) async fn sum_spend_in_open_months(
    store: &Store,
    scope: &Scope,
    closed: &[Closing],
    range_ms: Range<i64>,
) -> Result<AccountAmounts, ServiceError> {
    let mut spent = AccountAmounts::new();
    for gap in Closing::list_gaps(closed, range_ms) {
        add_amounts(
            &mut spent,
            AccountSpendQueries::new(store).without_pending_duplicates().sum_spend_during(scope, gap).await?,
        );
    }
    Ok(spent)
}
