//! Converts Codex rollout files to one event per response. The model is on one line and the usage on a later one, a
//! token count is repeated until the next response, and a fork or subagent starts by replaying its parent's counts.

use std::sync::LazyLock;

use foldhash::HashSet;
use jiff::{SignedDuration, Timestamp};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::event::{AdapterEvent, EventAttributes, build_tags, build_unique_id, get_project_name};
use super::{Record, Records};

/// Replayed counts are written in one burst. No model responds within this interval of the previous line.
const MAX_REPLAY_GAP: SignedDuration = SignedDuration::from_secs(1);

/// Substrings that identify relevant lines, so that the others are not parsed. Inside a JSON string these quotes would
/// be escaped.
static MARKER_FINDERS: LazyLock<[Finder<'static>; 5]> = LazyLock::new(|| {
    ["\"token_", "\"turn_context\"", "\"session_meta\"", "\"thread_settings_applied\"", "\"compaction_response_id\""]
        .map(Finder::new)
});

#[derive(Deserialize)]
struct RolloutLine<'a> {
    timestamp: Option<Timestamp>,
    #[serde(rename = "type")]
    kind: &'a str,
    #[serde(borrow)]
    payload: LinePayload<'a>,
}

/// The fields that are read, across all payload types.
#[derive(Deserialize)]
struct LinePayload<'a> {
    id: Option<String>,
    forked_from_id: Option<String>,
    source: Option<Value>,
    cwd: Option<String>,
    model_provider: Option<String>,
    model: Option<String>,
    thread_settings: Option<ThreadSettings>,
    #[serde(borrow)]
    info: Option<TokenUsageInfo<'a>>,
    thread_id: Option<String>,
    response_id: Option<String>,
    usage: Option<TokenCounts>,
    compaction_response_id: Option<String>,
}

#[derive(Deserialize)]
struct ThreadSettings {
    service_tier: Option<String>,
}

#[derive(Deserialize)]
struct TokenUsageInfo<'a> {
    total_token_usage: Option<TokenCounts>,
    #[serde(borrow)]
    last_token_usage: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
struct TokenCounts {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_input_tokens: u64,
    output_tokens: u64,
    reasoning_output_tokens: u64,
}

/// What has been read of the current file's thread.
#[derive(Default)]
struct ThreadState {
    id: Option<String>,
    directory: Option<String>,
    provider: Option<String>,
    model: Option<String>,
    service_tier: Option<String>,
    cumulative_usage: Option<TokenCounts>,
    /// Set in a fork until its first response that is not replayed.
    replay: Option<ReplayState>,
    /// The id, usage and time of a response that no token count has included yet. A remote compaction's response is
    /// never included.
    uncounted_response: Option<(String, TokenCounts, Option<Timestamp>)>,
}

/// Tracks a fork's replay of its parent's token counts.
struct ReplayState {
    parent_id: String,
    latest_timestamp: Option<Timestamp>,
}

/// Converts rollout lines to events, and skips responses that it has already seen.
#[derive(Default)]
pub(crate) struct CodexAdapter {
    thread: ThreadState,
    /// Hashes of the thread and response ids seen so far, across files.
    seen_id_hashes: HashSet<u128>,
}

impl CodexAdapter {
    pub fn convert_line(&mut self, record: Record<'_>, events: &mut Records) {
        if MARKER_FINDERS.iter().any(|marker| marker.find(record.json).is_some())
            && let Err(error) =
                serde_json::from_slice(record.json).and_then(|line| self.process_line(line, record.position, events))
        {
            events.reject_document(record, "a line of a Codex rollout", &error);
        }
    }

    pub fn finish_file(&mut self) {
        self.thread = ThreadState::default();
    }

    fn process_line(&mut self, line: RolloutLine<'_>, position: u64, events: &mut Records) -> serde_json::Result<()> {
        let RolloutLine { timestamp, kind, payload } = line;
        let thread = &mut self.thread;
        match kind {
            // A later `session_meta` is replayed from the parent thread.
            "session_meta" if thread.id.is_none() => self.start_thread(payload, timestamp),
            "turn_context" => thread.model = payload.model.or(thread.model.take()),
            "token_usage_record" => {
                // Newer Codex versions record the thread that a response belongs to.
                thread.replay.take_if(|_| payload.thread_id.is_some() && payload.thread_id == thread.id);
                thread.uncounted_response =
                    payload.response_id.zip(payload.usage).map(|(id, usage)| (id, usage, timestamp));
            }
            "compacted" => {
                let record =
                    thread.uncounted_response.take_if(|(id, ..)| Some(&*id) == payload.compaction_response_id.as_ref());
                if let Some((id, usage, timestamp)) = record
                    && self.seen_id_hashes.insert(hash_id(&id))
                    && !self.update_replay_state(timestamp, false)
                {
                    self.thread.write_event(&id, timestamp, usage, position, events);
                }
            }
            "event_msg" => {
                if let Some(service_tier) = payload.thread_settings.and_then(|settings| settings.service_tier) {
                    // Codex's fast mode is the API's priority tier.
                    thread.service_tier =
                        Some(if service_tier == "fast" { "priority".to_owned() } else { service_tier });
                }
                if let Some(info) = payload.info {
                    self.process_token_count(&info, timestamp, position, events)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn start_thread(&mut self, metadata: LinePayload<'_>, timestamp: Option<Timestamp>) {
        let spawning_thread_id = metadata
            .source
            .as_ref()
            .and_then(|source| source.pointer("/subagent/thread_spawn/parent_thread_id")?.as_str());
        let parent_id = metadata.forked_from_id.or(spawning_thread_id.map(str::to_owned));
        self.seen_id_hashes.extend(metadata.id.as_deref().map(hash_id));
        self.thread = ThreadState {
            id: metadata.id,
            directory: metadata.cwd,
            provider: metadata.model_provider,
            replay: parent_id.map(|parent_id| ReplayState { parent_id, latest_timestamp: timestamp }),
            ..ThreadState::default()
        };
    }

    fn process_token_count(
        &mut self,
        info: &TokenUsageInfo<'_>,
        timestamp: Option<Timestamp>,
        position: u64,
        events: &mut Records,
    ) -> serde_json::Result<()> {
        let (cumulative_usage, previous_total) = (info.total_token_usage, self.thread.cumulative_usage);
        if cumulative_usage.is_some() && cumulative_usage == previous_total {
            return Ok(());
        }
        self.thread.cumulative_usage = cumulative_usage.or(previous_total);
        let counts = match info.last_token_usage {
            Some(last) => serde_json::from_str(last.get())?,
            None => cumulative_usage.unwrap_or_default().subtract_previous(previous_total.unwrap_or_default()),
        };
        if counts.input_tokens == 0 && counts.output_tokens == 0 {
            return Ok(());
        }
        self.thread.uncounted_response.take_if(|(_, usage, _)| *usage == counts);

        // These lines have no response id. The thread's cumulative usage identifies the response in every copy of the
        // file.
        let (total_input, total_output, fallback_time) = cumulative_usage
            .map_or((0, 0, timestamp), |cumulative_usage| {
                (cumulative_usage.input_tokens, cumulative_usage.output_tokens, None)
            });
        let build_request_id = |thread_id: &str| {
            let time_ms = fallback_time.map_or(0, Timestamp::as_millisecond);
            build_unique_id(thread_id, format_args!("{total_input} {total_output} {time_ms} {}", counts.input_tokens))
        };
        let id = build_request_id(self.thread.id.as_deref().unwrap_or("codex"));
        let is_in_parent = self
            .thread
            .replay
            .as_ref()
            .is_some_and(|replay| self.seen_id_hashes.contains(&hash_id(&build_request_id(&replay.parent_id))));
        let is_new = self.seen_id_hashes.insert(hash_id(&id));
        if !self.update_replay_state(timestamp, is_in_parent) && is_new {
            match info.last_token_usage {
                Some(raw_usage) => self.thread.write_event(&id, timestamp, raw_usage, position, events),
                None => self.thread.write_event(&id, timestamp, counts, position, events),
            }
        }
        Ok(())
    }

    /// Returns whether the response at `timestamp` is replayed from the parent thread, and ends the replay if it is
    /// not. The parent's file decides if it has been read; otherwise the gap between timestamps does.
    fn update_replay_state(&mut self, timestamp: Option<Timestamp>, is_in_parent: bool) -> bool {
        let Some(replay) = &mut self.thread.replay else { return false };
        let gap = if self.seen_id_hashes.contains(&hash_id(&replay.parent_id)) {
            SignedDuration::ZERO
        } else {
            MAX_REPLAY_GAP
        };
        let is_in_burst = timestamp
            .zip(replay.latest_timestamp)
            .is_some_and(|(time, latest_timestamp)| time.duration_since(latest_timestamp) <= gap);
        replay.latest_timestamp = replay.latest_timestamp.max(timestamp);
        if !is_in_parent && !is_in_burst {
            self.thread.replay = None;
        }
        self.thread.replay.is_some()
    }
}

impl ThreadState {
    fn write_event(
        &self,
        request_id: &str,
        timestamp: Option<Timestamp>,
        usage: impl Serialize,
        position: u64,
        events: &mut Records,
    ) {
        let project = get_project_name(self.directory.as_deref().unwrap_or_default());
        let attributes = EventAttributes {
            // Early Codex versions record no model. Their requests are stored unpriced.
            model: self.model.as_deref().or(Some("unknown")),
            provider: self.provider.as_deref(),
            service_tier: self.service_tier.as_deref(),
            session: self.id.as_deref(),
            tags: build_tags([("agent", "codex"), ("project", project)]),
            ..EventAttributes::default()
        };
        AdapterEvent { request_id, timestamp, usage: Some(usage), attributes }.append_to(position, events);
    }
}

impl TokenCounts {
    /// Returns the usage since `previous_total`. A total that decreased was reset to zero.
    fn subtract_previous(self, previous_total: Self) -> Self {
        let previous_total =
            if self.input_tokens < previous_total.input_tokens { Self::default() } else { previous_total };
        Self {
            input_tokens: self.input_tokens - previous_total.input_tokens,
            cached_input_tokens: self.cached_input_tokens.saturating_sub(previous_total.cached_input_tokens),
            cache_write_input_tokens: self
                .cache_write_input_tokens
                .saturating_sub(previous_total.cache_write_input_tokens),
            output_tokens: self.output_tokens.saturating_sub(previous_total.output_tokens),
            reasoning_output_tokens: self
                .reasoning_output_tokens
                .saturating_sub(previous_total.reasoning_output_tokens),
        }
    }
}

fn hash_id(id: &str) -> u128 {
    xxh3_128(id.as_bytes())
}
