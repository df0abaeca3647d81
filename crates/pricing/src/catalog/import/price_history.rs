//! Converts the price history and price variants of one genai-prices model to price layers.

use std::collections::{BTreeMap, BTreeSet};

use rust_decimal::Decimal;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::imported_model::{PriceLayer, parse_price};
use crate::ItemKind;
use crate::catalog::conditions::{Conditions, Period, parse_time_window};
use crate::catalog::instant::parse_instant;

/// DeepSeek doubled its prices in two daily windows from 2026-08-17, and exempted weekends from 2026-08-23.
const DEEPSEEK_PEAKS_FROM: i64 = 1_786_924_800_000;
const DEEPSEEK_WEEKDAYS_FROM: i64 = 1_787_443_200_000;
const DEEPSEEK_PEAKS: [(i64, i64); 2] = [(60, 240), (360, 600)];

#[derive(Deserialize)]
pub(super) struct PriceHistory {
    prices: BasePrices,
    price_variants: Option<Vec<PriceEntry>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum BasePrices {
    Dated(Vec<PriceEntry>),
    Fixed(Map<String, Value>),
}

#[derive(Deserialize)]
struct PriceEntry {
    #[serde(default)]
    when: BTreeMap<String, String>,
    constraint: Option<BTreeMap<String, String>>,
    prices: Map<String, Value>,
}

impl PriceHistory {
    pub(super) fn to_layers(&self, provider: &str, unexpressed_charges: &mut BTreeSet<String>) -> Vec<PriceLayer> {
        let mut layers = match &self.prices {
            BasePrices::Fixed(prices) => vec![parse_layer(prices, unexpressed_charges)],
            BasePrices::Dated(entries) => {
                entries.iter().filter_map(|entry| entry.to_layer(unexpressed_charges)).collect()
            }
        };
        layers.iter_mut().for_each(|layer| layer.is_complete = true);
        // The first entry is also the default when no entry's constraint matches.
        if let Some(first) = layers.first_mut() {
            first.conditions = Conditions::default();
        }
        if provider == "deepseek" {
            correct_deepseek_peak_layers(&mut layers);
        }
        // Reversed, because genai-prices applies the first matching variant and a catalog the last matching rule.
        let variants =
            self.price_variants.iter().flatten().rev().filter_map(|entry| entry.to_layer(unexpressed_charges));
        layers.extend(variants.filter(|variant| !variant.prices.is_empty()));
        layers
    }
}

impl PriceEntry {
    fn to_layer(&self, unexpressed_charges: &mut BTreeSet<String>) -> Option<PriceLayer> {
        let Some(conditions) = self.parse_conditions() else {
            let constraints =
                self.when.iter().chain(self.constraint.iter().flatten().filter(|(key, _)| *key != "start_date"));
            let conditions: Vec<String> = constraints.map(|(key, value)| format!("{key} is {value}")).collect();
            unexpressed_charges.insert(format!("the price when {}", conditions.join(" and ")));
            return None;
        };
        Some(PriceLayer { conditions, ..parse_layer(&self.prices, unexpressed_charges) })
    }

    fn parse_conditions(&self) -> Option<Conditions> {
        let mut conditions = Conditions::default();
        for (key, value) in &self.when {
            let is_tier = matches!(&**key, "service_tier" | "processing" | "speed");
            if !is_tier || conditions.service_tier.replace(crate::normalize_service_tier(value.into()).into()).is_some()
            {
                return None;
            }
        }
        let Some(constraint) = &self.constraint else { return Some(conditions) };
        let get_time =
            |key| constraint.get(key).map(|time| time.strip_suffix(":00Z").or(time.strip_suffix(":00+00:00")));
        match (constraint.get("start_date"), get_time("start_time"), get_time("end_time"), constraint.len()) {
            (Some(date), None, None, 1) => conditions.period.from = parse_instant(date)?,
            (None, Some(start), Some(end), 2) => {
                conditions.hours = vec![parse_time_window(&format!("{}-{}", start?, end?))?]
            }
            _ => return None,
        }
        Some(conditions)
    }
}

fn parse_layer(prices: &Map<String, Value>, unexpressed_charges: &mut BTreeSet<String>) -> PriceLayer {
    let mut layer = PriceLayer::default();
    for (key, value) in prices.iter().filter(|(_, value)| !value.is_null()) {
        let kind = parse_item_kind(key);
        let factor = if kind.is_some_and(ItemKind::is_fee) { Decimal::new(1, 3) } else { Decimal::ONE };
        match (kind, parse_price(value.get("base").unwrap_or(value), factor)) {
            (Some(kind), Some(base)) => {
                layer.prices.insert(kind, base);
                for tier in value["tiers"].as_array().into_iter().flatten() {
                    layer
                        .get_prices_mut(tier["start"].as_u64())
                        .extend(parse_price(&tier["price"], factor).map(|price| (kind, price)));
                }
            }
            _ if prices.get(get_parent_price_key(key)) == Some(value) => {}
            _ => _ = unexpressed_charges.insert(describe_price_key(key)),
        }
    }
    layer
}

fn parse_item_kind(key: &str) -> Option<ItemKind> {
    Some(match key {
        "input_mtok" => ItemKind::Input,
        "cache_read_mtok" => ItemKind::CacheRead,
        "cache_write_mtok" => ItemKind::CacheWrite,
        "cache_write_1h_mtok" => ItemKind::CacheWriteLong,
        "output_mtok" => ItemKind::Output,
        "input_audio_mtok" => ItemKind::AudioInput,
        "cache_audio_read_mtok" => ItemKind::AudioCacheRead,
        "output_audio_mtok" => ItemKind::AudioOutput,
        "web_searches_kcount" => ItemKind::WebSearch,
        "requests_kcount" => ItemKind::PerRequest,
        _ => return None,
    })
}

fn describe_price_key(key: &str) -> String {
    let units = [("_mtok", " tokens"), ("_kcount", ""), ("_kpages", " pages"), ("_mchars", " characters")];
    let description = units.iter().find_map(|(suffix, unit)| Some(format!("{}{unit}", key.strip_suffix(suffix)?)));
    format!("the price of {}", description.as_deref().unwrap_or(key).replace("storage_", "file_").replace('_', " "))
}

/// Returns the key of the price that a catalog applies to the tokens of `key`. If both are equal, nothing is omitted.
fn get_parent_price_key(key: &str) -> &'static str {
    match key {
        "input_image_mtok" | "input_video_mtok" => "input_mtok",
        "cache_image_read_mtok" | "cache_video_read_mtok" => "cache_read_mtok",
        "cache_write_5m_mtok" => "cache_write_mtok",
        "output_reasoning_mtok" | "output_image_mtok" | "output_video_mtok" => "output_mtok",
        _ => "",
    }
}

/// genai-prices cannot combine a date, a time window and a weekday, so it applies the current peak price on weekends
/// and before peak pricing began. Its comments document the real rule, which a catalog can express.
fn correct_deepseek_peak_layers(layers: &mut Vec<PriceLayer>) {
    let (peaks, dated): (Vec<PriceLayer>, Vec<PriceLayer>) =
        layers.iter().cloned().partition(|layer| !layer.conditions.hours.is_empty());
    let double_prices = |layer: &PriceLayer| layer.clone().scale_prices(Decimal::TWO);
    let is_half_of_peak = |latest: &PriceLayer| peaks.iter().all(|peak| peak.prices == double_prices(latest).prices);
    if !peaks.iter().map(|peak| peak.conditions.hours[0]).eq(DEEPSEEK_PEAKS)
        || !dated.last().is_some_and(is_half_of_peak)
    {
        return;
    }
    layers.clone_from(&dated);
    let peak_periods = [(DEEPSEEK_PEAKS_FROM, DEEPSEEK_WEEKDAYS_FROM, 0), (DEEPSEEK_WEEKDAYS_FROM, i64::MAX, 5)];
    for (index, off_peak) in dated.iter().enumerate() {
        let next_from = dated.get(index + 1).map_or(i64::MAX, |layer| layer.conditions.period.from);
        for (from, until, weekday_count) in peak_periods {
            let period = Period { from: from.max(off_peak.conditions.period.from), until: until.min(next_from) };
            let (weekdays, hours) = ((0..weekday_count).collect(), DEEPSEEK_PEAKS.to_vec());
            let conditions = Conditions { period, weekdays, hours, ..Conditions::default() };
            layers.extend((period.from < period.until).then(|| PriceLayer { conditions, ..double_prices(off_peak) }));
        }
    }
}
