//! Forwards a response body from a task of its own. The HTTP server stops polling a body when the socket is full, so
//! only a separate task can free the body's memory, query and permit when the client stops reading.

use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::keyed_semaphore::KeyedPermit;

pub(super) const CHUNK_BYTES: usize = 64 << 10;
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Decides from the time for which the client has accepted no data whether to abort the response.
type TimeoutPredicate = fn(&KeyedPermit, Duration) -> bool;

/// Holds `permit` until `body` has been sent, has failed or has timed out, or the client has disconnected.
pub(super) fn forward_body(body: Body, permit: KeyedPermit, is_timed_out: TimeoutPredicate) -> Body {
    let (sender, receiver) = mpsc::channel(4);
    tokio::spawn(async move {
        tokio::select! {
            _ = send_chunks(body, &sender, &permit, is_timed_out) => {}
            () = sender.closed() => {}
        }
    });
    // A channel that closes without the end marker breaks the connection, so a truncated body never looks complete.
    Body::from_stream(stream::try_unfold(receiver, |mut receiver| async move {
        let message: Option<Option<Bytes>> = receiver.recv().await;
        let chunk = message.ok_or_else(|| std::io::Error::other("the response was aborted"))?;
        Ok::<_, std::io::Error>(chunk.map(|chunk| (chunk, receiver)))
    }))
}

/// Sends the chunks of `body`, then `None` as the end marker. Returns `None` if it stopped early.
async fn send_chunks(
    body: Body,
    sender: &mpsc::Sender<Option<Bytes>>,
    permit: &KeyedPermit,
    is_timed_out: TimeoutPredicate,
) -> Option<()> {
    let reserve_capacity = || async move {
        let idle_since = Instant::now();
        while !is_timed_out(permit, idle_since.elapsed()) {
            if let Ok(capacity) = tokio::time::timeout(IDLE_CHECK_INTERVAL, sender.reserve()).await {
                return capacity.ok();
            }
        }
        tracing::warn!(idle_seconds = idle_since.elapsed().as_secs(), "aborted a response that was not being read");
        None
    };
    let mut frames = body.into_data_stream();
    while let Some(frame) = frames.next().await {
        let frame = frame.ok()?;
        for chunk in frame.chunks(CHUNK_BYTES) {
            // A slice would keep the whole frame allocated for as long as the connection buffers it.
            reserve_capacity().await?.send(Some(Bytes::copy_from_slice(chunk)));
        }
    }
    reserve_capacity().await?.send(None);
    Some(())
}

#[cfg(test)]
mod tests {
    use super::super::keyed_semaphore::KeyedSemaphore;
    use super::*;

    #[tokio::test]
    async fn forward_body_releases_the_permit_and_fails_when_the_client_is_idle() {
        let semaphore = KeyedSemaphore::new(1, 1);
        let permit = semaphore.acquire("a", 1, Duration::ZERO).await.unwrap();
        let body = forward_body(vec![0; 16 * CHUNK_BYTES].into(), permit, |_, idle| idle >= IDLE_CHECK_INTERVAL);
        assert!(semaphore.acquire("a", 1, Duration::from_secs(60)).await.is_ok());
        assert!(axum::body::to_bytes(body, usize::MAX).await.is_err());
    }

    #[tokio::test]
    async fn forward_body_propagates_a_failure_of_its_source() {
        let permit = KeyedSemaphore::new(1, 1).acquire("a", 1, Duration::ZERO).await.unwrap();
        let source = Body::from_stream(stream::iter([Ok("row"), Err(std::io::Error::other("query failed"))]));
        assert!(axum::body::to_bytes(forward_body(source, permit, |_, _| false), usize::MAX).await.is_err());
    }
}
