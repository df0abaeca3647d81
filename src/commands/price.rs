//! `meterbook price`: prices events and prints them. It needs no store.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Context as _;
use jiff::Timestamp;
use meterbook_auth::Scope;
use meterbook_ingest::files::for_each_document;
use meterbook_pricing::{EventContext, Pricer, Request, parse_event};
use meterbook_query::RequestView;
use serde_json::json;

use crate::options::{PricesOptions, set_storeless_prices_help};
use crate::terminal::start_spinner_if_stdout_is_file;

/// Print what events would cost, without storing them
#[derive(clap::Args)]
#[command(after_help = r#"Example:
  meterbook price events.jsonl --prices prices.toml

Prints one JSON object for each line of a request, or {"error": ...} for a rejected event.
The exit status is 1 if any event was rejected."#)]
#[command(mut_arg("prices", set_storeless_prices_help))]
pub struct Args {
    /// Events as JSON Lines, an array or one object, or - for standard input
    file: PathBuf,
    /// The default account for events that have none
    #[arg(long, env = "METERBOOK_ACCOUNT")]
    account: Option<String>,
    #[command(flatten)]
    prices: PricesOptions,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut pricer = Pricer::new(Arc::new(args.prices.load_without_store()?));
    let input: Box<dyn Read + Send> = match args.file.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(File::open(&args.file).with_context(|| format!("cannot read {}", args.file.display()))?),
    };
    let mut output = BufWriter::new(io::stdout().lock());
    let mut exit_code = ExitCode::SUCCESS;
    let _spinner = start_spinner_if_stdout_is_file("Pricing");
    let result = for_each_document(input, |line_number, event| {
        let now_ms = Timestamp::now().as_millisecond();
        let context = EventContext { now_ms, account: args.account.as_deref(), account_is_fixed: false };
        match event.map_err(Clone::clone).and_then(|event| parse_event(event, &context)) {
            Ok(request) => print_request(&request, &mut pricer, &mut output),
            Err(rejection) => {
                exit_code = ExitCode::FAILURE;
                writeln!(output, "{}", json!({"error": rejection, "line": line_number}))
            }
        }
    });
    result.with_context(|| format!("cannot price all of {}", args.file.display()))?;
    output.flush()?;
    Ok(exit_code)
}

fn print_request(request: &Request<'_>, pricer: &mut Pricer, output: &mut impl Write) -> io::Result<()> {
    RequestView::quote_request(request, pricer, &Scope::AllAccounts).iter().try_for_each(|line| {
        serde_json::to_writer(&mut *output, line)?;
        writeln!(output)
    })
}
