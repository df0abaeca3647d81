//! Routes that close a month and return its statements.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use meterbook_billing::{
    CloseReport, Pagination, Statement, StatementList, StatementQuery, UnbilledList, list_unbilled,
};
use meterbook_query::CsvDialect;
use serde::Deserialize;
use utoipa::ToSchema;

use crate::authorization::{Admin, Reader};
use crate::body::JsonBody;
use crate::openapi_params::{AccountParam, CsvFormatParams, declare_params};
use crate::response::{build_csv_response, select_creation_status};
use crate::url_params::{NoQuery, PathId, Query};
use crate::{ApiError, AppState};

declare_params!(MonthParam: ("month", Text, "A closed month, such as `2026-10`. Default: every closed month."));
declare_params!(LimitParam: ("limit", Integer(1, 10_000), "The maximum number of statements or unbilled accounts in the response. Default: all."));
declare_params!(CursorParam: ("cursor", Text, "The `next_cursor` of the previous page."));

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CloseRequest {
    #[schema(example = "2026-10")]
    month: String,
    /// Closes the month even if it has not ended, or has unpriced requests, unresolved rejects or events still in Kafka.
    force: Option<bool>,
}

/// Close a month
///
/// The server's `--timezone` determines when the month starts and ends. Closing the same month again has no effect.
#[utoipa::path(post, path = "/api/v1/statements/close", tag = "Statements", request_body = CloseRequest, params(LimitParam),
    responses((status = 201, description = "The month's statements.", body = CloseReport),
        (status = 200, description = "The month was already closed.", body = CloseReport)))]
pub(super) async fn close_month(
    State(app): State<AppState>,
    _: Admin,
    Query(mut params): Query,
    JsonBody(request): JsonBody<CloseRequest>,
) -> Result<(StatusCode, Json<CloseReport>), ApiError> {
    let limit = Pagination::take_limit(&mut params)?;
    params.reject_unknown()?;
    let report = app.close_month(request.month, request.force == Some(true), limit).await?;
    Ok((select_creation_status(!report.already_closed), Json(report)))
}

/// List statements
#[utoipa::path(get, path = "/api/v1/statements", tag = "Statements", params(MonthParam, AccountParam, LimitParam, CursorParam),
    responses((status = 200, description = "The statements, latest month first.", body = StatementList)))]
pub(super) async fn list_statements(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Json<StatementList>, ApiError> {
    let query = StatementQuery::from_query_params(&mut params, scope)?;
    let pagination = Pagination::from_query_params(&mut params)?;
    params.reject_unknown()?;
    Ok(Json(app.statements.list_statements(&query, &pagination).await?))
}

/// Get a statement
#[utoipa::path(get, path = "/api/v1/statements/{id}", tag = "Statements",
    params(("id" = String, Path, description = "The statement's id.")),
    responses((status = 200, description = "The statement, with its lines and credits.", body = Statement)))]
pub(super) async fn get_statement(
    State(app): State<AppState>,
    Reader(scope): Reader,
    _: NoQuery,
    PathId(id): PathId,
) -> Result<Json<Statement>, ApiError> {
    Ok(Json(app.statements.get_statement(&scope, &id).await?))
}

/// Get the amounts that are not on a statement yet
#[utoipa::path(get, path = "/api/v1/statements/unbilled", tag = "Statements", params(AccountParam, LimitParam, CursorParam),
    responses((status = 200, description = "A row for each account and currency.", body = UnbilledList)))]
pub(super) async fn get_unbilled(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Json<UnbilledList>, ApiError> {
    let scope = scope.restrict_to_account(params.take_string("account")?)?;
    let pagination = Pagination::from_query_params(&mut params)?;
    params.reject_unknown()?;
    Ok(Json(list_unbilled(&app.store, &scope, &pagination).await?))
}

/// Export a statement's lines
#[utoipa::path(get, path = "/api/v1/statements/{id}/lines.csv", tag = "Statements",
    params(("id" = String, Path, description = "The statement's id."), CsvFormatParams),
    responses((status = 200, description = "A row for each line.", body = String, content_type = "text/csv")))]
pub(super) async fn export_statement(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
    PathId(id): PathId,
) -> Result<Response, ApiError> {
    let dialect = CsvDialect::from_query_params(&mut params)?;
    params.reject_unknown()?;
    Ok(build_csv_response("statement", &id, app.statements.export_statement(&scope, &id, dialect).await?))
}

/// Export statements
#[utoipa::path(get, path = "/api/v1/export/statements.csv", tag = "Exports", params(MonthParam, AccountParam, CsvFormatParams),
    responses((status = 200, description = "Each account's balances, top-ups and charges.", body = String, content_type = "text/csv")))]
pub(super) async fn export_statements(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Response, ApiError> {
    let query = StatementQuery::from_query_params(&mut params, scope)?;
    let dialect = CsvDialect::from_query_params(&mut params)?;
    params.reject_unknown()?;
    let chunks = app.statements.export_statements(&query, dialect).await?;
    Ok(build_csv_response("statements", query.month.as_deref().unwrap_or("all"), chunks))
}
