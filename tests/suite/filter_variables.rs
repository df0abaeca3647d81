//! Environment variables never narrow or widen the scope of a command silently.

use serde_json::{Value, json};

use crate::support::{
    CATALOG_TOML, OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_event, encode_json_lines,
};

/// Returns whether the command succeeded, its stdout and its stderr.
fn run_with_variables(env: &TestEnv, command_line: &str, variables: &[(&str, &str)]) -> (bool, String, String) {
    let arguments: Vec<&str> = command_line.split(' ').collect();
    let output = env.build_command(&arguments).envs(variables.iter().copied()).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn filtering_command_fails_when_only_a_default_variable_is_set() {
    let server = TestServer::start();
    server.send_events(&[build_event("first", json!({})), build_event("second", json!({"account": "other"}))]);
    std::fs::write(server.env.resolve_path("new.toml"), CATALOG_TOML.replace("output = \"8\"", "output = \"80\""))
        .unwrap();
    let selections = ["report --json", "export requests", "reprice --apply --prices new.toml", "verify", "twins"];
    let listings = [
        "export statements",
        "statements list",
        "statements unbilled",
        "credits list",
        "credits balance",
        "holds list",
        "holds release first",
    ];
    for (variable, value, command_lines) in [
        ("METERBOOK_ACCOUNT", "acme", &selections[..]),
        ("METERBOOK_ACCOUNT", "acme", &listings[..]),
        ("METERBOOK_ACCOUNT", "", &["export requests --month 2026-10"][..]),
        ("METERBOOK_ACCOUNT", "acme", &["reprice --apply --prices new.toml --month 2026-10"][..]),
        ("METERBOOK_MODEL", "example-flat", &selections[..]),
        ("METERBOOK_FROM", "2026-10-01", &selections[..]),
        ("METERBOOK_TO", "2026-11-01", &selections[..]),
    ] {
        for command_line in command_lines {
            let (succeeded, stdout, stderr) = run_with_variables(&server.env, command_line, &[(variable, value)]);
            assert!(!succeeded && stdout.is_empty(), "{variable} {command_line}: {stdout}");
            assert!(stderr.contains(&variable.replace("METERBOOK_", "METERBOOK_FILTER_")), "{stderr}");
        }
    }
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));
}

#[test]
fn explicit_filter_applies_beside_a_default_and_is_reported_when_a_variable_supplies_it() {
    let server = TestServer::start();
    let events = [build_event("first", json!({"account": null})), build_event("second", json!({"account": "other"}))];
    std::fs::write(server.env.resolve_path("events.jsonl"), encode_json_lines(&events)).unwrap();
    let default = ("METERBOOK_ACCOUNT", "acme");
    assert!(run_with_variables(&server.env, "import events.jsonl", &[default]).0);
    for (options, variables, expected_account, expected_notice) in [
        (" --account acme", &[default][..], "acme", None),
        ("", &[default, ("METERBOOK_FILTER_ACCOUNT", "other")][..], "other", Some("METERBOOK_FILTER_ACCOUNT")),
        (" --account other", &[("METERBOOK_UNPRICED", "false")][..], "other", Some("METERBOOK_UNPRICED")),
    ] {
        let command_line = format!("report --json --month 2026-10 --group-by account{options}");
        let (succeeded, stdout, stderr) = run_with_variables(&server.env, &command_line, variables);
        assert!(succeeded, "{stderr}");
        let report: Value = serde_json::from_str(&stdout).unwrap();
        assert!(report["totals"][0]["requests"] == 1 && stdout.contains(&format!("{expected_account:?}")), "{stdout}");
        assert!(expected_notice.map_or(!stderr.contains("Filtering"), |name| stderr.contains(name)), "{stderr}");
    }
}
