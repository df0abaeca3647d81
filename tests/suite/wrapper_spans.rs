//! Of the spans that describe one LLM call, exactly one is billed, however the trace is split into exports.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_chat_span, build_event, build_span, build_trace_export,
    count_account_requests, encode_json_lines, list_rows, merge_fields, send_spans, wait_until, with_attribute,
};

/// Each span's parent id, response id or [`NON_INFERENCE`], input tokens and output tokens. Span ids start at 1.
type Trace = &'static [(u8, &'static str, u32, u32)];
const NON_INFERENCE: &str = "no call";

/// Each case's name, its trace, and the input tokens of the spans that are expected to be billed.
const TRACE_CASES: [(&str, Trace, &[u32]); 25] = [
    ("open-stream", &[(0, "a", 900, 90), (1, "b", 50, 5)], &[50, 900]),
    ("leaked-context", &[(0, "a", 100, 10), (1, "b", 200, 20), (2, "c", 400, 40)], &[100, 200, 400]),
    ("wrapped-pair", &[(0, "a", 900, 90), (1, "a", 900, 90), (2, "b", 50, 5)], &[50, 900]),
    ("gateway-id", &[(0, "own", 900, 90), (1, "b", 900, 90)], &[900]),
    ("cache-left-out", &[(0, "own", 20, 90), (1, "b", 900, 90)], &[900]),
    ("cache-left-out-of-one-id", &[(0, "a", 20, 90), (1, "a", 900, 90)], &[900]),
    ("last-id", &[(0, "b", 950, 95), (1, "b", 50, 5)], &[50]),
    ("sum", &[(0, "own", 300, 30), (1, "b", 100, 10), (1, "c", 200, 20)], &[100, 200]),
    ("sum-of-chain", &[(0, "own", 300, 30), (1, "b", 100, 10), (2, "c", 200, 20)], &[100, 200]),
    ("sum-of-wrappers", &[(0, "own", 30, 3), (1, "b", 10, 1), (1, "c", 20, 2), (2, "b", 10, 1)], &[10, 20]),
    ("no-id", &[(0, "a", 900, 90), (1, "", 50, 5)], &[50, 900]),
    ("no-ids", &[(0, "", 1000, 90), (1, "", 100, 5)], &[100, 1000]),
    ("parent-without-id", &[(0, "", 1000, 90), (1, "b", 100, 5)], &[100, 1000]),
    ("equal-output", &[(0, "a", 1000, 50), (1, "b", 100, 50)], &[100, 1000]),
    ("equal-output-no-ids", &[(0, "", 1000, 50), (1, "", 100, 50)], &[100, 1000]),
    ("sum-without-ids", &[(0, "", 300, 30), (1, "", 100, 10), (1, "", 200, 20)], &[100, 200]),
    ("local-tokenizer", &[(0, "", 930, 86), (1, "b", 900, 90)], &[900]),
    ("similar-counts-with-ids", &[(0, "a", 930, 86), (1, "b", 900, 90)], &[900, 930]),
    ("child-without-input", &[(0, "", 900, 90), (1, "", 0, 90)], &[0]),
    ("one-without-id", &[(0, "a", 900, 90), (1, "b", 50, 5), (1, "", 60, 6), (1, "c", 70, 7)], &[50, 60, 70, 900]),
    ("no-counts", &[(0, "a", 0, 0), (1, "b", 50, 5)], &[50]),
    ("over-http", &[(0, "", 900, 90), (1, NON_INFERENCE, 0, 0), (2, NON_INFERENCE, 0, 0), (3, "", 900, 90)], &[900]),
    ("one-id-around-none", &[(0, "a", 900, 90), (1, "", 900, 90), (2, "a", 900, 90)], &[900]),
    ("one-id-beside-none", &[(0, "a", 900, 90), (1, "", 50, 5), (1, "a", 900, 90)], &[50, 900]),
    ("two-layers-of-one-id", &[(0, "own", 900, 90), (1, "own", 900, 90), (2, "b", 900, 90)], &[900]),
];

/// Builds the OTLP spans of `trace`. Each starts `step_ms` after the previous one.
fn build_trace_spans(trace: Trace, trace_id: usize, account: &str, step_ms: u64) -> Vec<Value> {
    let spans = (1..).zip(trace).map(|(id, (parent, response_id, input, output))| {
        let attributes = [
            ("gen_ai.request.model", json!({"stringValue": "example-flat"})),
            ("gen_ai.response.id", json!({"stringValue": response_id})),
            ("gen_ai.usage.input_tokens", json!({"intValue": input})),
            ("gen_ai.usage.output_tokens", json!({"intValue": output})),
            ("meterbook.account", json!({"stringValue": account})),
        ];
        let attributes = attributes.map(|(key, value)| json!({"key": key, "value": value}));
        let attributes = if *response_id == NON_INFERENCE { &[][..] } else { &attributes };
        let start = (1_791_192_600_000 + u64::from(id) * step_ms) * 1_000_000;
        let overrides =
            json!({"traceId": format!("{trace_id:032x}"), "startTimeUnixNano": start, "attributes": attributes});
        merge_fields(build_chat_span(id, Some(*parent)), overrides)
    });
    spans.collect()
}

fn list_billed_input_tokens(server: &TestServer) -> BTreeMap<String, Vec<u32>> {
    let mut billed = BTreeMap::<String, Vec<u32>>::new();
    for row in server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}")) {
        billed.entry(row["account"].clone()).or_default().push(row["uncached_input_tokens"].parse().unwrap());
    }
    billed.values_mut().for_each(|inputs| inputs.sort_unstable());
    billed
}

/// Sets a distinct response id, so that only the child's span summary identifies `span` as a wrapper.
fn with_distinct_response_id(span: Value) -> Value {
    with_attribute(span, "gen_ai.response.id", json!({"stringValue": "own"}))
}

#[test]
fn trace_bills_the_same_requests_for_any_export_size_and_order() {
    let (server, mut rng) = (TestServer::start(), StdRng::seed_from_u64(9));
    let (mut exports, mut expected) = (vec![Vec::new(); 4], BTreeMap::new());
    for (name, trace, billed) in TRACE_CASES {
        for variant in 0..60 {
            let account = format!("{name} {variant}");
            let mut spans = build_trace_spans(trace, expected.len() + 1, &account, variant / 3 % 2);
            spans.shuffle(&mut rng);
            let export_size = if variant == 0 { spans.len() } else { 1 + usize::from(variant % 3 == 0) };
            exports
                .iter_mut()
                .zip(spans.chunks(export_size))
                .for_each(|(export, spans)| export.extend_from_slice(spans));
            expected.insert(account, billed.to_vec());
        }
    }
    for round in ["sent", "sent again"] {
        for spans in &exports {
            assert_eq!(send_spans(&server, spans), json!({}));
            list_rows(&server, "/api/v1/statements/unbilled");
        }
        let billed = list_billed_input_tokens(&server);
        let mismatches: Vec<_> =
            expected.iter().filter(|(account, inputs)| billed.get(*account) != Some(inputs)).collect();
        assert_eq!(mismatches, [], "{round}");
    }
    server.env.run_command(&["verify"]);
}

#[test]
fn parent_equal_to_sum_of_children_is_billed_again_when_another_child_arrives() {
    let server = TestServer::start();
    let spans =
        build_trace_spans(&[(0, "a", 300, 30), (1, "b", 100, 10), (1, "c", 200, 20), (1, "d", 50, 7)], 1, "acme", 1);
    let counts = spans.chunks(1).map(|span| {
        send_spans(&server, span);
        list_billed_input_tokens(&server)["acme"].len()
    });
    assert_eq!(counts.collect::<Vec<_>>(), [1, 2, 2, 4]);
}

#[test]
fn maintenance_voids_a_wrapper_once_the_intermediate_span_arrives() {
    let server = TestServer::start();
    send_spans(&server, &[build_chat_span(1, None), build_chat_span(3, Some(2))]);
    wait_until("maintenance to finish", || server.env.has_rows("rollup_manifests"));
    assert_eq!(server.get_total(OCTOBER_QUERY).0, 2);
    send_spans(&server, &[build_span(2, Some(1), "retry", json!({}))]);
    wait_until("deduplication", || server.get_total(OCTOBER_QUERY) == (1, REFERENCE_COST));
    let duplicates = list_rows(&server, &format!("/api/v1/twins?{OCTOBER_QUERY}"));
    assert!(duplicates.len() == 1 && duplicates[0]["request_id"].as_str().unwrap().ends_with("01"), "{duplicates:?}");

    let correction = json!({"account": "helpdesk", "timestamp": duplicates[0]["timestamp"], "revision": 1});
    server.send_events(&[build_event(duplicates[0]["request_id"].as_str().unwrap(), correction)]);
    send_spans(&server, &[build_chat_span(3, Some(2))]);
    assert_eq!(list_billed_input_tokens(&server)["helpdesk"].len(), 2);
}

#[test]
fn span_replaces_another_accounts_span_only_if_its_key_covers_that_account() {
    let server = TestServer::start();
    let with_account = |account: &str, span| with_attribute(span, "meterbook.account", json!({"stringValue": account}));
    let bound = server.with_new_key("ingest", Some("bound"));
    send_spans(
        &server,
        &[
            with_account("other", with_distinct_response_id(build_chat_span(1, None))),
            with_account("client", build_chat_span(3, None)),
        ],
    );
    send_spans(
        &server,
        &[
            with_account("bound", with_distinct_response_id(build_chat_span(5, None))),
            with_account("other", build_chat_span(8, Some(7))),
        ],
    );
    send_spans(&server, &[with_account("gateway", build_chat_span(4, Some(3)))]);
    send_spans(
        &bound,
        &[build_chat_span(2, Some(1)), build_chat_span(6, Some(5)), build_span(7, Some(1), "retry", json!({}))],
    );
    server.env.run_command(&["settle"]);
    assert_eq!(
        ["other", "client", "gateway", "bound"].map(|account| count_account_requests(&server, account)),
        [2, 0, 1, 2]
    );
}

#[test]
fn imported_spans_are_resolved_across_files_and_old_summaries_are_deleted() {
    let server = TestServer::start();
    let env = &server.env;
    let import_spans = |spans: &[Value]| {
        let exports: Vec<Value> = spans.chunks(1).map(build_trace_export).collect();
        std::fs::write(env.resolve_path("traces.json"), encode_json_lines(&exports)).unwrap();
        env.run_command(&["import", "traces.json"]);
    };
    let backdate_spans = |hours: u32| {
        env.execute_sql("CREATE TABLE aged ENGINE = Log AS SELECT * FROM spans");
        env.execute_sql("TRUNCATE TABLE spans");
        env.execute_sql(&format!(
            "INSERT INTO spans SELECT * REPLACE (stored_hour - {hours} AS stored_hour) FROM aged"
        ));
        env.execute_sql("DROP TABLE aged");
    };
    // An export must give the same rows before and after span resolution.
    let count_exported_requests = || {
        let [before, after] = [["export", "requests", "--month=2026-10"]; 2].map(|arguments| {
            let csv = env.run_command(&arguments);
            env.run_command(&["settle"]);
            csv
        });
        assert_eq!(before, after);
        after.lines().count() - 1
    };
    import_spans(&[
        build_chat_span(2, Some(1)),
        with_distinct_response_id(build_chat_span(1, None)),
        build_chat_span(4, Some(3)),
    ]);
    backdate_spans(200);
    import_spans(&[build_chat_span(6, Some(5))]);
    assert_eq!(count_exported_requests(), 3);
    assert!(!env.has_rows("spans WHERE stored_hour + 199 < toUInt32(now()) / 3600"));

    backdate_spans(160);
    import_spans(&[build_chat_span(7, None)]);
    assert_eq!(count_exported_requests(), 4);
    import_spans(&[with_attribute(build_chat_span(5, None), "gen_ai.response.id", json!({"stringValue": "later"}))]);
    assert_eq!(count_exported_requests(), 4);
}

#[test]
fn restored_store_voids_a_wrapper_whose_child_predates_the_backup() {
    let (server, restored) =
        (TestServer::start_with(Arc::new(TestEnv::embedded()), &[]), Arc::new(TestEnv::embedded()));
    // A restore renumbers the merged part, starting below the block numbers of these inserts.
    (0..5).for_each(|_| _ = send_spans(&server, &[build_chat_span(2, Some(1))]));
    server.env.execute_sql("OPTIMIZE TABLE spans FINAL");
    let backup = restored.resolve_path("backup.tar").display().to_string();
    server.env.run_command(&["settle"]);
    server.env.run_command(&["backup", &backup]);
    restored.run_command(&["restore", &backup]);
    let server = TestServer::start_with(restored, &[]);
    send_spans(&server, &[with_distinct_response_id(build_chat_span(1, None))]);
    assert_eq!(list_billed_input_tokens(&server)["helpdesk"].len(), 1);
}

#[test]
fn print_events_includes_the_void_for_a_wrapper_in_another_export() {
    let server = TestServer::start();
    std::fs::write(
        server.env.resolve_path("traces.json"),
        encode_json_lines(&[
            build_trace_export(&[build_chat_span(2, Some(1))]),
            build_trace_export(&[build_chat_span(1, None)]),
        ]),
    )
    .unwrap();
    server
        .send_request("POST", "/api/v1/events", server.env.run_command(&["import", "--print-events", "traces.json"]))
        .expect_success();
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn wrapper_in_another_export_is_not_billed_but_identical_siblings_are() {
    let server = TestServer::start();
    let build_wrapper =
        |id| merge_fields(build_chat_span(id, Some(1)), json!({"startTimeUnixNano": "1791192600100000000"}));
    let intermediate = build_span(9, Some(7), "retry", json!({}));
    let exports = [
        [vec![build_chat_span(3, Some(2))], vec![build_wrapper(2)]],
        [vec![build_wrapper(4)], vec![build_chat_span(5, Some(4)), build_chat_span(6, Some(4))]],
        [vec![build_chat_span(8, Some(9)), intermediate], vec![build_wrapper(7)]],
        [
            vec![build_chat_span(10, Some(1))],
            vec![build_chat_span(11, Some(1)), build_span(1, None, "invoke_agent", json!({}))],
        ],
    ];
    for spans in exports.iter().chain(&exports).flatten() {
        assert_eq!(send_spans(&server, spans), json!({}));
    }
    let rows = server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}"));
    let mut billed: Vec<&str> = rows.iter().map(|row| &row["request_id"][47..]).collect();
    billed.sort_unstable();
    assert_eq!(billed, ["03", "05", "06", "08", "0a", "0b"]);
    server.env.run_command(&["settle"]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (6, REFERENCE_COST * Decimal::from(6)));
    assert_eq!(server.get_json("/api/v1/rejects")["data"], json!([]));
    server.env.run_command(&["verify"]);
}

#[test]
fn parent_is_not_replaced_by_a_child_that_cannot_be_its_duplicate() {
    let server = TestServer::start();
    let build_child_span = |id, parent, operation: &str, model: &str, tokens: u32| {
        let bare = merge_fields(build_chat_span(id, Some(parent)), json!({"attributes": []}));
        let named = with_attribute(bare, "gen_ai.operation.name", json!({"stringValue": operation}));
        let named = with_attribute(named, "gen_ai.request.model", json!({"stringValue": model}));
        with_attribute(named, "gen_ai.usage.input_tokens", json!({"intValue": tokens}))
    };
    let inner = [
        build_child_span(11, 1, "embeddings", "glm-5.2", 5),
        build_child_span(12, 2, "chat", "glm-5.2", 0),
        build_child_span(13, 3, "chat", "", 5),
        build_child_span(14, 24, "chat", "glm-5.2", 5),
        build_span(24, Some(4), "execute_tool", json!({})),
        build_child_span(15, 25, "chat", "glm-5.2", 5),
        build_span(25, Some(5), "invoke_agent", json!({})),
        merge_fields(build_child_span(16, 6, "chat", "glm-5.2", 5), json!({"traceId": format!("{:032x}", 1)})),
        build_chat_span(6, None),
    ];
    send_spans(&server, &inner);
    send_spans(&server, &[1, 2, 3, 4, 5].map(|id| build_chat_span(id, None)));
    server.env.run_command(&["settle"]);
    assert_eq!(
        server.get_total(&format!("{OCTOBER_QUERY}&model=example-flat")),
        (6, REFERENCE_COST * Decimal::from(6))
    );
}

#[test]
fn wrapper_is_dropped_when_only_one_layer_includes_cached_tokens_in_its_input() {
    let server = TestServer::start();
    let with_cache = |span| {
        let span = with_attribute(span, "gen_ai.usage.cache_read.input_tokens", json!({"intValue": 800}));
        with_attribute(span, "gen_ai.usage.cache_creation.input_tokens", json!({"intValue": 80}))
    };
    // The trace, and the index of the span that reports the cache.
    let cases: [(Trace, usize); 4] = [
        (&[(0, "own", 900, 90), (1, "b", 20, 90)], 1),
        (&[(0, "own", 900, 90), (1, "b", 20, 90)], 0),
        (&[(0, "", 820, 90), (1, "", 20, 40)], 1),
        (&[(0, "", 20, 40), (1, "", 900, 90)], 1),
    ];
    let mut expected = BTreeMap::new();
    for (case_index, (trace, cache_index)) in cases.into_iter().enumerate() {
        for export_size in [1, 2] {
            let account = format!("case {case_index}, {export_size} spans per export");
            let mut spans = build_trace_spans(trace, expected.len() + 1, &account, 1);
            spans[cache_index] = with_cache(spans[cache_index].take());
            spans.chunks(export_size).for_each(|spans| _ = send_spans(&server, spans));
            expected.insert(account, vec![20]);
        }
    }
    assert_eq!(list_billed_input_tokens(&server), expected);
}
