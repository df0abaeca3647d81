//! Resolves pricing terms to a rate card in two steps: compute a cheap cache key, then build the card for that key.

use rust_decimal::Decimal;
use smallvec::SmallVec;

use super::Catalog;
use super::models::{PriceSchedule, Rule};
use crate::{ItemKind, PricingTerms, RateCard, RateCardFields, Rates};

/// All inputs that a rate card depends on. `model` and `plan` are indexes into the catalog.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct RateCardKey {
    model: usize,
    plan: Option<usize>,
    unknown_plan: bool,
    exchange_rate: Option<[u8; 16]>,
    /// The indexes of the matching rules, in the order of [`Catalog::list_rules`].
    pub(super) rules: SmallVec<usize, 4>,
}

impl Catalog {
    /// Overwrites `key`. Returns `None` if the plan's currency has no exchange rate at `terms.timestamp_ms`.
    #[inline]
    pub(crate) fn fill_card_key(&self, model: usize, terms: &PricingTerms<'_>, key: &mut RateCardKey) -> Option<()> {
        key.model = model;
        (key.plan, key.unknown_plan) = self.plans.find_plan(terms);
        let base = self.models[model].currency;
        key.exchange_rate = match key.plan.and_then(|plan| self.plans.entries[plan].currency) {
            Some(quote) if quote != base => {
                Some(self.plans.find_exchange_rate(base, quote, terms.timestamp_ms)?.serialize())
            }
            _ => None,
        };
        let rules = self.list_rules(key).enumerate();
        key.rules.clear();
        rules
            .filter(|(_, rule)| rule.conditions.matches_terms(terms))
            .for_each(|(rule_index, _)| key.rules.push(rule_index));
        Some(())
    }

    #[inline]
    fn get_negotiated_prices(&self, key: &RateCardKey) -> Option<&PriceSchedule> {
        self.plans.entries[key.plan?].negotiated_prices.get(&key.model)
    }

    /// Returns the model's rules, followed by the plan's rules for that model.
    #[inline]
    pub(super) fn list_rules<'c>(&'c self, key: &RateCardKey) -> impl Iterator<Item = &'c Rule> + use<'c> {
        let negotiated = self.get_negotiated_prices(key).map_or(&[][..], |prices| &prices.rules);
        self.models[key.model].prices.rules.iter().chain(negotiated)
    }

    pub(crate) fn build_rate_card(&self, key: &RateCardKey) -> RateCard {
        let model = &self.models[key.model];
        let plan = key.plan.map(|plan| &self.plans.entries[plan]);
        let (mut explicit_rates, mut rules, mut rule_index) = (Rates::new(), Vec::new(), 0);
        for (prices, is_negotiated) in [(Some(&model.prices), false), (self.get_negotiated_prices(key), true)] {
            let Some(prices) = prices else { continue };
            explicit_rates.extend(&prices.base);
            rules.extend(is_negotiated.then(|| "negotiated price".to_owned()));
            for rule in &prices.rules {
                if key.rules.contains(&rule_index) {
                    explicit_rates.extend(&rule.prices);
                    rules.push(rule.conditions.to_string());
                }
                rule_index += 1;
            }
        }

        let markup = plan.map_or_default(|plan| plan.markup);
        let exchange_rate = key.exchange_rate.map(Decimal::deserialize);
        let factor = (Decimal::ONE + markup) * exchange_rate.unwrap_or(Decimal::ONE);
        let catalog_rates: Rates =
            ItemKind::ALL.into_iter().map(|kind| (kind, kind.resolve_price(&explicit_rates))).collect();
        RateCard::from(RateCardFields {
            model: model.id.clone(),
            currency: plan.and_then(|plan| plan.currency).unwrap_or(model.currency),
            rates: catalog_rates.iter().map(|(&kind, price)| (kind, (price * factor).normalize())).collect(),
            fallbacks: ItemKind::ALL
                .into_iter()
                .filter(|kind| !kind.is_fee() && !explicit_rates.contains_key(kind))
                .collect(),
            catalog_rates: (!markup.is_zero() || exchange_rate.is_some()).then_some(catalog_rates),
            plan: plan.map_or_default(|plan| plan.id.clone()),
            discount: plan.map_or_default(|plan| plan.discount),
            markup,
            exchange_rate,
            original_currency: exchange_rate.map(|_| model.currency),
            source: model.source,
            rules,
            unexpressed_charges: model.unexpressed_charges.clone(),
            unknown_plan: key.unknown_plan,
        })
    }
}
