//! `meterbook rejects`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::ensure;
use jiff::Timestamp;
use meterbook_billing::ClosingStore;
use meterbook_ingest::DismissalStore;
use meterbook_query::{RejectQueries, RejectQuery};
use meterbook_storage::{ServiceError, Store};

use crate::error_hints::add_list_hint;
use crate::options::{PricesOptions, StoreOptions};
use crate::storage::run_with_existing_store;
use crate::terminal::{print_json, print_table, start_spinner};

/// List, replay or dismiss rejected events
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook rejects list --code missing_usage")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the newest unresolved rejects
    #[command(after_help = "Example:\n  meterbook rejects list --origin kafka: --json")]
    List {
        /// The maximum number of rows
        #[arg(long, env = "METERBOOK_LIMIT", default_value_t = 50)]
        limit: u32,
        /// Print JSON Lines, with each event's fields
        #[arg(long, env = "METERBOOK_JSON")]
        json: bool,
        #[command(flatten)]
        filter: RejectFilterOptions,
    },
    /// Send rejects through the pipeline again. Those that are accepted are resolved
    #[command(after_help = "Example:\n  meterbook rejects replay --account acme")]
    Replay {
        /// The default account for events that have none
        #[arg(long, env = "METERBOOK_ACCOUNT")]
        account: Option<String>,
        #[command(flatten)]
        filter: RejectFilterOptions,
        #[command(flatten)]
        prices: PricesOptions,
    },
    /// Mark rejects as resolved without storing their events
    #[command(after_help = "Example:\n  meterbook rejects dismiss --code invalid_json")]
    Dismiss(RejectFilterOptions),
    /// Show the newest dismissals that can be undone
    #[command(after_help = "Example:\n  meterbook rejects dismissals")]
    Dismissals {
        /// The maximum number of rows
        #[arg(long, env = "METERBOOK_LIMIT", default_value_t = 50)]
        limit: u32,
        /// Print the API's JSON instead of a table
        #[arg(long, env = "METERBOOK_JSON")]
        json: bool,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Make the rejects of a dismissal unresolved again
    #[command(after_help = "Example:\n  meterbook rejects undo 5f0c2a9be41d7783")]
    Undo {
        /// The id that `rejects dismiss` and `rejects dismissals` print
        dismissal_id: String,
        #[command(flatten)]
        store: StoreOptions,
    },
}

#[derive(clap::Args)]
struct RejectFilterOptions {
    /// Only rejects with this code
    #[arg(long, env = "METERBOOK_CODE")]
    code: Option<String>,
    /// Only origins that start with this, such as kafka: or file:usage.jsonl
    #[arg(long, env = "METERBOOK_ORIGIN")]
    origin: Option<String>,
    /// Only rejects that block the closing of this month, such as 2026-10
    #[arg(long, env = "METERBOOK_FILTER_BLOCKING", value_name = "MONTH")]
    blocking: Option<String>,
    /// Only rejects received at or before this timestamp, such as the newest that `rejects list` showed
    #[arg(long, env = "METERBOOK_FILTER_UNTIL", value_name = "INSTANT")]
    until: Option<Timestamp>,
    #[command(flatten)]
    store: StoreOptions,
}

impl RejectFilterOptions {
    async fn resolve_query(&self, store: &Store) -> Result<RejectQuery, ServiceError> {
        let (code, origin) = (self.code.clone(), self.origin.clone());
        let query = RejectQuery { code, origin, received_until: self.until, event_ranges_ms: None };
        ClosingStore::new(store).restrict_to_blocking_rejects(query, self.blocking.as_deref()).await
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List { limit, json, filter } => print_rejects(&filter, limit, json).await?,
        Action::Replay { account, filter, prices } => {
            let prices = prices.open_catalog_source()?;
            let (report, unresolved_counts) = run_with_existing_store(&filter.store, async |store| {
                let _spinner = start_spinner("Replaying");
                let report = prices
                    .create_command_pipeline(store)
                    .await?
                    .replay_rejects(&filter.resolve_query(store).await?, account.as_deref())
                    .await?;
                Ok((report, RejectQueries::new(store).count_rejects_by_code(&RejectQuery::default()).await?))
            })
            .await?;
            println!(
                "{} accepted, {} still rejected, {} with nothing kept to replay",
                report.accepted, report.still_rejected, report.not_replayable
            );
            print_unresolved_counts(&unresolved_counts);
            if !unresolved_counts.is_empty() {
                eprintln!("Correct and resend those events, then run `meterbook rejects dismiss`.");
            }
        }
        Action::Dismiss(filter) => {
            ensure!(
                filter.code.is_some() || filter.origin.is_some() || filter.blocking.is_some(),
                "specify which rejects to dismiss, with --code, --origin or --blocking; `meterbook rejects list` shows them"
            );
            let (dismissal, unresolved_counts) = run_with_existing_store(&filter.store, async |store| {
                Ok((
                    DismissalStore::new(store).dismiss_rejects(&filter.resolve_query(store).await?).await?,
                    RejectQueries::new(store).count_rejects_by_code(&RejectQuery::default()).await?,
                ))
            })
            .await?;
            println!("{} dismissed", dismissal.as_ref().map_or(0, |dismissal| dismissal.reject_count));
            if let Some(dismissal) = dismissal {
                eprintln!("To undo this: meterbook rejects undo {}", dismissal.id);
            }
            print_unresolved_counts(&unresolved_counts);
        }
        Action::Dismissals { limit, json, store } => print_dismissals(&store, limit, json).await?,
        Action::Undo { dismissal_id, store } => {
            let restored_count = run_with_existing_store(&store, async |store| {
                DismissalStore::new(store)
                    .undo_dismissal(&dismissal_id)
                    .await
                    .map_err(add_list_hint("rejects dismissals"))
            })
            .await?;
            println!("{restored_count} restored");
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn print_rejects(filter: &RejectFilterOptions, limit: u32, json: bool) -> anyhow::Result<()> {
    let (rejects, counts) = run_with_existing_store(&filter.store, async |store| {
        let query = filter.resolve_query(store).await?;
        let queries = RejectQueries::new(store);
        Ok((queries.list_rejects(&query, limit).await?, queries.count_rejects_by_code(&query).await?))
    })
    .await?;
    if json {
        for reject in &rejects {
            writeln!(std::io::stdout(), "{}", serde_json::to_string(reject)?)?;
        }
    } else if !rejects.is_empty() {
        let rows =
            rejects.into_iter().map(|reject| vec![reject.received_at, reject.origin, reject.code, reject.message]);
        print_table(&["received", "origin", "code", "message"], usize::MAX, rows)?;
    }
    print_unresolved_counts(&counts);
    Ok(())
}

async fn print_dismissals(store: &StoreOptions, limit: u32, json: bool) -> anyhow::Result<()> {
    let dismissals =
        run_with_existing_store(store, async |store| Ok(DismissalStore::new(store).list_dismissals(limit).await?))
            .await?;
    if json {
        print_json(&std::collections::BTreeMap::from([("data", dismissals)]))?;
    } else if dismissals.is_empty() {
        eprintln!("There are no dismissals to undo.");
    } else {
        let rows = dismissals
            .into_iter()
            .map(|row| vec![row.id, row.dismissed_at, row.codes.join(", "), row.reject_count.to_string()]);
        print_table(&["id", "dismissed", "codes", "rejects"], 3, rows)?;
    }
    Ok(())
}

fn print_unresolved_counts(counts: &[(String, u64)]) {
    let counts: Vec<String> = counts.iter().map(|(code, count)| format!("{count} {code}")).collect();
    eprintln!("Unresolved: {}", if counts.is_empty() { "none".into() } else { counts.join(", ") });
}
