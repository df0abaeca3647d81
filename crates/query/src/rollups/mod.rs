//! Reading rollups, which are a cache of sums over `requests`. The `maintenance` crate builds them.

mod coverage;
mod index;
mod manifest;
mod read_plan;

pub use coverage::DayCoverage;
pub(crate) use coverage::RollupCoverage;
pub(crate) use index::is_coverage_valid;
pub use index::load_rollup_coverage;
pub use manifest::{CUTOFF_DAY, PLAN_LIFETIME, list_manifests};
pub use read_plan::RollupLevel;
