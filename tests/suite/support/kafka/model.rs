//! Generates the events of the fault test, and computes their expected costs from the documented rules alone.
//!
//! It shares no code with the product. Money is an integer in units of 10⁻¹⁸, and a price in 10⁻¹² per million tokens.

use std::collections::VecDeque;
use std::fmt::Write;

use jiff::Timestamp;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Each model's input, cache read, cache write and output prices, using all twelve decimal places.
const MODEL_PRICES: [[i128; 4]; 3] = [
    [3_000_000_000_007, 300_000_000_011, 3_750_000_000_013, 15_000_000_000_017],
    [1_100_000_000_019, 275_000_000_023, 1_100_000_000_029, 4_400_000_000_031],
    [123_456_789_011, 1, 987_654_321_097, 555_555_555_551],
];
const HOUR_MS: i64 = 3_600_000;
/// The last hour of September 2026, so that duplicates fall on both sides of a day and month boundary.
const START_MS: i64 = 1_790_809_200_000;
pub const MODEL_PERIOD_QUERY: &str = "from=2026-09-01&to=2026-11-01";

const INVALID_MESSAGES: [Option<&[u8]>; 6] = [
    None,
    Some(b""),
    Some(b"\xff\xfe\x00not text"),
    Some(br#"{"request_id":"cut-off","timestamp":"2026-10-01T0"#),
    Some(br#"{"request_id":"no-usage","timestamp":1790809200,"account":"a","model":"m0"}"#),
    Some(
        br#"{"request_id":"negative","timestamp":1790809200,"account":"a","model":"m0","usage":{"prompt_tokens":-1}}"#,
    ),
];

#[derive(Clone, Copy)]
struct Event {
    id: usize,
    timestamp_ms: i64,
    model: usize,
    tokens: [u32; 4],
    estimated: bool,
    revision: u16,
    void: bool,
}

#[derive(Clone, Copy)]
struct Winner {
    rank: (u16, bool, u32),
    /// `None` for a voided request.
    cost: Option<i128>,
}

#[derive(Debug, Default)]
pub struct MessageCounts {
    pub events: u64,
    pub resends: u64,
    pub duplicates: u64,
    pub corrections: u64,
    pub voids: u64,
    pub invalid: u64,
}

pub struct CostModel {
    rng: Xoshiro256PlusPlus,
    price_change_count: i128,
    winners: Vec<Winner>,
    /// Original events that may still get a follow-up. Each gets at most one, so distinct events never tie in rank.
    follow_up_candidates: VecDeque<Event>,
    text: String,
    pub counts: MessageCounts,
}

impl CostModel {
    pub fn new(seed: u64) -> CostModel {
        CostModel {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            price_change_count: 0,
            winners: Vec::new(),
            follow_up_candidates: VecDeque::new(),
            text: String::new(),
            counts: MessageCounts::default(),
        }
    }

    pub fn build_catalog(&self) -> String {
        let mut toml = "currency = \"USD\"\n".to_owned();
        for model in 0..MODEL_PRICES.len() {
            writeln!(toml, "[[models]]\nid = \"m{model}\"").unwrap();
            for (key, price) in ["input", "cache_read", "cache_write", "output"].iter().zip(self.get_prices(model)) {
                writeln!(toml, "{key} = \"{}.{:012}\"", price / 10_i128.pow(12), price % 10_i128.pow(12)).unwrap();
            }
        }
        toml
    }

    /// Raises all prices. Every earlier event must be stored, and no later one may be priced with the old catalog.
    pub fn change_prices(&mut self) {
        self.price_change_count += 1;
    }

    pub fn next_message(&mut self) -> Option<&[u8]> {
        self.counts.events += 1;
        let sample = self.rng.random_range(0..1_000);
        if sample < 3 {
            self.counts.invalid += 1;
            return INVALID_MESSAGES[self.rng.random_range(0..INVALID_MESSAGES.len())];
        }
        let event = if sample < 100 && !self.follow_up_candidates.is_empty() {
            self.generate_follow_up()
        } else {
            self.generate_original_event()
        };
        let cost = event
            .tokens
            .iter()
            .zip(self.get_prices(event.model))
            .map(|(&count, price)| i128::from(count) * price)
            .sum();
        let rank = (event.revision, !event.estimated, event.tokens[3]);
        let candidate = Winner { rank, cost: (!event.void).then_some(cost) };
        match self.winners.get_mut(event.id) {
            Some(winner) if candidate.rank > winner.rank => *winner = candidate,
            Some(_) => {}
            None => self.winners.push(candidate),
        }
        self.serialize_event(&event);
        Some(self.text.as_bytes())
    }

    /// Returns the expected costs, with that of request `r{n}` at index `n`.
    pub fn list_expected_costs(&self) -> Vec<Option<i128>> {
        self.winners.iter().map(|winner| winner.cost).collect()
    }

    fn get_prices(&self, model: usize) -> [i128; 4] {
        MODEL_PRICES[model].map(|price| price + self.price_change_count * 100_000_000_003)
    }

    fn generate_original_event(&mut self) -> Event {
        let rng = &mut self.rng;
        let event = Event {
            id: self.winners.len(),
            timestamp_ms: START_MS + rng.random_range(0..2 * HOUR_MS),
            model: rng.random_range(0..MODEL_PRICES.len()),
            tokens: [5_000, 150_000, 8_000, 2_000].map(|limit| rng.random_range(1..limit)),
            estimated: rng.random_ratio(1, 20),
            revision: 0,
            void: false,
        };
        if rng.random_ratio(1, 8) {
            self.follow_up_candidates.push_back(event);
        }
        event
    }

    /// Half of the follow-ups are immediate, and race their original through another partition. The rest are delayed.
    fn generate_follow_up(&mut self) -> Event {
        let first = if self.rng.random() {
            self.follow_up_candidates.pop_back()
        } else {
            self.follow_up_candidates.pop_front()
        }
        .unwrap();
        let [input, read, write, output] = first.tokens;
        let moved_ms = first.timestamp_ms + self.rng.random_range(1..24 * HOUR_MS) * [-1, 1][first.id % 2];
        let counts = &mut self.counts;
        let (count, event) = match self.rng.random_range(0..10) {
            0..3 => (&mut counts.resends, first),
            3 => (&mut counts.resends, Event { estimated: false, ..first }),
            4 => (&mut counts.duplicates, Event { timestamp_ms: moved_ms, ..first }),
            5 => (
                &mut counts.duplicates,
                Event { timestamp_ms: moved_ms, tokens: [input, read, write, output + 7], ..first },
            ),
            6 => (
                &mut counts.duplicates,
                Event { timestamp_ms: moved_ms, tokens: [input + 1, read, write, output - 1], ..first },
            ),
            7 => (&mut counts.corrections, Event { revision: 1, tokens: [input + 9, read, 0, output / 2], ..first }),
            8 => (&mut counts.corrections, Event { revision: 2, timestamp_ms: moved_ms, model: 0, ..first }),
            _ => (&mut counts.voids, Event { revision: 1, void: true, ..first }),
        };
        *count += 1;
        event
    }

    fn serialize_event(&mut self, event: &Event) {
        let Event { id, timestamp_ms, model, tokens: [input, read, write, output], estimated, revision, void } = *event;
        let (text, account, timestamp) = (&mut self.text, id % 23, Timestamp::from_millisecond(timestamp_ms).unwrap());
        text.clear();
        write!(
            text,
            r#"{{"request_id":"r{id}","timestamp":"{timestamp}","account":"a{account}","model":"m{model}","estimated":{estimated},"revision":{revision},"void":{void},"usage":{{"cache_creation_input_tokens":{write},"#
        )
        .unwrap();
        if id % 3 == 0 {
            write!(text, r#""input_tokens":{input},"cache_read_input_tokens":{read},"output_tokens":{output}}}}}"#)
        } else {
            let prompt = input + read + write;
            write!(text, r#""prompt_tokens":{prompt},"prompt_tokens_details":{{"cached_tokens":{read}}},"completion_tokens":{output}}}}}"#)
        }
        .unwrap();
    }
}

pub fn parse_atto_amount(text: &str) -> i128 {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    assert!(fraction.len() <= 18, "{text}");
    format!("{whole}{fraction:0<18}").parse().unwrap()
}
