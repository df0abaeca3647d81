//! `meterbook generate`, to standard output and to a topic.

use std::sync::Arc;

use serde_json::Value;

use crate::support::kafka::{TestBroker, count_rejects, start_worker};
use crate::support::{OCTOBER_QUERY, TestEnv, TestServer};

const GENERATE_ARGUMENTS: [&str; 8] =
    ["generate", "--events", "3000", "--cache-faults", "--from", "2026-10-01", "--to", "2026-11-01"];

fn create_demo_env() -> Arc<TestEnv> {
    let env = TestEnv::new();
    env.write_catalog(&env.run_command(&["generate", "--print-prices"]));
    Arc::new(env)
}

#[test]
fn generated_traffic_costs_the_same_through_kafka_as_through_http() {
    let (broker, env) = (TestBroker::shared(), create_demo_env());
    let topic = broker.create_topic(3);
    env.run_command(
        &[&GENERATE_ARGUMENTS[..], &["--kafka-brokers", &topic.address, "--kafka-topic", &topic.name]].concat(),
    );
    let kafka_server = start_worker(&env, "serve", &topic, &[]);
    let http_server = TestServer::start_with(create_demo_env(), &[]);
    assert_eq!(
        http_server
            .send_request("POST", "/api/v1/events", env.run_command(&GENERATE_ARGUMENTS))
            .expect_success()
            .parse_json()["accepted"],
        3_000
    );
    topic.wait_until_committed();

    let spend = kafka_server.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}"));
    assert_eq!(spend, http_server.get_json(&format!("/api/v1/spend?{OCTOBER_QUERY}")));
    assert_eq!(count_rejects(&kafka_server), 0);
    let rows = spend["data"].as_array().unwrap();
    assert!(rows.len() >= 20);
    let unpriced: Vec<_> = rows.iter().filter(|row| row["unpriced_requests"] != 0).map(|row| &row["model"]).collect();
    assert!(unpriced.iter().all(|model| *model == "in-house-classifier-v2"), "{unpriced:?}");
}

#[test]
fn live_traffic_uses_current_timestamps() {
    let before = jiff::Timestamp::now().as_millisecond();
    let output = TestEnv::new().run_command(&["generate", "--rate", "1000", "--events", "50"]);
    let expected_range_ms = before..=jiff::Timestamp::now().as_millisecond();
    assert_eq!(output.lines().count(), 50);
    for line in output.lines() {
        let event: Value = serde_json::from_str(line).unwrap();
        assert!(
            expected_range_ms
                .contains(&event["timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond())
        );
    }
}
