//! Sends stored rejects through the pipeline again. An accepted one is marked as resolved after its rows are written.

use meterbook_query::{RejectQueries, RejectQuery};
use meterbook_storage::ServiceError;
use serde::Serialize;

use crate::{Origin, Pipeline, Sender};

#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub struct ReplayReport {
    pub accepted: u64,
    pub still_rejected: u64,
    /// Rejects whose input was not JSON, and so was not stored.
    pub not_replayable: u64,
}

impl Pipeline {
    /// Replays the rejects that match `query`. `account` is the default for events that were sent without one.
    pub async fn replay_rejects(
        &self,
        query: &RejectQuery,
        account: Option<&str>,
    ) -> Result<ReplayReport, ServiceError> {
        let mut rejects = RejectQueries::new(self.store()).stream_reject_rows(query).await?;
        let (mut report, mut batch) = (ReplayReport::default(), self.create_batch());
        while let Some(reject) = rejects.next().await? {
            if reject.event.is_empty() {
                report.not_replayable += 1;
                continue;
            }
            let sender_account = Some(reject.sender_account.as_str()).filter(|account| !account.is_empty());
            let sender = Sender {
                account: sender_account.or(account).map(str::to_owned),
                account_is_fixed: reject.sender_is_fixed == 1,
            };
            if batch.push_event(reject.event.as_bytes(), Origin::Stored(&reject.origin), &sender).is_ok() {
                report.accepted += 1;
                batch.resolve_reject(reject);
            } else {
                report.still_rejected += 1;
                batch.discard_last_reject();
            }
            if batch.is_full() {
                self.write_with_retry(&std::mem::replace(&mut batch, self.create_batch()).encode()).await?;
            }
        }
        self.write_with_retry(&batch.encode()).await?;
        Ok(report)
    }
}
