//! Polling with a timeout.

use std::time::{Duration, Instant};

/// Calls `probe` until it returns `Some`, and returns the value. Panics after two minutes.
pub fn poll_until<T>(description: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(120), "timed out waiting for {description}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Calls `condition` until it returns `true`. Panics after two minutes.
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    poll_until(description, || condition().then_some(()));
}
