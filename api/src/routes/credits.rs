//! Routes for top-ups, adjustments and balances.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use meterbook_billing::{Balance, Credit, CreditKind, NewCredit};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::authorization::{AccountReader, Admin};
use crate::body::JsonBody;
use crate::openapi_params::AccountParam;
use crate::response::select_creation_status;
use crate::url_params::NoQuery;
use crate::{ApiError, AppState};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct CreditRequest {
    /// An idempotency key that you choose, such as the payment's id. Sending the same credit again has no effect.
    id: String,
    account: String,
    #[schema(example = "USD")]
    currency: String,
    /// A decimal string or a JSON number. Both are parsed exactly.
    #[schema(value_type = String, example = "50.00")]
    amount: Box<RawValue>,
    /// Default: `top_up`.
    kind: Option<CreditKind>,
    /// A note that is visible to the account.
    note: Option<String>,
    /// The time of the payment, which determines its statement. Default: now.
    timestamp: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct CreditList {
    data: Vec<Credit>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct BalanceList {
    data: Vec<Balance>,
}

/// Add a top-up or an adjustment
#[utoipa::path(post, path = "/api/v1/credits", tag = "Credits", request_body = CreditRequest,
    responses((status = 201, description = "The credit was created.", body = Credit),
        (status = 200, description = "The same credit already existed.", body = Credit)))]
pub(super) async fn add_credit(
    State(app): State<AppState>,
    _: Admin,
    _: NoQuery,
    JsonBody(request): JsonBody<CreditRequest>,
) -> Result<(StatusCode, Json<Credit>), ApiError> {
    let CreditRequest { id, account, currency, amount, kind, note, timestamp } = request;
    let amount = serde_json::from_str(amount.get()).unwrap_or_else(|_| amount.get().to_owned());
    let (kind, note) = (kind.unwrap_or_default(), note.unwrap_or_default());
    let (credit, is_created) =
        app.add_credit(NewCredit { id, account, currency, kind, amount, note, timestamp }).await?;
    Ok((select_creation_status(is_created), Json(credit)))
}

/// List top-ups and adjustments
#[utoipa::path(get, path = "/api/v1/credits", tag = "Credits", params(AccountParam),
    responses((status = 200, description = "The credits, newest first.", body = CreditList)))]
pub(super) async fn list_credits(
    State(app): State<AppState>,
    AccountReader(scope): AccountReader,
) -> Result<Json<CreditList>, ApiError> {
    Ok(Json(CreditList { data: app.credits.list_credits(&scope).await? }))
}

/// List balances
#[utoipa::path(get, path = "/api/v1/balances", tag = "Credits", params(AccountParam),
    responses((status = 200, description = "Each account that has had credits has one balance for each currency of its credits or spend.", body = BalanceList)))]
pub(super) async fn list_balances(
    State(app): State<AppState>,
    AccountReader(scope): AccountReader,
) -> Result<Json<BalanceList>, ApiError> {
    app.hold_admitter.wait_for_refresh().await;
    Ok(Json(BalanceList { data: app.balances.list_balances(&scope).await? }))
}
