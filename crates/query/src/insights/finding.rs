//! A finding as the API and the Cache page show it. Evidence that a customer may not see is omitted here.

use std::collections::BTreeMap;

use meterbook_auth::Scope;
use meterbook_pricing::{Currency, Money};
use meterbook_schema::format_instant;
use serde::Serialize;
use utoipa::ToSchema;

use super::causes::get_lifetime_ms;
use super::kind::FindingKind;
use super::miss_groups::{MissGroup, MissGroupKey};
use super::sample::{Sample, Turn};

const MAX_EXAMPLES: usize = 3;
const LONG_LIFETIME_ADVICE: &str =
    "Ask for the long cache lifetime. Its writes cost more, but in all it would have cost less.";

#[derive(Debug, Serialize, ToSchema)]
pub struct Finding {
    pub kind: FindingKind,
    pub title: &'static str,
    /// This and the next two are null where the finding is about several, or the requests have none.
    pub account: Option<String>,
    pub key_id: Option<String>,
    pub model: Option<String>,
    /// The requests had no session, so those of one key and user were treated as a conversation.
    pub inferred: bool,
    pub requests: u64,
    #[schema(value_type = Option<String>)]
    pub currency: Option<Currency>,
    /// The potential savings within the analysed period. Null if the model has no price.
    #[schema(value_type = Option<String>)]
    pub at_stake: Option<Money>,
    /// Whether `at_stake` depends on an assumption, which `basis` states.
    pub what_if: bool,
    pub basis: &'static str,
    pub evidence: Vec<Evidence>,
    pub advice: &'static str,
    /// The requests with the highest potential savings.
    pub examples: Vec<Example>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Evidence {
    /// A stable identifier.
    pub name: &'static str,
    pub label: &'static str,
    pub value: Measure,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Measure {
    Count(u64),
    Seconds(i64),
    /// In the finding's currency.
    #[schema(value_type = String)]
    Amount(Money),
    Text(String),
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Example {
    pub request_id: String,
    pub account: String,
    pub timestamp: String,
}

impl Finding {
    pub(super) fn new(sample: &Sample, key: MissGroupKey<'_>, mut group: MissGroup<'_>, scope: &Scope) -> Self {
        let MissGroupKey { kind, currency, inferred, .. } = key;
        let to_option = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        let is_long_lifetime_cheaper = group.long_lifetime_costs.is_some_and(|(billed, long)| long < billed);
        let evidence = collect_evidence(sample, kind, &group, scope);
        group.misses.sort_by_key(|miss| std::cmp::Reverse(miss.potential_savings));
        let examples = group.misses.iter().take(MAX_EXAMPLES).map(|miss| Example {
            request_id: sample.get_request_id(miss.turn).into(),
            account: sample.sources[miss.turn.source_index].account.clone(),
            timestamp: format_instant(miss.turn.timestamp_ms),
        });
        Self {
            kind,
            title: kind.get_title(),
            account: to_option(key.account),
            key_id: to_option(key.key_id),
            model: to_option(key.model),
            inferred,
            requests: group.misses.len() as u64,
            currency,
            at_stake: currency.map(|_| group.sum_potential_savings()),
            what_if: kind != FindingKind::WritesSeldomRead,
            basis: kind.describe_basis(),
            evidence,
            advice: if is_long_lifetime_cheaper { LONG_LIFETIME_ADVICE } else { kind.get_advice(scope.is_customer()) },
            examples: examples.collect(),
        }
    }

    /// Returns the query parameters that select the finding's account, key and model.
    pub fn list_filters(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let entries = [("account", &self.account), ("key_id", &self.key_id), ("model", &self.model)];
        entries.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

fn collect_evidence(sample: &Sample, kind: FindingKind, group: &MissGroup<'_>, scope: &Scope) -> Vec<Evidence> {
    use Measure::{Amount, Count, Seconds, Text};
    let source = &sample.sources[group.misses[0].turn.source_index];
    let list_turn_pairs = || group.misses.iter().filter_map(|miss| Some((miss.previous?, miss.turn)));
    let sum_tokens =
        |get_count: fn(&Turn) -> u32| Count(group.misses.iter().map(|miss| u64::from(get_count(miss.turn))).sum());
    let median_prompt_tokens = compute_median(group.misses.iter().map(|miss| miss.turn.tokens.prompt_tokens()));
    let mut entries = vec![("median_prompt_tokens", "Usual prompt, in tokens", Count(median_prompt_tokens))];
    let within_lifetime =
        ("within_lifetime", "Requests sent soon enough to hit", Count(list_turn_pairs().count() as u64));
    let read = ("cache_read_tokens", "Tokens read", sum_tokens(|turn| turn.tokens.cache_read));
    let written = ("cache_write_tokens", "Tokens written", sum_tokens(|turn| turn.tokens.cache_write));
    match kind {
        FindingKind::NeverHit => entries.extend([
            ("min_tokens", "The model's minimum", Count(source.hints.min_tokens.into())),
            ("too_short_requests", "Other requests, too short to cache", Count(source.too_short_count)),
            within_lifetime,
        ]),
        FindingKind::NoCachePrice => entries.push(read),
        FindingKind::WritesSeldomRead => entries.extend([written, read, within_lifetime]),
        FindingKind::MarkersDropped | FindingKind::UnreadCounter => entries.extend([read, within_lifetime]),
        FindingKind::Expired => {
            let pause_ms =
                compute_median(list_turn_pairs().map(|(previous, turn)| turn.timestamp_ms - previous.timestamp_ms));
            entries.push(("median_pause_seconds", "Usual pause", Seconds(pause_ms / 1000)));
            entries.push(("lifetime_seconds", "The cache's lifetime", Seconds(get_lifetime_ms(source.hints) / 1000)));
            if let Some((billed, long)) = group.long_lifetime_costs {
                entries.push(("cost_as_billed", "This key's long prompts cost", Amount(billed)));
                entries.push(("cost_with_long_lifetime", "With the long lifetime, they would have cost", Amount(long)));
            }
        }
        FindingKind::ModelSwitch => {
            let get_model = |turn: &Turn| &*sample.sources[turn.source_index].model;
            entries.push((
                "commonest_switch",
                "Most often",
                Text(format_most_frequent_switch(list_turn_pairs().map(|(a, b)| (get_model(a), get_model(b))))),
            ));
        }
        FindingKind::UpstreamSwitch if scope.is_customer() => {}
        FindingKind::UpstreamSwitch => {
            let get_provider = |turn: &Turn| &*sample.providers[turn.provider_index];
            let switch =
                format_most_frequent_switch(list_turn_pairs().map(|(a, b)| (get_provider(a), get_provider(b))));
            entries.push(("commonest_switch", "Most often", Text(switch)));
        }
        FindingKind::Compaction => {
            let previous = compute_median(list_turn_pairs().map(|(previous, _)| previous.tokens.prompt_tokens()));
            entries.push(("median_tokens_before", "Before it shrank", Count(previous)));
        }
        FindingKind::ParallelWrites => entries.push(written),
    }
    entries.into_iter().map(|(name, label, value)| Evidence { name, label, value }).collect()
}

fn compute_median<T: Ord + Copy + Default>(values: impl Iterator<Item = T>) -> T {
    let mut values: Vec<T> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or_default()
}

fn format_most_frequent_switch<'a>(switches: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    switches.for_each(|switch| *counts.entry(switch).or_default() += 1);
    counts
        .into_iter()
        .max_by_key(|(_, count)| *count)
        .map(|((from, to), _)| format!("{from} → {to}"))
        .unwrap_or_default()
}
