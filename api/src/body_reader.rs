//! Reads a request body within limits on its size, its transfer rate and the shared memory budget.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use meterbook_ingest::Reservation;
use tokio::time::Instant;

use crate::ApiError;
use crate::body_buffer::BodyBuffer;

const MIN_BYTES_PER_SECOND: u32 = 16 << 10;
/// How far a body may fall behind `MIN_BYTES_PER_SECOND`. Early bytes extend the deadline by at most this.
const MAX_TRANSFER_LAG: Duration = Duration::from_secs(10);

/// Buffers `body` without decompressing it.
pub(crate) async fn receive_body(
    headers: &HeaderMap,
    body: Body,
    limit_bytes: usize,
    memory: Reservation,
) -> Result<BodyBuffer, ApiError> {
    let declared_bytes = headers.get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let mut buffer = BodyBuffer::new(limit_bytes, memory);
    buffer.check_size(declared_bytes.unwrap_or(0))?;
    let mut chunks = body.into_data_stream();
    let mut deadline = Instant::now() + MAX_TRANSFER_LAG;
    while let Some(chunk) = tokio::time::timeout_at(deadline, chunks.next()).await.map_err(|_| build_timeout_error())? {
        let chunk = chunk.map_err(|error| ApiError::invalid_request(format!("the body could not be read: {error}")))?;
        buffer.append(&chunk, declared_bytes)?;
        let extension = Duration::from_secs(chunk.len() as u64) / MIN_BYTES_PER_SECOND;
        deadline = (deadline + extension).min(Instant::now() + MAX_TRANSFER_LAG);
    }
    Ok(buffer)
}

fn build_timeout_error() -> ApiError {
    let (lag_seconds, rate_kib) = (MAX_TRANSFER_LAG.as_secs(), MIN_BYTES_PER_SECOND >> 10);
    let message = format!("the body fell {lag_seconds} s behind the minimum transfer rate of {rate_kib} KiB/s");
    ApiError::new(StatusCode::REQUEST_TIMEOUT, "timeout", message)
}
