//! The two encodings of OTLP over HTTP, and the response bodies in each.

use prost::Message;
use serde_json::json;

use super::messages::{ExportResponse, PartialSuccess, RpcStatus};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OtlpEncoding {
    Protobuf,
    Json,
}

impl OtlpEncoding {
    /// Encodes the response to an export. Exporters log `reason`, and resend none of the spans.
    pub fn encode_response(self, rejected_spans: u64, reason: String) -> Vec<u8> {
        let partial_success = (rejected_spans > 0).then_some(PartialSuccess { rejected_spans, error_message: reason });
        match (self, partial_success) {
            (Self::Protobuf, partial_success) => ExportResponse { partial_success }.encode_to_vec(),
            (Self::Json, None) => b"{}".to_vec(),
            (Self::Json, Some(partial)) => {
                let partial =
                    json!({"rejectedSpans": rejected_spans.to_string(), "errorMessage": partial.error_message});
                json!({"partialSuccess": partial}).to_string().into_bytes()
            }
        }
    }
}

/// Encodes the error response to a protobuf export.
pub fn encode_protobuf_error(message: String) -> Vec<u8> {
    RpcStatus { message }.encode_to_vec()
}
