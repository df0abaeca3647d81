//! Writes an encoded batch in a background task, and retries until it is durable.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use backon::Retryable;
use meterbook_storage::{RETRY_POLICY, StoreError};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::health::WorkerHealth;
use crate::{EncodedBatch, Pipeline};

#[derive(Clone)]
pub(super) struct BatchWriter {
    pub(super) pipeline: Pipeline,
    pub(super) runtime: Handle,
    pub(super) health: WorkerHealth,
    /// Aborts the write in progress. Cancelled when a stopping worker's drain timeout expires.
    pub(super) abort_token: CancellationToken,
}

/// A handle to a write in progress.
pub(super) struct PendingWrite(mpsc::Receiver<()>);

pub(super) enum WriteStatus {
    Durable,
    Pending,
    Aborted,
}

impl BatchWriter {
    pub(super) fn start_write(&self, batch: EncodedBatch) -> PendingWrite {
        let (durable_sender, durable_receiver) = mpsc::channel();
        let writer = self.clone();
        self.runtime.spawn(async move {
            if let Some(Ok(())) = writer.abort_token.run_until_cancelled(writer.write_until_durable(&batch)).await {
                drop(batch);
                let _ = durable_sender.send(());
            }
        });
        PendingWrite(durable_receiver)
    }

    /// Retries permanent errors too: no event can cause one, so the operator must fix it, and skipping the batch would
    /// lose it. Fails only with [`StoreError::Pruned`]. The worker then reads the messages again, and rejects the
    /// pruned ones.
    async fn write_until_durable(&self, batch: &EncodedBatch) -> Result<(), StoreError> {
        (|| self.pipeline.write_batch(batch))
            .retry(RETRY_POLICY)
            .when(|error| !matches!(error, StoreError::Pruned))
            .notify(|error, delay| {
                tracing::warn!(%error, "cannot store a batch from Kafka; retrying in {delay:.1?}");
                metrics::counter!("meterbook_kafka_write_retries_total").increment(1);
                self.health.lock_issues().store = Some("the Kafka worker cannot write to ClickHouse");
            })
            .await?;
        if self.health.lock_issues().store.take().is_some() {
            tracing::info!("batches from Kafka are being stored again");
        }
        Ok(())
    }
}

impl PendingWrite {
    pub(super) fn wait_for_status(&self, timeout: Duration) -> WriteStatus {
        match self.0.recv_timeout(timeout) {
            Ok(()) => WriteStatus::Durable,
            Err(RecvTimeoutError::Timeout) => WriteStatus::Pending,
            Err(RecvTimeoutError::Disconnected) => WriteStatus::Aborted,
        }
    }
}
