//! Runs the background jobs. Their cost is proportional to the new rows, and any number of processes may run them.

use std::time::{Duration, Instant};

use meterbook_ingest::Pipeline;
use meterbook_query::PendingSpans;
use meterbook_storage::{DayWatermark, Store, StoreError, group_days, list_day_watermarks, truncate_table};
use tokio_util::sync::CancellationToken;

use crate::deduplication::deduplicate_all_requests;
use crate::rollups::RollupBuilder;
use crate::unpriced::run_unpriced_job;

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// Short enough that a duplicate is marked within a minute.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// Up to `MAX_PAUSE`, the pause after a run is this multiple of the run's duration.
const PAUSE_FACTOR: u32 = 25;
/// Above this rate a backlog is being drained. It gets the CPU, and its rollups would be stale at once.
const BACKLOG_ROWS_PER_SECOND: u64 = 50_000;
const MAX_BUILD_INTERVAL: Duration = Duration::from_secs(300);
/// After this long, rollup building yields to the next deduplication.
const BUILD_TIME_SLICE: Duration = Duration::from_secs(10);
const CLEANUP_INTERVAL: Duration = Duration::from_secs(600);

/// Runs every background job until `cancellation_token` is cancelled.
pub async fn run_maintenance(pipeline: Pipeline, cancellation_token: CancellationToken) {
    let scheduler = Scheduler::new(pipeline.store());
    cancellation_token
        .run_until_cancelled(async { tokio::join!(scheduler.run_loop(), run_unpriced_job(pipeline)) })
        .await;
}

/// Deduplicates every day and builds every rollup that is due, once.
pub async fn run_due_maintenance(store: &Store) -> Result<(), StoreError> {
    deduplicate_all_requests(store).await?;
    let builder = RollupBuilder::new(store);
    for days in group_days(&builder.list_days_to_build().await?, |day| day) {
        builder.build_rollups(days, |_| true).await?;
    }
    Ok(())
}

/// Deletes every checkpoint and rollup, which makes every day due for maintenance. Reads use raw rows meanwhile.
pub async fn discard_derived_data(store: &Store) -> Result<(), StoreError> {
    for table in ["sweep_marks", "span_marks", "closing_stamps"] {
        truncate_table(store, table).await?;
    }
    RollupBuilder::new(store).discard_rollups().await
}

/// Decides when deduplication, rollup building and rollup cleanup are due.
struct Scheduler {
    store: Store,
    rollup_builder: RollupBuilder,
    /// The watermarks at the previous poll, and its time.
    previous_poll: Option<(Vec<DayWatermark>, Instant)>,
    /// The watermarks at the last run that left no work.
    completed_days: Vec<DayWatermark>,
    pause: Duration,
    deduplicated_at: Instant,
    built_at: Instant,
    cleaned_at: Instant,
}

impl Scheduler {
    fn new(store: &Store) -> Self {
        let now = Instant::now();
        Self {
            store: store.clone(),
            rollup_builder: RollupBuilder::new(store),
            previous_poll: None,
            completed_days: Vec::new(),
            pause: POLL_INTERVAL,
            deduplicated_at: now,
            built_at: now,
            cleaned_at: now,
        }
    }

    async fn run_loop(mut self) {
        loop {
            let started_at = Instant::now();
            if let Err(error) = self.run_due_jobs().await {
                tracing::warn!(%error, "maintenance failed and will be retried");
            }
            metrics::histogram!("meterbook_upkeep_seconds").record(started_at.elapsed());
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    async fn run_due_jobs(&mut self) -> Result<(), StoreError> {
        let days = list_day_watermarks(&self.store).await?;
        let Some((previous_days, polled_at)) = self.previous_poll.replace((days.clone(), Instant::now())) else {
            return Ok(());
        };
        let count_rows = |days: &[DayWatermark]| days.iter().map(|day| day.row_count).sum::<u64>();
        let new_row_count = count_rows(&days).saturating_sub(count_rows(&previous_days));
        let has_backlog = new_row_count > BACKLOG_ROWS_PER_SECOND * polled_at.elapsed().as_secs().max(1);

        let is_due = self.deduplicated_at.elapsed() >= if has_backlog { MAX_PAUSE } else { self.pause };
        if is_due && (days != self.completed_days || PendingSpans::load(&self.store).await?.is_some()) {
            let started_at = Instant::now();
            deduplicate_all_requests(&self.store).await?;
            self.deduplicated_at = started_at;
            let should_build = !has_backlog || self.built_at.elapsed() > MAX_BUILD_INTERVAL;
            let has_more_days = should_build && self.build_due_rollups(days, &previous_days).await?;
            self.pause =
                if has_more_days { Duration::ZERO } else { (started_at.elapsed() * PAUSE_FACTOR).min(MAX_PAUSE) };
        }
        if self.cleaned_at.elapsed() > CLEANUP_INTERVAL {
            self.cleaned_at = Instant::now();
            self.rollup_builder.drop_unused_rollups().await?;
        }
        Ok(())
    }

    /// Builds for one time slice, newest days first. Returns whether days remain.
    async fn build_due_rollups(
        &mut self,
        days: Vec<DayWatermark>,
        previous_days: &[DayWatermark],
    ) -> Result<bool, StoreError> {
        self.built_at = Instant::now();
        let mut is_complete = true;
        for group in group_days(&self.rollup_builder.list_days_to_build().await?, |day| day).into_iter().rev() {
            if self.built_at.elapsed() > BUILD_TIME_SLICE {
                return Ok(true);
            }
            // The rollup of an hour that is still receiving rows would be stale at once.
            is_complete &= self.rollup_builder.build_rollups(group, |day| previous_days.contains(day)).await?;
        }
        if is_complete {
            self.completed_days = days;
        }
        Ok(false)
    }
}
