//! Identifies the caller by bearer key or session cookie, and protects cookie sessions from cross-site requests.

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use axum_extra::extract::CookieJar;
use meterbook_auth::{Grant, KeyCheck};

use crate::{ApiError, AppState};

pub const SESSION_COOKIE: &str = "meterbook_session";
const SUSPENDED_KEY_MESSAGE: &str =
    "this key is suspended because the store was restored from a backup; ask the admin to run `meterbook keys resume`";

impl AppState {
    /// Returns the grant of the request's bearer key or, if it has none, of its session cookie.
    pub async fn authenticate(&self, request: &Parts) -> Result<Grant, ApiError> {
        let admin_grant = &self.settings.admin_grant;
        let bearer_key = parse_bearer_key(&request.headers);
        let grant = if let Some(key) = bearer_key {
            match self.keys.authenticate_key(key, admin_grant).await? {
                KeyCheck::Valid(grant) => Some(grant),
                KeyCheck::Suspended => return Err(ApiError::unauthorized(SUSPENDED_KEY_MESSAGE)),
                KeyCheck::Invalid => None,
            }
        } else if let Some(cookie) = CookieJar::from_headers(&request.headers).get(SESSION_COOKIE) {
            if !request.method.is_safe() {
                self.require_same_origin(&request.headers)?;
            }
            self.keys.authenticate_session(cookie.value(), admin_grant).await?
        } else {
            None
        };
        grant.ok_or_else(|| ApiError::unauthorized(describe_invalid_key(bearer_key)))
    }

    /// Prevents cross-site request forgery: a browser sends the session cookie whichever site made the request.
    pub fn require_same_origin(&self, headers: &HeaderMap) -> Result<(), ApiError> {
        if is_same_origin(headers, &self.settings.public_url.origin()) {
            return Ok(());
        }
        Err(ApiError::forbidden("this request came from another site"))
    }
}

/// Ignores any other authorization scheme, since a reverse proxy may use one for its own authentication.
fn parse_bearer_key(headers: &HeaderMap) -> Option<&str> {
    let (scheme, key) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| key.trim())
}

fn describe_invalid_key(bearer_key: Option<&str>) -> &'static str {
    match bearer_key {
        None | Some("") => "send a key as `Authorization: Bearer KEY`",
        Some(key) if key.starts_with("key_") => {
            "this is a key's id; send the secret that was shown when it was created"
        }
        Some(_) => "this key is mistyped, revoked or from another store; ask the admin for a new one",
    }
}

fn is_same_origin(headers: &HeaderMap, public_origin: &str) -> bool {
    let get_header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (get_header("sec-fetch-site"), get_header("origin")) {
        (Some(fetch_site), _) => fetch_site == "same-origin",
        (None, Some(origin)) => {
            origin == public_origin || origin.split_once("://").map(|(_, host)| host) == get_header("host")
        }
        // Every browser sends at least one of these headers with a form, so this client is not a browser.
        (None, None) => true,
    }
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    fn build_headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
        pairs.iter().map(|&(name, value)| (HeaderName::from_static(name), value.parse().unwrap())).collect()
    }

    #[test]
    fn parse_bearer_key_accepts_only_the_bearer_scheme() {
        for (value, expected) in
            [("Bearer abc", Some("abc")), ("bearer  abc ", Some("abc")), ("Basic abc", None), ("abc", None)]
        {
            assert_eq!(parse_bearer_key(&build_headers(&[("authorization", value)])), expected, "{value}");
        }
    }

    #[test]
    fn is_same_origin_prefers_fetch_metadata_to_the_origin_header() {
        for (pairs, expected) in [
            (vec![], true),
            (vec![("sec-fetch-site", "same-origin"), ("origin", "https://other.example")], true),
            (vec![("sec-fetch-site", "same-site"), ("origin", "https://billing.example")], false),
            (vec![("origin", "https://billing.example"), ("host", "localhost:8080")], true),
            (vec![("origin", "http://localhost:8080"), ("host", "localhost:8080")], true),
            (vec![("origin", "https://other.example"), ("host", "localhost:8080")], false),
            (vec![("origin", "null"), ("host", "localhost:8080")], false),
        ] {
            assert_eq!(is_same_origin(&build_headers(&pairs), "https://billing.example"), expected, "{pairs:?}");
        }
    }
}
