//! Routes that create, list and revoke sign-in links.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use meterbook_auth::ActiveLink;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::authorization::{Authenticated, Operator};
use crate::body::JsonBody;
use crate::sign_in_link::SignInLink;
use crate::url_params::{NoQuery, PathId};
use crate::{ApiError, AppState};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct LinkRequest {
    account: String,
    /// The link's lifetime, at most 86,400 seconds. Default: 900.
    expires_in_seconds: Option<u32>,
}

/// Create a sign-in link for a customer
///
/// The link opens a read-only view of one account. This route requires the admin key or a read key for all accounts.
#[utoipa::path(post, path = "/api/v1/sign-in-links", tag = "Access", request_body = LinkRequest,
    responses((status = 201, description = "The link.", body = SignInLink)))]
pub(super) async fn create_link(
    State(app): State<AppState>,
    _: Operator,
    Authenticated(grant): Authenticated,
    _: NoQuery,
    JsonBody(request): JsonBody<LinkRequest>,
) -> Result<(StatusCode, Json<SignInLink>), ApiError> {
    let link = app.create_sign_in_link(&grant, &request.account, request.expires_in_seconds).await?;
    Ok((StatusCode::CREATED, Json(link)))
}

#[derive(Serialize, ToSchema)]
pub(super) struct LinkList {
    data: Vec<ActiveLink>,
}

/// List sign-in links
///
/// Returns the links that are unused or whose session is still valid, newest first. A read key gets only the links that
/// it created.
#[utoipa::path(get, path = "/api/v1/sign-in-links", tag = "Access",
    responses((status = 200, description = "The links, without their URLs.", body = LinkList)))]
pub(super) async fn list_links(
    State(app): State<AppState>,
    _: Operator,
    Authenticated(grant): Authenticated,
    _: NoQuery,
) -> Result<Json<LinkList>, ApiError> {
    Ok(Json(LinkList { data: app.keys.list_links(Some(&grant), None).await? }))
}

/// Revoke a sign-in link
///
/// The session that the link opened also ends. A read key can revoke only the links that it created.
#[utoipa::path(delete, path = "/api/v1/sign-in-links/{id}", tag = "Access",
    params(("id" = String, Path, description = "The link's id.")),
    responses((status = 204, description = "The link is revoked.")))]
pub(super) async fn revoke_link(
    State(app): State<AppState>,
    _: Operator,
    Authenticated(grant): Authenticated,
    _: NoQuery,
    PathId(id): PathId,
) -> Result<StatusCode, ApiError> {
    app.keys.revoke_link(Some(&grant), &id).await?;
    Ok(StatusCode::NO_CONTENT)
}
