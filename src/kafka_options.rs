//! Options for the Kafka brokers, topic and consumer group.

use meterbook_ingest::kafka::{BrokerConfig, Subscription};

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct TopicOptions {
    /// The brokers, as HOST:PORT separated by commas
    #[arg(long, env = "METERBOOK_KAFKA_BROKERS", value_name = "BROKERS", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kafka_brokers: Option<String>,
    /// The topic of usage events
    #[arg(long, env = "METERBOOK_KAFKA_TOPIC", default_value = "usage-events", value_name = "TOPIC")]
    pub kafka_topic: String,
    /// A librdkafka property, such as security.protocol=SASL_SSL. Repeat the flag, or put one per line in the variable
    #[arg(short = 'X', long, env = "METERBOOK_KAFKA_PROPERTY", hide_env_values = true, value_name = "NAME=VALUE")]
    kafka_property: Vec<String>,
}

impl TopicOptions {
    pub fn build_broker_config(&self) -> anyhow::Result<Option<BrokerConfig>> {
        let Some(brokers) = self.kafka_brokers.clone() else { return Ok(None) };
        let lines = self.kafka_property.iter().flat_map(|text| text.lines()).map(str::trim);
        let mut properties = Vec::new();
        for (line, number) in lines.filter(|line| !line.is_empty() && !line.starts_with('#')).zip(1..) {
            // `line` may contain a password, so the message omits it.
            let Some((name, value)) = line.split_once('=') else {
                anyhow::bail!("Kafka property number {number} is not NAME=VALUE");
            };
            properties.push((name.trim().to_owned(), value.trim().to_owned()));
        }
        Ok(Some(BrokerConfig { brokers, properties }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Kafka")]
pub struct WorkerOptions {
    #[command(flatten)]
    topic: TopicOptions,
    /// The consumer group. Its workers share the topic's partitions, and must write to one store
    #[arg(long, env = "METERBOOK_KAFKA_GROUP", default_value = "meterbook", value_name = "GROUP")]
    kafka_group: String,
}

impl WorkerOptions {
    /// Returns `None` without `--kafka-brokers`.
    pub fn build_subscription(&self) -> anyhow::Result<Option<Subscription>> {
        let (topic, group) = (self.topic.kafka_topic.clone(), self.kafka_group.clone());
        Ok(self.topic.build_broker_config()?.map(|broker_config| Subscription { broker_config, topic, group }))
    }
}
