//! Normalization of each provider's usage format, including contradictory counts.

use serde_json::{Value, json};

use crate::support::{
    FLAT_CATALOG, assert_priced_events, build_event, build_expected_buckets, build_expected_rejection, build_pricer,
    contains_expected, price_event,
};

#[track_caller]
fn assert_priced_usages(cases: impl IntoIterator<Item = (Value, Value)>) {
    assert_priced_events(FLAT_CATALOG, cases.into_iter().map(|(usage, expected)| (json!({"usage": usage}), expected)));
}

#[test]
fn usage_without_format_field_is_detected_from_field_names() {
    let build_unflagged = |counts| build_expected_buckets(counts, &[]);
    assert_priced_usages([
        (json!({"prompt_tokens": 8, "total_tokens": 8}), build_unflagged([8, 0, 0, 0])),
        (json!({"total_tokens": 8}), build_unflagged([8, 0, 0, 0])),
        (json!({"prompt_cache_hit_tokens": 90, "prompt_cache_miss_tokens": 10}), build_unflagged([10, 90, 0, 0])),
        (json!({"prompt_tokens": 100, "cached_tokens": 90, "completion_tokens": 5}), build_unflagged([10, 90, 0, 5])),
        (json!({"prompt_tokens": 100, "prompt_token_details": {"cached_tokens": 90}}), build_unflagged([10, 90, 0, 0])),
        (
            json!({"prompt_tokens": 100, "prompt_tokens_details": null, "queue_time": 0.25}),
            build_unflagged([100, 0, 0, 0]),
        ),
        (
            json!({"prompt_tokens": 100, "prompt_tokens_details": {"created_cache_tokens": 60}}),
            build_unflagged([40, 0, 60, 0]),
        ),
        (json!({"input_tokens": 100, "prompt_tokens_details": {"cached_tokens": 90}}), build_unflagged([10, 90, 0, 0])),
        (
            json!({"input_tokens": 100, "input_token_details": {"cache_read": 50, "cache_creation": 40}}),
            build_unflagged([10, 50, 40, 0]),
        ),
        (
            json!({"input_tokens": 10, "cache_read_input_tokens": 90, "prompt_tokens": 100, "cached_tokens": 90}),
            build_unflagged([10, 90, 0, 0]),
        ),
        (
            json!({"prompt_tokens": 100, "completion_tokens": 5, "input_tokens": 0, "output_tokens": 0}),
            build_unflagged([100, 0, 0, 5]),
        ),
        (
            json!({"input_tokens": 10, "cache_creation": {"ephemeral_5m_input_tokens": 30}}),
            build_unflagged([10, 0, 30, 0]),
        ),
        (
            json!({"input_tokens": 10, "cache_creation": {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 7}}),
            build_unflagged([10, 0, 37, 0]),
        ),
        (
            json!({"total_input_tokens": 100, "total_cached_tokens": 90, "total_output_tokens": 5, "total_thought_tokens": 7}),
            build_unflagged([10, 90, 0, 12]),
        ),
        (
            json!({"promptTokenCount": 10, "responseTokenCount": 5, "totalTokenCount": 15}),
            build_unflagged([10, 0, 0, 5]),
        ),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "reasoning_tokens": 3, "cached_prompt_text_tokens": 4}),
            build_unflagged([6, 4, 0, 8]),
        ),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "reasoning_tokens": 70, "citation_tokens": 20}),
            build_unflagged([30, 0, 0, 75]),
        ),
        (
            json!({"billed_units": {"input_tokens": 45.0, "output_tokens": 20.0}, "cached_tokens": 512}),
            build_unflagged([45, 0, 0, 20]),
        ),
        (json!({"billed_units": {"search_units": 1}}), build_unflagged([0, 0, 0, 0])),
        (
            json!({"prompt_eval_count": 100, "prompt_eval_cached_count": 90, "eval_count": 5}),
            build_unflagged([10, 90, 0, 5]),
        ),
        (json!({"prompt_tokens": "12", "completion_tokens": 3.0}), build_unflagged([12, 0, 0, 3])),
    ]);
}

#[test]
fn usage_with_total_infers_cache_and_reasoning_accounting() {
    assert_priced_usages([
        (
            json!({"promptTokenCount": 10, "candidatesTokenCount": 50, "thoughtsTokenCount": 20, "totalTokenCount": 60}),
            build_expected_buckets([10, 0, 0, 50], &[]),
        ),
        (
            json!({"input_tokens": 100, "cache_read_input_tokens": 90, "output_tokens": 5, "total_tokens": 105}),
            build_expected_buckets([10, 90, 0, 5], &[]),
        ),
        (
            json!({"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5, "total_tokens": 15}),
            build_expected_buckets([10, 90, 0, 5], &[]),
        ),
        (
            json!({"prompt_tokens": 10, "cached_tokens": 90, "completion_tokens": 5, "total_tokens": 105}),
            build_expected_buckets([10, 90, 0, 5], &["cache_outside_input"]),
        ),
        (
            json!({"prompt_tokens": 100, "cached_tokens": 90, "cache_creation_input_tokens": 40, "total_tokens": 140}),
            build_expected_buckets([10, 90, 40, 0], &["cache_outside_input"]),
        ),
        (
            json!({"inputTokens": 10, "cachedInputTokens": 90, "outputTokens": 5, "totalTokens": 15}),
            build_expected_buckets([10, 90, 0, 5], &["cache_outside_input"]),
        ),
        (
            json!({"gen_ai.usage.input_tokens": 10, "gen_ai.usage.cache_read.input_tokens": 90}),
            build_expected_buckets([10, 90, 0, 0], &["cache_outside_input"]),
        ),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 0}),
            build_expected_buckets([10, 0, 0, 5], &[]),
        ),
    ]);
}

#[test]
fn contradictory_counts_use_lowest_cost_and_set_flags() {
    let build_chat_usage = |prompt, read, write| json!({"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": read, "cache_write_tokens": write}});
    assert_priced_usages([
        (
            json!({"input_tokens": 9, "output_tokens": 5, "inference_geo": "us"}),
            build_expected_buckets([9, 0, 0, 5], &["regional_price"]),
        ),
        (
            json!({"input_tokens": 9, "output_tokens": 5, "inference_geo": "global"}),
            build_expected_buckets([9, 0, 0, 5], &[]),
        ),
        (
            json!({"promt_tokens": 100, "completion_tokens": 5}),
            build_expected_buckets([0, 0, 0, 5], &["no_input_count"]),
        ),
        (json!({"prompt_tokens": 100, "cache".repeat(30): 60}), build_expected_buckets([100, 0, 0, 0], &[])),
        (build_chat_usage(100, 150, 0), build_expected_buckets([0, 100, 0, 0], &["cache_exceeds_prompt"])),
        (build_chat_usage(100, 0, 150), build_expected_buckets([0, 0, 100, 0], &["cache_exceeds_prompt"])),
        (build_chat_usage(2168, 2161, 2161), build_expected_buckets([7, 2161, 0, 0], &["reads_overlap_writes"])),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 12}),
            build_expected_buckets([10, 0, 0, 5], &["total_too_small"]),
        ),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 22}),
            build_expected_buckets([10, 0, 0, 12], &["unexplained_total"]),
        ),
        (
            json!({"prompt_tokens": 10, "completion_tokens": 5, "reasoning_tokens": 9}),
            build_expected_buckets([10, 0, 0, 5], &["reasoning_exceeds_output"]),
        ),
        (
            json!({"prompt_tokens": 100, "cached_tokens": 50, "num_cached_tokens": 60}),
            build_expected_buckets([40, 60, 0, 0], &["conflicting_counts"]),
        ),
        (
            json!({"input_tokens": 1, "cache_creation_input_tokens": 10, "cache_creation": {"ephemeral_1h_input_tokens": 30}}),
            json!({"tokens": {"cache_write_long": 10}, "flags": ["conflicting_counts"]}),
        ),
        (
            json!({"prompt_tokens": 100, "kv_cache_hits": 60}),
            build_expected_buckets([100, 0, 0, 0], &["unread_cache_counter"]),
        ),
        (
            json!({"prompt_tokens": 100, "cache": {"read": 60}}),
            build_expected_buckets([100, 0, 0, 0], &["unread_cache_counter"]),
        ),
        (
            json!({"prompt_tokens": 100, "kv_cache_hits": 0, "cache_discount": 2}),
            build_expected_buckets([100, 0, 0, 0], &[]),
        ),
    ]);
}

#[test]
fn explicit_format_overrides_detection() {
    let anthropic = json!({"input_tokens": 100, "cache_read_input_tokens": 90});
    let reasoning_usage = json!({"prompt_tokens": 1, "completion_tokens": 9, "reasoning_tokens": 4});
    assert_priced_events(
        FLAT_CATALOG,
        [
            (json!({"usage": anthropic, "format": "OpenAI-Responses"}), build_expected_buckets([10, 90, 0, 0], &[])),
            (
                json!({"usage": {"inputTokens": 100, "cachedInputTokens": 90, "totalTokens": 100}, "format": "anthropic"}),
                build_expected_buckets([100, 90, 0, 0], &[]),
            ),
            (json!({"usage": reasoning_usage, "format": "xai"}), build_expected_buckets([1, 0, 0, 13], &[])),
            (json!({"usage": reasoning_usage, "format": "morse"}), build_expected_rejection("unknown_format")),
        ],
    );
}

#[test]
fn invalid_count_is_rejected_with_field_name() {
    let cases = [
        (json!({"prompt_tokens": -1}), "invalid_usage", "prompt_tokens"),
        (json!({"prompt_tokens": 1, "completion_tokens": 1.5}), "invalid_usage", "completion_tokens"),
        (
            json!({"input_tokens": 1, "input_tokens_details": {"cached_tokens": "many"}}),
            "invalid_usage",
            "cached_tokens",
        ),
        (json!({"prompt_tokens": 1, "prompt_tokens_details": "{}"}), "invalid_usage", "prompt_tokens_details"),
        (
            json!({"inputTokens": 1, "cacheDetails": [{"ttl": "1h", "inputTokens": true}]}),
            "invalid_usage",
            "inputTokens",
        ),
        (json!({"prompt_tokens": 4_294_967_296_u64}), "too_many_tokens", "4,294,967,295"),
        (json!({"candidatesTokenCount": u32::MAX, "thoughtsTokenCount": 1}), "too_many_tokens", "output"),
        (json!([7]), "invalid_usage", "snapshot"),
        (json!({"seconds": 3}), "missing_usage", "usage"),
    ];
    for (usage, code, message_fragment) in cases {
        let actual = &price_event(&mut build_pricer(FLAT_CATALOG), &build_event(json!({"usage": usage})))[0]["error"];
        assert!(
            actual["code"] == code && actual["message"].as_str().unwrap().contains(message_fragment),
            "{usage}: {actual}"
        );
    }
}

#[test]
fn ai_sdk_usage_prefers_raw_provider_usage_unless_stale() {
    let build_usage = |raw_output| {
        json!({
            "inputTokens": 100, "inputTokenDetails": {"noCacheTokens": 10, "cacheWriteTokens": 90}, "outputTokens": 50,
            "raw": {"input_tokens": 10, "cache_creation_input_tokens": 90, "cache_creation": {"ephemeral_1h_input_tokens": 90}, "output_tokens": raw_output},
        })
    };
    assert_priced_usages([
        (build_usage(50), json!({"tokens": {"input": 10, "cache_write_long": 90, "output": 50}})),
        (build_usage(1), json!({"tokens": {"input": 10, "cache_write": 90, "output": 50}})),
    ]);
}

#[test]
fn audio_counts_are_subsets_of_token_buckets() {
    let build_modalities = |count| json!([{"modality": "TEXT", "tokenCount": 1}, {"modality": "AUDIO", "tokenCount": count}, {"modality": "IMAGE"}]);
    let build_expected_audio = |input, read, output| json!({"quantities": {"audio_input": input, "audio_cache_read": read, "audio_output": output}, "flags": []});
    assert_priced_usages([
        (
            json!({"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 9, "promptTokensDetails": build_modalities(70), "cacheTokensDetails": build_modalities(30), "candidatesTokensDetails": build_modalities(8)}),
            build_expected_audio(40, 30, 8),
        ),
        (
            json!({"prompt_token_count": 100, "prompt_tokens_details": [{"modality": "AUDIO", "token_count": 70}]}),
            build_expected_audio(70, 0, 0),
        ),
        (
            json!({"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 80, "audio_tokens": 50}}),
            build_expected_audio(20, 30, 0),
        ),
    ]);
}

#[test]
fn served_tier_overrides_requested_tier_except_batch() {
    let build_case = |requested_tier: &str, usage: Value, tier: &str| {
        (json!({"service_tier": requested_tier, "usage": usage}), json!({"service_tier": tier}))
    };
    assert_priced_events(
        FLAT_CATALOG,
        [
            build_case("Priority", json!({"input_tokens": 1}), "priority"),
            build_case("priority", json!({"promptTokenCount": 1, "trafficType": "ON_DEMAND_FLEX"}), "flex"),
            build_case("priority", json!({"promptTokenCount": 1, "trafficType": "ON_DEMAND"}), "standard"),
            build_case("flex", json!({"promptTokenCount": 1, "trafficType": "TRAFFIC_TYPE_UNSPECIFIED"}), "flex"),
            build_case("", json!({"input_tokens": 1, "speed": "fast", "service_tier": "standard"}), "fast"),
            build_case("BATCH", json!({"input_tokens": 1, "service_tier": "standard"}), "batch"),
        ],
    );
}

#[test]
fn provider_cost_is_parsed_exactly() {
    let build_expected_cost = |cost: &str| json!({"provider_cost": cost});
    assert_priced_usages([
        (json!({"prompt_tokens": 1, "cost": 8.25e-5}), build_expected_cost("0.0000825")),
        (
            json!({"prompt_tokens": 1, "cost": 0.01, "is_byok": true, "cost_details": {"upstream_inference_cost": 0.2}}),
            build_expected_cost("0.21"),
        ),
        (
            json!({"prompt_tokens": 1, "cost": 0.2, "is_byok": false, "cost_details": {"upstream_inference_cost": 0.2}}),
            build_expected_cost("0.2"),
        ),
        (json!({"prompt_tokens": 1, "cost_in_usd_ticks": 1_234_500}), build_expected_cost("0.00012345")),
        (json!({"prompt_tokens": 1, "cost": {"total_cost": 0.006}}), build_expected_cost("0.006")),
        (json!({"prompt_tokens": 1, "cost": "n/a"}), json!({"provider_cost": null, "cost": "0.000002"})),
    ]);
}

#[test]
fn iterations_with_other_models_add_one_line_per_model() {
    let build_iteration = |kind, model, input, output| json!({"type": kind, "model": model, "input_tokens": input, "output_tokens": output});
    let price_iterations = |iterations: Vec<Value>| {
        price_event(
            &mut build_pricer(FLAT_CATALOG),
            &build_event(json!({"usage": {"input_tokens": 10, "output_tokens": 1, "iterations": iterations}})),
        )
    };
    let build_expected_line = |model, input| json!({"model": model, "tokens": {"input": input}});

    let advisor_lines = price_iterations(vec![
        build_iteration("advisor_message", "big", 300, 4),
        build_iteration("message", "m", 10, 1),
        build_iteration("advisor_message", "big", 500, 4),
    ]);
    assert!(
        advisor_lines.len() == 2
            && contains_expected(&advisor_lines[0], &build_expected_line("m", 10))
            && contains_expected(&advisor_lines[1], &build_expected_line("big", 800)),
        "{advisor_lines:?}"
    );

    let fallback_lines = price_iterations(vec![
        build_iteration("message", "m", 12, 3),
        build_iteration("fallback_message", "other", 10, 1),
    ]);
    assert!(
        fallback_lines.len() == 2
            && contains_expected(&fallback_lines[0], &build_expected_line("other", 10))
            && contains_expected(&fallback_lines[1], &build_expected_line("m", 12))
    );
    assert_eq!(
        price_iterations(vec![
            build_iteration("message", "m", 12, 0),
            build_iteration("fallback_message", "other", 10, 1)
        ])
        .len(),
        1
    );

    let compaction =
        json!({"type": "compaction", "input_tokens": 5, "cache_creation": {"ephemeral_1h_input_tokens": 7}});
    assert!(contains_expected(
        &price_iterations(vec![compaction])[0],
        &json!({"tokens": {"input": 15, "cache_write_long": 7}})
    ));

    let excess_iterations =
        (0..255).map(|n| json!({"type": "advisor_message", "model": format!("m{n}"), "input_tokens": 1}));
    assert!(contains_expected(
        &price_iterations(excess_iterations.collect())[0],
        &build_expected_rejection("too_many_lines")
    ));
}
