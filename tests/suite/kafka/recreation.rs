//! A topic that is deleted and created again is read from its start. Only Apache Kafka can delete a topic.

use std::ops::Range;
use std::sync::Arc;

use meterbook_query::list_progress;
use rust_decimal::Decimal;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::kafka::{TestBroker, TestTopic, count_rejects, read_metric, start_worker};
use crate::support::{OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_event, wait_until};

fn build_events(ids: Range<u64>) -> impl Iterator<Item = Value> {
    ids.map(|id| build_event(&format!("r{id}"), json!({})))
}

/// Waits for the last message of each partition, and then asserts that no earlier one was skipped.
#[track_caller]
fn assert_all_stored(server: &TestServer, request_count: u64, partition_count: i32) {
    for id in request_count - u64::from(partition_count.unsigned_abs())..request_count {
        wait_until("the last event of a partition", || server.get(&format!("/api/v1/requests/r{id}")).status == 200);
    }
    assert_eq!(server.get_total(OCTOBER_QUERY), (request_count, REFERENCE_COST * Decimal::from(request_count)));
}

fn wait_until_progress_lists(env: &TestEnv, partition_count: i32) {
    let (store, runtime) = (env.connect_store(), Runtime::new().unwrap());
    wait_until("progress rows for exactly the existing partitions", || {
        let progress = runtime.block_on(list_progress(&store)).unwrap();
        progress.iter().map(|row| (row.partition, row.lag)).eq((0..partition_count).map(|partition| (partition, 0)))
    });
}

#[test]
fn running_workers_read_a_recreated_topic_from_its_start() {
    let (broker, env) = (TestBroker::shared_apache(), Arc::new(TestEnv::new()));
    let mut topic = broker.create_topic(2);
    let server = TestServer::start_with(Arc::clone(&env), &[]);
    // The session outlasts SIGSTOP, so that no rebalance resets the fetch positions.
    let workers = [(); 2].map(|()| start_worker(&env, "ingest", &topic, &["-X", "session.timeout.ms=45000"]));
    topic.send_all(build_events(0..120));
    topic.wait_until_committed();

    let mut request_count = 120;
    // More messages than the old offsets, then more partitions, then fewer of both.
    for (partition_count, message_count) in [(2, 500), (4, 1_200), (1, 10)] {
        workers.iter().for_each(|worker| worker.send_signal("STOP"));
        topic = broker.recreate_topic(topic, partition_count);
        topic.send_all(build_events(request_count..request_count + message_count));
        workers.iter().for_each(|worker| worker.send_signal("CONT"));
        request_count += message_count;

        wait_until("every event of the new topic", || server.get_total(OCTOBER_QUERY).0 == request_count);
        assert_all_stored(&server, request_count, partition_count);
        wait_until_progress_lists(&env, partition_count);
        wait_until("the workers to be ready", || workers.iter().all(|worker| worker.get("/readyz").status == 200));
    }
    assert!(workers.iter().all(|worker| read_metric(worker, "meterbook_kafka_lost_offsets_total") == 0.0));
}

#[test]
fn restarted_worker_reads_a_recreated_topic_from_its_start_and_keeps_rejects_of_both() {
    let (broker, server) = (TestBroker::shared_apache(), TestServer::start());
    let run_worker = |topic: &TestTopic| {
        let worker = start_worker(&server.env, "ingest", topic, &[]);
        topic.wait_until_committed();
        let log = worker.read_log();
        assert!(worker.stop("TERM").success());
        log
    };
    let topic = broker.create_topic(3);
    topic.send_to(0, Some(b"invalid in the first topic"));
    topic.send_all(build_events(0..30));
    run_worker(&topic);

    let topic = broker.recreate_topic(topic, 1);
    topic.send_to(0, Some(b"invalid in the second topic"));
    topic.send_all(build_events(30..130));
    let log = run_worker(&topic);
    assert_all_stored(&server, 130, 1);
    assert_eq!(count_rejects(&server), 2, "both have the same topic, partition and offset");
    assert!(log.contains("was re-created"), "{log}");
    wait_until_progress_lists(&server.env, 1);

    // The old checkpoint is above the offsets that retention deletes, and must not hide them.
    let topic = broker.recreate_topic(topic, 1);
    topic.send_all(build_events(1_000..1_005));
    broker.expire_messages(&topic);
    let log = run_worker(&topic);
    assert!(log.contains("EVENTS LOST: Kafka deleted 5 offsets"), "{log}");
}

#[test]
fn worker_resumes_from_its_offsets_when_the_broker_reports_no_topic_id() {
    let (broker, server) = (TestBroker::mock_without_topic_ids(), TestServer::start());
    let topic = broker.create_topic(1);
    for ids in [0..3, 3..7] {
        let worker = start_worker(&server.env, "ingest", &topic, &[]);
        topic.send_all(build_events(ids.clone()));
        topic.wait_until_committed();
        assert_eq!(read_metric(&worker, "meterbook_events_accepted_total"), ids.count() as f64);
        assert!(worker.stop("TERM").success());
    }
    assert_all_stored(&server, 7, 1);
    assert!(server.env.has_rows("kafka_progress FINAL WHERE topic_id = '' AND next_offset = 7"));
}
