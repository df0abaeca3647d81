//! Individual requests: a page of them, one with its receipt, or all of them as CSV.

mod cursor;
mod detail;
mod export;
mod list;
mod service;
mod top_cost;
mod view;

pub use cursor::SortOrder;
pub use detail::{ItemView, LineView, RequestDetail};
pub use export::RequestExporter;
pub use list::{RequestListQuery, RequestPage};
pub use service::RequestQueries;
pub use view::RequestView;

/// The columns that identify a row, starting with those of the primary index.
const ROW_KEY: &str = "toStartOfHour(timestamp), account, timestamp, request_id, line";
