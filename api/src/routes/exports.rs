//! Routes that export requests and spend as CSV.

use axum::extract::State;
use axum::response::Response;
use meterbook_query::{CsvDialect, Issuer, Selection, SpendQuery};

use crate::authorization::Reader;
use crate::openapi_params::{CsvFormatParams, FilterParams, GroupingParams, declare_params};
use crate::response::build_csv_response;
use crate::url_params::Query;
use crate::{ApiError, AppState};

declare_params!(StatementParam:
    ("statement", Text, "Exports the requests of the statement with this id, as they were billed. It cannot be combined with a filter."),
);
declare_params!(IssuerParam: ("issuer", Text, "The name of the invoice issuer. Default: `meterbook`."));

/// Export requests
#[utoipa::path(get, path = "/api/v1/export/requests.csv", tag = "Exports", params(FilterParams, StatementParam, CsvFormatParams),
    responses((status = 200, description = "A row for each line of each request.", body = String, content_type = "text/csv")))]
pub(super) async fn export_requests(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Response, ApiError> {
    let dialect = CsvDialect::from_query_params(&mut params)?;
    if let Some(id) = params.take_string("statement")? {
        params
            .reject_unknown()
            .map_err(|error| ApiError::invalid_request(format!("{error}; `statement` takes no filter")))?;
        let chunks = app.statements.export_billed_requests(&scope, &id, dialect).await?;
        return Ok(build_csv_response("requests", &id, chunks));
    }
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    params.reject_unknown()?;
    let chunks = app.request_exporter.export_requests(&selection, dialect).await?;
    Ok(build_csv_response("requests", &selection.period().format_file_label(), chunks))
}

/// Export spend
#[utoipa::path(get, path = "/api/v1/export/spend.csv", tag = "Exports", params(FilterParams, GroupingParams, CsvFormatParams),
    responses((status = 200, description = "A row for each group.", body = String, content_type = "text/csv")))]
pub(super) async fn export_spend(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Response, ApiError> {
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    let label = selection.period().format_file_label();
    let query = SpendQuery::from_query_params(&mut params, selection)?;
    let dialect = CsvDialect::from_query_params(&mut params)?;
    params.reject_unknown()?;
    Ok(build_csv_response("spend", &label, app.spend.export_spend(query, dialect).await?))
}

/// Export spend in FOCUS 1.2
///
/// The file omits unpriced requests. The response header `Meterbook-Unpriced-Requests` contains their count.
#[utoipa::path(get, path = "/api/v1/export/focus.csv", tag = "Exports", params(FilterParams, IssuerParam, CsvFormatParams),
    responses((status = 200, description = "A row for each day, account, model, bucket and rate.", body = String, content_type = "text/csv")))]
pub(super) async fn export_focus(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Response, ApiError> {
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    let (issuer, dialect) = (Issuer::from_query_params(&mut params)?, CsvDialect::from_query_params(&mut params)?);
    params.reject_unknown()?;
    let export = app.focus_exporter.export_focus(&selection, issuer, dialect).await?;
    let mut response = build_csv_response("focus", &selection.period().format_file_label(), export.chunks);
    response.headers_mut().insert("meterbook-unpriced-requests", export.unpriced_requests.into());
    Ok(response)
}
