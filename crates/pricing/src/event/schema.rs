//! The JSON Schema of an event, for senders. The parser also accepts quoted numbers, and integers as ids.

#![allow(dead_code, reason = "these types exist only to derive the schema")]

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Map, Value};

use crate::limits::{MAX_NAME_BYTES, MAX_TAGS};
use crate::usage::UsageFormat;

pub fn build_event_schema() -> Value {
    schemars::schema_for!(Event).to_value()
}

/// One request to a language model. Unknown fields are ignored, and null means absent.
#[derive(JsonSchema)]
#[schemars(title = "meterbook event")]
struct Event {
    /// The sender's id, unique within the account.
    request_id: Name,
    /// When the request started.
    timestamp: Timestamp,
    /// Who is billed. Required, unless the sender's key or `--account` supplies it.
    account: Option<Name>,
    /// Required, unless `response` names it.
    model: Option<Name>,
    /// The provider's own usage object, untouched, or a list of a stream's usage snapshots.
    usage: Option<Usage>,
    /// In place of `usage`: the whole response. No prompt or completion text is stored.
    response: Option<Response>,
    /// What was sent and generated, for when usage is missing or all zeros.
    estimate: Option<Estimate>,
    /// True where the sender itself guessed the usage that it sends.
    estimated: Option<bool>,
    /// A higher revision replaces the request, and should repeat its timestamp.
    revision: Option<u16>,
    /// Removes the request from every total.
    void: Option<bool>,
    /// A tier that the usage or the response reports wins, except over `batch`.
    service_tier: Option<Name>,
    /// Overrides the catalog's account lists.
    plan: Option<Name>,
    /// Names the usage format where the object alone is ambiguous.
    #[schemars(default, schema_with = "build_format_schema")]
    format: Option<String>,
    /// Who served the request.
    provider: Option<Name>,
    /// The gateway's id for the API key that made the request. Never the key itself.
    key_id: Option<Name>,
    /// The end user.
    user: Option<Name>,
    /// The conversation.
    session: Option<Name>,
    /// The gateway's route.
    endpoint: Option<Name>,
    /// The HTTP status. With no usage, 400 and above cost nothing, except for 499.
    #[schemars(range(max = 999))]
    status: Option<u16>,
    #[schemars(range(min = 0, max = u32::MAX))]
    latency_ms: Option<f64>,
    /// The gateway lost `cache_control` in translating the request.
    cache_markers_dropped: Option<bool>,
    #[schemars(extend("maxProperties" = MAX_TAGS))]
    tags: Option<BTreeMap<String, Name>>,
}

#[derive(JsonSchema)]
#[schemars(inline)]
struct Name(#[schemars(length(max = MAX_NAME_BYTES))] String);

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Timestamp {
    /// RFC 3339, with its zone.
    Text(#[schemars(extend("format" = "date-time"))] String),
    /// Unix seconds or milliseconds.
    Number(f64),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Usage {
    Object(Map<String, Value>),
    Snapshots(Vec<Option<Map<String, Value>>>),
}

#[derive(JsonSchema)]
#[schemars(untagged, inline)]
enum Response {
    /// The body.
    Body(Map<String, Value>),
    /// A stream's chunks.
    Chunks(Vec<Value>),
    /// A stream's server-sent-event text.
    Stream(String),
}

/// Tokens where they are known, and otherwise characters, at four to a token.
#[derive(JsonSchema)]
#[schemars(inline)]
struct Estimate {
    /// The whole prompt.
    input_tokens: Option<u32>,
    output_tokens: Option<u32>,
    input_chars: Option<u32>,
    output_chars: Option<u32>,
}

fn build_format_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"enum": UsageFormat::list_names().map(Some).chain([None]).collect::<Vec<_>>()})
}
