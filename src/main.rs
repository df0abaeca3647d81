//! The `meterbook` binary: the command line, and the wiring of the library crates.

mod admin_key;
mod commands;
mod connections;
mod error_hints;
mod filter_flags;
mod filter_variables;
mod kafka_options;
#[cfg(test)]
mod manual_tests;
mod options;
mod service;
mod signals;
mod storage;
mod telemetry;
mod terminal;
mod unnamed_file;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Meters LLM usage exactly: prices events, stores them in ClickHouse, and serves a dashboard, an API and CSV
#[derive(Parser)]
#[command(version, max_term_width = 110)]
#[command(after_help = "Examples:
  meterbook demo                    # run the service on generated traffic
  meterbook serve                   # meter real traffic
  meterbook report --month 2026-10  # works whether or not `serve` is running")]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
    /// The format of logs on standard error. METERBOOK_LOG sets the log level
    #[arg(long, global = true, env = "METERBOOK_LOG_FORMAT", default_value = "text")]
    log_format: telemetry::LogFormat,
}

fn main() -> ExitCode {
    let mut arguments = std::env::args_os().skip(1);
    if arguments.next().is_some_and(|first| first == meterbook_embedded::CHILD_COMMAND) {
        return meterbook_embedded::run_child(arguments);
    }
    let mut command = Cli::command();
    let matches = command.get_matches_mut();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.format(&mut command).exit());
    telemetry::init_logging(cli.log_format);
    let result = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        filter_variables::check_filter_variables(&command, &matches)?;
        let result = runtime.block_on(cli.command.run());
        // A pending read of standard input must not block the exit.
        runtime.shutdown_background();
        result
    });
    match result {
        Ok(code) => code,
        // The reader of our output, such as `head`, closed the pipe.
        Err(error) if error.downcast_ref::<std::io::Error>().is_some_and(|io| io.kind() == ErrorKind::BrokenPipe) => {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
