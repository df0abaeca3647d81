//! The single path from an event to the store. Every source fills a [`Batch`], encodes it and writes it.

mod batch;
mod origin;
mod writer;

pub use batch::{Batch, EncodedBatch, EventCounts, PricedRows};
pub use origin::{Origin, Sender};
pub use writer::Pipeline;
