//! `meterbook import`.

use std::error::Error;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValue, PossibleValuesParser, TypedValueParser, ValueParser};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use jiff::tz::TimeZone;
use meterbook_ingest::Sender;
use meterbook_ingest::adapters::litellm::AccountSource;
use meterbook_ingest::files::{
    DateOrder, DecimalMark, ImportDestination, ImportError, ImportJob, ImportSources, ImportSummary, InputTokens,
    TableOptions,
};

use crate::options::{PricesOptions, StoreOptions, parse_time_zone};
use crate::storage::run_with_store;
use crate::terminal::{escape_control_characters, format_count};

const MAX_FAILED_FILES_SHOWN: usize = 20;
const MAX_SKIPPED_FILES_SHOWN: usize = 3;

/// Store usage from files: events as JSON or CSV, and logs of Claude Code, Codex, LiteLLM and OpenTelemetry
///
/// Importing a file again changes nothing. The exit status is 0 only if nothing was rejected.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  meterbook import --dry-run usage.csv\n  meterbook import --account me ~/.claude/projects"
)]
pub struct Args {
    /// Files or directories, or - for standard input. Files may be compressed with gzip or zstd
    #[arg(required = true, value_name = "FILE")]
    paths: Vec<PathBuf>,
    /// The default account for events that have none
    #[arg(long, env = "METERBOOK_ACCOUNT", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    account: Option<String>,
    /// The LiteLLM field that identifies the account to bill. Use the same value as `account_from` in the endpoint URL
    #[arg(long, env = "METERBOOK_ACCOUNT_FROM", value_name = "OWNER", default_value = "team_id")]
    #[arg(value_parser = build_enum_parser::<AccountSource>(&AccountSource::NAMES.map(|name| (name, ""))))]
    account_from: AccountSource,
    /// Parse and price every event without opening a store. Uses the bundled list prices unless --prices is set
    #[arg(long, env = "METERBOOK_DRY_RUN")]
    dry_run: bool,
    /// A dry run that prints the accepted events as JSON Lines
    #[arg(long, env = "METERBOOK_PRINT_EVENTS")]
    print_events: bool,
    #[command(flatten)]
    table_args: TableArgs,
    #[command(flatten)]
    prices: PricesOptions,
    #[command(flatten)]
    store: StoreOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Ambiguous CSV and TSV values")]
struct TableArgs {
    /// The time zone of timestamps that have no offset, such as UTC or Europe/Paris
    #[arg(long, env = "METERBOOK_ASSUME_TIMEZONE", value_name = "ZONE", value_parser = parse_time_zone)]
    assume_timezone: Option<TimeZone>,
    /// The field order of a date such as 05/10/2026
    #[arg(long, env = "METERBOOK_DATE_ORDER", value_name = "ORDER")]
    #[arg(value_parser = build_enum_parser::<DateOrder>(DateOrder::NAMES))]
    date_order: Option<DateOrder>,
    /// The decimal separator
    #[arg(long, env = "METERBOOK_DECIMAL_MARK", value_name = "MARK")]
    #[arg(value_parser = build_enum_parser::<DecimalMark>(DecimalMark::NAMES))]
    decimal_mark: Option<DecimalMark>,
    /// What a column named input_tokens counts
    #[arg(long, env = "METERBOOK_INPUT_TOKENS", value_name = "WHAT")]
    #[arg(value_parser = build_enum_parser::<InputTokens>(InputTokens::NAMES))]
    input_tokens: Option<InputTokens>,
}

/// `names` pairs each accepted name with its help text, which may be empty.
fn build_enum_parser<T>(names: &[(&'static str, &'static str)]) -> ValueParser
where
    T: FromStr<Err: Into<Box<dyn Error + Send + Sync>>> + Clone + Send + Sync + 'static,
{
    let values = names.iter().map(|&(name, help)| PossibleValue::new(name).help((!help.is_empty()).then_some(help)));
    NameParser(PossibleValuesParser::new(values)).try_map(|name| name.parse::<T>()).into()
}

/// Accepts one of a list of names, with the same help and errors as a `clap::ValueEnum`.
#[derive(Clone)]
struct NameParser(PossibleValuesParser);

impl TypedValueParser for NameParser {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        // The lossy conversion makes the error for invalid UTF-8 list the possible values too.
        self.0.parse_ref(command, arg, OsStr::new(&*value.to_string_lossy()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        self.0.possible_values()
    }
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (sources, prices) = (ImportSources::from_paths(&args.paths)?, args.prices.open_catalog_source()?);
    let TableArgs { assume_timezone: time_zone, date_order, decimal_mark, input_tokens } = args.table_args;
    let table_options = TableOptions { time_zone, date_order, decimal_mark, input_tokens };
    let sender = Sender { account: args.account, account_is_fixed: false };
    let run_import = async |destination| {
        let bar = start_progress_bar(sources.total_bytes())?;
        let report_progress = |bytes, summary: &ImportSummary| {
            bar.set_position(bytes);
            bar.set_message(format_count(summary.events.accepted, "event"));
        };
        let job = ImportJob { sources, sender, table_options, account_source: args.account_from, destination };
        match job.run(report_progress).await {
            Err(ImportError::Output(error)) => Err(anyhow::Error::from(error)),
            result => Ok(result?),
        }
    };
    let summary = if args.print_events {
        run_import(ImportDestination::StandardOutput(prices.load_without_store())).await?
    } else if args.dry_run {
        run_import(ImportDestination::DryRun(prices.load_without_store())).await?
    } else {
        run_with_store(&args.store, async |store| {
            run_import(ImportDestination::Store(prices.create_command_pipeline(store).await?)).await
        })
        .await?
    };

    let is_stored = !args.dry_run && !args.print_events;
    format_details(&summary, is_stored).iter().for_each(|line| eprintln!("{}", escape_control_characters(line)));
    if is_stored && summary.events.accepted > 0 {
        eprintln!("The store is {}.", args.store.format_location()?);
    }
    if !is_stored && summary.events.unpriced > 0 && args.prices.prices.is_none() {
        eprintln!("A dry run uses only the bundled list prices. Specify your catalog with --prices.");
    }
    let summary_line = format_summary(&summary, is_stored);
    if args.print_events {
        eprintln!("{summary_line}");
    } else {
        println!("{summary_line}");
    }
    Ok(if summary.is_clean() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Draws on standard error, and only if that is a terminal.
fn start_progress_bar(total_bytes: Option<u64>) -> anyhow::Result<ProgressBar> {
    let (bar, template) = match total_bytes {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes} of {total_bytes}  {msg}  {eta} left"),
        None => (ProgressBar::new_spinner(), "{spinner} {bytes}  {msg}  {elapsed}"),
    };
    let bar = bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    Ok(bar)
}

fn format_details(summary: &ImportSummary, is_stored: bool) -> Vec<String> {
    let mut lines: Vec<_> = summary.rejections.iter().map(ToString::to_string).collect();
    let unlisted_count = summary.events.rejected - lines.len() as u64;
    if unlisted_count > 0 {
        let hint = if is_stored { "; `meterbook rejects list` shows all of them" } else { "" };
        lines.push(format!("and {} more{hint}", HumanCount(unlisted_count)));
    }
    lines.extend(summary.failed_files.iter().take(MAX_FAILED_FILES_SHOWN).map(ToString::to_string));
    if is_stored && summary.events.unpriced > 0 {
        lines.push("`meterbook report --unpriced --from 2020-01-01` names the models that have no price.".into());
    }
    if !summary.ignored_columns.is_empty() {
        lines.push(format!("Ignored columns: {}", Vec::from_iter(summary.ignored_columns.iter().cloned()).join(", ")));
    }
    let skipped = &summary.skipped_files;
    if !skipped.is_empty() {
        let (shown, others) = skipped.split_at(skipped.len().min(MAX_SKIPPED_FILES_SHOWN));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        lines.push(format!("Skipped, as not usage files: {}{others}", shown.join(", ")));
    }
    lines
}

fn format_summary(summary: &ImportSummary, is_stored: bool) -> String {
    let (events, files) = (summary.events, format_count(summary.file_count, "file"));
    let (imported, rejected) = if is_stored { ("Imported", "rejected") } else { ("Would import", "would reject") };
    let mut text = format!("{imported} {} from {files}", format_count(events.accepted, "event"));
    if events.unpriced > 0 {
        text += &format!(", {} with a model that has no price", HumanCount(events.unpriced));
    }
    text += &format!("; {rejected} {}.", HumanCount(events.rejected));
    if !summary.failed_files.is_empty() {
        text += &format!(" Stopped early in {}.", format_count(summary.failed_files.len() as u64, "file"));
    }
    text
}
