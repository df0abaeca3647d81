use std::io;
use std::path::{Path, PathBuf};

/// A failure to download or start the embedded engine, or to access its files.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error("cannot {action} {}: {cause}", path.display())]
    File { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(
        "meterbook downloads the embedded ClickHouse only for x86-64 Linux with glibc, and this platform is {} {}. \
         Pass the path of libchdb with --engine-library, or use a ClickHouse server with --clickhouse-url",
        std::env::consts::ARCH,
        std::env::consts::OS
    )]
    UnsupportedPlatform,
    #[error("cannot determine the cache directory for the embedded ClickHouse: set HOME or XDG_CACHE_HOME")]
    NoCacheDirectory,
    #[error(
        "cannot download the embedded ClickHouse: {0}.\nTo run without npm, \
         pass the path of libchdb with --engine-library, or use a ClickHouse server with --clickhouse-url"
    )]
    Download(String),
    #[error("the ClickHouse library that npm downloaded has SHA-256 {actual}, expected {expected}, and was deleted")]
    ChecksumMismatch { actual: String, expected: &'static str },
    #[error("the embedded ClickHouse did not start: {0}")]
    Startup(String),
}

/// Returns a `map_err` closure that adds the failed `action` and its `path` to an I/O error.
pub(crate) fn map_file_error(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> EngineError {
    move |cause| EngineError::File { action, path: path.to_owned(), cause }
}
