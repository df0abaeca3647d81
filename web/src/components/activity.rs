//! A table of requests, each with its `input · N cached · output` token counts and unrounded cost.

use askama::Template;
use jiff::tz::TimeZone;
use meterbook_query::{RequestView, TokenCounts};

use super::{BUCKETS, get_bucket_counts};
use crate::context::PageContext;
use crate::format;
use crate::link::Link;

/// In `viewBox` units.
const BAR_WIDTH: i128 = 1000;

#[derive(Template)]
#[template(path = "components/activity.html")]
pub(crate) struct ActivityTable {
    rows: Vec<ActivityRow>,
    shows_account: bool,
    highlighted_request_id: String,
}

struct ActivityRow {
    request_id: String,
    receipt_url: Link,
    timestamp: String,
    time: String,
    model: String,
    account: String,
    tokens: [String; 3],
    /// The CSS class that distinguishes mostly cache reads from mostly cache writes.
    cache_class: &'static str,
    bar_segments: Vec<(&'static str, i128, i128)>,
    cost: String,
    badges: Vec<(&'static str, &'static str)>,
}

impl ActivityTable {
    pub fn new(context: &PageContext, requests: &[RequestView], tz: &TimeZone) -> Self {
        let rows = requests.iter().map(|request| ActivityRow {
            request_id: request.request_id.clone(),
            receipt_url: build_receipt_link(context, &request.request_id, &request.account, &request.timestamp),
            timestamp: request.timestamp.clone(),
            time: format::format_time(request.timestamp_ms, tz, "%-d %b %H:%M:%S"),
            model: request.model.clone(),
            account: request.account.clone(),
            tokens: [request.tokens.input, request.tokens.cached_tokens(), request.tokens.output]
                .map(format::format_count),
            cache_class: match request.tokens {
                TokenCounts { cache_read: 0, cache_write: 0, .. } => "muted",
                TokenCounts { cache_read, cache_write, .. } if cache_write > cache_read => "warn",
                _ => "good",
            },
            bar_segments: build_token_bar(&request.tokens),
            cost: format_cost(request),
            badges: list_badges(request),
        });
        Self {
            rows: rows.collect(),
            shows_account: !context.grant.scope.is_customer(),
            highlighted_request_id: String::new(),
        }
    }

    pub fn with_highlighted_request(self, request_id: &str) -> Self {
        Self { highlighted_request_id: request_id.into(), ..self }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }
}

/// `account` and `timestamp` make the lookup fast, and distinguish requests that share an id.
pub(crate) fn build_receipt_link(context: &PageContext, request_id: &str, account: &str, timestamp: &str) -> Link {
    let link = context
        .build_link("/request")
        .append_param("id", request_id)
        .append_param("account", account)
        .append_param("at", timestamp);
    context.current_url.get_param("tz").into_iter().fold(link, |link, tz| link.append_param("tz", tz))
}

pub(crate) fn format_cost(request: &RequestView) -> String {
    match (request.cost, request.currency) {
        (Some(cost), Some(currency)) => format::format_exact_money(cost, currency),
        (Some(cost), None) => cost.to_string(),
        _ => format::PLACEHOLDER.into(),
    }
}

/// Returns the label and CSS class of each badge.
pub(crate) fn list_badges(request: &RequestView) -> Vec<(&'static str, &'static str)> {
    let candidates = [
        (request.estimated, "Estimated", "warn"),
        (request.unpriced, "Unpriced", "bad"),
        (request.failed, "Failed", ""),
        (request.line > 0, "Further line", ""),
    ];
    candidates.into_iter().filter(|(applies, ..)| *applies).map(|(_, label, class)| (label, class)).collect()
}

/// Returns the CSS class, x offset and width of each non-empty bucket.
fn build_token_bar(tokens: &TokenCounts) -> Vec<(&'static str, i128, i128)> {
    let scale_count = |count: u64| format::scale_fraction(count.into(), tokens.total_tokens().into(), BAR_WIDTH);
    let mut cumulative_count = 0;
    let segments = BUCKETS.into_iter().zip(get_bucket_counts(tokens)).filter(|(_, count)| *count > 0).map(
        |((_, class), count)| {
            let start = scale_count(cumulative_count);
            cumulative_count += count;
            (class, start, scale_count(cumulative_count) - start)
        },
    );
    segments.collect()
}
