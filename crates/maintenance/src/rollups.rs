//! Builds rollups, and deletes the generations that no query can read any more.
//!
//! Each build writes generations of its own and publishes a manifest last, so builders need no lock and a crash leaves
//! only garbage. A generation is dropped long after the last manifest that named it was replaced.
//!
//! Discarding all rollups cannot wait that long. It first publishes a generation cutoff, which invalidates every manifest
//! that names an older generation, including one that a concurrent build publishes later.

use std::time::Duration;

use clickhouse::Row;
use futures_util::future::try_join_all;
use meterbook_query::{CUTOFF_DAY, PLAN_LIFETIME, list_manifests, load_rollup_coverage};
use meterbook_storage::{
    DayWatermark, Store, StoreError, build_day_lookup, compute_covered_range, delete_rows, format_integer_array,
    list_day_watermarks, start_deleting_day_rows,
};
use serde::Deserialize;

use crate::rollup_build::{BUILD_TIME_SHIFT, DayBuild, build_quarter_hours_insert, build_totals_insert};

/// How long a replaced generation is kept for the queries that were planned before its replacement.
const GRACE_PERIOD: Duration = Duration::from_secs(3 * PLAN_LIFETIME.as_secs());
/// Exceeds the amount by which `build_rollups` backdates a build: one millisecond for each day of a group.
const MAX_BUILD_BACKDATING: Duration = Duration::from_millis(100);
/// An insert syncs its days one after another, so a group of small days is split into this many inserts.
const MAX_CONCURRENT_INSERTS: usize = 4;

#[derive(Row, Deserialize)]
struct UnusedGenerations {
    day_number: u16,
    generations: Vec<u64>,
}

/// Builds rollups and deletes unused generations.
#[derive(Clone)]
pub struct RollupBuilder {
    store: Store,
}

impl RollupBuilder {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Deletes every existing generation. Concurrent reads and builds stay correct.
    pub(crate) async fn discard_rollups(&self) -> Result<(), StoreError> {
        let cutoff = (self.store.fetch_now_ms().await? + 1).unsigned_abs() << BUILD_TIME_SHIFT;
        self.store
            .execute(format!("INSERT INTO rollup_manifests (day, build) VALUES ({CUTOFF_DAY}, {cutoff})"))
            .await?;
        for (table, column) in [("rollup_manifests", "build"), ("rollups", "generation")] {
            delete_rows(&self.store, table, &format!("{column} < {cutoff}")).await?;
        }
        // The caller's next build must be numbered above the cutoff.
        tokio::time::sleep(MAX_BUILD_BACKDATING).await;
        Ok(())
    }

    /// Returns the days that their rollups do not fully cover, oldest first.
    pub(crate) async fn list_days_to_build(&self) -> Result<Vec<DayWatermark>, StoreError> {
        let manifests = list_manifests(&self.store).await?;
        let is_built = |day: &DayWatermark| {
            let watermark = (day.day_number, day.lineage, day.last_block);
            manifests.iter().any(|manifest| {
                (manifest.day, manifest.lineage, manifest.last_block) == watermark && manifest.whole_day != 0
            })
        };
        Ok(list_day_watermarks(&self.store).await?.into_iter().filter(|day| !is_built(day)).collect())
    }

    /// Rebuilds the stale hours of `days`, and returns whether all of them are now fully covered. Unless a day
    /// `is_idle`, its hours that have not ended are skipped, and queries read their raw rows.
    pub(crate) async fn build_rollups(
        &self,
        days: &[DayWatermark],
        is_idle: impl Fn(&DayWatermark) -> bool,
    ) -> Result<bool, StoreError> {
        let now_ms = self.store.fetch_now_ms().await?;
        let mut builds = Vec::new();
        for (day, coverage) in load_rollup_coverage(&self.store, compute_covered_range(days)).await?.days {
            if let Some(due) = days.iter().find(|due| due.day_number == day.day_number) {
                // No two days may share a generation, so each takes a millisecond of its own.
                builds.push(DayBuild::new(day, coverage, is_idle(due), now_ms - builds.len() as i64));
            }
        }
        if builds.is_empty() {
            return Ok(true);
        }
        try_join_all(
            builds.chunks(builds.len().div_ceil(MAX_CONCURRENT_INSERTS)).map(|chunk| self.write_rollups(chunk)),
        )
        .await?;
        let publish_statement = format!(
            "INSERT INTO rollup_manifests SELECT untuple(arrayJoin([{}])) WHERE toUnixTimestamp64Milli(now64(3)) < {}",
            builds.iter().map(DayBuild::format_manifest).collect::<Vec<_>>().join(", "),
            now_ms - builds.len() as i64 + PLAN_LIFETIME.as_millis() as i64
        );
        self.store.execute(publish_statement).await?;
        Ok(builds.iter().all(DayBuild::is_complete))
    }

    async fn write_rollups(&self, builds: &[DayBuild]) -> Result<(), StoreError> {
        for statement in [build_quarter_hours_insert(builds), build_totals_insert(builds)].into_iter().flatten() {
            self.store.execute(statement).await?;
        }
        Ok(())
    }

    pub(crate) async fn drop_unused_rollups(&self) -> Result<(), StoreError> {
        self.drop_rollups_unused_for(GRACE_PERIOD).await
    }

    /// Drops the generations that no manifest has referenced during the last `grace_period`.
    pub async fn drop_rollups_unused_for(&self, grace_period: Duration) -> Result<(), StoreError> {
        let cutoff =
            (self.store.fetch_now_ms().await? - grace_period.as_millis() as i64).unsigned_abs() << BUILD_TIME_SHIFT;
        let replaced = format!(
            "SELECT day, max(build) FROM rollup_manifests WHERE build < {cutoff} GROUP BY day HAVING count() > 1"
        );
        let replaced: Vec<(u16, u64)> = self.store.fetch_all(replaced).await?;
        // Includes days with a single manifest, where an interrupted build may have left generations.
        let current_builds =
            format!("SELECT day, max(build) FROM rollup_manifests WHERE build < {cutoff} GROUP BY day");
        let unused = format!(
            "SELECT toUInt16(toDate(start)) AS day_number, groupUniqArray(generation) AS generations FROM rollups \
             WHERE generation < {cutoff} AND day_number IN (SELECT day FROM rollup_manifests WHERE build < {cutoff}) \
             AND generation NOT IN (SELECT arrayJoin(arrayPushBack(hours, whole_day)) FROM rollup_manifests \
                                    WHERE build >= {cutoff} OR (day, build) IN ({current_builds})) \
             GROUP BY day_number"
        );
        for UnusedGenerations { day_number: day, generations } in
            self.store.fetch_all::<UnusedGenerations>(unused).await?
        {
            let condition = format!("generation IN {}", format_integer_array(generations));
            start_deleting_day_rows(&self.store, "rollups", day, &condition).await?;
        }
        if !replaced.is_empty() {
            let current_build = build_day_lookup("day", replaced);
            delete_rows(&self.store, "rollup_manifests", &format!("build < {current_build}")).await?;
        }
        Ok(())
    }
}
