//! Graceful shutdown on SIGINT and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Returns a token that the first signal cancels. A second signal exits the process immediately.
pub fn create_shutdown_token() -> std::io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let shutdown_token = CancellationToken::new();
    let signal_token = shutdown_token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if signal_token.is_cancelled() {
                std::process::exit(130);
            }
            tracing::info!("stopping");
            signal_token.cancel();
        }
    });
    Ok(shutdown_token)
}
