//! The span fields that are needed to detect a parent span that duplicates its descendants' usage.

use clickhouse::Row;
use serde::{Deserialize, Serialize};

/// Ids and names are xxh3 hashes, and 0 means absent.
#[derive(Clone, Copy, Debug, Default, Row, Serialize, Deserialize)]
pub struct SpanSummary {
    pub trace: u64,
    pub id: u64,
    pub parent: u64,
    /// The span is a tool or an agent. Its descendant calls never duplicate an ancestor call.
    pub is_actor: bool,
    pub is_embedding: bool,
    /// The span represents a model call.
    pub is_call: bool,
    /// Its event is valid and has tokens, so it can replace an ancestor span.
    pub is_billable: bool,
    /// Its event is in `requests`.
    pub is_stored: bool,
    /// Its sender is bound to `account`, so it affects no other account.
    pub is_bound: bool,
    /// Span resolution has not processed it yet. Computed by the query, and not stored.
    pub is_new: bool,
    /// The provider's id of the response.
    pub response: u64,
    /// As the span reports them.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// `input_tokens` may or may not include these two.
    pub cache_read_tokens: u32,
    pub cache_write_tokens: u32,
    pub account: u64,
    pub timestamp_ms: i64,
    pub request: u64,
}

impl SpanSummary {
    /// Spans with equal keys are one request.
    pub(super) fn get_request_key(&self) -> (u64, u64) {
        (self.account, self.request)
    }
}
