//! One module per page, with its handlers and its template struct.

mod cache;
mod credits;
mod exports;
mod health;
mod keys;
mod models;
mod receipt;
mod reference;
mod router;
mod sign_in;
mod statements;
mod usage;

pub use router::build_page_router;
