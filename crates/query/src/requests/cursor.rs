//! Pagination cursors. A cursor is a position in a total order, so pages neither repeat nor skip rows during ingest.

use meterbook_pricing::Money;
use meterbook_storage::Sql;
use serde::{Deserialize, Serialize};

use super::view::RequestView;
use crate::time_condition::format_timestamp_literal;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SortOrder {
    #[default]
    Newest,
    Cost,
}

/// The sort key of the last row of a page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    sort: SortOrder,
    pub cost_atto: i128,
    pub timestamp_ms: i64,
    account: String,
    request_id: String,
    line: u8,
}

impl Cursor {
    pub fn from_row(row: &RequestView, sort: SortOrder) -> Self {
        Self {
            sort,
            cost_atto: row.cost.unwrap_or_default().atto(),
            timestamp_ms: row.timestamp_ms,
            account: row.account.clone(),
            request_id: row.request_id.clone(),
            line: row.line,
        }
    }

    /// Returns the fields as a hex-encoded JSON array.
    pub fn encode(&self) -> String {
        let fields = (self.sort, self.cost_atto, self.timestamp_ms, &self.account, &self.request_id, self.line);
        hex::encode(serde_json::to_vec(&fields).unwrap_or_default())
    }

    /// Returns `None` if `text` is malformed, is for another sort order, or has values outside the columns' ranges.
    pub fn parse(text: &str, expected_sort: SortOrder) -> Option<Self> {
        let (sort, cost_atto, timestamp_ms, account, request_id, line) =
            serde_json::from_slice(&hex::decode(text).ok()?).ok()?;
        let cursor = Self { sort, cost_atto, timestamp_ms, account, request_id, line };
        let is_in_range =
            cursor.cost_atto.unsigned_abs() < 10_u128.pow(37) && (0..1 << 42).contains(&cursor.timestamp_ms);
        (cursor.sort == expected_sort && is_in_range).then_some(cursor)
    }

    /// The condition on `requests` for the rows that follow this cursor.
    pub fn build_after_condition(&self, sql: &mut Sql) -> String {
        let is_after = format!(
            "(timestamp, account, request_id, 255 - line) < ({}, {}, {}, {})",
            format_timestamp_literal(self.timestamp_ms),
            sql.bind_string(&self.account),
            sql.bind_string(&self.request_id),
            255 - self.line
        );
        match self.sort {
            SortOrder::Newest => is_after,
            SortOrder::Cost => {
                format!("(cost < {0} OR (cost = {0} AND {is_after}))", format_money_literal(self.cost_atto))
            }
        }
    }
}

pub(super) fn format_money_literal(atto: i128) -> String {
    format!("toDecimal128('{}', 18)", Money::from_atto(atto))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursor_parses_and_encodes_to_the_same_json_array() {
        let text = hex::encode(r#"["Cost",25000000000000000000,1800000000000,"acme","r1",2]"#);
        let cursor = Cursor::parse(&text, SortOrder::Cost).unwrap();
        assert_eq!((cursor.cost_atto, cursor.timestamp_ms), (25 * 10_i128.pow(18), 1_800_000_000_000));
        assert_eq!(cursor.encode(), text);
    }

    #[test]
    fn parse_rejects_other_sort_order_and_invalid_values() {
        for json in [
            r#"["Newest",1,1,"acme","r1",0]"#,
            r#"["Cost",10000000000000000000000000000000000000,1,"acme","r1",0]"#,
            r#"["Cost",1,-1,"acme","r1",0]"#,
            r#"["Cost",1,4398046511104,"acme","r1",0]"#,
            r#"["Cost",1,1,"acme","r1",256]"#,
            r#"["Cost",1,1]"#,
        ] {
            assert_eq!(Cursor::parse(&hex::encode(json), SortOrder::Cost), None, "{json}");
        }
    }
}
