//! One client's connections and uploads must not exhaust the server. Each load is bounded, and runs under a memory cap.
//!
//! The `long_` tests run the larger loads at full size.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{
    ADMIN_KEY, HttpClient, MIB, OCTOBER_QUERY, TestEnv, TestServer, build_event, build_expanding_events, cap_memory,
    encode_json_lines, poll_until, read_anonymous_rss_bytes, read_peak_rss_bytes, set_resource_limit,
};

const EVENTS_PATH: &str = "/api/v1/events";
const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_RSS_MIB: u64 = 512;
/// For loads at a fraction of their full size.
const REDUCED_MAX_RSS_MIB: u64 = 256;

fn start_capped_server() -> TestServer {
    TestServer::start().with_memory_cap()
}

fn open_connection(server: &TestServer, request: &str) -> TcpStream {
    let mut connection = TcpStream::connect(server.url.trim_start_matches("http://")).unwrap();
    connection.set_read_timeout(Some(Duration::from_secs(100))).unwrap();
    connection.write_all(request.as_bytes()).unwrap();
    connection
}

/// Sends the headers of a POST, and no body.
fn start_upload(server: &TestServer, path: &str, extra_headers: &str, declared_bytes: usize) -> TcpStream {
    open_connection(
        server,
        &format!("POST {path} HTTP/1.1\r\nHost: x\r\n{extra_headers}Content-Length: {declared_bytes}\r\n\r\n"),
    )
}

fn format_authorization(key: &str) -> String {
    format!("Authorization: Bearer {key}\r\n")
}

fn read_status_code(connection: &mut TcpStream) -> u16 {
    let mut status_line = [0; "HTTP/1.1 200".len()];
    connection.read_exact(&mut status_line).unwrap();
    str::from_utf8(&status_line[9..]).unwrap().parse().unwrap()
}

fn wait_until_closed(mut connection: TcpStream) {
    connection.read_to_end(&mut Vec::new()).expect("the server did not close the connection");
}

/// Sends `client_count` copies of `body` at once. At least one must succeed, and the others must be refused as busy.
fn post_concurrently(client: &HttpClient, path: &str, body: &[u8], client_count: usize, expected_status: u16) {
    let statuses: Vec<Option<u16>> = std::thread::scope(|scope| {
        // A refusal before the end of the upload can surface as a connection reset.
        let post = || client.try_send_request("POST", path, body).ok().map(|response| response.status);
        let threads: Vec<_> = (0..client_count).map(|_| scope.spawn(post)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(statuses.iter().flatten().all(|status| [expected_status, 503].contains(status)), "{statuses:?}");
    assert!(statuses.contains(&Some(expected_status)), "{statuses:?}");
}

fn encode_protobuf_field(tag: u8, content: &[u8]) -> Vec<u8> {
    let (mut field, mut length) = (vec![tag << 3 | 2], content.len());
    while length >= 0x80 {
        field.push(length as u8 | 0x80);
        length >>= 7;
    }
    field.push(length as u8);
    field.extend(content);
    field
}

fn compress_gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// The frame declares a 128 MiB window, and no content size.
fn compress_zstd(body: &[u8]) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(27).unwrap();
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

/// One event, padded with spaces to `size_bytes`.
fn build_padded_body(request_id: &str, size_bytes: usize) -> Vec<u8> {
    let mut body = vec![b' '; size_bytes];
    let event = build_event(request_id, json!({})).to_string();
    body[size_bytes - event.len()..].copy_from_slice(event.as_bytes());
    body
}

#[test]
fn idle_connections_use_under_50_kib_each() {
    const CONNECTION_COUNT: u64 = 600;
    let server = start_capped_server();
    let initial_bytes = read_anonymous_rss_bytes(server.pid()).unwrap();
    let mut connections: Vec<_> =
        (0..CONNECTION_COUNT).map(|_| open_connection(&server, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")).collect();
    assert!(connections.iter_mut().all(|connection| read_status_code(connection) == 200));
    let bytes_each = read_anonymous_rss_bytes(server.pid()).unwrap().saturating_sub(initial_bytes) / CONNECTION_COUNT;
    println!("{bytes_each} bytes per idle connection");
    assert!(bytes_each < 50 * 1024, "{bytes_each} bytes per idle connection");
}

#[test]
fn unfinished_requests_beyond_the_file_limit_are_evicted_for_a_post() {
    let server = start_capped_server();
    // Below the connection count, which must itself fit in a test process that is limited to 1,024 files.
    set_resource_limit(server.pid(), "--nofile=512");
    let stalled_form = "POST /sign-in HTTP/1.1\r\nHost: x\r\nContent-Length: 100\r\n\r\n";
    for unfinished_request in ["POST /api/v1/events HTTP/1.1\r\nHost:", stalled_form] {
        let mut connections: Vec<_> = (0..600).map(|_| open_connection(&server, unfinished_request)).collect();
        let body = encode_json_lines(&[build_event("r", json!({}))]);
        let mut post = start_upload(&server, EVENTS_PATH, &format_authorization(ADMIN_KEY), body.len());
        post.write_all(body.as_bytes()).unwrap();
        assert_eq!(read_status_code(&mut post), 200);
        // The newest is still open, so the post did not wait for a timeout.
        let newest = connections.last_mut().unwrap();
        newest.set_nonblocking(true).unwrap();
        assert_eq!(newest.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
    server.assert_peak_rss_below(REDUCED_MAX_RSS_MIB);
}

#[test]
fn serve_raises_its_soft_file_limit() {
    let env = TestEnv::new();
    let serve = env.build_command(&["serve", "--listen", "127.0.0.1:0"]);
    let mut command = Command::new("prlimit");
    command.arg("--nofile=256:1024").arg(serve.get_program()).args(serve.get_args()).stderr(Stdio::piped());
    let mut process = command.envs(serve.get_envs().filter_map(|(name, value)| Some((name, value?)))).spawn().unwrap();
    let mut log_lines = std::io::BufRead::lines(std::io::BufReader::new(process.stderr.take().unwrap()));
    assert!(log_lines.any(|line| line.unwrap().contains("listening")));
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", process.id())).unwrap();
    process.kill().and_then(|()| process.wait()).unwrap();
    let file_limits = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(file_limits.split_whitespace().collect::<Vec<_>>(), ["1024", "1024", "files"]);
}

#[test]
fn unfinished_headers_time_out_and_oversized_headers_are_refused() {
    let server = start_capped_server();
    let connections = ["", "GET /healthz HTTP/1.1\r\nHost:"].map(|request| open_connection(&server, request));
    let oversized = format!("GET /healthz HTTP/1.1\r\nPadding: {}", "x".repeat(40_000));
    assert_eq!(read_status_code(&mut open_connection(&server, &oversized)), 431);
    connections.into_iter().for_each(wait_until_closed);
}

#[test]
#[ignore = "waits for the 75 s idle timeout"]
fn long_idle_connection_is_closed_after_the_idle_timeout() {
    let server = start_capped_server();
    let start = Instant::now();
    wait_until_closed(open_connection(&server, "GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n"));
    assert!(start.elapsed() >= Duration::from_secs(75), "closed after {:?}", start.elapsed());
}

#[test]
fn trickling_uploads_time_out_and_block_neither_holds_nor_other_keys() {
    let server = start_capped_server();
    let other_client = server.with_new_key("ingest", None);
    server
        .post("/api/v1/credits", &json!({"id": "payment", "account": "acme", "currency": "USD", "amount": "10"}))
        .expect_success();
    let hold =
        json!({"request_id": "h", "account": "acme", "model": "example-flat", "input_tokens": 1, "max_tokens": 1});
    let (padding, other_body) = (vec![b' '; MAX_BODY_BYTES - 200], build_padded_body("other", 8 << 20));
    let mut uploads = [(); 3].map(|()| {
        let mut upload = start_upload(&server, EVENTS_PATH, &format_authorization(ADMIN_KEY), MAX_BODY_BYTES);
        // Fails for the upload that exceeds the key's share.
        upload.write_all(&padding).is_ok().then_some(upload)
    });
    assert_eq!(uploads.iter().flatten().count(), 2);
    let (trickled, is_done): (Vec<_>, _) =
        (uploads.iter().flatten().map(|upload| upload.try_clone().unwrap()).collect(), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100).take_while(|_| !is_done.load(Relaxed)) {
                trickled.iter().for_each(|mut upload| drop(upload.write_all(b" ")));
                std::thread::sleep(Duration::from_millis(500));
            }
        });
        assert_eq!(
            other_client.send_request("POST", EVENTS_PATH, &other_body).expect_success().parse_json()["accepted"],
            1
        );
        assert_eq!(server.post("/api/v1/holds", &hold).status, 201);
        assert!(uploads.iter_mut().flatten().all(|upload| read_status_code(upload) == 408));
        is_done.store(true, Relaxed);
    });
    assert_eq!(
        server
            .send_request("POST", EVENTS_PATH, build_padded_body("full", MAX_BODY_BYTES))
            .expect_success()
            .parse_json()["accepted"],
        1
    );
    server.assert_peak_rss_below(MAX_RSS_MIB);
}

#[test]
fn declared_but_unsent_bodies_reserve_no_memory() {
    let server = start_capped_server();
    let headers = format!("{}Expect: 100-continue\r\n", format_authorization(ADMIN_KEY));
    let mut uploads: Vec<_> = (0..40).map(|_| start_upload(&server, EVENTS_PATH, &headers, MAX_BODY_BYTES)).collect();
    for upload in &mut uploads {
        assert_eq!(read_status_code(upload), 100);
        upload.write_all(b" ").unwrap();
    }
    server.send_events(&[build_event("r", json!({}))]);
    server.assert_peak_rss_below(REDUCED_MAX_RSS_MIB);
}

#[test]
fn page_forms_are_limited_in_size_and_transfer_rate() {
    let server = start_capped_server();
    let mut stalled = start_upload(&server, "/sign-in", "", 100);
    assert_eq!(read_status_code(&mut start_upload(&server, "/sign-in", "", (16 << 10) + 1)), 413);
    let mut oversized = start_upload(&server, "/credits", &format_authorization(ADMIN_KEY), (1 << 20) + 1);
    assert_eq!(read_status_code(&mut oversized), 413);
    assert_eq!(read_status_code(&mut stalled), 408);
}

#[test]
fn concurrent_compressed_bodies_stay_within_the_budget() {
    let server = start_capped_server();
    let body = build_padded_body("r", MAX_BODY_BYTES);
    for (encoding, compress) in [("gzip", compress_gzip as fn(&[u8]) -> Vec<u8>), ("zstd", compress_zstd)] {
        let client = server.with_header("content-encoding", encoding);
        post_concurrently(&client, EVENTS_PATH, &compress(&body), 24, 200);
        let oversized = compress(&vec![b' '; MAX_BODY_BYTES + 1]);
        assert_eq!(client.send_request("POST", EVENTS_PATH, oversized).status, 413);
        let valid = compress(&build_padded_body("r", 1000));
        assert_eq!(client.send_request("POST", EVENTS_PATH, &valid[..valid.len() - 9]).status, 400);
        let concatenated = [&valid[..], &compress(b"\n"), &valid].concat();
        assert_eq!(client.send_request("POST", EVENTS_PATH, concatenated).expect_success().parse_json()["accepted"], 2);
    }
    assert_eq!(server.with_header("content-encoding", "br").send_request("POST", EVENTS_PATH, "").status, 415);
    server.assert_peak_rss_below(MAX_RSS_MIB);
}

fn post_expanding_events(event_count: usize, max_rss_mib: u64) {
    let server = start_capped_server();
    server.send_events(&build_expanding_events(event_count));
    server.assert_peak_rss_below(max_rss_mib);
    assert!(
        server
            .env
            .has_rows(&format!("(SELECT count() AS total FROM requests FINAL) WHERE total = {}", event_count * 255))
    );
}

#[test]
fn expanding_events_are_stored_in_bounded_batches() {
    post_expanding_events(64, REDUCED_MAX_RSS_MIB);
}

#[test]
#[ignore = "stores 1.2 GiB of rows"]
fn long_expanding_events_are_stored_in_bounded_batches() {
    post_expanding_events(290, MAX_RSS_MIB);
}

fn import_expanding_events(event_count: usize) {
    let env = TestEnv::new();
    std::fs::write(env.resolve_path("events.jsonl"), encode_json_lines(&build_expanding_events(event_count))).unwrap();
    // The server owns the engine, so that the import starts no child that would inherit its cap.
    let server = TestServer::start_with(env.into(), &[]);
    let mut import = server.env.build_command(&["import", "events.jsonl"]).stdout(Stdio::null()).spawn().unwrap();
    cap_memory(import.id(), 2048 * MIB);
    let mut peak_mib = 0;
    let status = poll_until("the import to exit", || {
        peak_mib = read_peak_rss_bytes(import.id()).map_or(peak_mib, |peak_bytes| peak_bytes / MIB);
        import.try_wait().unwrap()
    });
    println!("peak RSS: {peak_mib} MiB");
    assert!(status.success() && (1..MAX_RSS_MIB).contains(&peak_mib), "{status}, with a peak RSS of {peak_mib} MiB");
    assert!(
        server
            .env
            .has_rows(&format!("(SELECT count() AS total FROM requests FINAL) WHERE total = {event_count} * 255"))
    );
}

#[test]
fn import_of_expanding_events_uses_bounded_batches() {
    import_expanding_events(80);
}

#[test]
#[ignore = "stores 1.2 GiB of rows"]
fn long_import_of_expanding_events_uses_bounded_batches() {
    import_expanding_events(290);
}

fn post_empty_spans(span_count: usize, max_rss_mib: u64) {
    let server = start_capped_server();
    let protobuf = encode_protobuf_field(1, &encode_protobuf_field(2, &b"\x12\x00".repeat(span_count)));
    let json =
        format!(r#"{{"resourceSpans":[{{"scopeSpans":[{{"spans":[{}{{}}]}}]}}]}}"#, "{},".repeat(span_count - 1));
    for (media_type, body) in [("application/x-protobuf", protobuf), ("application/json", json.into_bytes())] {
        post_concurrently(&server.with_header("content-type", media_type), "/v1/traces", &body, 12, 200);
    }
    server.assert_peak_rss_below(max_rss_mib);
}

#[test]
fn concurrent_exports_of_empty_spans_stay_within_the_budget() {
    post_empty_spans(200_000, REDUCED_MAX_RSS_MIB);
}

#[test]
#[ignore = "decodes millions of spans"]
fn long_concurrent_exports_of_empty_spans_stay_within_the_budget() {
    post_empty_spans(999_000, MAX_RSS_MIB);
}

#[test]
#[ignore = "stores a million span summaries"]
fn long_export_of_the_maximum_span_count_succeeds_alone() {
    let server = start_capped_server();
    let spans = (1..=999_000_u64).flat_map(|id| {
        let fields = [(1, &[id.to_be_bytes(); 2].concat()[..]), (2, &id.to_be_bytes()), (5, &[b'n'; 34])]
            .map(|(tag, content)| encode_protobuf_field(tag, content));
        encode_protobuf_field(2, &fields.concat())
    });
    let export = encode_protobuf_field(1, &encode_protobuf_field(2, &spans.collect::<Vec<u8>>()));
    server
        .with_header("content-type", "application/x-protobuf")
        .send_request("POST", "/v1/traces", export)
        .expect_success();
    server.assert_peak_rss_below(MAX_RSS_MIB);
    assert!(server.env.has_rows("(SELECT count() AS total FROM spans) WHERE total = 999000"));
}

/// Each span's event repeats the 16 KiB of tags of its resource.
fn post_spans_with_resource_tags(span_count: u64, max_rss_mib: u64) {
    let build_attribute = |key: &str, value: &str| json!({"key": key, "value": {"stringValue": value}});
    let tags = (0..32).map(|index| build_attribute(&format!("meterbook.tag.{index:0>256}"), &"v".repeat(256)));
    let labels =
        [build_attribute("meterbook.account", "acme"), build_attribute("gen_ai.request.model", "example-flat")];
    let resource: Vec<Value> = labels.into_iter().chain(tags).collect();
    let build_usage_span = |id: u64| {
        json!({
            "traceId": format!("{id:032x}"), "spanId": format!("{id:016x}"), "startTimeUnixNano": "1791192600120000000",
            "attributes": [build_attribute("gen_ai.usage.input_tokens", "10")],
        })
    };
    let spans: Vec<Value> = (1..=span_count).map(build_usage_span).collect();
    let export = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [{"spans": spans}]}]});
    let server = start_capped_server();
    assert_eq!(
        server.with_header("content-type", "application/json").post("/v1/traces", &export).expect_success().text,
        "{}"
    );
    server.assert_peak_rss_below(max_rss_mib);
    assert_eq!(server.get_total(OCTOBER_QUERY).0, span_count);
}

#[test]
fn spans_that_repeat_resource_tags_are_stored_in_chunks() {
    post_spans_with_resource_tags(2_000, REDUCED_MAX_RSS_MIB);
}

#[test]
#[ignore = "generates 320 MiB of events"]
fn long_spans_that_repeat_resource_tags_are_stored_in_chunks() {
    post_spans_with_resource_tags(20_000, MAX_RSS_MIB);
}

#[test]
fn litellm_payload_with_large_arrays_is_not_parsed_into_a_tree() {
    let server = start_capped_server();
    let array = format!(r#"[{}"team:a"]"#, "[0],".repeat(700_000));
    let payload = format!(
        r#"{{"id":"1","startTime":1791192600,"model":"example-flat","prompt_tokens":1,"completion_tokens":1,"end_user":{array},"session_id":{array},"request_tags":{array}}}"#
    );
    assert_eq!(
        server.send_request("POST", "/api/v1/ingest/litellm", payload).expect_success().parse_json()["accepted"],
        1
    );
    server.assert_peak_rss_below(REDUCED_MAX_RSS_MIB);
    assert!(server.env.has_rows("requests WHERE tags['team'] = 'a'"));
}

fn post_rejects(reject_count: usize, max_rss_mib: u64) {
    let server = start_capped_server();
    let body = "1\n".repeat(reject_count);
    for path in [EVENTS_PATH, "/api/v1/ingest/litellm"] {
        let receipt = server.send_request("POST", path, &body).parse_json();
        let refusals = receipt["rejected"].as_array().unwrap();
        assert_eq!((&receipt["accepted"], refusals.len()), (&json!(0), reject_count));
        assert!(refusals.iter().enumerate().all(|(index, refusal)| refusal["index"] == index));
        assert_eq!(refusals[0]["message"], refusals[reject_count - 1]["message"]);
        post_concurrently(&server, path, body.as_bytes(), 12, 422);
    }
    server.assert_peak_rss_below(max_rss_mib);
}

#[test]
fn many_rejects_are_all_reported_within_the_budget() {
    post_rejects(5_000, REDUCED_MAX_RSS_MIB);
}

#[test]
#[ignore = "stores millions of rejects"]
fn long_many_rejects_are_all_reported_within_the_budget() {
    post_rejects(500_000, MAX_RSS_MIB);
}
