//! Normalizes usage counters into disjoint buckets. Where possible, the total determines what the other counts include.
//! Contradictory counts get the interpretation with the lowest cost and a flag. No bucket is ever negative.

use super::counters::{CounterKind, Counters, FormatMarkers};
use super::format::{CacheAccounting, ReasoningAccounting, UsageFormat};
use crate::{Buckets, Flags, Quantities, Rejection, RejectionCode};

/// [`Quantities`] as 64-bit counts, before the `u32` range check, with the flags set during normalization.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct NormalizedCounts {
    input: u64,
    cache_read: u64,
    cache_write: u64,
    cache_write_long: u64,
    output: u64,
    reasoning: u64,
    audio_input: u64,
    audio_cache_read: u64,
    audio_output: u64,
    web_searches: u64,
    pub flags: Flags,
}

/// The cached tokens that the input count excludes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ExcludedCache {
    None,
    Writes,
    ReadsAndWrites,
}

/// Uses `explicit_format` if the event names one, and otherwise detects the format from `counters`.
#[inline]
pub(super) fn normalize_counters(counters: &Counters, explicit_format: Option<UsageFormat>) -> NormalizedCounts {
    let mut counts = NormalizedCounts {
        flags: counters.flags,
        web_searches: counters.get(CounterKind::WebSearches),
        ..NormalizedCounts::default()
    };
    if counters.markers.contains(FormatMarkers::COHERE) {
        // Cohere bills only its billed units. Its cached count includes template text and is not discounted.
        let has_billed_units =
            counters.contains(CounterKind::BilledInput) || counters.contains(CounterKind::BilledOutput);
        counts.input = counters.get(if has_billed_units { CounterKind::BilledInput } else { CounterKind::Prompt });
        counts.output = counters.get(if has_billed_units { CounterKind::BilledOutput } else { CounterKind::Output });
        return counts;
    }
    counts.cache_read = counters.get(CounterKind::CacheRead);
    counts.cache_write = match counters.get(CounterKind::CacheWrite) {
        0 => counters.get(CounterKind::CacheWriteShort) + counters.get(CounterKind::CacheWriteLong),
        total => total,
    };
    counts.output = counters.get(CounterKind::Output);
    counts.reasoning = counters.get(CounterKind::Reasoning);

    let mut format = explicit_format.unwrap_or_else(|| UsageFormat::from_counters(counters));
    // If `prompt_tokens` is also present, `input_tokens` is either a copy of it or Anthropic's uncached count.
    counts.input = counters.get(CounterKind::Prompt).max(counters.get(CounterKind::Input));
    if counters.get(CounterKind::Input) > 0 && format.cache == CacheAccounting::Excluded {
        counts.input = counters.get(CounterKind::Input);
    } else if !counters.contains(CounterKind::Prompt) && !counters.contains(CounterKind::Input) {
        (counts.input, format.cache) = match counters.contains(CounterKind::Uncached) {
            true => (counters.get(CounterKind::Uncached), CacheAccounting::Excluded),
            false => (counts.derive_input_from_total(counters, format), format.cache),
        };
    }
    if !counters.has_input() && !counters.contains(CounterKind::Total) {
        counts.flags |= Flags::NO_INPUT_COUNT;
    }
    let excluded = counts.reconcile_with_total(counters, format, explicit_format.is_some());
    counts.subtract_cache_from_input(excluded);
    counts.input += counters.get(CounterKind::ExtraInput);
    counts.set_subset_counts(counters);
    counts
}

impl NormalizedCounts {
    /// Needed because some embedding APIs report only a total.
    fn derive_input_from_total(&self, counters: &Counters, format: UsageFormat) -> u64 {
        let cached = if format.cache == CacheAccounting::Excluded { self.cache_read + self.cache_write } else { 0 };
        let reasoning = if format.reasoning == ReasoningAccounting::Excluded { self.reasoning } else { 0 };
        counters
            .get(CounterKind::Total)
            .saturating_sub(self.output + cached + reasoning + counters.get(CounterKind::ExtraInput))
    }

    /// Makes `output` include all reasoning tokens, and returns which cached tokens the input count excludes.
    #[inline]
    fn reconcile_with_total(
        &mut self,
        counters: &Counters,
        format: UsageFormat,
        is_explicit_format: bool,
    ) -> ExcludedCache {
        let cached = self.cache_read + self.cache_write;
        let default_excluded = match format.cache {
            CacheAccounting::Excluded => ExcludedCache::ReadsAndWrites,
            CacheAccounting::Ambiguous if cached > self.input => ExcludedCache::ReadsAndWrites,
            CacheAccounting::Ambiguous | CacheAccounting::Included => ExcludedCache::None,
        };
        let default_excludes_reasoning = format.reasoning != ReasoningAccounting::Included;
        let (mut excluded, mut excludes_reasoning, mut surplus) = (default_excluded, default_excludes_reasoning, 0);

        let total = counters.get(CounterKind::Total);
        if total > 0 && format.reasoning != ReasoningAccounting::ExcludedFromTotal {
            let base_total = self.input + counters.get(CounterKind::ExtraInput) + self.output;
            let compute_total = |(excluded, excludes_reasoning)| {
                let cached = match excluded {
                    ExcludedCache::None => 0,
                    ExcludedCache::Writes => self.cache_write,
                    ExcludedCache::ReadsAndWrites => cached,
                };
                base_total + cached + if excludes_reasoning { self.reasoning } else { 0 }
            };
            let candidates =
                [default_excluded, ExcludedCache::ReadsAndWrites, ExcludedCache::Writes, ExcludedCache::None]
                    .into_iter();
            let mut candidates = candidates
                .flat_map(|excluded| [(excluded, default_excludes_reasoning), (excluded, !default_excludes_reasoning)]);
            match candidates.find(|&candidate| compute_total(candidate) == total) {
                Some(candidate) => (excluded, excludes_reasoning) = candidate,
                None if total > compute_total((default_excluded, default_excludes_reasoning)) => {
                    surplus = total - compute_total((default_excluded, default_excludes_reasoning))
                }
                None => self.flags |= Flags::TOTAL_TOO_SMALL,
            }
            // Proxies compute a total of input plus output even if the input count excludes cached tokens.
            let cache_exceeds_input = match excluded {
                ExcludedCache::None => cached > self.input,
                ExcludedCache::Writes => self.cache_read > self.input,
                ExcludedCache::ReadsAndWrites => false,
            };
            if default_excluded == ExcludedCache::ReadsAndWrites && (is_explicit_format || cache_exceeds_input) {
                excluded = ExcludedCache::ReadsAndWrites;
            }
        }
        if excluded != ExcludedCache::None && format.cache != CacheAccounting::Excluded {
            self.flags |= Flags::CACHE_OUTSIDE_INPUT;
        }
        if excludes_reasoning {
            self.output += self.reasoning;
        }
        if surplus > 0 {
            self.flags |= Flags::UNEXPLAINED_TOTAL;
            self.output += surplus;
            self.reasoning = (self.reasoning + surplus).min(self.output);
        }
        if self.reasoning > self.output {
            self.flags |= Flags::REASONING_EXCEEDS_OUTPUT;
            self.reasoning = self.output;
        }
        excluded
    }

    #[inline]
    fn subtract_cache_from_input(&mut self, excluded: ExcludedCache) {
        if excluded == ExcludedCache::ReadsAndWrites {
            return;
        }
        if self.cache_read > self.input {
            self.flags |= Flags::CACHE_EXCEEDS_PROMPT;
            self.cache_read = self.input;
        }
        if excluded == ExcludedCache::None {
            if self.cache_read + self.cache_write > self.input {
                let overlap = self.cache_read > 0 && self.cache_write <= self.input;
                self.flags |= if overlap { Flags::READS_OVERLAP_WRITES } else { Flags::CACHE_EXCEEDS_PROMPT };
                self.cache_write = self.cache_write.min(self.input).saturating_sub(self.cache_read);
            }
            self.input -= self.cache_write;
        }
        self.input -= self.cache_read;
    }

    /// Sets the long-TTL and audio counts, each clamped to the bucket that contains it.
    #[inline]
    fn set_subset_counts(&mut self, counters: &Counters) {
        let mut clamp_subset = |count: u64, limit: u64| {
            if count > limit {
                self.flags |= Flags::CONFLICTING_COUNTS;
            }
            count.min(limit)
        };
        self.cache_write_long = clamp_subset(counters.get(CounterKind::CacheWriteLong), self.cache_write);
        self.audio_output = clamp_subset(counters.get(CounterKind::AudioOutput), self.output);
        let audio = counters.get(CounterKind::AudioPrompt) + counters.get(CounterKind::AudioExtraInput);
        let audio = clamp_subset(audio, self.input + self.cache_read + self.cache_write);
        // Modality and caching partition the prompt independently. Audio beyond `input + cache_write` is a cache read.
        let min_audio_cache_read = audio.saturating_sub(self.input + self.cache_write);
        self.audio_cache_read =
            clamp_subset(counters.get(CounterKind::AudioCacheRead), self.cache_read).max(min_audio_cache_read);
        self.audio_input = audio.saturating_sub(self.audio_cache_read).min(self.input);
    }

    pub(super) fn output_tokens(&self) -> u64 {
        self.output
    }

    pub(super) fn add_counts(&mut self, other: &NormalizedCounts) {
        self.input += other.input;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.cache_write_long += other.cache_write_long;
        self.output += other.output;
        self.reasoning += other.reasoning;
        self.audio_input += other.audio_input;
        self.audio_cache_read += other.audio_cache_read;
        self.audio_output += other.audio_output;
        self.web_searches += other.web_searches;
        self.flags |= other.flags;
    }

    #[inline]
    pub(super) fn build_quantities(&self) -> Result<Quantities, Rejection> {
        let to_u32 = |name: &str, count: u64| {
            u32::try_from(count).map_err(|_| {
                let message = format!("{name} in usage adds up to more than the limit of 4,294,967,295");
                Rejection::new(RejectionCode::TooManyTokens, message)
            })
        };
        Ok(Quantities {
            tokens: Buckets {
                input: to_u32("input", self.input)?,
                cache_read: to_u32("cache_read", self.cache_read)?,
                cache_write: to_u32("cache_write", self.cache_write)?,
                cache_write_long: to_u32("cache_write", self.cache_write_long)?,
                output: to_u32("output", self.output)?,
                reasoning: to_u32("output", self.reasoning)?,
            },
            audio_input: to_u32("input", self.audio_input)?,
            audio_cache_read: to_u32("cache_read", self.audio_cache_read)?,
            audio_output: to_u32("output", self.audio_output)?,
            web_searches: to_u32("web_search", self.web_searches)?,
        })
    }
}
