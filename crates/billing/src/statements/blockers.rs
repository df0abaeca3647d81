//! The reasons for which a closing is refused, with the unpriced models and the rejects that cause them.

use std::fmt;

use meterbook_storage::ServiceError;

#[derive(Debug)]
pub enum CloseBlocker {
    Unpriced(UnpricedBlocker),
    Rejects(RejectBlocker),
    /// A reason that is fully described by its message.
    Other(String),
}

#[derive(Debug)]
pub struct UnpricedBlocker {
    pub request_count: u64,
    /// The models with the most unpriced requests, each with its request count.
    pub models: Vec<(String, u64)>,
    pub omitted_model_count: usize,
    /// The start of the earliest month that the closing bills or adjusts.
    pub from: String,
    /// The end of the month being closed.
    pub to: String,
}

#[derive(Debug)]
pub struct RejectBlocker {
    pub counts_by_code: Vec<(String, u64)>,
    /// The request id and origin of the newest rejects.
    pub newest: Vec<(String, String)>,
}

impl fmt::Display for CloseBlocker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unpriced(UnpricedBlocker { request_count, models, omitted_model_count, .. }) => {
                let mut names: Vec<String> =
                    models.iter().map(|(model, count)| format!("{count} of {model:?}")).collect();
                names.extend((*omitted_model_count > 0).then(|| format!("and {omitted_model_count} more models")));
                write!(
                    formatter,
                    "it or a closed month that it adjusts has unpriced requests ({request_count}): {}",
                    names.join(", ")
                )
            }
            Self::Rejects(RejectBlocker { counts_by_code, newest }) => {
                let counts: Vec<String> =
                    counts_by_code.iter().map(|(code, count)| format!("{count} {code}")).collect();
                let names: Vec<String> = newest.iter().map(|(id, origin)| format!("{id:?} from {origin:?}")).collect();
                write!(
                    formatter,
                    "unresolved rejects ({}) could belong to it or to a closed month that it adjusts, most recently {}",
                    counts.join(", "),
                    names.join(", ")
                )
            }
            Self::Other(message) => formatter.write_str(message),
        }
    }
}

/// The error for a closing of `month` that `blockers` prevent. It has the remedy and the API route for each.
pub(super) fn build_refusal(month: &str, blockers: &[CloseBlocker]) -> ServiceError {
    let reasons = blockers.iter().map(|blocker| match blocker {
        CloseBlocker::Unpriced(UnpricedBlocker { from, to, .. }) => format!(
            "{blocker}. Add those models to the catalog (see `/api/v1/spend?unpriced=true&from={from}&to={to}`)"
        ),
        CloseBlocker::Rejects(_) => {
            format!("{blocker}. Replay or dismiss them (see `/api/v1/rejects?blocking={month}`)")
        }
        CloseBlocker::Other(message) => message.clone(),
    });
    ServiceError::Conflict(format!(
        "{month} was not closed: {}. With `force` it is closed anyway, and what comes later goes on the next statement",
        reasons.collect::<Vec<_>>().join("; ")
    ))
}
