//! Potential savings: what a request would have cost with its tokens in other buckets, at its own rate card.

use meterbook_pricing::{Buckets, ItemKind, Money, Quantities, RateCard, UsageSource};

use super::kind::FindingKind;
use super::sample::Turn;

pub(super) fn compute_token_cost(card: &RateCard, tokens: Buckets) -> Money {
    card.compute_cost(&Quantities { tokens, ..Quantities::default() }, UsageSource::Reported, true).cost
}

/// Whether `card` has its own rate for `kind`, and not a fallback to another rate.
pub(super) fn has_price(card: &RateCard, kind: ItemKind) -> bool {
    !card.fallbacks.contains(&kind)
}

/// Returns the cost of `turn` minus its cost without the problem `kind`. `previous` is the turn whose prompt it could
/// have read from the cache.
pub(super) fn compute_potential_savings(
    kind: FindingKind,
    card: &RateCard,
    turn: &Turn,
    previous: Option<&Turn>,
) -> Money {
    let tokens = turn.tokens;
    let improved_tokens = match (kind, previous) {
        // Reads are charged as input here, so a tenth of the tokens costs the same as all of them at a tenth of the
        // price.
        (FindingKind::NoCachePrice, _) => Buckets { cache_read: tokens.cache_read / 10, ..tokens },
        (FindingKind::WritesSeldomRead, _) => Buckets {
            input: tokens.input.saturating_add(tokens.cache_write),
            cache_write: 0,
            cache_write_long: 0,
            ..tokens
        },
        (_, Some(previous)) => simulate_cache_hit(tokens, previous),
        (_, None) => tokens,
    };
    (compute_token_cost(card, tokens) - compute_token_cost(card, improved_tokens)).max(Money::ZERO)
}

/// Returns `tokens` as if the whole prompt of `previous` had been read from the cache. The additional reads replace
/// cache writes first, then uncached input.
pub(super) fn simulate_cache_hit(tokens: Buckets, previous: &Turn) -> Buckets {
    let shared_tokens = u32::try_from(tokens.prompt_tokens().min(previous.tokens.prompt_tokens())).unwrap_or(u32::MAX);
    let additional_reads = shared_tokens.saturating_sub(tokens.cache_read);
    let cache_write = tokens.cache_write.saturating_sub(additional_reads);
    Buckets {
        input: tokens.input - additional_reads.saturating_sub(tokens.cache_write),
        cache_read: tokens.cache_read + additional_reads,
        cache_write,
        cache_write_long: tokens.cache_write_long.min(cache_write),
        ..tokens
    }
}
