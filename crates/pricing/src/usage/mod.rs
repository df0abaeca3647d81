//! Converts any provider's usage object to disjoint token buckets.
//!
//! `field_aliases` maps field names to meanings, `reader` collects the fields into a `Usage`, `format` defines what a
//! format's counts include, `normalization` reconciles them with the total, and `lines` builds one line per model.

mod counters;
mod field_aliases;
mod format;
mod lines;
mod normalization;
mod parsed;
mod reader;
mod redaction;

pub(crate) use field_aliases::is_root_counter;
pub(crate) use format::UsageFormat;
pub(crate) use parsed::{Usage, parse_count};
pub(crate) use reader::SnapshotReader;
pub(crate) use redaction::{build_raw_usage, redact_usage};
