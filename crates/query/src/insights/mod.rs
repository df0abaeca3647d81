//! Finds the causes and the cost of prompt cache misses.
//!
//! The analysis needs individual requests, so it reads a bounded time range and reports that range. No amount is
//! extrapolated beyond it. A miss has at most one cause, so no amount is in two findings.

mod analyzer;
mod causes;
mod finding;
mod kind;
mod miss_groups;
mod sample;
mod savings;
mod time_range;

pub use analyzer::{AnalysisCoverage, CacheAnalyzer, InsightQuery, Insights};
pub use finding::{Finding, Measure};
