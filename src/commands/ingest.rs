//! `meterbook ingest`.

use std::process::ExitCode;

use super::serve;
use crate::service::Role;

/// Run only the Kafka worker
///
/// It serves only /healthz, /readyz and /metrics.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  meterbook ingest --kafka-brokers localhost:9092 --prices prices.toml")]
#[command(mut_arg("kafka_brokers", |arg| arg.required(true)))]
// Differs from the default port of `serve`, so that both can run on one host.
#[command(mut_arg("listen", |arg| arg.default_value("127.0.0.1:8081")))]
#[command(mut_arg("public_url", |arg| arg.hide(true).env(None)), mut_arg("timezone", |arg| arg.hide(true)))]
#[command(mut_arg("frame_ancestors", |arg| arg.hide(true)))]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    serve: serve::Args,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    serve::run_with_role(Role::Worker, args.serve).await
}
