//! Spans that are stored and not yet resolved, and what they imply for the requests of their traces.

use clickhouse::Row;
use meterbook_storage::{
    INSERT_ORDER, Store, StoreError, build_after_block_condition, format_large_integer_array, list_partition_watermarks,
};

use super::resolutions::SpanResolutions;
use super::summary::SpanSummary;
use crate::time_condition::build_time_condition;

/// New spans are compared with those stored up to this long before the earliest of them started or was stored. Live
/// traffic therefore scans a few partitions, and only late spans scan all that are retained.
const LOOKBACK_HOURS: u32 = 6;
/// These two bound the memory of a resolution.
const SPANS_PER_SHARD: u64 = 1_000_000;
const MAX_SPANS_PER_TRACE: u64 = 100_000;

/// The rows of `spans` after the checkpoint in `span_marks`.
pub struct PendingSpans {
    /// The checkpoint to store once every shard is applied.
    pub last_block: u64,
    pub shard_count: u64,
    new_spans_condition: String,
    first_hour: u32,
}

impl PendingSpans {
    /// Returns `None` if every stored span is resolved.
    pub async fn load(store: &Store) -> Result<Option<Self>, StoreError> {
        let partitions = list_partition_watermarks(store, "spans").await?;
        let Some(last_block) = partitions.into_iter().map(|(_, last_block)| last_block).max() else { return Ok(None) };
        let resolved_block = store.fetch_or_default::<u64>("SELECT max(last_block) FROM span_marks").await?;
        if resolved_block >= last_block {
            return Ok(None);
        }
        let new_spans_condition = build_after_block_condition(&resolved_block.to_string());
        let query = format!(
            "SELECT count(), toUInt32(min(if(is_stored, least(stored_hour, toUInt32(intDiv(timestamp_ms, 3600000))), \
             stored_hour))) FROM spans WHERE {new_spans_condition}"
        );
        let (span_count, earliest_hour) = store.fetch_or_default::<(u64, u32)>(query).await?;
        Ok(Some(Self {
            last_block,
            shard_count: span_count.div_ceil(SPANS_PER_SHARD),
            new_spans_condition,
            first_hour: earliest_hour.saturating_sub(LOOKBACK_HOURS),
        }))
    }

    /// Resolves each trace of `shard` that has a new span, as if all its spans had come in one export.
    pub async fn resolve_shard(&self, store: &Store, shard: u64) -> Result<SpanResolutions, StoreError> {
        let query = include_str!("pending_traces.sql")
            .replace("$COLUMNS", &SpanSummary::COLUMN_NAMES.join(", ").replace("is_new", "toBool($NEW) AS is_new"))
            .replace("$NEW", &format!("{} AND trace % {} = {shard}", self.new_spans_condition, self.shard_count))
            .replace("$FIRST_HOUR", &self.first_hour.to_string())
            .replace("$INSERT_ORDER", INSERT_ORDER)
            .replace("$MAX_SPANS", &MAX_SPANS_PER_TRACE.to_string());
        let (mut spans, mut resolutions) = (store.stream_rows::<SpanSummary>(query)?, SpanResolutions::default());
        let mut trace: Vec<SpanSummary> = Vec::new();
        while let Some(span) = spans.next().await? {
            if trace.last().is_some_and(|last| last.trace != span.trace) {
                resolutions.add_trace(&mut trace);
                trace.clear();
            }
            trace.push(span);
        }
        resolutions.add_trace(&mut trace);
        Ok(resolutions)
    }
}

/// The condition on `requests` for the rows of `spans`.
pub fn build_span_rows_condition(spans: &[SpanSummary]) -> String {
    let timestamps_ms = || spans.iter().map(|span| span.timestamp_ms);
    let format_column = |get_value: fn(&SpanSummary) -> u64| format_large_integer_array(spans.iter().map(get_value));
    format!(
        "{} AND (id_hash, xxh3(toString(account)), toUInt64(toUnixTimestamp64Milli(timestamp))) IN \
         (SELECT untuple(arrayJoin(arrayZip({}, {}, {}))))",
        build_time_condition(timestamps_ms().min().unwrap_or(0)..timestamps_ms().max().unwrap_or(0) + 1),
        format_column(|span| span.request),
        format_column(|span| span.account),
        format_column(|span| span.timestamp_ms.unsigned_abs())
    )
}
