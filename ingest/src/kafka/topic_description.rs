//! Fetches a topic's id and partition count. rdkafka has no safe binding for `DescribeTopics`, the only call that
//! returns the id.

use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as ffi;
use rdkafka::client::Client;
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::types::{RDKafkaAdminOp, RDKafkaRespErr};

#[derive(Clone, Default)]
pub(super) struct TopicDescription {
    /// In hexadecimal. Empty if the brokers report none, as before Kafka 2.8.
    pub(super) id: String,
    pub(super) partition_count: i32,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum DescribeError {
    #[error("the metadata request failed: {0}")]
    Request(RDKafkaErrorCode),
    #[error("the broker returned an error for the topic: {0}")]
    Topic(RDKafkaErrorCode),
}

pub(super) fn describe_topic<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<TopicDescription, DescribeError> {
    let metadata = client
        .fetch_metadata(Some(topic), timeout)
        .map_err(|error| DescribeError::Request(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)))?;
    let entry = metadata.topics().first().ok_or(DescribeError::Topic(RDKafkaErrorCode::UnknownTopic))?;
    if let Some(error) = entry.error() {
        return Err(DescribeError::Topic(error.into()));
    }
    // The default target is the controller, which a consumer does not otherwise depend on.
    let broker_ids = || metadata.brokers().iter().map(|broker| broker.id());
    let broker_id = broker_ids().find(|&id| id == metadata.orig_broker_id()).or_else(|| broker_ids().next());
    let broker_id = broker_id.ok_or(DescribeError::Request(RDKafkaErrorCode::BrokerNotAvailable))?;
    let id = match fetch_topic_id(client, broker_id, topic, timeout)? {
        (0, 0) => String::new(),
        (high_bits, low_bits) => format!("{high_bits:016x}{low_bits:016x}"),
    };
    Ok(TopicDescription { id, partition_count: entry.partitions().len().try_into().unwrap_or(i32::MAX) })
}

/// Returns the high and low 64 bits of the id.
#[allow(unsafe_code)]
fn fetch_topic_id<C: ClientContext>(
    client: &Client<C>,
    broker_id: i32,
    topic: &str,
    timeout: Duration,
) -> Result<(i64, i64), DescribeError> {
    let name = CString::new(topic).map_err(|_| DescribeError::Topic(RDKafkaErrorCode::InvalidTopic))?;
    let timeout_ms = c_int::try_from(timeout.as_millis()).unwrap_or(c_int::MAX);
    // SAFETY: `client` keeps the native handle alive, and librdkafka is thread-safe. The request copies `topics` and
    // `options` and holds its own reference to `queue`, so each is destroyed once here, even after a timeout. The
    // setters accept a null error buffer of length 0. `queue` is private, so a non-null event is this request's result.
    // The descriptions belong to `event`: they are read only if `count` is 1, and before `event` is destroyed.
    unsafe {
        let handle = client.native_ptr();
        let topics = ffi::rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
        let options = ffi::rd_kafka_AdminOptions_new(handle, RDKafkaAdminOp::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS);
        ffi::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, null_mut(), 0);
        ffi::rd_kafka_AdminOptions_set_broker(options, broker_id, null_mut(), 0);
        let queue = ffi::rd_kafka_queue_new(handle);
        ffi::rd_kafka_DescribeTopics(handle, topics, options, queue);
        let event = ffi::rd_kafka_queue_poll(queue, timeout_ms);
        ffi::rd_kafka_queue_destroy(queue);
        ffi::rd_kafka_AdminOptions_destroy(options);
        ffi::rd_kafka_TopicCollection_destroy(topics);
        if event.is_null() {
            return Err(DescribeError::Request(RDKafkaErrorCode::OperationTimedOut));
        }
        let (error, mut count) = (ffi::rd_kafka_event_error(event), 0);
        let result = if error == RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR {
            let response = ffi::rd_kafka_event_DescribeTopics_result(event);
            let descriptions = ffi::rd_kafka_DescribeTopics_result_topics(response, &mut count);
            if count == 1 && ffi::rd_kafka_TopicDescription_error(*descriptions).is_null() {
                let id = ffi::rd_kafka_TopicDescription_topic_id(*descriptions);
                Ok((ffi::rd_kafka_Uuid_most_significant_bits(id), ffi::rd_kafka_Uuid_least_significant_bits(id)))
            } else {
                Err(DescribeError::Topic(RDKafkaErrorCode::UnknownTopicOrPartition))
            }
        } else {
            Err(DescribeError::Request(error.into()))
        };
        ffi::rd_kafka_event_destroy(event);
        result
    }
}
