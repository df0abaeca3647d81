//! Tests of the pricing crate's public API, built as one test binary.

mod cases;
mod catalog;
mod docs;
mod events;
mod formats;
mod import;
mod money;
mod plans;
mod properties;
mod redaction;
mod streams;
mod support;
