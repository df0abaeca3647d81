//! The results of creating, listing and authenticating API keys.

use meterbook_schema::format_instant;
use serde::Serialize;
use utoipa::ToSchema;

use crate::credential::Credential;
use crate::grant::{Grant, Role};

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiKey {
    pub id: String,
    pub name: String,
    pub role: Role,
    /// Null for all accounts.
    pub account: Option<String>,
    pub created_at: String,
    pub revoked_at: Option<String>,
    /// True from a restore until the admin resumes or revokes the key. A suspended key is refused.
    pub suspended: bool,
}

/// The result of authenticating with a key's secret.
#[derive(Debug)]
pub enum KeyCheck {
    Valid(Grant),
    Suspended,
    /// Unknown or revoked.
    Invalid,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CreatedKey {
    #[serde(flatten)]
    pub details: ApiKey,
    /// The secret. It is returned only once.
    pub key: String,
}

impl From<Credential> for ApiKey {
    fn from(row: Credential) -> Self {
        Self {
            role: row.role(),
            id: row.id,
            name: row.name,
            account: Some(row.account).filter(|account| !account.is_empty()),
            created_at: format_instant(row.created_ms),
            revoked_at: (row.revoked_ms != 0).then(|| format_instant(row.revoked_ms)),
            suspended: row.suspended,
        }
    }
}
