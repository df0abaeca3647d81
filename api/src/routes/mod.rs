//! The HTTP handlers, one file for each resource.
//!
//! Doc comments of handlers and schemas become the OpenAPI text. Generated clients depend on operation ids and schema
//! names, so `operation_id` and `schema(as)` pin those that differ from the Rust name.

mod credits;
mod event_schema;
mod events;
mod exports;
mod health;
mod holds;
mod insights;
mod keys;
mod links;
mod litellm;
mod prices;
mod registry;
mod rejects;
mod requests;
mod spend;
mod statements;
mod traces;

pub(crate) use registry::{build_api_routes, build_operations_routes};
