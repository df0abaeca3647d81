//! The Kafka worker: ingestion, invalid messages, outages, retention and shutdown.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use meterbook_query::list_progress;
use rust_decimal::Decimal;
use serde_json::{Value, json};

use crate::support::kafka::{
    ClickHouseProxy, InsertPhase, TestBroker, TestTopic, count_rejects, read_metric, start_worker, wait_until_unready,
};
use crate::support::{OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_chat_usage, build_event, wait_until};

fn build_events(ids: Range<u64>) -> impl Iterator<Item = Value> {
    ids.map(|id| build_event(&format!("r{id}"), json!({})))
}

#[track_caller]
fn assert_stored(server: &TestServer, request_count: u64) {
    assert_eq!(server.get_total(OCTOBER_QUERY), (request_count, REFERENCE_COST * Decimal::from(request_count)));
}

#[test]
fn reference_events_from_kafka_have_exact_costs_in_page_api_and_csv() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(2);
    // The messages precede the consumer group, which must start from the earliest offset.
    topic.send_all([
        build_event("euros", json!({"model": "glm-5.2", "usage": build_chat_usage(9_372, 9_344, 0)})),
        build_event("dollars", json!({})),
    ]);
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    topic.wait_until_committed();

    let csv = server.get_csv(&format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}"));
    assert_eq!(csv.len(), 2);
    for (id, currency, cost) in [("euros", "EUR", "0.0026004"), ("dollars", "USD", "0.004616")] {
        let request = server.get_json(&format!("/api/v1/requests/{id}"));
        assert_eq!((&request["currency"], &request["cost"]), (&json!(currency), &json!(cost)));
        let row = csv.iter().find(|row| row["request_id"] == id).unwrap();
        assert_eq!((&*row["currency"], &*row["cost"]), (currency, cost));
    }
    let page = scraper::Html::parse_document(&server.get(&format!("/usage?{OCTOBER_QUERY}")).expect_success().text);
    let text: String = page.root_element().text().collect();
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    for expected_text in ["28 · 9,344 cached · 0", "€0.0026004", "120 · 9,880 cached · 300", "$0.004616"] {
        assert!(text.contains(expected_text), "{expected_text} is not in: {text}");
    }
}

#[test]
fn first_event_after_idle_period_uses_the_reloaded_catalog() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(1);
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    server.env.write_catalog("[[models]]\nid = 'example-flat'\ninput = 1\noutput = 0\n");
    wait_until("the new prices", || server.read_log().contains("catalog is in force"));
    topic.send_all(build_events(0..1));
    topic.wait_until_committed();
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, Decimal::new(1, 2)));
}

#[test]
fn restored_store_consumes_messages_committed_after_the_backup() {
    let (broker, env, restored) = (TestBroker::shared(), Arc::new(TestEnv::embedded()), Arc::new(TestEnv::embedded()));
    let (topic, backup) = (broker.create_topic(2), restored.resolve_path("backup.tar").display().to_string());
    for ids in [0..3, 3..7] {
        let server = start_worker(&env, "serve", &topic, &[]);
        topic.send_all(build_events(ids.clone()));
        topic.wait_until_committed();
        assert_eq!(
            read_metric(&server, "meterbook_events_accepted_total"),
            ids.clone().count() as f64,
            "committed messages were consumed again"
        );
        if ids.start == 0 {
            env.run_command(&["backup", &backup]);
        }
        assert!(server.stop("TERM").success());
    }

    restored.run_command(&["restore", &backup]);
    let server = start_worker(&restored, "serve", &topic, &[]);
    assert!(server.read_log().contains("into another store"));
    topic.send_all(build_events(7..9));
    topic.wait_until_committed();
    assert_stored(&server, 9);
}

#[test]
fn store_rolled_back_to_a_snapshot_resumes_from_its_checkpoint() {
    let (broker, env, snapshot) = (TestBroker::shared(), Arc::new(TestEnv::embedded()), Arc::new(TestEnv::embedded()));
    let topic = broker.create_topic(2);
    for ids in [0..3, 3..7] {
        let server = start_worker(&env, "serve", &topic, &[]);
        topic.send_all(build_events(ids.clone()));
        topic.wait_until_committed();
        assert!(server.stop("TERM").success());
        if ids.start == 0 {
            assert!(
                Command::new("cp")
                    .arg("-a")
                    .args([env.resolve_path("data"), snapshot.resolve_path("data")])
                    .status()
                    .unwrap()
                    .success()
            );
        }
    }

    let server = start_worker(&snapshot, "serve", &topic, &[]);
    wait_until("the events since the snapshot", || read_metric(&server, "meterbook_events_accepted_total") >= 4.0);
    assert_stored(&server, 7);
    assert_eq!(
        read_metric(&server, "meterbook_events_accepted_total"),
        4.0,
        "events in the snapshot were consumed again"
    );
}

#[test]
fn invalid_messages_neither_stall_the_partition_nor_fail_their_batch() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(1);
    let oversized = build_event("enormous", json!({"padding": "x".repeat(9 << 20)})).to_string();
    let deeply_nested = format!(r#"{{"request_id":"deep","usage":{}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let invalid_messages = [
        None,
        Some(&b""[..]),
        Some(b"\xff\xfe\x00"),
        Some(b"[1"),
        Some(deeply_nested.as_bytes()),
        Some(oversized.as_bytes()),
    ];
    for (message, valid_event) in invalid_messages.iter().zip(build_events(0..6)) {
        topic.send_message(*message);
        topic.send_all([valid_event]);
    }
    // One batch spanning three years, with more days than ClickHouse accepts in one insert by default.
    let day_count = 3 * 36;
    topic.send_all(
        (0..day_count)
            .map(|day| build_event(&format!("d{day}"), json!({"timestamp": 1_640_995_200 + day * 10 * 86_400}))),
    );

    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    topic.wait_until_committed();
    assert_stored(&server, 6);
    assert_eq!(
        server.get_total("from=2022-01-01&to=2025-01-01"),
        (day_count, REFERENCE_COST * Decimal::from(day_count))
    );
    assert_eq!(count_rejects(&server), 6);
    let rejects = server.get_json("/api/v1/rejects");
    let origin = format!("kafka:{}/0/10", topic.name);
    let reject = rejects["data"].as_array().unwrap().iter().find(|reject| reject["origin"] == origin).unwrap();
    assert!(reject["message"].as_str().unwrap().contains("8 MiB"), "{reject}");
}

#[test]
fn worker_keeps_its_partitions_during_an_outage_longer_than_the_poll_interval() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::embedded()));
    let (topic, server, proxy) =
        (broker.create_topic(4), TestServer::start_with(Arc::clone(&env), &[]), ClickHouseProxy::new(&env));
    let poll_interval = format!("max.poll.interval.ms={}", topic.session_timeout_ms);
    let worker = start_worker(&env, "ingest", &topic, &["--clickhouse-url", &proxy.listen(0), "-X", &poll_interval]);
    topic.send_all(build_events(0..10));
    topic.wait_until_committed();

    proxy.set_disconnected(true);
    topic.send_all(build_events(10..20));
    wait_until("a write to fail", || read_metric(&worker, "meterbook_kafka_write_retries_total") > 0.0);
    // Long tags fill a batch with few events.
    let tags: serde_json::Map<_, _> = (0..32).map(|index| (format!("{index:x<256}"), json!("x".repeat(256)))).collect();
    let large_event = build_event("r0", json!({"tags": tags})).to_string();
    let mut resend_count = 0;
    wait_until("the worker to pause", || {
        topic.send_all(std::iter::repeat_n(&large_event, 250));
        resend_count += 250;
        read_metric(&worker, "meterbook_kafka_paused") == 1.0
    });
    let paused_at = Instant::now();
    topic.send_all(build_events(20..30));
    wait_until_unready(&worker, "ClickHouse");
    wait_until("the lag to show", || read_metric(&worker, "meterbook_kafka_lag") == (20 + resend_count) as f64);
    wait_until("the poll interval to pass", || {
        paused_at.elapsed() > Duration::from_millis(topic.session_timeout_ms + 2_000)
    });
    assert_eq!(topic.sum_committed_offsets().unwrap(), 10);

    proxy.set_disconnected(false);
    topic.wait_until_committed();
    assert_stored(&server, 30);
    assert_eq!(count_rejects(&server), 0);
    assert!(!worker.read_log().contains("max.poll.interval"));
    wait_until("the worker to be ready", || worker.get("/readyz").status == 200);
}

#[test]
fn sigterm_completes_the_in_flight_insert_and_commits_its_offsets() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::embedded()));
    let (topic, server, proxy) =
        (broker.create_topic(1), TestServer::start_with(Arc::clone(&env), &[]), ClickHouseProxy::new(&env));
    let worker = start_worker(&env, "ingest", &topic, &["--clickhouse-url", &proxy.listen(0)]);
    assert_eq!(worker.create_anonymous_client().get("/metrics").status, 401);
    assert_eq!(worker.get("/api/v1/spend").status, 404);

    let breakpoint = proxy.set_breakpoint(InsertPhase::Sending);
    topic.send_all(build_events(0..1));
    let insert = breakpoint.wait_for_insert();
    assert_eq!(topic.sum_committed_offsets().unwrap(), 0);
    worker.send_signal("TERM");
    wait_until("the worker to be stopping", || worker.read_log().contains("stopping"));
    insert.resume();
    // Signal 0 has no effect, so this only waits for the exit.
    assert!(worker.stop("0").success());
    assert_eq!(topic.sum_committed_offsets().unwrap(), 1);
    assert_stored(&server, 1);
}

#[test]
fn offsets_deleted_by_retention_are_reported_and_consumption_continues() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::new()));
    let topic = broker.create_topic(1);
    topic.send_all(build_events(0..3));
    let server = start_worker(&env, "serve", &topic, &[]);
    topic.wait_until_committed();
    assert!(server.stop("TERM").success());

    topic.send_all(build_events(3..10));
    broker.expire_messages(&topic);
    topic.send_all(build_events(10..12));
    let lost_count = topic.fetch_watermarks(0).0 - 3;
    assert!(lost_count >= 7);
    let server = start_worker(&env, "serve", &topic, &[]);
    topic.wait_until_committed();
    assert_stored(&server, 5);
    assert!(server.read_log().contains(&format!("deleted {lost_count} offsets of {} partition 0", topic.name)));
    assert_eq!(read_metric(&server, "meterbook_kafka_lost_offsets_total"), lost_count as f64);
}

#[test]
fn offsets_deleted_since_a_backup_are_reported_after_restore() {
    let (broker, env, restored) = (TestBroker::shared(), Arc::new(TestEnv::embedded()), Arc::new(TestEnv::embedded()));
    let topic = broker.create_topic(1);
    topic.send_all(build_events(0..3));
    let server = start_worker(&env, "serve", &topic, &[]);
    topic.wait_until_committed();
    assert!(server.stop("TERM").success());
    env.run_command(&["backup", restored.resolve_path("backup.tar").to_str().unwrap()]);
    topic.send_all(build_events(3..10));
    broker.expire_messages(&topic);

    restored.run_command(&["restore", "backup.tar"]);
    let server = start_worker(&restored, "serve", &topic, &[]);
    topic.wait_until_committed();
    assert_eq!(read_metric(&server, "meterbook_kafka_lost_offsets_total"), (topic.fetch_watermarks(0).0 - 3) as f64);
}

#[test]
fn offsets_deleted_ahead_of_a_running_worker_are_reported() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(1);
    // The session outlasts SIGSTOP, so that a fetch, not a rebalance, detects the deleted offsets.
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &["-X", "session.timeout.ms=12000"]);
    topic.send_all(build_events(0..1));
    topic.wait_until_committed();
    server.send_signal("STOP");
    // The first message may be returned by a fetch that is already pending.
    topic.send_all(build_events(1..2));
    topic.send_all(build_events(2..5));
    broker.expire_messages(&topic);
    server.send_signal("CONT");
    topic.send_all(build_events(5..6));
    topic.wait_until_committed();
    let (stored, lost_count) =
        (server.get_total(OCTOBER_QUERY).0, read_metric(&server, "meterbook_kafka_lost_offsets_total"));
    assert!(lost_count > 0.0 && stored as f64 + lost_count >= 6.0, "{stored} stored, {lost_count} lost");
    server.get("/api/v1/requests/r5").expect_success();
}

#[test]
fn progress_reports_zero_lag_after_transaction_markers() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::new()));
    let topic = broker.create_topic(1);
    let committed_event = build_event("kept", json!({}));
    if broker.is_mock() {
        // The mock writes transaction markers without a checksum, so they are read as corrupt.
        topic.send_all([committed_event]);
    } else {
        topic.send_in_transaction(&build_event("aborted", json!({})).to_string(), false);
        topic.send_in_transaction(&committed_event.to_string(), true);
    }
    let sent_ms = jiff::Timestamp::now().as_millisecond();
    let server = start_worker(&env, "serve", &topic, &[]);
    topic.wait_until_committed();
    assert_stored(&server, 1);

    let (runtime, store) = (tokio::runtime::Runtime::new().unwrap(), env.connect_store());
    wait_until("zero lag to be saved in the store", || {
        let progress = runtime.block_on(list_progress(&store)).unwrap();
        matches!(&progress[..], [only] if only.lag == 0 && only.consumed_until_ms >= sent_ms)
    });
}

#[test]
fn corrupt_batch_is_never_skipped() {
    // Apache Kafka would refuse the batch.
    let broker = TestBroker::mock();
    let topic = broker.create_topic(1);
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    topic.send_all(build_events(0..2));
    send_with_wrong_checksum(&topic);
    topic.send_all(build_events(2..4));
    wait_until_unready(&server, "damaged");
    wait_until("a second attempt", || read_metric(&server, "meterbook_kafka_interruptions_total") >= 2.0);
    assert_eq!(topic.sum_committed_offsets().unwrap(), 2);
    assert_stored(&server, 2);
}

/// Sends a version 3 Produce request with a one-record batch whose CRC is zero.
fn send_with_wrong_checksum(topic: &TestTopic) {
    let prefix_length = |bytes: &[u8]| [&(bytes.len() as i32).to_be_bytes(), bytes].concat();
    let (one, none) = (1_i32.to_be_bytes(), [0xff; 2]);
    let record = [16, 0, 0, 0, 1, 4, b'{', b'}', 0];
    // Leader epoch, format 2, then zeros up to the timestamps' end, and no producer id.
    let batch = [&[0, 0, 0, 0, 2][..], &[0; 26], &[0xff; 14], &one, &record].concat();
    let records = [&[0; 8][..], &prefix_length(&batch)].concat();
    let header = [&[0, 0, 0, 3][..], &one, &none].concat();
    let (acks, timeout_ms, name) = ([0, 1], 1_000_i32.to_be_bytes(), &prefix_length(topic.name.as_bytes())[2..]);
    let request =
        [&header[..], &none, &acks, &timeout_ms, &one, name, &one, &[0; 4], &prefix_length(&records)].concat();
    let mut broker = TcpStream::connect(&topic.address).unwrap();
    broker.write_all(&prefix_length(&request)).unwrap();
    broker.read_exact(&mut [0; 4]).unwrap();
}

#[test]
fn kafka_property_that_could_lose_events_is_refused_at_startup() {
    let broker = TestBroker::mock();
    let arguments = ["ingest", "--kafka-brokers", &broker.address, "--listen", "127.0.0.1:0"];
    let message = TestEnv::new().run_failing_command(&[&arguments[..], &["-X", "auto.offset.reset=latest"]].concat());
    assert!(message.contains("auto.offset.reset cannot be set"), "{message}");
}
