//! Monthly statements. A closing copies the requests that it bills, so later changes to them cannot alter it.
//!
//! A later closing bills such changes as adjustments: the difference from everything that was billed before.

mod adjustments;
mod billed_rows;
mod blockers;
mod close;
mod closing;
mod closing_store;
mod csv;
mod draft;
mod pagination;
mod preconditions;
mod pruning;
mod rounding;
mod statement;
mod statement_store;
mod unbilled;

pub use blockers::{CloseBlocker, UnpricedBlocker};
pub use close::{CloseReport, MonthCloser, STATEMENTS_LEASE};
pub use closing_store::ClosingStore;
pub use pagination::Pagination;
pub use pruning::{require_billed_before, summarize_spend_before};
pub use statement::{Statement, StatementLine, StatementList, StatementQuery, StatementSummary};
pub use statement_store::StatementStore;
pub use unbilled::{UnbilledList, list_unbilled};
