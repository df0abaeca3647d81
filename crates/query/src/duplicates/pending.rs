//! Duplicates that the deduplication job has not marked yet. An exact read excludes them inside its own query, so it
//! writes nothing and takes no lock.

use std::collections::BTreeSet;
use std::ops::Range;

use meterbook_schema::{DAY_MS, HOUR_MS, REVISION_SHIFT, RowState};
use meterbook_storage::{
    DayWatermark, Store, StoreError, build_unseen_rows_condition, format_large_integer_array, group_days,
    list_day_watermarks_in,
};

use super::scan::{DuplicateScan, list_deduplication_progress, plan_duplicate_scans};
use crate::retention::fetch_retention_watermark;
use crate::spans::{PendingSpans, SpanSummary, build_span_rows_condition};
use crate::time_condition::build_time_condition;

/// A snapshot of the duplicates and wrapper spans that are stored around a time range and not yet marked.
#[derive(Debug, Default)]
pub struct PendingDuplicates {
    /// The requested range, extended by the 24 hours within which events are one request.
    search_range_ms: Range<i64>,
    /// The days of `search_range_ms` before they were scanned.
    days: Vec<DayWatermark>,
    retention_watermark_ms: i64,
    /// The timestamp and the `id_hash` of each superseded row that the scan found.
    superseded_rows: Vec<(i64, u64)>,
    /// Spans whose rows count and must not.
    wrapper_spans: Vec<SpanSummary>,
    /// Spans whose rows may be marked as wrappers and must count.
    restored_spans: Vec<SpanSummary>,
}

impl PendingDuplicates {
    pub async fn load(store: &Store, range_ms: Range<i64>) -> Result<Self, StoreError> {
        let search_range_ms = extend_by_one_day(&range_ms);
        let mut pending = Self { search_range_ms: search_range_ms.clone(), ..Self::default() };
        if let Some(spans) = PendingSpans::load(store).await? {
            for shard in 0..spans.shard_count {
                let resolutions = spans.resolve_shard(store, shard).await?;
                let is_in_range = |span: &SpanSummary| range_ms.contains(&span.timestamp_ms);
                pending.wrapper_spans.extend(resolutions.wrapper_spans.into_iter().filter(is_in_range));
                pending.restored_spans.extend(resolutions.restored_spans.into_iter().filter(is_in_range));
            }
        }
        let mut progress = list_deduplication_progress(store, &search_range_ms).await?;
        pending.days = progress.iter().map(|(day, _)| *day).collect();
        pending.retention_watermark_ms = fetch_retention_watermark(store).await?;
        progress.retain(|(day, block)| *block != day.last_block);
        for days in group_days(&progress, |(day, _)| day) {
            for DuplicateScan { query, .. } in plan_duplicate_scans(store, days).await? {
                let query = format!("SELECT toUnixTimestamp64Milli(timestamp), xxh3(request_id) FROM ({query})");
                let mut rows = store.stream_rows::<(i64, u64)>(query)?;
                while let Some(row) = rows.next().await? {
                    pending.superseded_rows.push(row);
                }
            }
        }
        Ok(pending)
    }

    /// The watermarks of the days that can hold a duplicate, as they were before the scan.
    pub fn days(&self) -> &[DayWatermark] {
        &self.days
    }

    /// Whether no row has been inserted into those days since.
    pub async fn is_current(&self, store: &Store) -> Result<bool, StoreError> {
        Ok(list_day_watermarks_in(store, &self.search_range_ms).await? == self.days)
    }

    /// The start of each hour whose stored states, and so whose rollups, may be wrong.
    pub fn list_affected_hours_ms(&self) -> BTreeSet<i64> {
        let spans = self.wrapper_spans.iter().chain(&self.restored_spans).map(|span| span.timestamp_ms);
        self.superseded_rows.iter().map(|(ms, _)| *ms).chain(spans).map(|ms| ms - ms % HOUR_MS).collect()
    }

    /// The condition on `requests FINAL` for the rows within `range_ms` that count. It also excludes the duplicates of
    /// rows that are inserted after this snapshot.
    pub fn build_counted_condition(&self, range_ms: &Range<i64>) -> String {
        let match_spans = |spans: &[SpanSummary]| {
            let spans: Vec<_> = spans.iter().copied().filter(|span| range_ms.contains(&span.timestamp_ms)).collect();
            // A correction stays as it was sent.
            let is_original = format!("bitShiftRight(version, {REVISION_SHIFT}) = 0");
            if spans.is_empty() {
                "0".into()
            } else {
                format!("({} AND {is_original})", build_span_rows_condition(&spans))
            }
        };
        format!(
            "(gone = {} AND NOT {} OR gone = {} AND {}) AND (request_id, account, timestamp, line) NOT IN \
             (SELECT request_id, account, timestamp, line FROM ({}))",
            RowState::COUNTED,
            match_spans(&self.wrapper_spans),
            RowState::WRAPPER,
            match_spans(&self.restored_spans),
            self.build_scan(range_ms).query
        )
    }

    /// Scans only the days next to `range_ms`, so that the statement does not grow with the snapshot's range.
    fn build_scan(&self, range_ms: &Range<i64>) -> DuplicateScan {
        let extended = extend_by_one_day(range_ms);
        let search_range_ms =
            extended.start.max(self.search_range_ms.start)..extended.end.min(self.search_range_ms.end);
        let days = self.days.iter().filter(|day| day.overlaps(&search_range_ms));
        let mut new_rows = build_unseen_rows_condition(&days.map(|day| (*day, day.last_block)).collect::<Vec<_>>());
        let id_hashes: BTreeSet<u64> =
            self.superseded_rows.iter().filter(|(ms, _)| range_ms.contains(ms)).map(|(_, id_hash)| *id_hash).collect();
        if !id_hashes.is_empty() {
            let id_hashes = format_large_integer_array(id_hashes);
            new_rows = format!("({new_rows} OR id_hash IN (SELECT arrayJoin({id_hashes})))");
        }
        let new_rows = format!("{} AND {new_rows}", build_time_condition(search_range_ms.clone()));
        DuplicateScan::new(search_range_ms, &new_rows, self.retention_watermark_ms)
    }
}

fn extend_by_one_day(range_ms: &Range<i64>) -> Range<i64> {
    range_ms.start - DAY_MS..range_ms.end + DAY_MS
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_snapshot(day_numbers: Range<u16>) -> PendingDuplicates {
        let create_day =
            |day_number| DayWatermark { day_number, lineage: 1, last_block: 1, row_count: 1, latest_ms: 0 };
        PendingDuplicates {
            search_range_ms: i64::from(day_numbers.start) * DAY_MS..i64::from(day_numbers.end) * DAY_MS,
            days: day_numbers.map(create_day).collect(),
            ..PendingDuplicates::default()
        }
    }

    #[test]
    fn counted_condition_for_one_day_names_only_that_day_and_its_neighbours() {
        let range_ms = 20_000 * DAY_MS..20_001 * DAY_MS;
        assert_eq!(
            create_snapshot(19_000..21_000).build_counted_condition(&range_ms),
            create_snapshot(19_999..20_002).build_counted_condition(&range_ms)
        );
    }

    #[test]
    fn affected_hours_include_superseded_rows_and_spans() {
        let pending = PendingDuplicates {
            superseded_rows: vec![(HOUR_MS + 1, 7), (2 * HOUR_MS - 1, 8)],
            wrapper_spans: vec![SpanSummary { timestamp_ms: 5 * HOUR_MS, ..SpanSummary::default() }],
            ..PendingDuplicates::default()
        };
        assert_eq!(pending.list_affected_hours_ms(), BTreeSet::from([HOUR_MS, 5 * HOUR_MS]));
    }
}
