//! Converts OpenTelemetry GenAI spans to events. Only an inference span, which represents a request to a model, is
//! metered. Agent, workflow and tool spans duplicate their children's usage, as does an inference span that wraps
//! another.

mod analysis;
mod encoding;
mod error;
mod export_index;
mod inference_span;
mod messages;

pub(crate) use analysis::{AbsentParents, analyze_export, convert_export_line, index_export};
pub use encoding::{OtlpEncoding, encode_protobuf_error};
pub use error::ExportError;
