//! The event that an adapter writes.

use std::collections::BTreeMap;
use std::fmt::Write;

use meterbook_pricing::{MAX_EVENT_BYTES, MAX_NAME_BYTES, MAX_TAGS};
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::Records;

/// Keeps an id within its length limit after the hash suffix is added.
const ID_PREFIX_BYTES: usize = 200;

/// An event that an adapter serializes. Labels are truncated to the event format's limits: a gateway's clients choose
/// them, and a long one must not cause the request to be rejected and go unbilled.
#[derive(Serialize)]
pub(super) struct AdapterEvent<'a, T, U = &'a RawValue> {
    pub request_id: &'a str,
    pub timestamp: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<U>,
    #[serde(flatten)]
    pub attributes: EventAttributes<'a>,
}

/// The optional fields of an [`AdapterEvent`].
#[derive(Default, Serialize)]
pub(super) struct EventAttributes<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub provider: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub service_tier: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub key_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub user: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub session: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "serialize_label")]
    pub endpoint: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latency_ms: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: BTreeMap<&'a str, &'a str>,
}

impl<T: Serialize, U: Serialize> AdapterEvent<'_, T, U> {
    pub fn append_to(&self, position: u64, events: &mut Records) {
        let start = events.bytes.len();
        let output = TruncatingWriter { output: &mut events.bytes, max_length: start + MAX_EVENT_BYTES + 1 };
        serde_json::to_writer(output, self).expect("an event has only string keys, and the writer never fails");
        events.push_range(position, start..events.bytes.len(), None);
    }
}

/// Discards what exceeds `max_length`. Escaping can make an event six times its input, and one above `MAX_EVENT_BYTES`
/// is rejected by its length alone.
struct TruncatingWriter<'a> {
    output: &'a mut Vec<u8>,
    max_length: usize,
}

impl std::io::Write for TruncatingWriter<'_> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        let remaining_length = self.max_length - self.output.len();
        if bytes.len() <= remaining_length {
            self.output.extend_from_slice(bytes);
        } else {
            self.output.extend_from_slice(&bytes[..remaining_length]);
        }
        Ok(())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub(super) fn build_tags<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> BTreeMap<&'a str, &'a str> {
    let non_empty_pairs = pairs.into_iter().filter(|(name, value)| !name.is_empty() && !value.is_empty());
    non_empty_pairs
        .take(MAX_TAGS)
        .map(|(name, value)| (truncate_text(name, MAX_NAME_BYTES), truncate_text(value, MAX_NAME_BYTES)))
        .collect()
}

/// Returns `prefix`, an id that users recognize, followed by a hash of it and `discriminator`.
pub(super) fn build_unique_id(prefix: &str, discriminator: std::fmt::Arguments<'_>) -> String {
    let mut id = format!("{prefix}\0{discriminator}");
    let hash = xxh3_64(id.as_bytes());
    id.truncate(truncate_text(prefix, ID_PREFIX_BYTES).len());
    let _ = write!(id, "-{hash:016x}");
    id
}

/// Returns the last component of a Unix or Windows path.
pub(super) fn get_project_name(directory: &str) -> &str {
    directory.rsplit(['/', '\\']).find(|part| !part.is_empty()).unwrap_or_default()
}

fn serialize_label<S: Serializer>(text: &Option<&str>, serializer: S) -> Result<S::Ok, S::Error> {
    text.map(|text| truncate_text(text, MAX_NAME_BYTES)).serialize(serializer)
}

fn truncate_text(text: &str, max_bytes: usize) -> &str {
    &text[..text.floor_char_boundary(max_bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn truncate_text_ends_on_a_character_boundary() {
        for (text, max_bytes, expected) in [("abc", 9, "abc"), ("abc", 2, "ab"), ("aé", 2, "a"), ("é", 0, "")] {
            assert_eq!(truncate_text(text, max_bytes), expected);
        }
    }

    #[test]
    fn project_name_is_the_last_component_of_a_unix_or_windows_path() {
        for (directory, expected) in
            [("/src/shop", "shop"), ("/src/shop/", "shop"), ("C:\\src\\shop", "shop"), ("/", "")]
        {
            assert_eq!(get_project_name(directory), expected);
        }
    }
}
