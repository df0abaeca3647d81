//! Redacts a usage object for storage. Senders put entire responses in `usage` (Ollama's counts are siblings of its
//! text and token ids), so only numbers and the string attributes that pricing reads are kept.

use super::field_aliases::{MAX_KEY_BYTES, UsageField, UsageSection, classify_field};
use crate::json;

const MAX_RAW_BYTES: usize = 4096;
/// One above the name limit, so that a name that was too long is still rejected after truncation.
const MAX_ATTRIBUTE_CHARS: usize = crate::MAX_NAME_BYTES + 1;

/// Returns `usage` as compact JSON without free text. The result parses to the same counts.
pub(crate) fn redact_usage(usage: &str) -> String {
    let mut output = String::new();
    write_redacted(usage, &mut output);
    output
}

/// Builds the `raw_usage` of a flagged request. A snapshot list above `MAX_RAW_BYTES` keeps only its first and last.
pub(crate) fn build_raw_usage(usage: &str) -> String {
    let mut redacted = redact_usage(usage);
    if redacted.len() > MAX_RAW_BYTES
        && let [first, .., last] = json::parse_elements(&redacted).collect::<Vec<_>>()[..]
    {
        redacted = format!("[{first},{last}]");
    }
    redacted.truncate(redacted.floor_char_boundary(MAX_RAW_BYTES));
    redacted
}

fn write_redacted(value: &str, output: &mut String) {
    let close_container = |output: &mut String, bracket| {
        output.truncate(output.trim_end_matches(',').len());
        output.push(bracket);
    };
    if value.starts_with('{') {
        output.push('{');
        for (key, value) in json::parse_members(value).into_iter().filter(|(key, _)| key.len() <= MAX_KEY_BYTES) {
            output.push_str(&quote_string(&key));
            output.push(':');
            match json::parse_string(value) {
                Some(text) if is_attribute_key(&key) => {
                    output.push_str(&quote_string(&text.chars().take(MAX_ATTRIBUTE_CHARS).collect::<String>()))
                }
                Some(text) if text.len() <= 32 && text.trim().parse::<f64>().is_ok() && is_counter_key(&key) => {
                    output.push_str(value);
                }
                _ => write_redacted(value, output),
            }
            output.push(',');
        }
        close_container(output, '}');
    } else if value.starts_with('[') {
        output.push('[');
        // One placeholder replaces all non-object elements, which may be token ids.
        let mut placeholder = Some("\"\",");
        for element in json::parse_elements(value).filter(|element| *element != "null") {
            if element.starts_with('{') {
                write_redacted(element, output);
                output.push(',');
            } else {
                output.extend(placeholder.take());
            }
        }
        close_container(output, ']');
    } else {
        output.push_str(if value.starts_with('"') { "\"\"" } else { value });
    }
}

fn quote_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

fn is_attribute_key(key: &str) -> bool {
    matches!(key, "modality" | "ttl" | "cache_type" | "inference_geo")
        || matches!(classify_field(UsageSection::Root, key), UsageField::Attribute(_))
}

/// A completion can also be numeric, so a numeric string is kept only if `key` resembles a counter name.
fn is_counter_key(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["token", "count", "cach", "cost", "total", "chars", "search"].iter().any(|substring| key.contains(substring))
        || matches!(&*key, "audio" | "reasoning")
}
