//! Credits, balances, holds and statements.

mod balances;
mod credits;
mod holds;
mod statements;

pub use balances::{Balance, BalanceQueries};
pub use credits::{Credit, CreditKind, CreditStore, CreditWarning, NewCredit};
pub use holds::{Hold, HoldAdmitter, HoldError, HoldRequest, HoldStore, InsufficientBalance};
pub use statements::{
    CloseBlocker, CloseReport, ClosingStore, MonthCloser, Pagination, STATEMENTS_LEASE, Statement, StatementLine,
    StatementList, StatementQuery, StatementStore, StatementSummary, UnbilledList, UnpricedBlocker, list_unbilled,
    require_billed_before, summarize_spend_before,
};
