//! Distributes events over a period, at a rate that is highest on weekday afternoons and lower at night and weekends.

use crate::config::{DAY_MS, HOUR_MS};

const UTC_HOUR_WEIGHTS: [u8; 24] =
    [30, 25, 22, 20, 21, 26, 36, 52, 70, 84, 90, 88, 84, 92, 100, 100, 96, 86, 74, 64, 56, 48, 42, 35];
/// Starts at Thursday, the weekday of the Unix epoch.
const WEEKDAY_WEIGHTS: [u8; 7] = [98, 84, 42, 38, 92, 100, 100];

/// Maps event indices to timestamps. The period is split at UTC hours into buckets, weighted by length times rate.
pub(crate) struct ArrivalDistribution {
    to_ms: i64,
    weight_per_event: f64,
    /// The start of the bucket that contains the latest event, and the total weight of all earlier buckets.
    bucket_start_ms: i64,
    cumulative_weight: f64,
}

impl ArrivalDistribution {
    pub(crate) fn new(from_ms: i64, to_ms: i64, event_count: u64) -> Self {
        let to_ms = to_ms.max(from_ms + 1);
        let bucket_starts = std::iter::successors(Some(from_ms), |&start_ms| {
            Some(compute_bucket_end(start_ms, to_ms)).filter(|&end_ms| end_ms < to_ms)
        });
        let total_weight: f64 = bucket_starts.map(|start_ms| compute_bucket_weight(start_ms, to_ms)).sum();
        let weight_per_event = total_weight / event_count.max(1) as f64;
        Self { to_ms, weight_per_event, bucket_start_ms: from_ms, cumulative_weight: 0.0 }
    }

    /// Returns the event's timestamp in Unix milliseconds. `event_index` must not decrease between calls.
    pub(crate) fn advance_to_event(&mut self, event_index: u64) -> i64 {
        let target_weight = event_index as f64 * self.weight_per_event;
        loop {
            let start_ms = self.bucket_start_ms;
            let (end_ms, weight) =
                (compute_bucket_end(start_ms, self.to_ms), compute_bucket_weight(start_ms, self.to_ms));
            if target_weight < self.cumulative_weight + weight || end_ms == self.to_ms {
                let offset_ms = (target_weight - self.cumulative_weight) / compute_relative_rate(start_ms);
                return (start_ms + offset_ms as i64).min(end_ms - 1);
            }
            self.cumulative_weight += weight;
            self.bucket_start_ms = end_ms;
        }
    }
}

fn compute_bucket_end(start_ms: i64, to_ms: i64) -> i64 {
    ((start_ms.div_euclid(HOUR_MS) + 1) * HOUR_MS).min(to_ms)
}

fn compute_bucket_weight(start_ms: i64, to_ms: i64) -> f64 {
    (compute_bucket_end(start_ms, to_ms) - start_ms) as f64 * compute_relative_rate(start_ms)
}

fn compute_relative_rate(timestamp_ms: i64) -> f64 {
    let day_number = timestamp_ms.div_euclid(DAY_MS);
    let hour_weight = UTC_HOUR_WEIGHTS[(timestamp_ms.rem_euclid(DAY_MS) / HOUR_MS) as usize];
    let weekday_weight = WEEKDAY_WEIGHTS[day_number.rem_euclid(7) as usize];
    // A 23-day cycle makes consecutive weeks differ.
    let cycle_weight = 88 + (day_number * 10).rem_euclid(23);
    f64::from(hour_weight) * f64::from(weekday_weight) * cycle_weight as f64
}
