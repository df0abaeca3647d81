//! Routes that list, replay and dismiss rejected events.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use meterbook_ingest::{Dismissal, ReplayReport};
use meterbook_query::Reject;
use serde::Serialize;
use utoipa::ToSchema;

use crate::authorization::{Admin, Operator};
use crate::openapi_params::declare_params;
use crate::url_params::{NoQuery, PathId, Query};
use crate::{ApiError, AppState};

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

declare_params!(RejectFilterParams:
    ("code", Text, "Only rejects with this code."),
    ("origin", Text, "Only rejects whose origin starts with this prefix, such as `kafka:` or `file:usage.jsonl`."),
    ("blocking", Text, "Only rejects that block the closing of this month, such as `2026-10`."),
    ("until", Text, "Only rejects received at or before this instant, such as the newest `received_at` of a list."),
);
declare_params!(LimitParam: ("limit", Integer(1, MAX_LIMIT), "The maximum number of entries, newest first. Default: 100."));
declare_params!(DefaultAccountParam: ("account", Text, "The account to assign to events that have none."));

#[derive(Serialize, ToSchema)]
pub(super) struct RejectList {
    data: Vec<Reject>,
    /// The number of matching rejects for each code, regardless of `limit`.
    counts: BTreeMap<String, u64>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Dismissed)]
pub(super) struct DismissResult {
    dismissed: u64,
    /// The id that undoes this dismissal. It is null if no reject matched.
    dismissal_id: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct DismissalList {
    data: Vec<Dismissal>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct UndoResult {
    /// The number of rejects that are unresolved again.
    restored: u64,
}

/// List unresolved rejects
#[utoipa::path(get, path = "/api/v1/rejects", tag = "Operations", params(RejectFilterParams, LimitParam),
    responses((status = 200, description = "The newest unresolved rejects.", body = RejectList)))]
pub(super) async fn list_rejects(
    State(app): State<AppState>,
    _: Operator,
    Query(mut params): Query,
) -> Result<Json<RejectList>, ApiError> {
    let (query, limit) =
        (app.closings.parse_reject_query(&mut params).await?, params.take_number("limit", 1..=MAX_LIMIT)?);
    params.reject_unknown()?;
    let (data, counts) = tokio::try_join!(
        app.rejects.list_rejects(&query, limit.unwrap_or(DEFAULT_LIMIT)),
        app.rejects.count_rejects_by_code(&query)
    )?;
    Ok(Json(RejectList { data, counts: counts.into_iter().collect() }))
}

/// Replay rejects through the ingest pipeline
#[utoipa::path(post, path = "/api/v1/rejects/replay", tag = "Operations", params(RejectFilterParams, DefaultAccountParam),
    responses((status = 200, description = "The result of the replay. Rejects whose events were accepted are resolved.", body = ReplayReport)))]
pub(super) async fn replay_rejects(
    State(app): State<AppState>,
    _: Admin,
    Query(mut params): Query,
) -> Result<Json<ReplayReport>, ApiError> {
    let (query, account) = (app.closings.parse_reject_query(&mut params).await?, params.take_string("account")?);
    params.reject_unknown()?;
    Ok(Json(app.pipeline.replay_rejects(&query, account.as_deref()).await?))
}

/// Mark rejects as resolved without storing their events
#[utoipa::path(post, path = "/api/v1/rejects/dismiss", tag = "Operations", params(RejectFilterParams),
    responses((status = 200, description = "The number of dismissed rejects.", body = DismissResult)))]
pub(super) async fn dismiss_rejects(
    State(app): State<AppState>,
    _: Admin,
    Query(mut params): Query,
) -> Result<Json<DismissResult>, ApiError> {
    let query = app.closings.parse_reject_query(&mut params).await?;
    params.reject_unknown()?;
    if !query.has_selector() {
        return Err(ApiError::invalid_request("specify which rejects to dismiss, with `code`, `origin` or `blocking`"));
    }
    let dismissal = app.dismissals.dismiss_rejects(&query).await?;
    let dismissed = dismissal.as_ref().map_or(0, |dismissal| dismissal.reject_count);
    Ok(Json(DismissResult { dismissed, dismissal_id: dismissal.map(|dismissal| dismissal.id) }))
}

/// List the dismissals that can be undone
#[utoipa::path(get, path = "/api/v1/rejects/dismissals", tag = "Operations", params(LimitParam),
    responses((status = 200, description = "The dismissals, newest first.", body = DismissalList)))]
pub(super) async fn list_dismissals(
    State(app): State<AppState>,
    _: Operator,
    Query(mut params): Query,
) -> Result<Json<DismissalList>, ApiError> {
    let limit = params.take_number("limit", 1..=MAX_LIMIT)?;
    params.reject_unknown()?;
    Ok(Json(DismissalList { data: app.dismissals.list_dismissals(limit.unwrap_or(DEFAULT_LIMIT)).await? }))
}

/// Undo a dismissal
#[utoipa::path(post, path = "/api/v1/rejects/dismissals/{id}/undo", tag = "Operations",
    params(("id" = String, Path, description = "The dismissal's id.")),
    responses((status = 200, description = "The dismissal's rejects are unresolved again.", body = UndoResult)))]
pub(super) async fn undo_dismissal(
    State(app): State<AppState>,
    _: Admin,
    _: NoQuery,
    PathId(id): PathId,
) -> Result<Json<UndoResult>, ApiError> {
    Ok(Json(UndoResult { restored: app.dismissals.undo_dismissal(&id).await? }))
}
