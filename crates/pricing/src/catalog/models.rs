//! A model's entry in the catalog.

use jiff::SignedDuration;
use rust_decimal::Decimal;
use serde::Serialize;

use super::conditions::Conditions;
use super::table_reader::{Result, TableReader};
use crate::unit_prices::MAX_RATE;
use crate::{Currency, ItemKind, PriceSource, Rates};

#[derive(Debug, Clone)]
pub(super) struct Model {
    pub id: String,
    pub aliases: Vec<String>,
    pub currency: Currency,
    pub source: PriceSource,
    pub prices: PriceSchedule,
    pub cache_hints: CacheHints,
    pub unexpressed_charges: Vec<String>,
}

/// Base prices, and the rules that override them.
#[derive(Debug, Clone)]
pub(super) struct PriceSchedule {
    pub base: Rates,
    pub rules: Vec<Rule>,
}

/// Price overrides that apply to requests that satisfy `conditions`.
#[derive(Debug, Clone)]
pub(super) struct Rule {
    pub conditions: Conditions,
    pub prices: Rates,
}

/// A model's prompt cache parameters. They are used to explain cache misses and do not affect prices.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct CacheHints {
    pub min_tokens: u32,
    pub ttl_seconds: u32,
}

impl Default for CacheHints {
    fn default() -> CacheHints {
        CacheHints { min_tokens: 1024, ttl_seconds: 300 }
    }
}

impl Model {
    pub(super) fn from_table(table: &mut TableReader<'_>, currency: Currency, source: PriceSource) -> Result<Model> {
        let to_owned_strings = |texts: Option<Vec<&str>>| texts.into_iter().flatten().map(String::from).collect();
        let id = table.read_string("id")?;
        let aliases = to_owned_strings(table.read_strings("aliases")?);
        let currency = table.read_parsed("currency")?.unwrap_or(currency);
        let prices = PriceSchedule::from_table(table)?;
        let cache_hints = read_cache_hints(table)?;
        let unexpressed_charges = to_owned_strings(table.read_strings("unexpressed_charges")?);
        table.reject_unknown_keys()?;
        let id = table.require_value("id", id)?.to_owned();
        // An accidentally omitted price must not make tokens free.
        if let Some(kind) = [ItemKind::Input, ItemKind::Output].iter().find(|kind| !prices.base.contains_key(kind)) {
            return Err(
                table.build_error("id", format!("{id} has no {0} price; write {0} = 0 if it is free", kind.as_str()))
            );
        }
        Ok(Model { id, aliases, currency, source, prices, cache_hints, unexpressed_charges })
    }
}

impl PriceSchedule {
    pub(super) fn from_table(table: &mut TableReader<'_>) -> Result<PriceSchedule> {
        let base = read_rates(table)?;
        let rules = table.read_tables("rules")?.into_iter().map(|mut table| {
            let rule = Rule { conditions: Conditions::from_table(&mut table)?, prices: read_rates(&mut table)? };
            table.reject_unknown_keys()?;
            if rule.prices.is_empty() { Err(table.build_error("", "this rule sets no price")) } else { Ok(rule) }
        });
        Ok(PriceSchedule { base, rules: rules.collect::<Result<_>>()? })
    }

    pub(super) fn find_max_price(&self) -> Decimal {
        let all_rates = self.rules.iter().map(|rule| &rule.prices).chain([&self.base]);
        all_rates.flat_map(Rates::values).copied().max().unwrap_or_default()
    }
}

fn read_rates(table: &mut TableReader<'_>) -> Result<Rates> {
    let mut rates = Rates::new();
    for kind in ItemKind::ALL {
        rates.extend(table.read_decimal(kind.as_str(), MAX_RATE)?.map(|price| (kind, price)));
    }
    Ok(rates)
}

fn read_cache_hints(table: &mut TableReader<'_>) -> Result<CacheHints> {
    let defaults = CacheHints::default();
    let min_tokens = table.read_unsigned("cache_min_tokens")?.unwrap_or(defaults.min_tokens);
    let ttl_seconds = table.read_string("cache_ttl")?.map_or(Some(defaults.ttl_seconds), |text| {
        u32::try_from(text.parse::<SignedDuration>().ok()?.as_secs()).ok().filter(|&seconds| seconds > 0)
    });
    let build_ttl_error =
        || table.build_error("cache_ttl", "cache_ttl must be a length of time, such as \"5m\" or \"24h\"");
    Ok(CacheHints { min_tokens, ttl_seconds: ttl_seconds.ok_or_else(build_ttl_error)? })
}
