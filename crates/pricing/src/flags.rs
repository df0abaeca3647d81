//! Anomalies detected in a request. The bits are stored, so a bit must never change its meaning.

bitflags::bitflags! {
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
    pub struct Flags: u32 {
        const CACHE_MARKERS_DROPPED = 1 << 0;
        const UNREAD_CACHE_COUNTER = 1 << 1;
        const CACHE_EXCEEDS_PROMPT = 1 << 2;
        const READS_OVERLAP_WRITES = 1 << 3;
        const REASONING_EXCEEDS_OUTPUT = 1 << 4;
        const UNEXPLAINED_TOTAL = 1 << 5;
        const TOTAL_TOO_SMALL = 1 << 6;
        const CACHE_OUTSIDE_INPUT = 1 << 7;
        const CONFLICTING_COUNTS = 1 << 8;
        const STREAM_CUT_OFF = 1 << 9;
        const UNEXPRESSED_CHARGE = 1 << 10;
        const UNKNOWN_PLAN = 1 << 11;
        const NO_INPUT_COUNT = 1 << 12;
        const REGIONAL_PRICE = 1 << 13;
    }
}

/// The name and description of each flag, indexed by bit number.
const FLAG_DESCRIPTIONS: [(&str, &str); 14] = [
    ("cache_markers_dropped", "The gateway lost the cache_control markers in translating the request."),
    ("unread_cache_counter", "The usage has a field that looks like a cache counter and that no format reads."),
    ("cache_exceeds_prompt", "More tokens were cached than the prompt holds, so the cached count was cut to fit."),
    ("reads_overlap_writes", "Cache reads and writes together exceed the prompt. Tokens in both count as reads."),
    ("reasoning_exceeds_output", "Reasoning exceeds the output that holds it, so it was cut to fit."),
    ("unexplained_total", "The total has a surplus that no field explains. It counts as reasoning output."),
    ("total_too_small", "The total is less than its parts. The parts were priced."),
    (
        "cache_outside_input",
        "The counts show that cached tokens lie outside the input count, unusually for the format.",
    ),
    ("conflicting_counts", "Two fields for the same tokens disagree, or a part exceeds its whole."),
    ("stream_cut_off", "The stream ended before its final usage, so the rest is estimated."),
    ("unexpressed_charge", "The provider has a charge for this model that the catalog cannot express."),
    ("unknown_plan", "The event names a plan that the catalog does not have at that time, so it was not applied."),
    ("no_input_count", "No count of input was found, so no input was charged."),
    ("regional_price", "The request was kept within one region. The provider's surcharge for that is not in the cost."),
];

impl Flags {
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        (0..).zip(FLAG_DESCRIPTIONS).filter(move |(bit, _)| self.bits() >> bit & 1 == 1).map(|(_, (name, _))| name)
    }

    /// Returns the user-facing description of the flag `name`, or an empty string for an unknown name.
    pub fn describe_flag(name: &str) -> &'static str {
        FLAG_DESCRIPTIONS.iter().find(|(flag_name, _)| *flag_name == name).map_or("", |(_, description)| description)
    }
}
