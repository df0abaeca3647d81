//! Signing in with a key or a single-use link, and signing out. The cookie holds a session's secret, never a key.

use askama::Template;
use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use axum_extra::extract::CookieJar;
use meterbook_api::{AppState, SESSION_COOKIE};
use meterbook_auth::{Grant, KeyCheck, NewSession, Role};

use crate::FrameAncestors;
use crate::context::{RequestInfo, parse_form_fields};
use crate::cookie::SecretCookie;
use crate::error::{PageResult, render_page};
use crate::layout::Layout;

const COOKIE: SecretCookie = SecretCookie { name: SESSION_COOKIE, route: "" };

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    layout: Layout,
    token: Option<&'a str>,
    /// Identifies this rendering of the form, so that submitting it twice returns the same session.
    nonce: String,
    next: &'a str,
    error_message: Option<&'static str>,
    is_framed: bool,
}

/// Mail scanners and chat previews fetch links, so only submitting this page's form redeems the token.
pub(super) async fn show_page(
    Extension(RequestInfo { current_url, layout, .. }): Extension<RequestInfo>,
    headers: HeaderMap,
) -> PageResult {
    let is_framed = headers.get("sec-fetch-dest").is_some_and(|destination| destination == "iframe");
    render_page(&SignInPage {
        layout,
        token: current_url.get_param("token"),
        nonce: generate_nonce(),
        next: current_url.get_param("next").unwrap_or_default(),
        error_message: None,
        is_framed,
    })
}

pub(super) async fn sign_in(
    State(app): State<AppState>,
    Extension(RequestInfo { layout, .. }): Extension<RequestInfo>,
    Extension(ancestors): Extension<FrameAncestors>,
    body: Bytes,
) -> PageResult {
    let (mut fields, admin_grant) = (parse_form_fields(&body), &app.settings.admin_grant);
    let (token, next) = (fields.take_string("token")?, fields.take_string("next")?.unwrap_or_default());
    let result = match &token {
        Some(token) => {
            let nonce = fields.take_string("nonce")?.unwrap_or_else(generate_nonce);
            let session = app.keys.redeem_link(token, &nonce, admin_grant).await?;
            session
                .ok_or("This link has expired, or has been used or revoked. Ask for a new one, or sign in with a key.")
        }
        None => match app.keys.authenticate_key(&fields.take_string("key")?.unwrap_or_default(), admin_grant).await? {
            KeyCheck::Invalid => Err("That key is not valid. It may have been revoked."),
            KeyCheck::Suspended => {
                Err("That key is suspended because the store was restored from a backup. Ask the admin to resume it.")
            }
            KeyCheck::Valid(grant) if grant.role == Role::Ingest => {
                Err("An ingest key cannot read. Use a read key or the admin key.")
            }
            KeyCheck::Valid(grant) => Ok(app.keys.create_session(&grant).await?),
        },
    };
    match result {
        Ok(NewSession { secret, lifetime }) => {
            let target =
                if is_local_url(&next, &layout.base_path) { next } else { format!("{}/usage", layout.base_path) };
            Ok((COOKIE.set_value(&app, &ancestors, &secret, lifetime), Redirect::to(&target)).into_response())
        }
        // A rejected form changes nothing, so it is safe to reload.
        Err(error_message) => {
            let page = SignInPage {
                layout,
                token: None,
                nonce: String::new(),
                next: &next,
                error_message: Some(error_message),
                is_framed: false,
            };
            Ok((StatusCode::UNAUTHORIZED, render_page(&page)?).into_response())
        }
    }
}

pub(super) async fn sign_out(
    State(app): State<AppState>,
    Extension(ancestors): Extension<FrameAncestors>,
    cookies: CookieJar,
) -> PageResult {
    if let Some(session) = cookies.get(SESSION_COOKIE) {
        app.keys.end_session(session.value()).await;
    }
    let sign_in = format!("{}/sign-in", app.settings.public_url.base_path());
    Ok((COOKIE.clear_value(&app, &ancestors), Redirect::to(&sign_in)).into_response())
}

/// Browsers read `//host` and `/\host` as another site, so a letter must follow the slash.
fn is_local_url(url: &str, base_path: &str) -> bool {
    let route = url.strip_prefix(base_path).and_then(|rest| rest.strip_prefix('/')).unwrap_or_default();
    route.starts_with(|first: char| first.is_ascii_lowercase()) && route.bytes().all(|byte| byte.is_ascii_graphic())
}

fn generate_nonce() -> String {
    Grant::generate_secret("nonce")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn is_local_url_rejects_urls_outside_base_path() {
        for (url, base_path, expected) in [
            ("/usage?tz=UTC", "", true),
            ("/app/usage", "/app", true),
            ("/usage", "/app", false),
            ("//example.com", "", false),
            ("/\\example.com", "", false),
        ] {
            assert_eq!(is_local_url(url, base_path), expected, "{url}");
        }
    }
}
