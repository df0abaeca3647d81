//! The row type of the table `keys`, which stores API keys, sessions and sign-in links by the hash of their secret.

use std::time::Duration;

use clickhouse::Row;
use meterbook_schema::get_now_ms;
use serde::{Deserialize, Serialize};

use crate::grant::{Grant, Role};
use crate::scope::Scope;
use crate::secret::hash_secret;

// Values of the `kind` column.
pub(crate) const KEY_KIND: &str = "key";
pub(crate) const SESSION_KIND: &str = "session";
pub(crate) const LINK_KIND: &str = "link";

/// An API key, a session or a sign-in link. An empty string or zero means absent.
#[derive(Clone, Row, Serialize, Deserialize)]
pub(crate) struct Credential {
    pub id: String,
    pub hash: String,
    pub kind: String,
    /// The hash of the key that a session or link derives from.
    pub parent: String,
    pub name: String,
    role: String,
    pub account: String,
    pub created_ms: i64,
    pub expires_ms: i64,
    pub revoked_ms: i64,
    pub suspended: bool,
}

impl Credential {
    pub fn new(kind: &str, secret: &str, grant: &Grant, lifetime: Option<Duration>) -> Self {
        let created_ms = get_now_ms();
        Self {
            id: format!("{kind}_{}", hex::encode(rand::random::<[u8; 6]>())),
            hash: hash_secret(secret),
            kind: kind.into(),
            parent: grant.key_hash.clone(),
            name: String::new(),
            role: grant.role.as_str().into(),
            account: grant.scope.account().unwrap_or_default().into(),
            created_ms,
            expires_ms: lifetime.map_or(0, |lifetime| created_ms + lifetime.as_millis() as i64),
            revoked_ms: 0,
            suspended: false,
        }
    }

    /// Keeps the time of an earlier revocation.
    pub fn into_revoked(self) -> Self {
        Self { revoked_ms: if self.revoked_ms == 0 { get_now_ms() } else { self.revoked_ms }, suspended: false, ..self }
    }

    pub fn role(&self) -> Role {
        [Role::Admin, Role::Ingest].into_iter().find(|role| role.as_str() == self.role).unwrap_or(Role::Read)
    }

    pub fn is_valid(&self) -> bool {
        self.revoked_ms == 0 && !self.suspended && (self.expires_ms == 0 || get_now_ms() < self.expires_ms)
    }

    pub fn to_grant(&self) -> Grant {
        let scope = if self.account.is_empty() { Scope::AllAccounts } else { Scope::Account(self.account.clone()) };
        Grant {
            role: self.role(),
            scope,
            key_hash: if self.kind == KEY_KIND { &self.hash } else { &self.parent }.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_credential(kind: &str) -> Credential {
        let grant = Grant::for_admin_key("admin").restrict_to_account("acme").unwrap();
        Credential::new(kind, "secret", &grant, None)
    }

    #[test]
    fn to_grant_identifies_a_key_by_its_own_hash_and_others_by_their_parent() {
        for (kind, key_secret) in [(KEY_KIND, "secret"), (SESSION_KIND, "admin"), (LINK_KIND, "admin")] {
            let grant = create_credential(kind).to_grant();
            assert_eq!(grant.key_hash, hash_secret(key_secret), "{kind}");
            assert_eq!((grant.role, grant.scope.account()), (Role::Read, Some("acme")));
        }
    }

    #[test]
    fn is_valid_rejects_revoked_suspended_and_expired_credentials() {
        for (revoked_ms, suspended, expires_ms, expected) in [
            (0, false, 0, true),
            (0, false, i64::MAX, true),
            (1, false, 0, false),
            (0, true, 0, false),
            (0, false, 1, false),
        ] {
            let credential = Credential { revoked_ms, suspended, expires_ms, ..create_credential(KEY_KIND) };
            assert_eq!(credential.is_valid(), expected, "{revoked_ms} {suspended} {expires_ms}");
        }
    }
}
