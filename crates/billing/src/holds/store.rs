//! Reads holds from ClickHouse and the local journal. Any process can do so, with or without the admission lease.

use std::path::PathBuf;

use foldhash::HashSet;
use meterbook_auth::Scope;
use meterbook_storage::{Lease, ServiceError, Sql, Store, StoreError, format_integer_array};

use super::hold::Hold;
use super::journal::{JournalSnapshot, delete_journal_files, read_journal};
use super::row::{HoldRow, HoldState, HoldWatermarks, merge_hold_rows};
use super::settlement::{EventScan, fetch_ingested_until_ms, resolve_hold_states};

/// Reads and writes holds in ClickHouse and in the local journal.
#[derive(Clone)]
pub struct HoldStore {
    store: Store,
}

impl HoldStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Returns the holds that currently count against a balance, oldest first. Writes nothing.
    pub async fn list_open_holds(&self, scope: &Scope) -> Result<Vec<Hold>, StoreError> {
        let (holds, _) = self.load_unended_holds(scope).await?;
        if holds.is_empty() {
            return Ok(holds);
        }
        let ingested_until_ms = fetch_ingested_until_ms(&self.store).await?;
        let states = resolve_hold_states(&self.store, &holds, EventScan::Full, ingested_until_ms).await?;
        Ok(holds.into_iter().zip(states).filter(|(_, state)| *state == HoldState::Open).map(|(hold, _)| hold).collect())
    }

    /// Returns the holds with no recorded end in the journal or the table, oldest first, and the watermarks of all
    /// accounts. An event may already have settled such a hold.
    pub(super) async fn load_unended_holds(&self, scope: &Scope) -> Result<(Vec<Hold>, HoldWatermarks), StoreError> {
        // The journal is read first. A file is reset only after its rows are in the table, so no row is missed.
        let mut rows = read_journal(self.store.journal_directory()).await?.rows;
        let newest_query = "SELECT created_us, oldest_open_us FROM holds ORDER BY created_us DESC LIMIT 1";
        let table_watermarks = self.store.fetch_all::<HoldWatermarks>(newest_query).await?;
        let watermarks = rows.iter().map(HoldRow::get_watermarks).chain(table_watermarks).max().unwrap_or_default();
        rows.retain(|row| scope.require_account(&row.account).is_ok());

        // A hold that is open in the journal may have ended in the table, so its row is fetched in any state.
        // The 0 keeps the array from being empty.
        let open_in_journal = rows.iter().filter(|row| row.is_open()).map(|row| row.created_us).chain([0]);
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT * FROM holds FINAL WHERE created_us >= {} AND (state = 0 OR created_us IN {}) AND {}",
            watermarks.oldest_open_us,
            format_integer_array(open_in_journal),
            scope.build_account_condition(&mut sql)
        );
        rows.extend(self.store.fetch_all::<HoldRow>(sql.with_statement(statement)).await?);
        Ok((merge_hold_rows(rows, watermarks.oldest_open_us), watermarks))
    }

    /// Releases a hold from a process that does not own the admission lease.
    pub(super) async fn release_without_lease(&self, scope: &Scope, request_id: &str) -> Result<Hold, ServiceError> {
        let holds = self.list_open_holds(scope).await?;
        let hold = Hold::require_single(request_id, holds.into_iter().filter(|hold| hold.request_id == request_id))?;
        self.store.insert_rows("holds", &[HoldRow::new(hold.clone(), HoldState::ReleasedElsewhere)]).await?;
        Ok(hold)
    }

    /// Returns the `created_us`, from `since_us` on, of each hold that [`Self::release_without_lease`] has released.
    pub(super) async fn list_released_elsewhere(&self, since_us: i64) -> Result<HashSet<i64>, StoreError> {
        let state = HoldState::ReleasedElsewhere as u8;
        let sql = format!("SELECT created_us FROM holds WHERE created_us >= {since_us} AND state = {state}");
        Ok(self.store.fetch_all::<i64>(sql).await?.into_iter().collect())
    }

    /// Copies the journal to the table, which then has every acknowledged hold.
    pub async fn flush_journal(&self) -> Result<(), StoreError> {
        self.copy_journal_files().await.map(drop)
    }

    /// Flushes the journal and deletes its files. No admission session may be active. If `lease` has been lost, the
    /// files are kept, because they may belong to its next owner.
    pub(super) async fn clear_journal(&self, lease: &Lease) -> Result<(), StoreError> {
        let paths = self.copy_journal_files().await?;
        if lease.is_held() { delete_journal_files(paths).await } else { Ok(()) }
    }

    /// Returns the paths of the files that were copied to the table.
    async fn copy_journal_files(&self) -> Result<Vec<PathBuf>, StoreError> {
        let JournalSnapshot { paths, rows } = read_journal(self.store.journal_directory()).await?;
        self.store.insert_rows("holds", &rows).await?;
        Ok(paths)
    }
}
