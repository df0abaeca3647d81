//! Usage extraction from response bodies and from complete or truncated streams.

use serde_json::{Value, json};

use crate::support::{FLAT_CATALOG, assert_priced_events, build_expected_buckets, build_expected_rejection};

fn encode_sse(chunks: &[Value]) -> String {
    chunks.iter().map(|chunk| format!("event: x\ndata: {chunk}\n\n")).collect()
}

fn build_expected_reported(counts: [u32; 4]) -> Value {
    build_expected_buckets(counts, &[])
}

fn build_expected_truncated(counts: [u32; 4]) -> Value {
    let mut expected = build_expected_buckets(counts, &["stream_cut_off"]);
    expected["estimated"] = json!(true);
    expected
}

#[test]
fn response_body_usage_is_extracted_for_each_provider() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let bodies = [
        json!({"usage": usage, "metadata": {"usage": "heavy"}}),
        json!(format!("{:#}", json!({"usage": usage}))),
        json!({"custom_id": "1", "response": {"body": {"usage": usage}}}),
        json!({"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5}}),
        json!({"meta": {"billed_units": {"input_tokens": 10, "output_tokens": 5}}}),
        json!({"response": "Hello", "context": [1, 2], "prompt_eval_count": 10, "eval_count": 5}),
    ];
    assert_priced_events(
        FLAT_CATALOG,
        bodies.map(|body| (json!({"response": body}), build_expected_reported([10, 0, 0, 5]))),
    );
    assert_priced_events(
        FLAT_CATALOG,
        [
            (json!({"model": null, "response": {"model": "m", "usage": usage}}), json!({"cost": "0.00006"})),
            (json!({"response": {"model": "other", "usage": usage}}), json!({"model": "m"})),
            (json!({"model": null, "response": {"usage": usage}}), build_expected_rejection("missing_field")),
            (json!({"response": "Hello", "estimate": {"input_tokens": 3}}), json!({"estimated": true, "flags": []})),
        ],
    );
}

#[test]
fn complete_stream_yields_reported_usage() {
    let usage = json!({"prompt_tokens": 10, "completion_tokens": 5});
    let text = json!({"choices": [{"delta": {"content": "Hello"}}]});
    let stop = json!({"choices": [{"delta": {}, "finish_reason": "stop"}]});
    let build_gemini_chunk = |output, finish: Value| json!({"candidates": [{"finishReason": finish}], "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": output}});
    let streams = [
        json!(encode_sse(&[text.clone(), json!({"choices": [], "usage": usage})]).replace('\n', "\r\n")),
        json!(encode_sse(&[text.clone(), json!({"usage": usage})]).replace("\n\n", "\n")),
        json!([text, stop, {"choices": [{"delta": {}}], "usage": usage}]),
        json!(encode_sse(&[json!({"choices": [{"finish_reason": "stop", "usage": usage}]})])),
        json!(encode_sse(&[json!({"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": usage}})])),
        json!(format!(": ping\n\ndata:{}\n\n", format!("{:#}", json!({"usage": usage})).replace('\n', "\ndata: "))),
        json!(encode_sse(&[
            json!({"type": "response.completed", "response": {"usage": {"input_tokens": 10, "output_tokens": 5}}})
        ])),
        json!(encode_sse(&[build_gemini_chunk(2, Value::Null), build_gemini_chunk(5, json!("STOP"))])),
        json!([{"contentBlockDelta": {"delta": {"text": "Hi"}}}, {"metadata": {"usage": {"inputTokens": 10, "outputTokens": 5}}}]),
        json!(encode_sse(&[
            json!({"type": "message-end", "delta": {"usage": {"billed_units": {"input_tokens": 10, "output_tokens": 5}}}})
        ])),
        json!(
            "{\"message\":{\"content\":\"Hi\"},\"done\":false}\n{\"done\":true,\"prompt_eval_count\":10,\"eval_count\":5}\n"
        ),
    ];
    assert_priced_events(
        FLAT_CATALOG,
        streams.map(|stream| (json!({"response": stream}), build_expected_reported([10, 0, 0, 5]))),
    );
}

#[test]
fn later_snapshot_overrides_each_field_even_if_smaller() {
    let first = json!({"input_tokens": 100, "cache_creation_input_tokens": 20, "cache_creation": {"ephemeral_1h_input_tokens": 20}, "output_tokens": 1});
    let last = json!({"input_tokens": 10, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 50, "output_tokens": null});
    let expected = json!({"tokens": {"input": 10, "cache_read": 90, "cache_write": 50, "cache_write_long": 20, "output": 1}, "flags": []});
    assert_priced_events(FLAT_CATALOG, [(json!({"usage": [first, null, last]}), expected)]);
}

#[test]
fn truncated_stream_keeps_reported_counts_and_estimates_missing_counts() {
    let start = json!({"type": "message_start", "message": {"usage": {"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 3}}});
    let thinking = json!({"type": "content_block_delta", "delta": {"thinking": "éééé", "signature": "not counted"}});
    let tool = json!({"choices": [{"delta": {"tool_calls": [{"id": "call_1", "function": {"arguments": "12345"}}]}}]});
    let running = json!({"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"promptTokenCount": 10, "thoughtsTokenCount": 70}});
    let build_delta = |kind| json!({"type": kind, "delta": "12345678"});
    let estimate = json!({"input_tokens": 500, "output_tokens": 40});
    let stream = encode_sse(&[start, thinking]);
    assert_priced_events(
        FLAT_CATALOG,
        [
            (
                json!({"response": format!("{stream}data: {{\"type\": \"message_del")}),
                build_expected_truncated([10, 90, 0, 1]),
            ),
            (
                json!({"response": stream, "estimate": estimate, "status": 499}),
                build_expected_truncated([10, 90, 0, 40]),
            ),
            (json!({"response": stream, "status": 502}), build_expected_truncated([10, 90, 0, 1])),
            (json!({"response": [tool], "estimate": {"input_chars": 41}}), build_expected_truncated([11, 0, 0, 2])),
            (json!({"response": [running]}), build_expected_truncated([10, 0, 0, 70])),
            (
                json!({"response": [build_delta("response.output_text.delta"), build_delta("response.output_audio.delta")]}),
                build_expected_buckets([0, 0, 0, 2], &["stream_cut_off", "no_input_count"]),
            ),
            (json!({"response": [tool], "status": 500}), json!({"usage_source": "failed", "cost": "0"})),
            (json!({"response": "data: [DONE]\n\n"}), build_expected_rejection("missing_usage")),
        ],
    );
}

#[test]
fn web_searches_are_counted_from_response_output() {
    let build_search_call = |action| json!({"type": "web_search_call", "action": {"type": action}});
    let body = json!({"output": [build_search_call("search"), build_search_call("open_page"), build_search_call("search"), {"type": "message"}], "usage": {"input_tokens": 1}});
    assert_priced_events(FLAT_CATALOG, [(json!({"response": body}), json!({"quantities": {"web_searches": 2}}))]);
}
