//! `prune` changes no balance and no statement, and events before the retention watermark become rejects.

use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use crate::support::{
    CLOSE_PATH, OCTOBER_QUERY, TestEnv, TestServer, YEAR_QUERY, build_event_with_cost, close_month, encode_json_lines,
    generate_conflicting_events, list_rows, merge_fields, verify_statement,
};

const PRUNE_OCTOBER_ARGUMENTS: [&str; 3] = ["prune", "--before=2026-11-01", "--apply"];

fn build_october_event(request_id: &str, cost: u64) -> Value {
    build_event_with_cost(request_id, "2026-10-05T09:30:00Z", cost)
}

/// Starts a server on which `acme` has 99 USD of credit.
fn start_prepaid_server() -> TestServer {
    let server = TestServer::start();
    let timestamp = "2026-10-01T00:00:00Z";
    let credit = json!({"id": "paid", "account": "acme", "currency": "USD", "amount": 99, "timestamp": timestamp});
    server.post("/api/v1/credits", &credit).expect_success();
    server
}

fn get_balance_spend(server: &TestServer) -> Value {
    list_rows(server, "/api/v1/balances")[0]["spend"].clone()
}

#[track_caller]
fn assert_rejected_as_pruned(server: &TestServer, event: Value) {
    let response = server.post("/api/v1/events", &event).parse_json();
    assert_eq!((&response["accepted"], &response["rejected"][0]["code"]), (&json!(0), &json!("timestamp_pruned")));
}

#[test]
fn prune_changes_no_balance_or_statement_across_months() {
    let server = TestServer::start_with(Arc::new(TestEnv::new()), &["--timezone", "Europe/Berlin"]);
    let post_credit = |id: &str, kind: &str, amount: &str, timestamp: &str| {
        let entry = json!({"id": id, "account": "acme", "currency": "USD", "kind": kind, "amount": amount, "timestamp": timestamp});
        server.post("/api/v1/credits", &entry).expect_success();
    };
    post_credit("first", "top_up", "100", "2026-08-01T00:00:00Z");
    post_credit("second", "top_up", "50", "2026-09-30T21:00:00Z");
    server.send_events(&[
        build_event_with_cost("never-closed", "2026-08-10T00:00:00Z", 1),
        build_event_with_cost("september", "2026-09-10T00:00:00Z", 2),
        build_event_with_cost("october", "2026-09-30T22:30:00Z", 4),
    ]);
    let september = close_month(&server, "2026-09").remove(0);
    let snapshot = verify_statement(&server, &september);
    post_credit("late", "adjustment", "-8", "2026-09-15T00:00:00Z");
    assert!(server.env.run_failing_command(&["prune", "--before=2026-10-01", "--apply"]).contains("on no statement"));
    server.env.run_command(&["prune", "--before=2026-09-20", "--apply"]);
    assert_eq!(server.get_total(YEAR_QUERY).0, 1);
    assert_rejected_as_pruned(&server, build_event_with_cost("september", "2026-09-10T00:00:00Z", 2));
    assert_eq!(list_rows(&server, "/api/v1/balances")[0]["balance"], "135");

    close_month(&server, "2026-10");
    close_month(&server, "2026-11");
    let columns = ["month", "opening_balance", "top_ups", "credit_adjustments", "charges", "closing_balance"];
    let rows = server.get_csv("/api/v1/export/statements.csv");
    let rows: Vec<String> = rows.iter().map(|row| columns.map(|column| row[column].as_str()).join(" ")).collect();
    assert_eq!(rows, ["2026-11 135 0 0 0 135", "2026-10 147 0 -8 4 135", "2026-09 99 50 0 2 147"]);
    assert_eq!(verify_statement(&server, &september), snapshot);
}

#[test]
fn event_before_the_watermark_is_rejected_and_blocks_no_closing() {
    let server = start_prepaid_server();
    server.send_events(&[build_october_event("pruned", 1)]);
    server.env.run_command(&PRUNE_OCTOBER_ARGUMENTS);

    // The server has not read the new watermark yet, so this request is first batched with the old one.
    let events = [
        build_event_with_cost("retained", "2026-10-06T00:00:00Z", 2),
        build_october_event("late", 4),
        build_october_event("pruned", 1),
    ];
    let response =
        server.send_request("POST", "/api/v1/events", encode_json_lines(&events)).expect_success().parse_json();
    assert_eq!(response["accepted"], 1);
    let rejected = response["rejected"].as_array().unwrap().iter().map(|row| json!([row["index"], row["code"]]));
    assert_eq!(Value::from_iter(rejected), json!([[1, "timestamp_pruned"], [2, "timestamp_pruned"]]));
    assert!(response["rejected"][0]["message"].as_str().unwrap().contains("2026-10-06T00:00:00"));
    assert_eq!((server.get_total(OCTOBER_QUERY).0, get_balance_spend(&server)), (1, json!("3")));
    assert!(server.get("/health").expect_success().text.contains("timestamp_pruned"));
    assert_eq!(list_rows(&server, "/api/v1/rejects?blocking=2026-10"), Vec::<Value>::new());

    let closed = server.post(CLOSE_PATH, &json!({"month": "2026-10", "force": true})).expect_success().parse_json();
    assert_eq!(closed["overridden"], json!(["some of its days have been pruned"]));
    assert_eq!(json!([closed["data"][0]["total"], closed["data"][0]["closing_balance"]]), json!(["2", "96"]));
    assert_eq!(close_month(&server, "2026-11")[0]["closing_balance"], "96");
}

#[test]
fn pruned_reject_expires_after_90_days_and_other_rejects_stay() {
    let server = TestServer::start();
    server.env.execute_sql(
        "INSERT INTO rejects (origin, code, event, received_at) SELECT 'http' || toString(number), \
         ['timestamp_pruned', 'missing_field'][number + 1], '{}', now() - INTERVAL 91 DAY FROM numbers(2)",
    );
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    let codes = list_rows(&server, "/api/v1/rejects").into_iter().map(|reject| reject["code"].clone());
    assert_eq!(Value::from_iter(codes), json!(["missing_field"]));
}

#[test]
fn import_rejects_corrections_and_voids_of_pruned_requests() {
    let server = start_prepaid_server();
    server.send_events(&[build_october_event("billed", 1)]);
    close_month(&server, "2026-10");
    server.env.run_command(&PRUNE_OCTOBER_ARGUMENTS);
    let events = [json!({"revision": 1}), json!({"revision": 2, "void": true})]
        .map(|overrides| merge_fields(build_october_event("billed", 8), overrides));
    std::fs::write(server.env.resolve_path("events.jsonl"), encode_json_lines(&events)).unwrap();
    assert!(server.env.run_failing_command(&["import", "events.jsonl"]).contains("have been pruned"));
    assert_eq!(list_rows(&server, "/api/v1/statements/unbilled"), Vec::<Value>::new());
    assert_eq!((server.get_total(YEAR_QUERY).0, get_balance_spend(&server)), (0, json!("1")));
}

#[test]
fn duplicate_on_the_first_retained_day_of_a_pruned_request_is_not_counted() {
    let server = start_prepaid_server();
    let moved = merge_fields(build_event_with_cost("moved", "2026-11-01T01:00:00Z", 4), json!({"revision": 1}));
    server.send_events(&[
        build_event_with_cost("resent", "2026-10-31T23:00:00Z", 1),
        build_event_with_cost("reused", "2026-10-31T01:00:00Z", 2),
    ]);
    server.send_events(&[build_event_with_cost("moved", "2026-10-31T22:00:00Z", 64), moved]);
    server.env.run_command(&PRUNE_OCTOBER_ARGUMENTS);
    server.send_events(&[
        build_event_with_cost("resent", "2026-11-01T00:30:00Z", 1),
        build_event_with_cost("reused", "2026-11-01T02:00:00Z", 8),
    ]);

    let list_exported_ids = || -> Vec<String> {
        server
            .get_csv("/api/v1/export/requests.csv?month=2026-11")
            .iter()
            .map(|row| row["request_id"].clone())
            .collect()
    };
    assert_eq!(list_exported_ids(), ["moved", "reused"]);
    server.env.run_command(&["settle", "--afresh"]);
    assert_eq!(list_exported_ids(), ["moved", "reused"]);
    assert_eq!(get_balance_spend(&server), "15");
}

#[test]
fn pruned_store_bills_the_same_as_an_unpruned_one() {
    let (servers, mut rng) = ([TestServer::start(), TestServer::start()], StdRng::seed_from_u64(5));
    for server in &servers {
        for (account, currency) in [("acme", "USD"), ("acme", "EUR"), ("pro-customer", "USD")] {
            let (id, timestamp) = (format!("{account} {currency}"), "2026-06-01T00:00:00Z");
            let credit =
                json!({"id": id, "account": account, "currency": currency, "amount": 9, "timestamp": timestamp});
            server.post("/api/v1/credits", &credit).expect_success();
        }
    }
    let assert_same_rows = |path: &str| {
        let [unpruned, pruned] = servers.each_ref().map(|server| {
            server.env.run_command(&["settle"]);
            let mut rows = list_rows(server, path);
            rows.iter_mut().for_each(|row| row["closed_at"] = Value::Null);
            rows
        });
        assert!(!unpruned.is_empty());
        assert_eq!(unpruned, pruned, "{path}");
    };
    for month in 6..10 {
        let hours = ["10T02", "10T23", "11T01", "11T23"].map(|time| format!("{month:02}-{time}"));
        let events = generate_conflicting_events(&mut rng, &hours.each_ref().map(String::as_str), 40, month - 5);
        servers.iter().for_each(|server| server.send_events(&events));
        ["/api/v1/statements/unbilled", "/api/v1/balances"].into_iter().for_each(assert_same_rows);
        servers.iter().for_each(|server| _ = close_month(server, &format!("2026-{month:02}")));
        servers[1].env.run_command(&["prune", &format!("--before=2026-{:02}-01", month + 1), "--apply"]);
        ["/api/v1/statements", "/api/v1/balances"].into_iter().for_each(assert_same_rows);
    }
    assert_eq!((servers[1].get_total(YEAR_QUERY).0, servers[0].get_total(YEAR_QUERY).0 > 0), (0, true));
}

#[test]
fn prune_stops_for_an_event_that_arrives_as_the_watermark_is_raised() {
    let server = start_prepaid_server();
    server.send_events(&[build_october_event("billed", 1)]);
    close_month(&server, "2026-10");
    server.env.execute_sql(
        "CREATE MATERIALIZED VIEW arrival TO requests AS SELECT 'acme' AS account, 'concurrent' AS request_id, \
         toDateTime64('2026-10-05 10:00:00', 3, 'UTC') AS timestamp, 1 AS rate_card, 'USD' AS currency, \
         toDecimal128(50, 18) AS cost FROM retention_watermarks",
    );
    assert!(server.env.run_failing_command(&PRUNE_OCTOBER_ARGUMENTS).contains("on no statement"));
    assert_eq!((server.get_total(OCTOBER_QUERY).0, get_balance_spend(&server)), (2, json!("51")));
}

#[test]
fn event_is_not_acknowledged_if_its_day_is_pruned_during_its_insert() {
    let server = TestServer::start();
    server.env.execute_sql(
        "CREATE MATERIALIZED VIEW pruning TO retention_watermarks AS \
         SELECT toUnixTimestamp64Milli(toDateTime64('2026-11-01', 3, 'UTC')) AS before_ms FROM requests",
    );
    assert_rejected_as_pruned(&server, build_october_event("concurrent", 1));
}

#[test]
fn prune_refuses_a_day_that_has_not_ended() {
    let server = TestServer::start();
    let timestamp = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    server.send_events(&[build_event_with_cost("current", &timestamp.to_string(), 1)]);
    assert!(server.env.run_failing_command(&["prune", "--before=2099-01-01", "--apply"]).contains("has not ended"));
    assert!(server.env.has_rows("requests") && !server.env.has_rows("retention_watermarks"));
}

#[test]
fn prune_refuses_unbilled_changes_that_add_up_to_zero() {
    let server = TestServer::start();
    server.send_events(&[build_october_event("voided", 10)]);
    close_month(&server, "2026-10");
    server.send_events(&[
        merge_fields(build_october_event("voided", 10), json!({"revision": 1, "void": true})),
        build_october_event("late", 10),
    ]);
    assert!(server.env.run_failing_command(&PRUNE_OCTOBER_ARGUMENTS).contains("on no statement"));
}

#[test]
fn prune_refuses_unpriced_requests_of_a_closed_month() {
    let server = TestServer::start();
    server.send_events(&[merge_fields(build_october_event("unpriced", 1), json!({"model": "unknown"}))]);
    server.post(CLOSE_PATH, &json!({"month": "2026-10", "force": true})).expect_success();
    assert!(server.env.run_failing_command(&PRUNE_OCTOBER_ARGUMENTS).contains("unpriced requests"));
    assert!(server.env.has_rows("requests"));
}

#[test]
fn second_prune_does_not_count_a_pending_duplicate_of_the_first() {
    // No service runs, so only `prune` deduplicates.
    let env = TestEnv::new();
    for (timestamp, before) in
        [("2026-10-31T23:00:00Z", "--before=2026-11-01"), ("2026-11-01T00:30:00Z", "--before=2026-12-01")]
    {
        let event = build_event_with_cost("resent", timestamp, 1);
        std::fs::write(env.resolve_path("events.jsonl"), encode_json_lines(&[event])).unwrap();
        env.run_command(&["import", "events.jsonl"]);
        env.run_command(&["prune", before, "--apply"]);
    }
    env.run_command(&["credits", "top-up", "acme", "9", "USD", "--id=paid"]);
    let balances: Value = serde_json::from_str(&env.run_command(&["credits", "balance", "--json"])).unwrap();
    assert_eq!(balances["data"][0]["spend"], "1");
}
