//! Copies the rows that a closing bills into `billed_rows`, and records its checkpoints.

use std::collections::BTreeSet;
use std::ops::Range;

use meterbook_auth::Scope;
use meterbook_query::{Dimension, PendingDuplicates, build_time_condition};
use meterbook_schema::{DAY_MS, StoredRow};
use meterbook_storage::{ServiceError, Sql, Store, StoreError, list_day_watermarks_in};

use super::adjustments::{ChangedRange, ClosingCheckpoint, list_changed_ranges, load_snapshot};
use super::closing::Closing;
use crate::credits::AccountSpendQueries;

/// Writes the immutable rows from which the statements of `closing` are built: the month's requests, and the
/// adjustments to the closed months before it.
pub(super) async fn copy_billed_rows(store: &Store, closing: &Closing, closed: &[Closing]) -> Result<(), ServiceError> {
    let start_ms = closing.find_billing_start_ms(closed);
    let snapshot = load_snapshot(store, start_ms..closing.to_ms).await?;
    let columns = StoredRow::build_select_list();
    let build_insert = |rows: &str| {
        format!("INSERT INTO billed_rows (closing, {columns}) SELECT {}, {columns} FROM {rows}", closing.id)
    };

    // A pending wrapper span that counts again is billed as a charge.
    let rows = format!(
        "(SELECT * REPLACE (toUInt8(0) AS gone) FROM (SELECT * FROM requests FINAL WHERE {} AND {} AND rate_card != 0))",
        build_time_condition(closing.range_ms()),
        snapshot.build_counted_condition(&closing.range_ms())
    );
    store.execute(build_insert(&rows)).await?;
    let changes = list_changed_ranges(store, closed, &snapshot, start_ms..closing.from_ms).await?;
    for change in &changes {
        let mut sql = Sql::default();
        let rows =
            format!("({}) WHERE is_deferred = 0", change.build_query(&Scope::AllAccounts, closed, &snapshot, &mut sql));
        store.execute(sql.with_statement(build_insert(&rows))).await?;
    }
    // A day with no checkpoint is compared in full by the next closing, which then finds its deferred adjustments.
    let mut incomplete_days = BTreeSet::new();
    if !changes.is_empty()
        && may_have_deferred_adjustments(store, &snapshot, start_ms - DAY_MS..closing.from_ms + DAY_MS).await?
    {
        let closings = [closed, std::slice::from_ref(closing)].concat();
        incomplete_days = find_days_with_adjustments(store, &changes, &closings, &snapshot).await?;
    }
    // A later span can cancel a pending resolution without any insert, so a day that has one gets no checkpoint either.
    let affected_hours_ms = snapshot.list_affected_hours_ms();
    let complete_days = snapshot.days().iter().filter(|day| {
        !incomplete_days.contains(&day.day_number) && affected_hours_ms.range(day.range_ms()).next().is_none()
    });
    let checkpoints = complete_days.map(|day| ClosingCheckpoint {
        closing: closing.id,
        day: day.day_number,
        lineage: day.lineage,
        last_block: day.last_block,
    });
    Ok(store.insert_rows("closing_stamps", &checkpoints.collect::<Vec<_>>()).await?)
}

/// False only if `range_ms` has had no unpriced request at any moment since `snapshot` was read.
async fn may_have_deferred_adjustments(
    store: &Store,
    snapshot: &PendingDuplicates,
    range_ms: Range<i64>,
) -> Result<bool, ServiceError> {
    let counts = AccountSpendQueries::new(store)
        .without_pending_duplicates()
        .count_unpriced(&Scope::AllAccounts, std::slice::from_ref(&range_ms), Dimension::Model)
        .await?;
    let days_before = snapshot.days().iter().filter(|day| day.overlaps(&range_ms));
    Ok(!counts.is_empty() || !days_before.eq(&list_day_watermarks_in(store, &range_ms).await?))
}

/// The numbers of the days in which `changes` still differ from what `closings` have billed.
async fn find_days_with_adjustments(
    store: &Store,
    changes: &[ChangedRange],
    closings: &[Closing],
    snapshot: &PendingDuplicates,
) -> Result<BTreeSet<u16>, StoreError> {
    let mut days = BTreeSet::new();
    for change in changes {
        let mut sql = Sql::default();
        let rows = change.build_query(&Scope::AllAccounts, closings, snapshot, &mut sql);
        let statement = format!("SELECT DISTINCT toUInt16(toDate(timestamp)) FROM ({rows})");
        days.extend(store.fetch_all::<u16>(sql.with_statement(statement)).await?);
    }
    Ok(days)
}
