//! `meterbook keys`.

use std::process::ExitCode;

use meterbook_auth::{KeyStore, Role, Scope};

use crate::error_hints::add_list_hint;
use crate::options::StoreOptions;
use crate::storage::{run_with_existing_store, run_with_store};
use crate::terminal::{format_count, print_table};

/// Create, list, revoke, suspend and resume ingest and read keys
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook keys create --role read --account acme")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a key and print its secret, which is not shown again
    #[command(after_help = "Example:\n  meterbook keys create --role ingest --all-accounts --name gateway")]
    #[command(group = clap::ArgGroup::new("scope").required(true))]
    Create {
        /// The key's permissions. An ingest key determines what is billed, so never give one to a customer
        #[arg(long, env = "METERBOOK_ROLE")]
        role: KeyRole,
        /// Bind the key to one account
        #[arg(long, env = "METERBOOK_ACCOUNT", group = "scope")]
        account: Option<String>,
        /// Give the key access to every account
        #[arg(long, env = "METERBOOK_ALL_ACCOUNTS", group = "scope")]
        all_accounts: bool,
        /// A label for the key
        #[arg(long, env = "METERBOOK_NAME", default_value = "")]
        name: String,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// List the keys
    #[command(after_help = "Example:\n  meterbook keys list")]
    List(StoreOptions),
    /// Revoke a key, and end its browser sessions
    #[command(after_help = "Example:\n  meterbook keys revoke key_5f1c0a9be27d")]
    Revoke {
        /// The id that `keys list` shows
        id: String,
        #[command(flatten)]
        store: StoreOptions,
    },
    /// Suspend every key and end every session and sign-in link, as `restore` does
    #[command(after_help = "Example:\n  meterbook keys suspend")]
    Suspend(StoreOptions),
    /// Resume every suspended key. Revoked keys stay revoked
    #[command(after_help = "Example:\n  meterbook keys resume")]
    Resume(StoreOptions),
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum KeyRole {
    /// Send events and take holds
    Ingest,
    /// Read pages, the API and exports
    Read,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::Create { role, account, all_accounts: _, name, store } => {
            let role = if matches!(role, KeyRole::Ingest) { Role::Ingest } else { Role::Read };
            let scope = account.map_or(Scope::AllAccounts, Scope::Account);
            let key =
                run_with_store(&store, async |store| Ok(KeyStore::new(store).create_key(&name, role, scope).await?))
                    .await?;
            eprintln!("Created {} in {}. Save its secret now:", key.details.id, store.format_location()?);
            println!("{}", key.key);
        }
        Action::List(store) => {
            let keys =
                run_with_existing_store(&store, async |store| Ok(KeyStore::new(store).list_keys().await?)).await?;
            if keys.is_empty() {
                eprintln!("There are no keys except the admin key. `meterbook keys create` creates one.");
                return Ok(ExitCode::SUCCESS);
            }
            let rows = keys.into_iter().map(|key| {
                let account = key.account.unwrap_or_else(|| "(all)".into());
                vec![
                    key.id,
                    key.role.as_str().into(),
                    account,
                    key.name,
                    key.created_at,
                    key.revoked_at.unwrap_or_default(),
                    if key.suspended { "yes".into() } else { String::new() },
                ]
            });
            print_table(&["id", "role", "account", "name", "created", "revoked", "suspended"], usize::MAX, rows)?;
        }
        Action::Revoke { id, store } => {
            let key = run_with_existing_store(&store, async |store| {
                KeyStore::new(store).revoke_key(&id).await.map_err(add_list_hint("keys list"))
            })
            .await?;
            println!("Revoked {}.", key.id);
        }
        Action::Suspend(store) => {
            let key_count =
                run_with_existing_store(&store, async |store| Ok(store.suspend_credentials().await?)).await?;
            println!(
                "Suspended {}. `meterbook keys resume` resumes those that you do not revoke.",
                format_count(key_count, "key")
            );
        }
        Action::Resume(store) => {
            let keys =
                run_with_existing_store(&store, async |store| Ok(KeyStore::new(store).resume_keys().await?)).await?;
            println!("Resumed {}.", format_count(keys.len() as u64, "key"));
        }
    }
    Ok(ExitCode::SUCCESS)
}
