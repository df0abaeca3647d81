//! Groups cache misses by cause, account, key and model, prices them, and drops the insignificant groups.

use std::cmp::Reverse;

use foldhash::HashMap;
use meterbook_pricing::{Buckets, Currency, ItemKind, Money};

use super::causes::{MissCause, get_long_lifetime_ms};
use super::kind::FindingKind;
use super::sample::{Sample, Turn};
use super::savings::{compute_potential_savings, compute_token_cost, has_price, simulate_cache_hit};

/// Healthy traffic has occasional misses. Misses within sessions are reported if their potential savings exceed their
/// sources' cost divided by this.
const SIGNIFICANCE_DIVISOR: i128 = 100;
/// Without session ids, unrelated requests can resemble a conversation by chance, so the thresholds are higher.
const MIN_INFERRED_MISSES: usize = 3;
const INFERRED_SIGNIFICANCE_DIVISOR: i128 = 20;

/// Identifies a finding. An empty name matches any value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct MissGroupKey<'a> {
    pub kind: FindingKind,
    pub account: &'a str,
    pub key_id: &'a str,
    pub model: &'a str,
    pub currency: Option<Currency>,
    pub inferred: bool,
}

/// The misses of one finding.
#[derive(Default)]
pub(super) struct MissGroup<'a> {
    /// Never empty.
    pub misses: Vec<Miss<'a>>,
    /// For cache expiry on a model with a long cache lifetime: the sources' cost as billed, and with that lifetime.
    pub long_lifetime_costs: Option<(Money, Money)>,
}

pub(super) struct Miss<'a> {
    pub turn: &'a Turn,
    pub previous: Option<&'a Turn>,
    pub potential_savings: Money,
}

impl MissGroup<'_> {
    pub fn sum_potential_savings(&self) -> Money {
        self.misses.iter().map(|miss| miss.potential_savings).sum()
    }
}

/// The cost of a source's cacheable prompts.
#[derive(Clone, Copy, Default)]
struct SourceCost {
    billed: Money,
    with_long_lifetime: Money,
}

/// `causes` has an entry for each turn. Returns the groups by potential savings, highest first.
pub(super) fn group_misses<'a>(
    sample: &'a Sample,
    causes: &[Option<MissCause>],
) -> Vec<(MissGroupKey<'a>, MissGroup<'a>)> {
    let mut groups: HashMap<MissGroupKey<'_>, MissGroup<'_>> = HashMap::default();
    for (turn, cause) in sample.turns.iter().zip(causes) {
        let (source, card) = (&sample.sources[turn.source_index], sample.get_rate_card(turn));
        let (currency, previous) = (card.map(|card| card.currency), cause.and_then(|cause| cause.previous));
        let previous = previous.map(|index| &sample.turns[index]);
        let mut record_miss = |kind: FindingKind| {
            let (account, key_id) =
                if kind == FindingKind::NoCachePrice { ("", "") } else { (&*source.account, &*source.key_id) };
            let model = if kind == FindingKind::ModelSwitch { "" } else { &source.model };
            let inferred = kind.is_within_session() && !turn.has_session;
            let potential_savings =
                card.map(|card| compute_potential_savings(kind, card, turn, previous)).unwrap_or_default();
            let group = groups.entry(MissGroupKey { kind, account, key_id, model, currency, inferred }).or_default();
            group.misses.push(Miss { turn, previous, potential_savings });
        };
        let reads_are_cheaper = card.is_none_or(|card| has_price(card, ItemKind::CacheRead));
        if !reads_are_cheaper && turn.tokens.cache_read > 0 {
            record_miss(FindingKind::NoCachePrice);
        }
        // A model with no cache price probably has no cache.
        if let Some(cause) = cause.filter(|cause| reads_are_cheaper || cause.kind != FindingKind::NeverHit) {
            record_miss(cause.kind);
        }
    }

    let costs_by_source = sum_source_costs(sample, causes);
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.retain_mut(|(key, group)| {
        let mut sources: Vec<usize> = group.misses.iter().map(|miss| miss.turn.source_index).collect();
        sources.sort_unstable();
        sources.dedup();
        let source_costs: Vec<&SourceCost> =
            sources.iter().filter_map(|source| costs_by_source.get(&(*source, key.currency))).collect();
        let card = sample.get_rate_card(group.misses[0].turn);
        if key.kind == FindingKind::Expired && card.is_some_and(|card| has_price(card, ItemKind::CacheWriteLong)) {
            let costs = source_costs.iter().map(|source_cost| (source_cost.billed, source_cost.with_long_lifetime));
            group.long_lifetime_costs = costs.reduce(|sum, costs| (sum.0 + costs.0, sum.1 + costs.1));
        }
        !key.kind.is_within_session()
            || is_significant(key, group, source_costs.iter().map(|source_cost| source_cost.billed).sum())
    });
    groups.sort_by_cached_key(|(key, group)| (Reverse(group.sum_potential_savings()), *key));
    groups
}

/// Sums costs by source index and currency, for the sources that have a miss within a session.
fn sum_source_costs(sample: &Sample, causes: &[Option<MissCause>]) -> HashMap<(usize, Option<Currency>), SourceCost> {
    let mut has_session_miss = vec![false; sample.sources.len()];
    for (turn, cause) in sample.turns.iter().zip(causes) {
        has_session_miss[turn.source_index] |= cause.is_some_and(|cause| cause.kind.is_within_session());
    }
    let mut costs: HashMap<_, SourceCost> = HashMap::default();
    for (turn, cause) in sample.turns.iter().zip(causes).filter(|(turn, _)| has_session_miss[turn.source_index]) {
        let Some(card) = sample.get_rate_card(turn) else { continue };
        let long_lifetime_ms = get_long_lifetime_ms(sample.sources[turn.source_index].hints);
        let expired_index = cause.filter(|cause| cause.kind == FindingKind::Expired).and_then(|cause| cause.previous);
        let unexpired_previous = expired_index
            .map(|index| &sample.turns[index])
            .filter(|previous| turn.timestamp_ms - previous.timestamp_ms <= long_lifetime_ms);
        let tokens = unexpired_previous.map_or(turn.tokens, |previous| simulate_cache_hit(turn.tokens, previous));
        let source_cost = costs.entry((turn.source_index, Some(card.currency))).or_default();
        source_cost.billed += compute_token_cost(card, turn.tokens);
        source_cost.with_long_lifetime +=
            compute_token_cost(card, Buckets { cache_write_long: tokens.cache_write, ..tokens });
    }
    costs
}

fn is_significant(key: &MissGroupKey<'_>, group: &MissGroup<'_>, source_cost: Money) -> bool {
    let (min_misses, divisor) =
        if key.inferred { (MIN_INFERRED_MISSES, INFERRED_SIGNIFICANCE_DIVISOR) } else { (1, SIGNIFICANCE_DIVISOR) };
    group.misses.len() >= min_misses && group.sum_potential_savings().atto() > source_cost.atto() / divisor
}
