//! Extractors for the query string and the path parameter of a request.

use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use meterbook_query::QueryParams;

use crate::{ApiError, AppState};

/// The decoded query string. The handler must take its parameters and then reject any that remain.
pub(crate) struct Query(pub QueryParams);

impl FromRequestParts<AppState> for Query {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &AppState) -> Result<Self, ApiError> {
        Ok(Self(form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).collect()))
    }
}

/// Rejects every query parameter.
pub(crate) struct NoQuery;

impl FromRequestParts<AppState> for NoQuery {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        Query::from_request_parts(request, app).await?.0.reject_unknown()?;
        Ok(Self)
    }
}

/// The only parameter in a route's path.
pub(crate) struct PathId(pub String);

impl FromRequestParts<AppState> for PathId {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let id = Path::from_request_parts(request, app).await;
        id.map(|Path(id)| Self(id)).map_err(|rejection| ApiError::invalid_request(rejection.body_text()))
    }
}
