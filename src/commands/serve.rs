//! `meterbook serve`.

use std::process::ExitCode;

use crate::kafka_options::WorkerOptions;
use crate::options::{PricesOptions, StoreOptions};
use crate::service::{Role, Service, ServiceOptions};
use crate::storage::run_with_store;
use crate::{admin_key, signals};

/// Run the dashboard, the API and HTTP ingest, and with --kafka-brokers the Kafka worker too
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook serve --data-dir data --prices prices.toml")]
pub struct Args {
    #[command(flatten)]
    service: ServiceOptions,
    #[command(flatten)]
    kafka: WorkerOptions,
    #[command(flatten)]
    prices: PricesOptions,
    #[command(flatten)]
    store: StoreOptions,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    run_with_role(Role::Server, args).await
}

pub(super) async fn run_with_role(role: Role, args: Args) -> anyhow::Result<ExitCode> {
    let prices = args.prices.open_catalog_source()?;
    let mut service = Service::bind(&args.service, &args.store).await?;
    service.subscription = args.kafka.build_subscription()?;
    if role == Role::Server && args.service.admin_key.is_none() {
        let file = args.store.resolve_data_directory()?.join(admin_key::FILE_NAME);
        tracing::info!(file = %file.display(), "sign in with the admin key in this file");
    }
    run_with_store(&args.store, async |store| {
        let shutdown_token = signals::create_shutdown_token()?;
        let pipeline = prices.create_service_pipeline(store, shutdown_token.clone()).await?;
        service.run(role, pipeline, shutdown_token).await?;
        Ok(ExitCode::SUCCESS)
    })
    .await
}
