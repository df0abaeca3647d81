//! The input of a cache analysis: the requests of a time range in timestamp order, with only the fields that relate to
//! caching.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use clickhouse::Row;
use foldhash::HashMap;
use foldhash::quality::RandomState;
use meterbook_pricing::{Buckets, CacheHints, Catalog, Flags, RateCard};
use meterbook_schema::LineCondition;
use meterbook_storage::{ServiceError, Sql, Store};
use serde::Deserialize;

use crate::model_names::load_model_names;
use crate::rate_cards::RateCardCache;
use crate::selection::Selection;

/// Bounds the time and memory of an analysis, regardless of the size of the store.
pub(super) const MAX_REQUESTS: u32 = 250_000;

/// Exceeds `MAX_REQUESTS`, because a time range cannot be split within a millisecond and requests may arrive during the
/// read.
const MAX_ROWS: u64 = 2 * MAX_REQUESTS as u64;

#[derive(Default)]
pub(super) struct Sample {
    /// Excludes the requests that are too short to cache and have no cache tokens or flags.
    pub turns: Vec<Turn>,
    pub sources: Vec<TrafficSource>,
    pub providers: Vec<String>,
    pub request_count: u64,
    pub too_short_count: u64,
    /// False if the read stopped at `MAX_ROWS`.
    pub is_complete: bool,
    rate_cards: HashMap<u64, Arc<RateCard>>,
    /// All request ids, concatenated.
    request_ids: String,
}

/// The requests of one key to one model: the closest approximation of one application's prompt.
pub(super) struct TrafficSource {
    pub account: String,
    pub key_id: String,
    /// The name that the caller sees. Several sources can share a public name.
    pub model: String,
    pub hints: CacheHints,
    pub too_short_count: u64,
}

/// One request, treated as a turn of a conversation.
pub(super) struct Turn {
    pub timestamp_ms: i64,
    pub source_index: usize,
    pub provider_index: usize,
    /// A hash of the account and session or, without a session, of the account, key and user.
    pub conversation_hash: u64,
    pub has_session: bool,
    /// The prompt reaches the model's minimum cacheable length, or has cache tokens.
    pub is_cacheable: bool,
    pub tokens: Buckets,
    pub latency_ms: u32,
    pub flags: Flags,
    pub rate_card: u64,
    /// The position of the request id in `Sample::request_ids`.
    pub request_id_range: Range<usize>,
}

#[derive(Row, Deserialize)]
struct TurnRow<'a> {
    timestamp: i64,
    request_id: &'a str,
    account: &'a str,
    key_id: &'a str,
    model: &'a str,
    provider: &'a str,
    user: &'a str,
    session: &'a str,
    input_tokens: u32,
    cache_read_tokens: u32,
    cache_write_tokens: u32,
    cache_write_long_tokens: u32,
    output_tokens: u32,
    latency_ms: u32,
    flags: u32,
    rate_card: u64,
}

impl Sample {
    pub fn get_rate_card(&self, turn: &Turn) -> Option<&RateCard> {
        self.rate_cards.get(&turn.rate_card).map(Arc::as_ref)
    }

    pub fn get_request_id(&self, turn: &Turn) -> &str {
        &self.request_ids[turn.request_id_range.clone()]
    }

    /// Reads the main lines of the selected requests that have reported usage.
    pub async fn load(
        store: &Store,
        rate_cards: &RateCardCache,
        selection: &Selection,
        catalog: &Catalog,
    ) -> Result<Self, ServiceError> {
        let mut sql = Sql::default();
        let statement = format!(
            "SELECT {} FROM requests FINAL WHERE {} AND line = 0 AND {} LIMIT {MAX_ROWS}",
            <TurnRow<'_> as Row>::COLUMN_NAMES.join(", "),
            selection.build_counted_condition(&mut sql),
            LineCondition::REPORTED
        );
        let (mut sample, hasher) = (Self::default(), RandomState::default());
        let (mut source_indexes, mut provider_indexes) = (HashMap::default(), HashMap::default());
        let names = load_model_names(store, selection.scope()).await?;
        let add_row = |row: TurnRow<'_>| {
            // For a customer, the priced and the unpriced requests of one model have different names.
            let is_name_hidden = selection.scope().is_customer() && row.rate_card == 0;
            let source_hash = hasher.hash_one((row.account, row.key_id, row.model, is_name_hidden));
            let source_index = *source_indexes.entry(source_hash).or_insert_with(|| {
                let (account, key_id) = (row.account.into(), row.key_id.into());
                let model = names.get_name(row.model, row.rate_card != 0).into_owned();
                let hints = catalog.get_cache_hints(row.model);
                sample.sources.push(TrafficSource { account, key_id, model, hints, too_short_count: 0 });
                sample.sources.len() - 1
            });
            let tokens = Buckets {
                input: row.input_tokens,
                cache_read: row.cache_read_tokens,
                cache_write: row.cache_write_tokens,
                cache_write_long: row.cache_write_long_tokens,
                output: row.output_tokens,
                reasoning: 0,
            };
            let (flags, is_uncached) =
                (Flags::from_bits_truncate(row.flags), tokens.prompt_tokens() == u64::from(tokens.input));
            let is_cacheable = !is_uncached || tokens.input >= sample.sources[source_index].hints.min_tokens;
            sample.request_count += 1;
            sample.too_short_count += u64::from(!is_cacheable);
            sample.sources[source_index].too_short_count += u64::from(!is_cacheable);
            if !is_cacheable && flags.is_empty() {
                return;
            }
            let provider_index = *provider_indexes.entry(hasher.hash_one(row.provider)).or_insert_with(|| {
                sample.providers.push(row.provider.into());
                sample.providers.len() - 1
            });
            let has_session = !row.session.is_empty();
            let session_fallback = (!has_session).then_some((row.key_id, row.user));
            sample.turns.push(Turn {
                timestamp_ms: row.timestamp,
                source_index,
                provider_index,
                conversation_hash: hasher.hash_one((row.account, row.session, session_fallback)),
                has_session,
                is_cacheable,
                tokens,
                latency_ms: row.latency_ms,
                flags,
                rate_card: row.rate_card,
                request_id_range: sample.request_ids.len()..sample.request_ids.len() + row.request_id.len(),
            });
            sample.request_ids += row.request_id;
        };
        // A small account shares its granules with many others, so PREWHERE saves reads. ClickHouse moves only conditions
        // on the sorting key.
        let sql = sql.with_statement(statement).with_setting("optimize_move_to_prewhere_if_final", 1);
        store.for_each_row::<TurnRow<'_>>(sql, add_row).await?;

        sample.is_complete = sample.request_count < MAX_ROWS;
        let get_id = |turn: &Turn| &sample.request_ids[turn.request_id_range.clone()];
        sample
            .turns
            .sort_unstable_by(|a, b| a.timestamp_ms.cmp(&b.timestamp_ms).then_with(|| get_id(a).cmp(get_id(b))));
        let rate_card_ids: foldhash::HashSet<u64> = sample.turns.iter().map(|turn| turn.rate_card).collect();
        sample.rate_cards = rate_cards.get_rate_cards(rate_card_ids).await?;
        Ok(sample)
    }
}
