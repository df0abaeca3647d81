//! The parsed content of a usage object, before normalization.

use std::borrow::Cow;

use rust_decimal::Decimal;

use super::counters::{CounterKind, Counters, FormatMarkers};
use super::field_aliases::{Attribute, CostField};
use super::normalization::normalize_counters;
use crate::json::{self, ShallowValue};
use crate::money::parse_exact_decimal;
use crate::{CacheMode, Flags, Money, Rejection, RejectionCode};

/// One model invocation within a request: an entry of Anthropic's `iterations`.
#[derive(Debug)]
pub(super) struct Iteration<'a> {
    pub kind: Cow<'a, str>,
    pub model: Cow<'a, str>,
    pub counters: Counters,
}

/// The counters and pricing attributes of a usage object, merged over its snapshots.
#[derive(Debug, Default)]
pub(crate) struct Usage<'a> {
    pub counters: Counters,
    pub tier: Option<Cow<'a, str>>,
    pub cache_mode: CacheMode,
    /// Boxed, because few usage objects need these fields and this struct is on the hot path.
    pub(super) extras: Option<Box<UsageExtras<'a>>>,
    is_fast_mode: bool,
    is_byok: bool,
    cost: Option<Money>,
    upstream_cost: Option<Money>,
}

/// The fields of [`Usage`] that are usually absent.
#[derive(Debug, Default)]
pub(super) struct UsageExtras<'a> {
    /// The first invalid field. It rejects the event only if the usage is needed, so parsing continues.
    pub rejection: Option<Rejection>,
    pub iterations: Vec<Iteration<'a>>,
    pub iteration_type: Cow<'a, str>,
    pub iteration_model: Cow<'a, str>,
    pub provider_usage: Option<Usage<'a>>,
}

impl<'a> Usage<'a> {
    pub(super) fn get_or_insert_extras(&mut self) -> &mut UsageExtras<'a> {
        self.extras.get_or_insert_default()
    }

    #[cold]
    pub(crate) fn record_rejection(&mut self, rejection: Rejection) {
        self.get_or_insert_extras().rejection.get_or_insert(rejection);
    }

    pub(crate) fn take_rejection(&mut self) -> Option<Rejection> {
        self.extras.as_mut()?.rejection.take()
    }

    /// With BYOK (bring your own key), OpenRouter's `cost` is only its fee, and the provider bills the upstream cost.
    pub(crate) fn get_provider_cost(&self) -> Option<Money> {
        match self.upstream_cost {
            Some(upstream) if self.is_byok => Some(upstream + self.cost.unwrap_or_default()),
            _ => self.cost,
        }
    }

    /// Anthropic reports fast mode in a separate field, but prices it as a service tier.
    pub(crate) fn take_tier(&mut self) -> Option<Cow<'a, str>> {
        if self.is_fast_mode { Some(Cow::Borrowed("fast")) } else { self.tier.take() }
    }

    /// Replaces the AI SDK's summary with the nested provider object, which has more detail, such as cache write TTLs.
    /// A provider object with fewer output tokens is only a stream's first snapshot, and is ignored.
    #[inline]
    pub(super) fn prefer_provider_usage(&mut self) {
        let count_output_tokens = |usage: &Usage<'_>| normalize_counters(&usage.counters, None).output_tokens();
        if let Some(mut provider_usage) = self.extras.as_mut().and_then(|extras| extras.provider_usage.take())
            && provider_usage.counters.has_input()
            && provider_usage.take_rejection().is_none()
            && count_output_tokens(&provider_usage) >= count_output_tokens(self)
        {
            *self = provider_usage;
        }
    }

    #[inline(always)]
    pub(super) fn record_count(
        &mut self,
        kind: CounterKind,
        markers: FormatMarkers,
        key: &str,
        value: &ShallowValue<'_>,
    ) {
        match parse_count("usage", key, value) {
            Ok(None) => {}
            Ok(Some(value)) => {
                self.counters.merge_value(kind, value);
                self.counters.markers |= markers;
            }
            Err(rejection) => self.record_rejection(rejection),
        }
    }

    pub(super) fn record_attribute(&mut self, attribute: Attribute, value: ShallowValue<'a>) {
        match (attribute, value) {
            (Attribute::Tier, ShallowValue::Text(tier)) if !tier.is_empty() => self.tier = Some(tier),
            (Attribute::Speed, ShallowValue::Text(speed)) => self.is_fast_mode = speed == "fast",
            (Attribute::Region, ShallowValue::Text(region)) if region == "us" => {
                self.counters.flags |= Flags::REGIONAL_PRICE
            }
            (Attribute::CacheType, ShallowValue::Text(kind)) if kind == "ephemeral" => {
                self.cache_mode = CacheMode::Explicit
            }
            (Attribute::IsByok, ShallowValue::Bool(is_byok)) => self.is_byok = is_byok,
            (Attribute::IterationType, ShallowValue::Text(kind)) => self.get_or_insert_extras().iteration_type = kind,
            (Attribute::IterationModel, ShallowValue::Text(model)) => {
                self.get_or_insert_extras().iteration_model = model
            }
            _ => {}
        }
    }

    /// The provider's cost is used only for comparison, so an invalid `value` is ignored.
    pub(super) fn record_cost(&mut self, cost_field: CostField, value: &str) {
        const MAX_PROVIDER_COST: Decimal = Decimal::from_parts(1_000_000_000, 0, 0, false, 0);
        let number = parse_exact_decimal(json::find_member(value, "total_cost").unwrap_or(value).trim_matches('"'));
        let unit = if cost_field == CostField::Ticks { Decimal::new(1, 10) } else { Decimal::ONE };
        let dollars = number.and_then(|number| number.checked_mul(unit));
        let cost = dollars
            .filter(|dollars| !dollars.is_sign_negative() && *dollars <= MAX_PROVIDER_COST)
            .and_then(Money::from_decimal_rounded);
        let target = if cost_field == CostField::Upstream { &mut self.upstream_cost } else { &mut self.cost };
        *target = cost.or(*target);
        if cost_field == CostField::Ticks {
            self.counters.markers |= FormatMarkers::XAI;
        }
    }
}

/// Parses the token count in field `key` of the object named `parent`. Returns `None` for null.
#[inline]
pub(crate) fn parse_count(parent: &str, key: &str, value: &ShallowValue<'_>) -> Result<Option<u32>, Rejection> {
    #[cold]
    fn build_rejection(parent: &str, key: &str, value: &ShallowValue<'_>) -> Rejection {
        if value.to_u64().is_some() {
            let message = format!("{key} in {parent} is above the limit of 4,294,967,295");
            return Rejection::new(RejectionCode::TooManyTokens, message);
        }
        let message = format!("{key} in {parent} must be a whole number of zero or more, but is {value}");
        Rejection::new(RejectionCode::InvalidUsage, message)
    }

    match value.to_u64().map(u32::try_from) {
        Some(Ok(count)) => Ok(Some(count)),
        None if matches!(value, ShallowValue::Null) => Ok(None),
        _ => Err(build_rejection(parent, key, value)),
    }
}
