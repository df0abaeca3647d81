//! Accepts and serves HTTP connections, with timeouts and a limit on their count.
//!
//! At the limit, a new connection evicts the one that has waited longest for its client.

use std::collections::HashMap;
use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use axum::Router;
use axum::serve::Listener;
use hyper::Request;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_util::sync::CancellationToken;

const MAX_CONNECTIONS: usize = 4096;
/// Leaves descriptors for ClickHouse, Kafka and files beside `MAX_CONNECTIONS`.
const REQUESTED_FILE_LIMIT: u64 = 65_536;
/// Bounds a request's headers, and the read buffer that an idle connection retains.
const MAX_BUFFER_BYTES: usize = 32 << 10;
/// From the accept to the end of the first request's headers.
const FIRST_HEADER_TIMEOUT: Duration = Duration::from_secs(10);
/// From a response to the end of the next request's headers. Above the 60 s for which proxies commonly reuse a
/// connection, so that the proxy closes it first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
/// How long requests in progress may take to finish during shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(20);
/// How often to look for an evictable connection while all are running a handler.
const EVICTION_RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// Raises the soft limit on open files, as far as the hard limit allows.
pub fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(REQUESTED_FILE_LIMIT) {
        tracing::warn!(%error, "cannot raise the limit on open files to {REQUESTED_FILE_LIMIT}");
    }
}

/// At most half of the open-file limit, since each request may need a connection to ClickHouse too.
fn get_connection_limit() -> usize {
    let file_limit = rlimit::Resource::NOFILE.get().map_or(REQUESTED_FILE_LIMIT, |(soft, _)| soft);
    usize::try_from(file_limit / 2).unwrap_or(usize::MAX).clamp(1, MAX_CONNECTIONS)
}

/// Serves `router` until `shutdown_token` is cancelled and the requests in progress have finished or timed out.
pub async fn serve_connections(mut listener: TcpListener, router: Router, shutdown_token: CancellationToken) {
    // Builds each route's service once. Clones of the result share them.
    let router = router.with_state(());
    let mut connections = ConnectionSet::default();
    let accept_loop = async {
        loop {
            // axum's `accept` logs an error and retries.
            let (stream, _) = Listener::accept(&mut listener).await;
            connections.wait_for_capacity().await;
            let activity = Arc::new(ConnectionActivity::new());
            let task = connections.tasks.spawn(serve_connection(
                stream,
                router.clone(),
                activity.clone(),
                shutdown_token.clone(),
            ));
            connections.by_task_id.insert(task.id(), (task, activity));
        }
    };
    shutdown_token.run_until_cancelled(accept_loop).await;
    drop(listener);
    let drain = async { while connections.tasks.join_next().await.is_some() {} };
    if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
        tracing::warn!("closing the connections that are still open {DRAIN_TIMEOUT:?} after shutdown began");
    }
}

#[derive(Default)]
struct ConnectionSet {
    tasks: JoinSet<()>,
    by_task_id: HashMap<tokio::task::Id, (AbortHandle, Arc<ConnectionActivity>)>,
}

impl ConnectionSet {
    async fn wait_for_capacity(&mut self) {
        while let Some(result) = self.tasks.try_join_next_with_id() {
            self.remove_finished(result);
        }
        while self.tasks.len() >= get_connection_limit() {
            let waiting =
                self.by_task_id.values().filter_map(|(task, activity)| Some((activity.get_wait_start()?, task)));
            if let Some((_, task)) = waiting.min_by_key(|(wait_start, _)| *wait_start) {
                task.abort();
            }
            if let Ok(Some(result)) =
                tokio::time::timeout(EVICTION_RETRY_INTERVAL, self.tasks.join_next_with_id()).await
            {
                self.remove_finished(result);
            }
        }
    }

    fn remove_finished(&mut self, result: Result<(tokio::task::Id, ()), tokio::task::JoinError>) {
        self.by_task_id.remove(&result.map_or_else(|error| error.id(), |(id, ())| id));
    }
}

async fn serve_connection(
    stream: TcpStream,
    router: Router,
    activity: Arc<ConnectionActivity>,
    shutdown_token: CancellationToken,
) {
    // Fails only on a socket that is already closed, which the first read reports.
    let _ = stream.set_nodelay(true);
    let (router, has_request) = (TowerToHyperService::new(router), AtomicBool::new(false));
    let service = service_fn(|request: Request<Incoming>| {
        has_request.store(true, Relaxed);
        activity.set_waiting(false);
        let activity = Arc::clone(&activity);
        let request =
            request.map(|body| TrackedBody { body, activity: activity.clone(), direction: Direction::Request });
        let response_future = router.call(request);
        async move {
            let response = response_future.await?;
            activity.set_waiting(true);
            Ok::<_, Infallible>(response.map(|body| TrackedBody { body, activity, direction: Direction::Response }))
        }
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
    let first_header_timeout = async {
        tokio::time::sleep(FIRST_HEADER_TIMEOUT).await;
        if has_request.load(Relaxed) {
            std::future::pending::<()>().await;
        }
    };
    // A connection error is the client's, and hyper has already responded to it where it could.
    tokio::select! {
        biased;
        _ = connection.as_mut() => {}
        () = first_header_timeout => {}
        () = shutdown_token.cancelled() => {
            if has_request.load(Relaxed) {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
    }
}

/// Since when a connection has been waiting for its client to send or read. `None` while the server is working on it.
struct ConnectionActivity(Mutex<Option<Instant>>);

impl ConnectionActivity {
    fn new() -> Self {
        Self(Mutex::new(Some(Instant::now())))
    }

    fn get_wait_start(&self) -> Option<Instant> {
        *self.0.lock()
    }

    fn set_waiting(&self, is_waiting: bool) {
        *self.0.lock() = is_waiting.then(Instant::now);
    }
}

enum Direction {
    Request,
    Response,
}

/// Updates a connection's [`ConnectionActivity`] as a body is polled.
struct TrackedBody<B> {
    body: B,
    activity: Arc<ConnectionActivity>,
    direction: Direction,
}

impl<B: Body + Unpin> Body for TrackedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, Self::Error>>> {
        let poll = Pin::new(&mut self.body).poll_frame(context);
        self.activity.set_waiting(match self.direction {
            Direction::Request => poll.is_pending(),
            Direction::Response => poll.is_ready(),
        });
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
