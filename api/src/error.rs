//! Maps every failure to an HTTP status, a stable error code and a message for the client.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use meterbook_ingest::IngestError;
use meterbook_storage::{ServiceError, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct ErrorBody {
    error: ApiError,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }

    pub fn invalid_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub(crate) fn unauthorized(message: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, "not_found", message)
    }

    /// Logs `cause` and omits it from the response.
    pub fn internal(cause: impl std::fmt::Display) -> Self {
        tracing::error!(%cause, "HTTP request failed");
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "internal",
            "an internal error occurred; the server's log has the cause",
        )
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status_header = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "2")),
            _ => None,
        };
        let mut response = (self.status, Json(ErrorBody { error: self })).into_response();
        response.headers_mut().extend(status_header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

impl From<StoreError> for ApiError {
    /// ClickHouse's error messages can contain SQL and file paths, so they are only logged.
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Unavailable(_) => {
                tracing::warn!(%error, "HTTP request failed");
                Self::new(
                    StatusCode::SERVICE_UNAVAILABLE,
                    "store_unavailable",
                    "ClickHouse is unavailable; try again shortly",
                )
            }
            StoreError::LimitExceeded(_) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "query_too_large", error.to_string())
            }
            StoreError::Pruned => Self::new(StatusCode::CONFLICT, "conflict", error.to_string()),
            StoreError::Refused { .. } | StoreError::Fatal(_) => Self::internal(error),
        }
    }
}

impl From<ServiceError> for ApiError {
    fn from(error: ServiceError) -> Self {
        match error {
            ServiceError::Invalid(message) => Self::invalid_request(message),
            ServiceError::Forbidden(message) => Self::forbidden(message),
            ServiceError::NotFound(message) => Self::not_found(message),
            ServiceError::Conflict(message) => Self::new(StatusCode::CONFLICT, "conflict", message),
            ServiceError::TooLarge(message) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "query_too_large", message),
            ServiceError::Store(error) => error.into(),
        }
    }
}

impl From<IngestError> for ApiError {
    fn from(error: IngestError) -> Self {
        match error {
            IngestError::Busy => Self::new(StatusCode::SERVICE_UNAVAILABLE, "busy", error.to_string()),
            IngestError::TooManyEvents => {
                Self::new(StatusCode::PAYLOAD_TOO_LARGE, "too_many_events", error.to_string())
            }
            IngestError::Export(cause) => Self::invalid_request(cause.to_string()),
            // Whatever the cause, the sender must keep the events and retry.
            IngestError::Store(cause) => StoreError::Unavailable(cause.to_string()).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn store_error_response_omits_the_clickhouse_message() {
        for (error, expected_status) in [
            (StoreError::Unavailable("SELECT secret".into()), StatusCode::SERVICE_UNAVAILABLE),
            (StoreError::Fatal("SELECT secret".into()), StatusCode::INTERNAL_SERVER_ERROR),
        ] {
            let error = ApiError::from(error);
            assert_eq!(error.status, expected_status);
            assert!(!error.message.contains("secret"), "{}", error.message);
        }
    }

    #[test]
    fn only_retryable_status_has_retry_after_header() {
        for (status, expected) in [(429, true), (503, true), (400, false), (500, false)] {
            let response = ApiError::new(StatusCode::from_u16(status).unwrap(), "code", "message").into_response();
            assert_eq!(response.headers().contains_key(header::RETRY_AFTER), expected, "{status}");
        }
    }
}
