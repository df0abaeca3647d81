//! Per-day watermarks of the `requests` table, which tell a job which rows were inserted since it last ran.
//!
//! They are read from the table's own parts, because a marker written beside an insert could be lost in a crash.

use std::ops::Range;

use clickhouse::Row;
use meterbook_schema::DAY_MS;
use serde::Deserialize;

use crate::error::StoreError;
use crate::sql::format_integer_array;
use crate::store::Store;

const MAX_ROWS_PER_GROUP: u64 = 4_000_000;
const MAX_DAYS_PER_GROUP: u16 = 32;

/// The state of one UTC day of `requests` that has rows.
#[derive(Clone, Copy, Debug, Row, Deserialize)]
pub struct DayWatermark {
    /// Days since 1970-01-01.
    pub day_number: u16,
    /// Changes when rows change by anything but an insert: a restored table, a dropped partition or a mutation. Block
    /// numbers are comparable only within one lineage.
    pub lineage: u64,
    /// Rows that are inserted later have a higher block number.
    pub last_block: u64,
    /// Stored rows, including superseded ones.
    pub row_count: u64,
    /// An upper bound of the rows' timestamps.
    pub latest_ms: i64,
}

/// Ignores `row_count`, which a merge changes without changing any query's result.
impl PartialEq for DayWatermark {
    fn eq(&self, other: &Self) -> bool {
        (self.day_number, self.lineage, self.last_block) == (other.day_number, other.lineage, other.last_block)
    }
}

impl DayWatermark {
    pub fn range_ms(&self) -> Range<i64> {
        let start_ms = i64::from(self.day_number) * DAY_MS;
        start_ms..start_ms + DAY_MS
    }

    pub fn overlaps(&self, range_ms: &Range<i64>) -> bool {
        self.range_ms().start < range_ms.end && range_ms.start < self.range_ms().end
    }

    /// The block up to which a checkpoint of `lineage` and `last_block` covers this day, or 0 if it is invalid.
    pub fn validate_checkpoint(&self, lineage: u64, last_block: u64) -> u64 {
        if lineage == self.lineage && last_block <= self.last_block { last_block } else { 0 }
    }
}

/// Every day that has rows, oldest first. Read them before the work whose checkpoint they will be.
pub async fn list_day_watermarks(store: &Store) -> Result<Vec<DayWatermark>, StoreError> {
    store.fetch_all(include_str!("watermarks.sql")).await
}

/// The days that overlap `range_ms`, oldest first.
pub async fn list_day_watermarks_in(store: &Store, range_ms: &Range<i64>) -> Result<Vec<DayWatermark>, StoreError> {
    Ok(list_day_watermarks(store).await?.into_iter().filter(|day| day.overlaps(range_ms)).collect())
}

/// The condition on `requests`, without FINAL, for the rows of each day that were inserted after its block number.
/// Older parts are not opened.
pub fn build_new_rows_condition(days: &[(DayWatermark, u64)]) -> String {
    let day_numbers = format_integer_array(days.iter().map(|(day, _)| day.day_number));
    format!("(toDate(timestamp) IN {day_numbers} AND {})", build_unseen_rows_condition(days))
}

/// Like [`build_new_rows_condition`], but it also matches every row of a day that is not in `days`.
pub fn build_unseen_rows_condition(days: &[(DayWatermark, u64)]) -> String {
    if days.iter().all(|(_, block)| *block == 0) {
        return "1".into();
    }
    // ClickHouse analyses a condition once per part, so one term per day would take quadratic time.
    let blocks = days.iter().map(|(day, block)| (day.day_number, *block));
    build_after_block_condition(&build_day_lookup("toDate(_partition_id)", blocks))
}

/// The condition for the rows of any table that were inserted after the block number that `block` evaluates to.
pub fn build_after_block_condition(block: &str) -> String {
    format!("toUInt64(splitByChar('_', _part)[3]) > {block} AND _block_number > {block}")
}

/// An expression that maps the expression `date` to its day's value, or to 0. `values` must not be empty.
pub fn build_day_lookup(date: &str, values: impl IntoIterator<Item = (u16, u64)>) -> String {
    let (day_numbers, values): (Vec<u16>, Vec<u64>) = values.into_iter().unzip();
    let (day_numbers, values) = (format_integer_array(day_numbers), format_integer_array(values));
    format!("transform(toUInt16({date}), {day_numbers}, CAST({values}, 'Array(UInt64)'), toUInt64(0))")
}

/// Groups consecutive small days so that they can share a query. `days` must be sorted, oldest first.
pub fn group_days<T>(days: &[T], get_day: impl Fn(&T) -> &DayWatermark) -> Vec<&[T]> {
    group_days_up_to(MAX_ROWS_PER_GROUP, days, get_day)
}

/// Like [`group_days`], with at most `max_rows` in a group. A larger day is a group by itself.
pub fn group_days_up_to<T>(max_rows: u64, mut days: &[T], get_day: impl Fn(&T) -> &DayWatermark) -> Vec<&[T]> {
    let mut groups = Vec::new();
    while let Some(first) = days.first().map(&get_day) {
        let mut row_count = 0;
        let members = days.iter().map(&get_day).take_while(|day| {
            row_count += day.row_count;
            row_count <= max_rows && day.day_number - first.day_number < MAX_DAYS_PER_GROUP
        });
        groups.extend(days.split_off(..members.count().max(1)));
    }
    groups
}

/// The range from the start of the first day to the end of the last.
pub fn compute_covered_range(days: &[DayWatermark]) -> Range<i64> {
    days.first().zip(days.last()).map_or(0..0, |(first, last)| first.range_ms().start..last.range_ms().end)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_day(day_number: u16, row_count: u64) -> DayWatermark {
        DayWatermark { day_number, lineage: 7, last_block: 10, row_count, latest_ms: 0 }
    }

    #[test]
    fn group_days_splits_by_row_count_and_by_distance() {
        let days = [(1, 40), (2, 60), (3, 1), (4, 500), (5, 1), (36, 1), (37, 1)];
        let days = days.map(|(day_number, row_count)| create_day(day_number, row_count));
        let groups = group_days_up_to(100, &days, |day| day);
        let groups: Vec<Vec<u16>> = groups.iter().map(|days| days.iter().map(|day| day.day_number).collect()).collect();
        assert_eq!(groups, [vec![1, 2], vec![3], vec![4], vec![5, 36], vec![37]]);
    }

    #[test]
    fn validate_checkpoint_rejects_another_lineage_and_a_future_block() {
        for (lineage, last_block, expected) in [(7, 4, 4), (7, 10, 10), (7, 11, 0), (8, 4, 0)] {
            assert_eq!(create_day(1, 1).validate_checkpoint(lineage, last_block), expected);
        }
    }

    #[test]
    fn watermarks_are_equal_after_a_merge_and_differ_after_an_insert() {
        assert_eq!(create_day(1, 100), create_day(1, 90));
        assert_ne!(create_day(1, 100), DayWatermark { last_block: 11, ..create_day(1, 100) });
    }
}
