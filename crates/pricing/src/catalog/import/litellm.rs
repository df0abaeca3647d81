//! Imports LiteLLM's `model_prices_and_context_window.json`: US dollars per token, with conditions as key suffixes.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use rust_decimal::Decimal;
use serde_json::{Map, Value};

use super::error::{ImportError, check_providers};
use super::imported_model::{ImportedModel, PriceLayer, parse_price};
use crate::catalog::conditions::{Conditions, parse_time_window};
use crate::catalog::instant::parse_instant;
use crate::{CacheMode, ItemKind};

type JsonObject = Map<String, Value>;

const TIER_SUFFIXES: [(&str, &str); 5] = [
    ("_batches", "batch"),
    ("_flex", "flex"),
    ("_priority", "priority"),
    ("_ultrafast", "ultrafast"),
    ("_balanced", "balanced"),
];

pub(super) fn import_models(
    entries: &JsonObject,
    providers: &[String],
    omissions: &mut Vec<String>,
) -> Result<Vec<ImportedModel>, ImportError> {
    check_providers(providers, entries.values().filter_map(|entry| entry["litellm_provider"].as_str()))?;
    let is_requested = |provider: &str| providers.is_empty() || providers.iter().any(|name| name == provider);
    let mut models: Vec<ImportedModel> = Vec::new();
    let mut indexes = HashMap::default();
    for (name, entry) in entries.iter().filter(|(name, _)| *name != "sample_spec") {
        let Some(entry) = entry.as_object().filter(|_| entry["litellm_provider"].as_str().is_some_and(is_requested))
        else {
            continue;
        };
        let model = parse_model(name, entry);
        let base = &model.layers[0].prices;
        // Zero token prices together with a price in another unit mean that the model is not billed per token.
        let is_billed_in_other_units = base.values().all(Decimal::is_zero) && !model.unexpressed_charges.is_empty();
        if base.keys().all(|kind| kind.is_fee()) || is_billed_in_other_units {
            omissions.push(format!("{name}: left out, as it has no price per token"));
        } else if *indexes.entry(name.to_lowercase()).or_insert(models.len()) == models.len() {
            models.push(model);
        } else {
            omissions.push(format!("{name}: left out, as another name differs from it only in case"));
        }
    }
    for (name, entry) in entries {
        let target = entry["alias_of"].as_str().and_then(|target| indexes.get(&target.to_lowercase()).copied());
        if let Some(target) = target.filter(|_| !indexes.contains_key(&name.to_lowercase())) {
            indexes.insert(name.to_lowercase(), target);
            models[target].aliases.push(name.clone());
        }
    }
    Ok(models)
}

fn parse_model(name: &str, entry: &JsonObject) -> ImportedModel {
    let mut unexpressed_charges = BTreeSet::new();
    let mut variants =
        LayersByVariant::from([((None, None), PriceLayer { is_complete: true, ..PriceLayer::default() })]);
    add_prices(entry, None, &mut variants, &mut unexpressed_charges);
    for tier in iter_objects(entry.get("tiered_pricing")) {
        match tier.get("range").and_then(|range| Decimal::try_from(range[0].as_f64()?).ok()?.try_into().ok()) {
            Some(start) => {
                add_prices(tier, Some(start).filter(|&start| start > 0), &mut variants, &mut unexpressed_charges)
            }
            None => _ = unexpressed_charges.insert("tiered_pricing".to_owned()),
        }
    }
    let mut layers = build_layers(variants, &Conditions::default());

    let mut add_layers = |key: &str, prices: &JsonObject, conditions: Option<Vec<Conditions>>| {
        let mut variants = LayersByVariant::new();
        add_prices(prices, None, &mut variants, &mut unexpressed_charges);
        match conditions {
            Some(alternatives) => {
                layers.extend(alternatives.iter().flat_map(|conditions| build_layers(variants.clone(), conditions)))
            }
            None => _ = unexpressed_charges.insert(key.to_owned()),
        }
    };
    for change in iter_objects(entry.get("scheduled_pricing")) {
        let conditions = change.get("effective_at").and_then(|time| parse_instant(time.as_str()?)).map(|from| {
            let mut conditions = Conditions::default();
            conditions.period.from = from;
            vec![conditions]
        });
        add_layers("scheduled_pricing", change, conditions);
    }
    if let Some(off_peak) = entry.get("off_peak_pricing").and_then(Value::as_object) {
        let windows = off_peak.get("windows").map_or(vec![off_peak], |windows| iter_objects(Some(windows)).collect());
        add_layers("off_peak_pricing", off_peak, windows.into_iter().map(parse_off_peak_conditions).collect());
    }
    // Service tier layers go last, so that a scheduled or off-peak price does not override them.
    layers.sort_by_key(|layer| layer.conditions.service_tier.is_some());

    let cache_min_tokens = entry.get("prompt_cache_min_tokens").and_then(Value::as_u64);
    ImportedModel { id: name.to_owned(), aliases: Vec::new(), layers, cache_min_tokens, unexpressed_charges }
}

/// Layers keyed by service tier and cache mode. The unconditional layer sorts first.
type LayersByVariant = BTreeMap<(Option<&'static str>, Option<CacheMode>), PriceLayer>;

fn build_layers(variants: LayersByVariant, shared: &Conditions) -> Vec<PriceLayer> {
    let layers = variants.into_iter().map(|((tier, cache_mode), layer)| PriceLayer {
        conditions: Conditions { service_tier: tier.map(Box::from), cache_mode, ..shared.clone() },
        ..layer
    });
    layers.collect()
}

fn add_prices(
    entry: &JsonObject,
    tokens_above: Option<u64>,
    variants: &mut LayersByVariant,
    unexpressed_charges: &mut BTreeSet<String>,
) {
    let is_charge =
        |key: &str| ["cost", "multiplier"].iter().any(|substring| key.contains(substring)) && !key.contains("_dbu_");
    for (key, value) in entry.iter().filter(|(key, value)| is_charge(key) && !value.is_null()) {
        let (base_key, tier) = TIER_SUFFIXES
            .iter()
            .find_map(|(suffix, tier)| Some((key.strip_suffix(suffix)?, Some(*tier))))
            .unwrap_or((key, None));
        let threshold = base_key.strip_suffix("k_tokens").and_then(|base_key| base_key.rsplit_once("_above_"));
        let threshold = threshold.and_then(|(base_key, thousands)| Some((base_key, thousands.parse::<u32>().ok()?)));
        let (base_key, tokens_above) = threshold
            .map_or((base_key, tokens_above), |(base_key, thousands)| (base_key, Some(u64::from(thousands) * 1000)));
        let cache_mode = base_key.starts_with("explicit_").then_some(CacheMode::Explicit);

        // Usage does not report a search's context size, so use the default size, medium.
        let number = value.get("search_context_size_medium").unwrap_or(value);
        let parsed_price = parse_item_kind(base_key.trim_start_matches("explicit_")).and_then(|kind| {
            Some((kind, parse_price(number, Decimal::from(if kind.is_fee() { 1 } else { 1_000_000 }))?))
        });
        let is_redundant = match base_key {
            "output_cost_per_reasoning_token" => entry.get("output_cost_per_token") == Some(value),
            "input_cost_per_image_token" | "input_cost_per_video_token" => {
                entry.get("input_cost_per_token") == Some(value)
            }
            _ => value.as_f64() == Some(0.0),
        };
        match parsed_price {
            Some((kind, price)) => {
                _ = variants
                    .entry((tier, cache_mode))
                    .or_default()
                    .get_prices_mut(tokens_above)
                    .entry(kind)
                    .or_insert(price)
            }
            None if is_redundant => {}
            None => _ = unexpressed_charges.insert(base_key.to_owned()),
        }
    }
}

fn parse_item_kind(base_key: &str) -> Option<ItemKind> {
    Some(match base_key {
        "input_cost_per_token" => ItemKind::Input,
        "cache_read_input_token_cost" | "input_cost_per_token_cache_hit" => ItemKind::CacheRead,
        "cache_creation_input_token_cost" => ItemKind::CacheWrite,
        "cache_creation_input_token_cost_above_1hr" | "cache_creation_input_token_cost_above_12hr" => {
            ItemKind::CacheWriteLong
        }
        "output_cost_per_token" => ItemKind::Output,
        "input_cost_per_audio_token" => ItemKind::AudioInput,
        "cache_read_input_audio_token_cost" => ItemKind::AudioCacheRead,
        "output_cost_per_audio_token" => ItemKind::AudioOutput,
        "search_context_cost_per_query" => ItemKind::WebSearch,
        "input_cost_per_request" => ItemKind::PerRequest,
        _ => return None,
    })
}

/// LiteLLM numbers weekdays from 1, and writes a whole day as `00:00-00:00`.
fn parse_off_peak_conditions(off_peak: &JsonObject) -> Option<Conditions> {
    let texts = off_peak.get("hours_utc")?;
    let texts = texts.as_array().map_or(std::slice::from_ref(texts), Vec::as_slice);
    let hours = texts.iter().map(|text| parse_time_window(&text.as_str()?.replace("-00:00", "-24:00")));
    let days = off_peak.get("weekdays").and_then(Value::as_array).into_iter().flatten();
    let weekdays = days.map(|day| day.as_i64().filter(|day| (1..=7).contains(day)).map(|day| day - 1));
    Some(Conditions {
        hours: hours.collect::<Option<_>>()?,
        weekdays: weekdays.collect::<Option<_>>()?,
        ..Conditions::default()
    })
}

fn iter_objects(list: Option<&Value>) -> impl Iterator<Item = &JsonObject> {
    list.and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_object)
}
