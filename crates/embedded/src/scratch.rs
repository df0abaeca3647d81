//! Temporary directories in `backups/`. The engine deletes those that a killed process orphaned.

use std::fs::{self, File};
use std::path::Path;

use tempfile::TempDir;

use crate::data_directory::{DataDirectory, open_lock_file, try_acquire_lock};
use crate::error::{EngineError, map_file_error};

const NAME_PREFIX: &str = ".tmp";

/// A temporary directory that `BACKUP` and `RESTORE` can access. It is deleted on drop.
pub struct ScratchDirectory {
    directory: TempDir,
    _lock: File,
}

impl ScratchDirectory {
    pub(crate) fn create_in(data_directory: &DataDirectory) -> Result<Self, EngineError> {
        let (lock_path, parent) = (data_directory.scratch_lock_path(), data_directory.backups_path());
        let lock = open_lock_file(&lock_path)?;
        lock.lock_shared().map_err(map_file_error("lock", &lock_path))?;
        let directory = TempDir::with_prefix_in(NAME_PREFIX, &parent).map_err(map_file_error("write in", &parent))?;
        Ok(Self { directory, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

/// Deletes every scratch directory, unless one is in use. A failed deletion is retried by the next call.
pub(crate) fn remove_orphaned_directories(data_directory: &DataDirectory) {
    let Ok(Some(_lock)) = try_acquire_lock(&data_directory.scratch_lock_path(), File::try_lock) else { return };
    for entry in fs::read_dir(data_directory.backups_path()).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().starts_with(NAME_PREFIX) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cleanup_keeps_directories_in_use_and_unrelated_files() {
        let temp_directory = tempfile::tempdir().unwrap();
        let data_directory = DataDirectory::open_or_create(temp_directory.path()).unwrap();
        let [orphan, archive] = [".tmpOrphan", "october.tar"].map(|name| data_directory.backups_path().join(name));
        fs::create_dir(&orphan).unwrap();
        fs::write(&archive, "archive").unwrap();

        let scratch_directory = ScratchDirectory::create_in(&data_directory).unwrap();
        remove_orphaned_directories(&data_directory);
        assert!(scratch_directory.path().exists());

        drop(scratch_directory);
        remove_orphaned_directories(&data_directory);
        assert_eq!((orphan.exists(), archive.exists()), (false, true));
    }
}
