//! Spend summed by any grouping and interval.

mod dimension;
mod export;
mod query;
mod remainder;
mod row;
mod service;
mod sums;

pub use dimension::Dimension;
pub use query::SpendQuery;
pub use row::{SpendReport, SpendRow, TokenCounts};
pub use service::SpendQueries;
