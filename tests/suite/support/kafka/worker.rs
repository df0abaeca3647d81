//! Starts Kafka workers, and reads their metrics and readiness.

use std::sync::Arc;

use super::topic::TestTopic;
use crate::support::environment::TestEnv;
use crate::support::server::TestServer;
use crate::support::wait::wait_until;

/// Starts the `serve` or `ingest` command on `topic`, and waits until it has joined the consumer group.
pub fn start_worker(env: &Arc<TestEnv>, command: &str, topic: &TestTopic, extra_arguments: &[&str]) -> TestServer {
    let kafka_arguments =
        ["--kafka-brokers", &topic.address, "--kafka-topic", &topic.name, "--kafka-group", &topic.name];
    let session = format!("session.timeout.ms={}", topic.session_timeout_ms);
    let timeout_arguments = ["-X", &session, "-X", "heartbeat.interval.ms=200"];
    TestServer::start_command(
        Arc::clone(env),
        &[&[command][..], &kafka_arguments, &timeout_arguments, extra_arguments].concat(),
    )
}

/// Returns the sum of the metric `name` over all its label sets.
pub fn read_metric(server: &TestServer, name: &str) -> f64 {
    let text = server.get("/metrics").expect_success().text;
    let series = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

pub fn wait_until_unready(server: &TestServer, reason: &str) {
    wait_until(reason, || {
        let response = server.get("/readyz");
        response.status == 503 && response.text.contains(reason)
    });
}

pub fn count_rejects(server: &TestServer) -> u64 {
    server.get_json("/api/v1/rejects")["counts"]
        .as_object()
        .unwrap()
        .values()
        .map(|count| count.as_u64().unwrap())
        .sum()
}
