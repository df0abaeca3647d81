//! Migrates a database to this release's schema, and rejects an incompatible one.
//!
//! Each statement of a migration is idempotent, so an interrupted migration is rerun from its start.

use std::time::Duration;

use meterbook_schema::MIGRATIONS;

use crate::error::StoreError;
use crate::lease::Lease;
use crate::retry::with_timeout;
use crate::store::Store;

const UNKNOWN_DATABASE: u32 = 81;
const UNKNOWN_TABLE: u32 = 60;

/// Creates the database if it is missing, applies pending migrations and validates the schema.
pub(crate) async fn migrate_database(store: &Store) -> Result<(), StoreError> {
    if fetch_schema_version(store).await? < MIGRATIONS.len() {
        Lease::run_exclusive(store, "migrate", async |_| apply_migrations(store).await).await?;
    }
    load_memory_budget(store).await?;
    validate_requests_table(store).await
}

/// Called only if the database is missing, so an existing one needs no CREATE DATABASE privilege.
async fn create_database(store: &Store) -> Result<(), StoreError> {
    let name = store.get_database_name();
    let client = store.connection().get_client().with_database("system");
    let query = client.query_raw("CREATE DATABASE IF NOT EXISTS {name:Identifier}");
    with_timeout(Duration::from_secs(30), query.param("name", name).execute()).await
}

/// Creates the database if it is missing. Fails if its schema is newer than this release's.
async fn fetch_schema_version(store: &Store) -> Result<usize, StoreError> {
    let version = match store.fetch_or_default::<u16>("SELECT max(number) FROM migrations").await {
        Err(error) if error.has_code(UNKNOWN_DATABASE) => create_database(store).await.map(|()| 0)?,
        Err(error) if error.has_code(UNKNOWN_TABLE) => 0,
        result => usize::from(result?),
    };
    if version > MIGRATIONS.len() {
        return Err(StoreError::Fatal(format!(
            "the store has schema {version}, which is newer than this meterbook's schema {}; upgrade meterbook",
            MIGRATIONS.len()
        )));
    }
    Ok(version)
}

async fn apply_migrations(store: &Store) -> Result<(), StoreError> {
    store
        .execute(
            "CREATE TABLE IF NOT EXISTS migrations (number UInt16, applied_at DateTime('UTC') DEFAULT now()) \
             ENGINE = MergeTree ORDER BY number SETTINGS fsync_after_insert = 1, fsync_part_directory = 1, \
             min_rows_to_fsync_after_merge = 1",
        )
        .await?;
    for (index, migration) in MIGRATIONS.iter().enumerate().skip(fetch_schema_version(store).await?) {
        for statement in migration.split(";\n").filter(|statement| !statement.trim().is_empty()) {
            store.execute(statement).await?;
        }
        store.execute(format!("INSERT INTO migrations (number) VALUES ({})", index + 1)).await?;
        tracing::debug!(number = index + 1, "applied a migration");
    }
    Ok(())
}

/// Money is decoded as raw integers, so another decimal scale would silently change amounts by a power of ten.
/// Maintenance relies on block numbers, which only a table on a single node assigns in order.
async fn validate_requests_table(store: &Store) -> Result<(), StoreError> {
    let sql = "SELECT engine, assumeNotNull((SELECT count() FROM system.columns WHERE database = currentDatabase() \
               AND table = 'requests' AND name IN ('cost', 'saved') AND type = 'Decimal(38, 18)')) \
               FROM system.tables WHERE database = currentDatabase() AND name = 'requests'";
    match store.fetch_all::<(String, u64)>(sql).await?.first() {
        Some((engine, 2)) if engine == "ReplacingMergeTree" => Ok(()),
        Some((engine, 2)) => Err(StoreError::Fatal(format!(
            "the table `requests` is a {engine}; meterbook needs a ReplacingMergeTree on a single ClickHouse node"
        ))),
        _ => Err(StoreError::Fatal(
            "the table `requests` is missing or is not meterbook's; specify an empty database with \
             --clickhouse-database"
                .into(),
        )),
    }
}

/// Derives the per-query limits from ClickHouse's own. A user who may not read that setting keeps the default budget.
async fn load_memory_budget(store: &Store) -> Result<(), StoreError> {
    let sql = "SELECT toUInt64OrZero(value) FROM system.server_settings WHERE name = 'max_server_memory_usage'";
    match store.fetch_optional::<u64>(sql).await {
        Ok(Some(engine_bytes @ 1..)) => store.connection().init_memory_budget(engine_bytes),
        Ok(_) | Err(StoreError::Refused { .. }) => tracing::debug!("max_server_memory_usage is unknown"),
        Err(error) => return Err(error),
    }
    Ok(())
}
