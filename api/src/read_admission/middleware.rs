//! Applies read admission to the API's routes.

use axum::extract::{MatchedPath, Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;

use crate::{ApiError, AppState};

/// Runs the request under a read or export permit. Writes, probes and `/metrics` bypass admission.
pub(crate) async fn admit_read(
    State(app): State<AppState>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if !request.method().is_safe() || !request.uri().path().starts_with("/api/") {
        return Ok(next.run(request).await);
    }
    let is_export = request.extensions().get::<MatchedPath>().is_some_and(|route| route.as_str().ends_with(".csv"));
    let (parts, body) = request.into_parts();
    let authentication = app.authenticate(&parts).await;
    let handler = next.run(Request::from_parts(parts, body));
    match authentication {
        Ok(grant) if is_export => app.read_admission.run_export(&grant, handler).await,
        Ok(grant) => app.read_admission.run_read(&grant, handler).await,
        // The route decides whether it needs a key.
        Err(error) if error.status == StatusCode::UNAUTHORIZED => Ok(handler.await),
        Err(error) => Err(error),
    }
}
