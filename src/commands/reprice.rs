//! `meterbook reprice`.

use std::process::ExitCode;

use meterbook_ingest::Pipeline;
use meterbook_maintenance::{PriceChange, reprice_requests};
use meterbook_pricing::Catalog;

use crate::options::{FilterOptions, PricesOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{format_selection, print_table, start_spinner};

/// Reprice stored requests with the current catalog. Shows the changes, and writes them only with --apply
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook reprice --month 2026-10 --model glm-5.2")]
pub struct Args {
    /// Write the new prices. It is safe to interrupt this and to run it again
    #[arg(long, env = "METERBOOK_APPLY")]
    apply: bool,
    #[command(flatten)]
    prices: PricesOptions,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let prices = args.prices.open_catalog_source()?;
    let (report, catalog, selection) = run_with_existing_store(&args.store, async |store| {
        let selection = args.filter.build_selection(store).await?;
        let pipeline = match args.apply {
            true => prices.create_command_pipeline(store).await?,
            false => Pipeline::with_fixed_catalog(store, prices.load_for_reading(store).await?).await?,
        };
        let spinner = start_spinner("Reading");
        let report_progress = |line_count| spinner.set_message(format!("{line_count} lines read"));
        Ok((reprice_requests(&pipeline, &selection, args.apply, report_progress).await?, pipeline.catalog(), selection))
    })
    .await?;

    let default_name =
        if catalog.id() == Catalog::BUNDLED_ID { "the bundled list prices" } else { "the store's catalog" };
    let catalog_name = args.prices.prices.map_or(default_name.into(), |file| file.display().to_string());
    println!("{}, with {catalog_name}", format_selection(&selection));
    if !report.changes.is_empty() {
        print_table(
            &["account", "model", "lines", "was", "becomes", "change"],
            2,
            report.changes.iter().map(format_row),
        )?;
    }
    let changed_line_count: u64 = report.changes.iter().map(|change| change.lines).sum();
    let status = match (args.apply, changed_line_count) {
        (true, _) => "were repriced",
        (false, 0) => "would change",
        (false, _) => "would be repriced; add --apply to write them",
    };
    println!("{changed_line_count} of {} lines {status}.", report.lines_read);
    if report.lines_without_price > 0 {
        println!(
            "{} lines have a model that this catalog does not price, and are unchanged.",
            report.lines_without_price
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn format_row(change: &PriceChange) -> Vec<String> {
    let old = change.old_cost.zip(change.old_currency);
    let difference =
        old.filter(|(_, currency)| *currency == change.new_currency).map(|(cost, _)| change.new_cost - cost);
    vec![
        change.account.clone(),
        change.model.clone(),
        change.lines.to_string(),
        old.map_or("unpriced".into(), |(cost, currency)| format!("{cost} {currency}")),
        format!("{} {}", change.new_cost, change.new_currency),
        difference.map(|difference| difference.to_string()).unwrap_or_default(),
    ]
}
