//! The rollup rows and raw hours that one query reads, and the SQL conditions that select them.

use std::ops::Range;

use meterbook_schema::HOUR_MS;
use meterbook_storage::{Sql, format_integer_array};

use crate::selection::Selection;

/// The granularity of a rollup row, as stored in the `level` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RollupLevel {
    QuarterHours = 0,
    /// Quarter hours, with all accounts and keys together.
    QuarterHourTotals = 1,
    Days = 2,
}

/// Disjoint time ranges that together contain all rows of a period.
pub struct ReadPlan {
    range_ms: Range<i64>,
    /// For each level, its days and generations.
    rollups: [(Vec<u16>, Vec<u64>); 3],
    raw_hours: Vec<i64>,
}

impl ReadPlan {
    pub(super) fn new(range_ms: Range<i64>) -> Self {
        Self { range_ms, rollups: Default::default(), raw_hours: Vec::new() }
    }

    pub(super) fn add_raw_hour(&mut self, hour_ms: i64) {
        self.raw_hours.push(hour_ms / 1000);
    }

    pub(super) fn add_rollup(&mut self, level: RollupLevel, day: u16, generation: u64) {
        let (days, generations) = &mut self.rollups[level as usize];
        if days.last() != Some(&day) {
            days.push(day);
        }
        generations.push(generation);
    }

    /// The starts, in seconds, of the hours that no rollup covers.
    pub fn into_raw_hours(self) -> Vec<i64> {
        self.raw_hours
    }

    /// The condition on `rollups`. Returns `None` if the plan uses no rollup.
    pub fn build_rollups_condition(&self, selection: &Selection, sql: &mut Sql) -> Option<String> {
        let used_levels = self.rollups.iter().enumerate().filter(|(_, (days, _))| !days.is_empty());
        let levels: Vec<String> = used_levels
            .map(|(level, (days, generations))| {
                let (days, generations) =
                    (format_integer_array(days.iter().copied()), format_integer_array(generations.iter().copied()));
                format!("(level = {level} AND toDate(start) IN {days} AND generation IN {generations})")
            })
            .collect();
        (!levels.is_empty()).then(|| {
            format!(
                "({}) AND start >= {} AND start < {} AND {}",
                levels.join(" OR "),
                self.range_ms.start.div_euclid(1000),
                self.range_ms.end.div_euclid(1000),
                selection.filter().build_rollups_condition(selection.scope(), sql)
            )
        })
    }

    /// The condition on `requests FINAL`. Returns `None` if the plan has no raw hour.
    pub fn build_requests_condition(&self, selection: &Selection, sql: &mut Sql) -> Option<String> {
        let (first, last) = (self.raw_hours.first()?, self.raw_hours.last()?);
        let selection = selection.intersect_range(first * 1000..last * 1000 + HOUR_MS);
        let hours = format_integer_array(self.raw_hours.iter().copied());
        Some(format!("toStartOfHour(timestamp) IN {hours} AND {}", selection.build_counted_condition(sql)))
    }
}
