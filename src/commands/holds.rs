//! `meterbook holds`.

use std::process::ExitCode;

use meterbook_auth::Scope;
use meterbook_billing::{Hold, HoldAdmitter, HoldError, HoldRequest, HoldStore};
use meterbook_maintenance::deduplicate_all_requests;
use meterbook_schema::format_instant;

use super::listing::{ListOptions, TableLayout};
use crate::error_hints::{add_hint, add_list_hint};
use crate::options::{PricesOptions, StoreOptions};
use crate::storage::run_with_existing_store;

const HOLDS_TABLE: TableLayout = TableLayout {
    header: &["request_id", "account", "model", "expires", "amount"],
    first_numeric_column: 4,
    empty_message: "No hold is open.",
};

/// List, take and release holds: balance reserved for requests in progress
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook holds list --account acme")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the open holds, oldest first
    #[command(after_help = "Example:\n  meterbook holds list --account acme")]
    List(ListOptions),
    /// Reserve a request's cost, or fail with the shortfall. While a server admits holds, use its API
    #[command(
        after_help = "Example:\n  meterbook holds take req_03 --account acme --model gpt-4o --input-tokens 9000 --max-tokens 500"
    )]
    Take {
        /// The id that the request's event will have
        request_id: String,
        /// The account to bill
        #[arg(long, env = "METERBOOK_ACCOUNT")]
        account: String,
        /// The model, as the event will name it
        #[arg(long, env = "METERBOOK_MODEL")]
        model: String,
        /// The estimated token count of the whole prompt
        #[arg(long, env = "METERBOOK_INPUT_TOKENS", value_name = "COUNT")]
        input_tokens: u32,
        /// The maximum number of output tokens
        #[arg(long, env = "METERBOOK_MAX_TOKENS", value_name = "COUNT")]
        max_tokens: u32,
        /// The time after which the hold expires if no event arrives [default: 900]
        #[arg(long, env = "METERBOOK_TTL_SECONDS", value_name = "SECONDS")]
        ttl_seconds: Option<u32>,
        #[command(flatten)]
        prices: PricesOptions,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Release a hold whose request will not run
    #[command(after_help = "Example:\n  meterbook holds release req_03 --account acme")]
    Release {
        /// The id that `holds list` shows
        request_id: String,
        #[command(flatten)]
        list: ListOptions,
    },
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List(list) => {
            let holds = run_with_existing_store(&list.store, async |store| {
                Ok(HoldStore::new(store).list_open_holds(&list.to_scope()).await?)
            })
            .await?;
            list.print_rows(&holds, &HOLDS_TABLE, format_row)?;
        }
        Action::Take { request_id, account, model, input_tokens, max_tokens, ttl_seconds, prices, store } => {
            let (account, prices) = (Some(account), prices.open_catalog_source()?);
            let (plan, provider, service_tier) = (None, None, None);
            let request = HoldRequest {
                request_id,
                account,
                model,
                input_tokens,
                max_tokens,
                ttl_seconds,
                plan,
                provider,
                service_tier,
            };
            let (hold, _) = run_with_existing_store(&store, async |store| {
                let (hold_admitter, catalog) = (HoldAdmitter::new(store), prices.load_for_reading(store).await?);
                // There may be no running service to deduplicate an import.
                deduplicate_all_requests(store).await?;
                let result = hold_admitter.admit_hold(request, Scope::AllAccounts, catalog).await;
                hold_admitter.shut_down().await;
                result.map_err(|error| match error {
                    HoldError::NotAdmitting => add_hint(error, "Send POST /api/v1/holds to the running server."),
                    _ => error.into(),
                })
            })
            .await?;
            HOLDS_TABLE.print_rows(&[hold], format_row)?;
        }
        Action::Release { request_id, list } => {
            let hold = run_with_existing_store(&list.store, async |store| {
                HoldAdmitter::new(store)
                    .release_hold(&list.to_scope(), &request_id)
                    .await
                    .map_err(add_list_hint("holds list"))
            })
            .await?;
            eprintln!("Released:");
            list.print_rows(&[hold], &HOLDS_TABLE, format_row)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn format_row(hold: &Hold) -> Vec<String> {
    let amount = format!("{} {}", hold.currency.format_amount(hold.amount), hold.currency);
    vec![hold.request_id.clone(), hold.account.clone(), hold.model.clone(), format_instant(hold.expires_ms), amount]
}
