//! librdkafka properties: the fixed ones that the delivery guarantees require, the defaults, and the operator's
//! overrides.

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

/// The name and value of each fixed property, and the reason that it cannot be changed.
const FIXED_PROPERTIES: &[(&str, &str, &str)] = &[
    ("enable.auto.offset.store", "false", "an offset is stored only once its rows are durable"),
    ("enable.auto.commit", "true", "stored offsets are committed in the background"),
    ("auto.offset.reset", "error", "the worker starts from the oldest message, and reports any that retention deleted"),
    ("check.crcs", "true", "a damaged message must not be billed"),
    ("isolation.level", "read_committed", "a message of an aborted transaction must not be billed"),
    ("group.protocol", "classic", "the worker requires eager rebalancing"),
    ("partition.assignment.strategy", "range,roundrobin", "the worker requires eager rebalancing"),
];

/// Properties that are set by a command-line flag, each with its error hint.
const PROPERTIES_WITH_FLAGS: &[(&str, &str)] = &[
    ("bootstrap.servers", "use --kafka-brokers"),
    ("metadata.broker.list", "use --kafka-brokers"),
    ("group.id", "use --kafka-group"),
];

const CONSUMER_DEFAULTS: &[(&str, &str)] = &[
    ("auto.commit.interval.ms", "1000"),
    // How long the partitions of a crashed worker go unread.
    ("session.timeout.ms", "15000"),
    ("heartbeat.interval.ms", "1000"),
    // Finds a new topic or partition in seconds instead of five minutes.
    ("topic.metadata.refresh.interval.ms", "5000"),
    ("reconnect.backoff.max.ms", "2000"),
    // With the default, a worker that empties its queue then idles for a second.
    ("fetch.queue.backoff.ms", "5"),
    // Other requests to a broker are queued behind a fetch.
    ("fetch.wait.max.ms", "100"),
    // These bound memory. The first two count compressed bytes, and a larger message is still fetched.
    ("max.partition.fetch.bytes", "2097152"),
    ("fetch.max.bytes", "4194304"),
    ("queued.max.messages.kbytes", "32768"),
];

const PRODUCER_DEFAULTS: &[(&str, &str)] = &[
    ("enable.idempotence", "true"),
    ("compression.type", "lz4"),
    ("linger.ms", "20"),
    // Fails a delivery to unreachable brokers after 30 seconds instead of five minutes.
    ("message.timeout.ms", "30000"),
];

/// Broker connection settings. It does not implement `Debug`, since properties can hold passwords.
#[derive(Clone)]
pub struct BrokerConfig {
    /// `host:port`, separated by commas.
    pub brokers: String,
    /// Passed to librdkafka.
    pub properties: Vec<(String, String)>,
}

/// The topic that a worker consumes, and its consumer group.
#[derive(Clone)]
pub struct Subscription {
    pub broker_config: BrokerConfig,
    pub topic: String,
    pub group: String,
}

#[derive(Debug, thiserror::Error)]
pub enum KafkaError {
    #[error("the Kafka property {name} cannot be set: {reason}")]
    Property { name: String, reason: String },
    #[error("{0:?} is not a Kafka topic name, which has 1 to 249 letters, digits, dots, underscores and hyphens")]
    Topic(String),
    #[error("the name of the Kafka consumer group is empty")]
    Group,
    #[error("no Kafka broker answers at {brokers}; check --kafka-brokers and -X ({cause})")]
    NoBroker { brokers: String, cause: String },
    #[error("stopped before the brokers had acknowledged every event")]
    Stopped,
    #[error("Kafka: {0}")]
    Client(rdkafka::error::KafkaError),
    #[error("the Kafka worker ended unexpectedly")]
    Crashed,
}

impl From<rdkafka::error::KafkaError> for KafkaError {
    fn from(error: rdkafka::error::KafkaError) -> KafkaError {
        match error {
            // rdkafka's message includes the value, which may be a password under a misspelt name.
            rdkafka::error::KafkaError::ClientConfig(_, reason, name, _) => KafkaError::Property { name, reason },
            other => KafkaError::Client(other),
        }
    }
}

impl BrokerConfig {
    pub(super) fn build_producer_config(&self) -> Result<ClientConfig, KafkaError> {
        self.build_client_config(PRODUCER_DEFAULTS)
    }

    fn build_client_config(&self, defaults: &[(&str, &str)]) -> Result<ClientConfig, KafkaError> {
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Warning);
        config.set("bootstrap.servers", &self.brokers).set("client.id", "meterbook");
        // The statically linked OpenSSL does not know this system's CA certificate path.
        if !self.properties.iter().any(|(name, _)| name.starts_with("ssl.ca.")) {
            config.set("ssl.ca.location", "probe");
        }
        for (name, value) in defaults {
            config.set(*name, *value);
        }
        for (name, value) in &self.properties {
            if let Some(reason) = find_rejection_reason(name, value) {
                return Err(KafkaError::Property { name: name.clone(), reason: reason.into() });
            }
            config.set(name, value);
        }
        Ok(config)
    }
}

impl Subscription {
    pub(super) fn build_consumer_config(&self) -> Result<ClientConfig, KafkaError> {
        validate_topic_name(&self.topic)?;
        if self.group.is_empty() {
            return Err(KafkaError::Group);
        }
        let mut config = self.broker_config.build_client_config(CONSUMER_DEFAULTS)?;
        config.set("group.id", &self.group);
        for (name, value, _) in FIXED_PROPERTIES {
            config.set(*name, *value);
        }
        Ok(config)
    }
}

/// Also rejects a leading `^`, which librdkafka would interpret as a regular expression.
pub(super) fn validate_topic_name(topic: &str) -> Result<(), KafkaError> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    if (1..=249).contains(&topic.len()) && topic.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(KafkaError::Topic(topic.into()))
}

fn find_rejection_reason(name: &str, value: &str) -> Option<&'static str> {
    // librdkafka also accepts topic properties with this prefix.
    let name = name.strip_prefix("topic.").unwrap_or(name);
    let fixed = FIXED_PROPERTIES.iter().find(|fixed| fixed.0 == name && fixed.1 != value).map(|fixed| fixed.2);
    fixed.or_else(|| PROPERTIES_WITH_FLAGS.iter().find(|option| option.0 == name).map(|option| option.1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_config_with(name: &str, value: &str) -> Result<ClientConfig, KafkaError> {
        let broker_config =
            BrokerConfig { brokers: "127.0.0.1:9092".into(), properties: vec![(name.into(), value.into())] };
        let config =
            Subscription { broker_config, topic: "events".into(), group: "group".into() }.build_consumer_config()?;
        config.create_native_config()?;
        Ok(config)
    }

    #[test]
    fn fixed_property_override_is_rejected_by_name() {
        for (name, value) in [
            ("enable.auto.offset.store", "true"),
            ("auto.offset.reset", "latest"),
            ("topic.auto.offset.reset", "latest"),
            ("group.id", "other"),
        ] {
            let message = build_config_with(name, value).unwrap_err().to_string();
            assert!(message.contains(name), "{message}");
        }
    }

    #[test]
    fn other_properties_pass_through_and_override_defaults() {
        for (name, value) in [("security.protocol", "SASL_SSL"), ("session.timeout.ms", "9000"), ("check.crcs", "true")]
        {
            assert_eq!(build_config_with(name, value).unwrap().get(name), Some(value));
        }
    }

    #[test]
    fn unknown_property_error_has_the_name_but_not_the_value() {
        let message = build_config_with("sasl.pasword", "secret-value").unwrap_err().to_string();
        assert!(message.contains("sasl.pasword") && !message.contains("secret-value"), "{message}");
    }

    #[test]
    fn topic_validation_rejects_patterns_lists_and_empty_names() {
        assert!(validate_topic_name("usage-events_v1.eu").is_ok());
        for topic in ["", "^usage.*", "a,b", "a\0"] {
            assert!(validate_topic_name(topic).is_err(), "{topic}");
        }
    }
}
