//! The subcommands. Each module has one command's arguments and its `run` function.

mod backup;
mod credits;
mod csv_output;
mod demo;
mod duplicates;
mod export;
mod generate;
mod holds;
mod import;
mod ingest;
mod keys;
mod links;
mod listing;
mod maintenance;
mod price;
mod prices;
mod prune;
mod rejects;
mod report;
mod reprice;
mod serve;
mod statements;
mod verify;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    Ingest(ingest::Args),
    Generate(generate::Args),
    Price(price::Args),
    Prices(prices::Args),
    Import(import::Args),
    Report(report::Args),
    Export(export::Args),
    Statements(statements::Args),
    Credits(credits::Args),
    Holds(holds::Args),
    Reprice(reprice::Args),
    Keys(keys::Args),
    Links(links::Args),
    Rejects(rejects::Args),
    #[command(name = "twins")]
    Duplicates(duplicates::Args),
    Verify(verify::Args),
    #[command(name = "settle")]
    Maintenance(maintenance::Args),
    Backup(backup::BackupArgs),
    Restore(backup::RestoreArgs),
    Prune(prune::Args),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Demo(args) => demo::run(args).await,
            Self::Serve(args) => serve::run(args).await,
            Self::Ingest(args) => ingest::run(args).await,
            Self::Generate(args) => generate::run(args).await,
            Self::Price(args) => price::run(args),
            Self::Prices(args) => prices::run(args),
            Self::Import(args) => import::run(args).await,
            Self::Report(args) => report::run(args).await,
            Self::Export(args) => export::run(args).await,
            Self::Statements(args) => statements::run(args).await,
            Self::Credits(args) => credits::run(args).await,
            Self::Holds(args) => holds::run(args).await,
            Self::Reprice(args) => reprice::run(args).await,
            Self::Keys(args) => keys::run(args).await,
            Self::Links(args) => links::run(args).await,
            Self::Rejects(args) => rejects::run(args).await,
            Self::Duplicates(args) => duplicates::run(args).await,
            Self::Verify(args) => verify::run(args).await,
            Self::Maintenance(args) => maintenance::run(args).await,
            Self::Backup(args) => backup::run_backup(args).await,
            Self::Restore(args) => backup::run_restore(args).await,
            Self::Prune(args) => prune::run(args).await,
        }
    }
}
