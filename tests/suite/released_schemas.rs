//! Stores of each released schema open completely. `tests/stored/make` saved each with its release's query results.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::support::{OCTOBER_QUERY, TestEnv, TestServer, build_event, wait_until};

fn read_csv_rows(file: &Path) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_path(file).unwrap().deserialize().map(Result::unwrap).collect()
}

fn unpack_backup(schema_directory: &Path, env: &TestEnv) {
    let mut archive = flate2::read::GzDecoder::new(File::open(schema_directory.join("store.tar.gz")).unwrap());
    std::io::copy(&mut archive, &mut File::create(env.resolve_path("store.tar")).unwrap()).unwrap();
}

#[test]
fn restore_killed_as_the_database_appears_leaves_keys_suspended() {
    // This server keeps the engine running, so that the test can observe a second database.
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    let env = &server.env;
    unpack_backup(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/schema-3"), env);
    let mut restore = env
        .build_command(&["restore", "store.tar", "--clickhouse-database", "restored"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the database", || env.has_rows("system.databases WHERE name = 'restored'"));
    restore.kill().unwrap();
    restore.wait().unwrap();
    assert!(env.has_rows("restored.keys FINAL WHERE suspended"));
    assert!(!env.has_rows("restored.keys FINAL WHERE NOT suspended AND revoked_ms = 0"));
}

#[test]
fn stores_of_all_released_schemas_return_their_original_results() {
    for schema in ["schema-3", "schema-6", "schema-7", "schema-8", "schema-9"]
        .map(|name| Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored").join(name))
    {
        let env = Arc::new(TestEnv::embedded());
        unpack_backup(&schema, &env);
        env.run_command(&["restore", "store.tar"]);
        let server = TestServer::start_with(env, &[]);

        let statement = &read_csv_rows(&schema.join("statements.csv"))[0]["statement"];
        for (file, query) in [
            ("requests.csv", format!("requests.csv?{OCTOBER_QUERY}")),
            ("statements.csv", "statements.csv".into()),
            ("billed.csv", format!("requests.csv?statement={statement}")),
        ] {
            let (expected, mut actual) =
                (read_csv_rows(&schema.join(file)), server.get_csv(&format!("/api/v1/export/{query}")));
            // A later release may have more columns.
            actual.iter_mut().for_each(|row| row.retain(|column, _| expected[0].contains_key(column)));
            assert_eq!(actual, expected, "{file}");
        }
        let customer = server.with_key(std::fs::read_to_string(schema.join("read.key")).unwrap().trim());
        assert_eq!(customer.get("/api/v1/credits").status, 401);
        server.post("/api/v1/keys/resume", &json!({})).expect_success();
        assert_eq!(customer.get_json("/api/v1/credits")["data"][0]["amount"], "50");

        let before = server.get_total(OCTOBER_QUERY);
        server.send_events(&[build_event("plain", json!({"timestamp": "2026-10-05T09:00:00.123Z"}))]);
        assert_eq!(server.get_total(OCTOBER_QUERY), before, "a resend was counted again");
        if server.get_json("/api/v1/statements")["data"].as_array().unwrap().iter().any(|row| row["month"] == "2026-09")
        {
            let resend = build_event("withdrawn", json!({"timestamp": "2026-09-05T10:00:00.123Z"}));
            assert_eq!(server.post("/api/v1/events", &resend).parse_json()["rejected"][0]["code"], "timestamp_pruned");
        }
        assert_eq!(server.get_json("/api/v1/statements/unbilled")["data"], json!([]));
        server.env.run_command(&["verify"]);
    }
}

#[test]
fn schema_9_store_with_events_for_pruned_days_keeps_its_balances_and_bills_the_same() {
    let (env, fixture) =
        (TestEnv::embedded(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/schema-9-pruned"));
    unpack_backup(&fixture, &env);
    env.run_command(&["restore", "store.tar"]);
    let assert_same_json = |file_name: &str, arguments: &[&str]| {
        let expected: Value = serde_json::from_slice(&std::fs::read(fixture.join(file_name)).unwrap()).unwrap();
        let mut actual: Value = serde_json::from_str(&env.run_command(arguments)).unwrap();
        // A later release may have more fields.
        for row in actual["data"].as_array_mut().unwrap() {
            row.as_object_mut().unwrap().retain(|name, _| expected["data"][0].get(name).is_some());
        }
        assert_eq!(actual["data"], expected["data"], "{file_name}");
    };
    assert_same_json("balances.json", &["credits", "balance", "--json"]);
    assert_same_json("unbilled.json", &["statements", "unbilled", "--json"]);
    assert_same_json("report.json", &["report", "--from=2026-01-01", "--to=2027-01-01", "--json"]);

    env.run_command(&["statements", "close", "2026-11"]);
    env.run_command(&["export", "statements", "--output=statements.csv"]);
    let [expected, actual] = [fixture.join("statements.csv"), env.resolve_path("statements.csv")].map(|file| {
        let columns = ["statement", "opening_balance", "charges", "closing_balance"];
        read_csv_rows(&file).iter().map(|row| columns.map(|column| row[column].clone())).collect::<Vec<_>>()
    });
    assert_eq!(actual, expected);
    assert_same_json("balances.json", &["credits", "balance", "--json"]);
}
