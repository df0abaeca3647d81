//! Background writers: deduplication, span resolution, rollups, repricing and retention, and their scheduler.

mod deduplication;
mod repricing;
mod retention;
mod rollup_build;
mod rollups;
mod scheduler;
mod span_resolution;
mod unpriced;

pub use deduplication::deduplicate_all_requests;
pub use repricing::{PriceChange, RepricingReport, reprice_requests};
pub use retention::prune_days;
pub use rollups::RollupBuilder;
pub use scheduler::{discard_derived_data, run_due_maintenance, run_maintenance};
