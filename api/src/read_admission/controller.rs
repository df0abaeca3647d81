//! The limits on concurrent reads, concurrent exports and unsent response bytes.

use std::time::Duration;

use axum::body::HttpBody;
use axum::http::{StatusCode, header};
use axum::response::Response;
use meterbook_auth::Grant;
use meterbook_storage::{MAX_CONCURRENT_EXPORTS, Workload};

use super::keyed_semaphore::{AcquireError, KeyedSemaphore};
use super::response_body::{CHUNK_BYTES, forward_body};
use crate::ApiError;

const MAX_READS: u32 = 4;
const MAX_READS_PER_CLIENT: u32 = 2;
const MAX_EXPORTS_PER_CLIENT: u32 = 2;
const MAX_UNSENT_BYTES: u32 = 128 << 20;
const MAX_UNSENT_BYTES_PER_CLIENT: u32 = 64 << 20;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a client that accepts no data of a buffered response, or of an export while no export permit is free.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);
/// Equals ClickHouse's `http_send_timeout`.
const EXPORT_WRITE_TIMEOUT: Duration = Duration::from_secs(900);

/// Admits reads and exports within a limit for each client and a limit for all clients.
pub struct ReadAdmission {
    reads: KeyedSemaphore,
    exports: KeyedSemaphore,
    unsent_bytes: KeyedSemaphore,
}

impl Default for ReadAdmission {
    fn default() -> Self {
        Self {
            reads: KeyedSemaphore::new(MAX_READS, MAX_READS_PER_CLIENT),
            exports: KeyedSemaphore::new(MAX_CONCURRENT_EXPORTS, MAX_EXPORTS_PER_CLIENT),
            unsent_bytes: KeyedSemaphore::new(MAX_UNSENT_BYTES, MAX_UNSENT_BYTES_PER_CLIENT),
        }
    }
}

impl ReadAdmission {
    /// Runs `handler` under one read permit, whatever its number of queries. The response then counts as unsent
    /// bytes until the client has received it, so a slow client holds no read permit.
    pub async fn run_read(&self, grant: &Grant, handler: impl Future<Output = Response>) -> Result<Response, ApiError> {
        let client_id = grant.to_client_id();
        let permit = self.reads.acquire(&client_id, 1, QUEUE_TIMEOUT).await;
        let _read_permit = permit.map_err(|error| build_limit_error(error, "concurrent reads"))?;
        let mut response = run_handler(Workload::Read, handler).await;
        let body_bytes = response.body().size_hint().exact().unwrap_or(0);
        if body_bytes <= CHUNK_BYTES as u64 {
            return Ok(response);
        }
        let weight = u32::try_from(body_bytes).unwrap_or(u32::MAX).min(MAX_UNSENT_BYTES_PER_CLIENT);
        let permit = self.unsent_bytes.acquire(&client_id, weight, Duration::ZERO).await;
        let permit = permit.map_err(|error| build_limit_error(error, "responses that are still being downloaded"))?;
        response.headers_mut().insert(header::CONTENT_LENGTH, body_bytes.into());
        Ok(response.map(|body| forward_body(body, permit, |_, idle_time| idle_time >= WRITE_TIMEOUT)))
    }

    /// Runs `handler` under an export permit, which is held until the download ends.
    pub(super) async fn run_export(
        &self,
        grant: &Grant,
        handler: impl Future<Output = Response>,
    ) -> Result<Response, ApiError> {
        let permit = self.exports.acquire(&grant.to_client_id(), 1, QUEUE_TIMEOUT).await;
        let permit = permit.map_err(|error| build_limit_error(error, "concurrent exports"))?;
        let response = run_handler(Workload::Export, handler).await;
        if !response.status().is_success() {
            return Ok(response);
        }
        Ok(response.map(|body| {
            forward_body(body, permit, |permit, idle_time| {
                idle_time >= if permit.is_semaphore_exhausted() { WRITE_TIMEOUT } else { EXPORT_WRITE_TIMEOUT }
            })
        }))
    }
}

/// Decoding and serializing a large result is CPU-bound. `block_in_place` hands the worker's other tasks to another
/// thread meanwhile, so that ingest, holds and lease renewals do not wait for it.
async fn run_handler(workload: Workload, handler: impl Future<Output = Response>) -> Response {
    let mut handler = std::pin::pin!(workload.scope(handler));
    std::future::poll_fn(|context| tokio::task::block_in_place(|| handler.as_mut().poll(context))).await
}

fn build_limit_error(error: AcquireError, resource: &str) -> ApiError {
    match error {
        AcquireError::KeyLimit => ApiError::new(
            StatusCode::TOO_MANY_REQUESTS,
            "too_many_requests",
            format!("this key or account is at its limit of {resource}; retry when one has finished"),
        ),
        AcquireError::TotalLimit => ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "busy",
            format!("the server is at its limit of {resource}; retry shortly"),
        ),
    }
}
