//! Generates deterministic, realistic usage events for the demo, the tests and the benchmarks.
//!
//! The same [`TrafficConfig`] always produces the same bytes. Conversations start at a rate that varies by hour and
//! weekday, and each then schedules its own turns, so cache behaviour is similar for a thousand events or 100 million.

mod arrival_distribution;
mod config;
mod conversation;
mod event_writer;
mod generator;
mod workload;

pub use config::{TrafficConfig, UsageFormats};
pub use generator::TrafficGenerator;

/// A price catalog for every generated model except the one that is intentionally unpriced.
pub const DEMO_CATALOG: &str = include_str!("demo.toml");

#[cfg(test)]
mod tests;
