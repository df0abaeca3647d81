//! OpenTelemetry traces, in which several spans may describe one model call. One rule detects the wrapper spans, both
//! within an export during ingest and across the stored exports of a trace.

mod pending;
mod resolutions;
mod summary;
mod wrappers;

pub use pending::{PendingSpans, build_span_rows_condition};
pub use summary::SpanSummary;
pub use wrappers::WrapperDetector;
