//! Opens and closes the store that `StoreOptions` selects: a ClickHouse server or the embedded engine.

use std::time::Duration;

use anyhow::{Context, bail};
use meterbook_embedded::{Endpoint, Engine, SECRET_HEADER, ScratchDirectory};
use meterbook_storage::{ConnectionConfig, Store, retry_while_unavailable};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::task::JoinHandle;
use url::{Host, Url};

use crate::error_hints;
use crate::options::StoreOptions;

/// A process can attach to an embedded engine that is crashing. It then restarts the engine, within this time.
const ENGINE_RESTART_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Storage {
    pub store: Store,
    /// The embedded engine, and the task that updates `store`'s endpoint when the engine restarts.
    engine: Option<(Engine, JoinHandle<()>)>,
}

/// Creates or migrates the store, runs `operation` on it, and closes it even if `operation` fails.
pub async fn run_with_store<T>(
    options: &StoreOptions,
    operation: impl AsyncFnOnce(&Store) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    run_without_migrations(options, async |storage| {
        let timeout = if storage.engine.is_some() { ENGINE_RESTART_TIMEOUT } else { Duration::ZERO };
        retry_while_unavailable(timeout, || storage.store.migrate()).await.context("cannot open the store")?;
        operation(&storage.store).await
    })
    .await
}

/// Like [`run_with_store`], but fails if the data directory is missing: a mistyped path must not read as an empty store.
pub async fn run_with_existing_store<T>(
    options: &StoreOptions,
    operation: impl AsyncFnOnce(&Store) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    require_existing_store(options)?;
    run_with_store(options, operation).await
}

pub fn require_existing_store(options: &StoreOptions) -> anyhow::Result<()> {
    if options.clickhouse_url.is_none() && !options.resolve_data_directory()?.is_dir() {
        bail!(
            "there is no store in {}; set --data-dir to its directory, or create one with `serve` or `import`",
            options.resolve_data_directory()?.display()
        );
    }
    Ok(())
}

pub async fn run_without_migrations<T>(
    options: &StoreOptions,
    operation: impl AsyncFnOnce(&Storage) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let storage = match &options.clickhouse_url {
        Some(url) => Storage { store: Store::new(&build_server_config(url, options)?), engine: None },
        None => Storage::open_embedded(options).await?,
    };
    let result = operation(&storage).await;
    if let Some((engine, endpoint_task)) = storage.engine {
        endpoint_task.abort();
        // An idle connection would delay the engine's exit.
        storage.store.set_connection(&ConnectionConfig::default());
        engine.close().await;
    }
    result
}

impl Storage {
    /// Creates a temporary directory that the embedded engine's `BACKUP` and `RESTORE` can access.
    pub fn create_scratch_directory(&self) -> anyhow::Result<ScratchDirectory> {
        let message = "this command requires the embedded store; for a server, use ClickHouse's own BACKUP and RESTORE";
        Ok(self.engine.as_ref().context(message)?.0.create_scratch_directory()?)
    }

    async fn open_embedded(options: &StoreOptions) -> anyhow::Result<Self> {
        let engine = Engine::open(meterbook_embedded::EngineOptions {
            data_dir: options.resolve_data_directory()?,
            library: options.engine_library.clone(),
            program: std::env::current_exe()?,
            max_memory_bytes: options.engine_memory_mib.map(|mib| u64::from(mib) << 20),
        })
        .await
        .map_err(|error| error_hints::add_engine_hint(error, options))?;
        let database = options.clickhouse_database.clone();
        let build_config = move |endpoint: &Endpoint| ConnectionConfig {
            url: endpoint.url.clone(),
            database: database.clone(),
            header: Some((SECRET_HEADER.into(), endpoint.secret.clone())),
            ..ConnectionConfig::default()
        };
        let mut endpoint = engine.watch_endpoint();
        let store = Store::new(&build_config(&endpoint.borrow_and_update()));
        let shared_store = store.clone();
        let endpoint_task = tokio::spawn(async move {
            while endpoint.changed().await.is_ok() {
                shared_store.set_connection(&build_config(&endpoint.borrow_and_update()));
            }
        });
        let encoded_database = utf8_percent_encode(&options.clickhouse_database, NON_ALPHANUMERIC);
        let store =
            store.with_journal_directory(&options.resolve_data_directory()?.join(format!("holds-{encoded_database}")));
        Ok(Self { store, engine: Some((engine, endpoint_task)) })
    }
}

/// `url` may contain a password, so no error message includes it.
fn build_server_config(url: &str, options: &StoreOptions) -> anyhow::Result<ConnectionConfig> {
    let mut url =
        Url::parse(url).ok().filter(|url| ["http", "https"].contains(&url.scheme()) && url.query().is_none()).context(
            "--clickhouse-url must be ClickHouse's HTTP address with no query, such as http://localhost:8123; \
         --clickhouse-database names the database",
        )?;
    let decode_component =
        |part: &str| (!part.is_empty()).then(|| percent_decode_str(part).decode_utf8_lossy().into_owned());
    let user = decode_component(url.username()).or_else(|| options.clickhouse_user.clone());
    let password = url.password().and_then(decode_component).or_else(|| options.clickhouse_password.clone());
    let is_loopback = match url.host() {
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    // Neither can fail on an HTTP URL.
    let _ = (url.set_username(""), url.set_password(None));
    Ok(ConnectionConfig {
        url: url.into(),
        database: options.clickhouse_database.clone(),
        user: user.or_else(|| password.as_ref().map(|_| "default".into())),
        password,
        header: None,
        compress: !is_loopback,
    })
}
