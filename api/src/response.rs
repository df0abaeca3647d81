//! Response helpers that several routes share.

use axum::body::Body;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use futures_util::TryStreamExt;
use meterbook_query::CsvStream;

/// Returns 201 if an idempotent request created its resource, and 200 if the resource already existed.
pub(crate) fn select_creation_status(is_created: bool) -> StatusCode {
    if is_created { StatusCode::CREATED } else { StatusCode::OK }
}

/// Streams `chunks` as the attachment `{name}_{label}.csv`. `label` is not escaped, so it must not contain user input.
///
/// An error in the stream aborts the connection, so a truncated file never looks complete.
pub(crate) fn build_csv_response(name: &str, label: &str, chunks: CsvStream) -> Response {
    let headers = [
        (header::CONTENT_TYPE, "text/csv; charset=utf-8".to_owned()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename=\"{name}_{label}.csv\"")),
    ];
    let chunks = chunks.inspect_err(|error| tracing::warn!(%error, "an export was aborted"));
    (headers, Body::from_stream(chunks)).into_response()
}
