//! Recently read rows of `keys`, so that authenticating an HTTP request rarely costs a query.

use std::time::{Duration, Instant};

use moka::Expiry;
use moka::sync::Cache;

use crate::credential::Credential;

/// How long another process may continue to accept a revoked key.
const TIME_TO_LIVE: Duration = Duration::from_secs(2);

/// A row and the start time of the query that read it.
type Entry = (Credential, Instant);

/// Keyed by the hash of the secret. Unknown hashes are not cached, so a new key works immediately.
pub(crate) struct CredentialCache(Cache<String, Entry>);

impl Default for CredentialCache {
    fn default() -> Self {
        Self(Cache::builder().expire_after(QueryStartExpiry).build())
    }
}

impl CredentialCache {
    pub fn get(&self, hash: &str) -> Option<Credential> {
        self.0.get(hash).map(|(row, _)| row)
    }

    pub fn insert(&self, row: Credential, queried_at: Instant) {
        self.0.insert(row.hash.clone(), (row, queried_at));
    }

    pub fn invalidate(&self, hash: &str) {
        self.0.invalidate(hash);
    }
}

/// Counts [`TIME_TO_LIVE`] from the start of the query, so a slow query does not delay a revocation.
struct QueryStartExpiry;

impl Expiry<String, Entry> for QueryStartExpiry {
    fn expire_after_create(&self, _: &String, (_, queried_at): &Entry, _: Instant) -> Option<Duration> {
        Some(TIME_TO_LIVE.saturating_sub(queried_at.elapsed()))
    }

    fn expire_after_update(&self, hash: &String, entry: &Entry, now: Instant, _: Option<Duration>) -> Option<Duration> {
        self.expire_after_create(hash, entry, now)
    }
}
