//! The pipeline that prices events and stores their rows, and its sources: HTTP, Kafka and files.

pub mod adapters;
mod catalog;
mod dismissals;
mod error;
pub mod files;
mod http;
pub mod kafka;
mod memory_budget;
mod offset_checkpoints;
mod pipeline;
mod replay;

pub use catalog::{CatalogChange, CatalogSource, CatalogSourceError, CatalogStore, StoredCatalog};
pub use dismissals::{Dismissal, DismissalStore};
pub use error::IngestError;
pub use http::{BodyFormat, IngestBatcher, IngestReport, RejectedEvent};
pub use memory_budget::{MemoryBudget, Reservation};
pub use offset_checkpoints::{OffsetCheckpoint, PartitionProgress, list_offset_checkpoints, save_progress};
pub use pipeline::{Batch, EncodedBatch, EventCounts, Origin, Pipeline, PricedRows, Sender};
pub use replay::ReplayReport;
