//! Refreshes an admission session's balances from the store. Events are scanned before spend is read, so the spend
//! that replaces a settled hold always includes its request.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use meterbook_auth::Scope;
use meterbook_schema::{DAY_MS, MAX_TIMESTAMP_MS, get_now_ms};
use meterbook_storage::{DayWatermark, ServiceError, Store, list_day_watermarks};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::row::HoldState;
use super::session::AdmissionSession;
use super::settlement::{EventScan, fetch_ingested_until_ms, resolve_hold_states};
use super::store::HoldStore;
use crate::credits::{AccountAmounts, AccountSpendQueries, CreditStore, add_amounts};

const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// Between `MIN_PAUSE` and `MAX_PAUSE`, the pause after a refresh is this multiple of its duration.
const PAUSE_FACTOR: u32 = 8;

/// The spend in `range_ms`, valid while the watermarks of that range equal `days`.
#[derive(Default)]
struct CachedSpend {
    range_ms: Range<i64>,
    days: Vec<DayWatermark>,
    amounts: AccountAmounts,
}

/// Reads credits, spend and the ends of holds, and applies them to a session.
pub(super) struct BalanceRefresher {
    store: Store,
    holds: HoldStore,
    credits: CreditStore,
    account_spend: AccountSpendQueries,
    session: Arc<AdmissionSession>,
    /// The watermarks from before the last event scan.
    scanned_days: Vec<DayWatermark>,
    /// The `created_us` of the newest hold that a scan has covered.
    scanned_until_us: i64,
    /// The spend before today, which rarely changes, and the spend from today on.
    cached_spend: [CachedSpend; 2],
}

impl BalanceRefresher {
    pub fn new(store: &Store, session: Arc<AdmissionSession>) -> Self {
        // Leaves CPU for the concurrent writes of holds, whose callers are waiting.
        let store = store.with_single_thread();
        Self {
            holds: HoldStore::new(&store),
            credits: CreditStore::new(&store),
            account_spend: AccountSpendQueries::new(&store),
            store,
            session,
            scanned_days: Vec::new(),
            scanned_until_us: 0,
            cached_spend: Default::default(),
        }
    }

    /// Refreshes periodically and on request. An error cancels the session, so that it never admits on stale balances.
    pub async fn run_loop(mut self, mut requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
        let _cancel_guard = self.session.cancellation_token.clone().drop_guard();
        let (mut pause, mut ack_senders) = (MIN_PAUSE, Vec::new());
        while timeout(pause, requests.recv_many(&mut ack_senders, usize::MAX)).await != Ok(0)
            && self.session.is_active()
        {
            let started_at = Instant::now();
            if let Err(error) = self.refresh_balances().await {
                return tracing::warn!(%error, "balances could not be refreshed, and will be reloaded in full");
            }
            for ack_sender in ack_senders.drain(..) {
                // The send fails only if the caller has been dropped.
                let _ = ack_sender.send(());
            }
            let elapsed = started_at.elapsed();
            pause = (elapsed * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
            // Under continuous refresh requests, this leaves half of the time to admission.
            sleep(elapsed.min(MIN_PAUSE)).await;
        }
    }

    pub async fn refresh_balances(&mut self) -> Result<(), ServiceError> {
        let (ingested_until_ms, days) =
            (fetch_ingested_until_ms(&self.store).await?, list_day_watermarks(&self.store).await?);
        let (holds, oldest_us) = self.session.snapshot_open_holds();
        let mut ended = Vec::new();
        if !holds.is_empty() {
            let changed = days.iter().filter(|day| !self.scanned_days.contains(day)).map(|day| {
                let previous = self.scanned_days.iter().find(|previous| previous.day_number == day.day_number);
                (*day, previous.map_or(0, |previous| day.validate_checkpoint(previous.lineage, previous.last_block)))
            });
            let changed: Vec<(DayWatermark, u64)> = changed.collect();
            let scan = EventScan::Incremental { scanned_until_us: self.scanned_until_us, changed_days: &changed };
            let states = resolve_hold_states(&self.store, &holds, scan, ingested_until_ms).await?;
            self.scanned_until_us = holds.iter().map(|hold| hold.created_us).fold(self.scanned_until_us, i64::max);
            let released = self.holds.list_released_elsewhere(oldest_us).await?;
            let states = holds.into_iter().zip(states).map(|(hold, state)| {
                let state = if released.contains(&hold.created_us) { HoldState::Released } else { state };
                (hold, state)
            });
            ended.extend(states.filter(|(_, state)| *state != HoldState::Open));
        }
        self.scanned_days = days;
        let funds = self.compute_funds().await?;
        Ok(self.session.apply_refresh(funds, ended).await?)
    }

    /// Returns credits minus spend for every account and currency.
    async fn compute_funds(&mut self) -> Result<AccountAmounts, ServiceError> {
        let scope = Scope::AllAccounts;
        let (days, today_ms) = (list_day_watermarks(&self.store).await?, get_now_ms() / DAY_MS * DAY_MS);
        let mut funds = self.credits.sum_credits(&scope).await?;
        for (cached, range_ms) in self.cached_spend.iter_mut().zip([0..today_ms, today_ms..MAX_TIMESTAMP_MS]) {
            let days: Vec<DayWatermark> = days.iter().copied().filter(|day| day.overlaps(&range_ms)).collect();
            if (&cached.range_ms, &cached.days) != (&range_ms, &days) {
                let amounts = match range_ms.start {
                    0 => self.account_spend.sum_spend_before(&scope, range_ms.end).await?,
                    _ => self.account_spend.sum_spend_during(&scope, range_ms.clone()).await?,
                };
                *cached = CachedSpend { range_ms, days, amounts };
            }
            add_amounts(&mut funds, cached.amounts.iter().map(|(key, amount)| (key.clone(), -*amount)));
        }
        Ok(funds)
    }
}
