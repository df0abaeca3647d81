//! `meterbook statements`.

use std::io::Write;
use std::process::ExitCode;

use meterbook_auth::Scope;
use meterbook_billing::{
    MonthCloser, Pagination, Statement, StatementQuery, StatementStore, StatementSummary, UnbilledList, list_unbilled,
};
use meterbook_maintenance::deduplicate_all_requests;
use meterbook_storage::ServiceError;

use super::csv_output::CsvOutputOptions;
use super::listing::{ListOptions, TableLayout};
use crate::error_hints::{add_hint, add_list_hint};
use crate::options::{StoreOptions, TimeZoneOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{escape_control_characters, format_count, print_json, print_table, start_spinner};

/// The maximum number of statements in the table that `close` prints.
const MAX_CLOSE_TABLE_ROWS: u32 = 100;

/// Close months, and read their statements
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook statements close 2026-10")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Close a month, creating a statement for each account and currency. This cannot be undone
    #[command(after_help = "Example:\n  meterbook statements close 2026-10")]
    Close {
        /// The month, such as 2026-10
        month: String,
        /// Close even if the month has not ended, is empty, or has unpriced requests, unresolved rejects or events in Kafka
        #[arg(long, env = "METERBOOK_CLOSE_FORCE")]
        force: bool,
        /// Print the API's JSON instead of a table
        #[arg(long, env = "METERBOOK_JSON")]
        json: bool,
        #[command(flatten)]
        time_zone: TimeZoneOptions,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// List statements with their balances
    #[command(after_help = "Example:\n  meterbook statements list --month 2026-10")]
    List {
        /// Only this month
        #[arg(long, env = "METERBOOK_MONTH")]
        month: Option<String>,
        #[command(flatten)]
        list: ListOptions,
    },
    /// Show one statement
    #[command(after_help = "Example:\n  meterbook statements show 2026-10-USD-822b33ad87c148a0")]
    Show {
        /// The id that `statements list` shows
        id: String,
        /// Print the API's JSON instead of a table
        #[arg(long, env = "METERBOOK_JSON", conflicts_with_all = ["csv", "output"])]
        json: bool,
        /// Write its lines as CSV instead of a table, as --output does
        #[arg(long, env = "METERBOOK_CSV")]
        csv: bool,
        #[command(flatten)]
        file: CsvOutputOptions,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Show the spend that is on no statement yet
    #[command(after_help = "Example:\n  meterbook statements unbilled --account acme")]
    Unbilled(ListOptions),
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let scope = Scope::AllAccounts;
    match args.action {
        Action::Close { month, force, json, time_zone, store } => {
            let (report, timezone) = run_with_existing_store(&store, async |store| {
                let _spinner = start_spinner("Closing");
                let timezone = time_zone.resolve_time_zone(store).await?;
                // Afterwards spend and balances agree with the new statements at once.
                deduplicate_all_requests(store).await?;
                let report = MonthCloser::new(store).close_month(&month, &timezone, force, (!json).then_some(MAX_CLOSE_TABLE_ROWS)).await;
                report.map(|report| (report, timezone)).map_err(|error| match error {
                    ServiceError::Conflict(_) => add_hint(error, &format!(
                        "`meterbook report --from 2020-01-01 --unpriced` and `meterbook rejects list --blocking {month}` \
                         show any unpriced requests and rejects. --force closes the month regardless, and no month can be reopened."
                    )),
                    _ => error.into(),
                })
            })
            .await?;
            match report.already_closed {
                true => eprintln!("{month} was closed already."),
                false => eprintln!("Closed {month} in {}.", timezone.iana_name().unwrap_or_default()),
            }
            report
                .overridden
                .iter()
                .for_each(|blocker| eprintln!("It was closed although {}.", escape_control_characters(blocker)));
            if json {
                print_json(&report)?
            } else {
                TableLayout { empty_message: "No account had charges or credits in that month.", ..STATEMENTS_TABLE }
                    .print_rows(&report.data, format_row)?
            }
            if report.next_cursor.is_some() {
                eprintln!(
                    "These are the first {MAX_CLOSE_TABLE_ROWS} of {}. `meterbook statements list --month {month}` shows all.",
                    format_count(report.statement_count, "statement")
                );
            }
        }
        Action::List { month, list } => {
            let query = StatementQuery { scope: list.to_scope(), month };
            let rows = run_with_existing_store(&list.store, async |store| {
                StatementStore::new(store).list_all_statements(&query).await.map_err(add_list_hint("statements list"))
            })
            .await?;
            list.print_rows(&rows, &STATEMENTS_TABLE, format_row)?;
        }
        Action::Show { id, json, csv, file, store } => {
            run_with_existing_store(&store, async |store| {
                let statement_store = StatementStore::new(store);
                if csv || file.output.is_some() {
                    let chunks = statement_store.export_statement(&scope, &id, file.to_dialect()).await;
                    return file.write_csv(async { chunks.map_err(add_list_hint("statements list")) }).await;
                }
                let statement =
                    statement_store.get_statement(&scope, &id).await.map_err(add_list_hint("statements list"))?;
                Ok(if json { print_json(&statement) } else { print_statement(&statement) }?)
            })
            .await?;
        }
        Action::Unbilled(list) => {
            let unbilled = run_with_existing_store(&list.store, async |store| {
                let _spinner = start_spinner("Reading");
                Ok(list_unbilled(store, &list.to_scope(), &Pagination::default()).await?)
            })
            .await?;
            if list.json { print_json(&unbilled) } else { print_unbilled(&unbilled) }?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

const STATEMENTS_TABLE: TableLayout = TableLayout {
    header: &[
        "id",
        "month",
        "account",
        "currency",
        "opening",
        "top-ups",
        "credit adjustments",
        "charges",
        "closing",
        "unpriced",
    ],
    first_numeric_column: 4,
    empty_message: "There are no statements. `statements close MONTH` creates one for each account with charges or credits.",
};
const UNBILLED_TABLE: TableLayout = TableLayout {
    header: &["account", "currency", "open months", "adjustments", "deferred", "total"],
    first_numeric_column: 2,
    empty_message: "All spend is on a statement.",
};

fn format_row(row: &StatementSummary) -> Vec<String> {
    let labels = [row.id.clone(), row.month.clone(), row.account.clone(), row.currency.to_string()];
    let amounts = [row.opening_balance, row.top_ups, row.credit_adjustments, row.total, row.closing_balance];
    let unpriced = row.unpriced_requests.map(|count| count.to_string()).unwrap_or_default();
    labels.into_iter().chain(amounts.map(|amount| row.currency.format_amount(amount))).chain([unpriced]).collect()
}

fn print_unbilled(unbilled: &UnbilledList) -> std::io::Result<()> {
    if !unbilled.data.is_empty() || unbilled.unpriced.is_empty() {
        UNBILLED_TABLE.print_rows(&unbilled.data, |row| {
            let amounts = [row.open_months, row.adjustments, row.deferred_adjustments, row.total];
            let amounts = amounts.map(|amount| row.currency.format_amount(amount));
            [row.account.clone(), row.currency.to_string()].into_iter().chain(amounts).collect()
        })?;
    }
    if unbilled.unpriced.is_empty() {
        return Ok(());
    }
    writeln!(std::io::stdout(), "\nUnpriced requests are in no amount, and are billed once they have a price:\n")?;
    let rows = unbilled.unpriced.iter().map(|row| vec![row.account.clone(), row.unpriced_requests.to_string()]);
    print_table(&["account", "unpriced requests"], 1, rows)
}

fn print_statement(Statement { summary, lines, .. }: &Statement) -> std::io::Result<()> {
    let (currency, mut stdout) = (summary.currency, std::io::stdout());
    STATEMENTS_TABLE.print_rows(std::slice::from_ref(summary), format_row)?;
    writeln!(stdout, "\nFrom {} until {} ({})\n", summary.from, summary.to, summary.tz)?;
    let rows = lines.iter().map(|line| {
        vec![
            if line.adjustment { format!("{} (adjustment)", line.month) } else { line.month.clone() },
            line.model.clone(),
            line.bucket.as_str().into(),
            line.quantity.to_string(),
            line.rate.map_or("several".into(), |rate| rate.to_string()),
            line.discount.to_string(),
            currency.format_amount(line.amount),
        ]
    });
    print_table(&["month", "model", "bucket", "quantity", "rate", "discount", "amount"], 3, rows)?;
    writeln!(
        stdout,
        "\nTotal: {} {currency} (unrounded {})",
        currency.format_amount(summary.total),
        summary.exact_total
    )?;
    if let Some(count @ 1..) = summary.unpriced_requests {
        writeln!(
            stdout,
            "It leaves out {}, to be billed on a later statement.",
            format_count(count, "unpriced request")
        )?;
    }
    Ok(())
}
