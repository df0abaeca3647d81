//! The parameters of generated traffic.

pub(crate) const HOUR_MS: i64 = 3_600_000;
pub(crate) const DAY_MS: i64 = 24 * HOUR_MS;

#[derive(Clone, Debug)]
pub struct TrafficConfig {
    pub seed: u64,
    /// The number of events to generate, including resends and corrections.
    pub events: u64,
    /// The inclusive start of the period, in Unix milliseconds.
    pub from_ms: i64,
    /// The exclusive end of the period.
    pub to_ms: i64,
    pub accounts: u32,
    pub formats: UsageFormats,
    /// Adds resends, corrections, estimates, failed requests and an unpriced model.
    pub anomalies: bool,
    /// Adds a few API keys, each with a different cause of lost prompt-cache savings.
    pub cache_faults: bool,
}

/// Selects the format of each event's `usage` object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UsageFormats {
    /// The native format of each model's provider.
    #[default]
    Mixed,
    /// The Chat Completions format for every model, with no cache writes.
    Chat,
}

impl Default for TrafficConfig {
    /// Covers the 30 days from 2026-10-01.
    fn default() -> Self {
        let from_ms = 1_790_812_800_000;
        Self {
            seed: 1,
            events: 100_000,
            from_ms,
            to_ms: from_ms + 30 * DAY_MS,
            accounts: 40,
            formats: UsageFormats::Mixed,
            anomalies: true,
            cache_faults: false,
        }
    }
}
