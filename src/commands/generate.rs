//! `meterbook generate`.

use std::io::{BufWriter, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use meterbook_ingest::kafka::Publisher;
use meterbook_pricing::EARLIEST_EVENT_MS;
use meterbook_query::{Period, QueryParams};
use meterbook_schema::{DAY_MS, HOUR_MS};
use meterbook_traffic::{DEMO_CATALOG, TrafficConfig, TrafficGenerator, UsageFormats};
use tokio_util::sync::CancellationToken;

use crate::kafka_options::TopicOptions;
use crate::signals;
use crate::terminal::{format_count, start_spinner, start_spinner_if_stdout_is_file};

/// Write seeded synthetic events to standard output as JSON Lines, or to a Kafka topic
///
/// The same options and period always produce the same events.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  meterbook generate --events 1000000 > events.jsonl\n  \
    meterbook generate --rate 100 --kafka-brokers localhost:9092")]
pub struct Args {
    /// The number of events, including resends and corrections [default: 100000, or unlimited with --rate]
    #[arg(long, env = "METERBOOK_EVENTS", value_name = "COUNT")]
    events: Option<u64>,
    /// Send this many events per second, with the current time as their timestamp
    #[arg(long, env = "METERBOOK_RATE", value_name = "COUNT", conflicts_with_all = ["from", "to"])]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rate: Option<u32>,
    /// The inclusive start: a timestamp, or a date for its midnight UTC [default: 30 days before --to]
    #[arg(long, env = "METERBOOK_FROM")]
    from: Option<String>,
    /// The exclusive end [default: the start of this hour]
    #[arg(long, env = "METERBOOK_TO")]
    to: Option<String>,
    /// The seed of the random number generator
    #[arg(long, env = "METERBOOK_SEED", default_value_t = 1)]
    seed: u64,
    /// The number of accounts. Traffic is distributed unevenly among them
    #[arg(long, env = "METERBOOK_ACCOUNTS", default_value_t = 40, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    accounts: u32,
    /// Write all usage in the Chat Completions format instead of each provider's format
    #[arg(long, env = "METERBOOK_CHAT_ONLY")]
    chat_only: bool,
    /// Omit resends, corrections, estimates, failures and the model with no price
    #[arg(long = "no-oddities", env = "METERBOOK_NO_ODDITIES")]
    no_anomalies: bool,
    /// Add a few keys that each show a different cause of cache misses
    #[arg(long, env = "METERBOOK_CACHE_FAULTS")]
    cache_faults: bool,
    /// Print the price catalog for the generated traffic instead of events
    #[arg(long, env = "METERBOOK_PRINT_PRICES")]
    print_prices: bool,
    #[command(flatten)]
    kafka: TopicOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    if args.print_prices {
        std::io::stdout().write_all(DEMO_CATALOG.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let shutdown_token = signals::create_shutdown_token()?;
    tokio::task::spawn_blocking(move || generate_events(&args, &shutdown_token)).await??;
    Ok(ExitCode::SUCCESS)
}

fn generate_events(args: &Args, shutdown_token: &CancellationToken) -> anyhow::Result<()> {
    let mut generator = TrafficGenerator::new(build_traffic_config(args)?);
    let mut sink = match args.kafka.build_broker_config()? {
        Some(broker_config) => EventSink::Topic(Publisher::new(&broker_config, &args.kafka.kafka_topic)?),
        None => EventSink::Stdout(BufWriter::with_capacity(1 << 20, std::io::stdout().lock())),
    };
    let progress = if matches!(sink, EventSink::Topic(_)) {
        start_spinner("Sending")
    } else {
        start_spinner_if_stdout_is_file("Generating")
    };
    let (start_time, mut event, mut sent_count) = (Instant::now(), Vec::new(), 0_u64);
    // `is_cancelled` takes a lock, which is too slow to call for every event without `--rate`.
    while !((args.rate.is_some() || sent_count.is_multiple_of(1_024)) && shutdown_token.is_cancelled()) {
        event.clear();
        let has_event = match args.rate {
            None => generator.write_next(&mut event),
            Some(rate) => {
                if let Some(delay) = (Duration::from_secs(sent_count) / rate).checked_sub(start_time.elapsed()) {
                    sink.flush_stdout()?;
                    std::thread::sleep(delay);
                }
                generator.write_next_at(Timestamp::now().as_millisecond(), &mut event)
            }
        };
        if !has_event {
            break;
        }
        sink.send_event(&event)?;
        sent_count += 1;
        if args.rate.is_some() || sent_count.is_multiple_of(16_384) {
            progress.set_message(format_count(sent_count, "event"));
        }
    }
    sink.flush_stdout()?;
    if let EventSink::Topic(publisher) = sink {
        publisher.flush_events(shutdown_token).context(DELIVERY_ERROR)?;
        progress.finish_and_clear();
        eprintln!("Sent {sent_count} events to {}", args.kafka.kafka_topic);
    }
    Ok(())
}

fn build_traffic_config(args: &Args) -> anyhow::Result<TrafficConfig> {
    let now_ms = Timestamp::now().as_millisecond();
    // With `--rate`, the period only seeds the generator, so that ids differ from those of an earlier run.
    let end = Timestamp::from_millisecond(if args.rate.is_some() { now_ms } else { now_ms - now_ms % HOUR_MS })?;
    let bounds = [("from", args.from.clone()), ("to", args.to.clone().or_else(|| Some(end.to_string())))];
    let mut params: QueryParams = bounds.into_iter().filter_map(|(name, text)| Some((name, text?))).collect();
    let range_ms = Period::from_query_params(&mut params, &TimeZone::UTC)?.range_ms();
    ensure!(
        range_ms.start >= EARLIEST_EVENT_MS && range_ms.end <= now_ms + DAY_MS,
        "the period must lie between 2020 and 24 hours from now, or its events would be rejected"
    );
    Ok(TrafficConfig {
        seed: args.seed,
        events: args.events.unwrap_or(if args.rate.is_some() { u64::MAX } else { TrafficConfig::default().events }),
        from_ms: range_ms.start,
        to_ms: range_ms.end,
        accounts: args.accounts,
        formats: if args.chat_only { UsageFormats::Chat } else { UsageFormats::Mixed },
        anomalies: !args.no_anomalies,
        cache_faults: args.cache_faults,
    })
}

const DELIVERY_ERROR: &str = "not every event reached the topic; check --kafka-brokers and --kafka-topic";

enum EventSink {
    Stdout(BufWriter<std::io::StdoutLock<'static>>),
    Topic(Publisher),
}

impl EventSink {
    fn send_event(&mut self, event: &[u8]) -> anyhow::Result<()> {
        match self {
            Self::Stdout(output) => Ok(output.write_all(event).and_then(|()| output.write_all(b"\n"))?),
            Self::Topic(publisher) => publisher.send_event(event).context(DELIVERY_ERROR),
        }
    }

    fn flush_stdout(&mut self) -> std::io::Result<()> {
        if let Self::Stdout(output) = self { output.flush() } else { Ok(()) }
    }
}
