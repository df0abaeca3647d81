//! The reference event and builders for its variants.

use rand::RngExt;
use rand::rngs::StdRng;
use rust_decimal::Decimal;
use serde_json::{Value, json};

/// The cost of an unmodified [`build_event`] in USD.
pub const REFERENCE_COST: Decimal = Decimal::from_parts(4616, 0, 0, false, 6);
/// A query string that selects the month of [`build_event`].
pub const OCTOBER_QUERY: &str = "month=2026-10";

/// Builds the USD reference event, with its top-level fields replaced by those of `overrides`.
pub fn build_event(request_id: &str, overrides: Value) -> Value {
    let event = json!({
        "request_id": request_id, "timestamp": "2026-10-05T09:30:00Z", "account": "acme", "model": "example-flat",
        "usage": build_chat_usage(10_000, 9_880, 300),
    });
    merge_fields(event, overrides)
}

/// Returns `object` with its top-level fields replaced by those of `overrides`.
pub fn merge_fields(mut object: Value, overrides: Value) -> Value {
    object.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    object
}

pub fn build_chat_usage(prompt: u64, cached: u64, output: u64) -> Value {
    json!({"prompt_tokens": prompt, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}})
}

pub fn encode_json_lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

/// Builds usage with an advisor iteration, which is priced as an additional line.
pub fn build_advisor_usage(advisor_output: u64) -> Value {
    json!({"input_tokens": 1000, "output_tokens": 0, "iterations": [
        {"type": "advisor_message", "model": "example-advisor", "input_tokens": 1000, "output_tokens": advisor_output},
    ]})
}

/// Builds an event that costs exactly `cost_usd` dollars.
pub fn build_event_with_cost(id: &str, timestamp: &str, cost_usd: u64) -> Value {
    build_event(id, json!({"timestamp": timestamp, "usage": build_chat_usage(cost_usd * 500_000, 0, 0)}))
}

/// Generates events with few ids, so that resends, corrections, voids and duplicates across month ends are common.
pub fn generate_conflicting_events(rng: &mut StdRng, hours: &[&str], count: usize, last_revision: usize) -> Vec<Value> {
    let events = (0..count).map(|_| {
        let overrides = json!({
            "account": (["acme", "pro-customer"][rng.random_range(0..2)]),
            "model": (["example-flat", "glm-5.2"][rng.random_range(0..2)]),
            "timestamp": format!("2026-{}:00:00Z", hours[rng.random_range(0..hours.len())]),
            "usage": build_chat_usage(rng.random_range(50_000..900_000), rng.random_range(0..50_000), rng.random_range(0..9000)),
            "revision": rng.random_range(0..=last_revision),
            "void": rng.random_bool(0.15),
        });
        build_event(&format!("r{}", rng.random_range(0..6)), overrides)
    });
    events.collect()
}
