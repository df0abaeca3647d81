//! The Kafka worker: a member of a consumer group that feeds the pipeline.
//!
//! An offset is stored only after every message before it is durable, as a row or as a reject. Nothing here prevents
//! a message from being read twice: the store deduplicates requests.

mod assignment;
mod checkpoint_store;
mod config;
mod framing;
mod group_context;
mod health;
mod monitor;
mod partition_metrics;
mod publisher;
mod reader;
mod resume;
mod start_offset;
mod topic_description;
mod worker;
mod writer;

pub use config::{BrokerConfig, KafkaError, Subscription};
pub use health::WorkerHealth;
pub use publisher::Publisher;
pub use worker::Worker;
