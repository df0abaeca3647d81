//! Which hours have a current rollup, and how a period is split between rollups and raw rows.

use std::time::Instant;

use meterbook_schema::{DAY_MS, HOUR_MS};
use meterbook_storage::DayWatermark;

use super::read_plan::{ReadPlan, RollupLevel};
use crate::duplicates::PendingDuplicates;
use crate::selection::Selection;

/// The finest granularity of a rollup. The offset of every time zone in use is a multiple of it.
const QUARTER_HOUR_MS: i64 = HOUR_MS / 4;

/// The current rollup generations of one day. 0 means that raw rows must be read.
#[derive(Clone, Copy, Default)]
pub struct DayCoverage {
    pub hours: [u64; 24],
    pub whole_day: u64,
}

/// A snapshot of the current rollup generations of a time range.
pub struct RollupCoverage {
    pub days: Vec<(DayWatermark, DayCoverage)>,
    pub(super) loaded_at: Instant,
}

impl RollupCoverage {
    /// Splits the period of `selection` so that no rollup row spans its ends or any of `boundaries_ms`. Rollups are
    /// read at `preferred_level`, or in quarter hours where a daily rollup is unusable.
    pub fn plan_read(&self, selection: &Selection, boundaries_ms: &[i64], preferred_level: RollupLevel) -> ReadPlan {
        let range_ms = selection.period().range_ms();
        let affected_hours_ms =
            selection.pending_duplicates().map(PendingDuplicates::list_affected_hours_ms).unwrap_or_default();
        let mut all_boundaries_ms = boundaries_ms.to_vec();
        all_boundaries_ms.extend([range_ms.start, range_ms.end]);
        all_boundaries_ms.sort_unstable();
        let find_inner_boundaries = |start_ms: i64, length_ms: i64| {
            let after = &all_boundaries_ms[all_boundaries_ms.partition_point(|boundary| *boundary <= start_ms)..];
            &after[..after.partition_point(|boundary| *boundary < start_ms + length_ms)]
        };

        let mut plan = ReadPlan::new(range_ms.clone());
        for (day, coverage) in self.days.iter().filter(|(day, _)| day.overlaps(&range_ms)) {
            let day_ms = day.range_ms().start;
            if preferred_level == RollupLevel::Days
                && coverage.whole_day != 0
                && find_inner_boundaries(day_ms, DAY_MS).is_empty()
                && affected_hours_ms.range(day.range_ms()).next().is_none()
            {
                plan.add_rollup(RollupLevel::Days, day.day_number, coverage.whole_day);
                continue;
            }
            for (hour_ms, generation) in (day_ms..).step_by(HOUR_MS as usize).zip(coverage.hours) {
                if hour_ms + HOUR_MS <= range_ms.start || hour_ms >= range_ms.end || hour_ms > day.latest_ms {
                    continue;
                }
                if generation == 0
                    || affected_hours_ms.contains(&hour_ms)
                    || find_inner_boundaries(hour_ms, HOUR_MS).iter().any(|boundary| boundary % QUARTER_HOUR_MS != 0)
                {
                    plan.add_raw_hour(hour_ms);
                } else {
                    plan.add_rollup(
                        if preferred_level == RollupLevel::Days { RollupLevel::QuarterHours } else { preferred_level },
                        day.day_number,
                        generation,
                    );
                }
            }
        }
        plan
    }
}

#[cfg(test)]
mod tests {
    use meterbook_auth::Scope;
    use meterbook_storage::Sql;

    use super::*;

    const DAY_NUMBER: u16 = 20_000;
    const DAY_START_MS: i64 = DAY_NUMBER as i64 * DAY_MS;

    /// Plans a read of one day at the daily level. Returns the rollups condition and the hours that are read raw.
    fn plan_day(day_coverage: DayCoverage, boundary_offset_ms: i64) -> (String, Vec<i64>) {
        let latest_ms = DAY_START_MS + DAY_MS - 1;
        let day = DayWatermark { day_number: DAY_NUMBER, lineage: 1, last_block: 1, row_count: 1, latest_ms };
        let coverage = RollupCoverage { days: vec![(day, day_coverage)], loaded_at: Instant::now() };
        let selection = Selection::from_range_ms(&Scope::AllAccounts, day.range_ms()).unwrap();
        let plan = coverage.plan_read(&selection, &[DAY_START_MS + boundary_offset_ms], RollupLevel::Days);
        let condition = plan.build_rollups_condition(&selection, &mut Sql::default()).unwrap();
        (condition, plan.into_raw_hours().into_iter().map(|seconds| seconds / 3600 % 24).collect())
    }

    #[test]
    fn plan_uses_coarsest_source_that_is_current_and_spans_no_boundary() {
        let current = DayCoverage { hours: [7; 24], whole_day: 8 };
        let mut changed = DayCoverage { whole_day: 0, ..current };
        changed.hours[3] = 0;
        for (coverage, boundary_offset_ms, expected_level, expected_raw_hours) in [
            (current, 0, RollupLevel::Days, vec![]),
            (current, 5 * HOUR_MS + QUARTER_HOUR_MS, RollupLevel::QuarterHours, vec![]),
            (current, 5 * HOUR_MS + 1, RollupLevel::QuarterHours, vec![5]),
            (changed, 0, RollupLevel::QuarterHours, vec![3]),
        ] {
            let (condition, raw_hours) = plan_day(coverage, boundary_offset_ms);
            assert!(condition.contains(&format!("level = {}", expected_level as u8)), "{condition}");
            assert_eq!((condition.matches("level = ").count(), raw_hours), (1, expected_raw_hours));
        }
    }
}
