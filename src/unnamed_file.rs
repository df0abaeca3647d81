//! An output file that has no directory entry until it is complete, so a killed process leaves nothing behind.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, linkat};

pub struct UnnamedFile {
    pub file: File,
    directory: PathBuf,
}

impl UnnamedFile {
    /// Uses `O_TMPFILE` where the file system supports it.
    pub fn create_in(directory: &Path) -> io::Result<Self> {
        Ok(Self { file: tempfile::tempfile_in(directory)?, directory: directory.into() })
    }

    /// Syncs the file and links it at `path`, which must be in the same directory and must not exist.
    pub fn persist(mut self, path: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        let descriptor_path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        if linkat(CWD, descriptor_path.as_str(), CWD, path, AtFlags::SYMLINK_FOLLOW).is_ok() {
            return Ok(());
        }
        // Without `O_TMPFILE` or `/proc`, as on NFS, an unlinked file can only be copied.
        let mut copy = tempfile::NamedTempFile::new_in(&self.directory)?;
        self.file.rewind()?;
        io::copy(&mut self.file, copy.as_file_mut())?;
        copy.as_file().sync_all()?;
        copy.persist_noclobber(path)?;
        Ok(())
    }
}
