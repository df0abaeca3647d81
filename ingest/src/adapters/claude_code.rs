//! Converts Claude Code transcripts to one event per response. A response is written as one line per content block,
//! each with the usage so far, and a resumed or forked session copies earlier lines into its own file. The event has
//! the timestamp of the first line and the usage of the line with the most output tokens.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::sync::LazyLock;

use foldhash::HashMap;
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_128;

use super::event::{AdapterEvent, EventAttributes, build_tags, build_unique_id, get_project_name};
use super::{Record, Records};

/// The number of responses that are buffered for further lines. Subagents that share a file interleave their lines.
const MAX_OPEN_RESPONSES: usize = 64;
const RESPONSE_LINE_TYPE: &str = "assistant";
/// The model of a message that Claude Code generated locally, such as an error notice.
const SYNTHETIC_MODEL: &str = "<synthetic>";

/// Substrings of every response line, so that other lines are not parsed. Inside a JSON string these quotes would be
/// escaped.
static MARKER_FINDERS: LazyLock<[Finder<'static>; 2]> =
    LazyLock::new(|| [Finder::new("\"usage\""), Finder::new("\"assistant\"")]);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TranscriptLine<'a> {
    #[serde(rename = "type")]
    kind: Option<&'a str>,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    timestamp: Option<Timestamp>,
    request_id: Option<String>,
    session_id: Option<String>,
    agent_id: Option<String>,
    cwd: Option<String>,
}

#[derive(Deserialize)]
struct LineType {
    #[serde(rename = "type")]
    name: String,
}

#[derive(Deserialize)]
struct Message<'a> {
    id: Option<String>,
    model: Option<String>,
    #[serde(borrow)]
    usage: Option<&'a RawValue>,
}

/// The counts that are needed to compare lines. The pipeline rejects counts that are not numbers.
#[derive(Default, Deserialize)]
struct TokenCounts {
    input_tokens: Option<u32>,
    cache_read_input_tokens: Option<u32>,
    cache_creation_input_tokens: Option<u32>,
    output_tokens: Option<u32>,
}

/// A model response, merged from its lines so far.
struct Response {
    position: u64,
    message_id: String,
    /// Anthropic's ids are unique. A gateway may give every response the same one.
    id_is_unique: bool,
    timestamp: Option<Timestamp>,
    model: Option<String>,
    session: Option<String>,
    directory: Option<String>,
    usage: Box<RawValue>,
    prompt_tokens: u64,
    output_tokens: u32,
}

/// Converts transcript lines to events, and skips responses that it has already written.
#[derive(Default)]
pub(crate) struct ClaudeCodeAdapter {
    open_responses: VecDeque<Response>,
    /// The timestamp and output token count of each written response, by the hash of its id, across files.
    written_responses: HashMap<u128, (Option<Timestamp>, u32)>,
}

impl ClaudeCodeAdapter {
    pub fn convert_line(&mut self, record: Record<'_>, events: &mut Records) {
        if !MARKER_FINDERS.iter().all(|marker| marker.find(record.json).is_some()) {
            return;
        }
        match serde_json::from_slice(record.json).map(|line| Response::from_line(line, record.position)) {
            Ok(Some(response)) => self.merge_response(response, events),
            Ok(None) => {}
            // Other line types use the same field names with other value types.
            Err(_)
                if serde_json::from_slice(record.json).is_ok_and(|kind: LineType| kind.name != RESPONSE_LINE_TYPE) => {}
            Err(error) => events.reject_document(record, "a line of a Claude Code transcript", &error),
        }
    }

    pub fn finish_file(&mut self, events: &mut Records) {
        while !self.open_responses.is_empty() {
            self.write_oldest_response(events);
        }
    }

    fn merge_response(&mut self, line: Response, events: &mut Records) {
        let latest = self.open_responses.iter_mut().rev().find(|open| open.message_id == line.message_id);
        match latest.filter(|open| open.is_continued_by(&line)) {
            Some(open) if line.output_tokens >= open.output_tokens => {
                *open = Response { position: open.position, timestamp: open.timestamp, ..line };
            }
            Some(_) => {}
            None => self.open_responses.push_back(line),
        }
        if self.open_responses.len() > MAX_OPEN_RESPONSES {
            self.write_oldest_response(events);
        }
    }

    fn write_oldest_response(&mut self, events: &mut Records) {
        let Some(response) = self.open_responses.pop_front() else { return };
        let request_id = match response.timestamp {
            Some(time) if !response.id_is_unique => build_unique_id(&response.message_id, format_args!("{time}")),
            _ => response.message_id,
        };
        let timestamp = match self.written_responses.entry(xxh3_128(request_id.as_bytes())) {
            Entry::Vacant(first) => first.insert((response.timestamp, response.output_tokens)).0,
            Entry::Occupied(duplicate) if duplicate.get().1 >= response.output_tokens => return,
            // With the first copy's timestamp, the copy with more output replaces it without waiting for deduplication.
            Entry::Occupied(mut duplicate) => {
                duplicate.get_mut().1 = response.output_tokens;
                duplicate.get().0
            }
        };
        let project = get_project_name(response.directory.as_deref().unwrap_or_default());
        let attributes = EventAttributes {
            model: response.model.as_deref(),
            session: response.session.as_deref(),
            tags: build_tags([("agent", "claude-code"), ("project", project)]),
            ..EventAttributes::default()
        };
        AdapterEvent { request_id: &request_id, timestamp, usage: Some(&*response.usage), attributes }
            .append_to(response.position, events);
    }
}

impl Response {
    fn from_line(line: TranscriptLine<'_>, position: u64) -> Option<Self> {
        let message = line.message.filter(|message| message.model.as_deref() != Some(SYNTHETIC_MODEL))?;
        let usage = message.usage.filter(|_| line.kind.is_none_or(|kind| kind == RESPONSE_LINE_TYPE))?;
        let counts: TokenCounts = serde_json::from_str(usage.get()).unwrap_or_default();
        let prompt_counts = [counts.input_tokens, counts.cache_read_input_tokens, counts.cache_creation_input_tokens];
        let message_id = message.id.unwrap_or_default();
        Some(Self {
            position,
            id_is_unique: line.request_id.is_some() && message_id.starts_with("msg_"),
            message_id,
            timestamp: line.timestamp,
            model: message.model,
            // A subagent has its own conversation, and so its own prompt cache.
            session: match (line.session_id, line.agent_id) {
                (Some(session), Some(agent)) => Some(format!("{session}/{agent}")),
                (session, _) => session,
            },
            directory: line.cwd,
            usage: usage.to_owned(),
            prompt_tokens: prompt_counts.into_iter().flatten().map(u64::from).sum(),
            output_tokens: counts.output_tokens.unwrap_or(0),
        })
    }

    /// Whether `line` belongs to this response. Some gateways report no prompt tokens until a response's last line.
    fn is_continued_by(&self, line: &Self) -> bool {
        self.id_is_unique || self.prompt_tokens == 0 || self.prompt_tokens == line.prompt_tokens
    }
}
