//! Tests of the conversion from a file's bytes to requests. They need no store.

mod agents;
mod json;
mod support;
mod tables;
