//! The source-independent representation of an imported model, and its serialization to catalog TOML.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use serde_json::Value;

use super::cache_minimums;
use crate::catalog::conditions::Conditions;
use crate::catalog::instant::format_instant;
use crate::catalog::models::Rule;
use crate::{ItemKind, Rates};

#[derive(Debug, Clone, Default)]
pub(super) struct ImportedModel {
    pub id: String,
    pub aliases: Vec<String>,
    /// Later layers override earlier ones. The first has no conditions.
    pub layers: Vec<PriceLayer>,
    pub cache_min_tokens: Option<u64>,
    pub unexpressed_charges: BTreeSet<String>,
}

/// Prices that apply under `conditions`.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct PriceLayer {
    pub conditions: Conditions,
    /// If true, a price that this layer omits is unset instead of inherited from earlier layers.
    pub is_complete: bool,
    pub prices: Rates,
    /// Prices for a prompt above each threshold.
    pub tiers: BTreeMap<u64, Rates>,
}

impl PriceLayer {
    pub(super) fn get_prices_mut(&mut self, threshold: Option<u64>) -> &mut Rates {
        match threshold {
            Some(threshold) => self.tiers.entry(threshold).or_default(),
            None => &mut self.prices,
        }
    }

    pub(super) fn scale_prices(mut self, factor: Decimal) -> PriceLayer {
        let all_prices = self.tiers.values_mut().chain([&mut self.prices]).flat_map(Rates::values_mut);
        all_prices.for_each(|price| *price = price.saturating_mul(factor).normalize());
        self
    }
}

impl ImportedModel {
    /// Returns the base prices as an unconditional rule, followed by the other rules. A rule cannot unset a price, so
    /// if a complete layer omits a price that an earlier layer set, its rule sets the fallback price explicitly.
    fn build_rules(&self) -> Vec<Rule> {
        let mut rules = Vec::new();
        let mut seen_kinds = BTreeSet::from([ItemKind::Input, ItemKind::Output]);
        let mut inherited_rates = Rates::new();
        for layer in &self.layers {
            if layer.is_complete {
                inherited_rates.clone_from(&layer.prices);
            }
            let mut effective_rates = inherited_rates.clone();
            let tiers = layer.tiers.iter().map(|(&threshold, prices)| (Some(threshold), prices));
            for (threshold, layer_rates) in [(None, &layer.prices)].into_iter().chain(tiers) {
                let previous_rates = effective_rates.clone();
                effective_rates.extend(layer_rates);
                let mut prices = layer_rates.clone();
                for &kind in seen_kinds.iter().filter(|kind| !effective_rates.contains_key(kind)) {
                    let fallback = kind.resolve_price(&effective_rates);
                    if layer.is_complete && threshold.is_none() || fallback != kind.resolve_price(&previous_rates) {
                        prices.insert(kind, fallback);
                    }
                }
                seen_kinds.extend(layer_rates.keys());
                let conditions = Conditions { prompt_tokens_above: threshold, ..layer.conditions.clone() };
                rules.push(Rule { conditions, prices });
            }
        }
        rules
    }

    pub(super) fn to_toml(&self) -> String {
        let mut rules = self.build_rules();
        let base = if rules.is_empty() { Rates::new() } else { rules.remove(0).prices };
        for (kind, price) in &base {
            if rules.iter().all(|rule| rule.prices.get(kind).is_none_or(|other| other == price)) {
                rules.iter_mut().for_each(|rule| _ = rule.prices.remove(kind));
            }
        }
        rules.retain(|rule| !rule.prices.is_empty());

        let mut lines = vec![String::new(), "[[models]]".to_owned(), format!("id = {}", quote_string(&self.id))];
        lines.extend(format_list_entry("aliases", &self.aliases));
        lines.extend(format_price_entries(&base));
        let cache_min_tokens = self.cache_min_tokens.or_else(|| cache_minimums::find_min_tokens(&self.id));
        lines.extend(cache_min_tokens.map(|tokens| format!("cache_min_tokens = {tokens}")));
        lines.extend(format_list_entry("unexpressed_charges", &Vec::from_iter(&self.unexpressed_charges)));
        if !rules.is_empty() {
            lines.push("rules = [".to_owned());
            lines.extend(rules.iter().map(|rule| format!("  {{ {} }},", format_rule_entries(rule).join(", "))));
            lines.push("]".to_owned());
        }
        lines.join("\n") + "\n"
    }
}

/// Parses `number` and multiplies it by `factor`. Both source formats store prices as floats: rounding to twelve digits
/// preserves every real price and removes float error such as 0.18000000000000002.
pub(super) fn parse_price(number: &Value, factor: Decimal) -> Option<Decimal> {
    let digits = format!("{:.11e}", number.as_f64().filter(|number| *number >= 0.0)?);
    Some(Decimal::from_scientific(&digits).ok()?.checked_mul(factor)?.round_dp(12).normalize())
}

fn format_rule_entries(rule: &Rule) -> Vec<String> {
    let conditions = &rule.conditions;
    let entries = [
        format_list_entry("provider", &conditions.providers),
        conditions.service_tier.as_ref().map(|tier| format!("service_tier = {}", quote_string(tier))),
        conditions.cache_mode.map(|mode| format!("cache_mode = {}", quote_string(mode.as_str()))),
        format_instant(conditions.period.from).map(|from| format!("from = {from}")),
        format_instant(conditions.period.until).map(|until| format!("until = {until}")),
        format_list_entry("weekdays", &conditions.list_weekday_names()),
        format_list_entry("hours_utc", &conditions.format_time_windows()),
        conditions.prompt_tokens_above.map(|threshold| format!("prompt_tokens_above = {threshold}")),
    ];
    entries.into_iter().flatten().chain(format_price_entries(&rule.prices)).collect()
}

fn format_price_entries(prices: &Rates) -> impl Iterator<Item = String> {
    prices.iter().map(|(kind, price)| format!("{} = \"{price}\"", kind.as_str()))
}

fn format_list_entry(key: &str, items: &[impl AsRef<str>]) -> Option<String> {
    let items: Vec<String> = items.iter().map(|item| quote_string(item.as_ref())).collect();
    (!items.is_empty()).then(|| format!("{key} = [{}]", items.join(", ")))
}

fn quote_string(text: &str) -> String {
    toml::Value::from(text).to_string()
}
