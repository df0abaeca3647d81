//! Runs spend queries, and repeats one if the rollups that it read were deleted meanwhile.

use futures_util::future::try_join_all;
use meterbook_storage::{RowCursor, ServiceError, Store};

use super::export::stream_spend_csv;
use super::query::SpendQuery;
use super::row::{SpendReport, SpendRow};
use super::sums::SpendSums;
use crate::csv_writer::{CsvDialect, CsvStream};
use crate::rollups::{RollupCoverage, is_coverage_valid, load_rollup_coverage};
use crate::selection::Selection;

const MAX_GROUPS: usize = 100_000;

/// Sums spend from rollups and raw rows.
#[derive(Clone)]
pub struct SpendQueries {
    store: Store,
}

impl SpendQueries {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    pub async fn query_spend(&self, query: &SpendQuery) -> Result<SpendReport, ServiceError> {
        let [report] = self.query_spend_batch([query]).await?;
        Ok(report)
    }

    /// Runs several queries concurrently with one shared rollup coverage.
    pub async fn query_spend_batch<const N: usize>(
        &self,
        queries: [&SpendQuery; N],
    ) -> Result<[SpendReport; N], ServiceError> {
        loop {
            let coverage = self.load_coverage(&queries).await?;
            let reports = try_join_all(queries.map(|query| self.build_report(query, coverage.as_ref()))).await?;
            let is_valid = is_coverage_valid(&self.store, coverage.as_ref()).await?;
            if let (Ok(reports), true) = (reports.try_into(), is_valid) {
                return Ok(reports);
            }
        }
    }

    pub async fn count_unpriced_requests(&self, selection: &Selection) -> Result<u64, ServiceError> {
        let report = self.query_spend(&SpendQuery::new(selection.clone(), Vec::new(), None)?).await?;
        Ok(report.totals.iter().map(|row| row.unpriced_requests).sum())
    }

    /// Loads the coverage of the periods of `queries`. Returns `None` if none of them can use rollups.
    async fn load_coverage(&self, queries: &[&SpendQuery]) -> Result<Option<RollupCoverage>, ServiceError> {
        let periods =
            queries.iter().filter(|query| query.fits_rollups()).map(|query| query.selection().period().range_ms());
        match periods.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) {
            Some(range_ms) => Ok(Some(load_rollup_coverage(&self.store, range_ms).await?)),
            None => Ok(None),
        }
    }

    /// Returns the rows with no limit on the number of groups, and no totals.
    pub async fn query_all_spend_rows(&self, query: &SpendQuery) -> Result<Vec<SpendRow>, ServiceError> {
        loop {
            let coverage = self.load_coverage(&[query]).await?;
            let rows: Vec<SpendSums> = self.store.fetch_all(query.build_sql(coverage.as_ref())?).await?;
            if is_coverage_valid(&self.store, coverage.as_ref()).await? {
                return Ok(rows.into_iter().map(|sums| query.convert_row(sums)).collect());
            }
        }
    }

    async fn build_report(
        &self,
        query: &SpendQuery,
        coverage: Option<&RollupCoverage>,
    ) -> Result<SpendReport, ServiceError> {
        let data = self.fetch_rows(query, coverage).await?;
        let totals = if !query.has_totals() {
            Vec::new()
        } else if let Some(totals_query) = query.build_totals_query() {
            self.fetch_rows(&totals_query, coverage).await?
        } else {
            SpendRow::sum_by_currency(&data)
        };
        Ok(SpendReport { period: query.selection().period().clone(), data, totals })
    }

    async fn fetch_rows(
        &self,
        query: &SpendQuery,
        coverage: Option<&RollupCoverage>,
    ) -> Result<Vec<SpendRow>, ServiceError> {
        let rows: Vec<SpendSums> =
            self.store.fetch_all(query.build_sql(coverage)?.with_setting("limit", MAX_GROUPS + 1)).await?;
        if rows.len() > MAX_GROUPS {
            return Err(ServiceError::TooLarge(format!(
                "that is more than {MAX_GROUPS} groups; add a filter, group by less, or export spend.csv, which has no limit"
            )));
        }
        Ok(rows.into_iter().map(|sums| query.convert_row(sums)).collect())
    }

    pub async fn export_spend(&self, query: SpendQuery, dialect: CsvDialect) -> Result<CsvStream, ServiceError> {
        let query = query.exclude_pending_duplicates(&self.store).await?;
        let (cursor, first_row) = self.open_export_cursor(&query).await?;
        Ok(stream_spend_csv(query, cursor, first_row, dialect))
    }

    /// Returns the cursor and its first row. Rollups are used only if no row arrived before they were read, since such a
    /// row could supersede one in a rollup. Under live ingest, raw rows are read instead.
    async fn open_export_cursor(
        &self,
        query: &SpendQuery,
    ) -> Result<(RowCursor<SpendSums>, Option<SpendSums>), ServiceError> {
        if let Some(coverage) = self.load_coverage(&[query]).await?
            && let Some(pending) = query.selection().pending_duplicates()
        {
            let mut cursor = self.store.stream_rows(query.build_sql(Some(&coverage))?)?;
            let first_row = cursor.next().await?;
            if pending.is_current(&self.store).await? && is_coverage_valid(&self.store, Some(&coverage)).await? {
                return Ok((cursor, first_row));
            }
        }
        let mut cursor = self.store.stream_rows(query.build_sql(None)?)?;
        let first_row = cursor.next().await?;
        Ok((cursor, first_row))
    }
}
