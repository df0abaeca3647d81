//! Provider-independent usage quantities of a request.

use serde::{Deserialize, Serialize};

/// Token counts by category. `input`, `cache_read`, `cache_write` and `output` are disjoint.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Buckets {
    /// Prompt tokens that were neither read from the cache nor written to it.
    pub input: u32,
    pub cache_read: u32,
    pub cache_write: u32,
    /// The subset of `cache_write` with the long TTL.
    pub cache_write_long: u32,
    pub output: u32,
    /// A subset of `output`.
    pub reasoning: u32,
}

impl Buckets {
    /// The total prompt size, including cache reads and writes.
    pub fn prompt_tokens(&self) -> u64 {
        u64::from(self.input) + u64::from(self.cache_read) + u64::from(self.cache_write)
    }
}

/// All billable quantities of a line. Each audio count is a subset of the corresponding bucket in `tokens`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Quantities {
    pub tokens: Buckets,
    pub audio_input: u32,
    pub audio_cache_read: u32,
    pub audio_output: u32,
    pub web_searches: u32,
}
