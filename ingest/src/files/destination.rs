//! The destination of an import's events.

use std::sync::Arc;

use meterbook_pricing::Catalog;

use crate::Pipeline;

/// Where an import sends its priced events.
#[derive(Clone)]
pub enum ImportDestination {
    /// Inserts the events into the store.
    Store(Pipeline),
    /// Prices every event and stores nothing.
    DryRun(Arc<Catalog>),
    /// Prices every event, stores nothing, and prints the accepted events as JSON Lines.
    StandardOutput(Arc<Catalog>),
}
