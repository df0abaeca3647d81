//! The counters of a usage object, identified by meaning instead of by field name.

use crate::Flags;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CounterKind {
    /// An input count whose field name implies the entire prompt.
    Prompt,
    /// An input count that includes cached tokens in some formats and excludes them in others.
    Input,
    /// An input count that always excludes cached tokens.
    Uncached,
    Output,
    Total,
    CacheRead,
    CacheWrite,
    CacheWriteShort,
    CacheWriteLong,
    Reasoning,
    /// Input excluded from the prompt count: Gemini's tool results, Perplexity's citations.
    ExtraInput,
    BilledInput,
    BilledOutput,
    /// Audio tokens in the entire prompt, cached or not.
    AudioPrompt,
    AudioExtraInput,
    AudioCacheRead,
    AudioOutput,
    WebSearches,
}

const COUNTER_KIND_COUNT: usize = CounterKind::WebSearches as usize + 1;

bitflags::bitflags! {
    /// Evidence for format detection, set by the field names found in a usage object.
    #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
    pub(crate) struct FormatMarkers: u16 {
        const OTEL = 1 << 0;
        const COHERE = 1 << 1;
        const GEMINI = 1 << 2;
        const CONVERSE = 1 << 3;
        const AI_SDK_5 = 1 << 4;
        const ANTHROPIC = 1 << 5;
        /// The usage has a breakdown of the input count, so that count includes cached tokens.
        const INPUT_DETAILS = 1 << 6;
        const XAI = 1 << 7;
        const PERPLEXITY = 1 << 8;
    }
}

/// One value per [`CounterKind`], with a bit mask of the kinds that were present.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Counters {
    values: [u32; COUNTER_KIND_COUNT],
    present_mask: u32,
    pub markers: FormatMarkers,
    pub flags: Flags,
}

impl Counters {
    #[inline]
    pub(crate) fn contains(&self, kind: CounterKind) -> bool {
        self.present_mask >> kind as u32 & 1 == 1
    }

    /// Returns zero if the counter is absent.
    #[inline]
    pub(crate) fn get(&self, kind: CounterKind) -> u64 {
        self.values[kind as usize].into()
    }

    /// Merges `value` from one of the counter's aliases. Format converters write zero to unused aliases, so a non-zero
    /// value replaces zero. Of two different non-zero values, the one with the lower cost is kept.
    #[inline]
    pub(crate) fn merge_value(&mut self, kind: CounterKind, value: u32) {
        let current = &mut self.values[kind as usize];
        if *current == 0 {
            *current = value;
        } else if value != 0 && value != *current {
            *current = if kind == CounterKind::CacheRead { value.max(*current) } else { value.min(*current) };
            self.flags |= Flags::CONFLICTING_COUNTS;
        }
        self.present_mask |= 1 << kind as u32;
    }

    /// Overwrites each counter that is present in the `later` snapshot.
    pub(crate) fn apply_snapshot(&mut self, later: &Counters) {
        for (index, value) in self.values.iter_mut().enumerate() {
            if later.present_mask >> index & 1 == 1 {
                *value = later.values[index];
            }
        }
        self.present_mask |= later.present_mask;
        self.markers |= later.markers;
        self.flags |= later.flags;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.present_mask == 0 && !self.markers.contains(FormatMarkers::COHERE)
    }

    pub(crate) fn has_input(&self) -> bool {
        [CounterKind::Prompt, CounterKind::Input, CounterKind::Uncached, CounterKind::BilledInput]
            .into_iter()
            .any(|kind| self.contains(kind))
    }

    pub(crate) fn is_all_zero(&self) -> bool {
        self.values == [0; COUNTER_KIND_COUNT]
    }
}
