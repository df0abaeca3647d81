//! Interleaves the turns of concurrent conversations into one event stream.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::arrival_distribution::ArrivalDistribution;
use crate::config::TrafficConfig;
use crate::conversation::Conversation;
use crate::event_writer::{EventWriter, Request, RequestOutcome};
use crate::workload::WorkloadSampler;

/// At this limit, the earliest scheduled turn runs early instead of a new conversation starting.
const MAX_ACTIVE_CONVERSATIONS: usize = 4096;
/// A resend or a correction follows its original by this many events.
const RESEND_DELAY_EVENTS: u64 = 40;

/// Writes the events that a [`TrafficConfig`] describes, one JSON object per call.
pub struct TrafficGenerator {
    config: TrafficConfig,
    rng: Xoshiro256PlusPlus,
    arrivals: ArrivalDistribution,
    workload_sampler: WorkloadSampler,
    event_writer: EventWriter,
    written_count: u64,
    /// The time of each active conversation's next turn, and its index in `conversations`.
    scheduled_turns: BinaryHeap<Reverse<(i64, usize)>>,
    conversations: Vec<Conversation>,
    free_indices: Vec<usize>,
    /// Resends and corrections, each with the `written_count` at which it is due.
    pending_resends: VecDeque<(u64, Request)>,
}

impl TrafficGenerator {
    pub fn new(config: TrafficConfig) -> Self {
        // The period is part of the seed. Otherwise two runs on different days would reuse request ids.
        let period_bytes = [config.from_ms.to_le_bytes(), config.to_ms.to_le_bytes()].concat();
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(xxh3_64_with_seed(&period_bytes, config.seed)),
            arrivals: ArrivalDistribution::new(config.from_ms, config.to_ms, config.events),
            workload_sampler: WorkloadSampler::new(&config),
            event_writer: EventWriter::new(config.formats),
            written_count: 0,
            scheduled_turns: BinaryHeap::new(),
            conversations: Vec::new(),
            free_indices: Vec::new(),
            pending_resends: VecDeque::new(),
            config,
        }
    }

    /// Appends one event to `output`, with no newline. Returns false, and appends nothing, after the last event.
    pub fn write_next(&mut self, output: &mut Vec<u8>) -> bool {
        let now_ms = self.arrivals.advance_to_event(self.written_count);
        self.write_next_at(now_ms, output)
    }

    /// Like [`Self::write_next`], for live traffic: the time is `now_ms` instead of a point in the configured period.
    pub fn write_next_at(&mut self, now_ms: i64, output: &mut Vec<u8>) -> bool {
        if self.written_count >= self.config.events {
            return false;
        }
        self.written_count += 1;
        let due_resend = self.pending_resends.pop_front_if(|(due_count, _)| *due_count <= self.written_count);
        let request = due_resend.map_or_else(|| self.generate_request(now_ms), |(_, request)| request);
        self.event_writer.write_event(&request, output);
        true
    }

    /// Runs the turn that is due at `now_ms`, or else the first turn of a new conversation.
    fn generate_request(&mut self, now_ms: i64) -> Request {
        let (turn_ms, index) = self.pop_due_turn(now_ms).unwrap_or_else(|| (now_ms, self.start_conversation()));
        let (request, delay_ms) = self.conversations[index].run_turn(turn_ms, self.config.anomalies, &mut self.rng);
        match delay_ms {
            Some(delay_ms) => self.scheduled_turns.push(Reverse((turn_ms + delay_ms, index))),
            None => self.free_indices.push(index),
        }
        if self.config.anomalies {
            self.maybe_schedule_resend(request);
        }
        request
    }

    /// Returns the turn's timestamp and the index of its conversation.
    fn pop_due_turn(&mut self, now_ms: i64) -> Option<(i64, usize)> {
        let &Reverse((turn_ms, index)) = self.scheduled_turns.peek()?;
        if turn_ms > now_ms && self.scheduled_turns.len() < MAX_ACTIVE_CONVERSATIONS {
            return None;
        }
        self.scheduled_turns.pop();
        Some((turn_ms.min(now_ms), index))
    }

    /// Returns the new conversation's index in `conversations`.
    fn start_conversation(&mut self) -> usize {
        let (workload, account) = self.workload_sampler.sample_workload(&mut self.rng);
        let conversation = Conversation::new(workload, account, &mut self.rng);
        if let Some(index) = self.free_indices.pop() {
            self.conversations[index] = conversation;
            return index;
        }
        self.conversations.push(conversation);
        self.conversations.len() - 1
    }

    /// With a small probability, queues a duplicate or a correction of `original`.
    fn maybe_schedule_resend(&mut self, original: Request) {
        let resend = match (self.rng.random_range(0..10_000), original.outcome) {
            (0..50, _) => original,
            (50..55, RequestOutcome::Reported) => {
                Request { revision: 1, output_tokens: original.output_tokens / 2, ..original }
            }
            // The provider's reported usage arrives late and replaces the estimate.
            (50..2_000, RequestOutcome::Estimated) => Request { outcome: RequestOutcome::Reported, ..original },
            _ => return,
        };
        self.pending_resends.push_back((self.written_count + RESEND_DELAY_EVENTS, resend));
    }
}
