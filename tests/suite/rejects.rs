//! Rejected input: validation, the stored reject, replay and dismissal.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::{ADMIN_KEY, OCTOBER_QUERY, REFERENCE_COST, TestServer, build_event, encode_json_lines};

#[test]
fn invalid_event_does_not_block_its_batch_and_is_stored_once_without_prompt_text() {
    let server = TestServer::start();
    let event_with_messages = build_event(
        "chatty",
        json!({"timestamp": "2026-10-05 09:30", "usage": null, "messages": ["PRIVATE"], "response": {
            "choices": [{"message": {"content": "PRIVATE"}}], "usage": {"prompt_tokens": 1, "completion_tokens": 1},
        }}),
    );
    let mut body = encode_json_lines(&[build_event("first", json!({})), event_with_messages]).into_bytes();
    body.extend(b"PRIVATE \xff\xfe\n");
    body.extend(format!("{}1{}\n", "{\"a\":".repeat(100), "}".repeat(100)).bytes());
    body.extend(
        encode_json_lines(&[
            build_event("huge", json!({"padding": "x".repeat(8 << 20)})),
            build_event("last", json!({})),
        ])
        .bytes(),
    );
    for _ in 0..2 {
        let receipt = server.send_request("POST", "/api/v1/events", &body).expect_success().parse_json();
        let indexes: Vec<_> =
            receipt["rejected"].as_array().unwrap().iter().map(|reject| reject["index"].clone()).collect();
        assert_eq!((&receipt["accepted"], indexes), (&json!(2), vec![json!(1), json!(2), json!(3), json!(4)]));
    }
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));
    let rejects = server.get("/api/v1/rejects").expect_success();
    assert_eq!(rejects.parse_json()["data"].as_array().unwrap().len(), 4);
    assert!(
        rejects.text.contains("chatty") && !rejects.text.contains("PRIVATE") && !server.read_log().contains("PRIVATE"),
        "{rejects:?}"
    );
    assert!(server.get("/metrics").text.contains("meterbook_events_rejected_total{code=\"event_too_large\"} 2"));

    let all_rejected = server.send_request("POST", "/api/v1/events", "not json");
    assert_eq!((all_rejected.status, &all_rejected.parse_json()["accepted"]), (422, &json!(0)));
}

#[test]
fn replay_accepts_now_valid_rejects_and_dismiss_resolves_the_rest() {
    let server = TestServer::start();
    let body = encode_json_lines(&[
        build_event("orphan", json!({"account": null})),
        build_event("empty", json!({"usage": null})),
    ]) + "garbage";
    server.send_request("POST", "/api/v1/events", &body);
    assert!(server.env.run_command(&["rejects", "list"]).contains("missing_usage"));
    assert_eq!(
        server.env.run_command(&["rejects", "replay", "--account", "acme"]),
        "1 accepted, 1 still rejected, 1 with nothing kept to replay\n"
    );
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
    assert_eq!(server.env.run_command(&["rejects", "list", "--json"]).lines().count(), 2);

    assert_eq!(server.send_request("POST", "/api/v1/rejects/dismiss", "").status, 400);
    assert_eq!(
        server.send_request("POST", "/api/v1/rejects/dismiss?origin=http", "").expect_success().parse_json()["dismissed"],
        2
    );
    assert_eq!(server.get_json("/api/v1/rejects")["counts"], json!({}));
}

#[test]
fn batch_spanning_three_years_of_days_is_accepted() {
    let server = TestServer::start();
    let days: Vec<_> = (0..1096)
        .map(|day| build_event(&format!("r{day}"), json!({"timestamp": 1_672_531_200 + day * 86_400})))
        .collect();
    server.send_events(&days);
    assert_eq!(server.get_total("from=2023-01-01&to=2026-01-01").0, 1096);
}

#[test]
fn oversized_body_is_refused_with_its_limit_before_being_fully_read() {
    let server = TestServer::start();
    let mut connection = std::net::TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    let head = "POST /api/v1/events HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: 99999999999\r\nAuthorization: Bearer";
    write!(connection, "{head} {}\r\n\r\n", ADMIN_KEY).unwrap();
    let mut raw_response = String::new();
    connection.read_to_string(&mut raw_response).unwrap();
    assert!(raw_response.starts_with("HTTP/1.1 413") && raw_response.contains("64 MiB"), "{raw_response}");

    let post_gzip = |body: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(body).unwrap();
        server.with_header("content-encoding", "gzip").send_request("POST", "/api/v1/events", encoder.finish().unwrap())
    };
    assert_eq!(post_gzip(&vec![b' '; 65 << 20]).parse_json()["error"]["code"], "body_too_large");
    assert_eq!(post_gzip(&b"1\n".repeat(500_001)).parse_json()["error"]["code"], "too_many_events");
    let array = format!("[{}1]", "1,".repeat(600_000));
    assert_eq!(post_gzip(array.as_bytes()).parse_json()["error"]["code"], "too_many_events");
    assert_eq!(post_gzip(encode_json_lines(&[build_event("r", json!({}))]).as_bytes()).parse_json()["accepted"], 1);
}

#[test]
fn trace_export_with_too_many_spans_is_refused_before_decoding() {
    let server = TestServer::start();
    let empty_groups =
        [("application/x-protobuf", b"\x0a\x00".repeat(1_000_001)), ("application/json", b"{}".repeat(1_000_001))];
    for (media_type, body) in empty_groups {
        let response = server.with_header("content-type", media_type).send_request("POST", "/v1/traces", body);
        assert!(response.status == 400 && response.text.contains("limited to 1000000 spans"), "{response:?}");
    }
}

#[test]
fn replay_of_rejected_csv_row_keeps_its_invalid_cell() {
    let server = TestServer::start();
    server.send_events(&[build_event("kept", json!({}))]);
    let (file, usage) = (server.env.resolve_path("rows.csv"), r#""{""prompt_tokens"":5,""completion_tokens"":1}""#);
    let rows = [
        "request_id,timestamp,account,model,usage,revision,void,status,input_tokens,output_tokens".to_owned(),
        format!("a,2026-10-05T09:30:00Z,acme,example-flat,{usage},,perhaps,,,"),
        "b,2026-10-05T09:30:00Z,acme,example-flat,,,,500,many,1".to_owned(),
        "kept,2026-10-05T09:30:00Z,acme,example-flat,,second,true,,,".to_owned(),
    ];
    std::fs::write(&file, rows.join("\n")).unwrap();
    server.env.run_failing_command(&["import", file.to_str().unwrap()]);
    let replayed = server.env.run_command(&["rejects", "replay"]);
    assert_eq!(replayed, "0 accepted, 3 still rejected, 0 with nothing kept to replay\n");
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn ttl_deletes_only_unreplayable_rejects_and_expired_sessions() {
    let server = TestServer::start();
    let reader = server.with_new_key("read", None);
    server.env.execute_sql(
        "INSERT INTO rejects (origin, received_at, resolved, event) SELECT origin, now() - INTERVAL 100 DAY, resolved, event \
         FROM values('origin String, resolved UInt8, event String', \
         ('waiting', 0, '{}'), ('late', 0, '{}'), ('resolved', 1, '{}'), ('garbage', 0, ''))",
    );
    server.env.execute_sql(
        "INSERT INTO keys (hash, kind, expires_ms) VALUES ('old', 'session', 1700000000000), ('live', 'link', 4000000000000)",
    );
    assert_eq!(
        server.send_request("POST", "/api/v1/rejects/dismiss?origin=late", "").expect_success().parse_json()["dismissed"],
        1
    );
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    server.env.execute_sql("OPTIMIZE TABLE keys FINAL");
    for (query, expected) in [
        ("arraySort(groupArray((origin, resolved))) FROM rejects", "[('late', 1), ('waiting', 0)]"),
        ("groupArray(hash) FROM keys WHERE hash IN ('old', 'live')", "['live']"),
    ] {
        server.env.execute_sql(&format!("SELECT throwIf((SELECT {query}) != {expected})"));
    }
    reader.get("/api/v1/rejects").expect_success();
}

fn count_unresolved(server: &TestServer) -> usize {
    server.get_json("/api/v1/rejects")["data"].as_array().unwrap().len()
}

#[test]
fn undo_dismissal_restores_its_rejects_for_replay() {
    let server = TestServer::start();
    server.post("/api/v1/events", &build_event("posted", json!({"account": null})));
    std::fs::write(
        server.env.resolve_path("usage.jsonl"),
        encode_json_lines(&[build_event("imported", json!({"account": null}))]),
    )
    .unwrap();
    server.env.run_failing_command(&["import", "usage.jsonl"]);
    server.post("/api/v1/events", &build_event("unrelated", json!({"usage": null})));
    server.env.run_command(&["rejects", "dismiss", "--code=missing_usage"]);

    let dismissed =
        server.send_request("POST", "/api/v1/rejects/dismiss?code=missing_field", "").expect_success().parse_json();
    assert_eq!((&dismissed["dismissed"], count_unresolved(&server)), (&json!(2), 0));
    let undo_route = format!("/api/v1/rejects/dismissals/{}/undo", dismissed["dismissal_id"].as_str().unwrap());
    assert_eq!(server.send_request("POST", &undo_route, "").expect_success().parse_json()["restored"], 2);
    assert_eq!((server.send_request("POST", &undo_route, "").status, count_unresolved(&server)), (404, 2));

    assert_eq!(server.env.run_command(&["rejects", "dismiss", "--code=missing_field"]), "2 dismissed\n");
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    let dismissals = server.get_json("/api/v1/rejects/dismissals");
    let id = dismissals["data"][0]["id"].as_str().unwrap();
    assert!(server.env.run_command(&["rejects", "dismissals"]).contains(id));
    assert_eq!(server.env.run_command(&["rejects", "undo", id]), "2 restored\n");
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    assert!(server.env.run_command(&["rejects", "replay", "--account=acme"]).starts_with("2 accepted"));
    assert_eq!((server.get_total(OCTOBER_QUERY).0, count_unresolved(&server)), (2, 0));
}

#[test]
fn dismissed_reject_is_listed_again_after_a_new_post_but_not_a_repeated_import() {
    let server = TestServer::start();
    std::fs::write(
        server.env.resolve_path("usage.jsonl"),
        encode_json_lines(&[build_event("imported", json!({"usage": null}))]),
    )
    .unwrap();
    let send_both = || {
        assert_eq!(server.post("/api/v1/events", &build_event("posted", json!({"usage": null}))).status, 422);
        server.env.run_failing_command(&["import", "usage.jsonl"]);
    };
    send_both();
    assert_eq!(server.env.run_command(&["rejects", "dismiss", "--code=missing_usage"]), "2 dismissed\n");
    send_both();
    let rejects = server.get_json("/api/v1/rejects");
    assert_eq!((&rejects["data"][0]["origin"], count_unresolved(&server)), (&json!("http"), 1));
}

#[test]
fn undone_reject_older_than_retention_does_not_expire() {
    let server = TestServer::start();
    server
        .env
        .execute_sql("INSERT INTO rejects (origin, received_at, event) VALUES ('old', now() - INTERVAL 100 DAY, '{}')");
    let dismissed = server.send_request("POST", "/api/v1/rejects/dismiss?origin=old", "").expect_success().parse_json();
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    server.env.run_command(&["rejects", "undo", dismissed["dismissal_id"].as_str().unwrap()]);
    server.env.execute_sql("OPTIMIZE TABLE rejects FINAL");
    assert_eq!(count_unresolved(&server), 1);
}
