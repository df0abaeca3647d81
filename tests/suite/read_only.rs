//! Reads exclude duplicates that deduplication has not marked yet, and write nothing.

use std::sync::Arc;

use jiff::tz::TimeZone;
use meterbook_billing::MonthCloser;
use serde_json::{Value, json};

use crate::support::{TestEnv, TestServer, build_event_with_cost, encode_json_lines, merge_fields};

/// An OTLP export with one model call of `input_tokens`, at 2 USD per million.
fn format_span_export(span_id: &str, parent_id: &str, response_id: &str, input_tokens: u64) -> String {
    let attributes = json!([
        {"key": "gen_ai.request.model", "value": {"stringValue": "example-flat"}},
        {"key": "gen_ai.response.id", "value": {"stringValue": response_id}},
        {"key": "gen_ai.usage.input_tokens", "value": {"intValue": input_tokens}},
    ]);
    let span = json!({
        "traceId": "01", "spanId": span_id, "parentSpanId": parent_id, "startTimeUnixNano": "1791219600000000000",
        "attributes": attributes,
    });
    encode_json_lines(&[json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})])
}

fn import_text(env: &TestEnv, text: &str) {
    std::fs::write(env.resolve_path("input.jsonl"), text).unwrap();
    env.run_command(&["import", "--account=acme", "input.jsonl"]);
}

/// The name and the highest block number of each table. An insert raises a number, and a lease adds a table.
fn list_table_parts(env: &TestEnv) -> String {
    let (store, runtime) = (env.connect_store(), tokio::runtime::Runtime::new().unwrap());
    let query = "SELECT concat(table, ':', toString(max(max_block_number))) FROM system.parts \
                 WHERE database = currentDatabase() AND active GROUP BY table \
                 UNION ALL SELECT name FROM system.tables WHERE database = currentDatabase()";
    let mut rows: Vec<String> = runtime.block_on(store.fetch_all(query)).unwrap();
    rows.sort_unstable();
    rows.join(" ")
}

/// The server only keeps the engine running. It uses another database, so it does not deduplicate the test's rows.
fn start_idle_server() -> TestServer {
    TestServer::start_with(Arc::new(TestEnv::new()), &["--clickhouse-database=unused"])
}

/// Closes `month` with its duplicates still pending, as if they had arrived during the closing. Returns the first total.
fn close_without_deduplication(env: &TestEnv, month: &str) -> String {
    let (closer, timezone) = (MonthCloser::new(&env.connect_store()), TimeZone::UTC);
    let closing = closer.close_month(month, &timezone, false, None);
    tokio::runtime::Runtime::new().unwrap().block_on(closing).unwrap().data[0].total.to_string()
}

#[test]
fn reads_exclude_pending_duplicates_and_write_nothing() {
    let server = start_idle_server();
    let env = &server.env;
    env.run_command(&["credits", "top-up", "acme", "100", "USD", "--id=paid"]);
    import_text(
        env,
        &encode_json_lines(&[
            build_event_with_cost("resent", "2026-10-05T09:00:00Z", 1),
            build_event_with_cost("moved", "2026-10-07T09:00:00Z", 2),
        ]),
    );
    import_text(env, &format_span_export("01", "", "outer", 8_000_000));
    env.run_command(&["settle"]);
    env.run_command(&["statements", "close", "2026-10"]);

    let correction = merge_fields(build_event_with_cost("moved", "2026-10-08T03:00:00Z", 4), json!({"revision": 1}));
    import_text(env, &encode_json_lines(&[build_event_with_cost("resent", "2026-10-05T20:00:00Z", 1), correction]));
    import_text(env, &format_span_export("02", "01", "inner", 8_000_000));
    assert!(!env.has_rows("requests WHERE gone != 0"), "the duplicates are not pending");

    let read_results = || {
        let read_json = |arguments: &[&str]| serde_json::from_str::<Value>(&env.run_command(arguments)).unwrap();
        let count_rows = |arguments: &[&str]| env.run_command(arguments).lines().count() - 1;
        env.run_command(&["verify"]);
        json!({
            "report": read_json(&["report", "--month=2026-10", "--json"])["totals"][0]["cost"],
            "balance": read_json(&["credits", "balance", "--json"])["data"][0]["spend"],
            "adjustments": read_json(&["statements", "unbilled", "--json"])["data"][0]["adjustments"],
            "requests": count_rows(&["export", "requests", "--month=2026-10"]),
            "twins": count_rows(&["twins", "--month=2026-10"]),
            "spend": env.run_command(&["export", "spend", "--month=2026-10"]),
            "focus": env.run_command(&["export", "focus", "--month=2026-10"]),
        })
    };
    let (parts_before, pending_results) = (list_table_parts(env), read_results());
    assert_eq!(list_table_parts(env), parts_before);
    let values = ["report", "balance", "adjustments", "requests", "twins"].map(|name| &pending_results[name]);
    assert_eq!(json!(values), json!(["21", "21", "2", 3, 3]));

    assert_eq!(close_without_deduplication(env, "2026-11"), "2");
    env.run_command(&["settle"]);
    assert!(env.has_rows("requests WHERE gone != 0"));
    assert_eq!(read_results(), merge_fields(pending_results, json!({"adjustments": null})));
}

#[test]
fn pending_wrapper_that_a_closing_excluded_is_billed_once_it_proves_to_be_a_call() {
    let server = start_idle_server();
    let env = &server.env;
    for (span_id, parent_id, input_tokens) in [("01", "", 3_000_000), ("02", "01", 1_000_000), ("03", "01", 2_000_000)]
    {
        import_text(env, &format_span_export(span_id, parent_id, span_id, input_tokens));
    }
    assert_eq!(close_without_deduplication(env, "2026-10"), "6");
    import_text(env, &format_span_export("04", "01", "04", 4_000_000));
    assert_eq!(close_without_deduplication(env, "2026-11"), "14");
}
