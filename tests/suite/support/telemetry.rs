//! Builders for LiteLLM payloads and OTLP spans.

use serde_json::{Value, json};

use super::events::build_chat_usage;
use super::http::HttpClient;

/// Message content that must never be stored.
pub const PROMPT_TEXT: &str = "a confidential prompt";

/// Builds a LiteLLM log payload with the usage of the reference event.
pub fn build_litellm_payload(call_id: &str, overrides: Value) -> Value {
    let mut payload = json!({
        "id": "chatcmpl-1", "litellm_call_id": call_id, "startTime": 1_791_192_600.12, "endTime": 1_791_192_601.0,
        "call_type": "acompletion", "status": "success", "model": "openai/example-flat", "custom_llm_provider": "openai",
        "total_tokens": 10_300, "end_user": "ada", "messages": [{"role": "user", "content": PROMPT_TEXT}], "response": PROMPT_TEXT,
        "metadata": {"user_api_key_team_id": "acme", "usage_object": build_chat_usage(10_000, 9_880, 300)},
    });
    payload.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    payload
}

pub fn build_span(id: u8, parent: Option<u8>, operation: &str, input_tokens: Value) -> Value {
    let attributes = [
        ("gen_ai.operation.name", json!({"stringValue": operation})),
        ("gen_ai.request.model", json!({"stringValue": "example-flat"})),
        ("gen_ai.input.messages", json!({"arrayValue": {"values": [{"stringValue": PROMPT_TEXT}]}})),
        ("gen_ai.usage.input_tokens", input_tokens),
        ("gen_ai.usage.cache_read.input_tokens", json!({"intValue": 9_880})),
        ("gen_ai.usage.output_tokens", json!({"doubleValue": 300.0})),
    ];
    json!({
        "traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": format!("{id:016x}"),
        "parentSpanId": parent.map(|parent| format!("{parent:016x}")), "status": {},
        "startTimeUnixNano": "1791192600120000000", "endTimeUnixNano": 1_791_192_601_000_000_000_u64,
        "attributes": attributes.map(|(key, value)| json!({"key": key, "value": value})),
    })
}

/// Builds a chat span with the usage of the reference event.
pub fn build_chat_span(id: u8, parent: Option<u8>) -> Value {
    build_span(id, parent, "chat", json!({"intValue": 10_000}))
}

pub fn with_attribute(mut span: Value, key: &str, value: Value) -> Value {
    span["attributes"].as_array_mut().unwrap().push(json!({"key": key, "value": value}));
    span
}

/// Wraps `spans` in an OTLP JSON export from the service `helpdesk`.
pub fn build_trace_export(spans: &[Value]) -> Value {
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "helpdesk"}}]});
    json!({"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})
}

/// Posts `spans` as one export, which must succeed, and returns the response body.
pub fn send_spans(client: &HttpClient, spans: &[Value]) -> Value {
    client
        .with_header("content-type", "application/json")
        .post("/v1/traces", &build_trace_export(spans))
        .expect_success()
        .parse_json()
}
