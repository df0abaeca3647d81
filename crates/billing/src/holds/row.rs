//! Rows of the `holds` table and of the journal, and the rule that merges the two.

use std::cmp::Reverse;

use clickhouse::Row;
use meterbook_pricing::Money;
use serde::{Deserialize, Serialize};

use super::hold::Hold;

/// Stored as its discriminant. Among the rows of one hold, the highest state wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum HoldState {
    Open,
    Settled,
    Expired,
    Released,
    /// Released by a process without the admission lease. The lease owner polls for this state.
    ReleasedElsewhere,
}

/// A hold is written when it is created and again when it ends. The field names are the journal's JSON keys.
#[derive(Debug, PartialEq, Row, Serialize, Deserialize)]
pub(super) struct HoldRow {
    pub created_us: i64,
    pub account: String,
    request_id: String,
    model: String,
    input_tokens: u32,
    max_tokens: u32,
    currency: String,
    amount: i128,
    expires_ms: i64,
    state: u8,
    oldest_open_us: i64,
}

impl HoldRow {
    pub fn new(hold: Hold, state: HoldState) -> Self {
        let Hold {
            request_id, account, model, input_tokens, max_tokens, expires_ms, created_us, oldest_open_us, ..
        } = hold;
        let (currency, amount, state) = (hold.currency.to_string(), hold.amount.atto(), state as u8);
        Self {
            created_us,
            account,
            request_id,
            model,
            input_tokens,
            max_tokens,
            currency,
            amount,
            expires_ms,
            state,
            oldest_open_us,
        }
    }

    pub fn is_open(&self) -> bool {
        self.state == HoldState::Open as u8
    }

    pub fn get_watermarks(&self) -> HoldWatermarks {
        HoldWatermarks { created_us: self.created_us, oldest_open_us: self.oldest_open_us }
    }

    /// The sorting key of the `holds` table.
    fn get_key(&self) -> (i64, &str, &str) {
        (self.created_us, &self.account, &self.request_id)
    }

    fn into_hold(self) -> Option<Hold> {
        let Self {
            created_us, account, request_id, model, input_tokens, max_tokens, expires_ms, oldest_open_us, ..
        } = self;
        let (currency, amount) = (self.currency.parse().ok()?, Money::from_atto(self.amount));
        Some(Hold {
            request_id,
            account,
            model,
            input_tokens,
            max_tokens,
            currency,
            amount,
            expires_ms,
            created_us,
            oldest_open_us,
        })
    }
}

/// The creation time of the newest hold, and the time before which every hold had ended by then. Ordered by the former.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Row, Deserialize)]
pub(super) struct HoldWatermarks {
    pub created_us: i64,
    pub oldest_open_us: i64,
}

/// Returns the holds, oldest first, that `rows` leave open and that were created at or after `oldest_open_us`.
/// Like the table's `ReplacingMergeTree(state)`, it keeps the row with the highest state for each key.
pub(super) fn merge_hold_rows(mut rows: Vec<HoldRow>, oldest_open_us: i64) -> Vec<Hold> {
    rows.sort_by(|left, right| (left.get_key(), Reverse(left.state)).cmp(&(right.get_key(), Reverse(right.state))));
    rows.dedup_by(|later, earlier| later.get_key() == earlier.get_key());
    let open_rows = rows.into_iter().filter(|row| row.is_open() && row.created_us >= oldest_open_us);
    open_rows.filter_map(HoldRow::into_hold).collect()
}

#[cfg(test)]
mod tests {
    use super::HoldState::{Expired, Open, Released, ReleasedElsewhere, Settled};
    use super::*;

    fn create_row(created_us: i64, account: &str, request_id: &str, state: HoldState) -> HoldRow {
        HoldRow::new(Hold { created_us, ..Hold::for_test(account, request_id, "1") }, state)
    }

    #[test]
    fn merge_hold_rows_keeps_the_highest_state_of_journal_and_table() {
        let cases: [(&[HoldState], &[HoldState], usize); 9] = [
            (&[Open], &[], 1),
            (&[], &[Open], 1),
            (&[Open, Open], &[Open], 1),
            (&[Open], &[Settled], 0),
            (&[Open], &[Expired], 0),
            (&[Open], &[ReleasedElsewhere], 0),
            (&[Released], &[Open], 0),
            (&[Open, Released], &[], 0),
            (&[Released, Open], &[], 0),
        ];
        for (journal, table, expected_count) in cases {
            let rows = journal.iter().chain(table).map(|state| create_row(1, "acme", "a", *state)).collect();
            assert_eq!(merge_hold_rows(rows, 0).len(), expected_count, "journal {journal:?}, table {table:?}");
        }
    }

    #[test]
    fn merge_hold_rows_separates_keys_and_drops_holds_before_the_watermark() {
        let rows = vec![
            create_row(30, "acme", "reused", Open),
            create_row(20, "acme", "reused", Released),
            create_row(20, "globex", "reused", Open),
            create_row(20, "acme", "other", Open),
            create_row(10, "acme", "at-watermark", Open),
            create_row(9, "acme", "before-watermark", Open),
        ];
        let keys: Vec<String> = merge_hold_rows(rows, 10)
            .iter()
            .map(|hold| format!("{} {} {}", hold.created_us, hold.account, hold.request_id))
            .collect();
        assert_eq!(keys, ["10 acme at-watermark", "20 acme other", "20 globex reused", "30 acme reused"]);
    }
}
