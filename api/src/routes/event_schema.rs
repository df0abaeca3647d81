//! The route that serves the JSON Schema of an event.

use axum::Json;
use serde_json::Value;

use crate::url_params::NoQuery;

/// Get the JSON Schema of an event
///
/// This route requires no key. The schema applies to HTTP bodies, Kafka message values and lines of a file.
#[utoipa::path(get, path = "/api/v1/event.schema.json", tag = "Ingest", security(()),
    responses((status = 200, description = "A JSON Schema.", body = Object)))]
pub(super) async fn get_event_schema(_: NoQuery) -> Json<Value> {
    Json(meterbook_pricing::build_event_schema())
}
