//! The query for one page of requests, and its result.

use std::ops::Range;

use meterbook_schema::{RowState, StoredRow};
use meterbook_storage::{ServiceError, Sql};
use serde::Serialize;
use utoipa::ToSchema;

use super::cursor::{Cursor, SortOrder};
use super::view::RequestView;
use crate::params::QueryParams;
use crate::period::Period;
use crate::selection::Selection;

const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 1000;

#[derive(Clone, Debug)]
pub struct RequestListQuery {
    pub(super) selection: Selection,
    sort: SortOrder,
    pub(super) limit: u32,
    pub(super) cursor: Option<Cursor>,
    pub(super) is_duplicates_only: bool,
}

impl RequestListQuery {
    pub fn new(selection: Selection, sort: SortOrder, limit: u32) -> Self {
        Self { selection, sort, limit: limit.clamp(1, MAX_LIMIT), cursor: None, is_duplicates_only: false }
    }

    /// Takes `sort`, `limit` and `cursor`.
    pub fn from_query_params(params: &mut QueryParams, selection: Selection) -> Result<Self, ServiceError> {
        let sort = params
            .take_choice("sort", &[("newest", SortOrder::Newest), ("cost", SortOrder::Cost)])?
            .unwrap_or_default();
        let limit = params.take_number("limit", 1..=MAX_LIMIT)?.unwrap_or(DEFAULT_LIMIT);
        let expected = "the `next_cursor` of an answer with the same `sort`";
        let cursor = params.take_parsed("cursor", expected, |text| Cursor::parse(text, sort))?;
        Ok(Self { cursor, ..Self::new(selection, sort, limit) })
    }

    /// Lists the superseded duplicates instead of the counted requests.
    pub fn with_duplicates_only(self) -> Result<Self, ServiceError> {
        self.selection.scope().require_operator("the list of duplicates")?;
        Ok(Self { is_duplicates_only: true, ..self })
    }

    pub fn sort(&self) -> SortOrder {
        self.sort
    }

    /// Selects the first `row_count` rows within `range_ms` that match the additional condition. ClickHouse reads the
    /// columns outside the sort key only for those rows.
    pub(super) fn build_sql(
        &self,
        range_ms: Range<i64>,
        row_count: usize,
        build_condition: impl FnOnce(&mut Sql) -> String,
    ) -> Sql {
        let mut sql = Sql::default();
        let selection = self.selection.intersect_range(range_ms);
        let (matching, state) = (selection.build_matching_condition(&mut sql), selection.build_state_condition());
        let counted = if self.is_duplicates_only {
            format!("gone != {} AND NOT ({state}) AND line = 0", RowState::VOID)
        } else {
            state
        };
        let after_cursor = self.cursor.as_ref().map_or("1".into(), |cursor| cursor.build_after_condition(&mut sql));
        let additional_condition = build_condition(&mut sql);
        let cost_order = if self.sort == SortOrder::Cost { "cost DESC, " } else { "" };
        sql.with_statement(format!(
            "SELECT {} FROM requests FINAL WHERE {matching} AND {counted} AND {after_cursor} \
             AND {additional_condition} \
             ORDER BY {cost_order}timestamp DESC, account DESC, request_id DESC, line LIMIT {row_count}",
            StoredRow::build_select_list()
        ))
    }
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RequestPage {
    pub period: Period,
    /// An entry for each line, so that their costs add up to the spend.
    pub data: Vec<RequestView>,
    /// Null on the last page.
    pub next_cursor: Option<String>,
}
