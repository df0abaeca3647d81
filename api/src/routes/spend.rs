//! The route that returns aggregated spend.

use axum::Json;
use axum::extract::State;
use meterbook_query::{Selection, SpendQuery, SpendReport};

use crate::authorization::Reader;
use crate::openapi_params::{FilterParams, GroupingParams};
use crate::url_params::Query;
use crate::{ApiError, AppState};

/// Get spend grouped by model or other dimensions
#[utoipa::path(get, path = "/api/v1/spend", tag = "Usage", params(FilterParams, GroupingParams),
    responses((status = 200, description = "Up to 100,000 groups, and the totals.", body = SpendReport)))]
pub(super) async fn get_spend(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Json<SpendReport>, ApiError> {
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    let query = SpendQuery::from_query_params(&mut params, selection)?;
    params.reject_unknown()?;
    Ok(Json(app.spend.query_spend(&query).await?))
}
