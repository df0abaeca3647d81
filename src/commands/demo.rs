//! `meterbook demo`: the service on a separate data directory, with 30 days of generated history and live traffic.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use meterbook_auth::KeyStore;
use meterbook_billing::{CreditKind, CreditStore, NewCredit};
use meterbook_ingest::{CatalogStore, Origin, Pipeline, Sender};
use meterbook_pricing::{Catalog, parse_event};
use meterbook_schema::{DAY_MS, HOUR_MS};
use meterbook_storage::list_day_watermarks;
use meterbook_traffic::{DEMO_CATALOG, TrafficConfig, TrafficGenerator};

use crate::options::{StoreOptions, get_user_data_directory};
use crate::service::{Role, Service, ServiceOptions};
use crate::storage::run_with_store;
use crate::{signals, terminal};

const HISTORY_MS: i64 = 30 * DAY_MS;
const EVENTS_PER_HOUR: u64 = 300;
const TOP_UPS: [(&str, &str, &str); 4] =
    [("acct-001", "1000", "USD"), ("acct-001", "250", "EUR"), ("acct-002", "500", "USD"), ("acct-002", "150", "EUR")];
const LINK_LIFETIME: Duration = Duration::from_secs(24 * 3600);
const ORIGIN: Origin<'static> = Origin::Stored("demo");
/// A separate database keeps generated traffic apart from real requests in any store.
const DATABASE: &str = "meterbook_demo";

/// Try meterbook on 30 days of generated traffic
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook demo --listen 127.0.0.1:8080")]
#[command(mut_arg("clickhouse_database", |arg| arg.default_value(DATABASE).env(None)))]
#[command(mut_arg("data_dir", |arg| arg.help("The demo's data directory [default: ~/.local/share/meterbook-demo]")))]
pub struct Args {
    #[command(flatten)]
    service: ServiceOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(mut args: Args) -> anyhow::Result<ExitCode> {
    ensure!(args.store.clickhouse_database != "meterbook", "the demo does not write to the database of real requests");
    if args.store.data_dir.is_none() {
        args.store.data_dir = Some(get_user_data_directory("meterbook-demo")?);
    }
    let service = Service::bind(&args.service, &args.store).await?;
    run_with_store(&args.store, async |store| {
        let pipeline = Pipeline::with_fixed_catalog(store, Catalog::parse(DEMO_CATALOG)?.into()).await?;
        CatalogStore::new(store).save_catalog(&pipeline.catalog(), "the demo's prices", true).await?;
        generate_history(&pipeline).await?;
        add_top_ups(&pipeline).await?;

        let url = &service.settings.public_url;
        let token = KeyStore::new(store).create_link(&service.settings.admin_grant, LINK_LIFETIME).await?.token;
        println!(
            "\nOpen the dashboard. This link signs you in once:\n\n  {}\n",
            url.join_route(&format!("/sign-in?token={token}"))
        );
        println!("Query spend by model:\n");
        println!("  curl -H 'Authorization: Bearer {}' {}\n", service.admin_key, url.join_route("/api/v1/spend"));
        println!("That key also signs you in. To run other commands on the demo's data:\n");
        let store_flags = match args.store.clickhouse_url {
            Some(_) => "--clickhouse-url URL".into(),
            None => format!("--data-dir {:?}", args.store.resolve_data_directory()?),
        };
        println!("  meterbook report {store_flags} --clickhouse-database {}\n", args.store.clickhouse_database);

        let shutdown_token = signals::create_shutdown_token()?;
        tokio::spawn(shutdown_token.clone().run_until_cancelled_owned(generate_live_traffic(pipeline.clone())));
        service.run(Role::Server, pipeline, shutdown_token).await?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}

/// Generates events from the latest stored request until now, for at most `HISTORY_MS`.
async fn generate_history(pipeline: &Pipeline) -> anyhow::Result<()> {
    let _spinner = terminal::start_spinner("Generating traffic");
    let to_ms = Timestamp::now().as_millisecond();
    let latest_ms = list_day_watermarks(pipeline.store()).await?.last().map_or(0, |day| day.latest_ms);
    let from_ms = latest_ms.clamp(to_ms - HISTORY_MS, to_ms);
    let events = EVENTS_PER_HOUR * ((to_ms - from_ms) / HOUR_MS).unsigned_abs();
    let mut generator =
        TrafficGenerator::new(TrafficConfig { events, from_ms, to_ms, cache_faults: true, ..TrafficConfig::default() });
    let (mut batch, mut event) = (pipeline.create_batch(), Vec::new());
    while events > 0 && generator.write_next(&mut event) {
        // The batch records a rejected event itself.
        let _ = batch.push_event(&event, ORIGIN, &Sender::default());
        event.clear();
    }
    Ok(pipeline.write_with_retry(&batch.encode()).await?)
}

/// Credits the two accounts with the most traffic. Fixed credit ids make this idempotent.
async fn add_top_ups(pipeline: &Pipeline) -> anyhow::Result<()> {
    let credit_store = CreditStore::new(pipeline.store());
    for (account, amount, currency) in TOP_UPS {
        let credit = NewCredit {
            id: format!("demo-{account}-{currency}"),
            account: account.into(),
            currency: currency.into(),
            kind: CreditKind::TopUp,
            amount: amount.into(),
            note: "Generated for the demo".into(),
            timestamp: None,
        };
        credit_store.add_credit(&credit, &pipeline.catalog()).await?;
    }
    Ok(())
}

/// Generates events an hour at a time, and writes each one at its timestamp. Never returns.
async fn generate_live_traffic(pipeline: Pipeline) {
    let sender = Sender::default();
    loop {
        let from_ms = Timestamp::now().as_millisecond();
        let config = TrafficConfig {
            events: 3 * EVENTS_PER_HOUR,
            from_ms,
            to_ms: from_ms + HOUR_MS,
            ..TrafficConfig::default()
        };
        let (mut generator, mut event) = (TrafficGenerator::new(config), Vec::new());
        while generator.write_next(&mut event) {
            let due_ms =
                parse_event(&event, &sender.event_context(from_ms)).map_or(from_ms, |request| request.timestamp_ms);
            let wait_ms = due_ms - Timestamp::now().as_millisecond();
            tokio::time::sleep(Duration::from_millis(wait_ms.max(0).unsigned_abs())).await;
            let mut batch = pipeline.create_batch();
            let _ = batch.push_event(&event, ORIGIN, &sender);
            event.clear();
            if let Err(error) = pipeline.write_with_retry(&batch.encode()).await {
                tracing::warn!(%error, "a generated request was not stored");
            }
        }
    }
}
