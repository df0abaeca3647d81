//! The permissions of an authenticated caller: a role and an account scope.

use meterbook_storage::{ServiceError, validate_name};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::scope::Scope;
use crate::secret::hash_secret;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Admin,
    Ingest,
    Read,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Ingest => "ingest",
            Self::Read => "read",
        }
    }
}

/// The permissions that a key, session or sign-in link confers.
#[derive(Clone, Debug)]
pub struct Grant {
    pub role: Role,
    pub scope: Scope,
    /// The hash of the key that this is, or derives from.
    pub(crate) key_hash: String,
}

impl Grant {
    pub fn for_admin_key(admin_key: &str) -> Self {
        Self { role: Role::Admin, scope: Scope::AllAccounts, key_hash: hash_secret(admin_key) }
    }

    /// Identifies the key that this grant is, or derives from.
    pub fn key_hash(&self) -> &str {
        &self.key_hash
    }

    /// Returns a read-only grant for `account`, which is valid only while this grant's key is.
    pub fn restrict_to_account(&self, account: &str) -> Result<Self, ServiceError> {
        validate_name("account", account, 1)?;
        self.scope.require_account(account)?;
        Ok(Self { role: Role::Read, scope: Scope::Account(account.to_owned()), key_hash: self.key_hash.clone() })
    }

    /// The identity that read limits apply to: the account of a customer's key, link or session, and otherwise the
    /// key that the grant derives from.
    pub fn to_client_id(&self) -> String {
        self.scope.account().map_or_else(|| format!("key:{}", self.key_hash), |account| format!("account:{account}"))
    }

    /// Returns a secret with 192 random bits, prefixed with its `kind`.
    pub fn generate_secret(kind: &str) -> String {
        format!("mb_{kind}_{}", hex::encode(rand::random::<[u8; 24]>()))
    }
}
