//! Managing keys and sign-in links. Every form that changes something redirects to the list.
//!
//! A new secret is passed across that redirect in a cookie, which the list page clears. It is never stored or put in a
//! URL, and any instance can serve the page.

use std::time::Duration;

use askama::Template;
use axum::Extension;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum_extra::extract::CookieJar;
use jiff::Timestamp;
use meterbook_api::{ApiError, AppState};
use meterbook_auth::{ActiveLink, ApiKey, KeyCheck, Role, Scope};
use meterbook_query::QueryParams;

use crate::context::{PageContext, parse_form_fields};
use crate::cookie::SecretCookie;
use crate::error::{PageError, PageResult, render_page};
use crate::layout::Layout;
use crate::{FrameAncestors, format};

/// The admin sends this link manually, so its lifetime is longer than the API's default.
const LINK_TTL_SECONDS: u32 = 24 * 3600;
const MAX_LISTED_LINKS: usize = 100;
const NEW_SECRET_COOKIE: SecretCookie = SecretCookie { name: "meterbook_new_secret", route: "/keys" };
const NEW_SECRET_LIFETIME: Duration = Duration::from_secs(60);

#[derive(Template)]
#[template(path = "keys.html")]
struct KeysPage {
    layout: Layout,
    /// Each with its formatted creation date.
    keys: Vec<(ApiKey, String)>,
    has_suspended_keys: bool,
    /// Each with its formatted expiry.
    links: Vec<(ActiveLink, String)>,
    has_more_links: bool,
    secret: Option<NewSecret>,
    error_message: Option<String>,
    /// The fields of a rejected form, used to fill it in again.
    submitted_fields: QueryParams,
}

struct NewSecret {
    description: String,
    text: String,
}

impl KeysPage {
    fn get_submitted_value(&self, field: &str) -> &str {
        self.submitted_fields.pairs().iter().find(|(name, _)| name == field).map_or("", |(_, value)| value)
    }
}

pub(super) async fn show_page(
    mut context: PageContext,
    Extension(ancestors): Extension<FrameAncestors>,
    cookies: CookieJar,
) -> PageResult {
    context.require_admin()?;
    context.reject_unknown_params()?;
    let Some(cookie) = cookies.get(NEW_SECRET_COOKIE.name) else { return render_page(&load_page(context).await?) };
    let secret = describe_secret(&context.app, cookie.value()).await?;
    let header = NEW_SECRET_COOKIE.clear_value(&context.app, &ancestors);
    Ok((header, render_page(&KeysPage { secret, ..load_page(context).await? })?).into_response())
}

/// Returns `None` unless `secret` is a valid key or an unused link.
async fn describe_secret(app: &AppState, secret: &str) -> Result<Option<NewSecret>, PageError> {
    if let KeyCheck::Valid(_) = app.keys.authenticate_key(secret, &app.settings.admin_grant).await? {
        let description = "Here is the new key. Copy it now: it is not shown again.".into();
        return Ok(Some(NewSecret { description, text: secret.into() }));
    }
    Ok(app.keys.check_link(secret, &app.settings.admin_grant).await?.map(|grant| NewSecret {
        description: format!(
            "Here is a link for {}. It signs in once, within 24 hours.",
            grant.scope.account().unwrap_or("all accounts")
        ),
        text: app.format_link_url(secret),
    }))
}

pub(super) async fn create_key(
    context: PageContext,
    Extension(ancestors): Extension<FrameAncestors>,
    body: Bytes,
) -> PageResult {
    context.require_admin()?;
    let mut fields = parse_form_fields(&body);
    let result = async {
        let role = fields.take_choice("role", &[("read", Role::Read), ("ingest", Role::Ingest)])?.unwrap_or(Role::Read);
        let scope = match (fields.take_string("account")?, fields.take_string("all_accounts")?) {
            (Some(account), None) => Scope::Account(account),
            (None, Some(_)) => Scope::AllAccounts,
            _ => return Err(ApiError::invalid_request("either name an account, or tick “All accounts”")),
        };
        let key = context.app.keys.create_key(&fields.take_string("name")?.unwrap_or_default(), role, scope).await?;
        Ok(key.key)
    };
    let result = result.await;
    respond_with_secret(context, &ancestors, result, &body).await
}

pub(super) async fn create_link(
    context: PageContext,
    Extension(ancestors): Extension<FrameAncestors>,
    body: Bytes,
) -> PageResult {
    context.require_admin()?;
    let account = parse_form_fields(&body).take_string("customer")?.unwrap_or_default();
    let result =
        context.app.create_sign_in_link(&context.grant, &account, Some(LINK_TTL_SECONDS)).await.map(|link| link.token);
    respond_with_secret(context, &ancestors, result, &body).await
}

pub(super) async fn revoke_key(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    context.app.keys.revoke_key(&parse_form_fields(&body).take_string("id")?.unwrap_or_default()).await?;
    Err(PageError::Redirect(context.build_link("/keys")))
}

pub(super) async fn resume_keys(context: PageContext) -> PageResult {
    context.require_admin()?;
    context.app.keys.resume_keys().await?;
    Err(PageError::Redirect(context.build_link("/keys")))
}

pub(super) async fn revoke_link(context: PageContext, body: Bytes) -> PageResult {
    context.require_admin()?;
    context
        .app
        .keys
        .revoke_link(Some(&context.grant), &parse_form_fields(&body).take_string("link")?.unwrap_or_default())
        .await?;
    Err(PageError::Redirect(context.build_link("/keys")))
}

async fn respond_with_secret(
    context: PageContext,
    ancestors: &FrameAncestors,
    result: Result<String, ApiError>,
    body: &[u8],
) -> PageResult {
    match result {
        Ok(secret) => {
            let header = NEW_SECRET_COOKIE.set_value(&context.app, ancestors, &secret, NEW_SECRET_LIFETIME);
            Ok((header, PageError::Redirect(context.build_link("/keys"))).into_response())
        }
        // A rejected form changes nothing, so it is safe to reload.
        Err(error) if error.status == StatusCode::BAD_REQUEST => {
            let page = KeysPage {
                error_message: Some(error.message),
                submitted_fields: parse_form_fields(body),
                ..load_page(context).await?
            };
            Ok((error.status, render_page(&page)?).into_response())
        }
        Err(error) => Err(error.into()),
    }
}

async fn load_page(context: PageContext) -> Result<KeysPage, PageError> {
    let mut keys = context.app.keys.list_keys().await?;
    keys.reverse();
    keys.sort_by_key(|key| key.revoked_at.is_some());
    let mut links = context.app.keys.list_links(Some(&context.grant), Some(MAX_LISTED_LINKS + 1)).await?;
    let has_more_links = links.len() > MAX_LISTED_LINKS;
    links.truncate(MAX_LISTED_LINKS);
    let format_instant = |instant: &str, pattern: &'static str| {
        let timestamp_ms = instant.parse().map(Timestamp::as_millisecond).unwrap_or_default();
        format::format_time(timestamp_ms, &context.app.settings.timezone, pattern)
    };
    let has_suspended_keys = keys.iter().any(|key| key.suspended);
    let keys = keys.into_iter().map(|key| {
        let created = format_instant(&key.created_at, "%-d %b %Y");
        (key, created)
    });
    let links = links.into_iter().map(|link| {
        let expiry = format_instant(&link.expires_at, "%-d %b, %H:%M %Z");
        (link, expiry)
    });
    Ok(KeysPage {
        keys: keys.collect(),
        has_suspended_keys,
        links: links.collect(),
        has_more_links,
        layout: context.layout,
        secret: None,
        error_message: None,
        submitted_fields: QueryParams::default(),
    })
}
