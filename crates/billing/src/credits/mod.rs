//! Prepaid credits, and the spend by account that is charged against them.

mod account_spend;
mod amounts;
mod credit;
mod pruned_spend;
mod store;
mod warning;

pub(crate) use account_spend::AccountSpendQueries;
pub(crate) use amounts::{AccountAmounts, AccountCurrency, add_amounts, fetch_amounts};
pub use credit::{Credit, CreditKind, NewCredit};
pub(crate) use pruned_spend::{PrunedSpend, fetch_pruned_before_ms, fetch_pruned_spend, save_pruned_spend};
pub use store::CreditStore;
pub use warning::CreditWarning;
