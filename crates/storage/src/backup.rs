//! Backs up and restores the whole database as one archive, in a directory that ClickHouse is allowed to access.

use crate::error::StoreError;
use crate::migrator::migrate_database;
use crate::sql::Sql;
use crate::store::Store;

/// The database name inside every archive, regardless of the source database's name.
const ARCHIVE_DATABASE: &str = "meterbook";
/// A restore reassigns block numbers, so it truncates the tables that are derived from them.
const DERIVED_TABLES: [&str; 5] = ["rollups", "rollup_manifests", "sweep_marks", "span_marks", "closing_stamps"];

/// Returns whether the archive is consistent. Tables are copied sequentially, so it could have rows without their
/// concurrently inserted rate card, or a closing without its rows.
pub(crate) async fn create_backup(store: &Store, archive: &str) -> Result<bool, StoreError> {
    let count_query = "SELECT uniqExact(id) + assumeNotNull((SELECT count() FROM closings)) FROM rate_cards";
    let initial_count = store.fetch_all::<u64>(count_query).await?;
    let (database, archive) = (quote_identifier(&store.get_database_name()), quote_string(archive));
    store.execute(format!("BACKUP DATABASE {database} AS {ARCHIVE_DATABASE} TO File({archive})")).await?;
    Ok(store.fetch_all::<u64>(count_query).await? == initial_count)
}

/// Restores into a staging database and renames it last. Returns the number of suspended keys.
pub(crate) async fn restore_backup(store: &Store, archive: &str) -> Result<u64, StoreError> {
    let (name, system) = (store.get_database_name(), store.with_database("system"));
    let mut sql = Sql::default();
    let exists_query = format!("SELECT name FROM databases WHERE name = {}", sql.bind_string(&name));
    if !system.fetch_all::<String>(sql.with_statement(exists_query)).await?.is_empty() {
        return Err(StoreError::Fatal("there is a store here already; specify a new directory with --data-dir".into()));
    }
    let staging_name = format!("{name}_restoring");
    let (staging, archive) = (quote_identifier(&staging_name), quote_string(archive));
    system.execute(format!("DROP DATABASE IF EXISTS {staging} SYNC")).await?;
    system.execute(format!("RESTORE DATABASE {ARCHIVE_DATABASE} AS {staging} FROM File({archive})")).await?;
    for table in DERIVED_TABLES {
        system.execute(format!("TRUNCATE TABLE IF EXISTS {staging}.{table}")).await?;
    }
    let staging_store = store.with_database(&staging_name);
    migrate_database(&staging_store).await?;
    let suspended_count = suspend_credentials(&staging_store).await?;
    system.execute(format!("RENAME DATABASE {staging} TO {}", quote_identifier(&name))).await?;
    Ok(suspended_count)
}

/// Suspends keys, and revokes sessions and sign-in links. Returns the number of suspended keys.
pub(crate) async fn suspend_credentials(store: &Store) -> Result<u64, StoreError> {
    let statement = "INSERT INTO keys \
        (id, hash, kind, parent, name, role, account, created_ms, expires_ms, revoked_ms, suspended) \
        SELECT id, hash, kind, parent, name, role, account, created_ms, expires_ms, \
               if(kind = 'key', 0, toUnixTimestamp64Milli(now64(3))), kind = 'key' \
        FROM keys FINAL WHERE revoked_ms = 0";
    store.execute(statement).await?;
    store.fetch_or_default("SELECT count() FROM keys FINAL WHERE suspended").await
}

/// BACKUP and RESTORE accept no parameters, so the archive path and the database name are the only external strings
/// that are interpolated into a statement.
fn quote_string(value: &str) -> String {
    format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
}

fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('\\', "\\\\").replace('`', "\\`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_escapes_backslashes_and_the_delimiter() {
        assert_eq!(quote_string(r"a\'b`"), r"'a\\\'b`'");
        assert_eq!(quote_identifier(r"a\`b'"), r"`a\\\`b'`");
    }
}
