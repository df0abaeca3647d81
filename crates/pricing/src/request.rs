//! A request parsed from its event: validated, normalized into buckets, and not yet priced.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{Flags, Money, Quantities};

/// The origin of a request's token counts. Among events for one request, the greatest value takes precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum UsageSource {
    Failed = 0,
    Estimated = 1,
    Reported = 2,
    Void = 3,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum CacheMode {
    #[default]
    Automatic = 0,
    Explicit = 1,
}

impl CacheMode {
    pub fn as_str(self) -> &'static str {
        match self {
            CacheMode::Automatic => "automatic",
            CacheMode::Explicit => "explicit",
        }
    }
}

/// The usage of one model within a request.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct UsageLine<'a> {
    /// The model name in the event, before alias resolution.
    pub model: Cow<'a, str>,
    pub quantities: Quantities,
}

/// A validated event. An absent string field is empty, and an absent numeric field is zero.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Request<'a> {
    pub request_id: Cow<'a, str>,
    pub timestamp_ms: i64,
    pub account: Cow<'a, str>,
    pub revision: u16,
    pub usage_source: UsageSource,
    pub status: u16,
    pub latency_ms: u32,
    pub provider: Cow<'a, str>,
    pub key_id: Cow<'a, str>,
    pub user: Cow<'a, str>,
    pub session: Cow<'a, str>,
    pub endpoint: Cow<'a, str>,
    pub service_tier: Cow<'a, str>,
    /// The plan id in the event, which the catalog may lack.
    pub plan: Cow<'a, str>,
    pub cache_mode: CacheMode,
    /// Keys are distinct.
    pub tags: SmallVec<(Cow<'a, str>, Cow<'a, str>), 2>,
    pub flags: Flags,
    /// The redacted usage JSON if normalizing it set a flag, and otherwise empty. At most 4 KiB.
    pub raw_usage: String,
    /// The cost reported by the provider, in US dollars.
    pub provider_cost: Option<Money>,
    /// From 1 to 255 lines. The first is the main line.
    pub lines: SmallVec<UsageLine<'a>, 1>,
}

/// The attributes of a usage line that select its rate card.
#[derive(Debug, Clone, Copy, Default)]
pub struct PricingTerms<'a> {
    pub model: &'a str,
    pub account: &'a str,
    pub plan: &'a str,
    pub provider: &'a str,
    pub service_tier: &'a str,
    pub cache_mode: CacheMode,
    pub timestamp_ms: i64,
    pub prompt_tokens: u64,
}

impl Request<'_> {
    #[inline]
    pub fn pricing_terms<'t>(&'t self, line: &'t UsageLine<'_>) -> PricingTerms<'t> {
        PricingTerms {
            model: &line.model,
            account: &self.account,
            plan: &self.plan,
            provider: &self.provider,
            service_tier: &self.service_tier,
            cache_mode: self.cache_mode,
            timestamp_ms: self.timestamp_ms,
            prompt_tokens: line.quantities.tokens.prompt_tokens(),
        }
    }
}
