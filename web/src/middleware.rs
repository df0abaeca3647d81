//! The middleware that runs before every page handler.

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use meterbook_api::{ApiError, AppState};
use meterbook_auth::Grant;

use crate::context::RequestInfo;
use crate::error::{PageError, render_error_page};
use crate::layout::Layout;
use crate::link::Link;

/// Authenticates the request, rejects cross-origin form posts, and renders a handler's failure as an error page.
pub(crate) async fn prepare_request(State(app): State<AppState>, request: Request, next: Next) -> Response {
    let (mut request_parts, body) = request.into_parts();
    let base_path = app.settings.public_url.base_path();
    let current_url = form_urlencoded::parse(request_parts.uri.query().unwrap_or_default().as_bytes())
        .filter(|(_, value)| !value.is_empty())
        .fold(Link::new(base_path, request_parts.uri.path()), |link, (name, value)| link.append_param(&name, &value));
    let grant = match authenticate_request(&app, &request_parts).await {
        Ok(grant) => grant,
        Err(error) => {
            return render_error_page(Layout::new(base_path, &current_url, None), error.status, &error.message);
        }
    };
    let layout = Layout::new(base_path, &current_url, grant.as_ref());
    let reader_grant = grant.clone().filter(|_| request_parts.method.is_safe());
    let (body, _memory_permit) = match app.read_form(grant.as_ref(), &request_parts.headers, body).await {
        Ok(form) => form,
        Err(error) => return render_error_page(layout, error.status, &error.message),
    };
    request_parts.extensions.insert(RequestInfo { grant, current_url, layout: layout.clone() });
    let handler = next.run(Request::from_parts(request_parts, body));
    let response = match reader_grant {
        Some(grant) => app.read_admission.run_read(&grant, handler).await.map_err(PageError::from).into_response(),
        None => handler.await,
    };
    match response.extensions().get() {
        Some(PageError::Failed(status, message)) => render_error_page(layout, *status, message),
        _ => response,
    }
}

async fn authenticate_request(app: &AppState, request_parts: &Parts) -> Result<Option<Grant>, ApiError> {
    if !request_parts.method.is_safe() {
        app.require_same_origin(&request_parts.headers)?;
    }
    // Signing out must not depend on ClickHouse.
    if request_parts.uri.path() == "/sign-out" {
        return Ok(None);
    }
    match app.authenticate(request_parts).await {
        Err(error) if error.status == StatusCode::UNAUTHORIZED => Ok(None),
        result => result.map(Some),
    }
}
