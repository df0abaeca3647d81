//! Builds a request's usage lines, one per model, from the top-level counters and Anthropic's `iterations`.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::counters::CounterKind;
use super::format::UsageFormat;
use super::normalization::{NormalizedCounts, normalize_counters};
use super::parsed::{Iteration, Usage};
use crate::{Flags, Rejection, RejectionCode, UsageLine};

const MAX_LINES: usize = 255;

impl Usage<'_> {
    /// True if no count is above zero, web searches and `iterations` included.
    #[inline]
    pub(crate) fn is_all_zero(&self) -> bool {
        self.counters.is_all_zero()
            && self
                .extras
                .as_ref()
                .is_none_or(|extras| extras.iterations.iter().all(|iteration| iteration.counters.is_all_zero()))
    }

    /// Appends the request's lines, main line first, and returns the flags set during normalization.
    #[inline]
    pub(crate) fn append_lines<'m>(
        &self,
        model: Cow<'m, str>,
        explicit_format: Option<UsageFormat>,
        lines: &mut SmallVec<UsageLine<'m>, 1>,
    ) -> Result<Flags, Rejection> {
        let main_counts = normalize_counters(&self.counters, explicit_format);
        match &self.extras {
            Some(extras) if !extras.iterations.is_empty() => {
                append_iteration_lines(model, main_counts, &extras.iterations, lines)
            }
            _ => {
                lines.push(UsageLine { model, quantities: main_counts.build_quantities()? });
                Ok(main_counts.flags)
            }
        }
    }
}

/// The top-level counters sum only the `message` iterations. After a fallback they cover only the attempt that produced
/// the response, and an earlier attempt is billed if it produced output.
fn append_iteration_lines<'m>(
    requested_model: Cow<'m, str>,
    main_counts: NormalizedCounts,
    iterations: &[Iteration<'_>],
    lines: &mut SmallVec<UsageLine<'m>, 1>,
) -> Result<Flags, Rejection> {
    let get_model = |iteration: &Iteration<'_>| {
        if iteration.model.is_empty() { requested_model.clone() } else { iteration.model.to_string().into() }
    };
    let fallback = iterations.iter().rfind(|iteration| iteration.kind == "fallback_message");
    let mut counts_by_model = vec![(fallback.map_or_else(|| requested_model.clone(), get_model), main_counts)];
    for iteration in iterations {
        let is_superseded = fallback.is_some_and(|final_attempt| iteration.model != final_attempt.model);
        let index = match &*iteration.kind {
            "compaction" => Some(0),
            "advisor_message" => None,
            "message" | "fallback_message" if is_superseded && iteration.counters.get(CounterKind::Output) > 0 => None,
            _ => continue,
        };
        let (model, counts) = (get_model(iteration), normalize_counters(&iteration.counters, None));
        match index.or_else(|| (1..counts_by_model.len()).find(|&i| counts_by_model[i].0 == model)) {
            Some(index) => counts_by_model[index].1.add_counts(&counts),
            None if counts_by_model.len() < MAX_LINES => counts_by_model.push((model, counts)),
            None => {
                let message = format!("iterations in usage names more than the limit of {MAX_LINES} models");
                return Err(Rejection::new(RejectionCode::TooManyLines, message));
            }
        }
    }
    let mut flags = Flags::empty();
    for (model, counts) in counts_by_model {
        lines.push(UsageLine { model, quantities: counts.build_quantities()? });
        flags |= counts.flags;
    }
    Ok(flags)
}
