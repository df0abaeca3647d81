//! A temporary directory with its own catalog and store: embedded, or a new database at `TEST_CLICKHOUSE_URL`.

use std::path::PathBuf;
use std::process::{Command, Output};

use meterbook_embedded::SECRET_HEADER;
use meterbook_storage::{ConnectionConfig, Store};
use serde_json::Value;
use tempfile::TempDir;

pub const ADMIN_KEY: &str = "test-admin-key-0123456789abcdef";
pub const CATALOG_TOML: &str = include_str!("prices.toml");

pub struct TestEnv {
    directory: TempDir,
    clickhouse_url: Option<String>,
    database: String,
}

impl TestEnv {
    pub fn new() -> Self {
        match std::env::var("TEST_CLICKHOUSE_URL") {
            Ok(url) => Self {
                clickhouse_url: Some(url),
                database: format!("test_{:x}", rand::random::<u64>()),
                ..Self::embedded()
            },
            Err(_) => Self::embedded(),
        }
    }

    /// Uses the embedded engine even if `TEST_CLICKHOUSE_URL` is set.
    pub fn embedded() -> Self {
        let env = Self { directory: tempfile::tempdir().unwrap(), clickhouse_url: None, database: "meterbook".into() };
        env.write_catalog(CATALOG_TOML);
        env
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_catalog(&self, toml: &str) {
        std::fs::write(self.resolve_path("prices.toml"), toml).unwrap();
    }

    /// Deletes the catalog file, so that later commands run without `--prices`.
    pub fn remove_catalog(&self) {
        std::fs::remove_file(self.resolve_path("prices.toml")).unwrap();
    }

    /// Builds a `meterbook` command whose environment variables select this store, catalog and admin key.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let binary = std::env::var("METERBOOK_BINARY").unwrap_or_else(|_| env!("CARGO_BIN_EXE_meterbook").into());
        let mut command = Command::new(binary);
        command
            .args(arguments)
            .current_dir(self.directory.path())
            .env("METERBOOK_DATA_DIR", self.resolve_path("data"))
            .envs(
                Some(self.resolve_path("prices.toml"))
                    .filter(|file| file.exists())
                    .map(|file| ("METERBOOK_PRICES", file)),
            )
            .env("METERBOOK_ADMIN_KEY", ADMIN_KEY)
            .env("METERBOOK_CLICKHOUSE_DATABASE", &self.database)
            .envs(self.clickhouse_url.iter().map(|url| ("METERBOOK_CLICKHOUSE_URL", url)));
        command
    }

    /// Runs a command that must succeed, and returns its stdout.
    pub fn run_command(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.build_command(arguments).output().unwrap();
        assert!(status.success(), "{arguments:?} failed: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    /// Runs a command that must fail, and returns its stdout followed by its stderr.
    pub fn run_failing_command(&self, arguments: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.build_command(arguments).output().unwrap();
        assert!(!status.success(), "{arguments:?} succeeded");
        String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()
    }

    /// Returns the `url`, `secret` and `pid` of the embedded engine, or `None` if it has no record file.
    pub fn read_engine_record(&self) -> Option<Value> {
        serde_json::from_slice(&std::fs::read(self.resolve_path("data/engine.json")).ok()?).ok()
    }

    /// Returns a client for the store. An embedded engine must be kept running by a `TestServer`.
    pub fn connect_store(&self) -> Store {
        let database = self.database.clone();
        let config = match &self.clickhouse_url {
            Some(url) => {
                let mut url = url::Url::parse(url).unwrap();
                let user = Some(url.username().to_owned()).filter(|user| !user.is_empty());
                let password = url.password().map(str::to_owned);
                url.set_password(None).and(url.set_username("")).unwrap();
                ConnectionConfig { url: url.into(), database, user, password, ..ConnectionConfig::default() }
            }
            None => {
                let engine = self.read_engine_record().expect("no engine is running");
                let header = Some((SECRET_HEADER.into(), engine["secret"].as_str().unwrap().into()));
                ConnectionConfig {
                    url: engine["url"].as_str().unwrap().into(),
                    database,
                    header,
                    ..ConnectionConfig::default()
                }
            }
        };
        Store::new(&config)
    }

    /// Returns whether `SELECT 1 FROM {from_clause}` returns a row.
    pub fn has_rows(&self, from_clause: &str) -> bool {
        let (store, query) = (self.connect_store(), format!("SELECT 1 FROM {from_clause} LIMIT 1"));
        !tokio::runtime::Runtime::new().unwrap().block_on(store.fetch_all::<u8>(query)).unwrap().is_empty()
    }

    /// Executes `sql` directly in ClickHouse, bypassing the binary.
    pub fn execute_sql(&self, sql: &str) {
        tokio::runtime::Runtime::new().unwrap().block_on(self.connect_store().execute(sql)).unwrap();
    }
}
