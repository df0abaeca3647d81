//! The JSON response to an ingest request.

use axum::Json;
use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use meterbook_ingest::{IngestReport, RejectedEvent};
use serde::Serialize;
use utoipa::ToSchema;

/// A response with more rejected events than this is streamed in chunks of this many.
const REJECTIONS_PER_CHUNK: usize = 128;

#[derive(Serialize, ToSchema)]
#[schema(as = Receipt)]
pub(crate) struct ReceiptBody {
    accepted: u64,
    rejected: Vec<RejectedEvent>,
}

/// The status is 422 if events were rejected and none was accepted.
pub(crate) fn build_receipt_response(receipt: IngestReport) -> Response {
    let is_all_rejected = receipt.accepted == 0 && !receipt.rejected.is_empty();
    let status = if is_all_rejected { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    if receipt.rejected.len() <= REJECTIONS_PER_CHUNK {
        return (status, Json(ReceiptBody { accepted: receipt.accepted, rejected: receipt.rejected })).into_response();
    }
    let starts = (0..receipt.rejected.len()).step_by(REJECTIONS_PER_CHUNK);
    let chunks = futures_util::stream::iter(starts.map(move |start| serialize_chunk(&receipt, start)));
    (status, [(header::CONTENT_TYPE, "application/json")], Body::from_stream(chunks)).into_response()
}

/// Serializes the fragment of a [`ReceiptBody`] that contains the rejected events from index `start`.
fn serialize_chunk(receipt: &IngestReport, start: usize) -> serde_json::Result<String> {
    let end = receipt.rejected.len().min(start + REJECTIONS_PER_CHUNK);
    let array = serde_json::to_string(&receipt.rejected[start..end])?;
    let prefix = if start == 0 { format!(r#"{{"accepted":{},"rejected":["#, receipt.accepted) } else { ",".into() };
    let suffix = if end == receipt.rejected.len() { "]}" } else { "" };
    Ok([&prefix, &array[1..array.len() - 1], suffix].concat())
}
