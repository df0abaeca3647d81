//! The route that ingests OpenTelemetry spans over OTLP.

use axum::RequestExt;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use meterbook_ingest::BodyFormat;
use meterbook_ingest::adapters::spans::{OtlpEncoding, encode_protobuf_error};

use crate::authorization::Ingester;
use crate::body::EventsBody;
use crate::url_params::NoQuery;
use crate::{ApiError, AppState};

const ENCODINGS: [(&str, OtlpEncoding); 2] =
    [("application/x-protobuf", OtlpEncoding::Protobuf), ("application/json", OtlpEncoding::Json)];

/// Send OpenTelemetry traces
///
/// The body is an OTLP export in protobuf or JSON, optionally compressed with gzip. GenAI inference spans are metered,
/// and other spans are ignored. Rejected spans are reported as a partial success.
#[utoipa::path(post, path = "/v1/traces", tag = "Ingest",
    request_body(content((Object = "application/json", example = json!({"resourceSpans": []})), ("application/x-protobuf"))),
    responses((status = 200, description = "The accepted spans are stored. The response has the same encoding as the request.",
               content((Object = "application/json"), ("application/x-protobuf")))))]
pub(super) async fn send_traces(State(app): State<AppState>, headers: HeaderMap, request: Request) -> Response {
    let content_type =
        headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next()).unwrap_or_default();
    let encoding = ENCODINGS.into_iter().find(|(media_type, _)| content_type.trim().eq_ignore_ascii_case(media_type));
    let mut error = match ingest_spans(&app, encoding, request).await {
        Ok(response) => return response,
        Err(error) => error,
    };
    // An exporter drops its spans after a 500, and retries after a 503.
    if error.status.is_server_error() {
        error.status = StatusCode::SERVICE_UNAVAILABLE;
    }
    let Some((media_type, OtlpEncoding::Protobuf)) = encoding else { return error.into_response() };
    let error_body = encode_protobuf_error(format!("{}: {}", error.code, error.message));
    let mut response = error.into_response().map(|_| error_body.into());
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

async fn ingest_spans(
    app: &AppState,
    encoding: Option<(&'static str, OtlpEncoding)>,
    mut request: Request,
) -> Result<Response, ApiError> {
    let ingester: Ingester = request.extract_parts_with_state(app).await?;
    let _: NoQuery = request.extract_parts_with_state(app).await?;
    let EventsBody(body, memory) = request.extract_with_state(app).await?;
    let Some((media_type, encoding)) = encoding else {
        let message = "Content-Type must be application/x-protobuf or application/json";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message));
    };
    let rejected =
        app.ingest_batcher.submit(body, BodyFormat::Otlp(encoding), ingester.to_sender(), memory).await?.rejected;
    let reason = rejected.first().map(|first| format!("{}: {}", first.code, first.message)).unwrap_or_default();
    Ok(([(header::CONTENT_TYPE, media_type)], encoding.encode_response(rejected.len() as u64, reason)).into_response())
}
