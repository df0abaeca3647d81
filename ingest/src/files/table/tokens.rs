//! Converts a row's token columns to a usage object, which the pipeline normalizes like that of any provider.

use super::columns::{COUNT_KINDS, CountKind, INPUT_KINDS};
use super::json_writer::JsonObjectWriter;
use super::options::InputTokens::{self, ExcludesCache, IncludesCache};

const AMBIGUOUS_INPUT: &str = "input_tokens may or may not include the cached tokens, as providers differ; \
                               pass --input-tokens includes-cache or --input-tokens excludes-cache";

/// The counts of one row, indexed by `CountKind`. An empty cell is `None`.
#[derive(Default)]
pub(super) struct TokenCounts([Option<u64>; COUNT_KINDS]);

impl TokenCounts {
    pub fn set_count(&mut self, count: CountKind, value: u64) {
        self.0[count as usize] = Some(value);
    }

    pub fn has_input(&self) -> bool {
        INPUT_KINDS.iter().any(|&count| self.0[count as usize].is_some())
    }

    pub fn has_nonzero_count(&self) -> bool {
        self.0.iter().flatten().any(|&count| count > 0)
    }

    /// Adds `usage` to `event`, with the models and tokens of `additional_lines`. Fails if the charge depends on
    /// whether the `input_tokens` column includes cached tokens and the `input_tokens` option is `None`.
    pub fn write_usage(
        &self,
        additional_lines: &[(&str, Self)],
        input_tokens: Option<InputTokens>,
        event: &mut JsonObjectWriter<'_>,
    ) -> Result<(), String> {
        let has_cached_tokens =
            self.sum_counts(&[CountKind::CacheRead, CountKind::CacheWrite, CountKind::CacheWriteLong]) > 0;
        let (input, input_semantics) = match INPUT_KINDS.map(|count| self.0[count as usize]) {
            [Some(uncached), ..] => (uncached, ExcludesCache),
            [_, Some(prompt), _] => (prompt, IncludesCache),
            [.., Some(input)] if has_cached_tokens => (input, input_tokens.ok_or(AMBIGUOUS_INPUT)?),
            [.., input] => (input.unwrap_or(0), ExcludesCache),
        };
        if input_semantics == ExcludesCache
            && self.sum_counts(&[CountKind::Total, CountKind::AudioInput, CountKind::AudioCacheRead]) > 0
        {
            // Otherwise format detection would infer from these counts that the input includes cached tokens.
            event.add_field("format", "exclusive");
        }
        event.add_object("usage", |usage| {
            usage.add_field(if input_semantics == IncludesCache { "prompt_tokens" } else { "input_tokens" }, input);
            self.write_other_counts(usage);
            if !additional_lines.is_empty() {
                usage.add_object_array("iterations", additional_lines, |(model, tokens), iteration| {
                    iteration.add_field("type", "advisor_message");
                    iteration.add_field("model", model);
                    iteration.add_field("input_tokens", tokens.sum_counts(&[CountKind::Uncached]));
                    tokens.write_other_counts(iteration);
                });
            }
        });
        Ok(())
    }

    fn write_other_counts(&self, usage: &mut JsonObjectWriter<'_>) {
        let sum_if_positive = |counts: &[CountKind]| Some(self.sum_counts(counts)).filter(|&sum| sum > 0);
        for (count, name) in [
            (CountKind::CacheRead, "cache_read_input_tokens"),
            (CountKind::CacheWrite, "cache_creation_input_tokens"),
            (CountKind::Output, "output_tokens"),
            (CountKind::Reasoning, "reasoning_tokens"),
            (CountKind::Total, "total_tokens"),
        ] {
            if let Some(value) = sum_if_positive(&[count]) {
                usage.add_field(name, value);
            }
        }
        for (count, object, name) in [
            (CountKind::CacheWriteLong, "cache_creation", "ephemeral_1h_input_tokens"),
            (CountKind::AudioOutput, "output_tokens_details", "audio_tokens"),
            (CountKind::WebSearches, "server_tool_use", "web_search_requests"),
        ] {
            if let Some(value) = sum_if_positive(&[count]) {
                usage.add_object(object, |details| details.add_field(name, value));
            }
        }
        if let Some(audio) = sum_if_positive(&[CountKind::AudioInput, CountKind::AudioCacheRead]) {
            usage.add_object("input_tokens_details", |details| {
                details.add_field("audio_tokens", audio);
                details.add_object("cached_tokens_details", |cached| {
                    cached.add_field("audio_tokens", self.sum_counts(&[CountKind::AudioCacheRead]))
                });
            });
        }
    }

    fn sum_counts(&self, counts: &[CountKind]) -> u64 {
        counts.iter().filter_map(|&count| self.0[count as usize]).fold(0, u64::saturating_add)
    }
}
