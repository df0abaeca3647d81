//! Single-use sign-in links. The session that a link opens has the link's id, so revoking the id revokes both.

use meterbook_schema::format_instant;
use serde::Serialize;
use utoipa::ToSchema;

use crate::credential::{Credential, SESSION_KIND};

/// A newly created link. Only the hash of `token` is stored.
pub struct NewLink {
    pub id: String,
    pub token: String,
    pub expires_at: String,
}

/// A sign-in link that is unused, or whose session is still valid.
#[derive(Debug, Serialize, ToSchema)]
pub struct ActiveLink {
    pub id: String,
    /// Null for all accounts.
    pub account: Option<String>,
    pub created_at: String,
    /// The expiry of the link or, once it is used, of its session.
    pub expires_at: String,
    pub used: bool,
}

impl From<Credential> for ActiveLink {
    fn from(row: Credential) -> Self {
        Self {
            id: row.id,
            account: Some(row.account).filter(|account| !account.is_empty()),
            created_at: format_instant(row.created_ms),
            expires_at: format_instant(row.expires_ms),
            used: row.kind == SESSION_KIND,
        }
    }
}
