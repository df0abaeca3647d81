//! Test brokers: librdkafka's in-process mock cluster, or Apache Kafka if `TEST_KAFKA_BROKERS` is set.

use std::future::Future;
use std::net::TcpListener;
use std::process::Command;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;
use rdkafka::types::RDKafkaApiKey;
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use tempfile::TempDir;

use super::topic::TestTopic;

pub struct TestBroker {
    pub address: String,
    kind: BrokerKind,
}

enum BrokerKind {
    Mock(MockCluster<'static, DefaultProducerContext>),
    Shared,
    Dedicated(TempDir),
}

impl TestBroker {
    /// Returns a broker that other tests may be using concurrently.
    pub fn shared() -> TestBroker {
        std::env::var("TEST_KAFKA_BROKERS")
            .map_or_else(|_| TestBroker::mock(), |address| TestBroker { address, kind: BrokerKind::Shared })
    }

    /// Starts a dedicated broker, which the test may crash.
    pub fn dedicated() -> TestBroker {
        if std::env::var_os("TEST_KAFKA_BROKERS").is_some() { TestBroker::apache() } else { TestBroker::mock() }
    }

    pub fn mock() -> TestBroker {
        let cluster = MockCluster::new(1).unwrap();
        TestBroker { address: cluster.bootstrap_servers(), kind: BrokerKind::Mock(cluster) }
    }

    /// Returns the shared broker if it is Apache Kafka, and otherwise starts Apache Kafka.
    pub fn shared_apache() -> TestBroker {
        if std::env::var_os("TEST_KAFKA_BROKERS").is_some() { TestBroker::shared() } else { TestBroker::apache() }
    }

    /// Limited to the protocol versions before Kafka 2.8, which have no topic ids.
    pub fn mock_without_topic_ids() -> TestBroker {
        let cluster = MockCluster::new(1).unwrap();
        cluster.apiversion(RDKafkaApiKey::Metadata, Some(0), Some(9)).unwrap();
        cluster.apiversion(RDKafkaApiKey::Fetch, Some(0), Some(12)).unwrap();
        TestBroker { address: cluster.bootstrap_servers(), kind: BrokerKind::Mock(cluster) }
    }

    pub fn apache() -> TestBroker {
        let data_directory = TempDir::new().unwrap();
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let ports = listeners.map(|listener| listener.local_addr().unwrap().port().to_string());
        TestBroker {
            address: run_kafka_script("start", &data_directory, &ports),
            kind: BrokerKind::Dedicated(data_directory),
        }
    }

    pub fn is_mock(&self) -> bool {
        matches!(self.kind, BrokerKind::Mock(_))
    }

    pub fn create_topic(&self, partition_count: i32) -> TestTopic {
        self.create_named_topic(format!("test-{:016x}", rand::random::<u64>()), partition_count)
    }

    /// Deletes `topic` and creates an empty one with the same name. The mock cannot delete topics.
    pub fn recreate_topic(&self, topic: TestTopic, partition_count: i32) -> TestTopic {
        let (admin, name) = (self.create_admin_client(), topic.name.clone());
        drop(topic);
        block_on(admin.delete_topics(&[&name], &build_admin_options())).unwrap().remove(0).unwrap();
        self.create_named_topic(name, partition_count)
    }

    fn create_named_topic(&self, name: String, partition_count: i32) -> TestTopic {
        if let BrokerKind::Mock(cluster) = &self.kind {
            cluster.create_topic(&name, partition_count, 1).unwrap();
        } else {
            let topic =
                NewTopic::new(&name, partition_count, TopicReplication::Fixed(1)).set("max.message.bytes", "16777216");
            let admin = self.create_admin_client();
            block_on(admin.create_topics([&topic], &build_admin_options())).unwrap().remove(0).unwrap();
        }
        // The minimum for each broker. With less, the mock's sessions expire during its 3 s initial rebalance delay.
        let session_timeout_ms = match self.kind {
            BrokerKind::Dedicated(_) => 2_000,
            BrokerKind::Mock(_) => 3_500,
            BrokerKind::Shared => 6_000,
        };
        TestTopic::new(&self.address, name, partition_count, session_timeout_ms)
    }

    /// Deletes every message of partition 0, as retention would. On the mock it appends filler messages to do so.
    pub fn expire_messages(&self, topic: &TestTopic) {
        let high_watermark = topic.fetch_watermarks(0).1;
        if self.is_mock() {
            // The mock retains 5 MiB per partition.
            while topic.fetch_watermarks(0).0 < high_watermark {
                topic.send_to(0, Some(&(0..1 << 20).map(|_| rand::random()).collect::<Vec<u8>>()));
                topic.flush();
            }
        } else {
            let mut offsets = TopicPartitionList::new();
            offsets.add_partition_offset(&topic.name, 0, Offset::Offset(high_watermark)).unwrap();
            let admin = self.create_admin_client();
            block_on(admin.delete_records(&offsets, &build_admin_options())).unwrap();
        }
    }

    pub fn crash(&self) {
        match &self.kind {
            BrokerKind::Mock(cluster) => cluster.broker_down(1).unwrap(),
            BrokerKind::Dedicated(data_directory) => _ = run_kafka_script("kill", data_directory, &[]),
            BrokerKind::Shared => panic!("other tests use this broker"),
        }
    }

    pub fn restart(&self) {
        match &self.kind {
            BrokerKind::Mock(cluster) => cluster.broker_up(1).unwrap(),
            BrokerKind::Dedicated(data_directory) => _ = run_kafka_script("start", data_directory, &[]),
            BrokerKind::Shared => panic!("other tests use this broker"),
        }
    }

    fn create_admin_client(&self) -> AdminClient<DefaultClientContext> {
        ClientConfig::new().set("bootstrap.servers", &self.address).create().unwrap()
    }
}

impl Drop for TestBroker {
    fn drop(&mut self) {
        if let BrokerKind::Dedicated(data_directory) = &self.kind {
            run_kafka_script("kill", data_directory, &[]);
        }
    }
}

fn run_kafka_script(command: &str, data_directory: &TempDir, arguments: &[String]) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");
    let output = Command::new(script).arg(command).arg(data_directory.path()).args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn build_admin_options() -> AdminOptions {
    AdminOptions::new().operation_timeout(Some(Duration::from_secs(30)))
}

fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(future)
}
