//! The result type of page handlers. Every API error is rendered as an error page inside the layout.

use askama::Template;
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use meterbook_api::ApiError;

use crate::layout::Layout;
use crate::link::Link;

pub(crate) type PageResult = Result<Response, PageError>;

pub(crate) fn render_page(page: &impl Template) -> PageResult {
    Ok(Html(page.render().map_err(ApiError::internal)?).into_response())
}

#[derive(Clone, Debug)]
pub(crate) enum PageError {
    Failed(StatusCode, String),
    Redirect(Link),
}

impl<E: Into<ApiError>> From<E> for PageError {
    fn from(error: E) -> Self {
        let ApiError { status, message, .. } = error.into();
        Self::Failed(status, message)
    }
}

impl IntoResponse for PageError {
    /// Stores a failure in the response extensions. `middleware::prepare_request` has the layout and renders it.
    fn into_response(self) -> Response {
        match &self {
            Self::Redirect(link) => Redirect::to(&link.to_string()).into_response(),
            Self::Failed(status, _) => (*status, axum::Extension(self)).into_response(),
        }
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage<'a> {
    layout: Layout,
    status: u16,
    title: &'static str,
    message: &'a str,
}

pub(crate) fn render_error_page(layout: Layout, status: StatusCode, message: &str) -> Response {
    let is_retryable = matches!(status, StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS);
    let retry_after = is_retryable.then_some([(header::RETRY_AFTER, "2")]);
    let title = match status {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::UNAUTHORIZED => "Not signed in",
        StatusCode::FORBIDDEN => "Not allowed",
        _ if is_retryable => "Unavailable for now",
        status if status.is_client_error() => "That cannot be done",
        _ => "Something went wrong",
    };
    (status, retry_after, render_page(&ErrorPage { layout, status: status.as_u16(), title, message })).into_response()
}
