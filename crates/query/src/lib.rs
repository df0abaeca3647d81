//! Read-only queries: filters, spend, requests, exports, cache findings and rejects. Nothing here writes or takes a lock.
//!
//! Pages, JSON, CSV and commands all read through a [`Selection`], which cannot be built without the caller's scope.
//! Sums are exact at every moment, because a rollup is used only for rows that have not changed since it was built.

mod consumer_progress;
mod csv_writer;
mod duplicates;
mod filter;
mod filter_definition;
mod focus;
mod insights;
mod interval;
mod model_names;
mod params;
mod period;
mod rate_card_totals;
mod rate_cards;
mod rejects;
mod requests;
mod retention;
mod rollups;
mod selection;
mod spans;
mod spend;
mod time_condition;
mod verification;

pub use consumer_progress::{ReportedProgress, list_active_progress, list_progress};
pub use csv_writer::{CsvDialect, CsvStream, CsvWriter, strip_formula_guard};
pub use duplicates::{
    DeduplicationCheckpoint, DuplicateScan, PendingDuplicates, list_deduplication_progress, plan_duplicate_scans,
};
pub use filter::{FILTERS, Filter};
pub use filter_definition::FilterDefinition;
pub use focus::{FocusExporter, Issuer};
pub use insights::{AnalysisCoverage, CacheAnalyzer, Finding, InsightQuery, Insights, Measure};
pub use interval::Interval;
pub use model_names::{ModelNames, list_visible_prices, load_model_names};
pub use params::QueryParams;
pub use period::Period;
pub use rate_card_totals::RateCardTotals;
pub use rate_cards::{RateCardCache, RateCardRow};
pub use rejects::{Reject, RejectQueries, RejectQuery};
pub use requests::{
    ItemView, LineView, RequestDetail, RequestExporter, RequestListQuery, RequestPage, RequestQueries, RequestView,
    SortOrder,
};
pub use retention::fetch_retention_watermark;
pub use rollups::{CUTOFF_DAY, DayCoverage, PLAN_LIFETIME, RollupLevel, list_manifests, load_rollup_coverage};
pub use selection::Selection;
pub use spans::{PendingSpans, SpanSummary, WrapperDetector, build_span_rows_condition};
pub use spend::{Dimension, SpendQueries, SpendQuery, SpendReport, SpendRow, TokenCounts};
pub use time_condition::{build_time_condition, format_timestamp_literal};
pub use verification::Verifier;
