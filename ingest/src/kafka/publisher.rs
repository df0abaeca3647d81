//! Sends events to a topic, for generated traffic.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError as ClientError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use tokio_util::sync::CancellationToken;

use super::config::{BrokerConfig, KafkaError, validate_topic_name};

const METADATA_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a flush still waits for in-flight events after cancellation.
const FLUSH_GRACE_PERIOD: Duration = Duration::from_secs(2);

/// A blocking producer for one topic.
pub struct Publisher {
    producer: BaseProducer<FirstErrorContext>,
    topic: String,
}

impl Publisher {
    /// Fails unless a broker responds within `METADATA_TIMEOUT`.
    pub fn new(broker_config: &BrokerConfig, topic: &str) -> Result<Publisher, KafkaError> {
        validate_topic_name(topic)?;
        let producer: BaseProducer<_> =
            broker_config.build_producer_config()?.create_with_context(FirstErrorContext::default())?;
        if let Err(error) = producer.client().fetch_metadata(Some(topic), METADATA_TIMEOUT) {
            // The connection error is delivered only by a poll.
            producer.poll(Duration::from_millis(100));
            let cause = producer.context().connection_error.get().cloned().unwrap_or_else(|| error.to_string());
            return Err(KafkaError::NoBroker { brokers: broker_config.brokers.clone(), cause });
        }
        Ok(Publisher { producer, topic: topic.to_owned() })
    }

    /// Queues an event, and blocks while the queue is full. Fails if the delivery of any earlier event has failed.
    pub fn send_event(&self, event: &[u8]) -> Result<(), KafkaError> {
        loop {
            match self.producer.send(BaseRecord::<(), _>::to(&self.topic).payload(event)) {
                Ok(()) => return self.poll_deliveries(Duration::ZERO),
                Err((ClientError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    self.poll_deliveries(Duration::from_millis(5))?;
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
    }

    /// Waits until the brokers have acknowledged every event, or for `FLUSH_GRACE_PERIOD` after `stop_token` is
    /// cancelled.
    pub fn flush_events(self, stop_token: &CancellationToken) -> Result<(), KafkaError> {
        let mut stopped_at = None;
        while self.producer.in_flight_count() > 0 {
            if stop_token.is_cancelled() && stopped_at.get_or_insert_with(Instant::now).elapsed() > FLUSH_GRACE_PERIOD {
                return Err(KafkaError::Stopped);
            }
            self.poll_deliveries(Duration::from_millis(5))?;
        }
        self.poll_deliveries(Duration::ZERO)
    }

    fn poll_deliveries(&self, timeout: Duration) -> Result<(), KafkaError> {
        self.producer.poll(timeout);
        self.producer.context().delivery_error.get().map_or(Ok(()), |error| Err(error.clone().into()))
    }
}

/// Records the producer's first connection error and first delivery error.
#[derive(Default)]
struct FirstErrorContext {
    connection_error: OnceLock<String>,
    delivery_error: OnceLock<ClientError>,
}

/// librdkafka reports every connection attempt. They are logged at debug level, since the publisher returns one error
/// for all of them.
impl ClientContext for FirstErrorContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "{message}");
    }

    fn error(&self, error: ClientError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        self.connection_error.get_or_init(|| reason.to_owned());
    }
}

impl ProducerContext for FirstErrorContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.delivery_error.get_or_init(|| error.clone());
        }
    }
}
