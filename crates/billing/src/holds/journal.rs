//! A write-ahead log of holds on the local disk. An append syncs one file, whereas a ClickHouse insert syncs about
//! a dozen, so the journal lowers the latency of admission.
//!
//! The lease owner alternates between two files: it appends to the active one while it flushes the standby one to the
//! `holds` table. A file is reset or deleted only after its rows are in the table, and flushing is idempotent.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use meterbook_storage::{Store, StoreError};
use tokio::sync::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::row::HoldRow;

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// Marks the end of a file's content. Files are overwritten and never truncated, because a sync that does not change
/// the file size is faster.
const END_MARKER: u8 = 0;

/// The writer of the journal.
pub(super) struct Journal {
    active: Arc<Mutex<JournalFile>>,
    standby: Mutex<JournalFile>,
}

impl Journal {
    /// Creates two new files, so that a previous writer that has lost the lease cannot overwrite them.
    pub async fn create(directory: Arc<Path>) -> Result<Self, StoreError> {
        run_blocking_io(move || {
            fs::create_dir_all(&directory)?;
            let (active, standby) = (JournalFile::create(&directory)?, JournalFile::create(&directory)?);
            directory.ancestors().take(2).try_for_each(|directory| File::open(directory)?.sync_all())?;
            Ok(Self { active: Arc::new(Mutex::new(active)), standby: Mutex::new(standby) })
        })
        .await
    }

    /// Returns once `rows` are synced to disk.
    pub async fn append(&self, rows: Vec<HoldRow>) -> Result<(), StoreError> {
        let mut journal_file = Arc::clone(&self.active).lock_owned().await;
        run_blocking_io(move || journal_file.append(&rows)).await
    }

    /// Swaps the files and flushes the standby one every [`FLUSH_INTERVAL`]. Returns only on an error.
    pub async fn run_flush_loop(&self, store: &Store) -> Result<(), StoreError> {
        let mut standby = self.standby.lock().await;
        loop {
            tokio::time::sleep(FLUSH_INTERVAL).await;
            std::mem::swap(&mut *standby, &mut *self.active.lock().await);
            if standby.length_bytes > 0 {
                let path = standby.path.clone();
                store.insert_rows("holds", &run_blocking_io(move || read_rows(&path)).await?).await?;
                standby.length_bytes = 0;
                standby.file.write_all_at(&[END_MARKER], 0).map_err(to_store_error)?;
            }
        }
    }
}

/// The files in a journal directory and their rows, whichever process wrote them.
#[derive(Default)]
pub(super) struct JournalSnapshot {
    pub paths: Vec<PathBuf>,
    pub rows: Vec<HoldRow>,
}

/// Reads every file in `directory`, which is `None` for a store without a journal.
pub(super) async fn read_journal(directory: Option<Arc<Path>>) -> Result<JournalSnapshot, StoreError> {
    let Some(directory) = directory else { return Ok(JournalSnapshot::default()) };
    run_blocking_io(move || {
        let listing = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let paths: Vec<PathBuf> = ignore_not_found(listing)?;
        let mut rows = Vec::new();
        for path in &paths {
            rows.extend(ignore_not_found(read_rows(path))?);
        }
        Ok(JournalSnapshot { paths, rows })
    })
    .await
}

pub(super) async fn delete_journal_files(paths: Vec<PathBuf>) -> Result<(), StoreError> {
    run_blocking_io(move || paths.iter().try_for_each(|path| ignore_not_found(fs::remove_file(path)))).await
}

/// One file of the journal. Each line is a checksum, a space, and a row as JSON.
struct JournalFile {
    path: PathBuf,
    file: File,
    length_bytes: u64,
}

impl JournalFile {
    fn create(directory: &Path) -> io::Result<Self> {
        let path = directory.join(format!("{:032x}", rand::random::<u128>()));
        Ok(Self { file: File::create_new(&path)?, path, length_bytes: 0 })
    }

    fn append(&mut self, rows: &[HoldRow]) -> io::Result<()> {
        let mut lines = String::new();
        for row in rows {
            let json = serde_json::to_string(row)?;
            lines += &format!("{} {json}\n", compute_checksum(&json));
        }
        self.file.write_all_at(&[lines.as_bytes(), &[END_MARKER]].concat(), self.length_bytes)?;
        self.length_bytes += lines.len() as u64;
        self.file.sync_data()
    }
}

fn compute_checksum(json: &str) -> String {
    format!("{:016x}", xxh3_64(json.as_bytes()))
}

/// Skips lines with a wrong checksum: those are incomplete writes, which have not been acknowledged.
fn read_rows(path: &Path) -> io::Result<Vec<HoldRow>> {
    let mut bytes = Vec::new();
    BufReader::new(File::open(path)?).read_until(END_MARKER, &mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let valid_lines = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(checksum, json)| *checksum == compute_checksum(json));
    valid_lines.map(|(_, json)| Ok(serde_json::from_str(json)?)).collect()
}

/// Treats a missing file as empty, because another process deletes files after it has flushed them.
fn ignore_not_found<T: Default>(result: io::Result<T>) -> io::Result<T> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(T::default()) } else { Err(error) })
}

async fn run_blocking_io<T: Send + 'static>(
    operation: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, StoreError> {
    tokio::task::spawn_blocking(operation).await.map_err(io::Error::from).flatten().map_err(to_store_error)
}

fn to_store_error(error: io::Error) -> StoreError {
    StoreError::Unavailable(format!("I/O error in the holds journal in the data directory: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_rows(ids: &[&str]) -> Vec<HoldRow> {
        let row = |id| {
            serde_json::json!({
                "created_us": 1, "account": "é\n\0", "request_id": id, "model": "m", "input_tokens": 1, "max_tokens": 1,
                "currency": "USD", "amount": 5, "expires_ms": 1, "state": 0, "oldest_open_us": 1,
            })
        };
        ids.iter().map(|id| serde_json::from_str(&row(id).to_string()).unwrap()).collect()
    }

    #[test]
    fn read_rows_skips_overwritten_and_corrupt_lines() {
        let directory = tempfile::tempdir().unwrap();
        let mut journal_file = JournalFile::create(directory.path()).unwrap();
        journal_file.append(&create_rows(&["old-1", "old-2", "old-3", "old-4"])).unwrap();
        journal_file.length_bytes = 0;
        journal_file.append(&create_rows(&["new-1"])).unwrap();
        journal_file.append(&create_rows(&["new-2"])).unwrap();
        assert_eq!(read_rows(&journal_file.path).unwrap(), create_rows(&["new-1", "new-2"]));

        // The last line is still valid JSON, but is no longer what was written.
        journal_file.file.write_all_at(b"7", journal_file.length_bytes - 3).unwrap();
        assert_eq!(read_rows(&journal_file.path).unwrap(), create_rows(&["new-1"]));
    }
}
