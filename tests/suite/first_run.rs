//! First-use behaviour: the demo, hints for common errors, and empty results.

use std::sync::Arc;

use serde_json::json;

use crate::support::{TestEnv, TestServer, build_event, encode_json_lines};

/// Runs `command_line`, which must succeed, and returns its stderr.
fn capture_stderr(env: &TestEnv, command_line: &str) -> String {
    let output = env.build_command(&command_line.split(' ').collect::<Vec<_>>()).output().unwrap();
    assert!(output.status.success(), "{command_line}: {output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn demo_prints_a_working_sign_in_link_and_report_command() {
    // The demo resumes from its latest request, so this event limits its backfill to a few hours.
    let (env, earlier) = (TestEnv::embedded(), jiff::Timestamp::now().as_second() - 6 * 3600);
    std::fs::write(env.resolve_path("earlier.json"), build_event("a", json!({"timestamp": earlier})).to_string())
        .unwrap();
    env.run_command(&["import", "earlier.json", "--clickhouse-database", "meterbook_demo"]);
    let demo = TestServer::start_command(Arc::new(env), &["demo"]);
    let log = demo.read_log();
    let token = log.split_once("sign-in?").unwrap().1.lines().next().unwrap();
    assert_eq!(demo.create_anonymous_client().send_request("POST", "/sign-in", token).status, 303);
    assert_eq!(demo.get_json("/api/v1/balances")["data"].as_array().unwrap().len(), 4);

    let command = shlex::split(log.lines().find(|line| line.contains("meterbook report")).unwrap()).unwrap();
    let report = demo.env.run_command(&command[1..].iter().map(String::as_str).collect::<Vec<_>>());
    assert!(report.contains("glm-5.2"), "{report}");
}

#[test]
fn common_usage_errors_include_a_hint() {
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    server.send_events(&[build_event("a", json!({"model": "unknown"}))]);
    std::fs::write(server.env.resolve_path("usage.csv"), "request_id,timestamp,model,prompt_tokens,output_tokens\n")
        .unwrap();
    for (command_line, expected_hint) in [
        ("serve --listen 8090", "HOST:PORT"),
        ("import usage.csv --data-dir usage.csv/data", "that you can write to with --data-dir"),
        ("restore usage.csv --clickhouse-database restored", "`meterbook backup`"),
        ("price usage.csv", "import --print-events"),
        ("prices show exampleflat", "Similar names: example-flat"),
        ("keys revoke key_0", "`meterbook keys list`"),
        ("holds release req_0", "`meterbook holds list`"),
        ("statements show 2026-10", "`meterbook statements list`"),
        ("export statements --month 2026-10", "`meterbook statements list`"),
        ("statements close 2026-10", "`meterbook report --from 2020-01-01 --unpriced`"),
    ] {
        let output = server.env.run_failing_command(&command_line.split(' ').collect::<Vec<_>>());
        assert!(output.contains(expected_hint), "{command_line}: {output}");
    }
    for (key, expected_hint) in [("key_5f1c0a9be27d", "a key's id"), ("mb_read_0", "revoked")] {
        assert!(server.with_key(key).get("/api/v1/spend").text.contains(expected_hint), "{key}");
    }
    let empty = server.send_request("POST", "/api/v1/events", "");
    assert_eq!((empty.status, &empty.parse_json()["rejected"][0]["code"]), (422, &json!("empty_event")));
}

#[test]
fn commands_report_their_scope_and_empty_results() {
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    let body_without_newlines =
        encode_json_lines(&[build_event("a", json!({})), build_event("b", json!({}))]).replace('\n', "");
    assert_eq!(
        server.send_request("POST", "/api/v1/events", body_without_newlines).expect_success().parse_json()["accepted"],
        2
    );
    let data_directory = server.env.resolve_path("data").display().to_string();
    for (command_line, expected_notice) in [
        ("export --month 2026-10 --account nobody --output nobody.csv", "only account [\"nobody\"]"),
        ("export --month 2026-10 --output october.csv", "From 2026-10-01T00:00:00+00:00 until 2026-11-01"),
        ("export --month 2026-09 --output september.csv", "a header and no rows"),
        ("statements list", "There are no statements"),
        ("keys create --role read --all-accounts", &data_directory),
        ("credits top-up acme 1 USD --id right", "The balance is 0.990768 USD, after spend of 0.009232.\n"),
        ("credits top-up acmee 1 USD --id mistyped", "has no requests and no credits"),
    ] {
        let output = capture_stderr(&server.env, command_line);
        assert!(output.contains(expected_notice), "{command_line}: {output}");
    }
    assert!(!capture_stderr(&server.env, "export --month 2026-10").contains("no rows"));
    assert!(server.env.run_command(&["report", "--month", "2026-09"]).contains("stored is from 2026-10-05"));
}

#[test]
fn generate_without_a_broker_prints_a_one_line_error() {
    let unresponsive_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = unresponsive_listener.local_addr().unwrap().to_string();
    let output = TestEnv::new().run_failing_command(&["generate", "--events", "10", "--kafka-brokers", &address]);
    assert!(
        output.contains(&format!("no Kafka broker answers at {address}")) && output.lines().count() == 1,
        "{output}"
    );
}
