//! Plans the rollup build of a day and generates its SQL. No I/O.

use meterbook_query::{DayCoverage, RollupLevel};
use meterbook_schema::{HOUR_MS, LineCondition};
use meterbook_storage::{DayWatermark, build_day_lookup, format_integer_array};

/// A build id is ClickHouse's time in milliseconds, then 15 random bits, then 5 bits that number its generations.
pub(crate) const BUILD_TIME_SHIFT: u32 = 20;
/// The generation of an hour is the build id plus the hour. That of the whole day is the build id plus this offset.
const WHOLE_DAY_OFFSET: u64 = 24;

/// The second to fourth highest costs. ClickHouse sorts integers much faster than decimals.
const NEXT_COSTS: &str = "arrayMap(negated -> reinterpret(-negated, 'Decimal(38, 18)'), \
    arrayPopFront(groupArraySorted(4)(-reinterpretAsInt128(cost))))";
const KEY_COLUMNS: &str = "model, provider, currency, estimated, unpriced";
const AGGREGATES: &str = "sum(requests), sum(lines), sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), \
    sum(cache_write_long_tokens), sum(output_tokens), sum(reasoning_tokens), sum(cost), sum(saved), max(top_cost), []";

/// The generations to write for one day.
pub(crate) struct DayBuild {
    id: u64,
    day: DayWatermark,
    /// The day's coverage after this build.
    coverage: DayCoverage,
    /// The starts, in seconds, of the hours to build.
    hour_starts_seconds: Vec<i64>,
}

impl DayBuild {
    /// Assigns a generation to each stale hour. Unless the day `is_idle`, it skips the hours that are still receiving
    /// rows. `now_ms` must be read before `day` and `coverage`.
    pub fn new(day: DayWatermark, mut coverage: DayCoverage, is_idle: bool, now_ms: i64) -> Self {
        let id = now_ms.unsigned_abs() << BUILD_TIME_SHIFT | rand::random_range(0..1 << 15) << 5;
        let mut hour_starts_seconds = Vec::new();
        for (hour, generation) in (0_u8..).zip(&mut coverage.hours) {
            let hour_ms = day.range_ms().start + i64::from(hour) * HOUR_MS;
            let is_receiving_rows = hour_ms + HOUR_MS > now_ms && hour_ms <= day.latest_ms;
            if *generation == 0 && (is_idle || !is_receiving_rows) {
                *generation = id + u64::from(hour);
                hour_starts_seconds.push(hour_ms / 1000);
            }
        }
        if coverage.whole_day == 0 && !coverage.hours.contains(&0) {
            coverage.whole_day = id + WHOLE_DAY_OFFSET;
        }
        Self { id, day, coverage, hour_starts_seconds }
    }

    /// Whether the rollups cover the whole day after this build.
    pub fn is_complete(&self) -> bool {
        self.coverage.whole_day != 0
    }

    fn builds_whole_day(&self) -> bool {
        self.coverage.whole_day == self.id + WHOLE_DAY_OFFSET
    }

    /// Returns the row of `rollup_manifests` as an SQL tuple.
    pub fn format_manifest(&self) -> String {
        let Self { id, day, coverage, .. } = self;
        let hours = format_integer_array(coverage.hours);
        format!("({}, {id}, {}, {}, {hours}, {})", day.day_number, day.lineage, day.last_block, coverage.whole_day)
    }
}

/// The statement that writes the quarter hours of the hours to build, if there are any.
pub(crate) fn build_quarter_hours_insert(builds: &[DayBuild]) -> Option<String> {
    let builds: Vec<&DayBuild> = builds.iter().filter(|build| !build.hour_starts_seconds.is_empty()).collect();
    (!builds.is_empty()).then(|| {
        format!(
            "INSERT INTO rollups SELECT {}, {} + toHour(start), toStartOfFifteenMinutes(timestamp) AS start, \
                account, key_id, model, provider, currency, {} AS estimated, {} AS unpriced, countIf(line = 0), count(), \
                sum(input_tokens), sum(cache_read_tokens), sum(cache_write_tokens), sum(cache_write_long_tokens), \
                sum(output_tokens), sum(reasoning_tokens), sum(cost), sum(saved), max(cost), {NEXT_COSTS} \
             FROM requests FINAL WHERE toDate(timestamp) IN {} AND toStartOfHour(timestamp) IN {} AND gone = 0 \
             GROUP BY start, account, key_id, {KEY_COLUMNS}",
            RollupLevel::QuarterHours as u8,
            build_day_lookup("toDate(start)", builds.iter().map(|build| (build.day.day_number, build.id))),
            LineCondition::ESTIMATED,
            LineCondition::UNPRICED,
            format_integer_array(builds.iter().map(|build| build.day.day_number)),
            format_integer_array(builds.iter().flat_map(|build| build.hour_starts_seconds.iter().copied()))
        )
    })
}

/// The statement that aggregates quarter hours into the other two levels. A single insert syncs a small day only once.
pub(crate) fn build_totals_insert(builds: &[DayBuild]) -> Option<String> {
    let totals = build_quarter_hours_source(builds, |build| {
        build
            .coverage
            .hours
            .into_iter()
            .filter(|generation| (build.id..build.id + WHOLE_DAY_OFFSET).contains(generation))
            .collect()
    });
    let totals = totals.map(|source| {
        let level = RollupLevel::QuarterHourTotals as u8;
        format!("SELECT {level}, generation, start, '', '', {KEY_COLUMNS}, {AGGREGATES} FROM {source} GROUP BY generation, start, {KEY_COLUMNS}")
    });
    let days = build_quarter_hours_source(builds, |build| {
        if build.builds_whole_day() { build.coverage.hours.into() } else { Vec::new() }
    });
    let days = days.map(|source| {
        format!(
            "SELECT {}, {}, toStartOfDay(start) AS day, account, key_id, {KEY_COLUMNS}, {AGGREGATES} FROM {source} \
             GROUP BY day, account, key_id, {KEY_COLUMNS}",
            RollupLevel::Days as u8,
            build_day_lookup(
                "toDate(day)",
                builds.iter().map(|build| (build.day.day_number, build.coverage.whole_day))
            ),
        )
    });
    let selects: Vec<String> = totals.into_iter().chain(days).collect();
    (!selects.is_empty()).then(|| format!("INSERT INTO rollups {}", selects.join(" UNION ALL ")))
}

/// Returns the FROM and WHERE clauses for the quarter hours in the selected generations, or `None` if there are none.
fn build_quarter_hours_source(
    builds: &[DayBuild],
    select_generations: impl Fn(&DayBuild) -> Vec<u64>,
) -> Option<String> {
    let selected = builds
        .iter()
        .map(|build| (build.day.day_number, select_generations(build)))
        .filter(|(_, selected)| !selected.is_empty());
    let (days, generations): (Vec<u16>, Vec<Vec<u64>>) = selected.unzip();
    (!days.is_empty()).then(|| {
        let (days, generations) = (format_integer_array(days), format_integer_array(generations.concat()));
        format!(
            "rollups WHERE toDate(start) IN {days} AND level = {} AND generation IN {generations}",
            RollupLevel::QuarterHours as u8
        )
    })
}

#[cfg(test)]
mod tests {
    use meterbook_schema::DAY_MS;

    use super::*;

    /// Day 1, whose latest row is at 10:30.
    const DAY: DayWatermark =
        DayWatermark { day_number: 1, lineage: 7, last_block: 9, row_count: 1, latest_ms: DAY_MS + 21 * HOUR_MS / 2 };

    #[test]
    fn day_build_skips_the_hour_that_is_receiving_rows_unless_idle() {
        for (now_ms, is_idle, expected_hour_count, expected_complete) in [
            (DAY.latest_ms, false, 23, false),
            (DAY.latest_ms, true, 24, true),
            (DAY_MS + 11 * HOUR_MS, false, 24, true),
        ] {
            let build = DayBuild::new(DAY, DayCoverage::default(), is_idle, now_ms);
            assert_eq!(build.hour_starts_seconds.len(), expected_hour_count);
            assert_eq!([build.is_complete(), build.coverage.hours[10] != 0], [expected_complete; 2]);
            assert_eq!(build.id >> BUILD_TIME_SHIFT, now_ms.unsigned_abs());
        }
    }

    #[test]
    fn day_build_replaces_only_stale_generations() {
        let mut coverage = DayCoverage { hours: [5; 24], whole_day: 0 };
        coverage.hours[3] = 0;
        let build = DayBuild::new(DAY, coverage, false, 2 * DAY_MS);
        assert_eq!(build.hour_starts_seconds, [(DAY_MS + 3 * HOUR_MS) / 1000]);
        assert_eq!(build.coverage.hours[2..5], [5, build.id + 3, 5]);
        assert!(build.builds_whole_day());
    }

    #[test]
    fn covered_day_needs_no_insert() {
        let builds = [DayBuild::new(DAY, DayCoverage { hours: [5; 24], whole_day: 6 }, true, 2 * DAY_MS)];
        assert_eq!((build_quarter_hours_insert(&builds), build_totals_insert(&builds)), (None, None));
    }
}
