//! Routes for the price list, quotes and repricing.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use jiff::Timestamp;
use meterbook_auth::Scope;
use meterbook_maintenance::{RepricingReport, reprice_requests};
use meterbook_pricing::{ModelPrices, Pricer, parse_event};
use meterbook_query::{RequestDetail, RequestView, Selection, list_visible_prices};
use meterbook_storage::ServiceError;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};
use utoipa::ToSchema;

use crate::authorization::{Admin, Authenticated, build_sender};
use crate::body::JsonBody;
use crate::openapi_params::{FilterParams, declare_params};
use crate::url_params::{NoQuery, Query};
use crate::{ApiError, AppState};

declare_params!(PriceListParams:
    ("account", Text, "The account whose plan applies. Default: the key's account, or none."),
    ("at", Text, "The instant at which the prices apply. Default: now."),
);
declare_params!(ApplyParam: ("apply", Boolean, "Writes the new prices. By default, the changes are only reported."));

#[derive(Serialize, ToSchema)]
pub(super) struct PriceList {
    #[schema(value_type = Vec<Object>)]
    data: Vec<ModelPrices>,
}

/// List the prices that apply to the caller
#[utoipa::path(get, path = "/api/v1/models", tag = "Prices", params(PriceListParams),
    responses((status = 200, description = "Each model's rate card and rules.", body = PriceList)))]
pub(super) async fn list_models(
    State(app): State<AppState>,
    Authenticated(grant): Authenticated,
    Query(mut params): Query,
) -> Result<Json<PriceList>, ApiError> {
    let account = params.take_string("account")?;
    let at =
        params.take_parsed("at", "an instant such as 2026-10-01T09:30:00Z", |text| text.parse::<Timestamp>().ok())?;
    params.reject_unknown()?;
    let at_ms = at.unwrap_or_else(Timestamp::now).as_millisecond();
    Ok(Json(PriceList { data: list_visible_prices(&grant.scope, &app.pipeline.catalog(), account.as_deref(), at_ms)? }))
}

/// Price usage without storing it
///
/// The body is an event in which only `model` and `usage` are required. The timestamp defaults to the current time.
#[utoipa::path(post, path = "/api/v1/quote", operation_id = "quote", tag = "Prices",
    request_body(content = Object, example = json!({"model": "gpt-4o", "usage": {"prompt_tokens": 1000, "completion_tokens": 50}})),
    responses((status = 200, description = "The request as it would be stored.", body = RequestDetail)))]
pub(super) async fn quote_event(
    State(app): State<AppState>,
    Authenticated(grant): Authenticated,
    _: NoQuery,
    JsonBody(mut fields): JsonBody<BTreeMap<String, Box<RawValue>>>,
) -> Result<Json<RequestDetail>, ApiError> {
    let now = Timestamp::now();
    fields.retain(|_, value| value.get() != "null");
    // Either field would let a customer infer prices that are hidden from them.
    for field in ["plan", "provider"].into_iter().filter(|field| fields.contains_key(*field)) {
        grant.scope.require_operator(&format!("`{field}`"))?;
    }
    for (field, default) in [("request_id", "quote".to_owned()), ("timestamp", now.to_string())] {
        fields.entry(field.into()).or_insert(to_raw_value(&default).map_err(ApiError::internal)?);
    }
    let event = serde_json::to_vec(&fields).map_err(ApiError::internal)?;
    let mut sender = build_sender(&grant.scope);
    sender.account.get_or_insert_with(|| "(none)".into());
    let request = parse_event(&event, &sender.event_context(now.as_millisecond())).map_err(|rejection| {
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, rejection.code.as_str(), rejection.message)
    })?;
    let lines = RequestView::quote_request(&request, &mut Pricer::new(app.pipeline.catalog()), &grant.scope);
    Ok(Json(RequestDetail::from_lines(lines).ok_or_else(|| ServiceError::Invalid("there is nothing to price".into()))?))
}

/// Reprice stored requests with the current catalog
#[utoipa::path(post, path = "/api/v1/reprice", operation_id = "reprice", tag = "Prices", params(FilterParams, ApplyParam),
    responses((status = 200, description = "The change for each account and model.", body = RepricingReport)))]
pub(super) async fn reprice_selection(
    State(app): State<AppState>,
    _: Admin,
    Query(mut params): Query,
) -> Result<Json<RepricingReport>, ApiError> {
    let selection = Selection::from_query_params(&mut params, Scope::AllAccounts, &app.settings.timezone)?;
    let apply = params.take_bool("apply")?.unwrap_or(false);
    params.reject_unknown()?;
    Ok(Json(reprice_requests(&app.pipeline, &selection, apply, drop).await?))
}
