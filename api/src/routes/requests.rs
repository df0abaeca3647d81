//! Routes that return individual metered requests.

use axum::Json;
use axum::extract::State;
use meterbook_auth::Scope;
use meterbook_query::{QueryParams, RequestDetail, RequestListQuery, RequestPage, Selection};

use crate::authorization::Reader;
use crate::openapi_params::{FilterParams, declare_params};
use crate::url_params::{PathId, Query};
use crate::{ApiError, AppState};

declare_params!(PaginationParams:
    ("sort", Enum(&["newest", "cost"]), "`newest` (the default) lists the newest requests first, and `cost` the most expensive."),
    ("limit", Integer(1, 1000), "The maximum number of requests on a page. Default: 100."),
    ("cursor", Text, "The `next_cursor` of the previous page."),
);

fn parse_list_query(app: &AppState, scope: Scope, mut params: QueryParams) -> Result<RequestListQuery, ApiError> {
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    let query = RequestListQuery::from_query_params(&mut params, selection)?;
    params.reject_unknown()?;
    Ok(query)
}

/// List requests
#[utoipa::path(get, path = "/api/v1/requests", tag = "Usage", params(FilterParams, PaginationParams),
    responses((status = 200, description = "A page of requests.", body = RequestPage)))]
pub(super) async fn list_requests(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(params): Query,
) -> Result<Json<RequestPage>, ApiError> {
    Ok(Json(app.requests.list_requests(&parse_list_query(&app, scope, params)?).await?))
}

/// List superseded duplicates
///
/// These requests are not counted, because the same id was received again within 24 hours with another timestamp.
#[utoipa::path(get, path = "/api/v1/twins", operation_id = "list_twins", tag = "Operations", params(FilterParams, PaginationParams),
    responses((status = 200, description = "A page of superseded duplicates.", body = RequestPage)))]
pub(super) async fn list_duplicates(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(params): Query,
) -> Result<Json<RequestPage>, ApiError> {
    Ok(Json(app.requests.list_requests(&parse_list_query(&app, scope, params)?.with_duplicates_only()?).await?))
}

/// Get one request with its receipt
///
/// The search covers all time unless a period is specified. The status is 409 if several accounts have this id and
/// `account` does not select one of them.
#[utoipa::path(get, path = "/api/v1/requests/{request_id}", tag = "Usage",
    params(("request_id" = String, Path, description = "The id that the sender assigned to the request."), FilterParams),
    responses((status = 200, description = "The request, with the rate and cost of each line and bucket.", body = RequestDetail)))]
pub(super) async fn get_request(
    State(app): State<AppState>,
    Reader(scope): Reader,
    PathId(request_id): PathId,
    Query(mut params): Query,
) -> Result<Json<RequestDetail>, ApiError> {
    let selection = Selection::from_query_params_or_all_time(&mut params, scope, &app.settings.timezone)?;
    params.reject_unknown()?;
    Ok(Json(app.requests.get_request(&selection, &request_id).await?))
}
