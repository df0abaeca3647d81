//! Stores price catalogs. The store's current catalog is the one that it was last run with, and is used by processes
//! that have no `--prices`.
//!
//! A service's catalog takes precedence over a command's, so that one `import` of old data changes no later price. A
//! file takes precedence over the bundled list prices, so that omitting `--prices` never restores them.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fmt;

use clickhouse::Row;
use meterbook_pricing::Catalog;
use meterbook_storage::{Sql, Store, StoreError};
use serde::{Deserialize, Serialize};

/// A catalog that the store has been run with.
#[derive(Clone, Debug, Row, Deserialize)]
pub struct StoredCatalog {
    /// The value of [`Catalog::id`].
    pub id: u64,
    /// Whether a long-running service stored it, rather than a command.
    pub by_service: bool,
    /// The path of its file.
    pub name: String,
    pub since_ms: i64,
}

impl StoredCatalog {
    /// The store's catalog is the most recent one with the highest precedence.
    fn get_precedence(&self) -> (bool, bool) {
        (self.by_service, self.id != Catalog::BUNDLED_ID)
    }
}

/// The name and the id, since successive versions of a file share a name.
impl fmt::Display for StoredCatalog {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            Catalog::BUNDLED_ID => formatter.write_str("the bundled list prices"),
            id => write!(formatter, "{} ({id:016x})", self.name),
        }
    }
}

/// A change of the store's catalog to `catalog`, at its `since_ms`.
#[derive(Debug)]
pub struct CatalogChange {
    pub catalog: StoredCatalog,
    /// Whether the store had this catalog before, and replaced it.
    pub is_rollback: bool,
}

/// Replays `records`, oldest first, and returns those that changed the store's catalog.
fn find_changes(records: Vec<StoredCatalog>) -> Vec<CatalogChange> {
    let (mut changes, mut seen_ids) = (Vec::<CatalogChange>::new(), HashSet::new());
    let mut current_precedence = (false, false);
    for catalog in records {
        if catalog.get_precedence() < current_precedence {
            continue;
        }
        current_precedence = catalog.get_precedence();
        if changes.last().is_none_or(|previous| previous.catalog.id != catalog.id) {
            changes.push(CatalogChange { is_rollback: !seen_ids.insert(catalog.id), catalog });
        }
    }
    changes
}

#[derive(Row, Serialize)]
struct CatalogRow {
    id: u64,
    by_service: bool,
    name: String,
    text: String,
}

/// Stores price catalogs and their history.
#[derive(Clone)]
pub struct CatalogStore {
    store: Store,
}

impl CatalogStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Returns all stored catalogs, the current one first.
    pub async fn list_catalogs(&self) -> Result<Vec<StoredCatalog>, StoreError> {
        let sql = "SELECT id, by_service, name, toUnixTimestamp64Milli(since) AS since_ms FROM catalogs FINAL \
                   ORDER BY since DESC";
        let mut catalogs = self.store.fetch_all::<StoredCatalog>(sql).await?;
        catalogs.sort_by_key(|catalog| Reverse(catalog.get_precedence()));
        Ok(catalogs)
    }

    /// Returns every change of the store's catalog, oldest first.
    pub async fn list_catalog_changes(&self) -> Result<Vec<CatalogChange>, StoreError> {
        let sql = "SELECT id, by_service, name, toUnixTimestamp64Milli(since) AS since_ms FROM \
                   (SELECT id, by_service, name, since FROM catalogs \
                   UNION DISTINCT SELECT id, by_service, name, since FROM catalog_history) ORDER BY since";
        Ok(find_changes(self.store.fetch_all(sql).await?))
    }

    /// Stores `catalog`, and logs whether that changed the store's catalog.
    pub async fn save_catalog(&self, catalog: &Catalog, name: &str, by_service: bool) -> Result<(), StoreError> {
        let (id, changes) = (catalog.id(), self.list_catalog_changes().await?);
        let current = self.list_catalogs().await?.into_iter().next();
        // The copy comes first, so that a crash between the two inserts loses no history.
        let archive_statement = format!(
            "INSERT INTO catalog_history SELECT id, by_service, name, since FROM catalogs \
             WHERE id = {id} AND by_service = {by_service}"
        );
        self.store.execute(archive_statement).await?;
        let row = CatalogRow { id, by_service, name: name.into(), text: catalog.source_text().into() };
        self.store.insert_rows("catalogs", &[row]).await?;

        let stored = StoredCatalog { id, by_service, name: name.into(), since_ms: 0 };
        match current {
            None => tracing::info!("the store's price catalog is now {stored}"),
            Some(current) if current.id == id => {}
            Some(current) if stored.get_precedence() < current.get_precedence() => {
                tracing::info!("pricing with {stored}; the store's price catalog stays {current}");
            }
            Some(current) if changes.iter().any(|change| change.catalog.id == id) => {
                tracing::warn!("the store's price catalog was rolled back from {current} to {stored}");
            }
            Some(current) => tracing::info!("the store's price catalog changed from {current} to {stored}"),
        }
        Ok(())
    }

    pub async fn load_catalog(&self, stored: &StoredCatalog) -> Result<Catalog, StoreError> {
        if stored.id == Catalog::BUNDLED_ID {
            return Ok(Catalog::bundled());
        }
        let sql = Sql::new(format!("SELECT text FROM catalogs WHERE id = {} LIMIT 1", stored.id));
        Catalog::parse(&self.store.fetch_all::<String>(sql).await?.concat()).map_err(|error| {
            StoreError::Fatal(format!("the store's copy of {} cannot be read ({error}); give --prices", stored.name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn find_changes_skips_repeats_and_lower_precedence_and_marks_rollbacks() {
        let (service, command) = (true, false);
        for (records, expected) in [
            (vec![(1, service), (2, service), (1, service)], vec![(1, false), (2, false), (1, true)]),
            (vec![(1, command), (1, service), (2, command), (1, service)], vec![(1, false)]),
            (vec![(1, command), (2, command)], vec![(1, false), (2, false)]),
            (vec![(0, service), (1, command), (1, service), (0, service)], vec![(0, false), (1, false)]),
        ] {
            let catalogs = records.iter().map(|&(id, by_service)| StoredCatalog {
                id,
                by_service,
                name: String::new(),
                since_ms: 0,
            });
            let changes = find_changes(catalogs.collect());
            let actual: Vec<_> = changes.iter().map(|change| (change.catalog.id, change.is_rollback)).collect();
            assert_eq!(actual, expected, "{records:?}");
        }
    }
}
