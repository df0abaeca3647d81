//! `meterbook prune`.

use std::process::ExitCode;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use meterbook_maintenance::prune_days;
use meterbook_schema::format_instant;
use meterbook_storage::compute_covered_range;

use crate::options::StoreOptions;
use crate::storage::run_with_existing_store;
use crate::terminal::{format_count, start_spinner};

/// Permanently delete the requests of whole UTC days. No other command deletes requests
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook prune --before 2025-01-01")]
pub struct Args {
    /// The first day to keep
    #[arg(long, env = "METERBOOK_BEFORE", value_name = "DATE")]
    before: Date,
    /// Delete the rows. Without this flag, only print their count
    #[arg(long, env = "METERBOOK_PRUNE_APPLY")]
    apply: bool,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let before_ms = args.before.to_zoned_datetime(TimeZone::UTC)?.timestamp().as_millisecond();
    let days = run_with_existing_store(&args.store, async |store| {
        let _spinner = start_spinner("Pruning");
        Ok(prune_days(store, before_ms, args.apply).await?)
    })
    .await?;
    if days.is_empty() {
        println!("No request is from before {}.", args.before);
        return Ok(ExitCode::SUCCESS);
    }
    let status = if args.apply { "deleted" } else { "would be deleted; add --apply to do it" };
    let rows = format_count(days.iter().map(|day| day.row_count).sum(), "row");
    println!("{rows} of {} {status}.", format_count(days.len() as u64, "day"));
    eprintln!("Rows include resends and replays that are not yet merged, so there may be fewer requests.");
    if args.apply {
        let watermark = format_instant(compute_covered_range(&days).end);
        eprintln!("Events dated before {watermark} are rejected from now on, with the code `timestamp_pruned`.");
    }
    Ok(ExitCode::SUCCESS)
}
