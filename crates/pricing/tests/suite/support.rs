//! Shared fixtures and assertions for building and pricing events.

use std::sync::Arc;

use meterbook_pricing::{Catalog, EventContext, Pricer, UsageSource, parse_event, redact_event};
use serde_json::{Value, json};

/// The current time is 2027-01-01T00:00:00Z.
pub const CONTEXT: EventContext = EventContext { now_ms: 1_798_761_600_000, account: None, account_is_fixed: false };

pub fn build_pricer(catalog: &str) -> Pricer {
    Pricer::new(Arc::new(Catalog::parse(catalog).unwrap()))
}

/// Returns one JSON object per priced line of `event`, or a single object with its rejection.
pub fn price_event(pricer: &mut Pricer, event: &Value) -> Vec<Value> {
    let text = event.to_string();
    let request = match parse_event(text.as_bytes(), &CONTEXT) {
        Ok(request) => request,
        Err(rejection) => return vec![json!({"error": rejection})],
    };
    let lines = request.lines.iter().enumerate().map(|(index, line)| {
        let card = pricer.find_rate_card(&request.pricing_terms(line));
        let cost = card.map(|card| card.compute_cost(&line.quantities, request.usage_source, index == 0));
        let flags = request.flags | card.map_or_default(|card| card.flags());
        json!({
            "model": card.map_or(&*line.model, |card| &card.model),
            "tokens": line.quantities.tokens,
            "quantities": line.quantities,
            "currency": card.map(|card| card.currency),
            "cost": cost.map(|cost| cost.cost),
            "saved": cost.map(|cost| cost.saved),
            "estimated": request.usage_source == UsageSource::Estimated,
            "usage_source": request.usage_source,
            "service_tier": request.service_tier,
            "provider_cost": request.provider_cost,
            "flags": flags.names().collect::<Vec<_>>(),
        })
    });
    lines.collect()
}

/// Whether `actual` contains every field of `expected`, recursively. Amounts are compared numerically.
pub fn contains_expected(actual: &Value, expected: &Value) -> bool {
    let parse_amount = |value: &Value| value.as_str()?.parse::<meterbook_pricing::Money>().ok();
    match expected.as_object() {
        Some(members) => members.iter().all(|(key, expected)| contains_expected(&actual[key], expected)),
        None => actual == expected || parse_amount(actual).is_some() && parse_amount(actual) == parse_amount(expected),
    }
}

pub const FLAT_CATALOG: &str = r#"
[[models]]
id = "m"
input = 2
cache_read = 0.2
cache_write = 2.5
cache_write_long = 4
output = 8
"#;

/// Builds an event for the model `m` without usage, then overrides it with `fields`.
pub fn build_event(fields: Value) -> Value {
    let mut event = json!({"request_id": "r", "timestamp": "2026-10-05T09:30:00Z", "account": "acme", "model": "m"});
    event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    event
}

/// Asserts each event's main line, and that the redacted event is priced identically.
#[track_caller]
pub fn assert_priced_events(catalog: &str, cases: impl IntoIterator<Item = (Value, Value)>) {
    let mut pricer = build_pricer(catalog);
    for (fields, expected) in cases {
        let event = build_event(fields);
        let actual = price_event(&mut pricer, &event);
        assert!(contains_expected(&actual[0], &expected), "{event}\nexpected {expected}\n  actual {}", actual[0]);
        let redacted = redact_event(event.to_string().as_bytes()).unwrap();
        assert_eq!(
            price_event(&mut pricer, &serde_json::from_str(&redacted).unwrap()),
            actual,
            "{event} was redacted to {redacted}"
        );
    }
}

/// Builds the expected token buckets and flags of a line.
pub fn build_expected_buckets([input, read, write, output]: [u32; 4], flags: &[&str]) -> Value {
    json!({"tokens": {"input": input, "cache_read": read, "cache_write": write, "output": output}, "flags": flags})
}

pub fn build_expected_rejection(code: &str) -> Value {
    json!({"error": {"code": code}})
}

/// Returns the code spans in the first column of the Markdown table under `heading`.
pub fn parse_first_column(page: &str, heading: &str) -> Vec<String> {
    let section = page.split_once(heading).unwrap().1.lines().skip_while(|line| !line.starts_with('|'));
    let cells = section.take_while(|line| line.starts_with('|')).filter_map(|row| row.split('|').nth(1));
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).map(String::from).collect()
}
