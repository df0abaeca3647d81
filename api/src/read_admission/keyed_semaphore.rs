//! A semaphore with a limit for each key and a total limit.
//!
//! A caller joins the shared FIFO queue only once it holds permits of its key. However long one key's backlog is,
//! another key therefore waits behind at most `key_limit` of its permits.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum AcquireError {
    KeyLimit,
    TotalLimit,
}

pub(super) struct KeyedSemaphore {
    total: Arc<Semaphore>,
    key_limit: u32,
    /// A key's semaphore lives as long as it has a holder or a waiter.
    by_key: Mutex<HashMap<String, Weak<Semaphore>>>,
}

pub(super) struct KeyedPermit {
    total: OwnedSemaphorePermit,
    _key: OwnedSemaphorePermit,
}

impl KeyedPermit {
    pub fn is_semaphore_exhausted(&self) -> bool {
        self.total.semaphore().available_permits() == 0
    }
}

impl KeyedSemaphore {
    pub fn new(total_limit: u32, key_limit: u32) -> Self {
        Self { total: Arc::new(Semaphore::new(total_limit as usize)), key_limit, by_key: Mutex::default() }
    }

    pub async fn acquire(&self, key: &str, count: u32, timeout: Duration) -> Result<KeyedPermit, AcquireError> {
        let deadline = Instant::now() + timeout;
        let acquire = |semaphore: Arc<Semaphore>| async move {
            timeout_at(deadline, semaphore.acquire_many_owned(count)).await.ok()?.ok()
        };
        let key_permit = acquire(self.get_key_semaphore(key)).await.ok_or(AcquireError::KeyLimit)?;
        let total_permit = acquire(Arc::clone(&self.total)).await.ok_or(AcquireError::TotalLimit)?;
        Ok(KeyedPermit { total: total_permit, _key: key_permit })
    }

    fn get_key_semaphore(&self, key: &str) -> Arc<Semaphore> {
        let mut by_key = self.by_key.lock();
        by_key.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            by_key.retain(|_, semaphore| semaphore.strong_count() > 0);
            let semaphore = Arc::new(Semaphore::new(self.key_limit as usize));
            by_key.insert(key.to_owned(), Arc::downgrade(&semaphore));
            semaphore
        })
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn acquire_names_the_exceeded_limit_and_succeeds_after_a_release() {
        let semaphore = KeyedSemaphore::new(3, 2);
        let first = semaphore.acquire("a", 2, Duration::ZERO).await.unwrap();
        assert_eq!(semaphore.acquire("a", 1, Duration::ZERO).await.err(), Some(AcquireError::KeyLimit));
        let second = semaphore.acquire("b", 1, Duration::ZERO).await.unwrap();
        assert!(second.is_semaphore_exhausted());
        assert_eq!(semaphore.acquire("c", 1, Duration::ZERO).await.err(), Some(AcquireError::TotalLimit));
        drop(first);
        assert!(semaphore.acquire("c", 2, Duration::ZERO).await.is_ok());
        assert!(!semaphore.by_key.lock().contains_key("a"));
    }

    #[tokio::test]
    async fn acquire_serves_another_key_before_the_backlog_of_a_busy_key() {
        let (semaphore, timeout) = (KeyedSemaphore::new(1, 1), Duration::from_secs(60));
        let running = semaphore.acquire("busy", 1, timeout).await.unwrap();
        let mut backlog = Box::pin(semaphore.acquire("busy", 1, timeout));
        let mut other = Box::pin(semaphore.acquire("other", 1, timeout));
        assert!((&mut backlog).now_or_never().is_none() && (&mut other).now_or_never().is_none());
        drop(running);
        assert!((&mut backlog).now_or_never().is_none());
        assert!(other.await.is_ok());
        assert!(backlog.await.is_ok());
    }
}
