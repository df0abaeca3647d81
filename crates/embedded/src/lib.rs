//! Finds, starts and supervises the embedded ClickHouse.
//!
//! The engine is ClickHouse's library, libchdb, run in a child process behind ClickHouse's HTTP interface. All client
//! processes of a data directory share one engine. It serves only requests that carry its secret, is restarted after a
//! crash, and runs until its last client has exited.

mod child;
mod config;
mod data_directory;
mod endpoint;
mod engine;
mod error;
mod library;
mod process;
mod scratch;
mod write_guard;

pub use child::{CHILD_COMMAND, run_child};
pub use endpoint::{Endpoint, SECRET_HEADER};
pub use engine::{Engine, EngineOptions};
pub use error::EngineError;
pub use scratch::ScratchDirectory;
