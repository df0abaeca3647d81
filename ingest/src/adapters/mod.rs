//! Converts other programs' formats to meterbook events. An adapter maps fields and derives the request id. It never
//! prices, passes usage objects through unchanged, and copies no prompt or completion.

pub(crate) mod claude_code;
pub(crate) mod codex;
mod event;
mod json_array;
pub mod litellm;
mod records;
pub mod spans;

pub(crate) use json_array::visit_elements;
pub(crate) use records::{Record, Records};
