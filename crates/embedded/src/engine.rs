//! Registers this process as a client of a data directory's engine, and starts an engine whenever none is running.

use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::child::SHUTDOWN_TIMEOUT;
use crate::data_directory::DataDirectory;
use crate::endpoint::Endpoint;
use crate::error::EngineError;
use crate::library::locate_library;
use crate::process::EngineProcess;
use crate::scratch::ScratchDirectory;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);
const STARTUP_WARNING_INTERVAL: Duration = Duration::from_secs(10);
const MAX_RESTART_DELAY: Duration = Duration::from_secs(5);

pub struct EngineOptions {
    pub data_dir: PathBuf,
    /// The path of libchdb. If `None`, the pinned release is downloaded once into the user's cache directory.
    pub library: Option<PathBuf>,
    /// The meterbook binary, which is run with [`CHILD_COMMAND`](crate::CHILD_COMMAND) as its first argument.
    pub program: PathBuf,
    /// If `None`, the limit is half of the machine's or the cgroup's memory.
    pub max_memory_bytes: Option<u64>,
}

/// A handle that keeps the engine running. The engine exits once every process has dropped its handle.
pub struct Engine {
    data_directory: DataDirectory,
    endpoint_receiver: watch::Receiver<Endpoint>,
    shutdown_sender: oneshot::Sender<()>,
    supervisor_task: JoinHandle<()>,
}

impl Engine {
    /// Attaches to the engine that is running on `options.data_dir`, or starts one.
    pub async fn open(options: EngineOptions) -> Result<Self, EngineError> {
        let data_directory = DataDirectory::open_or_create(&options.data_dir)?;
        let mut supervisor =
            Supervisor { data_directory: data_directory.clone(), options, process: None, client_lock: None };
        let (endpoint_sender, endpoint_receiver) = watch::channel(supervisor.wait_for_endpoint().await?);
        let (shutdown_sender, shutdown_receiver) = oneshot::channel();
        let supervisor_task = tokio::spawn(async move {
            tokio::select! {
                _ = shutdown_receiver => {}
                () = supervisor.run_restart_loop(&endpoint_sender) => {}
            }
            supervisor.deregister_client().await;
        });
        Ok(Self { data_directory, endpoint_receiver, shutdown_sender, supervisor_task })
    }

    /// Returns a receiver whose value changes whenever any process restarts the engine.
    pub fn watch_endpoint(&self) -> watch::Receiver<Endpoint> {
        self.endpoint_receiver.clone()
    }

    pub fn create_scratch_directory(&self) -> Result<ScratchDirectory, EngineError> {
        ScratchDirectory::create_in(&self.data_directory)
    }

    /// Waits for the engine to exit, unless another process uses it. Close all connections first: they delay the exit.
    pub async fn close(self) {
        drop(self.shutdown_sender);
        if let Err(error) = self.supervisor_task.await {
            tracing::error!(%error, "the embedded ClickHouse's supervisor task failed");
        }
    }
}

/// Holds this process's client registration, and restarts the engine when it exits.
struct Supervisor {
    data_directory: DataDirectory,
    options: EngineOptions,
    /// `None` unless this process started the running engine.
    process: Option<EngineProcess>,
    client_lock: Option<File>,
}

impl Supervisor {
    /// Restarts the engine after each exit, with exponential backoff, and sends each new endpoint. Never returns.
    async fn run_restart_loop(&mut self, endpoint_sender: &watch::Sender<Endpoint>) {
        let mut delay = POLL_INTERVAL;
        loop {
            if let Some(process) = &mut self.process {
                let cause = process.wait_for_exit().await;
                tracing::error!(cause, "the embedded ClickHouse exited; restarting it");
                self.process = None;
            }
            sleep(delay).await;
            let current_endpoint = endpoint_sender.borrow().clone();
            match self.poll_engine(Some(&current_endpoint)).await {
                Ok(new_endpoint) => {
                    delay = POLL_INTERVAL;
                    if let Some(endpoint) = new_endpoint {
                        endpoint_sender.send_replace(endpoint);
                    }
                }
                Err(error) => {
                    delay = (delay * 2).min(MAX_RESTART_DELAY);
                    tracing::error!(%error, "cannot start the embedded ClickHouse; retrying in {delay:?}");
                }
            }
        }
    }

    /// Polls until an engine listens, whether this process or another started it.
    async fn wait_for_endpoint(&mut self) -> Result<Endpoint, EngineError> {
        let mut next_warning_at = Instant::now() + STARTUP_WARNING_INTERVAL;
        loop {
            if let Some(endpoint) = self.poll_engine(None).await? {
                if self.process.is_none() && self.options.max_memory_bytes.is_some() {
                    tracing::info!("the embedded ClickHouse is already running, so its memory limit is unchanged");
                }
                return Ok(endpoint);
            }
            if Instant::now() > next_warning_at {
                let data_directory = self.data_directory.path().display();
                tracing::warn!(%data_directory, "waiting for another process to start ClickHouse");
                next_warning_at += STARTUP_WARNING_INTERVAL;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Starts an engine if none is running. Returns its endpoint if it listens and differs from `known_endpoint`.
    async fn poll_engine(&mut self, known_endpoint: Option<&Endpoint>) -> Result<Option<Endpoint>, EngineError> {
        let data_directory = &self.data_directory;
        if self.client_lock.is_none() {
            let Some(client_lock) = data_directory.try_register_client()? else { return Ok(None) };
            self.client_lock = Some(client_lock);
        }
        if let Some(engine_lock) = data_directory.try_lock_engine()? {
            if data_directory.read_endpoint().is_some() && known_endpoint.is_some() {
                tracing::warn!("restarting the embedded ClickHouse, which exited unexpectedly");
            }
            data_directory.remove_endpoint();
            let configured_path = self.options.library.clone();
            let library_path = tokio::task::spawn_blocking(|| locate_library(configured_path))
                .await
                .map_err(|error| EngineError::Download(error.to_string()))??;
            let EngineOptions { program, max_memory_bytes, .. } = &self.options;
            let startup = EngineProcess::spawn(program, &library_path, data_directory, *max_memory_bytes, engine_lock);
            self.process = Some(startup.await?);
            tracing::debug!("started the embedded ClickHouse");
        }
        let Some(endpoint) = data_directory.read_endpoint() else { return Ok(None) };
        Ok((Some(&endpoint) != known_endpoint && endpoint.is_listening().await).then_some(endpoint))
    }

    /// Releases the client lock. If no other client remains, waits up to `SHUTDOWN_TIMEOUT` for the engine to exit.
    async fn deregister_client(mut self) {
        self.client_lock = None;
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        while matches!(self.data_directory.has_clients(), Ok(false))
            && matches!(self.data_directory.try_lock_engine(), Ok(None))
        {
            if Instant::now() > deadline {
                tracing::warn!("the embedded ClickHouse did not exit within {SHUTDOWN_TIMEOUT:?}");
                if let Some(process) = self.process {
                    process.kill().await;
                }
                return;
            }
            sleep(EXIT_POLL_INTERVAL).await;
        }
    }
}
