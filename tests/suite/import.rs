//! `meterbook import`, from input files to API results. The parser of each file format has unit tests.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_chat_usage, build_event, encode_json_lines,
};

const CSV_TABLE: &str = "Request ID;Timestamp;Account;Model;Prompt tokens;Cached tokens;Output tokens\n\
                     from-table;05.10.2026 11:30;acme;example-flat;10.000;9.880;300\n";

fn build_event_lines(prefix: &str, count: usize) -> String {
    encode_json_lines(&Vec::from_iter((0..count).map(|index| build_event(&format!("{prefix}{index}"), json!({})))))
}

#[test]
fn import_of_directory_and_stdin_with_a_running_server_counts_events_once() {
    let server = TestServer::start();
    let env = &server.env;
    fs::create_dir_all(env.resolve_path("logs/october")).unwrap();
    fs::write(env.resolve_path("logs/a.jsonl"), build_event_lines("a", 3)).unwrap();
    fs::write(env.resolve_path("logs/october/table.CSV"), CSV_TABLE).unwrap();
    fs::write(env.resolve_path("logs/october/settings.json"), r#"{"theme": "dark"}"#).unwrap();
    fs::write(env.resolve_path("logs/notes.txt"), "not usage").unwrap();

    for _ in 0..2 {
        let mut command = env.build_command(&["import", "--assume-timezone", "Europe/Berlin", "logs", "-"]);
        let mut import = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        import.stdin.take().unwrap().write_all(build_event_lines("piped", 2).as_bytes()).unwrap();
        let output = import.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), "Imported 6 events from 3 files; rejected 0.\n");
        let skipped = "Skipped, as not usage files: logs/notes.txt, logs/october/settings.json\n";
        assert!(String::from_utf8_lossy(&output.stderr).contains(skipped), "{output:?}");
        assert_eq!(server.get_total(OCTOBER_QUERY), (6, REFERENCE_COST * Decimal::from(6)));
    }
}

#[test]
fn import_reports_invalid_lines_by_number_and_stores_valid_ones() {
    let env = TestEnv::new();
    let without_account = build_event("b", json!({"account": null}));
    let lines = format!("{}\n{{broken\n{without_account}\n", build_event("a", json!({})));
    fs::write(env.resolve_path("usage.jsonl"), lines).unwrap();
    fs::write(env.resolve_path("table.csv"), CSV_TABLE).unwrap();
    let short_row_first = CSV_TABLE.replace("\nfrom", "\ncut short\nfrom");
    fs::write(env.resolve_path("short.csv"), short_row_first).unwrap();
    let printed_text = env.run_failing_command(&["import", "--dry-run", "--assume-timezone", "UTC", "short.csv"]);
    assert!(printed_text.contains("Would import 1 event from 1 file; would reject 1."), "{printed_text}");

    let printed_text = env.run_failing_command(&["import", "table.csv", "usage.jsonl"]);
    for expected_fragment in [
        "Imported 1 event from 2 files; rejected 2. Stopped early in 1 file.",
        "usage.jsonl:2: invalid_json",
        "usage.jsonl:3: missing_field: account",
        "table.csv:2: Timestamp is \"05.10.2026 11:30\", which has no time zone",
    ] {
        assert!(printed_text.contains(expected_fragment), "{printed_text}");
    }
    assert!(
        env.run_failing_command(&["import", "--account", "acme", "usage.jsonl"])
            .contains("Imported 2 events from 1 file; rejected 1.")
    );

    let server = TestServer::start_with(env.into(), &[]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST * Decimal::TWO));
    let rejects = server.get_json("/api/v1/rejects");
    let mut origins =
        Vec::from_iter(rejects["data"].as_array().unwrap().iter().map(|reject| reject["origin"].as_str().unwrap()));
    origins.sort_unstable();
    assert_eq!(origins, ["file:usage.jsonl:2", "file:usage.jsonl:3"]);
}

#[test]
fn import_dry_run_or_missing_file_creates_no_store() {
    let env = TestEnv::new();
    let expected_events =
        [build_event("a", json!({})), build_event("b", json!({"model": "unheard-of", "account": "other"}))];
    fs::write(
        env.resolve_path("usage.json"),
        format!("{:#}", json!([expected_events[0], build_event("b", json!({"model": "unheard-of", "account": null}))])),
    )
    .unwrap();

    let summary = "Would import 2 events from 1 file, 1 with a model that has no price; would reject 0.\n";
    assert_eq!(env.run_command(&["import", "--dry-run", "--account", "other", "usage.json"]), summary);
    let printed_text = env.run_command(&["import", "--print-events", "--account", "other", "usage.json"]);
    assert_eq!(
        Vec::from_iter(printed_text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap())),
        expected_events
    );
    assert!(env.run_failing_command(&["import", "usage.json", "usgae.json"]).contains("cannot read usgae.json"));
    assert!(!env.resolve_path("data").exists());
}

#[test]
fn import_keeps_the_earlier_of_equal_rank_events_in_separate_inserts() {
    let server = TestServer::start();
    let build_repeated_event = |user| encode_json_lines(&[build_event("twice", json!({"user": user}))]);
    // The padding fills the first insert's byte limit without adding events to price.
    let padding = (0..110).map(|index| " ".repeat(1 << 20) + &build_event_lines(&format!("filler{index}-"), 1));
    fs::write(
        server.env.resolve_path("long.jsonl"),
        build_repeated_event("first") + &padding.collect::<String>() + &build_repeated_event("second"),
    )
    .unwrap();

    assert_eq!(server.env.run_command(&["import", "long.jsonl"]), "Imported 112 events from 1 file; rejected 0.\n");
    assert_eq!(server.get_total(OCTOBER_QUERY).0, 111);
    assert_eq!(
        server.get_json(&format!("/api/v1/requests?{OCTOBER_QUERY}&user=first"))["data"][0]["request_id"],
        "twice"
    );
}

#[test]
fn requests_export_round_trips_through_import_in_both_dialects() {
    let source = TestServer::start();
    let advisor_usage = json!({
        "input_tokens": 50, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 200, "output_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 120}, "server_tool_use": {"web_search_requests": 2},
        "iterations": [{"type": "advisor_message", "model": "example-advisor", "input_tokens": 900, "output_tokens": 70}],
    });
    let audio_usage = json!({
        "prompt_tokens": 500, "completion_tokens": 90,
        "prompt_tokens_details": {"cached_tokens": 100, "audio_tokens": 300, "cached_tokens_details": {"audio_tokens": 60}},
        "completion_tokens_details": {"audio_tokens": 40, "reasoning_tokens": 20},
    });
    source.send_events(&[
        build_event(
            "=1+1",
            json!({"user": "'quoted", "session": "a,\"b\";\nc", "tags": {"team": "é"}, "latency_ms": 812}),
        ),
        build_event("advised", json!({"usage": advisor_usage, "account": "pro-customer", "provider": "anthropic"})),
        build_event("audio", json!({"usage": audio_usage, "service_tier": "flex", "revision": 2})),
        build_event(
            "estimated",
            json!({"usage": null, "estimate": {"input_tokens": 9, "output_tokens": 4}, "status": 499}),
        ),
        build_event("7 ", json!({"account": " acme", "user": " ", "session": "s\r"})),
        build_event("failed", json!({"usage": null, "status": 500})),
        build_event("unpriced", json!({"model": "unheard-of", "usage": build_chat_usage(7, 0, 1)})),
    ]);
    let export_path = format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}");
    assert_eq!(source.get_csv(&export_path).len(), 8);

    for dialect in ["", "&separator=semicolon&bom=true"] {
        let destination = TestServer::start();
        fs::write(
            destination.env.resolve_path("requests.csv"),
            source.get(&format!("{export_path}{dialect}")).expect_success().text,
        )
        .unwrap();
        destination.env.run_command(&["import", "requests.csv"]);
        assert_eq!(destination.get_csv(&export_path), source.get_csv(&export_path));
    }
}
