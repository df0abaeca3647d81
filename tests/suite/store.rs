//! Migrations, leases, the embedded engine, verification, backups and pruning.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use meterbook_maintenance::RollupBuilder;
use meterbook_storage::Lease;
use serde_json::json;

use crate::support::{
    HttpClient, OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_event, encode_json_lines, poll_until,
    send_signal, wait_until,
};

fn start_embedded_server() -> TestServer {
    TestServer::start_with(Arc::new(TestEnv::embedded()), &[])
}

fn read_engine_pid(env: &TestEnv) -> u64 {
    env.read_engine_record().unwrap()["pid"].as_u64().unwrap()
}

fn is_running(pid: u64) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn concurrent_processes_migrate_a_new_store_once() {
    let server = TestServer::start();
    let arguments = ["keys", "create", "--role", "read", "--all-accounts", "--clickhouse-database"];
    let database = format!("new_{:x}", rand::random::<u32>());
    let spawn_command = || server.env.build_command(&arguments).arg(&database).stdout(Stdio::null()).spawn().unwrap();
    for mut process in [spawn_command(), spawn_command(), spawn_command(), spawn_command()] {
        assert!(process.wait().unwrap().success());
    }
    server.env.execute_sql(&format!("SELECT throwIf(count() != max(number)) FROM {database}.migrations"));
    server.env.execute_sql(&format!("SELECT throwIf(count() != 4) FROM {database}.keys"));
}

#[test]
fn store_with_newer_schema_is_refused() {
    let server = TestServer::start();
    server.env.execute_sql("INSERT INTO migrations (number) VALUES (999)");
    assert!(
        server.env.run_failing_command(&["keys", "list"]).contains("schema 999, which is newer than this meterbook")
    );
}

#[test]
fn queries_disable_result_truncation_and_old_clickhouse_reports_the_required_version() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let old_server = std::thread::spawn(move || {
        let mut connection = BufReader::new(listener.accept().unwrap().0);
        let (mut request, response) = (String::new(), "Code: 115. DB::Exception: Unknown setting 'deduplicate_insert'");
        connection.read_line(&mut request).unwrap();
        write!(connection.get_mut(), "HTTP/1.1 404 Not Found\r\nContent-Length: {}\r\n\r\n{response}", response.len())
            .unwrap();
        (request, connection)
    });
    let message = TestEnv::embedded().run_failing_command(&["keys", "list", "--clickhouse-url", &url]);
    assert!(message.contains("needs ClickHouse 26.2"), "{message}");
    let (request, _) = old_server.join().unwrap();
    for setting in ["read_overflow_mode=throw", "result_overflow_mode=throw", "use_query_cache=0"] {
        assert!(request.contains(setting), "{request}");
    }
}

#[test]
fn lease_is_exclusive_while_renewed_and_expires_after_a_crash() {
    let server = TestServer::start();
    let store = server.env.connect_store().clone();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let contenders = futures_util::future::join_all([(); 6].map(|()| Lease::try_acquire(&store, "test"))).await;
        let mut holders: Vec<Lease> = contenders.into_iter().filter_map(Result::unwrap).collect();
        assert_eq!(holders.len(), 1);
        let holder = holders.pop().unwrap();

        // The crashed lease expires after a full lease period, which the held lease must outlast by renewal.
        server.env.connect_store().execute("CREATE TABLE lock_crashed_1 (x UInt8) ENGINE = Null").await.unwrap();
        assert!(Lease::try_acquire(&store, "crashed").await.unwrap().is_none());
        Lease::acquire(&store, "crashed").await.unwrap();
        assert!(holder.is_held() && Lease::try_acquire(&store, "test").await.unwrap().is_none());
        holder.release().await;
        assert!(Lease::try_acquire(&store, "test").await.unwrap().is_some());
    });
}

#[test]
fn lease_is_released_when_its_holder_is_cancelled() {
    let server = TestServer::start();
    let (runtime, store) = (tokio::runtime::Runtime::new().unwrap(), server.env.connect_store().clone());
    let (acquired_sender, acquired) = std::sync::mpsc::channel();
    let holder = runtime.spawn(async move {
        let _lease = Lease::acquire(&store, "cancelled").await.unwrap();
        acquired_sender.send(()).unwrap();
        std::future::pending::<()>().await;
    });
    acquired.recv().unwrap();
    holder.abort();
    // An expired lease is never marked as released.
    let released =
        "system.tables WHERE database = currentDatabase() AND name = 'lock_cancelled_1' AND comment = 'released'";
    wait_until("the release", || server.env.has_rows(released));
    assert!(runtime.block_on(Lease::try_acquire(&server.env.connect_store(), "cancelled")).unwrap().is_some());
}

#[test]
fn export_completes_after_the_process_that_started_the_engine_exits() {
    const ROW_COUNT: usize = 10_000;
    let env = Arc::new(TestEnv::embedded());
    for signal_name in ["TERM", "KILL"] {
        let server = TestServer::start_with(Arc::clone(&env), &[]);
        server
            .send_events(&(0..ROW_COUNT).map(|index| build_event(&format!("r{index}"), json!({}))).collect::<Vec<_>>());
        let pid = read_engine_pid(&env);
        let mut command = env.build_command(&["export", "requests", "--month", "2026-10"]);
        let mut export = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        // The export blocks on the full pipe after its header.
        let mut lines = BufReader::new(export.stdout.take().unwrap()).lines();
        lines.next().unwrap().unwrap();

        server.stop(signal_name);
        env.run_command(&["keys", "list"]);
        assert_eq!(read_engine_pid(&env), pid, "the engine was restarted after SIG{signal_name}");
        assert_eq!(lines.count(), ROW_COUNT);
        assert!(export.wait().unwrap().success());
        assert!(env.read_engine_record().is_none(), "the engine outlived its last client");
        wait_until("the engine to exit", || !is_running(pid));
    }
}

#[test]
fn serve_keeps_and_restarts_an_engine_that_another_process_started() {
    let first = start_embedded_server();
    let (env, pid) = (Arc::clone(&first.env), read_engine_pid(&first.env));
    let second = TestServer::start_with(Arc::clone(&env), &[]);
    assert!(first.stop("TERM").success());
    second.send_events(&[build_event("r", json!({}))]);
    assert_eq!(read_engine_pid(&env), pid);

    send_signal(pid, "KILL");
    poll_until("the engine to restart", || env.read_engine_record().filter(|engine| engine["pid"] != pid));
    wait_until("readiness", || second.get("/readyz").status == 200);
    assert_eq!(second.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn overlapping_commands_succeed_without_serve() {
    let env = TestEnv::embedded();
    env.run_command(&["keys", "create", "--role", "read", "--all-accounts"]);
    let commands: [&[&str]; 3] = [&["keys", "list"], &["export", "requests", "--month", "2026-10"], &["verify"]];
    std::thread::scope(|scope| {
        for arguments in commands {
            let env = &env;
            scope.spawn(move || (0..4).for_each(|_| drop(env.run_command(arguments))));
        }
    });
}

#[test]
fn settle_afresh_replaces_rollups_and_resets_watermarks() {
    let server = TestServer::start();
    let env = &server.env;
    server.send_events(&[build_event("a", json!({})), build_event("b", json!({"timestamp": "2026-10-06T00:00:00Z"}))]);
    env.run_command(&["settle"]);
    env.execute_sql("CREATE TABLE old_manifests ENGINE = Memory AS SELECT * FROM rollup_manifests");
    env.execute_sql("CREATE TABLE old_generations ENGINE = Memory AS SELECT generation FROM rollups");
    env.execute_sql("INSERT INTO span_marks (last_block) VALUES (1000000)");

    env.run_command(&["settle", "--afresh"]);
    assert!(env.has_rows("old_generations") && env.has_rows("rollups"));
    assert!(!env.has_rows("rollups WHERE generation IN (SELECT generation FROM old_generations)"));
    assert!(!env.has_rows("span_marks"));
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));

    // A concurrent build publishes a newer manifest that reuses the deleted generations.
    env.execute_sql("INSERT INTO rollup_manifests SELECT * REPLACE (bitShiftLeft(toUInt64(toUnixTimestamp64Milli(now64(3))), 20) AS build) FROM old_manifests");
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));
}

#[test]
fn rollup_cleanup_deletes_generations_of_an_interrupted_build() {
    let server = TestServer::start();
    let env = &server.env;
    server.send_events(&[build_event("a", json!({}))]);
    env.run_command(&["settle"]);
    env.execute_sql("INSERT INTO rollups (generation, start) VALUES (1, '2026-10-05 09:30:00')");
    let store = env.connect_store();
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(RollupBuilder::new(&store).drop_rollups_unused_for(Duration::ZERO))
        .unwrap();
    wait_until("the deletion", || !env.has_rows("rollups WHERE generation = 1"));
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn killed_backup_leaves_no_temporary_file() {
    let server = start_embedded_server();
    let env = &server.env;
    let count_entries = |directory: &str| std::fs::read_dir(env.resolve_path(directory)).unwrap().count();
    std::fs::create_dir(env.resolve_path("output")).unwrap();
    // The stopped engine blocks the backup after it has created its temporary files.
    send_signal(read_engine_pid(env), "STOP");
    let mut backup = env.build_command(&["backup", "output/store.tar"]).spawn().unwrap();
    wait_until("the temporary directory", || count_entries("data/backups") == 1);
    backup.kill().unwrap();
    backup.wait().unwrap();
    send_signal(read_engine_pid(env), "CONT");
    assert_eq!(count_entries("output"), 0);
    wait_until("the temporary directory's deletion", || count_entries("data/backups") == 0);
}

#[test]
fn engine_requires_its_secret_restarts_after_a_crash_and_exits_with_its_last_client() {
    let server = start_embedded_server();
    server.send_events(&[build_event("r", json!({}))]);
    let engine = HttpClient::new(server.env.read_engine_record().unwrap()["url"].as_str().unwrap());
    assert_eq!(engine.get("/?query=SELECT+1").status, 404);

    let first = read_engine_pid(&server.env);
    send_signal(first, "KILL");
    poll_until("the engine to restart", || server.env.read_engine_record().filter(|engine| engine["pid"] != first));
    wait_until("readiness", || server.get("/readyz").status == 200);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));

    let (second, _env) = (read_engine_pid(&server.env), Arc::clone(&server.env));
    server.stop("KILL");
    wait_until("the engine to exit", || !is_running(second));
}

#[test]
fn requests_return_503_while_clickhouse_is_unresponsive() {
    let server = start_embedded_server();
    let engine = read_engine_pid(&server.env);
    send_signal(engine, "STOP");
    let responses = std::thread::scope(|scope| {
        let requests = [
            ("GET", "/readyz"),
            ("GET", "/api/v1/spend"),
            ("GET", "/api/v1/export/requests.csv"),
            ("POST", "/api/v1/events"),
        ];
        let server = &server;
        let build_body = || encode_json_lines(&[build_event("r", json!({}))]);
        requests
            .map(|(method, path)| scope.spawn(move || server.send_request(method, path, build_body())))
            .map(|handle| handle.join())
    });
    send_signal(engine, "CONT");
    for response in responses.map(Result::unwrap) {
        assert_eq!((response.status, response.header("retry-after")), (503, "2"), "{response:?}");
        assert!(response.text.contains("ClickHouse is unavailable"), "{response:?}");
    }
    server.send_events(&[build_event("r", json!({}))]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn export_failing_midway_aborts_the_connection() {
    let server = TestServer::start();
    server.send_events(&(0..5000).map(|index| build_event(&format!("r{index}"), json!({}))).collect::<Vec<_>>());
    server.env.execute_sql(
        "INSERT INTO requests (account, timestamp, request_id, rate_card) VALUES ('z', '2026-10-30 00:00:00', 'x', 7)",
    );
    assert!(server.try_send_request("GET", &format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}"), b"").is_err());
    assert!(server.read_log().contains("an export was aborted"));
}

#[test]
fn verify_passes_on_a_consistent_store_and_reports_a_modified_cost_or_rollup() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("a", json!({})),
        build_event("b", json!({"model": "unknown"})),
        build_event("c", json!({"account": "pro-customer"})),
    ]);
    server.env.run_command(&["settle"]);
    assert!(server.env.run_command(&["verify"]).contains("0.0087704 USD\n3 lines checked, 0 differences"));

    server
        .env
        .execute_sql("ALTER TABLE rollups UPDATE requests = 9 WHERE account = 'acme' SETTINGS mutations_sync = 1");
    assert!(server.env.run_failing_command(&["verify"]).contains("spend answers 9 requests"));
    server.env.run_command(&["settle", "--afresh"]);
    server.env.run_command(&["verify"]);

    server.env.execute_sql("ALTER TABLE requests UPDATE cost = 1 WHERE request_id = 'a' SETTINGS mutations_sync = 1");
    assert_eq!(server.get_total(&format!("{OCTOBER_QUERY}&account=acme")).1, 1.into(), "a rollup hid the change");
    assert!(server.env.run_failing_command(&["verify"]).contains("request \"a\" of account \"acme\": stored as 1 USD"));
}

#[test]
fn backup_of_a_running_store_restores_completely_and_only_into_a_new_store() {
    let server = start_embedded_server();
    server.send_events(&[
        build_event("a", json!({})),
        build_event("twin", json!({})),
        build_event("euro", json!({"model": "glm-5.2"})),
    ]);
    let reader = server.env.run_command(&["keys", "create", "--role", "read", "--all-accounts"]);
    server.env.run_command(&["settle"]);
    server.send_events(&[build_event("twin", json!({"timestamp": "2026-10-05T12:00:00Z"}))]);
    let file = server.env.resolve_path("it's a backup.tar");
    let file = file.to_str().unwrap();
    server.env.run_command(&["backup", file]);
    assert!(server.env.run_failing_command(&["backup", file]).contains("exists already"));
    assert!(server.env.run_failing_command(&["restore", file]).contains("there is a store here already"));

    let env = Arc::new(TestEnv::embedded());
    assert!(env.run_failing_command(&["restore", "prices.toml"]).contains("cannot restore prices.toml"));
    env.run_command(&["restore", file]);
    env.run_command(&["keys", "resume"]);
    let restored = TestServer::start_with(env, &[]);
    let export = format!("/api/v1/export/requests.csv?{OCTOBER_QUERY}");
    assert_eq!(restored.with_key(reader.trim()).get_csv(&export), server.get_csv(&export));
    restored.send_events(&[build_event("new", json!({}))]);
    wait_until("deduplication", || restored.get_total(OCTOBER_QUERY).0 == 3);
    restored.env.run_command(&["verify"]);
}

#[test]
fn prune_deletes_whole_days_only_with_apply() {
    let server = TestServer::start();
    server.send_events(&[
        build_event("old", json!({})),
        build_event("kept", json!({"timestamp": "2026-10-06T00:00:00Z"})),
    ]);
    server.env.run_command(&["settle"]);
    assert!(server.env.run_command(&["prune", "--before", "2026-10-06"]).contains("1 row of 1 day would be deleted"));
    assert_eq!(server.get_total(OCTOBER_QUERY).0, 2);
    server.env.run_command(&["prune", "--before", "2026-10-06", "--apply"]);
    assert_eq!(server.get_total(OCTOBER_QUERY), (1, REFERENCE_COST));
}

#[test]
fn nonexistent_data_directory_is_an_error_not_an_empty_store() {
    let env = TestEnv::embedded();
    assert!(env.run_failing_command(&["verify", "--data-dir", "typo"]).contains("there is no store in typo"));
    assert!(!Path::new(&env.resolve_path("typo")).exists());
}

#[test]
fn command_blocked_on_a_lease_logs_a_warning() {
    let server = TestServer::start();
    server.send_events(&[build_event("r", json!({}))]);
    let (runtime, store) = (tokio::runtime::Runtime::new().unwrap(), server.env.connect_store().clone());
    let lease = runtime.block_on(Lease::acquire(&store, "statements")).unwrap();
    let log = server.env.resolve_path("closing.log");
    let mut command = server.env.build_command(&["statements", "close", "2026-10"]);
    let mut closing = command.stdout(Stdio::null()).stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    wait_until("the warning", || std::fs::read_to_string(&log).unwrap().contains("waiting for a lock"));
    runtime.block_on(lease.release());
    assert!(closing.wait().unwrap().success());
}
