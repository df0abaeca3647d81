//! LiteLLM log ingestion over HTTP, and the event JSON Schema. `tests/outside/sdks` tests the real packages.

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    OCTOBER_QUERY, PROMPT_TEXT, REFERENCE_COST, TestServer, build_litellm_payload, count_account_requests,
    encode_json_lines,
};

const LITELLM_PATH: &str = "/api/v1/ingest/litellm";

#[test]
fn litellm_payloads_with_one_response_id_are_each_billed_once_to_their_account() {
    let server = TestServer::start();
    let batch = [
        build_litellm_payload("cached", json!({"cache_hit": true})),
        build_litellm_payload("a", json!({})),
        build_litellm_payload("b", json!({"end_user": "x".repeat(300), "session_id": 7})),
        build_litellm_payload("image", json!({"total_tokens": 0})),
        build_litellm_payload("odd", json!({"startTime": PROMPT_TEXT})),
    ];
    for body in [json!(batch).to_string(), encode_json_lines(&batch)] {
        let receipt = server.send_request("POST", LITELLM_PATH, body).expect_success().parse_json();
        let rejected =
            receipt["rejected"].as_array().unwrap().iter().map(|reject| json!([reject["index"], reject["code"]]));
        assert_eq!(Value::from_iter(rejected), json!([[3, "missing_usage"], [4, "invalid_field"]]));
        assert_eq!(
            server.get_total(&format!("{OCTOBER_QUERY}&account=acme&model=example-flat")),
            (2, REFERENCE_COST * Decimal::TWO)
        );
    }
    let rejects = server.get("/api/v1/rejects").expect_success().text;
    assert!(rejects.contains("missing_usage") && !rejects.contains(PROMPT_TEXT), "{rejects}");
    assert_eq!(
        server.post(LITELLM_PATH, &batch[0]).expect_success().parse_json(),
        json!({"accepted": 0, "rejected": []})
    );
    assert_eq!(server.post(LITELLM_PATH, &batch[3]).status, 422);

    server
        .post(&format!("{LITELLM_PATH}?account_from=end_user"), &build_litellm_payload("c", json!({})))
        .expect_success();
    server
        .post(&format!("{LITELLM_PATH}?account_from=end_user"), &build_litellm_payload("n", json!({"end_user": 42})))
        .expect_success();
    assert_eq!(count_account_requests(&server, "42"), 1);
    server
        .post(&format!("{LITELLM_PATH}?account_from=org_id"), &build_litellm_payload("d", json!({})))
        .expect_success();
    server
        .with_new_key("ingest", Some("bound"))
        .post(LITELLM_PATH, &build_litellm_payload("e", json!({})))
        .expect_success();
    assert_eq!(
        ["ada", "litellm", "bound", "acme"].map(|account| count_account_requests(&server, account)),
        [1, 1, 1, 2]
    );
    assert_eq!(server.post(&format!("{LITELLM_PATH}?account_from=nobody"), &batch[1]).status, 400);

    for path in [LITELLM_PATH, "/v1/traces"] {
        assert_eq!(server.create_anonymous_client().post(path, &batch[1]).status, 401);
        assert_eq!(server.with_new_key("read", None).post(path, &batch[1]).status, 403);
    }
}

#[test]
fn published_event_schema_equals_the_generated_schema() {
    let served = TestServer::start().create_anonymous_client().get_json("/api/v1/event.schema.json");
    let published: Value = serde_json::from_str(include_str!("../../docs/event.schema.json")).unwrap();
    assert_eq!(served, meterbook_pricing::build_event_schema());
    assert!(served == published, "save the response of /api/v1/event.schema.json as docs/event.schema.json");
}

#[test]
fn litellm_import_with_account_from_uses_the_same_account_as_http() {
    let server = TestServer::start();
    let (payloads, file) = (
        [build_litellm_payload("posted", json!({})), build_litellm_payload("missed", json!({}))],
        server.env.resolve_path("saved.jsonl"),
    );
    server.post(&format!("{LITELLM_PATH}?account_from=end_user"), &payloads[0]).expect_success();
    std::fs::write(&file, encode_json_lines(&payloads)).unwrap();
    server.env.run_command(&["import", "--account-from", "end_user", file.to_str().unwrap()]);
    assert_eq!(["ada", "acme"].map(|account| count_account_requests(&server, account)), [2, 0]);
}
