//! The route that ingests usage events.

use axum::extract::State;
use axum::response::Response;
use meterbook_ingest::{BodyFormat, RejectedEvent};
use meterbook_pricing::RejectionCode;

use crate::authorization::Ingester;
use crate::body::EventsBody;
use crate::receipt::{ReceiptBody, build_receipt_response};
use crate::url_params::NoQuery;
use crate::{ApiError, AppState};

/// Send usage events
///
/// The body is an object, an array or JSON Lines, optionally compressed with gzip or zstd. The response is sent once
/// the rows are on disk and visible to queries. After any other outcome, resend the same events: they are counted once.
#[utoipa::path(post, path = "/api/v1/events", tag = "Ingest",
    request_body(content = Object, example = json!({
        "request_id": "req_01", "timestamp": "2026-10-05T09:30:00Z", "account": "acme", "model": "gpt-4o",
        "usage": {"prompt_tokens": 10000, "completion_tokens": 300, "prompt_tokens_details": {"cached_tokens": 9880}}
    })),
    responses((status = 200, description = "At least one event is stored.", body = ReceiptBody),
              (status = 422, description = "No event was accepted.", body = ReceiptBody)))]
pub(super) async fn send_events(
    State(app): State<AppState>,
    ingester: Ingester,
    _: NoQuery,
    EventsBody(body, memory): EventsBody,
) -> Result<Response, ApiError> {
    let mut receipt = app.ingest_batcher.submit(body, BodyFormat::Events, ingester.to_sender(), memory).await?;
    if receipt.accepted == 0 && receipt.rejected.is_empty() {
        let message = "the body contains no event; send an object, an array or JSON Lines".into();
        receipt.rejected.push(RejectedEvent { index: 0, code: RejectionCode::EmptyEvent.as_str(), message });
    }
    Ok(build_receipt_response(receipt))
}
