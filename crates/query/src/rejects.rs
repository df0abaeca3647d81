//! Queries on rejected events that are not resolved yet.

use std::ops::Range;

use jiff::Timestamp;
use meterbook_pricing::EARLIEST_EVENT_MS;
use meterbook_schema::{MAX_TIMESTAMP_MS, RejectRow, format_instant};
use meterbook_storage::{RowCursor, ServiceError, Sql, Store};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::params::QueryParams;
use crate::time_condition::format_timestamp_literal;

#[derive(Debug, Serialize, ToSchema)]
pub struct Reject {
    /// Where the event came from: a Kafka offset, a line of a file, or `http`.
    pub origin: String,
    pub received_at: String,
    pub code: String,
    pub message: String,
    /// The length of the input in bytes.
    pub length: u64,
    pub hash: String,
    /// The event's fields, with no prompt or completion text. Null if the input was not JSON.
    #[schema(value_type = Option<Object>)]
    pub event: Option<Box<RawValue>>,
}

/// A filter on unresolved rejects. The default matches all.
#[derive(Clone, Debug, Default)]
pub struct RejectQuery {
    pub code: Option<String>,
    /// A prefix of the origin.
    pub origin: Option<String>,
    /// Only rejects received at or before this instant.
    pub received_until: Option<Timestamp>,
    /// Only rejects that hold an event which could belong to one of these ranges of Unix milliseconds.
    pub event_ranges_ms: Option<Vec<Range<i64>>>,
}

/// The unresolved rejects that have one code.
#[derive(Debug)]
pub struct RejectGroup {
    pub code: String,
    pub count: u64,
    pub last_received_at: String,
}

impl RejectQuery {
    /// A parenthesized subquery with every column of the unresolved rejects that match.
    pub fn build_subquery(&self, sql: &mut Sql) -> String {
        let mut condition = "(resolved = 0 OR reopened = 1) AND dismissal_id = ''".to_owned();
        if let Some(code) = &self.code {
            condition += &format!(" AND code = {}", sql.bind_string(code));
        }
        if let Some(origin) = &self.origin {
            condition += &format!(" AND startsWith(origin, {})", sql.bind_string(origin));
        }
        if let Some(until) = self.received_until {
            let until_ms = until.as_millisecond().clamp(0, MAX_TIMESTAMP_MS);
            condition += &format!(" AND received_at <= {}", format_timestamp_literal(until_ms));
        }
        let Some(ranges) = &self.event_ranges_ms else {
            return format!("(SELECT * FROM rejects FINAL WHERE {condition})");
        };
        let tuples: Vec<String> = ranges.iter().map(|range| format!("({}, {})", range.start, range.end)).collect();
        let subquery = include_str!("rejects_in_ranges.sql")
            .replace("$EARLIEST_EVENT_MS", &EARLIEST_EVENT_MS.to_string())
            .replace("$RANGES", &tuples.join(", "))
            .replace("$CONDITION", &condition);
        format!("({subquery})")
    }

    /// Takes `code`, `origin`, and `until`.
    pub fn from_query_params(params: &mut QueryParams) -> Result<Self, ServiceError> {
        Ok(Self {
            code: params.take_string("code")?,
            origin: params.take_string("origin")?,
            received_until: params
                .take_parsed("until", "an instant such as 2026-10-01T09:30:00Z", |text| text.parse().ok())?,
            event_ranges_ms: None,
        })
    }

    /// Whether `code`, `origin` or `blocking` is set. A dismissal requires one, so that it cannot match all by accident.
    pub fn has_selector(&self) -> bool {
        self.code.is_some() || self.origin.is_some() || self.event_ranges_ms.is_some()
    }
}

/// Lists and counts unresolved rejects.
#[derive(Clone)]
pub struct RejectQueries {
    store: Store,
}

impl RejectQueries {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Returns the `limit` newest rejects.
    pub async fn list_rejects(&self, query: &RejectQuery, limit: u32) -> Result<Vec<Reject>, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT origin, received_at, code, message, length, hash, event FROM {} \
             ORDER BY received_at DESC, origin LIMIT {limit}",
            query.build_subquery(&mut sql)
        );
        let rows = self
            .store
            .fetch_all::<(String, i64, String, String, u64, u64, String)>(sql.with_statement(statement))
            .await?;
        let rejects = rows.into_iter().map(|(origin, received_ms, code, message, length, hash, event)| Reject {
            origin,
            received_at: format_instant(received_ms),
            code,
            message,
            length,
            hash: format!("{hash:016x}"),
            event: RawValue::from_string(event).ok(),
        });
        Ok(rejects.collect())
    }

    /// The request id, truncated to 80 characters, and the origin of the newest rejects.
    pub async fn list_rejected_request_ids(
        &self,
        query: &RejectQuery,
        limit: u32,
    ) -> Result<Vec<(String, String)>, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT leftUTF8(toValidUTF8(JSONExtractString(event, 'request_id')), 80), origin FROM {} \
             ORDER BY received_at DESC, origin LIMIT {limit}",
            query.build_subquery(&mut sql)
        );
        Ok(self.store.fetch_all(sql.with_statement(statement)).await?)
    }

    /// Returns the groups by count, largest first.
    pub async fn group_rejects_by_code(&self, query: &RejectQuery) -> Result<Vec<RejectGroup>, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT code, count() AS reject_count, toUnixTimestamp64Milli(max(received_at)) FROM {} \
             GROUP BY code ORDER BY reject_count DESC, code",
            query.build_subquery(&mut sql)
        );
        let rows = self.store.fetch_all::<(String, u64, i64)>(sql.with_statement(statement)).await?;
        let groups = rows.into_iter().map(|(code, count, last_received_ms)| RejectGroup {
            code,
            count,
            last_received_at: format_instant(last_received_ms),
        });
        Ok(groups.collect())
    }

    /// Returns each code with its count, largest first.
    pub async fn count_rejects_by_code(&self, query: &RejectQuery) -> Result<Vec<(String, u64)>, ServiceError> {
        Ok(self.group_rejects_by_code(query).await?.into_iter().map(|group| (group.code, group.count)).collect())
    }

    /// Every matching reject as it is stored.
    pub async fn stream_reject_rows(&self, query: &RejectQuery) -> Result<RowCursor<RejectRow>, ServiceError> {
        let mut sql = Sql::default();
        let columns = <RejectRow as clickhouse::Row>::COLUMN_NAMES.join(", ");
        let statement = format!("SELECT {columns} FROM {}", query.build_subquery(&mut sql));
        Ok(self.store.stream_rows(sql.with_statement(statement))?)
    }
}
