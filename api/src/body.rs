//! Extractors for the bodies of API requests, which may be compressed.

use axum::extract::{FromRequest, Request};
use meterbook_ingest::Reservation;
use serde::de::DeserializeOwned;

use crate::body_buffer::BodyBuffer;
use crate::body_reader::receive_body;
use crate::compression::Compression;
use crate::{ApiError, AppState};

const MAX_EVENTS_BYTES: usize = 64 << 20;
const MAX_JSON_BYTES: usize = 1 << 20;

/// A decompressed body of up to [`MAX_EVENTS_BYTES`], and its memory reservation.
pub(crate) struct EventsBody(pub Vec<u8>, pub Reservation);

/// A JSON object of up to [`MAX_JSON_BYTES`].
pub(crate) struct JsonBody<T>(pub T);

impl FromRequest<AppState> for EventsBody {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, ApiError> {
        let BodyBuffer { bytes, memory, .. } = read_api_body(request, app, MAX_EVENTS_BYTES).await?;
        Ok(Self(bytes, memory))
    }
}

impl<T: DeserializeOwned> FromRequest<AppState> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, app: &AppState) -> Result<Self, ApiError> {
        let body = read_api_body(request, app, MAX_JSON_BYTES).await?;
        // Serde would also deserialize a struct from an array, by position.
        if !body.bytes.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid_request("the body must be a JSON object"));
        }
        serde_json::from_slice(&body.bytes)
            .map(Self)
            .map_err(|error| ApiError::invalid_request(format!("the body is not valid: {error}")))
    }
}

async fn read_api_body(request: Request, app: &AppState, limit_bytes: usize) -> Result<BodyBuffer, ApiError> {
    let (parts, body) = request.into_parts();
    let compression = Compression::from_headers(&parts.headers)?;
    let memory = app.memory_budget.start_reservation(app.authenticate(&parts).await?.key_hash());
    let received = receive_body(&parts.headers, body, limit_bytes, memory).await?;
    let Some(compression) = compression else { return Ok(received) };
    tokio::task::spawn_blocking(move || compression.decompress(received)).await.map_err(ApiError::internal)?
}
