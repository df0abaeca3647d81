//! Extractors that authorize a request. A handler declares the role that it requires by the extractor that it takes.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use meterbook_auth::{Grant, Role, Scope};
use meterbook_ingest::Sender;

use crate::url_params::Query;
use crate::{ApiError, AppState};

/// Requires a valid key of any role.
pub(crate) struct Authenticated(pub Grant);
/// Requires a read key or the admin key.
pub(crate) struct Reader(pub Scope);
/// Like [`Reader`], with the scope restricted by the query parameter `account`. Refuses every other parameter.
pub(crate) struct AccountReader(pub Scope);
/// Requires a read key for all accounts, or the admin key.
pub(crate) struct Operator;
/// Requires an ingest key or the admin key.
pub(crate) struct Ingester(pub Scope);
/// Requires the admin key.
pub(crate) struct Admin;

impl Ingester {
    pub fn to_sender(&self) -> Sender {
        build_sender(&self.0)
    }
}

/// A key that is bound to an account can send events only for that account.
pub(crate) fn build_sender(scope: &Scope) -> Sender {
    Sender { account: scope.account().map(str::to_owned), account_is_fixed: scope.is_customer() }
}

/// Returns the caller's scope if their key has `role` or is the admin key. `key_description` is for the error message.
async fn require_role(request: &Parts, app: &AppState, role: Role, key_description: &str) -> Result<Scope, ApiError> {
    let grant = app.authenticate(request).await?;
    if grant.role == Role::Admin || grant.role == role {
        return Ok(grant.scope);
    }
    Err(ApiError::forbidden(format!("this needs {key_description}, and the key's role is {}", grant.role.as_str())))
}

impl FromRequestParts<AppState> for Authenticated {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        app.authenticate(request).await.map(Self)
    }
}

impl FromRequestParts<AppState> for Reader {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        require_role(request, app, Role::Read, "a read key").await.map(Self)
    }
}

impl FromRequestParts<AppState> for AccountReader {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let Reader(scope) = Reader::from_request_parts(request, app).await?;
        let Query(mut params) = Query::from_request_parts(request, app).await?;
        let scope = scope.restrict_to_account(params.take_string("account")?)?;
        params.reject_unknown()?;
        Ok(Self(scope))
    }
}

impl FromRequestParts<AppState> for Operator {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        Reader::from_request_parts(request, app).await?.0.require_operator("this route")?;
        Ok(Self)
    }
}

impl FromRequestParts<AppState> for Ingester {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        require_role(request, app, Role::Ingest, "an ingest key").await.map(Self)
    }
}

impl FromRequestParts<AppState> for Admin {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        require_role(request, app, Role::Admin, "the admin key").await.map(|_| Self)
    }
}
