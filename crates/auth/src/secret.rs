//! Hashing of secrets for storage and lookup.

use sha2::{Digest, Sha256};

/// Secrets are long and random, so a fast hash without salt is enough.
pub(crate) fn hash_secret(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
