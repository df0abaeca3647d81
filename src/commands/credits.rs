//! `meterbook credits`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::ensure;
use meterbook_auth::Scope;
use meterbook_billing::{Balance, BalanceQueries, CreditKind, CreditStore, NewCredit};
use meterbook_storage::Store;

use super::listing::{ListOptions, TableLayout};
use crate::options::{PricesOptions, StoreOptions};
use crate::storage::run_with_existing_store;

const CREDITS_TABLE: TableLayout = TableLayout {
    header: &["timestamp", "id", "account", "kind", "note", "amount"],
    first_numeric_column: 5,
    empty_message: "There are no credits. `meterbook credits top-up` adds some.",
};
const BALANCES_TABLE: TableLayout = TableLayout {
    header: &["account", "currency", "credits", "spend", "held", "balance", "unpriced"],
    first_numeric_column: 2,
    ..CREDITS_TABLE
};

/// Add credits to accounts, and show their balances
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook credits top-up acme 50 USD --id payment-1041")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Record a payment
    #[command(visible_alias = "add", after_help = "Example:\n  meterbook credits top-up acme 50 USD --id payment-1041")]
    TopUp(CreditArgs),
    /// Record a positive or negative manual adjustment
    #[command(after_help = "Example:\n  meterbook credits adjust acme -12.50 USD --id refund-77 --note 'Paid back'")]
    Adjust(CreditArgs),
    /// List top-ups and adjustments, newest first
    #[command(after_help = "Example:\n  meterbook credits list --account acme")]
    List(ListOptions),
    /// Show credits minus spend and open holds
    #[command(after_help = "Example:\n  meterbook credits balance --account acme")]
    Balance(ListOptions),
}

#[derive(clap::Args)]
struct CreditArgs {
    /// The account whose balance changes
    account: String,
    /// A decimal amount, such as 12.50
    #[arg(allow_negative_numbers = true)]
    amount: String,
    /// A currency that the catalog bills in, such as USD
    currency: String,
    /// The idempotency key of this entry, such as the payment id. Repeating it changes nothing
    #[arg(long, env = "METERBOOK_CREDIT_ID")]
    id: String,
    /// A note that is visible to the account
    #[arg(long, env = "METERBOOK_NOTE", default_value = "")]
    note: String,
    /// The time of the entry, which determines its statement [default: now]
    #[arg(long, env = "METERBOOK_TIMESTAMP", value_name = "INSTANT")]
    timestamp: Option<String>,
    /// On a terminal, do not ask for confirmation of an unknown account or a currency that it is not billed in
    #[arg(long = "yes", short = 'y', env = "METERBOOK_CREDIT_YES")]
    skip_confirmation: bool,
    #[command(flatten)]
    prices: PricesOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::TopUp(args) => record_credit(args, CreditKind::TopUp).await?,
        Action::Adjust(args) => record_credit(args, CreditKind::Adjustment).await?,
        Action::List(list) => {
            let rows = run_with_existing_store(&list.store, async |store| {
                Ok(CreditStore::new(store).list_credits(&list.to_scope()).await?)
            })
            .await?;
            list.print_rows(&rows, &CREDITS_TABLE, |row| {
                let amount = format!("{} {}", row.currency.format_amount(row.amount), row.currency);
                [&row.timestamp, &row.id, &row.account, row.kind.label(), &row.note, &amount].map(String::from).into()
            })?;
        }
        Action::Balance(list) => {
            let rows = run_with_existing_store(&list.store, async |store| list_balances(store, &list.to_scope()).await)
                .await?;
            list.print_rows(&rows, &BALANCES_TABLE, |row| {
                let amounts =
                    [row.credits, row.spend, row.held, row.balance].map(|amount| row.currency.format_amount(amount));
                [row.account.clone(), row.currency.to_string()]
                    .into_iter()
                    .chain(amounts)
                    .chain([row.unpriced_requests.to_string()])
                    .collect()
            })?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Excludes pending duplicates, since there may be no running service to deduplicate an import.
async fn list_balances(store: &Store, scope: &Scope) -> anyhow::Result<Vec<Balance>> {
    Ok(BalanceQueries::new(store).without_pending_duplicates().list_balances(scope).await?)
}

async fn record_credit(args: CreditArgs, kind: CreditKind) -> anyhow::Result<()> {
    let CreditArgs { account, amount, currency, id, note, timestamp, skip_confirmation, prices, store } = args;
    let (new_credit, prices) =
        (NewCredit { id, account, currency, kind, amount, note, timestamp }, prices.open_catalog_source()?);
    run_with_existing_store(&store, async |store| {
        let credit_store = CreditStore::new(store);
        let catalog = prices.load_for_reading(store).await?;
        if let Some(warning) = credit_store.check_credit(&new_credit, &catalog).await? {
            eprintln!("{warning}");
            let is_interactive = std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
            ensure!(
                skip_confirmation || !is_interactive || prompt_for_confirmation().await?,
                "the entry was not recorded"
            );
        }
        let (credit, is_new) = credit_store.add_credit(&new_credit, &catalog).await?;
        let (status, currency) = (if is_new { "Recorded" } else { "Already recorded" }, credit.currency);
        println!("{status}: {} {currency} for {:?}.", currency.format_amount(credit.amount), credit.account);
        for row in list_balances(store, &Scope::Account(credit.account)).await.unwrap_or_default() {
            let [balance, spend] = [row.balance, row.spend].map(|amount| row.currency.format_amount(amount));
            eprintln!("The balance is {balance} {}, after spend of {spend}.", row.currency);
        }
        Ok(())
    })
    .await
}

/// Returns whether the user typed `y` or `yes`. End of input declines.
async fn prompt_for_confirmation() -> anyhow::Result<bool> {
    eprint!("An entry cannot be deleted. Record it anyway? [y/N] ");
    let answer = tokio::task::spawn_blocking(|| std::io::stdin().lines().next().transpose()).await??;
    Ok(matches!(answer.unwrap_or_default().trim().to_lowercase().as_str(), "y" | "yes"))
}
