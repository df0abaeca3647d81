//! Attributes each cache miss to a cause. A turn is first compared with the earlier turns of its conversation, and then
//! its source is evaluated as a whole.
//!
//! Prompts are not stored, so causes are inferred from token counts and timestamps. Nothing is priced here.

use foldhash::HashMap;
use meterbook_pricing::{CacheHints, Flags};

use super::kind::FindingKind;
use super::sample::{Sample, Turn};

/// A cache entry is readable from the first output token. This is the assumed delay if the latency is unknown.
const DEFAULT_FIRST_TOKEN_MS: u32 = 2_000;
const MAX_FIRST_TOKEN_MS: u32 = 5_000;
/// A whole source is diagnosed after this many misses on a warm cache, or this many turns with no other cause.
const MIN_WARM_MISSES: u64 = 4;
const MIN_UNEXPLAINED_TURNS: u64 = 10;

#[derive(Clone, Copy)]
pub(super) struct MissCause {
    pub kind: FindingKind,
    /// The index of the turn whose prompt this one could have read from the cache.
    pub previous: Option<usize>,
}

/// The state of one conversation with one model.
struct ConversationState {
    source_index: usize,
    last_index: usize,
    /// The first of the turns that were concurrent with the last turn.
    burst_start_index: usize,
    /// The prompt size of the conversation's first turn.
    first_prompt_tokens: u64,
    has_long_lifetime: bool,
}

/// Cache statistics of one source.
#[derive(Clone, Default)]
struct SourceStats {
    cacheable_turns: u64,
    hits: u64,
    read_tokens: u64,
    written_tokens: u64,
    warm_misses: u64,
    unexplained_turns: u64,
}

pub(super) fn get_lifetime_ms(hints: CacheHints) -> i64 {
    i64::from(hints.ttl_seconds) * 1000
}

/// Providers pair 5 minutes with an hour, and 30 minutes with 12 hours.
pub(super) fn get_long_lifetime_ms(hints: CacheHints) -> i64 {
    get_lifetime_ms(hints).max(if hints.ttl_seconds < 1800 { 3_600_000 } else { 12 * 3_600_000 })
}

/// Returns the cause, if any, for each turn of `sample`.
pub(super) fn attribute_misses(sample: &Sample) -> Vec<Option<MissCause>> {
    let mut source_stats = vec![SourceStats::default(); sample.sources.len()];
    let (mut causes, has_later_turn) = attribute_conversation_misses(sample, &mut source_stats);
    for (index, turn) in sample.turns.iter().enumerate().filter(|(_, turn)| is_comparable(turn)) {
        // A pause or a switch loses nothing for a source that never used a cache.
        let has_used_cache = |previous: usize| {
            let stats = &source_stats[sample.turns[previous].source_index];
            stats.read_tokens + stats.written_tokens > 0
        };
        causes[index] = causes[index].filter(|cause| cause.previous.is_some_and(has_used_cache));
        source_stats[turn.source_index].unexplained_turns +=
            u64::from(causes[index].is_none() && !has_later_turn[index]);
    }
    let mut latest_indexes: Vec<Option<usize>> = vec![None; sample.sources.len()];
    for (index, turn) in sample.turns.iter().enumerate() {
        let lifetime_ms = get_lifetime_ms(sample.sources[turn.source_index].hints);
        let previous = if turn.is_cacheable { latest_indexes[turn.source_index].replace(index) } else { None };
        let previous =
            previous.filter(|&previous| turn.timestamp_ms - sample.turns[previous].timestamp_ms <= lifetime_ms);
        if let Some(kind) =
            get_flagged_kind(turn).or(source_stats[turn.source_index].diagnose_problem().filter(|_| turn.is_cacheable))
        {
            causes[index] = Some(MissCause { kind, previous });
        }
    }
    causes
}

impl SourceStats {
    /// Returns the problem that affects the whole source, if there is enough evidence for one.
    fn diagnose_problem(&self) -> Option<FindingKind> {
        let is_conclusive = self.warm_misses >= MIN_WARM_MISSES
            || self.unexplained_turns >= MIN_UNEXPLAINED_TURNS && self.unexplained_turns * 2 > self.cacheable_turns;
        match self.written_tokens {
            _ if !is_conclusive => None,
            0 => (self.hits * 20 < self.cacheable_turns).then_some(FindingKind::NeverHit),
            written_tokens => (self.read_tokens * 2 < written_tokens).then_some(FindingKind::WritesSeldomRead),
        }
    }
}

fn get_flagged_kind(turn: &Turn) -> Option<FindingKind> {
    [
        (Flags::UNREAD_CACHE_COUNTER, FindingKind::UnreadCounter),
        (Flags::CACHE_MARKERS_DROPPED, FindingKind::MarkersDropped),
    ]
    .into_iter()
    .find_map(|(flag, kind)| turn.flags.contains(flag).then_some(kind))
}

/// Whether `turn` can be compared with other turns: it is cacheable, and no flag already explains a miss.
fn is_comparable(turn: &Turn) -> bool {
    turn.is_cacheable && get_flagged_kind(turn).is_none()
}

/// Returns for each turn its cause within its conversation, and whether its session has a later turn.
fn attribute_conversation_misses(
    sample: &Sample,
    source_stats: &mut [SourceStats],
) -> (Vec<Option<MissCause>>, Vec<bool>) {
    let turns = &sample.turns;
    let (mut causes, mut has_later_turn) = (vec![None::<MissCause>; turns.len()], vec![false; turns.len()]);
    let mut states: HashMap<(u64, &str), ConversationState> = HashMap::default();
    let mut latest_indexes: HashMap<u64, usize> = HashMap::default();
    for (index, turn) in turns.iter().enumerate().filter(|(_, turn)| turn.is_cacheable) {
        let (source, stats, prompt_tokens) =
            (&sample.sources[turn.source_index], &mut source_stats[turn.source_index], turn.tokens.prompt_tokens());
        stats.cacheable_turns += 1;
        stats.hits +=
            u64::from(turn.tokens.cache_read > 0 || get_flagged_kind(turn) == Some(FindingKind::UnreadCounter));
        if !is_comparable(turn) {
            continue;
        }
        stats.read_tokens += u64::from(turn.tokens.cache_read);
        stats.written_tokens += u64::from(turn.tokens.cache_write);

        if let Some(last) = latest_indexes.insert(turn.conversation_hash, index) {
            has_later_turn[last] = turn.has_session;
            causes[index] = is_model_switch(sample, turn, &turns[last])
                .then_some(MissCause { kind: FindingKind::ModelSwitch, previous: Some(last) });
        }
        let initial_state = ConversationState {
            source_index: turn.source_index,
            last_index: index,
            burst_start_index: index,
            first_prompt_tokens: prompt_tokens,
            has_long_lifetime: false,
        };
        let state = states.entry((turn.conversation_hash, &source.model)).or_insert(initial_state);
        let previous = &turns[state.last_index];
        let is_concurrent = turn.timestamp_ms - turns[state.burst_start_index].timestamp_ms
            <= estimate_first_token_ms(&turns[state.burst_start_index]);
        // If the large prompt is still read after a small one, the small one was a subtask and not a compaction.
        if u64::from(turn.tokens.cache_read) > previous.tokens.prompt_tokens() * 5 / 4 {
            causes[state.last_index].take_if(|cause| cause.kind == FindingKind::Compaction);
        }
        if state.last_index != index && causes[index].is_none() && is_cache_miss(turn, previous) {
            let kind = classify_miss(sample, turn, state, is_concurrent);
            causes[index] = kind.map(|kind| MissCause { kind, previous: Some(state.last_index) });
            let is_warm = !is_concurrent && turn.timestamp_ms - previous.timestamp_ms <= get_lifetime_ms(source.hints);
            stats.warm_misses += u64::from(kind.is_none() && is_warm && state.source_index == turn.source_index);
            state.first_prompt_tokens = if kind.is_none() { prompt_tokens } else { state.first_prompt_tokens };
        }
        (state.source_index, state.last_index, state.burst_start_index) =
            (turn.source_index, index, if is_concurrent { state.burst_start_index } else { index });
        if turn.tokens.cache_write > 0 {
            state.has_long_lifetime = turn.tokens.cache_write_long > 0;
        }
    }
    (causes, has_later_turn)
}

/// Whether a conversation continued with another model and missed the cache.
fn is_model_switch(sample: &Sample, turn: &Turn, last: &Turn) -> bool {
    let (from, to) = (&sample.sources[last.source_index], &sample.sources[turn.source_index]);
    let (prompt_tokens, previous_prompt_tokens) = (turn.tokens.prompt_tokens(), last.tokens.prompt_tokens());
    let is_continuation = match turn.has_session {
        true => !has_prompt_shrunk(turn, last) && prompt_tokens <= previous_prompt_tokens * 3,
        false => last.tokens.cache_read > 0 && has_prompt_grown_slightly(turn, last),
    };
    from.model != to.model
        && is_continuation
        && is_cache_miss(turn, last)
        && turn.timestamp_ms - last.timestamp_ms <= get_lifetime_ms(from.hints)
}

/// Classifies a turn that missed the cache entry of the last turn in `state`.
fn classify_miss(sample: &Sample, turn: &Turn, state: &ConversationState, is_concurrent: bool) -> Option<FindingKind> {
    let (previous, hints) = (&sample.turns[state.last_index], sample.sources[turn.source_index].hints);
    let (pause_ms, prompt_tokens) = (turn.timestamp_ms - previous.timestamp_ms, turn.tokens.prompt_tokens());
    let is_expired =
        pause_ms > if state.has_long_lifetime { get_long_lifetime_ms(hints) } else { get_lifetime_ms(hints) };
    if has_prompt_shrunk(turn, previous) {
        // A new conversation is as short as the previous one's first prompt. A compacted one also has a summary.
        let is_conclusive = turn.has_session
            || !is_expired && previous.tokens.cache_read > 0 && prompt_tokens > state.first_prompt_tokens * 5 / 4;
        return is_conclusive.then_some(FindingKind::Compaction);
    }
    if is_concurrent && turn.provider_index == previous.provider_index {
        let is_mostly_written = |turn: &Turn| turn.tokens.cache_write > turn.tokens.cache_read;
        let is_similar_size = prompt_tokens.abs_diff(previous.tokens.prompt_tokens()) * 10 <= prompt_tokens;
        return (is_mostly_written(turn) && is_mostly_written(previous) && is_similar_size)
            .then_some(FindingKind::ParallelWrites);
    }
    let is_continuation =
        turn.has_session || has_prompt_grown_slightly(turn, previous) && pause_ms <= get_long_lifetime_ms(hints);
    if !is_continuation {
        return None;
    }
    let has_provider = |turn: &Turn| !sample.providers[turn.provider_index].is_empty();
    match is_expired {
        true => Some(FindingKind::Expired),
        false => (turn.provider_index != previous.provider_index && has_provider(turn) && has_provider(previous))
            .then_some(FindingKind::UpstreamSwitch),
    }
}

/// Whether `turn` read less than half of the tokens that the two prompts could share.
fn is_cache_miss(turn: &Turn, previous: &Turn) -> bool {
    u64::from(turn.tokens.cache_read) * 2 < turn.tokens.prompt_tokens().min(previous.tokens.prompt_tokens())
}

fn has_prompt_shrunk(turn: &Turn, previous: &Turn) -> bool {
    turn.tokens.prompt_tokens() * 10 < previous.tokens.prompt_tokens() * 7
}

fn has_prompt_grown_slightly(turn: &Turn, previous: &Turn) -> bool {
    (previous.tokens.prompt_tokens()..=previous.tokens.prompt_tokens() * 5 / 4).contains(&turn.tokens.prompt_tokens())
}

fn estimate_first_token_ms(turn: &Turn) -> i64 {
    if turn.latency_ms == 0 { DEFAULT_FIRST_TOKEN_MS } else { turn.latency_ms.min(MAX_FIRST_TOKEN_MS) }.into()
}

#[cfg(test)]
mod tests {
    use meterbook_pricing::Buckets;

    use super::*;
    use crate::insights::sample::TrafficSource;

    /// The timestamp in seconds, the model index, and the input, cache read and cache write tokens.
    type TurnFields = (i64, usize, [u32; 3]);

    /// Returns the cause of the last turn of one session.
    fn attribute_last_turn(turns: &[TurnFields]) -> Option<FindingKind> {
        let mut sample = Sample::default();
        sample.providers.push(String::new());
        sample.sources.extend(["first", "second"].map(|model| TrafficSource {
            account: "acme".into(),
            key_id: String::new(),
            model: model.into(),
            hints: CacheHints::default(),
            too_short_count: 0,
        }));
        sample.turns.extend(turns.iter().map(|&(seconds, source_index, [input, cache_read, cache_write])| Turn {
            timestamp_ms: seconds * 1000,
            source_index,
            provider_index: 0,
            conversation_hash: 1,
            has_session: true,
            is_cacheable: true,
            tokens: Buckets { input, cache_read, cache_write, ..Buckets::default() },
            latency_ms: 0,
            flags: Flags::empty(),
            rate_card: 0,
            request_id_range: 0..0,
        }));
        attribute_misses(&sample).pop().unwrap().map(|cause| cause.kind)
    }

    #[test]
    fn turn_after_cache_write_is_attributed_by_pause_model_and_size() {
        for (turn, expected) in [
            ((60, 0, [0, 10_000, 500]), None),
            ((300, 0, [0, 0, 10_500]), None),
            ((301, 0, [0, 0, 10_500]), Some(FindingKind::Expired)),
            ((60, 1, [0, 0, 10_500]), Some(FindingKind::ModelSwitch)),
            ((60, 0, [0, 0, 3_000]), Some(FindingKind::Compaction)),
            ((1, 0, [0, 0, 10_000]), Some(FindingKind::ParallelWrites)),
        ] {
            assert_eq!(attribute_last_turn(&[(0, 0, [0, 0, 10_000]), turn]), expected, "{turn:?}");
        }
    }

    #[test]
    fn source_is_diagnosed_after_four_warm_misses() {
        for (turn_count, tokens, expected) in [
            (4, [10_000, 0, 0], None),
            (5, [10_000, 0, 0], Some(FindingKind::NeverHit)),
            (5, [0, 0, 10_000], Some(FindingKind::WritesSeldomRead)),
        ] {
            let turns: Vec<_> = (0..turn_count).map(|index| (index * 60, 0, tokens)).collect();
            assert_eq!(attribute_last_turn(&turns), expected, "{turns:?}");
        }
    }
}
