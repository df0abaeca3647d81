//! Closing months, and adjustments to closed months.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    CATALOG_TOML, CLOSE_PATH, HttpClient, REFERENCE_COST, TestEnv, TestServer, YEAR_QUERY, build_chat_usage,
    build_event, build_event_with_cost, close_month, encode_json_lines, generate_conflicting_events, list_rows,
    parse_amount, verify_statement,
};

#[test]
fn closed_statement_is_immutable_and_later_changes_adjust_the_next() {
    let server = TestServer::start();
    let build_october_event = |id: &str, cost: u64| build_event_with_cost(id, "2026-10-05T09:30:00Z", cost);
    server.send_events(&[
        build_october_event("kept", 1),
        build_october_event("corrected", 10),
        build_october_event("voided", 100),
    ]);
    let october = close_month(&server, "2026-10").remove(0);
    assert_eq!((&october["total"], &october["requests"]), (&json!("111"), &json!(3)));
    let snapshots = verify_statement(&server, &october);

    let (mut correction, mut void) = (build_october_event("corrected", 30), build_october_event("voided", 100));
    (correction["revision"], void["revision"], void["void"]) = (1.into(), 1.into(), true.into());
    let november = build_event_with_cost("own", "2026-11-02T00:00:00Z", 5000);
    server.send_events(&[correction, void, build_october_event("kept", 1), build_october_event("late", 400), november]);
    let unbilled = &list_rows(&server, "/api/v1/statements/unbilled")[0];
    assert_eq!((&unbilled["adjustments"], &unbilled["open_months"]), (&json!("320"), &json!("5000")));

    let november = close_month(&server, "2026-11").remove(0);
    let statement: Value = serde_json::from_str(&verify_statement(&server, &november)[0]).unwrap();
    let lines = statement["lines"].as_array().unwrap().iter();
    let lines: Vec<Value> = lines.map(|line| json!([line["month"], line["adjustment"], line["amount"]])).collect();
    assert_eq!(lines, [json!(["2026-11", false, "5000"]), json!(["2026-10", true, "320"])]);
    let billed = server.get_csv(&format!("/api/v1/export/requests.csv?statement={}", november["id"].as_str().unwrap()));
    let billed: Vec<String> = billed.iter().map(|row| format!("{} {}", row["request_id"], row["cost"])).collect();
    assert_eq!(billed, ["corrected -10", "corrected 30", "late 400", "voided -100", "own 5000"]);
    assert_eq!(verify_statement(&server, &october), snapshots);
    assert_eq!(list_rows(&server, "/api/v1/statements/unbilled"), [] as [Value; 0]);
}

#[test]
fn statements_plus_unbilled_equal_exact_spend_over_random_histories() {
    let (server, mut rng) = (TestServer::start(), StdRng::seed_from_u64(11));
    let hours = ["06-15T12", "06-30T23", "07-01T01", "07-20T08", "08-31T22", "09-01T03", "09-09T09", "10-10T10"];
    let mut snapshots = Vec::new();
    for (round, month) in ["2026-07", "2026-06", "2026-09", "2026-08", "2026-10", "2026-11"].into_iter().enumerate() {
        server.send_events(&generate_conflicting_events(&mut rng, &hours, 40, round + 1));
        if round % 2 == 1 {
            server.env.write_catalog(&CATALOG_TOML.replace("output = \"8\"", &format!("output = \"8.{round}7\"")));
            server.env.run_command(&["reprice", "--from=2026-06-01", "--to=2026-09-05", "--apply"]);
        }
        if round == 4 {
            // Without watermarks, as after a restore, closing compares every request.
            server.env.execute_sql("TRUNCATE TABLE closing_stamps");
        }
        // The time zone changes between closings.
        server.env.run_command(&[
            "statements",
            "close",
            month,
            "--timezone",
            ["UTC", "Asia/Tokyo", "America/Denver"][round % 3],
        ]);

        let add_amounts = |rows: &[Value], field: &str, sums: &mut BTreeMap<String, Decimal>| {
            for row in rows {
                *sums.entry(format!("{} {}", row["account"], row["currency"])).or_default() +=
                    parse_amount(&row[field]);
            }
        };
        let (statements, mut billed, mut spend) =
            (list_rows(&server, "/api/v1/statements"), BTreeMap::new(), BTreeMap::new());
        let unbilled = list_rows(&server, "/api/v1/statements/unbilled");
        add_amounts(&statements, "exact_total", &mut billed);
        add_amounts(&unbilled, "total", &mut billed);
        add_amounts(&list_rows(&server, &format!("/api/v1/spend?group_by=account&{YEAR_QUERY}")), "cost", &mut spend);
        assert_eq!((billed, spend.len()), (spend, 4), "after {month}");
        assert!(round < 4 || unbilled.is_empty(), "{unbilled:?}");
        let new_statements = statements.into_iter().filter(|statement| statement["month"] == month);
        snapshots.extend(new_statements.map(|statement| (verify_statement(&server, &statement), statement)));
    }
    assert!(snapshots.iter().any(|([.., requests], _)| requests.contains("reversal")));
    snapshots.iter().for_each(|(files, statement)| assert_eq!(&verify_statement(&server, statement), files));
}

#[test]
fn close_month_with_incomplete_data_requires_force() {
    let server = TestServer::start();
    server.send_events(&[build_event("priced", json!({})), build_event("unpriced", json!({"model": "newcomer"}))]);
    assert_eq!(server.post("/api/v1/events", &json!({"request_id": "bare"})).status, 422);
    server.env.execute_sql("INSERT INTO kafka_progress (topic, lag, consumed_until_ms) VALUES ('usage', 12, 0)");
    let refusal = server.post(CLOSE_PATH, &json!({"month": "2026-10"}));
    assert_eq!(refusal.status, 409);
    ["unpriced", "rejects", "Kafka"].iter().for_each(|cause| assert!(refusal.text.contains(cause), "{}", refusal.text));
    let this_month = &jiff::Timestamp::now().to_string()[..7];
    assert!(server.env.run_failing_command(&["statements", "close", this_month]).contains("has not ended"));
    for month in ["2026-13", "October", "2019-12", "2099-01", ""] {
        assert_eq!(server.post(CLOSE_PATH, &json!({"month": month, "force": true})).status, 400, "{month}");
    }
    assert_eq!(server.get("/api/v1/statements?month=2026-10").status, 404);

    let closed = server.post(CLOSE_PATH, &json!({"month": "2026-10", "force": true})).expect_success().parse_json();
    assert_eq!(
        (closed["overridden"].as_array().unwrap().len(), parse_amount(&closed["data"][0]["exact_total"])),
        (3, REFERENCE_COST)
    );
    server.env.write_catalog(&format!("{CATALOG_TOML}\n[[models]]\nid = 'newcomer'\ninput = 100\noutput = 0"));
    server.env.run_command(&["reprice", "--month=2026-10", "--apply"]);
    assert_eq!(list_rows(&server, "/api/v1/statements/unbilled")[0]["adjustments"], "1");
}

#[test]
fn concurrent_closes_after_a_crash_produce_one_statement() {
    let server = TestServer::start();
    server.send_events(&[build_event("only", json!({}))]);
    // Simulates the rows left by a closing that crashes before it publishes.
    server.env.execute_sql("INSERT INTO billed_rows SELECT 4294967297, * EXCEPT (id_hash) FROM requests");
    let outputs = std::thread::scope(|scope| {
        let handles =
            [(); 3].map(|()| scope.spawn(|| server.env.run_command(&["statements", "close", "2026-10", "--json"])));
        handles.map(|handle| serde_json::from_str::<Value>(&handle.join().unwrap()).unwrap())
    });
    assert_eq!(outputs.iter().filter(|closed| closed["already_closed"] == false).count(), 1);
    let statements = list_rows(&server, "/api/v1/statements");
    assert!(outputs.iter().all(|closed| closed["data"] == json!(statements)));
    assert_eq!((statements.len(), parse_amount(&statements[0]["exact_total"])), (1, REFERENCE_COST));
    server.env.execute_sql("SELECT throwIf(count() != 1) FROM billed_rows");
}

#[test]
fn first_stored_closing_wins_regardless_of_start_time() {
    let server = TestServer::start_with(Arc::new(TestEnv::embedded()), &[]);
    server.send_events(&[build_event("only", json!({}))]);
    let statements = close_month(&server, "2026-10");
    let stalled = "bitShiftLeft(toUInt64(1), 32) AS id, stored_at - INTERVAL 1 MINUTE AS stored_at";
    server.env.execute_sql(&format!("INSERT INTO closings SELECT * REPLACE ({stalled}) FROM closings"));
    assert_eq!(list_rows(&server, "/api/v1/statements"), statements);
    let restored = Arc::new(TestEnv::embedded());
    server.env.run_command(&["backup", restored.resolve_path("store.tar").to_str().unwrap()]);
    restored.run_command(&["restore", "store.tar"]);
    assert_eq!(list_rows(&TestServer::start_with(restored, &[]), "/api/v1/statements"), statements);
}

#[test]
fn imported_duplicates_count_once_in_balances_without_a_server() {
    let env = TestEnv::new();
    let import_duplicates = |id: &str| {
        let duplicates =
            ["2026-08-10T00:00:00Z", "2026-08-10T00:00:01Z"].map(|timestamp| build_event_with_cost(id, timestamp, 1));
        std::fs::write(env.resolve_path("twins.jsonl"), encode_json_lines(&duplicates)).unwrap();
        env.run_command(&["import", "twins.jsonl"]);
    };
    let read_first_row =
        |arguments: &[&str]| serde_json::from_str::<Value>(&env.run_command(arguments)).unwrap()["data"][0].take();
    import_duplicates("first");
    env.run_command(&["credits", "top-up", "acme", "10", "USD", "--id=paid", "--timestamp=2026-08-01T00:00:00Z"]);
    import_duplicates("second");
    assert_eq!(read_first_row(&["credits", "balance", "--json"])["balance"], "8");
    import_duplicates("third");
    assert_eq!(read_first_row(&["statements", "close", "2026-10", "--json"])["opening_balance"], "7");
}

#[test]
fn commands_default_to_the_service_time_zone_for_month_boundaries() {
    let server = TestServer::start_with(Arc::new(TestEnv::new()), &["--timezone", "Europe/Berlin"]);
    server.send_events(&[
        build_event_with_cost("in", "2026-09-30T22:30:00Z", 1),
        build_event_with_cost("out", "2026-10-31T23:30:00Z", 2),
    ]);
    server.env.run_command(&["statements", "close", "2026-10"]);
    assert_eq!(list_rows(&server, "/api/v1/statements")[0]["exact_total"], "1");
    assert!(server.env.run_command(&["export", "--month=2026-10"]).contains("\nin,"));
    for (extra_arguments, cost) in [(&[][..], "1"), (&["--timezone=UTC"], "2")] {
        let report = server.env.run_command(&[&["report", "--month=2026-10", "--json"], extra_arguments].concat());
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["totals"][0]["cost"], cost);
    }
}

#[test]
fn customer_reads_only_own_statements_and_only_admin_closes() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("a", json!({})),
        build_event("b", json!({"account": "resold", "provider": "secret-vendor"})),
    ]);
    for role in ["read", "ingest"] {
        assert_eq!(server.with_new_key(role, None).post(CLOSE_PATH, &json!({"month": "2026-10"})).status, 403);
    }
    let customer = server.with_new_key("read", Some("resold"));
    assert_eq!(list_rows(&customer, "/api/v1/statements/unbilled").len(), 1);
    let [other, own] = close_month(&server, "2026-10").try_into().unwrap();
    assert_eq!(list_rows(&customer, "/api/v1/statements"), std::slice::from_ref(&own));
    assert_eq!(customer.get_csv("/api/v1/export/statements.csv").len(), 1);
    for file in verify_statement(&customer, &own) {
        assert!(file.contains("2.5") && !file.contains("secret-vendor") && !file.contains("markup"), "{file}");
    }
    let id = other["id"].as_str().unwrap();
    for path in ["statements/ID", "statements/ID/lines.csv", "export/requests.csv?statement=ID"] {
        assert_eq!(customer.get(&format!("/api/v1/{}", path.replace("ID", id))).status, 404, "{path}");
    }
    assert_eq!(customer.get("/api/v1/statements?account=acme").status, 403);

    server.send_events(&[build_event("late", json!({}))]);
    assert_eq!([&*server, &customer].map(|client| list_rows(client, "/api/v1/statements/unbilled").len()), [1, 0]);
}

#[test]
fn close_empty_month_requires_force_unless_it_has_adjustments() {
    let server = TestServer::start();
    server.send_events(&[build_event("first", json!({}))]);
    assert!(
        server.env.run_failing_command(&["statements", "close", "2025-10"]).contains("no requests and nothing to bill")
    );
    close_month(&server, "2026-10");
    server.send_events(&[build_event("late", json!({}))]);
    assert_eq!(parse_amount(&close_month(&server, "2026-11")[0]["exact_total"]), REFERENCE_COST);
    let forced = server.post(CLOSE_PATH, &json!({"month": "2025-10", "force": true})).expect_success().parse_json();
    assert_eq!(forced["overridden"], json!(["it has no requests and nothing to bill"]));
}

const UNBILLED_PATH: &str = "/api/v1/statements/unbilled";

/// A first correction of `request_id` to one million input tokens of a model that has no price.
fn build_unpriced_correction(request_id: &str, timestamp: &str) -> Value {
    build_event(
        request_id,
        json!({"timestamp": timestamp, "revision": 1, "model": "newcomer", "usage": build_chat_usage(1_000_000, 0, 0)}),
    )
}

fn force_close(client: &HttpClient, month: &str) -> Value {
    client.post(CLOSE_PATH, &json!({"month": month, "force": true})).expect_success().parse_json()
}

/// The route between backticks in `message` that starts with `prefix`.
fn find_route<'a>(message: &'a str, prefix: &str) -> &'a str {
    message.split('`').find(|part| part.starts_with(prefix)).unwrap_or_else(|| panic!("no {prefix} in {message}"))
}

#[test]
fn close_month_with_unpriced_correction_in_closed_month_is_refused() {
    let server = TestServer::start();
    server.send_events(&[
        build_event_with_cost("corrected", "2026-03-05T09:30:00Z", 10),
        build_event_with_cost("own", "2026-11-02T00:00:00Z", 5),
    ]);
    close_month(&server, "2026-03");
    let in_open_month = build_event("open", json!({"timestamp": "2026-06-01T12:00:00Z", "model": "not-billed"}));
    server.send_events(&[build_unpriced_correction("corrected", "2026-03-05T09:30:00Z"), in_open_month]);

    let refusal = server.post(CLOSE_PATH, &json!({"month": "2026-11"}));
    assert_eq!(refusal.status, 409, "{}", refusal.text);
    let message = refusal.parse_json()["error"]["message"].as_str().unwrap().to_owned();
    assert!(message.contains("1 of \"newcomer\"") && !message.contains("not-billed"), "{message}");
    assert!(server.get(find_route(&message, "/api/v1/spend")).expect_success().text.contains("newcomer"));
    assert!(server.env.run_failing_command(&["statements", "close", "2026-11"]).contains("newcomer"));

    // A priced correction with another timestamp supersedes the unpriced one.
    let mut correction = build_event_with_cost("corrected", "2026-03-05T10:00:00Z", 12);
    correction["revision"] = 2.into();
    server.send_events(&[correction]);
    assert_eq!(close_month(&server, "2026-11")[0]["exact_total"], "7");
}

#[test]
fn forced_close_with_unpriced_corrections_refunds_nothing_until_they_are_priced() {
    let server = TestServer::start();
    // The correction keeps its timestamp, moves to the next day, or moves to the next month.
    let timestamps = [
        ("same", "2026-09-05T09:30:00Z", "2026-09-05T09:30:00Z"),
        ("next-day", "2026-09-10T23:00:00Z", "2026-09-11T01:00:00Z"),
        ("next-month", "2026-09-30T23:00:00Z", "2026-10-01T01:00:00Z"),
    ];
    server.send_events(&timestamps.map(|(id, original, _)| build_event_with_cost(id, original, 10)));
    // The same id more than 24 hours away is another request, so its void is refunded.
    let mut voided = build_event_with_cost("same", "2026-09-07T09:00:00Z", 1);
    server.send_events(&[voided.clone(), build_event_with_cost("own", "2026-10-15T00:00:00Z", 5)]);
    server.env.run_command(&[
        "credits",
        "top-up",
        "acme",
        "1000",
        "USD",
        "--id=paid",
        "--timestamp=2026-09-01T00:00:00Z",
    ]);
    assert_eq!(close_month(&server, "2026-09")[0]["exact_total"], "31");
    (voided["revision"], voided["void"]) = (1.into(), true.into());
    server.send_events(&timestamps.map(|(id, _, corrected)| build_unpriced_correction(id, corrected)));
    server.send_events(&[voided]);

    let october = force_close(&server, "2026-10")["data"][0].take();
    assert_eq!((&october["exact_total"], &october["unpriced_requests"]), (&json!("4"), &json!(3)));
    verify_statement(&server, &october);
    assert_eq!(server.get_csv("/api/v1/export/statements.csv?month=2026-10")[0]["unpriced_requests"], "3");
    let printed = server.env.run_command(&["statements", "show", october["id"].as_str().unwrap()]);
    assert!(printed.contains("leaves out 3 unpriced requests"), "{printed}");
    let row = list_rows(&server, UNBILLED_PATH).remove(0);
    let fields = ["adjustments", "deferred_adjustments", "total", "unpriced_requests"].map(|name| row[name].clone());
    assert_eq!(fields, [json!("0"), json!("-30"), json!("-30"), json!(3)]);
    assert_eq!(list_rows(&server, "/api/v1/balances")[0]["unpriced_requests"], 3);
    assert_eq!(force_close(&server, "2026-11")["data"][0]["exact_total"], "0");

    server.env.write_catalog(&format!("{CATALOG_TOML}\n[[models]]\nid = 'newcomer'\ninput = 100\noutput = 0"));
    server.env.run_command(&["reprice", "--from=2026-09-01", "--to=2026-11-01", "--apply"]);
    let december = close_month(&server, "2026-12").remove(0);
    assert_eq!((&december["exact_total"], &december["unpriced_requests"]), (&json!("270"), &json!(0)));
    assert_eq!(
        parse_amount(&december["closing_balance"]),
        parse_amount(&list_rows(&server, "/api/v1/balances")[0]["balance"])
    );
    assert_eq!(server.get_json(UNBILLED_PATH), json!({"data": [], "unpriced": [], "next_cursor": null}));
}

#[test]
fn unbilled_with_only_unpriced_requests_lists_their_accounts() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("a", json!({"model": "newcomer"})),
        build_event("b", json!({"model": "newcomer", "account": "other"})),
    ]);
    let customer = server.with_new_key("read", Some("acme"));
    assert_eq!(customer.get_json(UNBILLED_PATH)["unpriced"], json!([{"account": "acme", "unpriced_requests": 1}]));
    let printed = server.env.run_command(&["statements", "unbilled"]);
    assert!(printed.contains("unpriced requests") && printed.contains("other"), "{printed}");
}

#[test]
fn close_month_is_blocked_only_by_rejects_that_it_could_bill() {
    let server = TestServer::start();
    server.send_events(&[
        build_event_with_cost("march", "2026-03-05T00:00:00Z", 1),
        build_event_with_cost("october", "2026-10-05T00:00:00Z", 1),
    ]);
    let non_event_lines = "not json\n[1]\n{}\n{\"level\": \"info\", \"status\": 200}";
    assert_eq!(server.send_request("POST", "/api/v1/events", non_event_lines).status, 422);
    close_month(&server, "2026-03");

    let cases = [
        (json!("2026-10-01T00:00:00Z"), true),
        (json!("2026-10-31T23:59:59.999999Z"), true),
        (json!("2026-11-01T00:00:00Z"), false),
        (json!("2026-11-01T00:30:00+01:00"), true),
        (json!("2026-09-30t23:59:59z"), false),
        (json!("2026-03-20T00:00:00Z"), true),
        (json!("2026-06-20T00:00:00Z"), false),
        // 2026-10-05 and 2026-06-20 as Unix times.
        (json!(1_791_158_400), true),
        (json!(1_781_913_600), false),
        (json!(1_781_913_600.5), false),
        (json!("1781913600000"), false),
        // No UTC offset.
        (json!("2026-11-01 05:00"), true),
        (json!("2026-11-10 05:00"), false),
        (json!("2026-06-20"), false),
        // No usable timestamp.
        (json!(null), true),
        (json!("yesterday"), true),
        (json!(0), true),
        (json!(1_781_913_600_000_000_u64), true),
    ];
    let events =
        cases.iter().map(|(timestamp, _)| build_event("rejected", json!({"timestamp": timestamp, "usage": null})));
    assert_eq!(
        server.send_request("POST", "/api/v1/events", encode_json_lines(&events.collect::<Vec<_>>())).status,
        422
    );
    let refusal = server.post(CLOSE_PATH, &json!({"month": "2026-10"}));
    assert_eq!(refusal.status, 409);
    let message = refusal.parse_json()["error"]["message"].as_str().unwrap().to_owned();
    assert!(message.contains("missing_usage") && message.contains("\"rejected\" from \"http\""), "{message}");
    let blocking = list_rows(&server, find_route(&message, "/api/v1/rejects"));
    for (timestamp, expected) in &cases {
        assert_eq!(blocking.iter().any(|reject| reject["event"]["timestamp"] == *timestamp), *expected, "{timestamp}");
    }
    assert_eq!(blocking.len(), cases.iter().filter(|(_, expected)| *expected).count());

    server.env.run_command(&["rejects", "dismiss", "--blocking=2026-10"]);
    assert_eq!(close_month(&server, "2026-10").len(), 1);
    assert_eq!(list_rows(&server, "/api/v1/rejects").len(), 4 + cases.len() - blocking.len());
}

#[test]
fn statement_lists_with_limit_return_each_row_once() {
    let server = TestServer::start();
    let accounts = ["a b", "a", "zoë", "b&c=d", "B"];
    for (model, timestamp) in [
        ("example-flat", "2026-09-05T00:00:00Z"),
        ("glm-5.2", "2026-09-06T00:00:00Z"),
        ("example-flat", "2026-10-05T00:00:00Z"),
    ] {
        server.send_events(&accounts.map(|account| {
            build_event(timestamp, json!({"account": account, "model": model, "timestamp": timestamp}))
        }));
    }
    server.send_events(&[build_event(
        "unpriced",
        json!({"account": "ab", "model": "newcomer", "timestamp": "2026-12-05T00:00:00Z"}),
    )]);
    let collect_pages = |path: &str, field: &str| {
        let (mut rows, mut page) = (Vec::new(), server.get_json(&format!("{path}?limit=3")));
        assert!(page["next_cursor"].is_string(), "{page}");
        loop {
            rows.extend(page[field].as_array().unwrap().clone());
            let Some(cursor) = page["next_cursor"].as_str() else { return json!(rows) };
            page = server.get_json(&format!("{path}?limit=3&cursor={cursor}"));
        }
    };
    for (field, row_count) in [("data", 10), ("unpriced", 1)] {
        let expected = server.get_json(UNBILLED_PATH)[field].take();
        assert_eq!(expected.as_array().unwrap().len(), row_count);
        assert_eq!(collect_pages(UNBILLED_PATH, field), expected);
    }

    let closed =
        server.post(&format!("{CLOSE_PATH}?limit=4"), &json!({"month": "2026-09"})).expect_success().parse_json();
    assert_eq!((closed["data"].as_array().unwrap().len(), &closed["statement_count"]), (4, &json!(10)));
    let cursor = closed["next_cursor"].as_str().unwrap();
    assert_eq!(
        list_rows(&server, &format!("/api/v1/statements?month=2026-09&cursor={cursor}")),
        close_month(&server, "2026-09")[4..]
    );
    assert_eq!(close_month(&server, "2026-10").len(), 5);
    assert_eq!(collect_pages("/api/v1/statements", "data"), server.get_json("/api/v1/statements")["data"]);
    for query in ["limit=0", "limit=10001", "cursor=zz", "cursor=61"] {
        assert_eq!(server.get(&format!("/api/v1/statements?{query}")).status, 400, "{query}");
    }
}
