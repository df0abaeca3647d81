//! Stores, reads and exports statements.

use std::collections::BTreeSet;

use clickhouse::Row;
use futures_util::stream;
use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_query::{CsvDialect, CsvStream, RequestExporter, load_model_names};
use meterbook_schema::StoredRow;
use meterbook_storage::{ServiceError, Sql, Store, StoreError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::closing::{Closing, parse_month};
use super::closing_store::ClosingStore;
use super::csv::{create_summary_writer, encode_lines, write_summary};
use super::pagination::Pagination;
use super::statement::{Statement, StatementList, StatementQuery, StatementSummary};

/// A row of the `statements` table. `summary`, `lines` and `credits` are JSON.
#[derive(Row, Serialize, Deserialize)]
struct StatementRow {
    closing: u64,
    id: String,
    account: String,
    summary: String,
    lines: String,
    credits: String,
}

/// Stores, reads and exports statements.
#[derive(Clone)]
pub struct StatementStore {
    store: Store,
    closings: ClosingStore,
    request_exporter: RequestExporter,
}

impl StatementStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), closings: ClosingStore::new(store), request_exporter: RequestExporter::new(store) }
    }

    /// Returns the statements, latest month first and then by account.
    pub async fn list_all_statements(&self, query: &StatementQuery) -> Result<Vec<StatementSummary>, ServiceError> {
        Ok(self.list_statements(query, &Pagination::default()).await?.data)
    }

    /// Returns one page of [`Self::list_all_statements`]. The sort key is a statement's id and account,
    /// separated by a space.
    pub async fn list_statements(
        &self,
        query: &StatementQuery,
        pagination: &Pagination,
    ) -> Result<StatementList, ServiceError> {
        let rows = self.store.fetch_all::<String>(self.build_list_query(query, pagination).await?).await?;
        let mut data: Vec<StatementSummary> =
            rows.into_iter().map(|json| parse_json(&json)).collect::<Result<_, _>>()?;
        let next_cursor = pagination.truncate_rows(&mut data, |summary| format!("{} {}", summary.id, summary.account));
        Ok(StatementList { data, next_cursor })
    }

    /// Selects the JSON of each summary.
    async fn build_list_query(&self, query: &StatementQuery, pagination: &Pagination) -> Result<Sql, ServiceError> {
        let mut closings = self.closings.list_closings().await?;
        if let Some(month) = &query.month {
            parse_month(month, &TimeZone::UTC)?;
            closings.retain(|closing| closing.month == *month);
            if closings.is_empty() {
                return Err(ServiceError::NotFound(format!("the month {month} is not closed")));
            }
        }
        let mut sql = Sql::default();
        let mut condition =
            format!("{} AND {}", Closing::build_id_condition(&closings), query.scope.build_account_condition(&mut sql));
        if let Some(key) = &pagination.after_key {
            let invalid_cursor =
                || ServiceError::Invalid("`cursor` is not a `next_cursor` of the statement list".into());
            let (id, account) = key.split_once(' ').ok_or_else(invalid_cursor)?;
            let (id, account) = (sql.bind_string(id), sql.bind_string(account));
            condition += &format!(
                " AND (substring(id, 1, 7) < substring({id}, 1, 7) \
                 OR substring(id, 1, 7) = substring({id}, 1, 7) AND (account, id) > ({account}, {id}))"
            );
        }
        // The extra row shows whether there is a next page.
        let limit = pagination.limit.map(|limit| format!("LIMIT {limit} + 1")).unwrap_or_default();
        let statement = format!(
            "SELECT summary FROM statements WHERE {condition} ORDER BY substring(id, 1, 7) DESC, account, id {limit}"
        );
        Ok(sql.with_statement(statement))
    }

    pub async fn get_statement(&self, scope: &Scope, id: &str) -> Result<Statement, ServiceError> {
        let (mut statement, _) = self.fetch_statement(scope, id).await?;
        let names = load_model_names(&self.store, scope).await?;
        statement.lines.iter_mut().for_each(|line| line.model = names.get_name(&line.model, true).into_owned());
        // The stored order is by catalog id, which would separate the lines of one public name.
        statement.lines.sort_by_cached_key(|line| (line.adjustment, line.month.clone(), line.model.clone()));
        Ok(statement)
    }

    /// Streams one CSV row for each statement that `query` selects.
    pub async fn export_statements(
        &self,
        query: &StatementQuery,
        dialect: CsvDialect,
    ) -> Result<CsvStream, ServiceError> {
        let mut cursor =
            self.store.stream_rows::<String>(self.build_list_query(query, &Pagination::default()).await?)?;
        // A query that fails at once is an error response, and not a truncated file.
        let first_row = cursor.next().await?;
        let state = Some((cursor, first_row, create_summary_writer(dialect)));
        Ok(Box::pin(stream::try_unfold(state, |state| async move {
            let Some((mut cursor, mut next_row, mut writer)) = state else { return Ok(None) };
            while let Some(json) = next_row.take_if(|_| !writer.has_full_chunk()) {
                write_summary(&mut writer, &parse_json(&json)?);
                next_row = cursor.next().await?;
            }
            Ok(Some((writer.take_chunk(), next_row.is_some().then_some((cursor, next_row, writer)))))
        })))
    }

    /// Returns the lines of one statement as CSV.
    pub async fn export_statement(
        &self,
        scope: &Scope,
        id: &str,
        dialect: CsvDialect,
    ) -> Result<CsvStream, ServiceError> {
        Ok(encode_lines(&self.get_statement(scope, id).await?, dialect))
    }

    /// `requests.csv` as it was billed. A reversal comes before the charge that replaces it.
    pub async fn export_billed_requests(
        &self,
        scope: &Scope,
        id: &str,
        dialect: CsvDialect,
    ) -> Result<CsvStream, ServiceError> {
        let (Statement { summary, .. }, closing) = self.fetch_statement(scope, id).await?;
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT {} FROM billed_rows WHERE closing = {closing} AND account = {} AND currency = {} \
             ORDER BY account, timestamp, request_id, gone DESC, line",
            StoredRow::build_select_list(),
            sql.bind_string(&summary.account),
            sql.bind_string(summary.currency.as_str())
        );
        self.request_exporter.export_rows(sql.with_statement(statement), scope, dialect).await
    }

    /// Returns the statement and the id of its closing. A statement outside `scope` is reported as not found.
    async fn fetch_statement(&self, scope: &Scope, id: &str) -> Result<(Statement, u64), ServiceError> {
        let id: String = id.chars().take(80).collect();
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT * FROM statements WHERE {} AND id = {} AND {}",
            Closing::build_id_condition(&self.closings.list_closings().await?),
            sql.bind_string(&id),
            scope.build_account_condition(&mut sql)
        );
        let row = self.store.fetch_all::<StatementRow>(sql.with_statement(statement)).await?.pop();
        let row = row.ok_or_else(|| ServiceError::NotFound(format!("no statement has the id {id:?}")))?;
        let statement = Statement {
            summary: parse_json(&row.summary)?,
            lines: parse_json(&row.lines)?,
            credits: parse_json(&row.credits)?,
        };
        Ok((statement, row.closing))
    }

    pub(super) async fn insert_statements(
        &self,
        closing: &Closing,
        statements: &[Statement],
    ) -> Result<(), StoreError> {
        let rows = statements.iter().map(|Statement { summary, lines, credits }| {
            Ok(StatementRow {
                closing: closing.id,
                id: summary.id.clone(),
                account: summary.account.clone(),
                summary: serde_json::to_string(summary)?,
                lines: serde_json::to_string(lines)?,
                credits: serde_json::to_string(credits)?,
            })
        });
        self.store.insert_rows("statements", &rows.collect::<Result<Vec<_>, _>>().map_err(to_store_error)?).await
    }

    /// The ids of the credits that are on a statement.
    pub(super) async fn list_reported_credit_ids(&self, closed: &[Closing]) -> Result<BTreeSet<String>, StoreError> {
        let sql = format!(
            "SELECT JSONExtractString(arrayJoin(JSONExtractArrayRaw(credits)), 'id') FROM statements WHERE {}",
            Closing::build_id_condition(closed)
        );
        Ok(self.store.fetch_all::<String>(sql).await?.into_iter().collect())
    }
}

fn parse_json<T: DeserializeOwned>(json: &str) -> Result<T, StoreError> {
    serde_json::from_str(json).map_err(to_store_error)
}

fn to_store_error(error: serde_json::Error) -> StoreError {
    StoreError::Fatal(format!("a statement's JSON is invalid: {error}"))
}
