//! The request object of the API and of `meterbook price`. Fields that a customer may not see are omitted here.

use std::collections::BTreeMap;
use std::sync::Arc;

use meterbook_auth::Scope;
use meterbook_pricing::{Currency, Flags, Money, Pricer, PricingTerms, Quantities, RateCard, Request, UsageSource};
use meterbook_schema::{StoredRow, format_instant};
use serde::Serialize;
use utoipa::ToSchema;

use crate::model_names::{ModelNames, list_public_prices, redact_rate_card};
use crate::spend::TokenCounts;

/// One line of a request. Most requests have only the main line.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RequestView {
    pub request_id: String,
    pub timestamp: String,
    #[serde(skip)]
    pub timestamp_ms: i64,
    pub account: String,
    /// 0 is the main model. An additional line is another model that ran inside the request.
    pub line: u8,
    /// The catalog's id where there is one. A customer sees the public name.
    pub model: String,
    pub tokens: TokenCounts,
    #[schema(value_type = Option<String>)]
    pub currency: Option<Currency>,
    /// Null where the model has no price.
    #[schema(value_type = Option<String>)]
    pub cost: Option<Money>,
    /// The cost with no cache, minus `cost`.
    #[schema(value_type = Option<String>)]
    pub saved: Option<Money>,
    pub estimated: bool,
    pub unpriced: bool,
    pub failed: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub void: bool,
    pub revision: u16,
    /// Anomalies that were detected in the request.
    pub flags: Vec<&'static str>,
    pub status: Option<u16>,
    pub latency_ms: Option<u32>,
    pub key_id: Option<String>,
    pub user: Option<String>,
    pub session: Option<String>,
    pub endpoint: Option<String>,
    pub service_tier: Option<String>,
    pub plan: Option<String>,
    pub tags: BTreeMap<String, String>,
    /// This and the next three are never shown to a customer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_as_sent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// The cost that the provider reported, in USD.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub provider_cost: Option<Money>,
    /// The usage object as JSON text, stored only if it has an anomaly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_usage: Option<String>,

    #[serde(skip)]
    pub quantities: Quantities,
    #[serde(skip)]
    pub usage_source: UsageSource,
    /// Redacted for a customer.
    #[serde(skip)]
    pub rate_card: Option<Arc<RateCard>>,
}

impl RequestView {
    /// Prices each line of a request without storing it.
    pub fn quote_request(request: &Request<'_>, pricer: &mut Pricer, scope: &Scope) -> Vec<Self> {
        let catalog = Arc::clone(pricer.catalog());
        let names = ModelNames::from_catalog(scope, &catalog);
        // A customer can quote every name in their price list, including public names that the catalog does not match.
        let public_prices = match scope.account() {
            Some(account) if request.lines.iter().any(|line| !catalog.contains_model(&line.model)) => {
                list_public_prices(&catalog, account, request.timestamp_ms)
            }
            _ => Vec::new(),
        };
        let lines = (0..).zip(&request.lines).map(|(line_index, line)| {
            let mut row = StoredRow::new(request, line_index, line);
            let listed = public_prices.iter().find(|(_, prices)| prices.id == row.model_sent);
            let model = listed.map_or(row.model_sent, |(id, _)| id.as_str());
            let card = pricer.find_rate_card(&PricingTerms { model, ..row.pricing_terms() });
            card.iter().for_each(|card| row.apply_rate_card(card));
            Self::new(&row, scope, &names).with_rate_card(card, scope)
        });
        lines.collect()
    }

    pub(super) fn new(row: &StoredRow<'_>, scope: &Scope, names: &ModelNames<'_>) -> Self {
        let to_option = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let to_operator_field = |text: &str| to_option(text).filter(|_| !scope.is_customer());
        let to_amount = |atto: i128| (!row.is_unpriced()).then(|| Money::from_atto(atto));
        let usage_source = row.usage_source();
        Self {
            request_id: row.request_id.into(),
            timestamp: format_instant(row.timestamp),
            timestamp_ms: row.timestamp,
            account: row.account.into(),
            line: row.line,
            model: names.get_name(row.model, row.rate_card != 0).into_owned(),
            tokens: row.quantities().tokens.into(),
            currency: row.currency.parse().ok(),
            cost: to_amount(row.cost),
            saved: to_amount(row.saved),
            estimated: usage_source == UsageSource::Estimated,
            unpriced: row.is_unpriced(),
            failed: usage_source == UsageSource::Failed,
            void: usage_source == UsageSource::Void,
            revision: row.revision(),
            flags: Flags::from_bits_truncate(row.flags).names().collect(),
            status: (row.status != 0).then_some(row.status),
            latency_ms: (row.latency_ms != 0).then_some(row.latency_ms),
            key_id: to_option(row.key_id),
            user: to_option(row.user),
            session: to_option(row.session),
            endpoint: to_option(row.endpoint),
            service_tier: to_option(row.service_tier),
            plan: to_option(row.plan),
            tags: row.tags.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            model_as_sent: to_operator_field(row.model_sent).filter(|sent| sent != row.model),
            provider: to_operator_field(row.provider),
            provider_cost: (row.has_provider_cost == 1 && !scope.is_customer())
                .then(|| Money::from_atto(row.provider_cost)),
            raw_usage: to_operator_field(row.raw_usage),
            quantities: row.quantities(),
            usage_source,
            rate_card: None,
        }
    }

    pub(super) fn with_rate_card(mut self, card: Option<&Arc<RateCard>>, scope: &Scope) -> Self {
        if let Some(card) = card {
            self.flags.extend(card.flags().names());
            self.plan = Some(card.plan.clone()).filter(|plan| !plan.is_empty()).or(self.plan);
            self.rate_card = Some(if scope.is_customer() {
                Arc::new(redact_rate_card(card, &self.model))
            } else {
                Arc::clone(card)
            });
        }
        self
    }
}
