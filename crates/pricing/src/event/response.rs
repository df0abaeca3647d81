//! Extracts the usage, model, service tier and streamed text length from a response body or stream. The text is counted
//! and then discarded.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::content::{MAX_WRAPPER_DEPTH, count_text_chars, count_web_searches};
use crate::json::{self, parse_elements, parse_members};
use crate::limits::{MAX_JSON_DEPTH, MAX_NAME_BYTES};
use crate::usage::{is_root_counter, redact_usage};

/// The key under which a redacted response stores its [`ResponseSummary`].
const SUMMARY_KEY: &str = "meterbook_summary";

/// The pricing inputs extracted from an event's `response` field.
#[derive(Debug, Default)]
pub(super) struct Response {
    pub model: String,
    pub tier: String,
    /// Usage objects as JSON, in order.
    pub snapshots: Vec<String>,
    pub summary: ResponseSummary,
    has_finished: bool,
}

/// Values derived from the content that redaction removes. The field names are stored in redacted events.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct ResponseSummary {
    pub is_stream: bool,
    pub streamed_chars: u32,
    /// A usage snapshot followed the start message, so its output count is not a placeholder.
    pub has_running_output: bool,
    has_final_usage: bool,
    pub web_searches: u32,
}

/// The state collected while parsing one stream chunk or response body.
#[derive(Default)]
struct ChunkState {
    in_stream: bool,
    summary: Option<ResponseSummary>,
    is_stream_start: bool,
    has_choices: bool,
    has_finish_reason: bool,
    /// The delta is encoded audio or an image instead of text.
    is_binary: bool,
    char_count: usize,
}

impl Response {
    /// Parses a body, a list of chunks, or a JSON string that contains either of those or a raw stream.
    pub(super) fn from_json(value: &str) -> Response {
        let mut response = Response::default();
        let text = json::parse_string(value);
        let value = text.as_deref().unwrap_or(value).trim_start_matches('\u{feff}').trim();
        if value.starts_with('[') {
            parse_elements(value).for_each(|chunk| _ = response.add_chunk(chunk, true));
        } else if !response.add_chunk(value, false) {
            response.add_stream_text(text.as_ref().map_or("", |_| value));
        }
        response
    }

    pub(super) fn is_truncated(&self) -> bool {
        self.summary.is_stream && !self.summary.has_final_usage
    }

    pub(super) fn format_usage_json(&self) -> String {
        match &self.snapshots[..] {
            [snapshot] => snapshot.clone(),
            snapshots => format!("[{}]", snapshots.join(",")),
        }
    }

    /// Returns a body without generated text that parses to the same usage, model, tier and summary.
    pub(super) fn to_redacted_json(&self) -> String {
        let truncate_name = |name: &str| json!(name.chars().take(MAX_NAME_BYTES + 1).collect::<String>());
        let mut members = Vec::new();
        for (key, value) in [("model", &self.model), ("service_tier", &self.tier)] {
            members.extend((!value.is_empty()).then(|| format!("\"{key}\":{}", truncate_name(value))));
        }
        members.extend(
            (!self.snapshots.is_empty()).then(|| format!("\"usage\":{}", redact_usage(&self.format_usage_json()))),
        );
        members.extend(
            (self.summary != ResponseSummary::default()).then(|| format!("\"{SUMMARY_KEY}\":{}", json!(self.summary))),
        );
        format!("{{{}}}", members.join(","))
    }

    /// Parses server-sent events or Ollama's JSON lines. An event's data may span lines, and logs often drop the blank
    /// lines between events, so a line that is a complete JSON object is parsed as its own chunk.
    fn add_stream_text(&mut self, stream: &str) {
        let mut pending = String::new();
        for line in stream.lines().flat_map(|line| line.split('\r')).map(str::trim).chain([""]) {
            let data = match line.strip_prefix("data:") {
                Some(data) => data.trim_start(),
                None if line.starts_with('{') || line.is_empty() => line,
                None => continue,
            };
            if line.is_empty() {
                self.add_chunk(&std::mem::take(&mut pending), true);
            } else if data == "[DONE]" {
                self.summary.has_final_usage |= self.summary.has_running_output;
            } else if pending.ends_with([':', '[', ',']) || !self.add_chunk(data, true) {
                pending.push_str(data);
            }
        }
    }

    /// Returns false, without changing `self`, if `chunk` is not a complete JSON object.
    fn add_chunk(&mut self, chunk: &str, in_stream: bool) -> bool {
        if !chunk.starts_with('{') || json::is_deeper_than(chunk.as_bytes(), MAX_JSON_DEPTH) {
            return false;
        }
        let body = parse_members(chunk);
        if body.is_empty() {
            return false;
        }
        let (previous_snapshot_count, mut state) =
            (self.snapshots.len(), ChunkState { in_stream, ..ChunkState::default() });
        self.add_members(body, &mut state, 0);
        self.has_finished |= state.has_finish_reason;
        let summary = &mut self.summary;
        summary.is_stream |= in_stream || state.is_stream_start;
        if in_stream && !state.is_binary {
            summary.streamed_chars =
                summary.streamed_chars.saturating_add(state.char_count.try_into().unwrap_or(u32::MAX));
        }
        if summary.is_stream && self.snapshots.len() > previous_snapshot_count && !state.is_stream_start {
            summary.has_running_output = true;
            summary.has_final_usage = !state.has_choices;
        }
        summary.has_final_usage |= self.has_finished && summary.has_running_output;
        *summary = state.summary.unwrap_or(*summary);
        true
    }

    fn add_body(&mut self, body: &str, state: &mut ChunkState, depth: usize) {
        if depth < MAX_WRAPPER_DEPTH {
            self.add_members(parse_members(body), state, depth);
        }
    }

    fn add_members(&mut self, body: Vec<(Cow<'_, str>, &str)>, state: &mut ChunkState, depth: usize) {
        let mut top_level_counts = Vec::new();
        let parse_nonempty = |value| json::parse_string(value).filter(|text| !text.is_empty());
        let assign_nonempty =
            |target: &mut String, value| parse_nonempty(value).into_iter().for_each(|text| (*text).clone_into(target));
        for (key, value) in body {
            match &*key {
                "usage" | "usageMetadata" | "usage_metadata" => {
                    let snapshots = parse_elements(value).chain([value]).filter(|snapshot| snapshot.starts_with('{'));
                    self.snapshots.extend(snapshots.map(String::from));
                }
                "meta" if value.starts_with('{') && value.contains("billed") => self.snapshots.push(value.to_owned()),
                "model" | "modelVersion" | "model_version" => assign_nonempty(&mut self.model, value),
                "service_tier" | "serviceTier" => {
                    assign_nonempty(&mut self.tier, json::find_member(value, "type").unwrap_or(value));
                }
                "type" if depth == 0 => {
                    state.is_stream_start |=
                        matches!(value, "\"message_start\"" | "\"response.created\"" | "\"response.in_progress\"");
                    state.is_binary = value.ends_with("audio.delta\"");
                }
                "finish_reason" | "finishReason" => state.has_finish_reason |= parse_nonempty(value).is_some(),
                "choices" | "candidates" if state.in_stream => {
                    for choice in parse_elements(value) {
                        state.has_choices = true;
                        self.add_body(choice, state, depth + 1);
                    }
                }
                "output" => self.summary.web_searches = self.summary.web_searches.max(count_web_searches(value)),
                "message" | "response" | "delta" | "body" | "x_groq" | "interaction" | "contentBlockDelta"
                    if value.starts_with('{') =>
                {
                    self.add_body(value, state, depth + 1);
                }
                // Converse streams end with `metadata`. In other formats that field holds user-defined keys.
                "metadata" if state.in_stream && depth == 0 && value.contains("\"inputTokens\"") => {
                    self.add_body(value, state, depth + 1);
                }
                "delta" | "response" => state.char_count += count_text_chars(value, depth),
                "content" | "text" | "thinking" | "reasoning" | "reasoning_content" | "refusal" | "partial_json"
                | "tool_calls" | "function_call" | "toolUse" | "reasoningContent"
                    if state.in_stream && (depth > 0 || key == "thinking") =>
                {
                    state.char_count += count_text_chars(value, depth);
                }
                SUMMARY_KEY if depth == 0 && !state.in_stream => state.summary = serde_json::from_str(value).ok(),
                _ if depth == 0 && key.contains("eval") && is_root_counter(&key) => {
                    top_level_counts.push(format!("\"{key}\":{value}"));
                }
                _ => {}
            }
        }
        if !top_level_counts.is_empty() {
            self.snapshots.push(format!("{{{}}}", top_level_counts.join(",")));
        }
    }
}
