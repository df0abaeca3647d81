//! OTLP trace ingestion over HTTP. `tests/outside/sdks` tests the real exporter.

use rust_decimal::Decimal;
use serde_json::json;

use crate::support::{
    HttpClient, OCTOBER_QUERY, REFERENCE_COST, TestServer, build_chat_span, build_litellm_payload, build_span,
    build_trace_export, count_account_requests, encode_json_lines, merge_fields, send_spans, with_attribute,
};

#[test]
fn json_trace_export_meters_only_innermost_inference_spans() {
    let server = TestServer::start();
    let with_json_content_type =
        |client: &HttpClient| client.with_header("content-type", "application/json; charset=utf-8");
    let build_prompt_tokens = || json!({"intValue": "10000"});
    let spans = [
        build_span(1, None, "invoke_agent", build_prompt_tokens()),
        build_span(2, Some(1), "chat", build_prompt_tokens()),
        build_span(3, Some(2), "retry", build_prompt_tokens()),
        build_span(4, Some(3), "chat", build_prompt_tokens()),
        build_span(5, Some(1), "chat", build_prompt_tokens()),
    ];
    for _ in 0..2 {
        assert_eq!(
            with_json_content_type(&server)
                .post("/v1/traces", &build_trace_export(&spans))
                .expect_success()
                .parse_json(),
            json!({})
        );
        assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&account=helpdesk")), (2, REFERENCE_COST * Decimal::TWO));
    }
    let embeddings = [
        build_span(9, None, "embeddings", build_prompt_tokens()),
        build_span(10, Some(9), "embeddings", build_prompt_tokens()),
    ];
    send_spans(&server.with_new_key("ingest", Some("embedder")), &embeddings);
    assert_eq!(count_account_requests(&server, "embedder"), 1);

    let mixed = build_trace_export(&[
        build_span(6, None, "chat", json!({"intValue": "-1"})),
        build_span(7, None, "chat", build_prompt_tokens()),
    ]);
    let result = with_json_content_type(&server.with_new_key("ingest", Some("bound")))
        .post("/v1/traces", &mixed)
        .expect_success()
        .parse_json();
    assert_eq!(result["partialSuccess"]["rejectedSpans"], "1");
    assert!(result["partialSuccess"]["errorMessage"].as_str().unwrap().contains("gen_ai.usage.input_tokens"));
    assert_eq!(count_account_requests(&server, "bound"), 1);

    let protobuf_client = server.with_header("content-type", "application/x-protobuf");
    assert_eq!(
        protobuf_client.send_request("POST", "/v1/traces", "").expect_success().header("content-type"),
        "application/x-protobuf"
    );
    assert_eq!(protobuf_client.post("/v1/traces", &mixed).status, 400);
    assert_eq!(server.with_header("content-type", "text/plain").post("/v1/traces", &mixed).status, 415);

    // The Collector's file exporter saves the same exports, and LiteLLM's storage loggers the same payloads.
    std::fs::write(
        server.env.resolve_path("traces.json"),
        encode_json_lines(&[
            build_trace_export(&spans),
            build_trace_export(&[build_span(8, None, "chat", build_prompt_tokens())]),
        ]),
    )
    .unwrap();
    std::fs::write(server.env.resolve_path("calls.json"), json!([build_litellm_payload("a", json!({}))]).to_string())
        .unwrap();
    server.env.run_command(&["import", "traces.json", "calls.json"]);
    assert_eq!(["helpdesk", "acme"].map(|account| count_account_requests(&server, account)), [3, 1]);
}

#[test]
fn traces_accept_all_valid_otlp_encodings_and_return_otlp_errors() {
    let server = TestServer::start();
    let bracketed = json!({"stringValue": "{\"a\":[".repeat(600_000)});
    let spans = [
        with_attribute(build_chat_span(1, None), "gen_ai.output.messages", bracketed),
        with_attribute(build_chat_span(2, None), "meterbook.account", json!({"intValue": "42"})),
        merge_fields(build_chat_span(3, None), json!({"attributes": null})),
        build_chat_span(0, None),
    ];
    assert_eq!(send_spans(&server, &spans)["partialSuccess"]["rejectedSpans"], "1");
    assert_eq!(["helpdesk", "42"].map(|account| count_account_requests(&server, account)), [1, 1]);
    let too_many = build_trace_export(&vec![json!({}); 1_000_000]);
    assert_eq!(server.with_header("content-type", "application/json").post("/v1/traces", &too_many).status, 400);

    let protobuf_client = server.with_header("content-type", "application/x-protobuf");
    // A span attribute whose text ends in the middle of a UTF-8 character.
    let encode_field = |inner: Vec<u8>, field: u8| [vec![field << 3 | 2, inner.len() as u8], inner].concat();
    protobuf_client
        .send_request("POST", "/v1/traces", [1, 2, 9, 2, 2, 1].into_iter().fold(vec![b'a', 0xc3], encode_field))
        .expect_success();
    let post_with_key = |key| {
        server.with_key(key).with_header("content-type", "application/x-protobuf").send_request(
            "POST",
            "/v1/traces",
            "",
        )
    };
    let refused = post_with_key("wrong");
    assert_eq!((refused.status, refused.header("content-type")), (401, "application/x-protobuf"));
    assert_eq!(refused.text.as_bytes(), encode_field(refused.text.as_bytes()[2..].to_vec(), 2));

    server.env.execute_sql("DROP TABLE keys");
    assert_eq!(post_with_key("mb_unknown").status, 503);
}
