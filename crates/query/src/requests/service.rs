//! Runs the queries for a page of requests and for one request.

use std::ops::Range;

use meterbook_auth::Scope;
use meterbook_schema::{HOUR_MS, StoredRow, hash_request_id};
use meterbook_storage::{DayWatermark, ServiceError, Sql, Store, list_day_watermarks};

use super::ROW_KEY;
use super::cursor::{Cursor, SortOrder};
use super::detail::RequestDetail;
use super::list::{RequestListQuery, RequestPage};
use super::top_cost::TopCostBounds;
use super::view::RequestView;
use crate::filter::Filter;
use crate::model_names::load_model_names;
use crate::rate_cards::RateCardCache;
use crate::selection::Selection;

/// The search for the newest rows starts with the last hour, and each later window is larger by this factor.
const WINDOW_GROWTH_FACTOR: i64 = 8;
const MIN_INITIAL_WINDOW_MS: i64 = 10_000;
/// Enough for every line of a request, and a bound for a sender that reuses one id.
const MAX_DETAIL_ROWS: usize = 1000;

/// Lists requests and loads their receipts.
#[derive(Clone)]
pub struct RequestQueries {
    store: Store,
    rate_cards: RateCardCache,
}

impl RequestQueries {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), rate_cards: RateCardCache::new(store) }
    }

    pub async fn list_requests(&self, query: &RequestListQuery) -> Result<RequestPage, ServiceError> {
        // One additional row shows whether there is a next page.
        let row_count = query.limit as usize + 1;
        let mut data = match query.sort() {
            SortOrder::Newest => self.fetch_newest(query, row_count).await?,
            SortOrder::Cost => self.fetch_most_expensive(query, row_count).await?,
        };
        let has_next_page = data.len() == row_count;
        data.truncate(row_count - 1);
        let next_cursor =
            data.last().filter(|_| has_next_page).map(|last| Cursor::from_row(last, query.sort()).encode());
        Ok(RequestPage { period: query.selection.period().clone(), data, next_cursor })
    }

    /// Returns the newest selected request with `request_id`.
    pub async fn get_request(&self, selection: &Selection, request_id: &str) -> Result<RequestDetail, ServiceError> {
        let not_found =
            || ServiceError::NotFound("no request has this id; it may not have arrived yet, or was voided".into());
        if request_id.len() > meterbook_pricing::MAX_NAME_BYTES {
            return Err(not_found());
        }
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT {} FROM requests FINAL WHERE {} AND ({ROW_KEY}) IN \
             (SELECT {ROW_KEY} FROM requests WHERE id_hash = {} AND request_id = {}) \
             ORDER BY timestamp DESC, account, line LIMIT {MAX_DETAIL_ROWS}",
            StoredRow::build_select_list(),
            selection.build_counted_condition(&mut sql),
            hash_request_id(request_id),
            sql.bind_string(request_id)
        );
        let rows = self.fetch_views(sql.with_statement(statement), selection.scope()).await?;
        // The additional lines of a voided request count until the next deduplication, but are not a request without
        // their main line.
        let newest = rows.iter().find(|row| row.line == 0).ok_or_else(not_found)?;
        if rows.iter().any(|row| row.account != newest.account) {
            return Err(ServiceError::Conflict(
                "several accounts have a request with this id; name one with `account`".into(),
            ));
        }
        let newest_ms = newest.timestamp_ms;
        let (lines, earlier): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.timestamp_ms == newest_ms);
        let same_id_at = earlier.into_iter().filter(|row| row.line == 0).map(|row| row.timestamp).collect();
        Ok(RequestDetail { same_id_at, ..RequestDetail::from_lines(lines).ok_or_else(not_found)? })
    }

    async fn fetch_most_expensive(
        &self,
        query: &RequestListQuery,
        row_count: usize,
    ) -> Result<Vec<RequestView>, ServiceError> {
        let (range_ms, scope) = (query.selection.period().range_ms(), query.selection.scope());
        let max_cost = query.cursor.as_ref().map(|cursor| cursor.cost_atto);
        if !query.is_duplicates_only
            && let Some(bounds) = TopCostBounds::load(&self.store, &query.selection, max_cost, row_count).await?
        {
            let sql = query.build_sql(range_ms.clone(), row_count, |sql| bounds.build_condition(sql));
            let rows = self.fetch_views(sql, scope).await?;
            // There are fewer rows only if a line changed after the rollups were read.
            if rows.len() == row_count {
                return Ok(rows);
            }
        }
        self.fetch_views(query.build_sql(range_ms, row_count, |_| "1".into()), scope).await
    }

    async fn fetch_newest(&self, query: &RequestListQuery, row_count: usize) -> Result<Vec<RequestView>, ServiceError> {
        let Range { start, mut end } = query.selection.period().range_ms();
        end = query.cursor.as_ref().map_or(end, |cursor| end.min(cursor.timestamp_ms + 1));
        let days = list_day_watermarks(&self.store).await?;
        let (mut rows, mut window_hours) = (Vec::new(), 1_i64);
        let mut use_estimate = !query.is_duplicates_only && *query.selection.filter() == Filter::default();
        while rows.len() < row_count {
            let Some(day) = days.iter().rev().find(|day| day.overlaps(&(start..end)) && start < end) else { break };
            end = end.min(day.latest_ms + 1);
            let mut window_start = start.max((end - 1) / HOUR_MS * HOUR_MS - (window_hours - 1) * HOUR_MS);
            match end - estimate_window_ms(day, row_count) {
                estimate if std::mem::take(&mut use_estimate) && estimate > window_start => window_start = estimate,
                _ => window_hours *= WINDOW_GROWTH_FACTOR,
            }
            let sql = query.build_sql(window_start..end, row_count - rows.len(), |_| "1".into());
            rows.extend(self.fetch_views(sql, query.selection.scope()).await?);
            end = window_start;
        }
        Ok(rows)
    }

    /// Runs `sql`, whose select list must be [`StoredRow::build_select_list`].
    async fn fetch_views(&self, sql: Sql, scope: &Scope) -> Result<Vec<RequestView>, ServiceError> {
        let mut rows = Vec::new();
        let batches = self.store.fetch_row_batches(sql).await?;
        if batches.is_empty() {
            return Ok(Vec::new());
        }
        let names = load_model_names(&self.store, scope).await?;
        for batch in batches {
            rows.extend(batch.rows().map(|row| (RequestView::new(&row, scope, &names), row.rate_card)));
        }
        let cards = self.rate_cards.get_rate_cards(rows.iter().map(|(_, card)| *card).collect::<Vec<_>>()).await?;
        Ok(rows.into_iter().map(|(view, card)| view.with_rate_card(cards.get(&card), scope)).collect())
    }
}

/// Estimates the duration that contains `row_count` rows. Under heavy ingest, a window this short reads only the most
/// recent inserts.
fn estimate_window_ms(day: &DayWatermark, row_count: usize) -> i64 {
    let elapsed_ms = day.latest_ms - day.range_ms().start;
    (elapsed_ms * WINDOW_GROWTH_FACTOR * row_count as i64 / day.row_count.max(1) as i64).max(MIN_INITIAL_WINDOW_MS)
}
