//! Single-use links that let a reseller's customer view their own account without an API key.

use std::time::Duration;

use meterbook_storage::ServiceError;
use serde::Serialize;
use utoipa::ToSchema;

const DEFAULT_LIFETIME_SECONDS: u32 = 15 * 60;
const MAX_LIFETIME_SECONDS: u32 = 24 * 3600;

#[derive(Serialize, ToSchema)]
pub struct SignInLink {
    /// Identifies the link for revocation. It is not a secret.
    pub id: String,
    /// The URL signs a user in once. It is consumed by the button on its page, not by a GET request.
    pub url: String,
    pub account: String,
    pub expires_at: String,
    #[serde(skip)]
    pub token: String,
}

/// Validates `expires_in_seconds` and applies its default.
pub(crate) fn resolve_link_lifetime(expires_in_seconds: Option<u32>) -> Result<Duration, ServiceError> {
    let seconds = expires_in_seconds.unwrap_or(DEFAULT_LIFETIME_SECONDS);
    if !(1..=MAX_LIFETIME_SECONDS).contains(&seconds) {
        let expected = format!("a whole number from 1 to {MAX_LIFETIME_SECONDS}");
        return Err(ServiceError::invalid_value("expires_in_seconds", &seconds.to_string(), &expected));
    }
    Ok(Duration::from_secs(seconds.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_lifetime_has_a_default_and_is_at_most_one_day() {
        for (requested, expected) in
            [(None, Some(900)), (Some(0), None), (Some(1), Some(1)), (Some(86_400), Some(86_400)), (Some(86_401), None)]
        {
            assert_eq!(resolve_link_lifetime(requested).ok(), expected.map(Duration::from_secs), "{requested:?}");
        }
    }
}
