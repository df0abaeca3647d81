//! `meterbook verify`.

use std::process::ExitCode;

use meterbook_query::{Filter, Verifier};

use crate::options::{FilterOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{format_count, format_selection, start_spinner};

/// Recompute every cost and total from rows and rate cards, and fail on any difference
///
/// With no period it checks all time.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook verify --month 2026-10")]
pub struct Args {
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let report = run_with_existing_store(&args.store, async |store| {
        let selection = args.filter.build_selection_or_all_time(store).await?;
        if *selection.filter() != Filter::default() {
            eprintln!("{}", format_selection(&selection));
        }
        let spinner = start_spinner("Checking");
        Ok(Verifier::new(store)
            .verify_requests(&selection, |line_count| spinner.set_message(format!("{line_count} lines checked")))
            .await?)
    })
    .await?;
    report.differences.iter().for_each(|difference| println!("{difference}"));
    for day in &report.concurrently_modified_days {
        println!("{day} is being written to: its charges were checked, but its totals could not be compared.");
    }
    report.totals.iter().for_each(|(currency, total)| println!("{total} {currency}"));
    println!(
        "{} checked, {}",
        format_count(report.line_count, "line"),
        format_count(report.difference_count, "difference")
    );
    Ok(if report.difference_count == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
