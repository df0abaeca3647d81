//! Routes that create, list, revoke and resume API keys.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use meterbook_auth::{ApiKey, CreatedKey, Role, Scope};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::authorization::Admin;
use crate::body::JsonBody;
use crate::url_params::{NoQuery, PathId};
use crate::{ApiError, AppState};

/// Specify either `account` or `all_accounts`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct KeyRequest {
    role: Role,
    name: Option<String>,
    account: Option<String>,
    all_accounts: Option<bool>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct KeyList {
    data: Vec<ApiKey>,
}

/// List keys
#[utoipa::path(get, path = "/api/v1/keys", tag = "Access",
    responses((status = 200, description = "Every key, without its secret.", body = KeyList)))]
pub(super) async fn list_keys(State(app): State<AppState>, _: Admin, _: NoQuery) -> Result<Json<KeyList>, ApiError> {
    Ok(Json(KeyList { data: app.keys.list_keys().await? }))
}

/// Create a key
#[utoipa::path(post, path = "/api/v1/keys", tag = "Access", request_body = KeyRequest,
    responses((status = 201, description = "The key, with its secret.", body = CreatedKey)))]
pub(super) async fn create_key(
    State(app): State<AppState>,
    _: Admin,
    _: NoQuery,
    JsonBody(request): JsonBody<KeyRequest>,
) -> Result<(StatusCode, Json<CreatedKey>), ApiError> {
    let scope = match (request.account, request.all_accounts == Some(true)) {
        (Some(account), false) => Scope::Account(account),
        (None, true) => Scope::AllAccounts,
        _ => return Err(ApiError::invalid_request("specify either `account` or `\"all_accounts\": true`")),
    };
    let key = app.keys.create_key(&request.name.unwrap_or_default(), request.role, scope).await?;
    Ok((StatusCode::CREATED, Json(key)))
}

/// Revoke a key
///
/// The key's browser sessions also end. Other instances stop accepting the key within two seconds.
#[utoipa::path(delete, path = "/api/v1/keys/{id}", tag = "Access", params(("id" = String, Path, description = "The key's id.")),
    responses((status = 200, description = "The revoked key.", body = ApiKey)))]
pub(super) async fn revoke_key(
    State(app): State<AppState>,
    _: Admin,
    _: NoQuery,
    PathId(id): PathId,
) -> Result<Json<ApiKey>, ApiError> {
    Ok(Json(app.keys.revoke_key(&id).await?))
}

/// Resume suspended keys
///
/// A restore suspends every key. Revoke those that must not work again, then resume the rest.
#[utoipa::path(post, path = "/api/v1/keys/resume", tag = "Access",
    responses((status = 200, description = "The keys that were resumed.", body = KeyList)))]
pub(super) async fn resume_keys(State(app): State<AppState>, _: Admin, _: NoQuery) -> Result<Json<KeyList>, ApiError> {
    Ok(Json(KeyList { data: app.keys.resume_keys().await? }))
}
