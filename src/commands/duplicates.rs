//! `meterbook twins`.

use std::process::ExitCode;

use meterbook_query::{RequestListQuery, RequestQueries, SortOrder};

use crate::options::{FilterOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{format_selection, print_table, start_spinner};

/// List duplicates: requests that are not billed because their id recurred within 24 hours with another timestamp
///
/// OpenTelemetry spans that only wrap a call of another export are listed too.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook twins --month 2026-10 --account acme")]
pub struct Args {
    /// The maximum number of rows, newest first, up to 1000
    #[arg(long, env = "METERBOOK_LIMIT", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let page = run_with_existing_store(&args.store, async |store| {
        let selection = args.filter.build_selection(store).await?;
        eprintln!("{}", format_selection(&selection));
        let selection = selection.exclude_pending_duplicates(store).await?;
        let query = RequestListQuery::new(selection, SortOrder::Newest, args.limit).with_duplicates_only()?;
        let _spinner = start_spinner("Reading");

        Ok(RequestQueries::new(store).list_requests(&query).await?)
    })
    .await?;
    if page.data.is_empty() {
        println!("No duplicates in this period.");
        return Ok(ExitCode::SUCCESS);
    }
    let rows = page.data.into_iter().map(|duplicate| {
        let cost = duplicate.cost.zip(duplicate.currency).map(|(cost, currency)| format!("{cost} {currency}"));
        vec![duplicate.timestamp, duplicate.account, duplicate.request_id, duplicate.model, cost.unwrap_or_default()]
    });
    print_table(&["timestamp", "account", "request_id", "model", "not billed"], 4, rows)?;
    if page.next_cursor.is_some() {
        eprintln!("There are more duplicates. Raise --limit, or narrow the period.");
    }
    Ok(ExitCode::SUCCESS)
}
