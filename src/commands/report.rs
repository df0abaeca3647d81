//! `meterbook report`.

use std::io::Write;
use std::process::ExitCode;

use meterbook_auth::Scope;
use meterbook_query::{Dimension, Selection, SpendQueries, SpendQuery, SpendRow};
use meterbook_schema::format_instant;
use meterbook_storage::list_day_watermarks;

use crate::options::{FilterOptions, GroupingOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{format_selection, print_json, print_table, start_spinner};

const METRIC_COLUMNS: [&str; 9] =
    ["currency", "requests", "estimated", "input", "cache read", "cache write", "output", "cost", "saved"];

/// Show spend as a table, grouped by model or by other dimensions
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook report --month 2026-10 --group-by account --interval week")]
pub struct Args {
    /// Print the API's JSON instead of a table
    #[arg(long, env = "METERBOOK_JSON")]
    json: bool,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (spend, days, query) = run_with_existing_store(&args.store, async |store| {
        let mut params = args.grouping.to_query_params(&args.filter, []);
        let selection = Selection::from_query_params(
            &mut params,
            Scope::AllAccounts,
            &args.filter.time_zone.resolve_time_zone(store).await?,
        )?;
        let query = SpendQuery::from_query_params(&mut params, selection)?;
        let _spinner = start_spinner("Reading");
        let query = query.exclude_pending_duplicates(store).await?;
        Ok((SpendQueries::new(store).query_spend(&query).await?, list_day_watermarks(store).await?, query))
    })
    .await?;
    if args.json {
        print_json(&spend)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut stdout = std::io::stdout();
    writeln!(stdout, "{}\n", format_selection(query.selection()))?;
    if spend.data.is_empty() {
        match days.last() {
            None => writeln!(stdout, "No requests are stored in {}.", args.store.format_location()?)?,
            Some(_) if query.selection().filter().unpriced == Some(true) => {
                writeln!(stdout, "No unpriced requests match in this period.")?
            }
            Some(day) => writeln!(
                stdout,
                "No requests match in this period. The latest request stored is from {}; use --month to select another period.",
                format_instant(day.latest_ms)
            )?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let group_columns: Vec<String> = query
        .interval()
        .map(|_| "period".into())
        .into_iter()
        .chain(query.group_by().iter().map(Dimension::name))
        .collect();
    let groups = spend.data.iter().map(|row| {
        let keys =
            query.group_by().iter().map(|dimension| row.dimension_value(dimension).unwrap_or("(none)").to_owned());
        row.period.clone().into_iter().chain(keys).chain(format_metrics(row)).collect()
    });
    let totals = spend.totals.iter().filter(|_| !group_columns.is_empty()).map(|row| {
        let label = (0..group_columns.len()).map(|index| if index == 0 { "Total".into() } else { String::new() });
        label.chain(format_metrics(row)).collect()
    });
    let header: Vec<&str> = group_columns.iter().map(String::as_str).chain(METRIC_COLUMNS).collect();
    print_table(&header, group_columns.len() + 1, groups.chain(totals))?;
    match spend.totals.iter().map(|row| row.unpriced_requests).sum::<u64>() {
        0 => {}
        count => writeln!(stdout, "\nThe costs leave out requests whose model has no price: {count}.")?,
    }
    Ok(ExitCode::SUCCESS)
}

fn format_metrics(row: &SpendRow) -> Vec<String> {
    let tokens = row.tokens;
    let counts =
        [row.requests, row.estimated_requests, tokens.input, tokens.cache_read, tokens.cache_write, tokens.output];
    let amounts = [row.cost, row.saved].map(|amount| amount.map_or("unpriced".into(), |amount| amount.to_string()));
    let currency = row.currency.map(|currency| currency.to_string()).unwrap_or_default();
    [currency].into_iter().chain(counts.map(|count| count.to_string())).chain(amounts).collect()
}
