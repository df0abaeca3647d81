//! Invariants that the fuzz targets assert for every input, in addition to the absence of panics.

use meterbook_pricing::{
    EventContext, MAX_NAME_BYTES, MAX_TAGS, Money, Quantities, RateCard, RejectionCode, Request, UsageSource,
    parse_event, redact_event,
};

/// 2027-01-01T00:00:00Z.
pub const NOW_MS: i64 = 1_798_761_600_000;
const CONTEXT: EventContext = EventContext { now_ms: NOW_MS, account: None, account_is_fixed: false };

/// Asserts that a parsed request is within the size limits, and that its redacted JSON parses to the same request.
pub fn check_event(json: &[u8]) {
    let redacted = redact_event(json);
    if let Some(redacted) = &redacted {
        serde_json::from_str::<serde::de::IgnoredAny>(redacted).expect("the redacted event is valid JSON");
    }
    match parse_event(json, &CONTEXT) {
        Ok(request) => {
            check_request(&request);
            let redacted = redacted.as_ref().expect("a valid event can be redacted");
            let replayed =
                parse_event(redacted.as_bytes(), &CONTEXT).expect("a valid event is still valid after redaction");
            let clear_raw_usage = |request| Request { raw_usage: String::new(), ..request };
            assert_eq!(clear_raw_usage(request), clear_raw_usage(replayed), "{redacted}");
        }
        Err(rejection) => {
            assert!(!rejection.message.is_empty());
            let is_valid_after_redaction =
                redacted.is_some_and(|redacted| parse_event(redacted.as_bytes(), &CONTEXT).is_ok());
            assert!(
                !is_valid_after_redaction || rejection.code != RejectionCode::MissingUsage,
                "redaction added usage to an event without any"
            );
        }
    }
}

/// Asserts the size limits, and that no token count exceeds the count that includes it.
fn check_request(request: &Request<'_>) {
    assert!((1..=255).contains(&request.lines.len()) && request.tags.len() <= MAX_TAGS);
    assert!(request.raw_usage.len() <= 4096 && request.service_tier.len() <= MAX_NAME_BYTES);
    for line in &request.lines {
        let (quantities, tokens) = (line.quantities, line.quantities.tokens);
        assert!(line.model.len() <= MAX_NAME_BYTES);
        assert!(tokens.reasoning <= tokens.output && tokens.cache_write_long <= tokens.cache_write);
        assert!(quantities.audio_input <= tokens.input && quantities.audio_cache_read <= tokens.cache_read);
        assert!(quantities.audio_output <= tokens.output);
    }
}

/// Asserts that a charge's items sum to its cost, and that a deserialised or customer-view card costs the same.
pub fn check_rate_card(card: &RateCard, quantities: &Quantities) {
    let charge = card.compute_charge(quantities, UsageSource::Reported, true);
    assert!(Money::ZERO <= charge.cost && charge.cost <= charge.list_cost);
    assert!(charge.list_cost.atto() < 10_i128.pow(38), "a cost fits 38 digits");
    assert_eq!(charge.items.iter().map(|item| item.cost).sum::<Money>(), charge.cost);
    assert_eq!(card.for_customer().compute_cost(quantities, UsageSource::Reported, true).cost, charge.cost);
    let stored: RateCard = serde_json::from_str(&serde_json::to_string(card).unwrap()).unwrap();
    assert_eq!((stored.id(), stored.compute_charge(quantities, UsageSource::Reported, true)), (card.id(), charge));
}
