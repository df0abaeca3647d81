//! The event's `estimate` field: the sender's input and output counts, used when the provider reported none.

use serde::de::MapAccess;

use super::response::ResponseSummary;
use crate::json::{ContainerReader, ObjectKey, ShallowValue};
use crate::usage::parse_count;
use crate::{Quantities, Rejection};

const CHARS_PER_TOKEN: u32 = 4;

#[derive(Debug, Default)]
pub(super) struct Estimate {
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    input_chars: Option<u32>,
    output_chars: Option<u32>,
    /// The first invalid count. It rejects the event only if the estimate is needed.
    rejection: Option<Box<Rejection>>,
}

impl<'a> ContainerReader<'a> for &mut Estimate {
    fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((ObjectKey(key), value)) = map.next_entry::<_, ShallowValue<'_>>()? {
            let target = match &*key {
                "input_tokens" => &mut self.input_tokens,
                "output_tokens" => &mut self.output_tokens,
                "input_chars" => &mut self.input_chars,
                "output_chars" => &mut self.output_chars,
                _ => continue,
            };
            match parse_count("estimate", &key, &value) {
                Ok(count) => *target = count.or(*target),
                Err(rejection) => drop(self.rejection.get_or_insert(Box::new(rejection))),
            }
        }
        Ok(())
    }
}

impl Estimate {
    pub(super) fn validate_counts(&self) -> Result<&Estimate, Rejection> {
        self.rejection.as_deref().cloned().map_or(Ok(self), Err)
    }

    pub(super) fn get_input_tokens(&self) -> Option<u32> {
        self.input_tokens.or(self.input_chars.map(estimate_tokens))
    }

    fn get_output_tokens(&self) -> Option<u32> {
        self.output_tokens.or(self.output_chars.map(estimate_tokens))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.get_input_tokens().or(self.get_output_tokens()).is_none()
    }

    /// True if the event has an `estimate` with any count, valid or not.
    pub(super) fn is_present(&self) -> bool {
        !self.is_empty() || self.rejection.is_some()
    }

    /// Estimates the counts that a truncated stream did not report. A running output count is a lower bound, but the
    /// output count in the start message is only a placeholder.
    pub(super) fn fill_missing_counts(&self, reported: &mut Quantities, summary: &ResponseSummary) {
        let tokens = &mut reported.tokens;
        if tokens.prompt_tokens() == 0 {
            tokens.input = self.get_input_tokens().unwrap_or(0);
        }
        let min_output_tokens = if summary.has_running_output { tokens.output } else { 0 };
        tokens.output =
            self.get_output_tokens().unwrap_or(estimate_tokens(summary.streamed_chars)).max(min_output_tokens);
        tokens.reasoning = tokens.reasoning.min(tokens.output);
        reported.audio_output = reported.audio_output.min(tokens.output);
    }
}

fn estimate_tokens(chars: u32) -> u32 {
    chars.div_ceil(CHARS_PER_TOKEN)
}
