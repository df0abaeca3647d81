//! The rule that settles or expires a hold. Admission, the list of holds and balances all evaluate it here.
//!
//! A priced event with a hold's account and request id settles it if the event was stored after the hold was created,
//! or if its timestamp is at most [`LOOKBACK_MS`] before that. An older event belongs to an earlier use of the id.

use foldhash::HashMap;
use meterbook_query::{build_time_condition, list_active_progress};
use meterbook_schema::{LineCondition, MAX_TIMESTAMP_MS, STORED_AT_MS, get_now_ms, hash_request_id};
use meterbook_storage::{
    DayWatermark, Store, StoreError, build_modified_days_condition, build_new_rows_condition, format_integer_array,
};

use super::hold::Hold;
use super::row::HoldState;

const LOOKBACK_MS: i64 = 5 * 60_000;
const MAX_IDS_PER_QUERY: usize = 100_000;

/// The rows of `requests` to scan. Each variant covers every row that can settle a hold and that the caller has not
/// seen yet, so the choice affects the cost of the query and not its result.
pub(super) enum EventScan<'a> {
    /// For a caller that keeps no state between scans.
    Full,
    /// For a caller whose previous scan covered each hold up to `scanned_until_us`. `changed_days` has the days that
    /// changed since the snapshot before that scan, each with its last block number in that snapshot.
    Incremental { scanned_until_us: i64, changed_days: &'a [(DayWatermark, u64)] },
}

impl EventScan<'_> {
    /// Returns `None` if no row needs scanning.
    fn build_condition(&self, holds: &[Hold]) -> Option<String> {
        let find_oldest_ms = |after_us: i64| {
            holds.iter().map(|hold| hold.created_us).filter(|us| *us > after_us).min().map(|us| us / 1000)
        };
        let (oldest_ms, stored_later) = match self {
            Self::Full => {
                let oldest_ms = find_oldest_ms(i64::MIN)?;
                (Some(oldest_ms), Some(build_modified_days_condition(oldest_ms)))
            }
            Self::Incremental { scanned_until_us, changed_days } => (
                find_oldest_ms(*scanned_until_us),
                (!changed_days.is_empty()).then(|| build_new_rows_condition(changed_days)),
            ),
        };
        let recent = oldest_ms.map(|ms| format!("({})", build_time_condition(ms - LOOKBACK_MS..MAX_TIMESTAMP_MS)));
        recent.into_iter().chain(stored_later).reduce(|left, right| format!("{left} OR {right}"))
    }
}

/// The latest timestamp and the latest insert time among the priced events of one account and request id.
#[derive(Clone, Copy)]
struct EventTimes {
    timestamp_ms: i64,
    stored_at_ms: i64,
}

fn resolve_state(hold: &Hold, event: Option<EventTimes>, ingested_until_ms: i64) -> HoldState {
    let created_ms = hold.created_us / 1000;
    if event.is_some_and(|event| event.stored_at_ms > created_ms || event.timestamp_ms >= created_ms - LOOKBACK_MS) {
        HoldState::Settled
    } else if hold.expires_ms <= ingested_until_ms {
        HoldState::Expired
    } else {
        HoldState::Open
    }
}

/// Returns the time before which every sent event is in the store. Call it before [`resolve_hold_states`].
pub(super) async fn fetch_ingested_until_ms(store: &Store) -> Result<i64, StoreError> {
    let now_ms = get_now_ms();
    Ok(list_active_progress(store).await?.iter().map(|partition| partition.consumed_until_ms).fold(now_ms, i64::min))
}

/// Returns the state of each of `holds`, in order. An unpriced event settles nothing: its cost is in no balance.
pub(super) async fn resolve_hold_states(
    store: &Store,
    holds: &[Hold],
    scan: EventScan<'_>,
    ingested_until_ms: i64,
) -> Result<Vec<HoldState>, StoreError> {
    let mut rows: Vec<(String, String, i64, i64)> = Vec::new();
    for chunk in holds.chunks(MAX_IDS_PER_QUERY) {
        let Some(condition) = scan.build_condition(chunk) else { continue };
        let sql = format!(
            "SELECT account, request_id, max(toUnixTimestamp64Milli(timestamp)), max({STORED_AT_MS}) FROM requests \
                 WHERE ({condition}) AND id_hash IN {} AND line = 0 AND (gone != 0 OR NOT {}) \
                 GROUP BY account, request_id",
            format_integer_array(chunk.iter().map(|hold| hash_request_id(&hold.request_id))),
            LineCondition::UNPRICED
        );
        rows.extend(store.fetch_all::<(String, String, i64, i64)>(sql).await?);
    }
    let events: HashMap<(&str, &str), EventTimes> = rows
        .iter()
        .map(|&(ref account, ref request_id, timestamp_ms, stored_at_ms)| {
            ((account.as_str(), request_id.as_str()), EventTimes { timestamp_ms, stored_at_ms })
        })
        .collect();
    let find_event = |hold: &Hold| events.get(&(hold.account.as_str(), hold.request_id.as_str())).copied();
    Ok(holds.iter().map(|hold| resolve_state(hold, find_event(hold), ingested_until_ms)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolve_state_settles_only_on_recent_or_later_stored_events() {
        let (created_ms, expires_ms) = (1_000_000, 2_000_000);
        let hold = Hold { expires_ms, created_us: created_ms * 1000, ..Hold::for_test("acme", "request", "0") };
        for (event, ingested_until_ms, expected) in [
            (None, expires_ms - 1, HoldState::Open),
            (None, expires_ms, HoldState::Expired),
            (Some((created_ms - LOOKBACK_MS, 0)), 0, HoldState::Settled),
            (Some((created_ms - LOOKBACK_MS - 1, created_ms)), 0, HoldState::Open),
            (Some((0, created_ms + 1)), expires_ms, HoldState::Settled),
            (Some((0, 0)), expires_ms, HoldState::Expired),
        ] {
            let times = event.map(|(timestamp_ms, stored_at_ms)| EventTimes { timestamp_ms, stored_at_ms });
            assert_eq!(resolve_state(&hold, times, ingested_until_ms), expected, "{event:?}");
        }
    }
}
