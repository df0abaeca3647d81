//! Reads OpenTelemetry's GenAI attributes from one span, and builds its event and its summary.

use std::collections::BTreeMap;

use meterbook_pricing::{Quantities, Request};
use meterbook_query::SpanSummary;
use meterbook_schema::hash_request_id;
use serde_json::{Number, Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::messages::{AnyValue, Attribute, STATUS_ERROR, Span};
use crate::Sender;
use crate::adapters::Records;
use crate::adapters::event::{AdapterEvent, EventAttributes, build_tags, build_unique_id};

const INFERENCE_OPERATIONS: [&str; 4] = ["chat", "text_completion", "generate_content", "embeddings"];
const AGENT_AND_TOOL_OPERATIONS: [&str; 2] = ["execute_tool", "invoke_agent"];
const USAGE_PREFIX: &str = "gen_ai.usage.";
const TAG_PREFIX: &str = "meterbook.tag.";
const NANOS_PER_MILLI: u64 = 1_000_000;

/// Returns the summary fields that every span has, whether or not it is an inference span.
pub(super) fn summarize_span(span: &Span, sender: &Sender) -> SpanSummary {
    let hash_id = |id: &[u8]| if is_valid_id(id) { xxh3_64(id) } else { 0 };
    let (operation, fixed_account) =
        (get_operation(span), sender.account.as_deref().filter(|_| sender.account_is_fixed));
    SpanSummary {
        trace: hash_id(&span.trace_id),
        id: hash_id(&span.span_id),
        parent: hash_id(&span.parent_span_id),
        is_actor: operation.is_some_and(|name| AGENT_AND_TOOL_OPERATIONS.contains(&name)),
        is_embedding: operation == Some("embeddings"),
        is_bound: fixed_account.is_some(),
        account: fixed_account.map_or(0, hash_request_id),
        ..SpanSummary::default()
    }
}

fn get_operation(span: &Span) -> Option<&str> {
    let attribute = span.attributes.iter().find(|attribute| attribute.key == "gen_ai.operation.name")?;
    attribute.value.as_ref()?.as_str().filter(|name| !name.is_empty())
}

/// In OTLP an all-zero id means that the id is absent.
fn is_valid_id(id: &[u8]) -> bool {
    id.iter().any(|&byte| byte != 0)
}

/// A span that represents a request to a model, with its resource's attributes.
pub(super) struct InferenceSpan<'a> {
    span: &'a Span,
    response_id: Option<&'a str>,
    input_tokens: u64,
    output_tokens: u64,
    resource: &'a [Attribute],
    usage: BTreeMap<&'a str, Value>,
}

impl<'a> InferenceSpan<'a> {
    /// Returns `None` if `span` is not an inference span.
    pub(super) fn new(span: &'a Span, resource: &'a [Attribute]) -> Option<Self> {
        let counters = span.attributes.iter().filter(|attribute| attribute.key.starts_with(USAGE_PREFIX));
        let usage: BTreeMap<&str, Value> = counters
            .filter_map(|counter| Some((counter.key.as_str(), parse_token_count(counter.value.as_ref()?)?)))
            .collect();
        let find_count = |names: [&str; 2]| names.into_iter().find_map(|name| usage.get(name)?.as_u64()).unwrap_or(0);
        let input_tokens = find_count(["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"]);
        let output_tokens = find_count(["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"]);
        let inference = Self { span, response_id: None, input_tokens, output_tokens, resource, usage };
        let is_inference = match get_operation(span) {
            Some(operation) => INFERENCE_OPERATIONS.contains(&operation),
            // Instrumentation that predates `gen_ai.operation.name`.
            None => !inference.usage.is_empty() && inference.get_model().is_some(),
        };
        is_inference
            .then(|| Self { response_id: inference.find_string_attribute(&["gen_ai.response.id"]), ..inference })
    }

    pub(super) fn write_event(&self, position: u64, sender: &Sender, events: &mut Records) {
        let span = self.span;
        let time_ns =
            span.end_time_unix_nano.zip(span.start_time_unix_nano).and_then(|(end, start)| end.checked_sub(start));
        let custom_tags = self.iter_attributes().filter_map(|attribute| {
            Some((attribute.key.strip_prefix(TAG_PREFIX)?, attribute.value.as_ref()?.as_str()?))
        });
        let standard_tags = [
            ("service", self.find_string_attribute(&["service.name"])),
            ("agent", self.find_string_attribute(&["gen_ai.agent.name"])),
        ];
        let standard_tags = standard_tags.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let attributes = EventAttributes {
            account: self.get_account(sender),
            model: self.get_model(),
            provider: self.find_string_attribute(&["gen_ai.provider.name", "gen_ai.system"]),
            service_tier: self
                .find_string_attribute(&["openai.response.service_tier", "gen_ai.openai.response.service_tier"]),
            key_id: self.find_string_attribute(&["meterbook.key_id"]),
            user: self.find_string_attribute(&["user.id", "enduser.id"]),
            session: self.find_string_attribute(&["gen_ai.conversation.id", "session.id"]),
            endpoint: get_operation(span),
            status: self.get_failure_status(),
            latency_ms: time_ns.and_then(|time_ns| (time_ns / NANOS_PER_MILLI).try_into().ok()),
            estimated: false,
            // The span's attributes come last, so they override the resource's.
            tags: build_tags(standard_tags.chain(custom_tags.rev())),
        };
        let usage = Some(&self.usage).filter(|usage| !usage.is_empty());
        AdapterEvent { request_id: &self.build_request_id(), timestamp: self.get_start_ms(), usage, attributes }
            .append_to(position, events);
    }

    /// `request` is the span's parsed event, or `None` if that is rejected.
    pub(super) fn build_summary(&self, request: Option<Request<'_>>, sender: &Sender) -> SpanSummary {
        let summary = SpanSummary {
            is_call: true,
            response: self.response_id.map_or(0, hash_request_id),
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
            ..summarize_span(self.span, sender)
        };
        request.map_or(summary, |request| SpanSummary {
            is_billable: request.lines.iter().any(|line| line.quantities != Quantities::default()),
            is_stored: true,
            cache_read_tokens: request.lines[0].quantities.tokens.cache_read,
            cache_write_tokens: request.lines[0].quantities.tokens.cache_write,
            account: hash_request_id(&request.account),
            timestamp_ms: request.timestamp_ms,
            request: hash_request_id(&request.request_id),
            ..summary
        })
    }

    /// Builds a void event for an ancestor that is in another export. If the ancestor is metered there under its own
    /// id, the void supersedes it. Otherwise the void has no effect.
    pub(super) fn build_void_event(&self, ancestor_span_id: &[u8], sender: &Sender) -> Vec<u8> {
        let event = json!({
            "request_id": self.format_span_request_id(ancestor_span_id), "timestamp": self.get_start_ms(), "account": self.get_account(sender),
            "revision": 1, "void": true,
        });
        event.to_string().into_bytes()
    }

    fn get_account<'s>(&'s self, sender: &'s Sender) -> Option<&'s str> {
        self.find_string_attribute(&["meterbook.account"])
            .or(sender.account.as_deref())
            .or_else(|| self.find_string_attribute(&["service.name"]))
    }

    fn get_start_ms(&self) -> Option<u64> {
        self.span.start_time_unix_nano.map(|time_ns| time_ns / NANOS_PER_MILLI)
    }

    /// Returns an empty id if the trace id or `span_id` is missing, so that the span is rejected. With a placeholder
    /// id, all such spans would be one request.
    fn format_span_request_id(&self, span_id: &[u8]) -> String {
        let are_valid = is_valid_id(&self.span.trace_id) && is_valid_id(span_id);
        if are_valid { format!("{}-{}", hex::encode(&self.span.trace_id), hex::encode(span_id)) } else { String::new() }
    }

    /// Spans with the same provider response id are one request, however they are related. The trace id and the token
    /// counts distinguish the responses of a provider that reuses ids.
    fn build_request_id(&self) -> String {
        let span_request_id = self.format_span_request_id(&self.span.span_id);
        let Some(response) = self.response_id.filter(|_| !span_request_id.is_empty()) else { return span_request_id };
        let trace = hex::encode(&self.span.trace_id);
        build_unique_id(response, format_args!("{trace} {} {}", self.input_tokens, self.output_tokens))
    }

    fn get_model(&self) -> Option<&'a str> {
        self.find_string_attribute(&["gen_ai.response.model", "gen_ai.request.model"])
    }

    fn get_failure_status(&self) -> Option<u16> {
        self.span.status.as_ref().filter(|status| status.code == STATUS_ERROR)?;
        let code = self.find_string_attribute(&["error.type"]).and_then(|kind| kind.parse().ok());
        Some(code.filter(|code| (400..600).contains(code)).unwrap_or(500))
    }

    fn iter_attributes(&self) -> impl DoubleEndedIterator<Item = &'a Attribute> + use<'a> {
        self.span.attributes.iter().chain(self.resource)
    }

    /// Returns the first non-empty value among `names`. A span attribute overrides the resource's.
    fn find_string_attribute(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| {
            let value = self.iter_attributes().find(|attribute| attribute.key == *name)?.value.as_ref()?;
            value.as_str().filter(|text| !text.is_empty())
        })
    }
}

/// Some exporters send counts as doubles or as strings. The pipeline rejects a string that is not a number.
fn parse_token_count(value: &AnyValue) -> Option<Value> {
    let from_text = |text: &str| text.parse::<Number>().map_or_else(|_| Value::from(text), Value::Number);
    let double = || value.double_value.map(|double| from_text(&double.to_string()));
    value.int_value.map(Value::from).or_else(double).or_else(|| value.as_str().map(from_text))
}
