//! Expands the paths of an import to an ordered list of files, and opens them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use super::error::ImportError;
use super::stream::ByteStream;

const STANDARD_INPUT: &str = "-";
const EXTENSIONS: [&str; 5] = ["jsonl", "ndjson", "json", "csv", "tsv"];
const COMPRESSED_EXTENSIONS: [&str; 3] = ["gz", "zst", "zstd"];

/// The input files of an import, in reading order.
pub struct ImportSources {
    pub(super) files: Vec<SourceFile>,
    /// Directory entries that are hidden or are not files with a supported extension.
    pub(super) skipped_paths: Vec<String>,
    total_bytes: Option<u64>,
    pub(super) bytes_read: Arc<AtomicU64>,
}

/// One input file, or standard input.
pub(super) struct SourceFile {
    path: PathBuf,
    pub name: Arc<str>,
    pub found_in_directory: bool,
}

impl ImportSources {
    /// Traverses directories recursively in a deterministic order. Fails before anything is imported if a path does not
    /// exist.
    pub fn from_paths(paths: &[PathBuf]) -> Result<Self, ImportError> {
        let mut sources =
            Self { files: Vec::new(), skipped_paths: Vec::new(), total_bytes: Some(0), bytes_read: Arc::default() };
        for path in paths {
            let previous_file_count = sources.files.len();
            sources.add_path(path, false).map_err(|source| ImportError::Path { path: path.clone(), source })?;
            if sources.files.len() == previous_file_count {
                return Err(ImportError::EmptyDirectory { path: path.clone() });
            }
        }
        Ok(sources)
    }

    /// The total size on disk, or `None` if a source is a pipe.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    fn add_path(&mut self, path: &Path, found_in_directory: bool) -> io::Result<()> {
        let metadata = (path != Path::new(STANDARD_INPUT)).then(|| fs::metadata(path)).transpose()?;
        if metadata.as_ref().is_some_and(fs::Metadata::is_dir) {
            return self.add_directory(path);
        }
        let name = if metadata.is_some() { path.to_string_lossy().into() } else { "standard input".into() };
        let size_bytes = metadata.filter(fs::Metadata::is_file).map(|metadata| metadata.len());
        self.total_bytes = self.total_bytes.zip(size_bytes).map(|(total, size_bytes)| total + size_bytes);
        self.files.push(SourceFile { path: path.to_owned(), name, found_in_directory });
        Ok(())
    }

    fn add_directory(&mut self, directory: &Path) -> io::Result<()> {
        let entries = fs::read_dir(directory)?
            .map(|entry| entry.and_then(|entry| Ok((entry.file_type()?.is_dir(), entry.path()))));
        let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
        // Files sort before directories, so a coding agent's session precedes its subagents, which may copy its lines.
        entries.sort_by_cached_key(|(is_directory, path)| (*is_directory, get_session_start_time(path), path.clone()));
        for (is_directory, path) in entries {
            let is_hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            if !is_hidden && (is_directory || (has_supported_extension(&path) && path.is_file())) {
                self.add_path(&path, true)?;
            } else {
                self.skipped_paths.push(path.to_string_lossy().into_owned());
            }
        }
        Ok(())
    }
}

/// Returns the start time of a Claude Code session file, which is named by a random UUID. A fork copies its parent's
/// lines under its own id, so the older file must be read first to attribute them to the parent.
fn get_session_start_time(path: &Path) -> Option<SystemTime> {
    path.file_stem()?.to_str().filter(|stem| stem.split('-').map(str::len).eq([8, 4, 4, 4, 12]))?;
    let metadata = path.metadata().ok()?;
    // Copying a directory preserves at most the modification time.
    [metadata.created(), metadata.modified()].into_iter().flatten().min()
}

fn has_supported_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    EXTENSIONS.iter().chain(&COMPRESSED_EXTENSIONS).any(|supported| extension.eq_ignore_ascii_case(supported))
}

impl SourceFile {
    /// Opens the undecoded stream, which adds the bytes that it reads to `bytes_read`.
    pub fn open(&self, bytes_read: Arc<AtomicU64>) -> io::Result<ByteStream> {
        let raw_stream: ByteStream = if self.path == Path::new(STANDARD_INPUT) {
            Box::new(io::stdin())
        } else {
            Box::new(File::open(&self.path)?)
        };
        Ok(Box::new(CountingReader { raw_stream, bytes_read }))
    }
}

/// Adds the size of every read to `bytes_read`, for progress reporting.
struct CountingReader {
    raw_stream: ByteStream,
    bytes_read: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.raw_stream.read(buffer)?;
        self.bytes_read.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}
