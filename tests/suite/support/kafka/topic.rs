//! A topic used by one test, with a consumer group of the same name.

use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};

use crate::support::wait::{poll_until, wait_until};

const KAFKA_TIMEOUT: Duration = Duration::from_secs(60);

pub struct TestTopic {
    pub name: String,
    pub address: String,
    pub session_timeout_ms: u64,
    partition_count: i32,
    producer: BaseProducer,
    offset_consumer: BaseConsumer,
    sent_count: AtomicI32,
}

impl TestTopic {
    pub fn new(address: &str, name: String, partition_count: i32, session_timeout_ms: u64) -> TestTopic {
        let producer = build_producer_config(address).create().unwrap();
        let offset_consumer = build_consumer_config(address, &name).create().unwrap();
        TestTopic {
            name,
            address: address.to_owned(),
            session_timeout_ms,
            partition_count,
            producer,
            offset_consumer,
            sent_count: AtomicI32::new(0),
        }
    }

    /// Recreates the clients. Child processes inherit the mock's sockets, so its crash leaves old connections open.
    pub fn reconnect(&mut self) {
        *self = TestTopic::new(&self.address, self.name.clone(), self.partition_count, self.session_timeout_ms);
    }

    /// Produces to the partitions round-robin, so that the events of one request reach different workers.
    pub fn send_message(&self, value: Option<&[u8]>) {
        self.send_to(self.sent_count.fetch_add(1, Ordering::Relaxed) % self.partition_count, value);
    }

    pub fn send_to(&self, partition: i32, value: Option<&[u8]>) {
        let mut record = BaseRecord::<(), [u8]>::to(&self.name).partition(partition);
        record.payload = value;
        self.producer.send(record).map_err(|(error, _)| error).unwrap();
    }

    pub fn flush(&self) {
        self.producer.flush(KAFKA_TIMEOUT).unwrap();
    }

    pub fn send_all(&self, events: impl IntoIterator<Item = impl ToString>) {
        for event in events {
            self.send_message(Some(event.to_string().as_bytes()));
        }
        self.flush();
    }

    pub fn send_in_transaction(&self, event: &str, commit: bool) {
        let producer: BaseProducer =
            build_producer_config(&self.address).set("transactional.id", &self.name).create().unwrap();
        producer.init_transactions(KAFKA_TIMEOUT).unwrap();
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), str>::to(&self.name).partition(0).payload(event)).unwrap();
        producer.flush(KAFKA_TIMEOUT).unwrap();
        if commit { producer.commit_transaction(KAFKA_TIMEOUT) } else { producer.abort_transaction(KAFKA_TIMEOUT) }
            .unwrap();
    }

    /// Returns the low and high watermarks of `partition`.
    pub fn fetch_watermarks(&self, partition: i32) -> (i64, i64) {
        self.offset_consumer.fetch_watermarks(&self.name, partition, KAFKA_TIMEOUT).unwrap()
    }

    /// Returns the sum of the group's committed offsets.
    pub fn sum_committed_offsets(&self) -> KafkaResult<i64> {
        Ok(sum_offsets(
            &self
                .offset_consumer
                .committed_offsets(self.list_partitions_at(Offset::Invalid), Duration::from_secs(5))?,
        ))
    }

    pub fn wait_until_committed(&self) {
        let fetch_lag = || -> KafkaResult<i64> {
            let end_offsets =
                self.offset_consumer.offsets_for_times(self.list_partitions_at(Offset::End), Duration::from_secs(5))?;
            Ok(sum_offsets(&end_offsets) - self.sum_committed_offsets()?)
        };
        // The timeout restarts whenever the lag decreases, so a large backlog does not cause a failure.
        let mut min_lag = i64::MAX;
        while min_lag > 0 {
            min_lag = poll_until("the group to commit more", || fetch_lag().ok().filter(|&lag| lag < min_lag));
        }
    }

    /// Sets the group's offset in every partition. No worker may be running.
    pub fn reset_group_offsets(&self, offset: i64) {
        let mut config = build_consumer_config(&self.address, &self.name);
        config.set("session.timeout.ms", self.session_timeout_ms.to_string()).set("heartbeat.interval.ms", "200");
        let member: BaseConsumer = config.create().unwrap();
        member.subscribe(&[&self.name]).unwrap();
        wait_until("the group's offsets to be reset", || {
            member.poll(Duration::from_millis(50));
            member.assignment().unwrap().count() == self.partition_count as usize
                && member.commit(&self.list_partitions_at(Offset::Offset(offset)), CommitMode::Sync).is_ok()
        });
    }

    /// Commits an offset and its metadata for each partition that has one. The group must never have had a member.
    pub fn commit_offsets(&self, offsets: impl IntoIterator<Item = Option<(i64, impl AsRef<str>)>>) {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in (0..).zip(offsets) {
            let Some((offset, metadata)) = offset else { continue };
            let mut element = list.add_partition(&self.name, partition);
            element.set_offset(Offset::Offset(offset)).unwrap();
            element.set_metadata(metadata.as_ref());
        }
        wait_until("the offsets to be committed", || self.offset_consumer.commit(&list, CommitMode::Sync).is_ok());
    }

    fn list_partitions_at(&self, offset: Offset) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        list.add_partition_range(&self.name, 0, self.partition_count - 1);
        list.set_all_offsets(offset).unwrap();
        list
    }
}

fn sum_offsets(offsets: &TopicPartitionList) -> i64 {
    offsets.elements().iter().map(|element| element.offset().to_raw().unwrap().max(0)).sum()
}

fn build_producer_config(address: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("reconnect.backoff.max.ms", "500").set("enable.idempotence", "true");
    config.set("compression.type", "zstd").set("message.max.bytes", "16000000");
    config
}

fn build_consumer_config(address: &str, group: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", address).set("reconnect.backoff.max.ms", "500").set("group.id", group);
    config.set("enable.auto.commit", "false");
    config
}
