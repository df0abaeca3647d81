//! The engine's files in the data directory. Only their owner can access them.
//!
//! Three advisory locks coordinate the processes, and the kernel releases each when its holder exits:
//!
//! - `engine.lock` is acquired by the process that starts the engine, and inherited by the engine until it exits.
//! - `clients.lock` is shared by every process that uses the engine. The engine shuts down once it can lock it
//!   exclusively, which blocks new clients until the engine has exited.
//! - `scratch.lock` is shared by every process that has a directory in `backups/`.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::endpoint::Endpoint;
use crate::error::{EngineError, map_file_error};

const ENGINE_LOCK_FILE: &str = "engine.lock";
const CLIENTS_LOCK_FILE: &str = "clients.lock";
const ENDPOINT_FILE: &str = "engine.json";

/// The canonical path of a data directory, with access to the locks and the endpoint file in it.
#[derive(Clone)]
pub(crate) struct DataDirectory(PathBuf);

impl DataDirectory {
    pub(crate) fn open_or_create(path: &Path) -> Result<Self, EngineError> {
        create_private_directory(path)?;
        let directory = Self(fs::canonicalize(path).map_err(map_file_error("open the data directory", path))?);
        create_private_directory(&directory.clickhouse_path())?;
        create_private_directory(&directory.backups_path())?;
        Ok(directory)
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    pub(crate) fn clickhouse_path(&self) -> PathBuf {
        self.0.join("clickhouse")
    }

    pub(crate) fn backups_path(&self) -> PathBuf {
        self.0.join("backups")
    }

    pub(crate) fn config_path(&self) -> PathBuf {
        self.clickhouse_path().join("engine.xml")
    }

    pub(crate) fn log_path(&self) -> PathBuf {
        self.clickhouse_path().join("engine.log")
    }

    pub(crate) fn scratch_lock_path(&self) -> PathBuf {
        self.0.join("scratch.lock")
    }

    /// Returns `None` while an engine is starting, running or shutting down.
    pub(crate) fn try_lock_engine(&self) -> Result<Option<File>, EngineError> {
        try_acquire_lock(&self.0.join(ENGINE_LOCK_FILE), File::try_lock)
    }

    /// Keeps the engine running until the returned file is dropped. Returns `None` while the engine shuts down.
    pub(crate) fn try_register_client(&self) -> Result<Option<File>, EngineError> {
        try_acquire_lock(&self.0.join(CLIENTS_LOCK_FILE), File::try_lock_shared)
    }

    /// Blocks until no client is registered, and excludes new clients until the returned file is dropped.
    pub(crate) fn wait_until_no_clients(&self) -> Result<File, EngineError> {
        acquire_exclusive_lock(&self.0.join(CLIENTS_LOCK_FILE))
    }

    pub(crate) fn has_clients(&self) -> Result<bool, EngineError> {
        let is_locked = try_acquire_lock(&self.0.join(CLIENTS_LOCK_FILE), File::try_lock)?.is_none();
        Ok(is_locked && self.try_register_client()?.is_some())
    }

    /// Returns `None` if the endpoint file is missing or invalid.
    pub(crate) fn read_endpoint(&self) -> Option<Endpoint> {
        serde_json::from_slice(&fs::read(self.0.join(ENDPOINT_FILE)).ok()?).ok()
    }

    pub(crate) fn write_endpoint(&self, endpoint: &Endpoint, pid: u32) -> Result<(), EngineError> {
        let content = json!({ "url": endpoint.url, "secret": endpoint.secret, "pid": pid });
        self.write_private_file(&self.0.join(ENDPOINT_FILE), &content.to_string())
    }

    pub(crate) fn remove_endpoint(&self) {
        // A stale endpoint file is harmless: readers check that its port accepts connections.
        let _ = fs::remove_file(self.0.join(ENDPOINT_FILE));
    }

    /// Atomically replaces the file at `path`, with mode 0600.
    pub(crate) fn write_private_file(&self, path: &Path, content: &str) -> Result<(), EngineError> {
        let replace_file = || -> io::Result<()> {
            let mut file = tempfile::NamedTempFile::new_in(&self.0)?;
            file.write_all(content.as_bytes())?;
            file.persist(path)?;
            Ok(())
        };
        replace_file().map_err(map_file_error("write", path))
    }
}

pub(crate) fn create_private_directory(path: &Path) -> Result<(), EngineError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(map_file_error("create the directory", path))
}

/// Blocks until `path` is locked. Dropping the returned file releases the lock.
pub(crate) fn acquire_exclusive_lock(path: &Path) -> Result<File, EngineError> {
    let file = open_lock_file(path)?;
    file.lock().map_err(map_file_error("lock", path))?;
    Ok(file)
}

/// Returns `None` if another open file holds a conflicting lock on `path`.
pub(crate) fn try_acquire_lock(
    path: &Path,
    try_lock: fn(&File) -> Result<(), TryLockError>,
) -> Result<Option<File>, EngineError> {
    let file = open_lock_file(path)?;
    match try_lock(&file) {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(map_file_error("lock", path)(cause)),
    }
}

pub(crate) fn open_lock_file(path: &Path) -> Result<File, EngineError> {
    let file = File::options().create(true).truncate(false).write(true).mode(0o600).open(path);
    file.map_err(map_file_error("open", path))
}
