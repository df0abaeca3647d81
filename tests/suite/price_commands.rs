//! The `price` and `prices` commands, which need no store.

use std::fs;

use serde_json::{Value, json};

use crate::support::{TestEnv, build_event};

#[test]
fn price_prints_results_in_order_and_fails_if_any_event_is_rejected() {
    let env = TestEnv::embedded();
    let advisor_usage = json!({"input_tokens": 1000, "iterations": [
        {"type": "advisor_message", "model": "example-advisor", "input_tokens": 100},
    ]});
    let events = [
        build_event("plain", json!({})).to_string(),
        String::new(),
        "{broken".to_owned(),
        build_event("huge", json!({"padding": "x".repeat(9 << 20)})).to_string(),
        build_event("advised", json!({"usage": advisor_usage})).to_string(),
        build_event("unpriced", json!({"model": "unknown"})).to_string(),
        build_event("failed", json!({"model": "unknown", "usage": null, "status": 500})).to_string(),
    ];
    fs::write(env.resolve_path("events.jsonl"), format!("\u{feff}{}", events.join("\r\n"))).unwrap();

    let printed = env.run_failing_command(&["price", "events.jsonl"]);
    let results = printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let results = results.map(|result| match result.get("error") {
        Some(error) => json!([result["line"], error["code"]]),
        None => json!([result["model"], result["currency"], result["cost"]]),
    });
    let expected = json!([
        ["example-flat", "USD", "0.004616"],
        [3, "invalid_json"],
        [4, "event_too_large"],
        ["example-flat", "USD", "0.002"],
        ["example-advisor", "USD", "0.001"],
        ["unknown", null, null],
        ["unknown", null, "0"],
    ]);
    assert_eq!(Value::from_iter(results), expected);
}

#[test]
fn price_prints_the_same_result_for_indented_json_and_json_lines() {
    let (env, event) = (TestEnv::embedded(), build_event("plain", json!({})));
    let printed = [event.to_string(), format!("{event:#}"), format!("{:#}", json!([event]))].map(|text| {
        fs::write(env.resolve_path("events.json"), text).unwrap();
        env.run_command(&["price", "events.json"])
    });
    assert!(printed.iter().all(|result| result.contains("0.004616") && *result == printed[0]), "{printed:?}");
}

#[test]
fn prices_import_output_is_accepted_by_check_and_show() {
    let env = TestEnv::embedded();
    let price_list =
        json!({"small": {"litellm_provider": "x", "input_cost_per_token": 2e-6, "output_cost_per_token": 8e-6}});
    fs::write(env.resolve_path("list.json"), price_list.to_string()).unwrap();
    let plan = "[[plans]]\nid = \"resale\"\naccounts = [\"acme\"]\nmarkup = 0.25\n";
    env.write_catalog(&(env.run_command(&["prices", "import", "list.json"]) + plan));

    assert!(env.run_command(&["prices", "check"]).contains("small: there is no cache_read price"));
    let shown = env.run_command(&["prices", "show", "vendor/SMALL", "--account", "acme"]);
    let default_rate_line = shown.lines().find(|line| line.contains("usually")).unwrap();
    assert_eq!(
        default_rate_line.split_whitespace().collect::<Vec<_>>(),
        ["usually", "2.5", "2.5*", "2.5*", "2.5*", "10"]
    );
    assert!(env.run_failing_command(&["prices", "show", "small-honey"]).contains("Similar names: small"));

    fs::write(env.resolve_path("broken.toml"), "[[models]]\nid = \"m\"\ninptu = 1\n").unwrap();
    assert!(
        env.run_failing_command(&["prices", "check", "broken.toml"])
            .contains("broken.toml: line 3: unknown key \"inptu\"")
    );
}
