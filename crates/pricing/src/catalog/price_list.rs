//! Lists the effective prices of a catalog's models for one account at one time.

use serde::Serialize;

use super::conditions::{Conditions, has_provider_condition};
use super::{CacheHints, Catalog, RateCardKey};
use crate::{PriceSource, PricingTerms, RateCard, Rates};

#[derive(Debug, Clone, Serialize)]
pub struct ModelPrices {
    pub id: String,
    pub aliases: Vec<String>,
    pub source: PriceSource,
    /// The card for a short prompt on the default tier, outside any recurring time window.
    pub card: RateCard,
    /// The rules that could change that card, now or later.
    pub rules: Vec<RulePrices>,
    pub cache_hints: CacheHints,
}

#[derive(Debug, Clone, Serialize)]
pub struct RulePrices {
    pub conditions: String,
    /// The rates for a request that minimally satisfies `conditions`, with the card's currency and markup.
    pub rates: Rates,
}

impl ModelPrices {
    /// Returns a copy without the fields and rules that reveal a markup or a provider.
    pub fn for_customer(&self) -> ModelPrices {
        let rules = self.rules.iter().filter(|rule| !has_provider_condition(&rule.conditions)).cloned().collect();
        ModelPrices { card: self.card.for_customer(), rules, ..self.clone() }
    }
}

impl Catalog {
    /// Lists every model that has a price for `account` at `at_ms`, sorted by id.
    pub fn list_prices(&self, account: Option<&str>, at_ms: i64) -> Vec<ModelPrices> {
        let resolvable_models =
            (0..self.models.len()).filter(|&model| self.find_model_index(&self.models[model].id) == Some(model));
        let mut list: Vec<_> =
            resolvable_models.filter_map(|model| self.build_model_prices(model, account, at_ms)).collect();
        list.sort_by_cached_key(|prices| prices.id.to_lowercase());
        list
    }

    /// Returns the price list entry for `model`, which is resolved like a model name in an event.
    pub fn get_model_prices(&self, model: &str, account: Option<&str>, at_ms: i64) -> Option<ModelPrices> {
        self.build_model_prices(self.find_model_index(model)?, account, at_ms)
    }

    fn build_model_prices(&self, model_index: usize, account: Option<&str>, at_ms: i64) -> Option<ModelPrices> {
        let base_terms =
            PricingTerms { account: account.unwrap_or_default(), timestamp_ms: at_ms, ..PricingTerms::default() };
        let mut base_key = RateCardKey::default();
        self.fill_card_key(model_index, &base_terms, &mut base_key)?;
        let all_conditions: Vec<&Conditions> = self.list_rules(&base_key).map(|rule| &rule.conditions).collect();
        let is_recurring =
            |index: usize| !(all_conditions[index].weekdays.is_empty() && all_conditions[index].hours.is_empty());
        base_key.rules.retain(|&index| !is_recurring(index));

        let inactive_rules = (0..all_conditions.len())
            .filter(|index| !base_key.rules.contains(index) && all_conditions[*index].period.until > at_ms);
        let rules = inactive_rules.map(|index| {
            let conditions = all_conditions[index];
            let terms = PricingTerms {
                provider: conditions.providers.first().map_or("", |provider| provider),
                service_tier: conditions.service_tier.as_deref().unwrap_or_default(),
                cache_mode: conditions.cache_mode.unwrap_or_default(),
                timestamp_ms: at_ms.max(conditions.period.from),
                prompt_tokens: conditions.prompt_tokens_above.map_or(0, |threshold| threshold.saturating_add(1)),
                ..base_terms
            };
            let mut key = base_key.clone();
            let rule_applies =
                |other: usize| other == index || !is_recurring(other) && all_conditions[other].matches_terms(&terms);
            key.rules = (0..all_conditions.len()).filter(|&other| rule_applies(other)).collect();
            RulePrices { conditions: conditions.to_string(), rates: self.build_rate_card(&key).rates.clone() }
        });

        let model = &self.models[model_index];
        Some(ModelPrices {
            id: model.id.clone(),
            aliases: model.aliases.clone(),
            source: model.source,
            rules: rules.collect(),
            card: self.build_rate_card(&base_key),
            cache_hints: model.cache_hints,
        })
    }
}
