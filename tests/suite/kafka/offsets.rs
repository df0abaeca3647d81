//! Offsets are committed only after their events are stored, and out-of-range offsets are not trusted.

use std::sync::Arc;

use meterbook_ingest::list_offset_checkpoints;
use meterbook_query::list_progress;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::support::kafka::{ClickHouseProxy, InsertPhase, TestBroker, count_rejects, read_metric, start_worker};
use crate::support::{OCTOBER_QUERY, REFERENCE_COST, TestEnv, TestServer, build_event, wait_until};

#[test]
fn batch_abandoned_at_shutdown_is_not_committed_with_its_predecessor() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::embedded()));
    let (topic, server, proxy) =
        (broker.create_topic(1), TestServer::start_with(Arc::clone(&env), &[]), ClickHouseProxy::new(&env));
    let worker = start_worker(&env, "ingest", &topic, &["--clickhouse-url", &proxy.listen(0)]);

    let breakpoint = proxy.set_breakpoint(InsertPhase::Sending);
    topic.send_all([build_event("stored", json!({}))]);
    let first = breakpoint.wait_for_insert();
    let breakpoint = proxy.set_breakpoint(InsertPhase::Sending);
    topic.send_all([build_event("held up", json!({}))]);
    wait_until("the lag to include both messages", || read_metric(&worker, "meterbook_kafka_lag") == 2.0);
    first.resume();
    let _second = breakpoint.wait_for_insert();

    assert!(worker.stop("TERM").success());
    assert_eq!((topic.sum_committed_offsets().unwrap(), server.get_total(OCTOBER_QUERY)), (1, (1, REFERENCE_COST)));
}

#[test]
fn invalid_message_is_committed_only_after_its_reject_is_stored() {
    let (broker, env) = (TestBroker::shared(), Arc::new(TestEnv::new()));
    let topic = broker.create_topic(1);
    let server = start_worker(&env, "serve", &topic, &[]);
    env.execute_sql("RENAME TABLE rejects TO away");
    topic.send_all(["not JSON"]);
    wait_until("the write to fail twice, or the message to be skipped", || {
        read_metric(&server, "meterbook_kafka_write_retries_total") >= 2.0 || topic.sum_committed_offsets().unwrap() > 0
    });
    assert_eq!(topic.sum_committed_offsets().unwrap(), 0);
    let (store, runtime) = (env.connect_store(), Runtime::new().unwrap());
    wait_until("the lag to be saved in the store", || {
        runtime.block_on(list_progress(&store)).unwrap().iter().any(|partition| partition.lag == 1)
    });
    let checkpoints = runtime.block_on(list_offset_checkpoints(&store, &topic.name, &topic.name)).unwrap();
    assert_eq!(checkpoints.iter().map(|row| (row.partition, row.next_offset)).collect::<Vec<_>>(), [(0, 0)]);

    env.execute_sql("RENAME TABLE away TO rejects");
    topic.wait_until_committed();
    assert_eq!(count_rejects(&server), 1);
}

#[test]
fn committed_offset_beyond_the_high_watermark_resets_to_the_start() {
    let broker = TestBroker::shared();
    let topic = broker.create_topic(1);
    topic.reset_group_offsets(1_000);
    topic.send_all([build_event("first", json!({})), build_event("second", json!({}))]);
    let server = start_worker(&Arc::new(TestEnv::new()), "serve", &topic, &[]);
    wait_until("the group to reach the high watermark", || topic.sum_committed_offsets().unwrap() == 2);
    assert_eq!(server.get_total(OCTOBER_QUERY), (2, REFERENCE_COST + REFERENCE_COST));
}

#[test]
fn partition_starts_at_the_minimum_of_commit_and_checkpoint_unless_reset_by_an_operator() {
    let (broker, server, runtime) = (TestBroker::shared(), TestServer::start(), Runtime::new().unwrap());
    let (env, store) = (&server.env, server.env.connect_store());
    let own_metadata = format!("meterbook store {}", runtime.block_on(store.fetch_store_id()).unwrap());
    // The account, the committed offset and its metadata, the store's checkpoint, and the expected start offset.
    let cases = [
        ("store-behind", Some((2, &*own_metadata)), Some("1"), 1),
        ("group-behind", Some((1, &own_metadata)), Some("2"), 1),
        ("store-names-no-offset", Some((2, &own_metadata)), Some("9223372036854775807"), 2),
        ("store-from-before-the-group", Some((2, &own_metadata)), None, 0),
        ("group-forgotten", None, Some("2"), 0),
        ("another-store", Some((2, "meterbook store other")), Some("2"), 0),
        ("operator-forward", Some((2, "")), Some("1"), 2),
        ("operator-back", Some((1, "")), Some("2"), 1),
    ];
    let topic = broker.create_topic(cases.len() as i32);
    let (name, mut progress_rows) = (&topic.name, Vec::new());
    for (partition, (account, _, stored, _)) in (0..).zip(cases) {
        for offset in 0..3 {
            let event = build_event(&offset.to_string(), json!({"account": account}));
            topic.send_to(partition, Some(event.to_string().as_bytes()));
        }
        progress_rows.extend(stored.map(|offset| format!("('{name}', '{name}', {partition}, {offset})")));
        progress_rows.push(format!("('other', '{name}', {partition}, 3), ('{name}', 'other', {partition}, 3)"));
    }
    topic.flush();
    topic.commit_offsets(cases.map(|(_, committed, ..)| committed));
    let columns = "consumer_group, topic, partition, next_offset";
    env.execute_sql(&format!(
        "INSERT INTO kafka_progress ({columns}) SELECT * FROM values({})",
        progress_rows.join(", ")
    ));

    let _worker = start_worker(env, "ingest", &topic, &[]);
    topic.wait_until_committed();
    let stored_counts =
        cases.map(|(account, ..)| (account, server.get_total(&format!("{OCTOBER_QUERY}&account={account}")).0));
    assert_eq!(stored_counts, cases.map(|(account, .., start)| (account, 3 - start)));
}

#[test]
fn migration_turns_a_null_checkpoint_into_an_unbounded_one_and_can_run_twice() {
    let (server, runtime) = (TestServer::start(), Runtime::new().unwrap());
    let (env, store) = (&server.env, server.env.connect_store());
    env.execute_sql(
        "ALTER TABLE kafka_progress DROP COLUMN topic_id, DROP COLUMN partition_count, DROP COLUMN next_offset",
    );
    env.execute_sql("INSERT INTO kafka_progress (partition) VALUES (0)");
    env.execute_sql("ALTER TABLE kafka_progress ADD COLUMN next_offset Nullable(Int64)");
    env.execute_sql("INSERT INTO kafka_progress (partition, next_offset) VALUES (1, NULL), (2, 7)");
    for _ in 0..2 {
        let migration = include_str!("../../../schema/migrations/0010_operations.sql");
        migration.split_terminator(";\n").for_each(|statement| env.execute_sql(statement));
        let checkpoints = runtime.block_on(list_offset_checkpoints(&store, "", "")).unwrap();
        let mut offsets: Vec<_> = checkpoints.iter().map(|row| (row.partition, row.next_offset)).collect();
        offsets.sort_unstable();
        assert_eq!(offsets, [(0, i64::MAX), (1, i64::MAX), (2, 7)]);
        assert_eq!(runtime.block_on(list_progress(&store)).unwrap().len(), 3);
    }
}
