//! The JSON API and the CSV exports.

use std::collections::BTreeSet;

use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::{
    OCTOBER_QUERY, REFERENCE_COST, TestServer, build_chat_usage, build_event, list_all_requests, parse_amount,
};

#[test]
fn reference_events_have_exact_costs_in_json_and_csv() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("dollar", json!({})),
        build_event("euro", json!({"model": "glm-5.2", "usage": build_chat_usage(9372, 9344, 0)})),
    ]);

    let euro = server.get_json("/api/v1/requests/euro");
    assert_eq!([&euro["currency"], &euro["cost"], &euro["saved"]], ["EUR", "0.0026004", "0.0077088"]);
    let items = json!([
        {"kind": "input", "quantity": 28, "rate": "1.1", "list_cost": "0.0000308", "cost": "0.0000308"},
        {"kind": "cache_read", "quantity": 9344, "rate": "0.275", "list_cost": "0.0025696", "cost": "0.0025696"},
    ]);
    assert_eq!(euro["lines"][0]["items"], items);

    let spend = server.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}"));
    assert_eq!(
        spend["period"],
        json!({"from": "2026-10-01T00:00:00+00:00", "to": "2026-11-01T00:00:00+00:00", "tz": "UTC"})
    );
    assert_eq!(
        [&spend["data"][1]["model"], &spend["data"][1]["cost"], &spend["data"][1]["saved"]],
        ["example-flat", "0.004616", "0.017784"]
    );

    let rows = server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}"));
    let columns =
        ["uncached_input_tokens", "cache_read_tokens", "output_tokens", "total_tokens", "cache_read_rate", "cost"];
    assert_eq!(columns.map(|name| rows[0][name].as_str()), ["120", "9880", "300", "10300", "0.2", "0.004616"]);
    let download = server.get(&format!("/api/v1/export/spend.csv?{OCTOBER_QUERY}&tz=Europe/Berlin"));
    assert_eq!(
        download.header("content-disposition"),
        "attachment; filename=\"spend_2026-10-01_to_2026-10-31_Europe-Berlin.csv\""
    );
}

#[test]
fn unpriced_requests_have_null_cost_and_failed_requests_zero() {
    let server = TestServer::start();
    let failure = json!({"model": "also-unknown", "usage": null, "status": 429});
    server.send_events(&[
        build_event("priced", json!({})),
        build_event("unknown", json!({"model": "unknown"})),
        build_event("failed", failure),
    ]);
    let spend = server.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}"));
    let find_row =
        |model: &str| spend["data"].as_array().unwrap().iter().find(|row| row["model"] == model).unwrap().clone();
    assert_eq!([&find_row("unknown")["cost"], &find_row("unknown")["unpriced_requests"]], [&Value::Null, &json!(1)]);
    assert_eq!(
        [&find_row("also-unknown")["cost"], &find_row("also-unknown")["unpriced_requests"]],
        [&json!("0"), &json!(0)]
    );
    assert_eq!([&spend["totals"][1]["cost"], &spend["totals"][1]["requests"]], [&Value::Null, &json!(2)]);
    let rows = server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}&unpriced=true"));
    assert_eq!((rows.len(), rows[0]["cost"].as_str()), (1, ""));
}

#[test]
fn each_filter_selects_the_same_requests_in_spend_list_and_export() {
    let special_text = "o'brien \\ ? {p0:String}\t\n%_ বাংলা";
    let matching_fields = json!({
        "account": special_text, "provider": special_text, "key_id": special_text, "user": special_text,
        "session": special_text, "estimated": true,
        "tags": {"team": "a=b", "url:path": "x"}, "timestamp": "2026-10-05T18:15:00Z",
    });
    let adjacent_fields =
        json!({"account": special_text, "timestamp": matching_fields["timestamp"], "tags": {"team": ""}});
    let server = TestServer::start();
    server.send_events(&[
        build_event("marked", matching_fields),
        build_event("plain", json!({"timestamp": "2026-10-05T18:14:59.999Z", "tags": {"team": "c"}})),
    ]);
    let special_text: String = url::form_urlencoded::byte_serialize(special_text.as_bytes()).collect();
    let mut filters = ["account", "provider", "key_id", "user", "session"]
        .map(|name| format!("{OCTOBER_QUERY}&{name}={special_text}"))
        .to_vec();
    let others = [
        "estimated=true",
        "tag=team%3Da%3Db",
        "tag=url:path:x",
        "tag=url:path&tag=team",
        &format!("user=nobody&user={special_text}"),
    ];
    filters.extend(others.map(|filter| format!("{OCTOBER_QUERY}&{filter}")));
    filters.push("from=2026-10-06&to=2026-10-07&tz=Asia/Kathmandu".into());
    filters.push("from=2026-10-05T18:14:59.9991Z&to=2026-10-05T20:15:00.001%2B02:00".into());
    for is_rolled_up in [false, true] {
        for filter in &filters {
            assert_eq!(server.get_total(filter), (1, REFERENCE_COST), "{filter}, rolled up: {is_rolled_up}");
            assert_eq!(list_all_requests(&server, filter, || ())[0]["request_id"], "marked", "{filter}");
            assert_eq!(server.get_csv(&format!("/api/v1/export/requests.csv?{filter}")).len(), 1, "{filter}");
        }
        server.env.run_command(&["settle"]);
    }
    let by_tag = server.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}&group_by=tag"));
    assert_eq!((by_tag["data"].as_array().unwrap().len(), &by_tag["totals"][0]["requests"]), (3, &json!(2)));
    let by_team = server.get_csv(&format!("/api/v1/export/spend.csv?{OCTOBER_QUERY}&group_by=tag:team"));
    assert_eq!(by_team.iter().map(|row| row["tag:team"].as_str()).collect::<Vec<_>>(), ["a=b", "c"]);

    server.send_events(&[build_event("neighbour", adjacent_fields), build_event("untagged", json!({}))]);
    for filter in [format!("user={special_text}"), format!("session={special_text}"), "tag=team%3D".into()] {
        assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&{filter}")), (1, REFERENCE_COST), "{filter}");
    }
}

#[test]
fn cursor_pagination_returns_each_request_once_in_order_during_inserts() {
    let server = TestServer::start();
    let build_indexed_event = |index: u64| {
        let timestamp = 1_790_900_000 + (index / 3).pow(3) % 2_000_000;
        build_event(
            &format!("r{index}"),
            json!({"timestamp": timestamp, "account": format!("a{}", index % 5), "usage": build_chat_usage(index * 7919 % 101, 0, 1)}),
        )
    };
    server.send_events(&(0..400).map(build_indexed_event).collect::<Vec<_>>());
    server.env.run_command(&["settle"]);
    for (sort, field) in [("newest", "timestamp"), ("cost", "cost")] {
        let mut late_count = 0;
        let rows = list_all_requests(&server, &format!("{OCTOBER_QUERY}&sort={sort}&limit=37"), || {
            late_count += 1;
            server.send_events(&[build_event(
                &format!("late-{sort}-{late_count}"),
                json!({"timestamp": "2026-10-31T00:00:00Z"}),
            )]);
        });
        let ids: Vec<&str> =
            rows.iter().map(|row| row["request_id"].as_str().unwrap()).filter(|id| id.starts_with('r')).collect();
        assert_eq!((ids.len(), ids.iter().collect::<BTreeSet<_>>().len()), (400, 400), "{sort}");
        match field {
            "cost" => assert!(rows.is_sorted_by(|a, b| parse_amount(&a[field]) >= parse_amount(&b[field]))),
            _ => assert!(rows.is_sorted_by(|a, b| a[field].as_str() >= b[field].as_str())),
        }
    }
}

#[test]
fn request_lookup_by_ambiguous_id_requires_an_account() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("a/b c", json!({"timestamp": "2021-01-01T00:00:00Z"})),
        build_event("a/b c", json!({"account": "pro-customer"})),
    ]);
    assert_eq!(server.get("/api/v1/requests/a%2Fb%20c").status, 409);
    assert_eq!(server.get_json("/api/v1/requests/a%2Fb%20c?account=acme")["timestamp"], "2021-01-01T00:00:00.000Z");
    let discounted = &server.get_json("/api/v1/requests/a%2Fb%20c?account=pro-customer")["lines"][0];
    assert_eq!(
        [&discounted["list_cost"], &discounted["discount"], &discounted["cost"]],
        ["0.004616", "0.0004616", "0.0041544"]
    );
    assert_eq!(server.get("/api/v1/requests/other").status, 404);
}

#[test]
fn invalid_query_parameter_is_named_in_the_error() {
    let server = TestServer::start();
    for (path, status, expected_fragment) in [
        ("spend?acount=acme", 400, "`acount`; expected one of account, estimated, from, group_by,"),
        ("spend?group_by=colour", 400, "group_by"),
        ("spend?interval=year", 400, "interval"),
        ("spend?estimated=yes", 400, "estimated"),
        ("spend?from=2020-01-01&to=2026-01-01&interval=hour", 422, "interval"),
        ("requests?limit=1001", 400, "limit"),
        ("requests?cursor=00", 400, "cursor"),
        ("export/requests.csv?tz=Nowhere", 400, "tz"),
        ("nothing", 404, "openapi.json"),
    ] {
        let response = server.get(&format!("/api/v1/{path}"));
        assert_eq!(response.status, status, "{path}");
        assert!(
            response.parse_json()["error"]["message"].as_str().unwrap().contains(expected_fragment),
            "{path}: {}",
            response.text
        );
    }
}

#[test]
fn concurrent_posts_are_each_visible_once_acknowledged() {
    let server = TestServer::start();
    std::thread::scope(|scope| {
        for client_index in 0..16 {
            let server = &server;
            scope.spawn(move || {
                let account = format!("a{client_index}");
                for request_number in 1..=3_u64 {
                    server.send_events(&[build_event(&format!("r{request_number}"), json!({"account": account}))]);
                    assert_eq!(
                        server.get_total(&format!("{OCTOBER_QUERY}&account={account}")),
                        (request_number, REFERENCE_COST * Decimal::from(request_number))
                    );
                }
            });
        }
    });
    let metrics = server.get("/metrics").expect_success().text;
    let parse_metric =
        |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse::<u64>().unwrap();
    assert_eq!(parse_metric("meterbook_events_accepted_total"), 48);
    assert!(parse_metric("meterbook_insert_seconds_count") < 48, "no two HTTP requests shared an insert");
}
