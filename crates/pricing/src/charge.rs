//! The cost of a usage line, as a total or as disjoint items.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::named_enum::define_named_enum;
use crate::{Money, Quantities};

/// Prices by item kind: per million tokens, or per unit for fees.
pub type Rates = BTreeMap<ItemKind, Decimal>;

define_named_enum! {
    /// A separately priced quantity. Its name is its price key in the catalog.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    pub enum ItemKind {
        Input = "input",
        CacheRead = "cache_read",
        CacheWrite = "cache_write",
        CacheWriteLong = "cache_write_long",
        Output = "output",
        AudioInput = "audio_input",
        AudioCacheRead = "audio_cache_read",
        AudioOutput = "audio_output",
        WebSearch = "web_search",
        PerRequest = "per_request",
    }
}

impl ItemKind {
    pub const ALL: [ItemKind; 10] = [
        Self::Input,
        Self::CacheRead,
        Self::CacheWrite,
        Self::CacheWriteLong,
        Self::Output,
        Self::AudioInput,
        Self::AudioCacheRead,
        Self::AudioOutput,
        Self::WebSearch,
        Self::PerRequest,
    ];

    /// A fee is priced per unit. Everything else is priced per million tokens.
    pub(crate) fn is_fee(self) -> bool {
        matches!(self, Self::WebSearch | Self::PerRequest)
    }

    /// Returns this kind's price in `explicit_rates`, or else that of its first fallback kind, or else zero.
    pub(crate) fn resolve_price(self, explicit_rates: &Rates) -> Decimal {
        let fallback_kinds: &[ItemKind] = match self {
            Self::CacheRead | Self::CacheWrite | Self::AudioInput => &[Self::Input],
            Self::CacheWriteLong => &[Self::CacheWrite, Self::Input],
            Self::AudioCacheRead => &[Self::CacheRead, Self::AudioInput, Self::Input],
            Self::AudioOutput => &[Self::Output],
            Self::Input | Self::Output | Self::WebSearch | Self::PerRequest => &[],
        };
        [self].iter().chain(fallback_kinds).find_map(|kind| explicit_rates.get(kind)).copied().unwrap_or_default()
    }

    /// The kind that these tokens would be billed as without caching.
    pub(crate) const fn to_uncached(self) -> ItemKind {
        match self {
            Self::CacheRead | Self::CacheWrite | Self::CacheWriteLong => Self::Input,
            Self::AudioCacheRead => Self::AudioInput,
            other => other,
        }
    }

    /// Splits `quantities` into disjoint counts, in the order of [`ItemKind::ALL`].
    #[inline]
    pub(crate) fn split_quantities(quantities: &Quantities, is_main_line: bool) -> [u32; 10] {
        let tokens = &quantities.tokens;
        let cache_write_long = tokens.cache_write_long.min(tokens.cache_write);
        let audio_input = quantities.audio_input.min(tokens.input);
        let audio_cache_read = quantities.audio_cache_read.min(tokens.cache_read);
        let audio_output = quantities.audio_output.min(tokens.output);
        [
            tokens.input - audio_input,
            tokens.cache_read - audio_cache_read,
            tokens.cache_write - cache_write_long,
            cache_write_long,
            tokens.output - audio_output,
            audio_input,
            audio_cache_read,
            audio_output,
            quantities.web_searches,
            u32::from(is_main_line),
        ]
    }
}

/// The total cost of one usage line.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Cost {
    pub cost: Money,
    /// The cost without caching, minus `cost`. Negative if the cache write premium exceeds the read savings.
    pub saved: Money,
}

/// The itemised cost of one usage line.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Charge {
    /// The items' costs sum to `cost`, and their list costs to `list_cost`.
    pub items: SmallVec<ChargeItem, 6>,
    pub list_cost: Money,
    /// `list_cost` minus `cost`.
    pub discount: Money,
    pub cost: Money,
    pub saved: Money,
}

/// The quantity, rate and cost of one [`ItemKind`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct ChargeItem {
    pub kind: ItemKind,
    pub quantity: u64,
    /// In the billing currency, with the markup and before the discount.
    pub rate: Decimal,
    pub list_cost: Money,
    pub cost: Money,
}
