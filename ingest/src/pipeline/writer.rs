//! Creates batches and writes them.
//!
//! Writing is idempotent, so a source retries an [`EncodedBatch`] until it succeeds, and acknowledges its input only
//! then. The table's version column decides which of a request's events counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use meterbook_pricing::{Catalog, RateCard};
use meterbook_query::{RateCardRow, fetch_retention_watermark};
use meterbook_schema::{DAY_MS, HOUR_MS, get_now_ms};
use meterbook_storage::{Store, StoreError, retry_while_unavailable};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::batch::{Batch, EncodedBatch};

const RETRY_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Pipeline {
    store: Store,
    catalog: watch::Receiver<Arc<Catalog>>,
    /// As last read from the store.
    retention_watermark_ms: Arc<AtomicI64>,
    saved_rate_card_ids: Arc<Mutex<HashSet<u64>>>,
}

impl Pipeline {
    /// Each batch is priced with the value that `catalog` has when the batch is created.
    pub async fn open(store: &Store, catalog: watch::Receiver<Arc<Catalog>>) -> Result<Self, StoreError> {
        let retention_watermark_ms = Arc::new(fetch_retention_watermark(store).await?.into());
        Ok(Self { store: store.clone(), catalog, retention_watermark_ms, saved_rate_card_ids: Arc::default() })
    }

    pub async fn with_fixed_catalog(store: &Store, catalog: Arc<Catalog>) -> Result<Self, StoreError> {
        Self::open(store, watch::channel(catalog).1).await
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.borrow())
    }

    pub fn retention_watermark_ms(&self) -> i64 {
        self.retention_watermark_ms.load(Ordering::Relaxed)
    }

    pub fn create_batch(&self) -> Batch {
        Batch::new(self.catalog(), self.retention_watermark_ms())
    }

    /// Makes one attempt. On `Ok` the rows and the rejects are durable and visible to queries. On
    /// [`StoreError::Pruned`] the source must read its events into a new batch, which rejects the pruned ones.
    pub async fn write_batch(&self, batch: &EncodedBatch) -> Result<(), StoreError> {
        self.save_rate_cards(&batch.rate_cards).await?;
        self.check_retention(batch).await?;
        self.store.insert_block(&batch.block).await?;
        // A pruning reads the rows after it raises the watermark, so either it sums these rows or this check fails.
        self.check_retention(batch).await?;
        self.store.insert_rows("rejects", &batch.rejects).await?;
        // Span resolution looks for a span's rows only while the span is new, so the rows come first.
        self.store.insert_rows("spans", &batch.span_summaries).await?;
        batch.record_metrics();
        Ok(())
    }

    /// Retries for [`RETRY_TIMEOUT`] while ClickHouse is unavailable.
    pub async fn write_with_retry(&self, batch: &EncodedBatch) -> Result<(), StoreError> {
        retry_while_unavailable(RETRY_TIMEOUT, || self.write_batch(batch)).await
    }

    /// Only a day that has ended can be pruned, so a batch of the current day costs no query.
    async fn check_retention(&self, batch: &EncodedBatch) -> Result<(), StoreError> {
        // The hour allows for a local clock that is behind ClickHouse's.
        let day_start_ms = (get_now_ms() + HOUR_MS) / DAY_MS * DAY_MS;
        let Some(earliest_ms) = batch.block.earliest_ms().filter(|ms| *ms < day_start_ms) else { return Ok(()) };
        let watermark_ms = fetch_retention_watermark(&self.store).await?;
        self.retention_watermark_ms.store(watermark_ms, Ordering::Relaxed);
        if earliest_ms < watermark_ms { Err(StoreError::Pruned) } else { Ok(()) }
    }

    /// A rate card must be stored before any row that refers to it.
    async fn save_rate_cards(&self, cards: &[Arc<RateCard>]) -> Result<(), StoreError> {
        let new_cards = cards.iter().filter(|card| !self.saved_rate_card_ids.lock().contains(&card.id()));
        let rows = new_cards.map(|card| Ok(RateCardRow { id: card.id(), card: serde_json::to_string(card)? }));
        let rows = rows.collect::<Result<Vec<_>, serde_json::Error>>();
        let rows = rows.map_err(|error| StoreError::Fatal(format!("a rate card cannot be serialized: {error}")))?;
        self.store.insert_rows("rate_cards", &rows).await?;
        self.saved_rate_card_ids.lock().extend(rows.iter().map(|row| row.id));
        Ok(())
    }
}
