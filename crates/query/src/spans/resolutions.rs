//! The effect of a trace's new spans on its stored requests. A resolution is a target state and not a transition, so
//! applying it is idempotent.

use foldhash::HashSet;

use super::summary::SpanSummary;
use super::wrappers::WrapperDetector;

/// The spans whose requests may need another row state.
#[derive(Default)]
pub struct SpanResolutions {
    /// Wrappers, whose requests must not count.
    pub wrapper_spans: Vec<SpanSummary>,
    /// Spans whose requests must count, and may have been marked as wrappers while the trace was incomplete.
    pub restored_spans: Vec<SpanSummary>,
}

impl SpanResolutions {
    /// Resolves the spans of one trace. A span from a sender that is bound to an account affects only that account.
    pub fn add_trace(&mut self, spans: &mut [SpanSummary]) {
        spans.sort_by_key(|span| (!span.is_stored, !span.is_call, !span.is_new));
        let bound_accounts: HashSet<u64> = spans.iter().filter(|span| span.is_bound).map(|span| span.account).collect();
        let list_visible_spans = |account: Option<u64>| -> Vec<SpanSummary> {
            spans.iter().copied().filter(|span| !span.is_bound || Some(span.account) == account).collect()
        };
        self.resolve_spans(&list_visible_spans(None), |account| !bound_accounts.contains(&account));
        for bound_account in &bound_accounts {
            self.resolve_spans(&list_visible_spans(Some(*bound_account)), |account| account == *bound_account);
        }
    }

    /// Resolves the stored spans whose account satisfies `includes_account`.
    fn resolve_spans(&mut self, spans: &[SpanSummary], includes_account: impl Fn(u64) -> bool) {
        let wrappers = WrapperDetector::from_spans(spans);
        let stored_spans = || spans.iter().filter(|span| span.is_stored && includes_account(span.account));
        let counted: HashSet<_> =
            stored_spans().filter(|call| !wrappers.is_wrapper(call)).map(SpanSummary::get_request_key).collect();
        let affected = stored_spans().filter(|call| call.is_new || wrappers.has_new_descendant(call));
        let affected: HashSet<_> = affected.map(SpanSummary::get_request_key).collect();
        for call in stored_spans().filter(|call| affected.contains(&call.get_request_key())) {
            if !counted.contains(&call.get_request_key()) {
                self.wrapper_spans.push(*call);
            } else if wrappers.has_other_request_descendant(call) {
                self.restored_spans.push(*call);
            }
        }
    }
}
