use std::collections::{HashMap, HashSet};

use jiff::Timestamp;
use serde_json::Value;

use crate::config::{DAY_MS, HOUR_MS};
use crate::{TrafficConfig, TrafficGenerator, UsageFormats};

fn generate_lines(config: TrafficConfig) -> Vec<Vec<u8>> {
    let (mut generator, mut line) = (TrafficGenerator::new(config), Vec::new());
    std::iter::from_fn(|| generator.write_next(&mut line).then(|| std::mem::take(&mut line))).collect()
}

fn generate_events(config: TrafficConfig) -> Vec<Value> {
    generate_lines(config).iter().map(|line| serde_json::from_slice(line).unwrap()).collect()
}

fn build_config(event_count: u64) -> TrafficConfig {
    TrafficConfig { events: event_count, ..TrafficConfig::default() }
}

fn parse_timestamp_ms(event: &Value) -> i64 {
    event["timestamp"].as_str().unwrap().parse::<Timestamp>().unwrap().as_millisecond()
}

fn count_distinct(events: &[Value], field: &str) -> usize {
    events.iter().map(|event| event[field].as_str().unwrap()).collect::<HashSet<_>>().len()
}

#[test]
fn generator_repeats_events_for_same_config_and_changes_ids_for_other_seed_or_period() {
    assert_eq!(generate_lines(build_config(500)), generate_lines(build_config(500)));
    let base = TrafficConfig { anomalies: false, ..build_config(500) };
    let configs = [TrafficConfig { seed: 2, ..base }, TrafficConfig { to_ms: base.to_ms + 1, ..base }, base];
    let events: Vec<_> = configs.into_iter().flat_map(generate_events).collect();
    assert_eq!(count_distinct(&events, "request_id"), 1_500);
}

#[test]
fn timestamps_stay_within_period_at_any_event_rate() {
    for (event_count, duration_ms) in [(0, 1_000), (1, 1_000), (12_000, 1), (12_000, 60_000), (300, 365 * DAY_MS)] {
        let from_ms = TrafficConfig::default().from_ms + 1_234;
        let to_ms = from_ms + duration_ms;
        let events = generate_events(TrafficConfig { from_ms, to_ms, ..build_config(event_count) });
        assert_eq!(events.len() as u64, event_count);
        assert!(events.iter().all(|event| (from_ms..to_ms).contains(&parse_timestamp_ms(event))));
    }
}

#[test]
fn default_traffic_is_skewed_by_hour_and_account_and_includes_anomalies() {
    let events = generate_events(build_config(20_000));
    let count_events = |predicate: &dyn Fn(&Value) -> bool| events.iter().filter(|event| predicate(event)).count();
    let count_in_hour = |hour| count_events(&|event| parse_timestamp_ms(event) / HOUR_MS % 24 == hour);
    let count_in_account = |account: &str| count_events(&|event| event["account"] == account);
    assert!(count_in_hour(14) > 2 * count_in_hour(3));
    assert!(count_in_account("acct-001") > 5 * count_in_account("acct-030"));
    assert!(count_distinct(&events, "model") >= 20);
    assert!(count_distinct(&events, "request_id") < events.len());
    for field in ["estimate", "revision"] {
        assert!(count_events(&|event| !event[field].is_null()) > 0, "{field}");
    }
    assert!(count_events(&|event| event["status"] == 429) > 0);
    let mean_bytes = events.iter().map(|event| event.to_string().len()).sum::<usize>() / events.len();
    assert!((330..450).contains(&mean_bytes), "{mean_bytes}");
}

#[test]
fn turn_without_cache_fault_reads_whole_cached_prefix_before_expiry() {
    let mut previous_turns: HashMap<String, (i64, u64)> = HashMap::new();
    let mut checked_turn_count = 0;
    for event in generate_events(TrafficConfig { anomalies: false, ..build_config(5_000) }) {
        let Some(session) = event["session"].as_str() else { continue };
        let Some(read_tokens) = event["usage"]["cache_read_input_tokens"].as_u64() else { continue };
        let timestamp_ms = parse_timestamp_ms(&event);
        let turn = (timestamp_ms, read_tokens + event["usage"]["cache_creation_input_tokens"].as_u64().unwrap());
        if let Some((previous_ms, cached_tokens)) = previous_turns.insert(session.to_owned(), turn) {
            assert_eq!(read_tokens, cached_tokens);
            assert!((1..300_000).contains(&(timestamp_ms - previous_ms)));
            checked_turn_count += 1;
        }
    }
    assert!(checked_turn_count > 100);
}

#[test]
fn chat_format_option_writes_chat_completions_usage_for_every_model() {
    let config = TrafficConfig { formats: UsageFormats::Chat, anomalies: false, ..build_config(2_000) };
    let events = generate_events(config);
    assert!(events.iter().all(|event| event["usage"]["prompt_tokens_details"]["cached_tokens"].is_u64()));
}
