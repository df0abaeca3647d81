//! The Health page: ingestion lag, rejects and unpriced models, with the actions that resolve them.

use askama::Template;
use axum::body::Bytes;
use jiff::Timestamp;
use meterbook_auth::Scope;
use meterbook_ingest::Dismissal;
use meterbook_query::{
    Dimension, Filter, Period, QueryParams, Reject, RejectQuery, ReportedProgress, Selection, SpendQuery,
    list_active_progress,
};
use meterbook_storage::{ServiceError, list_day_watermarks};

use crate::components::CatalogChanges;
use crate::context::{PageContext, parse_form_fields};
use crate::error::{PageError, PageResult, render_page};
use crate::format;
use crate::layout::Layout;
use crate::link::Link;

const MAX_LISTED_REJECTS: u32 = 20;
const MAX_UNPRICED_MODELS: u32 = 50;
const MAX_LISTED_DISMISSALS: u32 = 20;
/// The parameters that narrow the list of reject codes. Links, forms and redirects keep them.
const REJECT_FILTERS: [&str; 2] = ["origin", "blocking"];
/// A worker reports every few seconds.
const REPORT_TIMEOUT_MS: i64 = 30_000;

#[derive(Template)]
#[template(path = "health.html")]
struct HealthPage {
    layout: Layout,
    is_admin: bool,
    result_message: Option<String>,
    health_issue: Option<String>,
    stats: [(&'static str, String); 4],
    partitions: Vec<PartitionRow>,
    catalog_changes: CatalogChanges,
    reasons: Vec<RejectReason>,
    /// The month whose blocking rejects are listed.
    blocking_month: Option<String>,
    is_filtered: bool,
    dismissals: Vec<(String, Dismissal)>,
    code: Option<String>,
    rejects: Vec<(String, Reject)>,
    unpriced: Vec<(String, String, Link)>,
    snippet: String,
}

struct RejectReason {
    code: String,
    count: String,
    link: Link,
    /// Identifies the rejects that `count` covers, so that the form acts on no others.
    hidden_fields: Link,
}

#[derive(Clone, Copy)]
enum RejectAction {
    Replay,
    Dismiss,
    Undo,
}

struct PartitionRow {
    report: ReportedProgress,
    lag: String,
    stored_until: String,
    stale_duration: Option<String>,
}

/// The result of a POST, which its redirect carries as counts in the URL.
fn take_result_message(params: &mut QueryParams) -> Result<Option<String>, ServiceError> {
    let mut take_count = |name| params.take_parsed(name, "a whole number", |text| text.parse::<u64>().ok());
    let replay_counts = (take_count("accepted")?, take_count("still_rejected")?, take_count("not_replayable")?);
    Ok(match (replay_counts, take_count("dismissed")?, take_count("restored")?) {
        ((Some(accepted), Some(rejected), Some(not_replayable)), ..) => {
            let [accepted, rejected, not_replayable] = [accepted, rejected, not_replayable].map(format::format_count);
            Some(format!(
                "Replayed: {accepted} accepted, {rejected} still rejected, {not_replayable} with no JSON to replay."
            ))
        }
        (_, Some(0), _) => {
            Some("Nothing was dismissed, because the rejects have changed since the page was loaded.".into())
        }
        (_, Some(count), _) => {
            Some(format!("Dismissed {}. You can undo it under Rejects.", format::format_quantity(count, "reject")))
        }
        (.., Some(count)) => Some(format!("Restored {}.", format::format_quantity(count, "reject"))),
        _ => None,
    })
}

/// Replays, dismisses or undoes, and redirects to the page with the result.
pub(super) async fn resolve_rejects(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    let (mut fields, app) = (parse_form_fields(&body), &context.app);
    let build_missing_error = |name: &str| ServiceError::Invalid(format!("`{name}` is required; reload the page"));
    let actions = [("replay", RejectAction::Replay), ("dismiss", RejectAction::Dismiss), ("undo", RejectAction::Undo)];
    let action = fields.take_choice("action", &actions)?.ok_or_else(|| build_missing_error("action"))?;
    let filters = fields.pairs().iter().filter(|(name, _)| REJECT_FILTERS.contains(&name.as_str()));
    let target = filters.fold(context.build_link("/health"), |link, (name, value)| link.append_param(name, value));
    let query = context.app.closings.parse_reject_query(&mut fields).await?;
    let counts = match action {
        RejectAction::Replay => {
            query.code.as_ref().ok_or_else(|| build_missing_error("code"))?;
            let result = context.app.pipeline.replay_rejects(&query, None).await?;
            vec![
                ("accepted", result.accepted),
                ("still_rejected", result.still_rejected),
                ("not_replayable", result.not_replayable),
            ]
        }
        RejectAction::Dismiss => {
            query.code.as_ref().ok_or_else(|| build_missing_error("code"))?;
            query.received_until.ok_or_else(|| build_missing_error("until"))?;
            let shown_count = fields.take_parsed("shown_count", "a whole number", |text| text.parse::<u64>().ok())?;
            let shown_count = shown_count.ok_or_else(|| build_missing_error("shown_count"))?;
            // `until` excludes later arrivals, but not an older reject that a slow insert or an undo has added since.
            let current_count: u64 =
                app.rejects.count_rejects_by_code(&query).await?.iter().map(|(_, count)| count).sum();
            let dismissal =
                if current_count <= shown_count { app.dismissals.dismiss_rejects(&query).await? } else { None };
            vec![("dismissed", dismissal.map_or(0, |dismissal| dismissal.reject_count))]
        }
        RejectAction::Undo => {
            let dismissal_id =
                fields.take_string("dismissal_id")?.ok_or_else(|| build_missing_error("dismissal_id"))?;
            match app.dismissals.undo_dismissal(&dismissal_id).await {
                // A repeated submission finds the dismissal already undone.
                Err(ServiceError::NotFound(_)) => vec![("restored", 0)],
                result => vec![("restored", result?)],
            }
        }
    };
    Err(PageError::Redirect(
        counts.into_iter().fold(target, |link, (name, count)| link.append_param(name, &count.to_string())),
    ))
}

pub(super) async fn show_page(mut context: PageContext) -> PageResult {
    context.grant.scope.require_operator("this page")?;
    let (reject_query, result_message) = (
        context.app.closings.parse_reject_query(&mut context.params).await?,
        take_result_message(&mut context.params)?,
    );
    context.reject_unknown_params()?;
    let (app, tz) = (&context.app, &context.app.settings.timezone);
    let now_ms = Timestamp::now().as_millisecond();
    let all_time = Period::new(Timestamp::MIN, Timestamp::MAX, tz.clone());
    let selection = Selection::new(Scope::AllAccounts, all_time, Filter { unpriced: Some(true), ..Filter::default() })?;
    let by_model = SpendQuery::new(selection, vec![Dimension::Model], None)?.with_top_rows(MAX_UNPRICED_MODELS);
    let all_rejects_query = RejectQuery::default();
    let all_codes_query = RejectQuery { code: None, ..reject_query.clone() };
    let (groups, dismissals) = (
        app.rejects.group_rejects_by_code(&all_codes_query).await?,
        app.dismissals.list_dismissals(MAX_LISTED_DISMISSALS).await?,
    );
    let (days, progress, reasons, rejects, unpriced) = tokio::join!(
        list_day_watermarks(&app.store),
        list_active_progress(&app.store),
        app.rejects.count_rejects_by_code(&all_rejects_query),
        app.rejects.list_rejects(&reject_query, MAX_LISTED_REJECTS),
        app.spend.query_spend(&by_model)
    );
    let (days, progress, reasons, rejects, unpriced) = (days?, progress?, reasons?, rejects?, unpriced?);

    let newest_request_age = days.last().map(|day| format!("{} ago", format::format_duration(now_ms - day.latest_ms)));
    let stale_partition_count =
        progress.iter().filter(|report| get_stale_duration_ms(report, now_ms).is_some()).count() as u64;
    let lag = (!progress.is_empty()).then(|| match progress.iter().map(|report| report.lag).sum() {
        lag if stale_partition_count == 0 => format::format_count(lag),
        0 => "Unknown".into(),
        lag => format!("{} or more", format::format_count(lag)),
    });
    let stale_warning = (stale_partition_count > 0).then(|| {
        let partitions = format::format_quantity(stale_partition_count, "Kafka partition");
        format!("No worker is reading {partitions}. Check that the workers run, and that they reach the brokers.")
    });
    let stats = [
        ("Newest request", newest_request_age.unwrap_or(format::PLACEHOLDER.into())),
        ("Waiting in Kafka", lag.unwrap_or(format::PLACEHOLDER.into())),
        ("Unresolved rejects", format::format_count(reasons.iter().map(|(_, count)| count).sum())),
        ("Unpriced requests", format::format_count(unpriced.totals.iter().map(|row| row.unpriced_requests).sum())),
    ];
    let format_timestamp = |ms| format::format_time(ms, tz, "%-d %b %H:%M:%S");
    let partitions = progress.into_iter().map(|report| PartitionRow {
        lag: format::format_count(report.lag),
        stored_until: if report.consumed_until_ms > 0 {
            format_timestamp(report.consumed_until_ms)
        } else {
            format::PLACEHOLDER.into()
        },
        stale_duration: get_stale_duration_ms(&report, now_ms).map(format::format_duration),
        report,
    });
    let filtered_page = context.current_url.filter_params(|name, _| REJECT_FILTERS.contains(&name));
    let reasons = groups.into_iter().map(|group| {
        let link = filtered_page.with_param("code", &group.code);
        let hidden_fields =
            link.with_param("until", &group.last_received_at).append_param("shown_count", &group.count.to_string());
        RejectReason { code: group.code, count: format::format_count(group.count), link, hidden_fields }
    });
    let dismissals = dismissals.into_iter().map(|dismissal| {
        (
            dismissal.dismissed_at.parse().map(Timestamp::as_millisecond).map(format_timestamp).unwrap_or_default(),
            dismissal,
        )
    });
    let format_received_at =
        |reject: &Reject| reject.received_at.parse().map(Timestamp::as_millisecond).map(format_timestamp);
    let models =
        unpriced.data.iter().filter_map(|row| Some((row.dimension_value(&Dimension::Model)?, row.unpriced_requests)));
    let build_usage_link = |model| {
        context
            .build_link("/usage")
            .append_param("model", model)
            .append_param("unpriced", "true")
            .append_param("from", crate::url_params::EARLIEST_DATE)
    };
    render_page(&HealthPage {
        layout: context.layout.clone(),
        is_admin: context.is_admin(),
        result_message,
        health_issue: (context.app.settings.readiness_check)().or(stale_warning),
        stats,
        partitions: partitions.collect(),
        catalog_changes: CatalogChanges::load(&app.catalogs, tz).await?,
        reasons: reasons.collect(),
        blocking_month: context.current_url.get_param("blocking").map(str::to_owned),
        is_filtered: reject_query.has_selector(),
        dismissals: dismissals.collect(),
        code: reject_query.code,
        rejects: rejects.into_iter().map(|reject| (format_received_at(&reject).unwrap_or_default(), reject)).collect(),
        snippet: models.clone().map(|(model, _)| format_catalog_entry(model)).collect::<Vec<_>>().join("\n\n"),
        unpriced: models
            .map(|(model, count)| (model.to_owned(), format::format_count(count), build_usage_link(model)))
            .collect(),
    })
}

/// Returns the age of a partition's lag measurement if it exceeds `REPORT_TIMEOUT_MS`. A worker that is disconnected
/// from its brokers keeps reporting the last lag.
fn get_stale_duration_ms(report: &ReportedProgress, now_ms: i64) -> Option<i64> {
    let is_caught_up = report.lag == 0 && report.consumed_until_ms > 0;
    let watermark_age_ms = if is_caught_up { now_ms - report.consumed_until_ms } else { 0 };
    Some(report.age_ms.max(watermark_age_ms)).filter(|&ms| ms > REPORT_TIMEOUT_MS)
}

/// The prices are empty, which the catalog rejects, so pasting the entry unedited cannot make a model free.
fn format_catalog_entry(model: &str) -> String {
    // A JSON string is a TOML string too.
    let id = serde_json::Value::from(model);
    format!(
        "[[models]]\nid = {id}\ninput = \"\"         # per million tokens\noutput = \"\"\n# cache_read = \"\"  # else as input"
    )
}
