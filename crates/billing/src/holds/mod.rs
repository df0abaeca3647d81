//! Holds reserve part of a balance before an LLM request runs. The request's event settles the hold at the actual cost.
//!
//! One process admits holds against in-memory balances, and responds once a hold is durable. A settled hold is removed
//! from memory in the same update that adds its spend.

mod admitter;
mod balance_cache;
mod hold;
mod journal;
mod refresh;
mod row;
mod session;
mod settlement;
mod store;

pub use admitter::HoldAdmitter;
pub use hold::{Hold, HoldError, HoldRequest, InsufficientBalance};
pub use store::HoldStore;
