//! Locates libchdb, the ClickHouse library, and downloads it once per user.
//!
//! A download is renamed into the cache only after it is synced and its checksum verified, so later starts trust it.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};

use crate::data_directory::{acquire_exclusive_lock, create_private_directory};
use crate::error::{EngineError, map_file_error};

/// Published by ClickHouse's maintainers.
const NPM_PACKAGE: &str = "@chdb/lib-linux-x64-gnu";
const VERSION: &str = "26.7.3-stable.1";
const ARCHIVE_ENTRY: &str = "package/libchdb.so";
const LIBRARY_SHA256: &str = "36ad4e999882821ef13cf2d0f52c93f48e6ee1b4498b35a201c23ce4b8d15bf5";

/// Returns `configured_path` in canonical form, or else the path of the cached library, which it downloads if missing.
pub(crate) fn locate_library(configured_path: Option<PathBuf>) -> Result<PathBuf, EngineError> {
    if let Some(path) = configured_path {
        return fs::canonicalize(&path).map_err(map_file_error("find the engine library", &path));
    }
    cfg!(all(target_os = "linux", target_arch = "x86_64", target_env = "gnu"))
        .ok_or(EngineError::UnsupportedPlatform)?;
    let cache_path = dirs::cache_dir().ok_or(EngineError::NoCacheDirectory)?.join(format!("meterbook/chdb-{VERSION}"));
    let library_path = cache_path.join("libchdb.so");
    if !library_path.exists() {
        create_private_directory(&cache_path)?;
        let _download_lock = acquire_exclusive_lock(&cache_path.join("fetch.lock"))?;
        if !library_path.exists() {
            install_library(&cache_path.join("partial"), &library_path)?;
        }
    }
    Ok(library_path)
}

/// `staging_directory` has a fixed name, so that the next attempt deletes the files of an interrupted download.
fn install_library(staging_directory: &Path, library_path: &Path) -> Result<(), EngineError> {
    let _ = fs::remove_dir_all(staging_directory);
    create_private_directory(staging_directory)?;
    let staged_path = staging_directory.join("libchdb.so");
    let result = download_package(staging_directory)
        .and_then(|archive_path| extract_verified_library(&archive_path, &staged_path, LIBRARY_SHA256))
        .and_then(|()| fs::rename(&staged_path, library_path).map_err(map_file_error("write", library_path)));
    let _ = fs::remove_dir_all(staging_directory);
    result
}

/// Returns the path of the archive. Runs npm because it applies the user's registry, proxy and certificate settings.
fn download_package(output_directory: &Path) -> Result<PathBuf, EngineError> {
    let message = format!("Downloading ClickHouse {VERSION} with npm (170 MB, once)");
    if !io::stderr().is_terminal() {
        tracing::info!("{message}");
    }
    let spinner = apply_template("{spinner} {msg} {elapsed}", ProgressBar::new_spinner()).with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let output = Command::new("npm")
        .args(["pack", "--ignore-scripts", "--loglevel=error", &format!("{NPM_PACKAGE}@{VERSION}")])
        .current_dir(output_directory)
        .stdin(Stdio::null())
        .output();
    spinner.finish_and_clear();
    let output =
        output.map_err(|cause| EngineError::Download(format!("cannot run npm: {cause}. Install it and retry")))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(EngineError::Download(format!("npm pack failed: {}", stderr.trim())));
    }
    Ok(output_directory.join(String::from_utf8_lossy(&output.stdout).lines().last().unwrap_or_default()))
}

/// Extracts the library to `target`, and fails unless its SHA-256 is `expected`.
fn extract_verified_library(archive_path: &Path, target: &Path, expected: &'static str) -> Result<(), EngineError> {
    let actual = extract_library(archive_path, target).map_err(map_file_error("extract", archive_path))?;
    (actual == expected).ok_or(EngineError::ChecksumMismatch { actual, expected })
}

/// Copies `ARCHIVE_ENTRY` to `target`, and returns its SHA-256 in hexadecimal.
fn extract_library(archive_path: &Path, target: &Path) -> io::Result<String> {
    let mut archive = tar::Archive::new(GzDecoder::new(File::open(archive_path)?));
    for entry in archive.entries()? {
        let mut entry = entry?;
        if entry.path()? != Path::new(ARCHIVE_ENTRY) {
            continue;
        }
        let progress_bar = apply_template("Extracting ClickHouse {bar:30} {percent}%", ProgressBar::new(entry.size()));
        let (mut file, mut hasher, mut buffer) = (File::create(target)?, Sha256::new(), vec![0; 1 << 20]);
        while let length @ 1.. = entry.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
            file.write_all(&buffer[..length])?;
            progress_bar.inc(length as u64);
        }
        file.sync_all()?;
        progress_bar.finish_and_clear();
        return Ok(hex::encode(hasher.finalize()));
    }
    Err(io::Error::other(format!("the archive has no entry {ARCHIVE_ENTRY}")))
}

fn apply_template(template: &str, progress_bar: ProgressBar) -> ProgressBar {
    progress_bar.with_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const SHA256_OF_ABC: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

    /// Builds an archive with one entry, and returns the library that is extracted from it.
    fn pack_and_extract(entry_path: &str, content: &[u8]) -> Result<Vec<u8>, EngineError> {
        let directory = tempfile::tempdir().unwrap();
        let (archive, target) = (directory.path().join("package.tgz"), directory.path().join("libchdb.so"));
        let mut builder = tar::Builder::new(GzEncoder::new(File::create(&archive).unwrap(), Compression::fast()));
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        builder.append_data(&mut header, entry_path, content).unwrap();
        builder.into_inner().unwrap().finish().unwrap();
        extract_verified_library(&archive, &target, SHA256_OF_ABC).map(|()| fs::read(target).unwrap())
    }

    #[test]
    fn extraction_succeeds_only_for_library_entry_with_expected_checksum() {
        assert_eq!(pack_and_extract(ARCHIVE_ENTRY, b"abc").unwrap(), b"abc");
        assert_matches!(pack_and_extract(ARCHIVE_ENTRY, b"abd"), Err(EngineError::ChecksumMismatch { .. }));
        assert!(pack_and_extract("package/other", b"abc").unwrap_err().to_string().contains("has no entry"));
    }

    #[test]
    fn locate_library_reports_path_when_configured_file_is_missing() {
        let error = locate_library(Some("no-such/libchdb.so".into())).unwrap_err();
        assert!(error.to_string().contains("no-such/libchdb.so"), "{error}");
    }
}
