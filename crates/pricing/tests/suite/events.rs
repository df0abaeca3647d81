//! Parsing of an event's top-level fields, and their limits.

use meterbook_pricing::{EventContext, Flags, MAX_EVENT_BYTES, UsageSource, build_event_schema, parse_event};
use serde_json::{Map, Value, json};

use crate::support::{
    CONTEXT, FLAT_CATALOG, assert_priced_events, build_event, build_expected_rejection, parse_first_column,
};

fn build_event_bytes(mut fields: Value) -> Vec<u8> {
    fields.as_object_mut().unwrap().entry("usage").or_insert(json!({"prompt_tokens": 1}));
    build_event(fields).to_string().into_bytes()
}

#[test]
fn timestamp_representations_parse_to_same_millisecond() {
    let representations = [
        json!("2026-10-05T09:30:00.120Z"),
        json!("2026-10-05t15:15:00.120999+05:45"),
        json!("2026-10-05 09:30:00.12+00:00"),
        json!(1_791_192_600.12),
        json!("1791192600.120"),
        json!(1_791_192_600_120_i64),
        json!(1_791_192_600_120.9),
    ];
    for timestamp in representations {
        let event = build_event_bytes(json!({"timestamp": timestamp}));
        assert_eq!(parse_event(&event, &CONTEXT).unwrap().timestamp_ms, 1_791_192_600_120, "{timestamp}");
    }
}

#[test]
fn invalid_event_is_rejected_with_field_name_or_limit() {
    let build_nested_array = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    let build_tags = |count| (0..count).map(|n| (format!("k{n}"), json!("v"))).collect::<Map<_, _>>();
    let cases = [
        (b" \r\n".to_vec(), "empty_event", "empty"),
        (b"{\"request_id\": ".to_vec(), "invalid_json", "column"),
        (b"{\"user\": \"\xe9\"}".to_vec(), "invalid_json", "UTF-8"),
        (b"[]".to_vec(), "not_an_object", "array"),
        (vec![b' '; MAX_EVENT_BYTES + 1], "event_too_large", "8 MiB"),
        (build_event_bytes(json!({"extra": build_nested_array(64)})), "too_deep", "64"),
        (build_event_bytes(json!({"request_id": ""})), "missing_field", "request_id"),
        (build_event_bytes(json!({"timestamp": null})), "missing_field", "timestamp"),
        (build_event_bytes(json!({"account": null})), "missing_field", "account"),
        (build_event_bytes(json!({"model": null})), "missing_field", "model"),
        (build_event_bytes(json!({"timestamp": "2026-10-05T09:30:00"})), "invalid_timestamp", "no time zone"),
        (build_event_bytes(json!({"timestamp": "yesterday"})), "invalid_timestamp", "RFC 3339"),
        (build_event_bytes(json!({"timestamp": 1_577_836_799})), "timestamp_out_of_range", "2020"),
        (build_event_bytes(json!({"timestamp": CONTEXT.now_ms + 86_400_001})), "timestamp_out_of_range", "24 hours"),
        (build_event_bytes(json!({"session": "é".repeat(129)})), "field_too_long", "session"),
        (build_event_bytes(json!({"model": null, "response": {"model": "x".repeat(257)}})), "field_too_long", "model"),
        (build_event_bytes(json!({"tags": build_tags(33)})), "too_many_tags", "32"),
        (build_event_bytes(json!({"tags": {"a": {}}})), "invalid_field", "tags"),
        (build_event_bytes(json!({"revision": 65_536})), "invalid_field", "65535"),
        (build_event_bytes(json!({"usage": null, "estimate": {"input_chars": -4}})), "invalid_usage", "input_chars"),
    ];
    for (event, code, message_fragment) in cases {
        let rejection = parse_event(&event, &CONTEXT).unwrap_err();
        assert!(
            rejection.code.as_str() == code && rejection.message.contains(message_fragment),
            "{code}: {rejection:?}"
        );
    }
    let event_at_limits = build_event_bytes(json!({
        "extra": build_nested_array(63), "brackets": "[\"[".repeat(200), "session": "é".repeat(128), "tags": build_tags(32),
        "revision": 65_535, "timestamp": CONTEXT.now_ms + 86_400_000,
    }));
    assert_eq!(parse_event(&event_at_limits, &CONTEXT).unwrap().tags.len(), 32);
}

#[test]
fn optional_fields_are_copied_to_request() {
    let event = build_event_bytes(json!({
        "request_id": 17, "user": "z\"oë", "status": "200", "latency_ms": 12.6, "cache_markers_dropped": true,
        "tags": {"team": "search", "beta": true, "gone": null}, "unknown": {"anything": []},
    }));
    let request = parse_event(&event, &CONTEXT).unwrap();
    assert_eq!((&*request.request_id, &*request.user, request.status, request.latency_ms), ("17", "z\"oë", 200, 13));
    assert!(request.tags.len() == 2 && request.tags.contains(&("beta".into(), "true".into())));
    assert_eq!((request.flags, &*request.raw_usage), (Flags::CACHE_MARKERS_DROPPED, ""));
}

#[test]
fn account_bound_key_supplies_default_and_rejects_other_accounts() {
    let resolve_account = |sent: Value, account_is_fixed| {
        let context = EventContext { account: Some("own"), account_is_fixed, ..CONTEXT };
        let event = build_event_bytes(json!({"account": sent}));
        parse_event(&event, &context).map(|request| request.account.into_owned()).map_err(|error| error.code.as_str())
    };
    assert_eq!(resolve_account(Value::Null, true), Ok("own".to_owned()));
    assert_eq!(resolve_account(json!("other"), false), Ok("other".to_owned()));
    assert_eq!(resolve_account(json!("other"), true), Err("wrong_account"));
}

#[test]
fn usage_source_depends_on_usage_status_and_estimate() {
    let estimate = json!({"input_tokens": 1000});
    let build_expected = |usage_source: UsageSource, cost: &str| json!({"usage_source": usage_source, "cost": cost});
    assert_priced_events(
        FLAT_CATALOG,
        [
            (json!({"status": 500, "estimate": estimate}), build_expected(UsageSource::Failed, "0")),
            (json!({"status": 400, "estimate": estimate}), build_expected(UsageSource::Failed, "0")),
            (json!({"status": 399, "estimate": estimate}), build_expected(UsageSource::Estimated, "0.002")),
            (json!({"status": 500, "usage": {"prompt_tokens": 0}}), build_expected(UsageSource::Failed, "0")),
            (json!({"status": 500, "usage": {"prompt_tokens": 1000}}), build_expected(UsageSource::Reported, "0.002")),
            (json!({"status": 499, "estimate": estimate}), build_expected(UsageSource::Estimated, "0.002")),
            (json!({"status": 499}), build_expected_rejection("missing_usage")),
            (json!({"usage": {}, "estimate": estimate}), build_expected(UsageSource::Estimated, "0.002")),
            (
                json!({"usage": {"prompt_tokens": 500}, "estimate": estimate}),
                build_expected(UsageSource::Reported, "0.001"),
            ),
            (
                json!({"usage": {"prompt_tokens": 500}, "estimated": true}),
                build_expected(UsageSource::Estimated, "0.001"),
            ),
            (
                json!({"void": true, "revision": 1, "usage": {"prompt_tokens": 500}}),
                build_expected(UsageSource::Void, "0"),
            ),
            (json!({"void": true, "model": null}), json!({"usage_source": "void"})),
        ],
    );
}

#[test]
fn every_flag_has_name_and_description() {
    let declared: Vec<String> = Flags::all().iter_names().map(|(name, _)| name.to_lowercase()).collect();
    assert_eq!(Flags::all().names().collect::<Vec<_>>(), declared);
    assert!(Flags::all().names().all(|name| Flags::describe_flag(name).ends_with('.')));
}

#[test]
fn event_schema_lists_exactly_the_parsed_fields() {
    let schema = build_event_schema();
    let schema_fields = schema["properties"].as_object().unwrap();
    assert_eq!(schema["required"], json!(["request_id", "timestamp"]));

    // Redaction keeps exactly the parsed fields, and the documentation lists the same fields.
    let documented_fields = parse_first_column(include_str!("../../../../docs/events.md"), "## Fields");
    let all_fields: Map<_, _> =
        documented_fields.iter().chain(schema_fields.keys()).map(|key| (key.clone(), json!(1))).collect();
    let redacted = meterbook_pricing::redact_event(Value::from(all_fields).to_string().as_bytes()).unwrap();
    assert!(serde_json::from_str::<Map<_, _>>(&redacted).unwrap().keys().all(|key| schema_fields.contains_key(key)));
    assert_eq!((documented_fields.len(), redacted.matches(':').count()), (schema_fields.len(), schema_fields.len()));

    for field in schema_fields.keys() {
        let invalid_value = if field == "usage" { json!(true) } else { json!([[]]) };
        let event = build_event_bytes(
            json!({field: invalid_value, "usage": if field == "usage" { invalid_value.clone() } else { Value::Null }}),
        );
        let rejection = parse_event(&event, &CONTEXT).unwrap_err();
        assert!(rejection.message.contains(field), "{field}: {rejection}");
    }
    for format in schema_fields["format"]["enum"].as_array().unwrap() {
        assert!(parse_event(&build_event_bytes(json!({"format": format})), &CONTEXT).is_ok(), "{format}");
    }
}

#[test]
fn zero_usage_with_an_estimate_is_estimated_in_every_format() {
    let estimate = json!({"input_tokens": 1000, "output_tokens": 100});
    let estimated = json!({"usage_source": "estimated", "cost": "0.0028", "flags": []});
    let zero_usages = [
        json!({"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0, "prompt_tokens_details": {"cached_tokens": 0}}),
        json!({"input_tokens": 0, "output_tokens": 0, "server_tool_use": {"web_search_requests": 0}}),
        json!({"input_tokens": 0, "iterations": [{"type": "compaction", "input_tokens": 0}]}),
        json!({"inputTokens": 0, "outputTokens": 0, "raw": {"input_tokens": 0}}),
        json!({"promptTokenCount": 0, "totalTokenCount": 0}),
        json!({"billed_units": {"input_tokens": 0, "output_tokens": 0}}),
        json!({"prompt_eval_count": 0, "eval_count": 0}),
        json!({"gen_ai.usage.input_tokens": 0}),
        json!([{"input_tokens": 0}, {"output_tokens": 0}]),
    ];
    for usage in zero_usages {
        let stream = json!([{"choices": [{"delta": {"content": "Hello"}}]}, {"choices": [], "usage": usage}]);
        for (field, value) in [("usage", usage.clone()), ("response", json!({"usage": usage})), ("response", stream)] {
            let build_fields = |status: Value| json!({field: value, "status": status, "estimate": estimate});
            assert_priced_events(
                FLAT_CATALOG,
                [json!(null), json!(200), json!(499)].map(|status| (build_fields(status), estimated.clone())),
            );
            assert_priced_events(
                FLAT_CATALOG,
                [
                    (build_fields(json!(500)), json!({"usage_source": "failed", "cost": "0"})),
                    (json!({field: value}), json!({"usage_source": "reported", "cost": "0"})),
                ],
            );
        }
    }
}

#[test]
fn zero_usage_prefers_other_reported_counts_over_estimate() {
    let (zeros, estimate) = (json!({"prompt_tokens": 0}), json!({"input_tokens": 1000}));
    let searches = json!({"input_tokens": 0, "server_tool_use": {"web_search_requests": 2}});
    let compaction = json!({"input_tokens": 0, "iterations": [{"type": "compaction", "input_tokens": 500}]});
    let text_chunks = json!([{"choices": [{"delta": {"content": "12345678"}}]}]);
    let reported = json!({"usage_source": "reported", "cost": "0.001"});
    assert_priced_events(
        FLAT_CATALOG,
        [
            (
                json!({"usage": searches, "estimate": estimate}),
                json!({"usage_source": "reported", "tokens": {"input": 0}}),
            ),
            (json!({"usage": compaction, "estimate": estimate}), reported.clone()),
            (json!({"usage": zeros, "response": {"usage": {"prompt_tokens": 500}}, "estimate": estimate}), reported),
            (json!({"usage": zeros, "response": text_chunks, "estimate": estimate}), json!({"cost": "0.002016"})),
            (json!({"usage": zeros, "response": text_chunks}), json!({"usage_source": "reported", "cost": "0"})),
            (json!({"usage": zeros, "estimate": {}}), json!({"usage_source": "reported", "cost": "0"})),
            (json!({"usage": zeros, "estimate": {"input_tokens": -1}}), build_expected_rejection("invalid_usage")),
            (
                json!({"usage": {"prompt_tokens": 0, "cost": 0.5}, "estimate": estimate}),
                json!({"cost": "0.002", "provider_cost": "0.5"}),
            ),
        ],
    );
}
