//! `meterbook backup` and `meterbook restore`. The engine can access only its scratch directory, so the archive is
//! copied through it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, anyhow, bail, ensure};
use meterbook_billing::HoldStore;
use meterbook_storage::StoreError;

use crate::error_hints::add_hint;
use crate::options::StoreOptions;
use crate::storage::{require_existing_store, run_without_migrations};
use crate::terminal::{format_count, start_spinner};
use crate::unnamed_file::UnnamedFile;

const ARCHIVE_FILE_NAME: &str = "store.tar";
const MAX_ATTEMPTS: u32 = 5;

/// Copy the embedded store into one file, whether or not the service is running
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook backup meterbook-2026-10-31.tar")]
pub struct BackupArgs {
    /// The file to create
    file: PathBuf,
    #[command(flatten)]
    store: StoreOptions,
}

/// Restore a backup into a new embedded store
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook restore meterbook-2026-10-31.tar --data-dir restored")]
pub struct RestoreArgs {
    /// A file that `meterbook backup` created
    file: PathBuf,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run_backup(BackupArgs { file, store }: BackupArgs) -> anyhow::Result<ExitCode> {
    ensure!(!file.exists(), "{} exists already; specify a new file", file.display());
    require_existing_store(&store)?;
    let output_directory =
        file.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut output_file = UnnamedFile::create_in(output_directory).with_context(|| {
        format!(
            "cannot write in {}; specify a file in a directory that exists and is writable",
            output_directory.display()
        )
    })?;
    run_without_migrations(&store, async |storage| {
        let _spinner = start_spinner("Backing up");
        let scratch_directory = storage.create_scratch_directory()?;
        let archive = scratch_directory.path().canonicalize()?.join(ARCHIVE_FILE_NAME);
        HoldStore::new(&storage.store).flush_journal().await?;
        retry_until_consistent(async || {
            let is_consistent = storage.store.create_backup(&archive.to_string_lossy()).await?;
            if !is_consistent {
                std::fs::remove_file(&archive)?;
            }
            Ok(is_consistent)
        })
        .await?;
        std::io::copy(&mut File::open(archive)?, &mut output_file.file)?;
        Ok(())
    })
    .await?;
    output_file.persist(&file).with_context(|| format!("cannot create {}", file.display()))?;
    println!("Wrote {}. It contains your prices but not the admin key.", file.display());
    Ok(ExitCode::SUCCESS)
}

async fn retry_until_consistent(mut create_backup: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    for _ in 0..MAX_ATTEMPTS {
        if create_backup().await? {
            return Ok(());
        }
    }
    bail!(
        "no backup was written: new rate cards or closings arrived during each of {MAX_ATTEMPTS} copies; try again when \
         no import or repricing runs, or with `serve` stopped"
    )
}

pub async fn run_restore(RestoreArgs { file, store }: RestoreArgs) -> anyhow::Result<ExitCode> {
    let source = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let suspended_count = run_without_migrations(&store, async |storage| {
        let _spinner = start_spinner("Restoring");
        let scratch_directory = storage.create_scratch_directory()?;
        let extracted_path = scratch_directory.path().canonicalize()?.join("store");
        let add_context = |error: anyhow::Error| error.context(format!("cannot restore {}", file.display()));
        let add_archive_hint = |error| {
            add_hint(
                add_context(error),
                "Check that it is a complete file from `meterbook backup`, and that the disk has free space.",
            )
        };
        // Extract first: the engine would rescan the archive for each entry. The causes of a tar error are dropped
        // because they contain raw bytes.
        tar::Archive::new(source).unpack(&extracted_path).map_err(|error| add_archive_hint(anyhow!("{error}")))?;
        storage.store.restore_backup(&extracted_path.to_string_lossy()).await.map_err(|error| match error {
            StoreError::Refused { .. } => add_archive_hint(error.into()),
            _ => add_context(error.into()),
        })
    })
    .await?;
    println!("Restored {} into {}.", file.display(), store.resolve_data_directory()?.display());
    if suspended_count > 0 {
        let options = format_store_options(&store)?;
        println!(
            "Suspended {}, because a backup does not record later revocations. Review the list and revoke any that must \
             not work again:\n\n  meterbook keys list {options}\n\nThen resume the rest:\n\n  meterbook keys resume {options}",
            format_count(suspended_count, "key")
        );
    }
    Ok(ExitCode::SUCCESS)
}

/// The shell-quoted options that select the same embedded store from any working directory.
fn format_store_options(store: &StoreOptions) -> anyhow::Result<String> {
    let data_directory = std::path::absolute(store.resolve_data_directory()?)?;
    let data_directory = data_directory.to_string_lossy();
    let mut arguments = vec!["--data-dir", &*data_directory];
    if store.clickhouse_database != "meterbook" {
        arguments.extend(["--clickhouse-database", store.clickhouse_database.as_str()]);
    }
    Ok(shlex::try_join(arguments)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn backup_fails_when_every_attempt_is_inconsistent() {
        for (inconsistent_count, expected_success) in [(MAX_ATTEMPTS - 1, true), (MAX_ATTEMPTS, false)] {
            let mut attempt_count = 0;
            let create_backup = async || {
                attempt_count += 1;
                Ok(attempt_count > inconsistent_count)
            };
            assert_eq!(retry_until_consistent(create_backup).await.is_ok(), expected_success);
            assert_eq!(attempt_count, MAX_ATTEMPTS);
        }
    }
}
