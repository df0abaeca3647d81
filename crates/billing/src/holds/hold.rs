//! The hold, the request that creates it, and the errors of admission.

use meterbook_auth::Scope;
use meterbook_pricing::{Buckets, CacheMode, Catalog, Currency, Money, Pricer, PricingTerms, Quantities, UsageSource};
use meterbook_query::ModelNames;
use meterbook_schema::format_instant;
use meterbook_storage::{ServiceError, StoreError, truncate_input, validate_name};
use serde::{Deserialize, Serialize, Serializer};
use utoipa::ToSchema;

use crate::credits::AccountCurrency;

const DEFAULT_TTL_SECONDS: u32 = 900;
const MAX_TTL_SECONDS: u32 = 86_400;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HoldRequest {
    /// The id that the request's event will have.
    pub request_id: String,
    /// Required unless the key is bound to an account.
    pub account: Option<String>,
    pub model: String,
    /// An estimate of the whole prompt.
    pub input_tokens: u32,
    pub max_tokens: u32,
    /// How long the hold waits for its event: 900 by default, and at most 86,400.
    pub ttl_seconds: Option<u32>,
    /// `plan`, `provider` and `service_tier` select prices, as in an event.
    pub plan: Option<String>,
    pub provider: Option<String>,
    pub service_tier: Option<String>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Hold {
    pub request_id: String,
    pub account: String,
    pub model: String,
    pub input_tokens: u32,
    pub max_tokens: u32,
    #[schema(value_type = String)]
    pub currency: Currency,
    #[schema(value_type = String)]
    pub amount: Money,
    /// The hold stays open past this time while ingest lags.
    #[serde(rename = "expires_at", serialize_with = "serialize_instant")]
    #[schema(value_type = String)]
    pub expires_ms: i64,
    /// Unique and increasing, so it identifies the hold.
    #[serde(skip)]
    pub(super) created_us: i64,
    /// Every hold created before this time had ended when this hold was created.
    #[serde(skip)]
    pub(super) oldest_open_us: i64,
}

fn serialize_instant<S: Serializer>(ms: &i64, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&format_instant(*ms))
}

#[derive(Clone, Debug, Serialize, ToSchema, thiserror::Error)]
#[error("the request needs {amount} {currency} and the balance is {balance}, which is {shortfall} short")]
pub struct InsufficientBalance {
    #[schema(value_type = String)]
    pub currency: Currency,
    #[schema(value_type = String)]
    pub amount: Money,
    #[schema(value_type = String)]
    pub balance: Money,
    #[schema(value_type = String)]
    pub shortfall: Money,
}

#[derive(Debug, thiserror::Error)]
pub enum HoldError {
    #[error(transparent)]
    InsufficientBalance(InsufficientBalance),
    #[error("the `model` {0:?} has no price, so nothing can be reserved for it")]
    Unpriced(String),
    #[error(
        "another instance admits holds; send the request to it. If it has crashed, its lease expires after 10 seconds"
    )]
    NotAdmitting,
    #[error(transparent)]
    Service(#[from] ServiceError),
}

impl From<StoreError> for HoldError {
    fn from(error: StoreError) -> Self {
        Self::Service(error.into())
    }
}

impl HoldRequest {
    /// Validates and prices the request. Cache hits are not known yet, so the whole prompt is priced as uncached input.
    pub(super) fn into_hold(self, scope: Scope, pricer: &mut Pricer, now_ms: i64) -> Result<Hold, HoldError> {
        let Scope::Account(account) = scope.restrict_to_account(self.account)? else {
            return Err(ServiceError::Invalid("`account` is missing".into()).into());
        };
        for (field, value) in [("request_id", &self.request_id), ("account", &account), ("model", &self.model)] {
            validate_name(field, value, 1)?;
        }
        let ttl_seconds = self.ttl_seconds.unwrap_or(DEFAULT_TTL_SECONDS);
        if !(1..=MAX_TTL_SECONDS).contains(&ttl_seconds) {
            let expected = format!("a whole number from 1 to {MAX_TTL_SECONDS}");
            return Err(ServiceError::invalid_value("ttl_seconds", &ttl_seconds.to_string(), &expected).into());
        }
        let terms = PricingTerms {
            model: &self.model,
            account: &account,
            plan: &self.plan.unwrap_or_default(),
            provider: &self.provider.unwrap_or_default(),
            service_tier: &meterbook_pricing::normalize_service_tier(self.service_tier.unwrap_or_default().into()),
            cache_mode: CacheMode::Automatic,
            timestamp_ms: now_ms,
            prompt_tokens: self.input_tokens.into(),
        };
        let card = pricer.find_rate_card(&terms).ok_or_else(|| HoldError::Unpriced(self.model.clone()))?;
        let tokens = Buckets { input: self.input_tokens, output: self.max_tokens, ..Buckets::default() };
        Ok(Hold {
            request_id: self.request_id,
            account,
            model: card.model.clone(),
            input_tokens: self.input_tokens,
            max_tokens: self.max_tokens,
            currency: card.currency,
            amount: card
                .compute_cost(&Quantities { tokens, ..Quantities::default() }, UsageSource::Reported, true)
                .cost,
            expires_ms: now_ms + i64::from(ttl_seconds) * 1000,
            created_us: 0,
            oldest_open_us: 0,
        })
    }
}

impl Hold {
    /// Replaces the model with the name that `scope` sees. Pass the caller's scope, not one restricted by `account`.
    pub fn redact_model(&mut self, scope: &Scope, catalog: &Catalog) {
        self.model = ModelNames::from_catalog(scope, catalog).get_name(&self.model, true).into_owned();
    }

    pub(crate) fn account_currency(&self) -> AccountCurrency {
        (self.account.clone(), self.currency)
    }

    /// Returns the only item of `matches`, the open holds with `request_id`. Fails if there are none or several.
    pub(super) fn require_single(
        request_id: &str,
        mut matches: impl Iterator<Item = Self>,
    ) -> Result<Self, ServiceError> {
        let truncated_id = truncate_input(request_id);
        match (matches.next(), matches.next()) {
            (Some(hold), None) => Ok(hold),
            (None, _) => Err(ServiceError::NotFound(format!("no hold is open for the request {truncated_id:?}"))),
            _ => Err(ServiceError::Conflict(format!(
                "several accounts hold the request {truncated_id:?}; name the `account`"
            ))),
        }
    }
}

#[cfg(test)]
impl Hold {
    /// A hold in USD that has not been admitted yet.
    pub(super) fn for_test(account: &str, request_id: &str, amount: &str) -> Self {
        Self {
            request_id: request_id.into(),
            account: account.into(),
            model: "model".into(),
            input_tokens: 1,
            max_tokens: 1,
            currency: Currency::USD,
            amount: amount.parse().unwrap(),
            expires_ms: 0,
            created_us: 0,
            oldest_open_us: 0,
        }
    }
}
