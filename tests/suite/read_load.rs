//! Read and export load from one client, against an engine with 2 GiB of memory.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use meterbook_storage::Workload;
use serde_json::json;

use crate::support::{HttpClient, OCTOBER_QUERY, TestEnv, TestServer, build_event, poll_until, wait_until};

const SPEND_BY_USER: &str = "/api/v1/spend?month=2026-10&group_by=user";
const REQUESTS_CSV: &str = "/api/v1/export/requests.csv?month=2026-10";
const MAX_RSS_MIB: u64 = 512;

struct Fixture {
    server: TestServer,
    engine_pid: serde_json::Value,
    /// The read key of `acme`, which owns the generated rows.
    customer_key: String,
}

impl Fixture {
    fn start(row_count: u32, user_count: u32) -> Self {
        let server =
            TestServer::start_with(Arc::new(TestEnv::embedded()), &["--engine-memory-mib", "2048"]).with_memory_cap();
        server.send_events(&[
            build_event("template", json!({"user": "user-0"})),
            build_event("other", json!({"account": "other"})),
        ]);
        server.env.execute_sql(&format!(
            "INSERT INTO requests SELECT requests.* REPLACE (concat('request-', toString(number)) AS request_id, \
             concat('user-', toString(number % {user_count})) AS user) \
             FROM numbers(1, {row_count} - 1) AS series CROSS JOIN requests WHERE requests.request_id = 'template'"
        ));
        server
            .post("/api/v1/credits", &json!({"id": "top-up", "account": "other", "amount": "100", "currency": "USD"}))
            .expect_success();
        let created =
            server.post("/api/v1/keys", &json!({"role": "read", "account": "acme"})).expect_success().parse_json();
        let engine_pid = server.env.read_engine_record().unwrap()["pid"].clone();
        Self { customer_key: created["key"].as_str().unwrap().into(), engine_pid, server }
    }

    /// Sends a GET with the customer's key, and reads nothing.
    fn open_request(&self, path: &str) -> TcpStream {
        let mut connection = TcpStream::connect(self.server.url.trim_start_matches("http://")).unwrap();
        let key = &self.customer_key;
        write!(
            connection,
            "GET {path} HTTP/1.1\r\nHost: test\r\nAuthorization: Bearer {key}\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
        connection.set_nonblocking(true).unwrap();
        connection
    }

    /// Posts an event, takes a hold, and reads JSON and a page with keys of the account `other`.
    fn assert_other_account_is_served(&self, ingester: &HttpClient, reader: &HttpClient, request_id: &str) {
        let hold = json!({"request_id": request_id, "account": "other", "model": "example-flat", "input_tokens": 10, "max_tokens": 10});
        ingester.post("/api/v1/holds", &hold).expect_success();
        ingester.send_events(&[build_event(request_id, json!({"account": "other"}))]);
        assert!(reader.get_total(OCTOBER_QUERY).0 > 1);
        reader.get(&format!("/usage?{OCTOBER_QUERY}")).expect_success();
    }

    fn create_other_clients(&self) -> (HttpClient, HttpClient) {
        (self.server.with_new_key("ingest", Some("other")), self.server.with_new_key("read", Some("other")))
    }

    fn assert_memory_was_bounded(&self) {
        assert_eq!(self.server.env.read_engine_record().unwrap()["pid"], self.engine_pid, "the engine restarted");
        self.server.assert_peak_rss_below(MAX_RSS_MIB);
    }
}

/// The status of the response, if it has begun. Consumes nothing.
fn peek_status(connection: &TcpStream) -> Option<u16> {
    let mut status_line = [0; 12];
    connection.peek(&mut status_line).ok().filter(|length| *length == status_line.len())?;
    std::str::from_utf8(&status_line[9..]).ok()?.parse().ok()
}

fn count_status(connections: &[TcpStream], status: u16) -> usize {
    connections.iter().filter(|connection| peek_status(connection) == Some(status)).count()
}

fn read_response(mut connection: &TcpStream) -> String {
    connection.set_nonblocking(false).unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    let mut response = String::new();
    connection.read_to_string(&mut response).unwrap();
    response
}

fn run_read_load(row_count: u32, user_count: u32, requests_per_client: usize) {
    let fixture = Fixture::start(row_count, user_count);
    let (ingester, reader) = fixture.create_other_clients();
    let customer = fixture.server.with_key(&fixture.customer_key);
    let run_client = || {
        let is_served = |_: &usize| {
            let response = customer.get(SPEND_BY_USER);
            match response.status {
                200 => assert!(response.text.contains(&format!("\"requests\":{row_count},")), "the total is wrong"),
                429 => assert_eq!(response.header("retry-after"), "2"),
                status => panic!("{status}: {}", response.text),
            }
            response.status == 200
        };
        (0..requests_per_client).filter(is_served).count()
    };
    std::thread::scope(|scope| {
        let clients: Vec<_> = (0..48).map(|_| scope.spawn(run_client)).collect();
        let mut durations = Vec::new();
        while durations.is_empty() || clients.iter().any(|client| !client.is_finished()) {
            let started = Instant::now();
            fixture.assert_other_account_is_served(&ingester, &reader, &format!("probe-{}", durations.len()));
            durations.push(started.elapsed());
        }
        let served_count: usize = clients.into_iter().map(|client| client.join().unwrap()).sum();
        eprintln!("{served_count} reads served; {} probes, slowest {:?}", durations.len(), durations.iter().max());
        assert!(served_count >= 2);
    });
    fixture.assert_memory_was_bounded();
}

#[test]
fn concurrent_reads_of_one_key_do_not_fail_other_keys() {
    run_read_load(30_000, 1000, 1);
}

#[test]
#[ignore = "takes over a minute"]
fn long_concurrent_reads_of_one_key_do_not_fail_other_keys() {
    run_read_load(300_000, 99_000, 2);
}

#[test]
#[ignore = "takes over half a minute"]
fn long_concurrent_reads_of_many_keys_stay_within_the_memory_limits() {
    let fixture = Fixture::start(300_000, 99_000);
    let operators: Vec<_> = (0..12).map(|_| fixture.server.with_new_key("read", None)).collect();
    std::thread::scope(|scope| {
        let clients: Vec<_> = operators.iter().map(|operator| scope.spawn(|| operator.get(SPEND_BY_USER))).collect();
        while clients.iter().any(|client| !client.is_finished()) {
            fixture.server.send_events(&[build_event("probe", json!({"account": "other"}))]);
        }
        for response in clients.into_iter().map(|client| client.join().unwrap()) {
            assert!(response.status == 200 || response.parse_json()["error"]["code"] == "busy", "{response:?}");
        }
    });
    fixture.assert_memory_was_bounded();
}

#[test]
fn query_memory_limit_follows_the_engine_limit() {
    let fixture = Fixture::start(2, 1);
    let store = fixture.server.env.connect_store().clone();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        store.migrate().await.unwrap();
        for (workload, expected_mib) in [(Workload::Internal, 1024), (Workload::Read, 256), (Workload::Export, 256)] {
            let query = store.fetch_all::<u64>("SELECT toUInt64(getSetting('max_memory_usage'))");
            assert_eq!(workload.scope(query).await.unwrap(), [expected_mib << 20], "{workload:?}");
        }
    });
}

fn run_unread_exports(row_count: u32) -> (Fixture, Vec<TcpStream>) {
    let fixture = Fixture::start(row_count, 1000);
    let (ingester, reader) = fixture.create_other_clients();
    let exports: Vec<_> = (0..12).map(|_| fixture.open_request(REQUESTS_CSV)).collect();
    wait_until("two exports to start", || count_status(&exports, 200) >= 2);
    // This takes the last export permit, so it must run before the unread exports reach their write timeout.
    assert_eq!(reader.get_csv(REQUESTS_CSV).len(), 1);
    fixture.assert_other_account_is_served(&ingester, &reader, "probe");
    assert_eq!(fixture.server.with_key(&fixture.customer_key).get_total(OCTOBER_QUERY).0, u64::from(row_count));
    fixture.server.post("/api/v1/statements/close", &json!({"month": "2026-10", "force": true})).expect_success();
    assert_eq!(count_status(&exports, 200), 2);
    fixture.assert_memory_was_bounded();
    (fixture, exports)
}

#[test]
fn unread_exports_of_one_key_do_not_block_closing_or_other_keys() {
    run_unread_exports(60_000);
}

#[test]
#[ignore = "waits for the 30 s queue timeout"]
fn long_unread_exports_beyond_the_limit_get_429() {
    let (_fixture, exports) = run_unread_exports(300_000);
    wait_until("ten exports to be refused", || count_status(&exports, 429) == 10);
    let response = read_response(exports.iter().find(|export| peek_status(export) == Some(429)).unwrap());
    assert!(response.contains("retry-after: 2") && response.contains("too_many_requests"), "{response}");
}

#[test]
#[ignore = "takes over half a minute"]
fn long_unread_json_responses_do_not_accumulate_in_memory() {
    let fixture = Fixture::start(300_000, 99_000);
    let (ingester, reader) = fixture.create_other_clients();
    let requests: Vec<_> = (0..48).map(|_| fixture.open_request(SPEND_BY_USER)).collect();
    wait_until("all responses to begin", || requests.iter().all(|request| peek_status(request).is_some()));
    assert_eq!(count_status(&requests, 200) + count_status(&requests, 429), requests.len());
    wait_until("a write timeout", || fixture.server.read_log().contains("was not being read"));
    fixture.assert_other_account_is_served(&ingester, &reader, "probe");
    fixture.assert_memory_was_bounded();
}

#[test]
fn cancelled_exports_release_their_permits() {
    let fixture = Fixture::start(60_000, 1000);
    for _ in 0..4 {
        let export = fixture.open_request(REQUESTS_CSV);
        assert_eq!(poll_until("the export to start", || peek_status(&export)), 200);
    }
}

/// ClickHouse's default `http_send_timeout` is 30 s, so the pause itself is the input under test.
#[test]
fn export_completes_after_its_reader_pauses_for_40_seconds() {
    let fixture = Fixture::start(300_000, 1000);
    let export = fixture.open_request(REQUESTS_CSV);
    assert_eq!(poll_until("the export to start", || peek_status(&export)), 200);
    std::thread::sleep(Duration::from_secs(40));
    let is_query_running = fixture.server.env.has_rows("system.processes WHERE elapsed > 35");
    assert!(is_query_running, "the export's query ended during the pause");
    let response = read_response(&export);
    assert!(response.ends_with("\r\n0\r\n\r\n"), "the download has no final chunk");
    assert!(response.matches("\r\n").count() > 300_000);
}
