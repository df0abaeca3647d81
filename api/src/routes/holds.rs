//! Routes for holds, which reserve part of an account's balance before an LLM request runs.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use meterbook_billing::{Hold, HoldError, HoldRequest, InsufficientBalance};
use serde::Serialize;
use utoipa::ToSchema;

use crate::authorization::{AccountReader, Ingester, Reader};
use crate::body::JsonBody;
use crate::openapi_params::AccountParam;
use crate::response::select_creation_status;
use crate::url_params::{NoQuery, PathId, Query};
use crate::{ApiError, AppState};

#[derive(Serialize, ToSchema)]
pub(super) struct HoldList {
    data: Vec<Hold>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Unaffordable)]
struct InsufficientBalanceBody {
    error: InsufficientBalanceError,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ShortfallError)]
struct InsufficientBalanceError {
    code: &'static str,
    message: String,
    #[serde(flatten)]
    amounts: InsufficientBalance,
}

/// Reserve a request's estimated maximum cost
///
/// The estimate prices all input as uncached and assumes the maximum output. The request's event settles the hold at
/// the actual cost. The status is 422 if the model has no price, and 503 if this instance is not admitting holds.
#[utoipa::path(post, path = "/api/v1/holds", operation_id = "take_hold", tag = "Credits", request_body = HoldRequest,
    responses((status = 201, description = "The hold was created and is on disk.", body = Hold),
        (status = 200, description = "The same hold was already open.", body = Hold),
        (status = 402, description = "The balance does not cover the hold.", body = InsufficientBalanceBody)))]
pub(super) async fn create_hold(
    State(app): State<AppState>,
    Ingester(scope): Ingester,
    _: NoQuery,
    JsonBody(request): JsonBody<HoldRequest>,
) -> Result<Response, ApiError> {
    let catalog = app.pipeline.catalog();
    let error = match app.hold_admitter.admit_hold(request, scope.clone(), catalog.clone()).await {
        Ok((mut hold, is_created)) => {
            hold.redact_model(&scope, &catalog);
            return Ok((select_creation_status(is_created), Json(hold)).into_response());
        }
        Err(error) => error,
    };
    let message = match error {
        HoldError::Unpriced(_) if scope.is_customer() => {
            "the `model` has no price, so nothing can be reserved for it".into()
        }
        _ => error.to_string(),
    };
    match error {
        HoldError::InsufficientBalance(amounts) => {
            let error = InsufficientBalanceError { code: "insufficient_balance", message, amounts };
            Ok((StatusCode::PAYMENT_REQUIRED, Json(InsufficientBalanceBody { error })).into_response())
        }
        HoldError::Unpriced(_) => Err(ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, "unpriced_model", message)),
        HoldError::NotAdmitting => Err(ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "not_admitting", message)),
        HoldError::Service(error) => Err(error.into()),
    }
}

/// List open holds
#[utoipa::path(get, path = "/api/v1/holds", tag = "Credits", params(AccountParam),
    responses((status = 200, description = "The open holds, oldest first.", body = HoldList)))]
pub(super) async fn list_holds(
    State(app): State<AppState>,
    Reader(key_scope): Reader,
    AccountReader(scope): AccountReader,
) -> Result<Json<HoldList>, ApiError> {
    app.hold_admitter.wait_for_refresh().await;
    let (mut holds, catalog) = (app.holds.list_open_holds(&scope).await?, app.pipeline.catalog());
    holds.iter_mut().for_each(|hold| hold.redact_model(&key_scope, &catalog));
    Ok(Json(HoldList { data: holds }))
}

/// Release a hold
#[utoipa::path(delete, path = "/api/v1/holds/{request_id}", tag = "Credits",
    params(("request_id" = String, Path, description = "The request's id."), AccountParam),
    responses((status = 200, description = "The hold that was released.", body = Hold)))]
pub(super) async fn release_hold(
    State(app): State<AppState>,
    Ingester(key_scope): Ingester,
    Query(mut params): Query,
    PathId(request_id): PathId,
) -> Result<Json<Hold>, ApiError> {
    let scope = key_scope.clone().restrict_to_account(params.take_string("account")?)?;
    params.reject_unknown()?;
    let mut hold = app.hold_admitter.release_hold(&scope, &request_id).await?;
    hold.redact_model(&key_scope, &app.pipeline.catalog());
    Ok(Json(hold))
}
