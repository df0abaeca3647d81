//! Assembles the HTTP routers from the routes, their middleware and the fallbacks.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{any, get};
use axum::{Json, Router};
use tower_http::catch_panic::CatchPanicLayer;
use tower_http::set_header::SetResponseHeaderLayer;
use utoipa::openapi::Server;

use crate::openapi::get_openapi_document;
use crate::read_admission::admit_read;
use crate::routes::{build_api_routes, build_operations_routes};
use crate::{ApiError, AppState};

/// Builds the router for the API and `pages`. Each route is served both with and without the public URL's base path,
/// since some proxies strip that path and others do not.
pub fn build_router(app: AppState, pages: Router<AppState>) -> Router {
    let base_path = app.settings.public_url.base_path().to_owned();
    let mut document = get_openapi_document().clone();
    document.servers = Some(vec![Server::new(if base_path.is_empty() { "/" } else { &base_path })]);
    let reject_method = || async {
        ApiError::new(
            StatusCode::METHOD_NOT_ALLOWED,
            "method_not_allowed",
            "this route takes only the methods in the Allow header",
        )
    };
    let router = Router::from(build_api_routes())
        .route_layer(axum::middleware::from_fn_with_state(app.clone(), admit_read))
        .route("/api/v1/openapi.json", get(Json(document)))
        .route("/api/{*rest}", any(|| async { ApiError::not_found("no such route; /api/v1/openapi.json lists them") }))
        .method_not_allowed_fallback(reject_method)
        .merge(pages)
        .layer(CatchPanicLayer::custom(|_| ApiError::internal("a handler panicked").into_response()))
        .layer(SetResponseHeaderLayer::if_not_present(header::CACHE_CONTROL, HeaderValue::from_static("no-store")))
        .layer(SetResponseHeaderLayer::overriding(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff")))
        .with_state(app);
    if base_path.is_empty() {
        router
    } else {
        Router::new().nest_service(&base_path, router.clone()).fallback_service(router)
    }
}

/// Builds the router of a process that serves only probes and metrics, such as a standalone Kafka worker.
pub fn build_operations_router(app: AppState) -> Router {
    build_operations_routes().with_state(app).into()
}
