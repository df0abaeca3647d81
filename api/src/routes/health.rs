//! Probes for load balancers, and metrics for Prometheus.

use axum::extract::State;
use axum::http::StatusCode;

use crate::authorization::Operator;
use crate::{ApiError, AppState};

/// Check that the process is running
#[utoipa::path(get, path = "/healthz", operation_id = "healthz", tag = "Operations", security(()),
    responses((status = 200, description = "The process is running.", body = String)))]
pub(super) async fn check_liveness() -> &'static str {
    "ok\n"
}

/// Check that ClickHouse responds and the Kafka worker is healthy
#[utoipa::path(get, path = "/readyz", operation_id = "readyz", tag = "Operations", security(()),
    responses((status = 200, description = "The process is ready.", body = String)))]
pub(super) async fn check_readiness(State(app): State<AppState>) -> Result<&'static str, ApiError> {
    let store_error = app.store.ping().await.err().map(|_| "ClickHouse is unavailable".to_owned());
    match store_error.or_else(|| (app.settings.readiness_check)()) {
        None => Ok("ready\n"),
        Some(reason) => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_ready", reason)),
    }
}

/// Get metrics for Prometheus
#[utoipa::path(get, path = "/metrics", operation_id = "metrics", tag = "Operations",
    responses((status = 200, description = "The metrics in Prometheus's text format.", body = String)))]
pub(super) async fn get_metrics(State(app): State<AppState>, _: Operator) -> String {
    (app.settings.render_metrics)()
}
