//! Deduplication of resends, corrections, voids and duplicates (one request id at different timestamps).

use std::sync::Arc;

use meterbook_auth::Scope;
use meterbook_query::Selection;
use meterbook_storage::Sql;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_advisor_usage, build_chat_usage, build_event,
    encode_json_lines, wait_until,
};

#[test]
fn winning_event_is_independent_of_order_and_batching() {
    let estimate = json!({"usage": null, "estimate": {"input_tokens": 10_000, "output_tokens": 900}});
    let cases = [
        ("a resend", json!({}), json!({}), Some(REFERENCE_COST)),
        ("usage over an estimate", estimate.clone(), json!({}), Some(REFERENCE_COST)),
        ("an estimate over a failure", json!({"usage": null, "status": 500}), estimate, Some(Decimal::new(272, 4))),
        ("more output", json!({"usage": build_chat_usage(50_000, 0, 299)}), json!({}), Some(REFERENCE_COST)),
        (
            "more output in an additional line",
            json!({"usage": build_advisor_usage(0)}),
            json!({"usage": build_advisor_usage(100)}),
            Some(Decimal::new(17, 3)),
        ),
        (
            "a revision",
            json!({}),
            json!({"revision": 1, "usage": build_chat_usage(1000, 0, 0)}),
            Some(Decimal::new(2, 3)),
        ),
        ("a void", json!({"revision": 1}), json!({"revision": 2, "void": true}), None),
        ("a revision over a void", json!({"revision": 1, "void": true}), json!({"revision": 2}), Some(REFERENCE_COST)),
    ];
    let server = TestServer::start();
    for (case_index, (name, loser, winner, cost)) in cases.into_iter().enumerate() {
        let build_case_event = |id: &str, overrides: &Value| {
            let mut event = build_event(id, overrides.clone());
            event["account"] = format!("case-{case_index}").into();
            event
        };
        server.send_events(&[
            build_case_event("a", &loser),
            build_case_event("a", &winner),
            build_case_event("b", &winner),
            build_case_event("b", &loser),
            build_case_event("c", &loser),
            build_case_event("d", &winner),
        ]);
        server.send_events(&[build_case_event("c", &winner), build_case_event("d", &loser)]);
        let expected = cost.map_or((0, Decimal::ZERO), |cost| (4, cost * Decimal::from(4)));
        assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&account=case-{case_index}")), expected, "{name}");
    }
}

#[test]
fn first_stored_of_equal_rank_events_wins_after_crash_and_price_change() {
    let server = TestServer::start();
    let build_other_usage = || json!({"usage": build_chat_usage(90_000, 0, 300)});
    server.send_events(&[
        build_event("together", json!({})),
        build_event("together", build_other_usage()),
        build_event("apart", json!({})),
    ]);
    let env = Arc::clone(&server.env);
    server.stop("KILL");
    env.write_catalog("[[models]]\nid = 'example-flat'\ninput = 100\noutput = 100");
    let server = TestServer::start_with(env, &[]);
    server.send_events(&[build_event("apart", build_other_usage()), build_event("together", json!({}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));
}

#[test]
fn duplicates_are_excluded_from_exports_then_counted_once_and_listed() {
    let build_event_at = |id: &str, timestamp: &str| build_event(id, json!({"timestamp": timestamp}));
    let server = TestServer::start();
    server.send_events(&[
        build_event_at("twin", "2026-10-06T00:00:04Z"),
        build_event_at("edge", "2026-10-10T00:00:00Z"),
        build_event_at("apart", "2026-10-12T00:00:00Z"),
    ]);
    server.send_events(&[
        build_event_at("twin", "2026-10-05T23:59:59Z"),
        build_event_at("edge", "2026-10-11T00:00:00Z"),
        build_event_at("apart", "2026-10-13T00:00:00.001Z"),
    ]);

    let exported = server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}"));
    let days: Vec<(&str, &str)> =
        exported.iter().map(|row| (row["request_id"].as_str(), &row["timestamp"][8..10])).collect();
    assert_eq!(days, [("twin", "06"), ("edge", "10"), ("apart", "12"), ("apart", "13")]);

    server.send_events(&[
        build_event_at("later", "2026-10-20T10:00:00Z"),
        build_event_at("later", "2026-10-20T09:00:00Z"),
    ]);
    wait_until("deduplication", || server.get_total(OCTOBER_QUERY) == (5, REFERENCE_COST * Decimal::from(5)));
    let duplicates = server.get_json(&format!("/api/v1/twins?{OCTOBER_QUERY}"));
    let superseded_timestamps: Vec<&str> = duplicates["data"]
        .as_array()
        .unwrap()
        .iter()
        .map(|duplicate| duplicate["timestamp"].as_str().unwrap())
        .collect();
    assert_eq!(
        superseded_timestamps,
        ["2026-10-20T10:00:00.000Z", "2026-10-11T00:00:00.000Z", "2026-10-05T23:59:59.000Z"]
    );
    assert!(
        server.env.run_command(&["twins", "--month", "2026-10"]).contains("2026-10-20T10:00:00.000Z  acme     later")
    );
}

#[test]
fn request_id_shared_by_accounts_counts_once_per_account() {
    let server = TestServer::start();
    let later = json!({"account": "third", "timestamp": "2026-10-05T10:00:00Z"});
    server.send_events(&[
        build_event("r", json!({})),
        build_event("r", json!({"account": "second"})),
        build_event("r", later),
    ]);
    assert_eq!(server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}")).len(), 3);
}

#[test]
fn correction_across_midnight_and_period_boundary_replaces_deduplicated_request() {
    let server = TestServer::start();
    // The cases are days apart, so that deduplicating one case's days cannot also resolve the other.
    for (day, first, corrected) in [(5, "05T00:00:01", "04T23:59:59"), (15, "15T23:59:59", "16T00:00:01")] {
        let build_event_at = |time: &str, revision| {
            build_event(first, json!({"timestamp": format!("2026-10-{time}Z"), "revision": revision}))
        };
        let export_path = format!("/api/v1/export/requests.csv?from=2026-10-{day:02}&to=2026-10-{:02}", day + 1);
        server.send_events(&[build_event_at(first, 0)]);
        assert_eq!(server.get_csv(&export_path).len(), 1);
        server.send_events(&[build_event_at(corrected, 1)]);
        assert_eq!(server.get_csv(&export_path).len(), 0, "{first} is still counted");
    }
    wait_until("deduplication", || server.get_total(OCTOBER_QUERY) == (2, REFERENCE_COST + REFERENCE_COST));
}

#[test]
fn deduplication_from_scratch_selects_the_same_winner() {
    let server = TestServer::start();
    server.send_events(&[build_event("r", json!({})), build_event("r", json!({"timestamp": "2026-10-05T10:00:00Z"}))]);
    for _ in 0..2 {
        server.env.run_command(&["settle", "--afresh"]);
        assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
    }
}

#[test]
fn day_is_deduplicated_even_if_another_day_was_deduplicated_after_its_insert() {
    let env = TestEnv::new();
    let import_events = |events: &[Value]| {
        std::fs::write(env.resolve_path("events.jsonl"), encode_json_lines(events)).unwrap();
        env.run_command(&["import", "events.jsonl"]);
    };
    let count_exported_rows =
        |from: &str| env.run_command(&["export", "--from", from, "--to=2026-11-01"]).lines().skip(1).count();
    let build_event_at = |id: &str, time: &str| build_event(id, json!({"timestamp": format!("2026-10-{time}:00:00Z")}));
    import_events(&[
        build_event_at("twin", "05T09"),
        build_event_at("twin", "05T10"),
        build_event_at("first", "20T09"),
    ]);
    assert_eq!(count_exported_rows("2026-10-20"), 1);
    import_events(&[build_event_at("second", "20T10")]);
    assert_eq!(count_exported_rows("2026-10-01"), 3);
}

#[test]
fn close_month_excludes_duplicate_inserted_just_before_it() {
    let server = TestServer::start();
    server.send_events(&[build_event("r", json!({})), build_event("r", json!({"timestamp": "2026-10-05T10:00:00Z"}))]);
    let closed = server.post("/api/v1/statements/close", &json!({"month": "2026-10"})).expect_success().parse_json();
    assert_eq!(closed["data"][0]["exact_total"], REFERENCE_COST.to_string());
}

#[test]
fn export_excludes_duplicate_inserted_after_deduplication() {
    let server = TestServer::start();
    server.send_events(&[build_event("first", json!({})), build_event("second", json!({}))]);
    let store = server.env.connect_store();
    let ids = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut params = [("month", "2026-10")].into_iter().collect();
        let selection = Selection::from_query_params(&mut params, Scope::AllAccounts, &jiff::tz::TimeZone::UTC);
        let mut sql = Sql::default();
        let condition =
            selection.unwrap().exclude_pending_duplicates(&store).await.unwrap().build_counted_condition(&mut sql);
        server.send_events(&[
            build_event("first", json!({"timestamp": "2026-10-05T11:00:00Z"})),
            build_event("second", json!({"timestamp": "2026-10-06T01:00:00Z", "revision": 1})),
        ]);
        let statement =
            format!("SELECT request_id, toHour(timestamp) FROM requests FINAL WHERE {condition} ORDER BY 1");
        store.fetch_all::<(String, u8)>(sql.with_statement(statement)).await.unwrap()
    });
    assert_eq!(ids, [("first".to_owned(), 9), ("second".to_owned(), 1)]);
}

#[test]
fn void_with_different_timestamp_removes_its_request() {
    let server = TestServer::start();
    server.send_events(&[build_event("r", json!({})), build_event("kept", json!({}))]);
    server.send_events(&[
        json!({"request_id": "r", "account": "acme", "timestamp": "2026-10-06T01:00:00Z", "revision": 1, "void": true}),
    ]);
    let spend = server.get_csv(&format!("/api/v1/export/spend.csv?{OCTOBER_QUERY}"));
    assert_eq!((spend[0]["requests"].as_str(), spend[0]["cost"].as_str()), ("1", "0.004616"));
}

#[test]
fn additional_line_counts_in_spend_until_a_correction_omits_it() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("r", json!({"usage": build_advisor_usage(0)})),
        build_event("r", json!({"usage": build_advisor_usage(0)})),
    ]);
    server.env.run_command(&["settle"]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, Decimal::new(12, 3)));
    assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&model=example-advisor")), (0, Decimal::new(1, 2)));
    assert_eq!(server.get_json("/api/v1/requests/r")["lines"][1]["model"], "example-advisor");

    // Simulates the row that a later request with this id leaves between its void and the next deduplication run.
    server.env.execute_sql(
        "INSERT INTO requests SELECT * REPLACE (timestamp + INTERVAL 1 MONTH AS timestamp) FROM requests WHERE line = 1",
    );
    assert_eq!(server.get_json("/api/v1/requests/r")["timestamp"], "2026-10-05T09:30:00.000Z");

    server.send_events(&[build_event("r", json!({"revision": 1}))]);
    assert_eq!(server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}")).len(), 1);
    wait_until("deduplication", || server.get_total(OCTOBER_QUERY) == (1, REFERENCE_COST));
}

#[test]
fn deduplication_completes_when_30_000_events_share_one_id() {
    let server = TestServer::start();
    let same_id_events: Vec<Value> = (0..30_000_i64)
        .map(|index| build_event("same", json!({"timestamp": 1_791_192_600_000 + index * 2000})))
        .collect();
    server.send_events(&same_id_events);
    assert_eq!(server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}")).len(), 1);
}

#[test]
fn deduplication_large_enough_to_take_a_lease_processes_all_days() {
    let server = TestServer::start();
    server.send_events(&[build_event("pattern", json!({}))]);
    // One row on each of four days, and the rest on a fifth day, where the last two rows are duplicates.
    server.env.execute_sql(
        "INSERT INTO requests SELECT * EXCEPT (number, id, at) REPLACE (id AS request_id, xxh3(id) AS id_hash, at AS timestamp) \
         FROM requests, (SELECT number, toString(least(number, 499999)) AS id, \
         fromUnixTimestamp64Milli(toInt64(1791590400000 + least(number, 4) * 86400000 + number), 'UTC') AS at \
         FROM numbers(500001)) AS copies",
    );
    let spend = server.get_csv(&format!("/api/v1/export/spend.csv?{OCTOBER_QUERY}"));
    assert_eq!(spend[0]["requests"], "500001");
}
