//! Errors that fail a whole OTLP export.

use super::messages::MAX_PARTS;

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error("the body is not an OTLP trace export in protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("the body is not an OTLP trace export in JSON, with ids in hexadecimal: {0}")]
    Json(#[from] serde_json::Error),
    #[error(
        "an export is limited to {MAX_PARTS} spans and attributes, or objects and lists in JSON; send smaller batches"
    )]
    TooManyParts,
}
