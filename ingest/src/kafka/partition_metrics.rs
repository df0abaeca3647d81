//! Metrics that are labelled by topic and partition.

pub(super) fn set_lag_gauges(topic: &str, partition: i32, offset_lag: u64, time_lag_ms: i64) {
    let labels = build_labels(topic, partition);
    metrics::gauge!("meterbook_kafka_lag", &labels).set(offset_lag as f64);
    metrics::gauge!("meterbook_kafka_freshness_seconds", &labels).set(time_lag_ms as f64 / 1_000.0);
}

pub(super) fn record_lost_offsets(topic: &str, partition: i32, lost_count: u64) {
    metrics::counter!("meterbook_kafka_lost_offsets_total", &build_labels(topic, partition)).increment(lost_count);
}

fn build_labels(topic: &str, partition: i32) -> [(&'static str, String); 2] {
    [("topic", topic.to_owned()), ("partition", partition.to_string())]
}
