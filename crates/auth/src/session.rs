//! Browser sessions. Each is derived from a key, and is valid only while that key is.

use std::time::Duration;

use crate::grant::Grant;

const SESSION_LIFETIME: Duration = Duration::from_hours(14 * 24);
/// Shorter than other sessions, so that the reseller regularly decides whether a customer still has access.
const CUSTOMER_LINK_SESSION_LIFETIME: Duration = Duration::from_hours(12);

/// The value and `Max-Age` of a session cookie.
pub struct NewSession {
    pub secret: String,
    pub lifetime: Duration,
}

impl NewSession {
    pub(crate) fn new(secret: String) -> Self {
        Self { secret, lifetime: SESSION_LIFETIME }
    }

    /// The session that a sign-in link with `grant` opens.
    pub(crate) fn for_link(secret: String, grant: &Grant) -> Self {
        let lifetime = if grant.scope.is_customer() { CUSTOMER_LINK_SESSION_LIFETIME } else { SESSION_LIFETIME };
        Self { secret, lifetime }
    }
}
