//! The fields of OTLP's trace messages that metering reads, in both encodings. Field numbers are those of
//! `opentelemetry/proto/trace/v1/trace.proto` and its imports. Other fields are skipped.

use std::fmt::Display;
use std::str::FromStr;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The limit on the parts of one export: nested messages in protobuf, or objects and arrays in JSON. It bounds the
/// memory that decoding takes.
pub(super) const MAX_PARTS: usize = 1_000_000;

#[derive(Deserialize, Message)]
#[serde(default)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "deserialize_nullable_list")]
    pub attributes: Vec<Attribute>,
}

#[derive(Clone, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Span {
    #[prost(bytes = "vec", tag = "1")]
    #[serde(deserialize_with = "deserialize_hex_id")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    #[serde(deserialize_with = "deserialize_hex_id")]
    pub span_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "4")]
    #[serde(deserialize_with = "deserialize_hex_id")]
    pub parent_span_id: Vec<u8>,
    #[prost(fixed64, optional, tag = "7")]
    #[serde(deserialize_with = "deserialize_integer")]
    pub start_time_unix_nano: Option<u64>,
    #[prost(fixed64, optional, tag = "8")]
    #[serde(deserialize_with = "deserialize_integer")]
    pub end_time_unix_nano: Option<u64>,
    #[prost(message, repeated, tag = "9")]
    #[serde(deserialize_with = "deserialize_nullable_list")]
    pub attributes: Vec<Attribute>,
    #[prost(message, optional, tag = "15")]
    pub status: Option<Status>,
}

#[derive(Clone, Deserialize, Message)]
#[serde(default)]
pub(super) struct Status {
    #[prost(int32, tag = "3")]
    #[serde(deserialize_with = "deserialize_status_code")]
    pub code: i32,
}

pub(super) const STATUS_ERROR: i32 = 2;

#[derive(Clone, Deserialize, Message)]
#[serde(default)]
pub(super) struct Attribute {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, optional, tag = "2")]
    pub value: Option<AnyValue>,
}

/// A `oneof` in the specification, which is the same on the wire.
#[derive(Clone, Deserialize, Message)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AnyValue {
    /// Not validated as UTF-8, since a prompt that was truncated within a character must not fail its export.
    #[prost(bytes = "vec", optional, tag = "1")]
    #[serde(deserialize_with = "deserialize_string_bytes")]
    pub string_value: Option<Vec<u8>>,
    #[prost(int64, optional, tag = "3")]
    #[serde(deserialize_with = "deserialize_integer")]
    pub int_value: Option<i64>,
    #[prost(double, optional, tag = "4")]
    #[serde(deserialize_with = "deserialize_double")]
    pub double_value: Option<f64>,
}

impl AnyValue {
    pub fn as_str(&self) -> Option<&str> {
        str::from_utf8(self.string_value.as_ref()?).ok()
    }
}

/// `google.rpc.Status`, whose code OTLP does not use.
#[derive(Message)]
pub(super) struct RpcStatus {
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Message)]
pub(super) struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    pub partial_success: Option<PartialSuccess>,
}

#[derive(Message)]
pub(super) struct PartialSuccess {
    #[prost(uint64, tag = "1")]
    pub rejected_spans: u64,
    #[prost(string, tag = "2")]
    pub error_message: String,
}

/// The message types that are decoded from an export. `Group` is `ResourceSpans`, and `Scope` is `ScopeSpans`.
#[derive(Clone, Copy)]
pub(super) enum MessageKind {
    Export,
    Group,
    Resource,
    Scope,
    Span,
    Attribute,
}

impl MessageKind {
    /// Counts the messages nested in `bytes` without decoding them, since two bytes can encode a whole span.
    pub fn count_parts(self, mut bytes: &[u8]) -> Result<usize, DecodeError> {
        let mut count = 0;
        while count <= MAX_PARTS
            && let Some((tag, message)) = read_next_message_field(&mut bytes)?
        {
            let inner = match (self, tag) {
                (Self::Export, 1) => Self::Group,
                (Self::Group, 1) => Self::Resource,
                (Self::Group, 2) => Self::Scope,
                (Self::Scope, 2) => Self::Span,
                (Self::Resource, 1) | (Self::Span, 9) => Self::Attribute,
                _ => continue,
            };
            count += 1 + inner.count_parts(message)?;
        }
        Ok(count)
    }
}

/// Advances `bytes` past its next length-delimited field, and returns that field's number and content.
pub(super) fn read_next_message_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u32, &'a [u8])>, DecodeError> {
    while !bytes.is_empty() {
        let (tag, wire_type) = decode_key(bytes)?;
        let mut field = *bytes;
        skip_field(wire_type, tag, bytes, DecodeContext::default())?;
        if wire_type == WireType::LengthDelimited {
            decode_varint(&mut field)?;
            return Ok(Some((tag, &field[..field.len() - bytes.len()])));
        }
    }
    Ok(None)
}

/// Counts the objects and arrays of a JSON export. Brackets inside strings, which are common in prompts, are skipped.
pub(super) fn count_json_parts(json: &[u8]) -> usize {
    let (mut count, mut rest) = (0, json);
    while let Some(index) = memchr::memchr3(b'{', b'[', b'"', rest).filter(|_| count <= MAX_PARTS) {
        let is_string = rest[index] == b'"';
        count += usize::from(!is_string);
        rest = &rest[index + 1..];
        while is_string && let Some(index) = memchr::memchr2(b'"', b'\\', rest) {
            let is_end = rest[index] == b'"';
            rest = rest.get(index + if is_end { 1 } else { 2 }..).unwrap_or_default();
            if is_end {
                break;
            }
        }
    }
    count
}

/// Protobuf's JSON allows null for any field.
pub(super) fn deserialize_nullable_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn deserialize_string_bytes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<u8>>, D::Error> {
    Ok(Option::<String>::deserialize(deserializer)?.map(String::into_bytes))
}

/// Protobuf's JSON allows any number, and an enum's name, in quotes.
fn deserialize_unquoted<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de str>, D::Error> {
    Ok(Option::<&RawValue>::deserialize(deserializer)?.map(|raw| raw.get().trim_matches('"')))
}

fn deserialize_integer<'de, D: Deserializer<'de>, N: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Option<N>, D::Error> {
    deserialize_unquoted(deserializer)?.map(str::parse).transpose().map_err(D::Error::custom)
}

fn deserialize_double<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    Ok(deserialize_unquoted(deserializer)?.and_then(|number| number.parse().ok()))
}

fn deserialize_status_code<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i32, D::Error> {
    Ok(if matches!(deserialize_unquoted(deserializer)?, Some("2" | "STATUS_CODE_ERROR")) { STATUS_ERROR } else { 0 })
}

fn deserialize_hex_id<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    hex::decode(deserialize_unquoted(deserializer)?.unwrap_or_default()).map_err(D::Error::custom)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn count_json_parts_ignores_brackets_inside_strings() {
        for (json, expected) in [("1", 0), (r#"{"a":[{}]}"#, 3), (r#"{"a":"[{"}"#, 1), (r#"["\"{","\\",{}]"#, 2)] {
            assert_eq!(count_json_parts(json.as_bytes()), expected, "{json}");
        }
    }
}
