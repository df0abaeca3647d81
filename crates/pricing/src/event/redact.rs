//! Redacts a rejected event for storage: it can still be replayed, but has no prompt or completion text.

use super::fields::EVENT_FIELD_NAMES;
use super::response::Response;
use crate::json;
use crate::limits::validate_event_text;
use crate::usage::redact_usage;

/// Returns the event's recognized fields, with `response` reduced to its usage, model and tier. The result parses to
/// the same request. Returns `None` if `json` is not a JSON object within the limits.
pub fn redact_event(json: &[u8]) -> Option<String> {
    let text = validate_event_text(json).ok()?.trim_matches([' ', '\t', '\r', '\n']);
    if json::parse_with_reader(text, ()).ok()? != json::ShallowValue::Object {
        return None;
    }
    let known_members = json::parse_members(text).into_iter().filter(|(key, _)| EVENT_FIELD_NAMES.contains(&&**key));
    let redacted_members = known_members.map(|(key, value)| {
        let value = match &*key {
            "response" => Response::from_json(value).to_redacted_json(),
            "usage" | "estimate" => redact_usage(value),
            "tags" if value.starts_with('{') => {
                let tags = json::parse_members(value).into_iter();
                let tags =
                    tags.map(|(key, value)| format!("{}:{}", serde_json::Value::from(key), clear_container(value)));
                format!("{{{}}}", tags.collect::<Vec<_>>().join(","))
            }
            _ => clear_container(value).to_owned(),
        };
        format!("\"{key}\":{value}")
    });
    Some(format!("{{{}}}", redacted_members.collect::<Vec<_>>().join(",")))
}

/// Replaces an object or array with an empty one. In a string field it could contain anything, such as a prompt.
fn clear_container(value: &str) -> &str {
    match value.as_bytes().first() {
        Some(b'{') => "{}",
        Some(b'[') => "[]",
        _ => value,
    }
}
