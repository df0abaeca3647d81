//! The kinds of finding and their user-facing texts.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    NeverHit,
    NoCachePrice,
    WritesSeldomRead,
    MarkersDropped,
    Expired,
    ModelSwitch,
    UpstreamSwitch,
    Compaction,
    ParallelWrites,
    UnreadCounter,
}

impl FindingKind {
    /// Whether this kind is detected by comparing a turn with the previous turn.
    pub(super) fn is_within_session(self) -> bool {
        matches!(
            self,
            Self::Expired | Self::ModelSwitch | Self::UpstreamSwitch | Self::Compaction | Self::ParallelWrites
        )
    }

    pub(super) fn get_title(self) -> &'static str {
        match self {
            Self::NeverHit => "Long prompts never hit the cache",
            Self::NoCachePrice => "Tokens are cached, but the model has no cache price",
            Self::WritesSeldomRead => "Cache writes are seldom read",
            Self::MarkersDropped => "The gateway dropped cache markers",
            Self::Expired => "The cache expired during pauses",
            Self::ModelSwitch => "Conversations switched model or variant",
            Self::UpstreamSwitch => "Turns were served by another upstream",
            Self::Compaction => "Prompts shrank and were cached anew",
            Self::ParallelWrites => "Parallel requests each paid for a write",
            Self::UnreadCounter => "A cache counter is not being read",
        }
    }

    /// Explains how the potential savings were computed.
    pub(super) fn describe_basis(self) -> &'static str {
        match self {
            Self::NeverHit | Self::MarkersDropped | Self::UnreadCounter => {
                "At most this would have been saved, had each prompt repeated the one before it within the cache's lifetime."
            }
            Self::NoCachePrice => "This would have been saved with cache reads at a tenth of the input price.",
            Self::WritesSeldomRead => "This was paid above the input price, for writing.",
            Self::Compaction => "This would have been saved, had the shorter prompts been read from the cache.",
            Self::Expired | Self::ModelSwitch | Self::UpstreamSwitch | Self::ParallelWrites => {
                "This would have been saved, had these requests read the prompt before them from the cache."
            }
        }
    }

    /// A customer can change prompts but not the gateway or the catalog, so some advice differs by caller.
    pub(super) fn get_advice(self, is_customer: bool) -> &'static str {
        match (self, is_customer) {
            (Self::NeverHit, _) => {
                "Put what stays the same first (tools, instructions, documents) and what changes last. If the model \
                 caches only on request, mark the end of the stable part with `cache_control`."
            }
            (Self::NoCachePrice, false) => {
                "If cached tokens should cost less, give the model a `cache_read` price in the catalog. `meterbook \
                 reprice` applies it to past requests."
            }
            (Self::NoCachePrice, true) => "For repeated prompts, a model with a cache price may cost less.",
            (Self::WritesSeldomRead, _) => {
                "The prefix probably changes on each request. Look for a timestamp, an id or reordered tools before \
                 the cache marker. If the prompts share nothing, remove the marker."
            }
            (Self::MarkersDropped, false) => {
                "Make the gateway keep `cache_control` when it translates these requests, or send them in the \
                 provider's own format."
            }
            (Self::MarkersDropped, true) => {
                "Send these requests in the model's own format, so that `cache_control` is kept."
            }
            (Self::Expired, _) => "Shorten the pauses, or compact a conversation before it goes idle.",
            (Self::ModelSwitch, _) => {
                "Each model and each variant has a cache of its own. Choose one at the start of a conversation, and keep it."
            }
            (Self::UpstreamSwitch, false) => {
                "Each provider has a cache of its own. Route a session to one provider, and leave it only on a failure."
            }
            (Self::UpstreamSwitch, true) => {
                "Send the same session id with each turn, so that they can be kept together."
            }
            (Self::Compaction, _) => {
                "Compaction often pays for itself in the turns after it. To lose less, compact less often, and keep the \
                 instructions and tools before the summary unchanged, behind a marker of their own."
            }
            (Self::ParallelWrites, _) => {
                "A prefix can be read only once the first answer has begun. Send one request, wait for its first \
                 token, and then send the others."
            }
            (Self::UnreadCounter, false) => {
                "The usage has a field that looks like a cache count, and its tokens may be charged as plain input. An \
                 example's receipt shows it. Have the gateway report it as `prompt_tokens_details.cached_tokens`."
            }
            (Self::UnreadCounter, true) => {
                "Cached tokens may have been charged as plain input. Ask the operator who bills you."
            }
        }
    }
}
