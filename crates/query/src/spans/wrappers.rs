//! Detects wrappers: parent spans whose response id or token counts show that they duplicate their descendants' usage.

use foldhash::HashMap;

use super::summary::SpanSummary;

/// The number of ancestors that are searched for wrappers. It also terminates a cycle of parent ids.
const MAX_DEPTH: usize = 64;
/// Two tokenizers are assumed to count the same text within a tenth of each other.
const TOKENIZER_TOLERANCE_DIVISOR: u64 = 10;

/// A trace id and a span id.
type SpanKey = (u64, u64);

/// The token counts of one span, or their sum over several.
#[derive(Clone, Copy, Default)]
struct SpanUsage {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
    /// At least one of the counted spans has no response id.
    lacks_response_id: bool,
}

impl SpanUsage {
    fn from_span(call: &SpanSummary) -> Self {
        Self {
            input: call.input_tokens,
            output: call.output_tokens,
            cache_read: call.cache_read_tokens.into(),
            cache_write: call.cache_write_tokens.into(),
            lacks_response_id: call.response == 0,
        }
    }

    fn add(&mut self, other: Self) {
        self.input = self.input.saturating_add(other.input);
        self.output = self.output.saturating_add(other.output);
        self.cache_read = self.cache_read.saturating_add(other.cache_read);
        self.cache_write = self.cache_write.saturating_add(other.cache_write);
        self.lacks_response_id |= other.lacks_response_id;
    }

    /// One matching count is enough, since instrumentation layers disagree on whether cache and reasoning are included.
    fn may_duplicate(self, inner: Self) -> bool {
        self.input == 0 || self.matches_input(inner) || self.matches_output(inner) || self.approximates(inner)
    }

    /// The inputs are equal, or differ by exactly the cached tokens that either span reports.
    fn matches_input(self, inner: Self) -> bool {
        let difference = self.input.abs_diff(inner.input);
        difference == 0
            || [self, inner].into_iter().any(|Self { cache_read, cache_write, .. }| {
                [cache_read, cache_write, cache_read.saturating_add(cache_write)].contains(&difference)
            })
    }

    /// Short outputs are often equal by chance, so a parent with input that `inner` cannot account for is a real call.
    fn matches_output(self, inner: Self) -> bool {
        self.output > 0 && self.output == inner.output && (inner.input == 0 || self.input <= inner.input)
    }

    /// A layer that does not see the response has no response id, and counts tokens with its own tokenizer.
    fn approximates(self, inner: Self) -> bool {
        let is_close = |a: u64, b: u64| a.abs_diff(b) <= a.max(b) / TOKENIZER_TOLERANCE_DIVISOR;
        (self.lacks_response_id || inner.lacks_response_id)
            && is_close(self.input, inner.input)
            && is_close(self.output, inner.output)
    }
}

/// A summary of the billable descendant calls of one call.
#[derive(Default)]
struct Descendants {
    /// Whether the ancestor may duplicate one of them.
    has_duplicate: bool,
    has_other_request: bool,
    /// Whether any of them, or a span on the path to one, is new.
    has_new_span: bool,
    /// The sum over all of them, and the sum over those with no intermediate call.
    sums: [SpanUsage; 2],
}

/// Indexes a set of spans to determine which of them are wrappers.
#[derive(Default)]
pub struct WrapperDetector {
    descendants: HashMap<SpanKey, Descendants>,
    /// By missing ancestor: the indexes of its child and of a billable descendant.
    missing_ancestors: HashMap<SpanKey, (usize, usize)>,
}

impl WrapperDetector {
    /// If a span occurs several times, its first occurrence is used.
    pub fn from_spans(spans: &[SpanSummary]) -> Self {
        let indexes: HashMap<SpanKey, usize> =
            spans.iter().map(get_span_key).enumerate().rev().map(|(index, key)| (key, index)).collect();
        let mut detector = Self::default();
        for (index, call) in spans.iter().enumerate() {
            if call.is_billable && indexes[&get_span_key(call)] == index {
                detector.visit_ancestors(index, spans, &indexes);
            }
        }
        detector
    }

    /// Adds the call at `call_index` to the summary of each ancestor call that could duplicate it.
    fn visit_ancestors(&mut self, call_index: usize, spans: &[SpanSummary], indexes: &HashMap<SpanKey, usize>) {
        let (call, mut child, mut is_direct) = (&spans[call_index], call_index, true);
        let mut has_new_span = false;
        for _ in 0..MAX_DEPTH {
            has_new_span |= spans[child].is_new;
            let parent_key = (call.trace, spans[child].parent);
            let index = indexes.get(&parent_key).copied();
            if parent_key.1 == 0
                || index == Some(call_index)
                || !can_be_wrapped_by(call, index.map(|index| &spans[index]))
            {
                return;
            }
            let Some(index) = index else {
                self.missing_ancestors.entry(parent_key).or_insert((child, call_index));
                return;
            };
            let outer = &spans[index];
            if outer.is_call {
                let descendants = self.descendants.entry(parent_key).or_default();
                descendants.has_duplicate |= is_duplicate(outer, call);
                descendants.has_other_request |= outer.get_request_key() != call.get_request_key();
                descendants.has_new_span |= has_new_span;
                descendants.sums[..=usize::from(is_direct)]
                    .iter_mut()
                    .for_each(|sum| sum.add(SpanUsage::from_span(call)));
                is_direct = false;
            }
            child = index;
        }
    }

    pub fn is_wrapper(&self, call: &SpanSummary) -> bool {
        let descendants = self.descendants.get(&get_span_key(call));
        descendants.is_some_and(|descendants| {
            descendants.has_duplicate
                || descendants.sums.iter().any(|sum| SpanUsage::from_span(call).may_duplicate(*sum))
        })
    }

    pub(super) fn has_other_request_descendant(&self, call: &SpanSummary) -> bool {
        self.descendants.get(&get_span_key(call)).is_some_and(|descendants| descendants.has_other_request)
    }

    pub(super) fn has_new_descendant(&self, call: &SpanSummary) -> bool {
        self.descendants.get(&get_span_key(call)).is_some_and(|descendants| descendants.has_new_span)
    }

    /// For each ancestor of a call that is not in the set, returns the indexes of its child and of that call.
    pub fn missing_ancestors(&self) -> impl Iterator<Item = (usize, usize)> {
        self.missing_ancestors.values().copied()
    }
}

fn get_span_key(span: &SpanSummary) -> SpanKey {
    (span.trace, span.id)
}

/// Whether `ancestor`, which is `None` if missing, could duplicate `call`. A chat call may contain an embedding call,
/// so only an embedding can duplicate an embedding.
fn can_be_wrapped_by(call: &SpanSummary, ancestor: Option<&SpanSummary>) -> bool {
    if call.is_embedding {
        ancestor.is_some_and(|span| span.is_embedding)
    } else {
        ancestor.is_none_or(|span| !span.is_actor)
    }
}

/// Different response ids prove nothing, since a gateway or a framework may assign its own.
fn is_duplicate(outer: &SpanSummary, inner: &SpanSummary) -> bool {
    (outer.response != 0 && outer.response == inner.response)
        || SpanUsage::from_span(outer).may_duplicate(SpanUsage::from_span(inner))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A billable call whose parent is the span `id - 1`.
    fn create_call(id: u64, input_tokens: u64, output_tokens: u64) -> SpanSummary {
        SpanSummary {
            trace: 1,
            id,
            parent: id - 1,
            is_call: true,
            is_billable: true,
            response: id,
            request: id,
            input_tokens,
            output_tokens,
            ..SpanSummary::default()
        }
    }

    #[test]
    fn parent_is_wrapper_only_if_it_duplicates_its_child() {
        let child = create_call(2, 1000, 50);
        for (description, parent, expected) in [
            ("equal counts", create_call(1, 1000, 50), true),
            ("no usage", create_call(1, 0, 0), true),
            ("equal response id", SpanSummary { response: 2, ..create_call(1, 7, 7) }, true),
            ("input includes cache", SpanSummary { cache_read_tokens: 400, ..create_call(1, 1400, 7) }, true),
            ("similar counts, no response id", SpanSummary { response: 0, ..create_call(1, 1050, 52) }, true),
            ("similar counts, other response id", create_call(1, 1050, 52), false),
            ("equal output, more input", create_call(1, 3000, 50), false),
        ] {
            let detector = WrapperDetector::from_spans(&[parent, child]);
            assert_eq!((detector.is_wrapper(&parent), detector.is_wrapper(&child)), (expected, false), "{description}");
        }
    }

    #[test]
    fn parent_with_sum_of_children_is_wrapper() {
        let spans =
            [create_call(1, 300, 30), create_call(2, 100, 10), SpanSummary { parent: 1, ..create_call(3, 200, 20) }];
        assert!(WrapperDetector::from_spans(&spans).is_wrapper(&spans[0]));
    }

    #[test]
    fn call_above_tool_span_is_not_wrapper() {
        let tool = SpanSummary { trace: 1, id: 2, parent: 1, is_actor: true, ..SpanSummary::default() };
        let spans = [create_call(1, 100, 10), tool, create_call(3, 100, 10)];
        assert!(!WrapperDetector::from_spans(&spans).is_wrapper(&spans[0]));
    }
}
