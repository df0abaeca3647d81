//! `Set-Cookie` headers for the cookies that hold a secret.

use std::time::Duration;

use axum::http::{HeaderName, header};
use meterbook_api::AppState;

use crate::FrameAncestors;

pub(crate) struct SecretCookie {
    pub name: &'static str,
    /// The cookie's `Path`, relative to the base path. Empty for all routes.
    pub route: &'static str,
}

impl SecretCookie {
    pub fn set_value(
        &self,
        app: &AppState,
        ancestors: &FrameAncestors,
        value: &str,
        lifetime: Duration,
    ) -> [(HeaderName, String); 1] {
        let url = &app.settings.public_url;
        let attributes = match (url.is_https(), ancestors.allows_any()) {
            // Cross-site frames send only `SameSite=None` cookies. The same-origin check still prevents CSRF.
            (true, true) => "SameSite=None; Secure; Partitioned",
            (true, false) => "SameSite=Lax; Secure",
            (false, _) => "SameSite=Lax",
        };
        let path = format!("{}{}", url.base_path(), self.route);
        let (name, path, seconds) = (self.name, if path.is_empty() { "/" } else { path.as_str() }, lifetime.as_secs());
        [(header::SET_COOKIE, format!("{name}={value}; Path={path}; Max-Age={seconds}; HttpOnly; {attributes}"))]
    }

    pub fn clear_value(&self, app: &AppState, ancestors: &FrameAncestors) -> [(HeaderName, String); 1] {
        self.set_value(app, ancestors, "", Duration::ZERO)
    }
}
