//! `meterbook settle`.

use std::process::ExitCode;

use meterbook_maintenance::{discard_derived_data, run_due_maintenance};

use crate::options::StoreOptions;
use crate::storage::run_with_existing_store;
use crate::terminal::start_spinner;

/// Deduplicate requests and build rollups now, as a running `serve` or `ingest` does automatically
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook settle")]
pub struct Args {
    /// Discard the rollups first, and rebuild all of them
    #[arg(long = "afresh", env = "METERBOOK_AFRESH")]
    rebuild: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    run_with_existing_store(&args.store, async |store| {
        let _spinner = start_spinner("Running maintenance");
        if args.rebuild {
            discard_derived_data(store).await?;
        }
        run_due_maintenance(store).await?;
        Ok(())
    })
    .await?;
    eprintln!("Requests are deduplicated, and the rollups are up to date.");
    Ok(ExitCode::SUCCESS)
}
