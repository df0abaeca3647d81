//! `meterbook export`.

use std::process::ExitCode;

use anyhow::bail;
use meterbook_auth::Scope;
use meterbook_billing::{StatementQuery, StatementStore};
use meterbook_query::{
    CsvStream, FocusExporter, Issuer, QueryParams, RequestExporter, Selection, SpendQueries, SpendQuery,
};
use meterbook_storage::Store;

use super::csv_output::CsvOutputOptions;
use crate::error_hints::add_list_hint;
use crate::options::{FilterOptions, GroupingOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::format_selection;

/// Write requests, spend, FOCUS or statements as CSV, unrounded
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  meterbook export spend --month 2026-10 --group-by account,model --output october.csv"
)]
pub struct Args {
    /// The table to export
    #[arg(default_value = "requests")]
    table: ExportTable,
    /// With `requests`: only the requests that this statement billed, as they were billed
    #[arg(long, env = "METERBOOK_STATEMENT", value_name = "ID")]
    statement: Option<String>,
    /// With `focus`: the name of the invoice issuer [default: meterbook]
    #[arg(long, env = "METERBOOK_ISSUER", value_name = "NAME")]
    issuer: Option<String>,
    #[command(flatten)]
    file: CsvOutputOptions,
    #[command(flatten)]
    grouping: GroupingOptions,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    store: StoreOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportTable {
    /// A row for each request
    #[value(alias = "requests.csv")]
    Requests,
    /// Totals by --group-by and --interval
    #[value(alias = "spend.csv")]
    Spend,
    /// FOCUS 1.2, the FinOps billing format
    #[value(alias = "focus.csv")]
    Focus,
    /// Each account's balances and charges in closed months
    #[value(alias = "statements.csv")]
    Statements,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut notes = Vec::new();
    run_with_existing_store(&args.store, async |store| {
        args.file.write_csv(start_export(&args, store, &mut notes)).await
    })
    .await?;
    notes.iter().for_each(|note| eprintln!("{note}"));
    Ok(ExitCode::SUCCESS)
}

/// Appends to `notes` what the CSV does not record: its period and any omitted requests.
async fn start_export(args: &Args, store: &Store, notes: &mut Vec<String>) -> anyhow::Result<CsvStream> {
    let export_params = [("statement", &args.statement), ("issuer", &args.issuer)];
    let mut params = args.grouping.to_query_params(&args.filter, export_params);
    let (scope, dialect) = (Scope::AllAccounts, args.file.to_dialect());
    let time_zone = args.filter.time_zone.resolve_time_zone(store).await?;
    let mut parse_selection = |params: &mut QueryParams| {
        let result = Selection::from_query_params(params, Scope::AllAccounts, &time_zone);
        result.inspect(|selection| notes.push(format_selection(selection)))
    };
    let statement_store = StatementStore::new(store);
    Ok(match args.table {
        ExportTable::Requests => match params.take_string("statement")? {
            Some(id) => {
                reject_unused_params(&params)?;
                let export = statement_store.export_billed_requests(&scope, &id, dialect).await;
                export.map_err(add_list_hint("statements list"))?
            }
            None => {
                let selection = parse_selection(&mut params)?;
                reject_unused_params(&params)?;
                RequestExporter::new(store).export_requests(&selection, dialect).await?
            }
        },
        ExportTable::Spend => {
            let selection = parse_selection(&mut params)?;
            let query = SpendQuery::from_query_params(&mut params, selection)?;
            reject_unused_params(&params)?;
            SpendQueries::new(store).export_spend(query, dialect).await?
        }
        ExportTable::Focus => {
            let (selection, issuer) = (parse_selection(&mut params)?, Issuer::from_query_params(&mut params)?);
            reject_unused_params(&params)?;
            let file = FocusExporter::new(store).export_focus(&selection, issuer, dialect).await?;
            if file.unpriced_requests > 0 {
                notes.push(format!("Unpriced requests are left out: {}.", file.unpriced_requests));
            }
            file.chunks
        }
        ExportTable::Statements => {
            let query = StatementQuery::from_query_params(&mut params, scope)?;
            reject_unused_params(&params)?;
            statement_store.export_statements(&query, dialect).await.map_err(add_list_hint("statements list"))?
        }
    })
}

fn reject_unused_params(params: &QueryParams) -> anyhow::Result<()> {
    match params.pairs().first() {
        Some((name, _)) => bail!("--{} does not apply to this export", name.replace('_', "-")),
        None => Ok(()),
    }
}
