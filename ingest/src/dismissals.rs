//! Dismissing rejects without storing their events, and undoing a dismissal.
//!
//! Both insert a copy of each affected row, which replaces it because `rejects` keeps the last row of equal `resolved`.

use clickhouse::Row;
use meterbook_query::RejectQuery;
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, Sql, Store, StoreError, truncate_input};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, ToSchema)]
pub struct Dismissal {
    pub id: String,
    pub dismissed_at: String,
    /// The number of rejects that it still covers.
    pub reject_count: u64,
    pub codes: Vec<String>,
}

#[derive(Row, Deserialize)]
struct DismissalRow {
    dismissal_id: String,
    dismissed_ms: i64,
    reject_count: u64,
    codes: Vec<String>,
}

/// Dismisses rejects and undoes dismissals.
#[derive(Clone)]
pub struct DismissalStore {
    store: Store,
}

impl DismissalStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Dismisses the rejects that match `query`. Returns `None` if there are none.
    pub async fn dismiss_rejects(&self, query: &RejectQuery) -> Result<Option<Dismissal>, ServiceError> {
        let (id, mut sql) = (format!("{:016x}", rand::random::<u64>()), Sql::default());
        // A Kafka offset or a file line that is read again is the same input, so `resolved = 1` keeps it dismissed.
        // Each HTTP post is new input, so `resolved = 0` lets a later copy replace the dismissed row.
        let statement = format!(
            "INSERT INTO rejects SELECT * REPLACE (toUInt8(origin != 'http') AS resolved, {} AS dismissal_id, \
             now64(3) AS dismissed_at, 0 AS reopened) FROM {}",
            sql.bind_string(&id),
            query.build_subquery(&mut sql)
        );
        self.store.execute(sql.with_statement(statement)).await?;
        Ok(self.query_dismissals(Some(&id), 1).await?.pop())
    }

    /// Makes the rejects of dismissal `id` unresolved again, and returns their count.
    pub async fn undo_dismissal(&self, id: &str) -> Result<u64, ServiceError> {
        let id = truncate_input(id);
        let Some(dismissal) = self.query_dismissals(Some(&id), 1).await?.pop() else {
            return Err(ServiceError::NotFound(format!("no dismissal has the id {id:?}; it may be undone already")));
        };
        let mut sql = Sql::default();
        let statement = format!(
            "INSERT INTO rejects SELECT * REPLACE ('' AS dismissal_id, 1 AS reopened) \
             FROM (SELECT * FROM rejects FINAL WHERE dismissal_id = {})",
            sql.bind_string(&id)
        );
        self.store.execute(sql.with_statement(statement)).await?;
        Ok(dismissal.reject_count)
    }

    /// Returns the latest `limit` dismissals that can be undone, newest first.
    pub async fn list_dismissals(&self, limit: u32) -> Result<Vec<Dismissal>, StoreError> {
        self.query_dismissals(None, limit).await
    }

    async fn query_dismissals(&self, id: Option<&str>, limit: u32) -> Result<Vec<Dismissal>, StoreError> {
        let mut sql = Sql::default();
        let id_condition = id.map_or("1".into(), |id| format!("dismissal_id = {}", sql.bind_string(id)));
        let statement = format!(
            "SELECT dismissal_id, toUnixTimestamp64Milli(max(dismissed_at)) AS dismissed_ms, count() AS reject_count, \
             arraySort(groupUniqArray(toString(code))) AS codes FROM rejects FINAL \
             WHERE dismissal_id != '' AND {id_condition} \
             GROUP BY dismissal_id ORDER BY dismissed_ms DESC, dismissal_id LIMIT {limit}"
        );
        let rows = self.store.fetch_all::<DismissalRow>(sql.with_statement(statement)).await?;
        let dismissals = rows.into_iter().map(|row| Dismissal {
            id: row.dismissal_id,
            dismissed_at: format_instant(row.dismissed_ms),
            reject_count: row.reject_count,
            codes: row.codes,
        });
        Ok(dismissals.collect())
    }
}
