//! The request page: the itemized cost of one request, and the adjacent turns of its session.

use askama::Template;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use meterbook_pricing::{Currency, Flags};
use meterbook_query::{Filter, Period, RequestListQuery, RequestView, Selection, SortOrder};
use meterbook_schema::DAY_MS;
use meterbook_storage::ServiceError;

use crate::components::{self, ActivityTable, Bill};
use crate::context::PageContext;
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;

/// Sessions are not indexed, so turns are searched only within this window on each side of the request.
const SESSION_WINDOW_MS: i64 = 3 * 3_600_000;
const MAX_SESSION_ROWS: u32 = 1000;
const TURNS_ON_EACH_SIDE: usize = 8;

#[derive(Template)]
#[template(path = "receipt.html")]
struct ReceiptPage<'a> {
    layout: Layout,
    request: &'a RequestView,
    time: String,
    badges: Vec<(&'static str, &'static str)>,
    lines: Vec<Bill>,
    detail_fields: Vec<DetailField>,
    flags: Vec<(&'static str, &'static str)>,
    same_id_requests: Vec<(&'a str, Link)>,
    session: Option<(ActivityTable, Link)>,
}

#[derive(Template)]
#[template(path = "account_prompt.html")]
struct AccountPromptPage<'a> {
    layout: Layout,
    link: &'a Link,
}

struct DetailField {
    name: &'static str,
    value: String,
    /// Links to the requests with the same value.
    link: Option<Link>,
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    let id =
        context.params.take_string("id")?.ok_or_else(|| ServiceError::Invalid("name a request with `id`".into()))?;
    let timestamp =
        context.params.take_parsed("at", "an instant such as 2026-10-01T09:30:00Z", |text| text.parse().ok())?;
    let mut selection = Selection::from_query_params_or_all_time(
        &mut context.params,
        context.grant.scope.clone(),
        &context.app.settings.timezone,
    )?;
    context.reject_unknown_params()?;
    let tz = selection.period().tz().clone();
    if let Some(ms) = timestamp.map(Timestamp::as_millisecond) {
        selection = selection.with_period(Period::from_range_ms(ms..ms + 1, tz.clone()));
    }
    let app = &context.app;
    let result = match app.requests.get_request(&selection, &id).await {
        // A pasted id may have surrounding whitespace.
        Err(ServiceError::NotFound(_)) if id.trim() != id => app.requests.get_request(&selection, id.trim()).await,
        result => result,
    };
    let detail = match result {
        Err(ServiceError::Conflict(_)) => {
            return render_page(&AccountPromptPage { link: &context.current_url, layout: context.layout });
        }
        result => result?,
    };
    let request = &detail.request;
    let build_same_id_link =
        |timestamp| components::build_receipt_link(&context, &request.request_id, &request.account, timestamp);
    // `unexpressed_charge` describes the model, not the request, and the bill's notes already name the charge.
    let warnings = request.flags.iter().filter(|flag| **flag != "unexpressed_charge");
    render_page(&ReceiptPage {
        request,
        time: format::format_time(request.timestamp_ms, &tz, "%a %-d %b %Y, %H:%M:%S%.3f %Q"),
        badges: components::list_badges(request),
        lines: detail.lines.iter().map(|line| components::build_bill(line, &context.grant.scope)).collect(),
        detail_fields: list_detail_fields(&context, request, &tz),
        flags: warnings.map(|flag| (*flag, Flags::describe_flag(flag))).collect(),
        same_id_requests: detail
            .same_id_at
            .iter()
            .map(|timestamp| (timestamp.as_str(), build_same_id_link(timestamp)))
            .collect(),
        session: load_session_turns(&context, request, &tz).await?,
        layout: context.layout.clone(),
    })
}

/// Links to the Usage page for the request's account, from the day before it to the day after it.
fn build_usage_link(context: &PageContext, request: &RequestView, tz: &TimeZone) -> Link {
    let format_day = |offset: i64| format::format_time(request.timestamp_ms + offset * DAY_MS, tz, "%Y-%m-%d");
    let link = context.current_url.with_route("/usage").filter_params(|name, _| name == "tz");
    link.append_param("from", &format_day(-1))
        .append_param("to", &format_day(2))
        .append_param("account", &request.account)
}

fn list_detail_fields(context: &PageContext, request: &RequestView, tz: &TimeZone) -> Vec<DetailField> {
    let usage_link = build_usage_link(context, request, tz);
    let filters = [
        ("Account", "account", Some(request.account.clone())),
        ("Key", "key_id", request.key_id.clone()),
        ("User", "user", request.user.clone()),
        ("Session", "session", request.session.clone()),
        ("Provider", "provider", request.provider.clone()),
    ];
    let tags = request.tags.iter().map(|(key, value)| ("Tag", "tag", Some(format!("{key}={value}"))));
    let filters = filters.into_iter().chain(tags).filter_map(|(name, filter, value)| {
        value.map(|value| DetailField { name, link: Some(usage_link.with_param(filter, &value)), value })
    });
    let others = [
        ("Model as sent", request.model_as_sent.clone()),
        ("Endpoint", request.endpoint.clone()),
        ("Service tier", request.service_tier.clone()),
        ("Plan", request.plan.clone()),
        ("Status", request.status.map(|status| status.to_string())),
        ("Latency", request.latency_ms.map(|ms| format!("{} ms", format::format_count(ms.into())))),
        ("Revision", (request.revision > 0).then(|| request.revision.to_string())),
        ("Provider's cost", request.provider_cost.map(|cost| format::format_exact_money(cost, Currency::USD))),
    ];
    let others = others.into_iter().filter_map(|(name, value)| Some(DetailField { name, value: value?, link: None }));
    filters.chain(others).collect()
}

async fn load_session_turns(
    context: &PageContext,
    request: &RequestView,
    tz: &TimeZone,
) -> Result<Option<(ActivityTable, Link)>, PageError> {
    let Some(session) = &request.session else { return Ok(None) };
    let filter = Filter { account: vec![request.account.clone()], session: vec![session.clone()], ..Filter::default() };
    let timestamp = request.timestamp_ms;
    let mut turns = Vec::new();
    // If later turns fill `MAX_SESSION_ROWS`, the second query ends at this request.
    for end in [timestamp + SESSION_WINDOW_MS, timestamp + 1] {
        let period = Period::from_range_ms(timestamp - SESSION_WINDOW_MS..end, tz.clone());
        let selection = Selection::new(context.grant.scope.clone(), period, filter.clone())?;
        turns = context
            .app
            .requests
            .list_requests(&RequestListQuery::new(selection, SortOrder::Newest, MAX_SESSION_ROWS))
            .await?
            .data;
        if turns.last().is_some_and(|oldest| oldest.timestamp_ms <= timestamp) {
            break;
        }
    }
    turns.sort_by_key(|turn| turn.timestamp_ms);
    let request_index = turns.partition_point(|turn| turn.timestamp_ms < timestamp);
    let visible_turns = &turns
        [request_index.saturating_sub(TURNS_ON_EACH_SIDE)..turns.len().min(request_index + TURNS_ON_EACH_SIDE + 1)];
    let session_link = build_usage_link(context, request, tz).append_param("session", session);
    Ok(Some((
        ActivityTable::new(context, visible_turns, tz).with_highlighted_request(&request.request_id),
        session_link,
    )))
}
