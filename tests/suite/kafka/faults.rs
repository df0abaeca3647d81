//! Three workers under seeded fault injection, compared with an independent model of every request's cost.
//!
//! Each fault is injected during an in-flight insert, and the test asserts that the fault took effect.
//! The seed determines the events and the order of the faults, but not their timing.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::support::kafka::{
    ClickHouseProxy, CostModel, InsertPhase, MODEL_PERIOD_QUERY, PausedInsert, TestBroker, TestTopic, count_rejects,
    parse_atto_amount, read_metric, start_worker, wait_until_unready,
};
use crate::support::{TestEnv, TestServer, send_signal, wait_until};

const WORKER_COUNT: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillWorker,
    KillEngine,
    DropResponse,
    /// The engine refuses inserts because free disk space is below its minimum.
    NearlyFullDisk,
    /// The engine's file writes fail.
    FullDisk,
    SuspendWorker,
    CrashBroker,
    RewindAfterPriceChange,
}
use Fault::*;

#[test]
fn requests_are_counted_once_in_a_short_run_of_faults() {
    let faults = [
        (KillWorker, 2),
        (KillEngine, 2),
        (DropResponse, 2),
        (NearlyFullDisk, 1),
        (FullDisk, 1),
        (SuspendWorker, 1),
        (CrashBroker, 1),
    ];
    run_fault_schedule(TestBroker::dedicated(), &faults, 1, 1_500);
}

#[test]
#[ignore = "takes minutes and needs Java; docs/guarantees.md has its command"]
fn requests_are_counted_once_in_a_long_run_of_faults() {
    let faults = [
        (KillWorker, 40),
        (KillEngine, 50),
        (DropResponse, 65),
        (NearlyFullDisk, 14),
        (FullDisk, 14),
        (SuspendWorker, 10),
        (CrashBroker, 5),
    ];
    run_fault_schedule(TestBroker::apache(), &faults, 2, 25_000);
}

fn run_fault_schedule(broker: TestBroker, faults: &[(Fault, usize)], rewind_count: usize, events_per_fault: usize) {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut schedule: Vec<_> = faults.iter().flat_map(|&(fault, count)| std::iter::repeat_n(fault, count)).collect();
    schedule.shuffle(&mut rng);
    // Evenly spaced, so that there are events before and after each price change.
    for nth in 1..=rewind_count {
        schedule.insert(schedule.len() * nth / (rewind_count + 1), RewindAfterPriceChange);
    }

    let started = Instant::now();
    let mut harness = FaultHarness::new(broker, CostModel::new(seed), rng, events_per_fault);
    for (index, &fault) in schedule.iter().enumerate() {
        println!("{:>6.1} s  {:>3} {fault:?}", started.elapsed().as_secs_f64(), index + 1);
        harness.inject_fault(fault);
    }
    println!("{:>6.1} s  comparing", started.elapsed().as_secs_f64());
    let (requests, total) = harness.compare_with_model();
    println!(
        "Seed {seed}: {} faults, {:?}\n{requests} requests cost {}.{:018} USD, all equal to the model, in {} s",
        schedule.len(),
        harness.model.counts,
        total / 10_i128.pow(18),
        total % 10_i128.pow(18),
        started.elapsed().as_secs(),
    );
}

struct FaultHarness {
    workers: Vec<Option<TestServer>>,
    /// Keeps the engine running, restarts it after a crash, and serves the final queries.
    server: TestServer,
    proxy: ClickHouseProxy,
    worker_urls: Vec<String>,
    topic: TestTopic,
    broker: TestBroker,
    model: CostModel,
    rng: Xoshiro256PlusPlus,
    events_per_fault: usize,
}

impl FaultHarness {
    fn new(broker: TestBroker, model: CostModel, rng: Xoshiro256PlusPlus, events_per_fault: usize) -> FaultHarness {
        let env = Arc::new(TestEnv::embedded());
        env.write_catalog(&model.build_catalog());
        let proxy = ClickHouseProxy::new(&env);
        let mut harness = FaultHarness {
            workers: (0..WORKER_COUNT).map(|_| None).collect(),
            server: TestServer::start_with(env, &[]),
            worker_urls: (0..WORKER_COUNT).map(|worker| proxy.listen(worker)).collect(),
            proxy,
            topic: broker.create_topic(6),
            broker,
            model,
            rng,
            events_per_fault,
        };
        harness.start_workers();
        harness
    }

    fn inject_fault(&mut self, fault: Fault) {
        match fault {
            KillWorker => {
                let worker =
                    self.inject_during_insert(|harness, worker| harness.get_worker(worker).send_signal("KILL"));
                assert_eq!(self.workers[worker].take().unwrap().stop("0").signal(), Some(libc::SIGKILL));
                self.start_workers();
            }
            KillEngine => {
                let old_pid = self.read_engine_pid();
                self.inject_during_insert(|_, _| send_signal(old_pid, "KILL"));
                self.wait_for_engine_restart(old_pid);
            }
            DropResponse => {
                let insert = self.pause_next_insert(InsertPhase::Stored);
                let read_retry_count =
                    |worker| read_metric(self.get_worker(worker), "meterbook_kafka_write_retries_total");
                let (worker, before) = (insert.worker_index, read_retry_count(insert.worker_index));
                drop(insert);
                wait_until("the worker to retry the insert", || read_retry_count(worker) > before);
            }
            NearlyFullDisk => {
                let build_min_free_disk_sql = |bytes: u64| {
                    format!("ALTER TABLE requests MODIFY SETTING min_free_disk_bytes_to_perform_insert = {bytes}")
                };
                self.server.env.execute_sql(&build_min_free_disk_sql(1 << 60));
                self.pause_next_insert(InsertPhase::Failed).resume();
                self.server.env.execute_sql(&build_min_free_disk_sql(0));
            }
            FullDisk => {
                let count_write_failures =
                    |harness: &FaultHarness| harness.server.read_log().matches("cannot write to disk").count();
                let (insert, old_pid, before) =
                    (self.pause_next_insert(InsertPhase::Sending), self.read_engine_pid(), count_write_failures(self));
                limit_file_size(old_pid, self.rng.random_range(0..200));
                insert.resume();
                self.wait_for_engine_restart(old_pid);
                assert!(count_write_failures(self) > before);
            }
            SuspendWorker => {
                let read_lost_assignments = |harness: &FaultHarness, worker| {
                    read_metric(harness.get_worker(worker), "meterbook_kafka_assignments_lost_total")
                };
                let before: Vec<_> = (0..WORKER_COUNT).map(|worker| read_lost_assignments(self, worker)).collect();
                let worker =
                    self.inject_during_insert(|harness, worker| harness.get_worker(worker).send_signal("STOP"));
                // These reach every partition, so the group catches up only after evicting the suspended worker.
                self.produce_events(100);
                self.topic.wait_until_committed();
                self.get_worker(worker).send_signal("CONT");
                wait_until("the worker to lose its assignment", || {
                    read_lost_assignments(self, worker) > before[worker]
                });
            }
            CrashBroker => {
                let worker = self.inject_during_insert(|harness, _| harness.broker.crash());
                wait_until_unready(self.get_worker(worker), "Kafka");
                self.broker.restart();
                self.topic.reconnect();
            }
            RewindAfterPriceChange => self.rewind_after_price_change(),
        }
    }

    fn rewind_after_price_change(&mut self) {
        self.produce_events(self.events_per_fault);
        self.topic.wait_until_committed();
        for worker in &mut self.workers {
            assert!(worker.take().unwrap().stop("TERM").success());
        }
        self.model.change_prices();
        self.server.env.write_catalog(&self.model.build_catalog());
        self.topic.reset_group_offsets(0);
        assert_eq!(self.topic.sum_committed_offsets().unwrap(), 0);
        self.start_workers();
    }

    /// Calls `inject` while an insert is in flight, or stored but unacknowledged. Returns the index of its worker.
    fn inject_during_insert(&mut self, inject: impl FnOnce(&FaultHarness, usize)) -> usize {
        let phase = if self.rng.random() { InsertPhase::Sending } else { InsertPhase::Stored };
        let injection_delay = Duration::from_micros(self.rng.random_range(0..30_000));
        let insert = self.pause_next_insert(phase);
        let worker = insert.worker_index;
        if phase == InsertPhase::Sending {
            insert.resume();
            std::thread::sleep(injection_delay);
        }
        inject(self, worker);
        worker
    }

    fn pause_next_insert(&mut self, phase: InsertPhase) -> PausedInsert {
        let breakpoint = self.proxy.set_breakpoint(phase);
        self.produce_events(self.events_per_fault);
        breakpoint.wait_for_insert()
    }

    fn produce_events(&mut self, events: usize) {
        for _ in 0..events {
            self.topic.send_message(self.model.next_message());
        }
        self.topic.flush();
    }

    /// Starts all stopped workers concurrently.
    fn start_workers(&mut self) {
        let (env, topic) = (&self.server.env, &self.topic);
        std::thread::scope(|scope| {
            for (worker, url) in self.workers.iter_mut().zip(&self.worker_urls).filter(|(worker, _)| worker.is_none()) {
                scope.spawn(move || *worker = Some(start_worker(env, "ingest", topic, &["--clickhouse-url", url])));
            }
        });
    }

    fn get_worker(&self, worker: usize) -> &TestServer {
        self.workers[worker].as_ref().unwrap()
    }

    fn wait_for_engine_restart(&self, old_pid: u64) {
        wait_until("the engine to restart", || {
            self.server.env.read_engine_record().is_some_and(|engine| engine["pid"] != old_pid)
        });
    }

    fn read_engine_pid(&self) -> u64 {
        self.server.env.read_engine_record().unwrap()["pid"].as_u64().unwrap()
    }

    /// Asserts that the store matches the model, and returns the request count and total cost.
    fn compare_with_model(&self) -> (u64, i128) {
        self.topic.wait_until_committed();
        let expected = self.model.list_expected_costs();
        let mut actual = vec![None; expected.len()];
        let export =
            self.server.get(&format!("/api/v1/export/requests.csv?{MODEL_PERIOD_QUERY}")).expect_success().text;
        let mut csv = csv::Reader::from_reader(export.as_bytes());
        let [id, cost] =
            ["request_id", "cost"].map(|name| csv.headers().unwrap().iter().position(|header| header == name).unwrap());
        for row in csv.records().map(Result::unwrap) {
            let earlier = actual[row[id][1..].parse::<usize>().unwrap()].replace(parse_atto_amount(&row[cost]));
            assert_eq!(earlier, None, "{} is counted twice", &row[id]);
        }
        let mismatched_ids: Vec<_> = (0..expected.len()).filter(|&id| actual[id] != expected[id]).collect();
        let examples: Vec<_> = mismatched_ids.iter().take(10).map(|&id| (id, expected[id], actual[id])).collect();
        assert!(
            mismatched_ids.is_empty(),
            "{} requests differ, such as (id, model, store) {examples:?}",
            mismatched_ids.len()
        );

        let total = (expected.iter().flatten().count() as u64, expected.iter().flatten().sum());
        wait_until("the totals to exclude duplicates", || {
            let row = &self.server.get_json(&format!("/api/v1/spend?{MODEL_PERIOD_QUERY}"))["totals"][0];
            (row["requests"].as_u64().unwrap(), parse_atto_amount(row["cost"].as_str().unwrap())) == total
        });
        assert_eq!(count_rejects(&self.server), self.model.counts.invalid);
        self.server.env.run_command(&["verify"]);
        total
    }
}

/// Makes writes beyond `bytes` fail in process `pid`, as on a full disk, without requiring root.
fn limit_file_size(pid: u64, bytes: u32) {
    let status = Command::new("prlimit").args([format!("--pid={pid}"), format!("--fsize={bytes}:")]).status();
    assert!(status.expect("this test needs prlimit, from util-linux").success());
}
