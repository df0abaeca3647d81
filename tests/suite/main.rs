//! Integration tests that need ClickHouse or a Kafka broker, linked as one test binary.

mod support;

mod access;
mod adapters;
mod credits;
mod deduplication;
mod exports;
mod filter_variables;
mod finance_pages;
mod first_run;
mod import;
mod ingest_load;
mod insights;
mod kafka;
mod model_names;
mod pages;
mod price_commands;
mod prices;
mod pruning;
mod read_load;
mod read_only;
mod reads;
mod rejects;
mod released_schemas;
mod rollups;
mod statements;
mod store;
mod traces;
mod wrapper_spans;
mod zero_usage;
