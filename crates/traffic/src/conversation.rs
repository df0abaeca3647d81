//! Simulates one conversation, and the provider's prompt cache for it, turn by turn.

use rand::{Rng, RngExt};

use crate::event_writer::{Request, RequestOutcome};
use crate::workload::{CacheFault, Model, UsageFormat, Workload};

/// Providers with automatic caching cache the prompt in blocks of this size.
const CACHE_BLOCK_TOKENS: u32 = 128;
const MIN_CACHEABLE_TOKENS: u32 = 1_024;
const COMPACTION_THRESHOLD_TOKENS: u32 = 90_000;
const PARALLEL_REQUEST_COUNT: u32 = 4;
const USERS_PER_ACCOUNT: u32 = 24;

pub(crate) struct Conversation {
    workload: &'static Workload,
    model: &'static Model,
    account_number: u32,
    user_number: u32,
    session_id: Option<u64>,
    turn_index: u32,
    turn_count: u32,
    prompt_tokens: u32,
    /// The length of the prompt prefix that is in the provider's cache.
    cached_tokens: u32,
}

impl Conversation {
    pub(crate) fn new(workload: &'static Workload, account_number: u32, rng: &mut impl Rng) -> Self {
        let turn_count = rng.random_range(workload.turn_count.clone());
        let user_index = rng.random_range(0..USERS_PER_ACCOUNT).min(rng.random_range(0..USERS_PER_ACCOUNT));
        Self {
            workload,
            model: sample_model(workload, rng),
            account_number,
            user_number: user_index + 1,
            session_id: (turn_count > 1).then(|| rng.random()),
            turn_index: 0,
            turn_count,
            prompt_tokens: rng.random_range(workload.initial_prompt_tokens.clone()),
            cached_tokens: 0,
        }
    }

    /// Returns this turn's request, and the delay in milliseconds until the next request, or `None` after the last.
    pub(crate) fn run_turn(
        &mut self,
        timestamp_ms: i64,
        anomalies: bool,
        rng: &mut impl Rng,
    ) -> (Request, Option<i64>) {
        let outcome = if anomalies { self.sample_outcome(rng) } else { RequestOutcome::Reported };
        let output_range = &self.workload.output_tokens;
        let output_tokens = rng.random_range(output_range.clone()).min(rng.random_range(output_range.clone()));
        let (cache_read_tokens, cache_write_tokens) = self.compute_cache_usage();
        let request = Request {
            id: (rng.random(), rng.random()),
            timestamp_ms,
            account_number: self.account_number,
            user_number: self.user_number,
            session_id: self.session_id,
            workload: self.workload,
            model: self.model,
            outcome,
            revision: 0,
            prompt_tokens: self.prompt_tokens,
            cache_read_tokens,
            cache_write_tokens,
            output_tokens,
            latency_ms: rng.random_range(180..900) + self.prompt_tokens / 100 + output_tokens * 12,
        };
        if let RequestOutcome::Failed(_) = outcome {
            return (request, Some(rng.random_range(1_000..8_000)));
        }
        self.turn_index += 1;
        (request, (self.turn_index < self.turn_count).then(|| self.prepare_next_turn(&request, rng)))
    }

    fn sample_outcome(&self, rng: &mut impl Rng) -> RequestOutcome {
        match (rng.random_range(0..1_000), self.session_id) {
            (0..5, _) => RequestOutcome::Failed(429),
            (5..7, _) => RequestOutcome::Failed(503),
            (7..35, None) => RequestOutcome::Estimated,
            (35..40, None) => RequestOutcome::ClientDisconnected,
            _ => RequestOutcome::Reported,
        }
    }

    /// Returns the cache-read and cache-write token counts of the current turn.
    fn compute_cache_usage(&self) -> (u32, u32) {
        if self.prompt_tokens < MIN_CACHEABLE_TOKENS || self.workload.cache_fault == Some(CacheFault::MarkersDropped) {
            return (0, 0);
        }
        match self.model.usage_format {
            UsageFormat::Messages | UsageFormat::Translated => {
                (self.cached_tokens, self.count_cacheable_tokens() - self.cached_tokens)
            }
            UsageFormat::Chat | UsageFormat::Responses | UsageFormat::Gemini => {
                (self.cached_tokens / CACHE_BLOCK_TOKENS * CACHE_BLOCK_TOKENS, 0)
            }
        }
    }

    /// Counts the tokens before the cache marker, which is just before the end of the prompt.
    fn count_cacheable_tokens(&self) -> u32 {
        self.prompt_tokens - 4
    }

    /// Updates the prompt and the cache, and returns the delay in milliseconds until the next turn.
    fn prepare_next_turn(&mut self, previous_request: &Request, rng: &mut impl Rng) -> i64 {
        let cache_fault = self.workload.cache_fault;
        if cache_fault == Some(CacheFault::ParallelStart) && self.turn_index < PARALLEL_REQUEST_COUNT {
            self.prompt_tokens += rng.random_range(1..60);
            return rng.random_range(5..60);
        }
        self.cached_tokens = self.count_cacheable_tokens();
        self.prompt_tokens += previous_request.output_tokens + rng.random_range(self.workload.added_tokens.clone());
        let mut pause_ms = rng.random_range(self.workload.pause_ms.clone());
        match cache_fault {
            Some(CacheFault::LongPauses) if rng.random_ratio(1, 3) => {
                pause_ms = rng.random_range(7..40) * 60_000;
                self.cached_tokens = 0;
            }
            Some(CacheFault::ModelSwitching) if rng.random_ratio(1, 3) => {
                let model = sample_model(self.workload, rng);
                if model != self.model {
                    (self.model, self.cached_tokens) = (model, 0);
                }
            }
            Some(CacheFault::Compaction) if self.prompt_tokens > COMPACTION_THRESHOLD_TOKENS => {
                (self.prompt_tokens, self.cached_tokens) = (self.prompt_tokens / 3, 0);
            }
            _ => {}
        }
        i64::from(previous_request.latency_ms) + pause_ms
    }
}

fn sample_model(workload: &'static Workload, rng: &mut impl Rng) -> &'static Model {
    &workload.models[rng.random_range(0..workload.models.len())]
}
