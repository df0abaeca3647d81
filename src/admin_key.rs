//! The admin key: set by `--admin-key`, or generated at the first start and stored in the data directory.

use std::fs::DirBuilder;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use meterbook_auth::Grant;

use crate::error_hints::{WRITABLE_DIRECTORY_HINT, add_hint};

pub const FILE_NAME: &str = "admin.key";
const MIN_LENGTH: usize = 16;

pub fn resolve_admin_key(
    configured_key: Option<&str>,
    resolve_data_directory: impl FnOnce() -> anyhow::Result<std::path::PathBuf>,
) -> anyhow::Result<String> {
    let key = match configured_key {
        Some(key) => key.to_owned(),
        None => {
            let directory = resolve_data_directory()?;
            let key = read_or_create_key_file(&directory)
                .with_context(|| format!("cannot store the admin key in {}", directory.display()));
            key.map_err(|error| add_hint(error, WRITABLE_DIRECTORY_HINT))?
        }
    };
    let key = key.trim();
    ensure!(
        key.len() >= MIN_LENGTH && key.bytes().all(|byte| byte.is_ascii_graphic()),
        "the admin key must be at least {MIN_LENGTH} ASCII characters with no space; `openssl rand -hex 24` generates one"
    );
    Ok(key.to_owned())
}

fn read_or_create_key_file(directory: &Path) -> std::io::Result<String> {
    let path = directory.join(FILE_NAME);
    if !path.exists() {
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        // A temporary file has mode 0600, and is renamed atomically.
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(file, "{}", Grant::generate_secret("admin"))?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => return Err(failure.error),
            _ => {}
        }
    }
    std::fs::read_to_string(path)
}
