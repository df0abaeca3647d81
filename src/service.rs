//! The running service: the HTTP server, background maintenance and the optional Kafka worker.

use std::net::SocketAddr;

use anyhow::Context;
use jiff::tz::TimeZone;
use meterbook_api::{AppState, PublicUrl, ServerSettings};
use meterbook_auth::Grant;
use meterbook_billing::ClosingStore;
use meterbook_ingest::Pipeline;
use meterbook_ingest::kafka::{Subscription, Worker};
use meterbook_maintenance::run_maintenance;
use meterbook_web::FrameAncestors;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::error_hints::add_hint;
use crate::options::{StoreOptions, parse_time_zone};
use crate::{admin_key, connections, telemetry};

#[derive(clap::Args)]
#[command(next_help_heading = "HTTP")]
pub struct ServiceOptions {
    /// The address to listen on
    #[arg(long, env = "METERBOOK_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDRESS")]
    listen: String,
    /// The external URL of the service, which may include a path [default: from --listen]
    #[arg(long, env = "METERBOOK_PUBLIC_URL", value_name = "URL")]
    public_url: Option<PublicUrl>,
    /// Origins that may embed the pages in a frame, separated by commas [default: none]
    #[arg(long, env = "METERBOOK_FRAME_ANCESTORS", value_name = "ORIGINS")]
    frame_ancestors: Option<FrameAncestors>,
    /// The key with all permissions [default: generated at the first start, in admin.key in the data directory]
    #[arg(long, env = "METERBOOK_ADMIN_KEY", hide_env_values = true, value_name = "KEY")]
    pub admin_key: Option<String>,
    /// The time zone of day, month and statement boundaries, for the service and for other commands
    #[arg(long, env = "METERBOOK_TIMEZONE", default_value = "UTC", value_name = "ZONE", value_parser = parse_time_zone)]
    #[arg(help_heading = "Time")]
    timezone: TimeZone,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Server,
    /// Serves only health and metrics.
    Worker,
}

pub struct Service {
    listener: TcpListener,
    frame_ancestors: FrameAncestors,
    pub settings: ServerSettings,
    pub admin_key: String,
    /// The Kafka worker runs only if this is set.
    pub subscription: Option<Subscription>,
}

impl Service {
    /// Binds the listener first, so that a port in use is reported before the slow startup steps.
    pub async fn bind(options: &ServiceOptions, store: &StoreOptions) -> anyhow::Result<Self> {
        connections::raise_file_limit();
        let listener = TcpListener::bind(&options.listen)
            .await
            .with_context(|| format!("cannot listen on {}", options.listen))
            .map_err(|error| add_hint(error, "Specify a free HOST:PORT with --listen, such as 127.0.0.1:8090."))?;
        let public_url = match &options.public_url {
            Some(url) => url.clone(),
            None => format_local_url(listener.local_addr()?).parse().map_err(anyhow::Error::msg)?,
        };
        let admin_key = admin_key::resolve_admin_key(options.admin_key.as_deref(), || store.resolve_data_directory())?;
        let metrics = telemetry::init_metrics()?;
        let settings = ServerSettings {
            timezone: options.timezone.clone(),
            public_url,
            admin_grant: Grant::for_admin_key(&admin_key),
            render_metrics: Box::new(move || metrics.render()),
            readiness_check: Box::new(|| None),
        };
        let frame_ancestors = options.frame_ancestors.clone().unwrap_or_default();
        Ok(Self { listener, frame_ancestors, settings, admin_key, subscription: None })
    }

    pub async fn run(
        mut self,
        role: Role,
        pipeline: Pipeline,
        shutdown_token: CancellationToken,
    ) -> anyhow::Result<()> {
        if role == Role::Server {
            ClosingStore::new(pipeline.store()).save_time_zone(&self.settings.timezone).await?;
        }
        tokio::spawn(run_maintenance(pipeline.clone(), shutdown_token.clone()));
        let Some(subscription) = self.subscription.take() else {
            return self.serve_http(role, pipeline, shutdown_token).await;
        };
        let store_id = pipeline.store().fetch_store_id().await?;
        let worker = Worker::start(subscription, store_id, pipeline.clone(), shutdown_token.clone())?;
        let health = worker.health();
        self.settings.readiness_check = Box::new(move || health.current_issue().map(str::to_owned));
        tokio::try_join!(self.serve_http(role, pipeline, shutdown_token), async { Ok(worker.wait_for_exit().await?) })?;
        Ok(())
    }

    async fn serve_http(self, role: Role, pipeline: Pipeline, shutdown_token: CancellationToken) -> anyhow::Result<()> {
        tracing::info!(url = self.settings.public_url.join_route("/"), "listening");
        let state = AppState::new(pipeline, self.settings);
        let hold_admitter = state.hold_admitter.clone();
        let router = match role {
            Role::Server => meterbook_api::build_router(
                state.clone(),
                meterbook_web::build_page_router(&state, self.frame_ancestors),
            ),
            Role::Worker => meterbook_api::build_operations_router(state),
        };
        connections::serve_connections(self.listener, router, shutdown_token).await;
        hold_admitter.shut_down().await;
        Ok(())
    }
}

fn format_local_url(address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        format!("http://localhost:{}", address.port())
    } else {
        format!("http://{address}")
    }
}
