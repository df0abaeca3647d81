//! `meterbook links`.

use std::process::ExitCode;

use meterbook_auth::KeyStore;

use crate::error_hints::add_list_hint;
use crate::options::StoreOptions;
use crate::storage::run_with_existing_store;
use crate::terminal::print_table;

/// List and revoke sign-in links
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook links list")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the links that are unused or whose session is still valid
    #[command(after_help = "Example:\n  meterbook links list")]
    List(StoreOptions),
    /// Revoke a link, and end the session that it opened
    #[command(after_help = "Example:\n  meterbook links revoke link_5f1c0a9be27d")]
    Revoke {
        /// The id that `links list` shows
        id: String,
        #[command(flatten)]
        store: StoreOptions,
    },
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.action {
        Action::List(store) => {
            let links =
                run_with_existing_store(&store, async |store| Ok(KeyStore::new(store).list_links(None, None).await?))
                    .await?;
            if links.is_empty() {
                eprintln!("No sign-in link is active. The Keys page and `POST /api/v1/sign-in-links` create one.");
                return Ok(ExitCode::SUCCESS);
            }
            let rows = links.into_iter().map(|link| {
                let account = link.account.unwrap_or_else(|| "(all)".into());
                vec![link.id, account, link.created_at, link.expires_at, if link.used { "yes" } else { "no" }.into()]
            });
            print_table(&["id", "account", "created", "expires", "used"], usize::MAX, rows)?;
        }
        Action::Revoke { id, store } => {
            run_with_existing_store(&store, async |store| {
                KeyStore::new(store).revoke_link(None, &id).await.map_err(add_list_hint("links list"))
            })
            .await?;
            println!("Revoked {id}.");
        }
    }
    Ok(ExitCode::SUCCESS)
}
