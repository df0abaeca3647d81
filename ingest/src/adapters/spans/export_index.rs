//! Locates the spans of an OTLP export without decoding them. A decoded span can be 70 times its encoded size, so
//! spans are decoded one at a time. A small JSON export is decoded at once, which saves parsing it twice.

use std::borrow::Cow;

use prost::Message;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::encoding::OtlpEncoding;
use super::error::ExportError;
use super::messages::{AnyValue, Attribute, Resource, Span, deserialize_nullable_list, read_next_message_field};

/// Every span repeats its resource's values. Above `MAX_NAME_BYTES`, so a truncated account or model is still rejected.
const MAX_RESOURCE_VALUE_BYTES: usize = 1024;

/// The spans of one export, addressable by index.
pub(crate) struct ExportIndex<'a> {
    encoding: OtlpEncoding,
    /// At most one of these two lists has entries.
    encoded_spans: Vec<&'a [u8]>,
    decoded_spans: Vec<Span>,
    groups: Vec<SpanGroup<'a>>,
}

/// Consecutive spans that share a resource.
struct SpanGroup<'a> {
    /// Protobuf merges repeated occurrences of the field.
    resource_messages: Vec<&'a [u8]>,
    end_span_index: usize,
}

/// `S` is a span, decoded or raw.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "'de: 'a, S: Deserialize<'de>")]
struct JsonExport<'a, S> {
    #[serde(default = "Vec::new", deserialize_with = "deserialize_nullable_list")]
    resource_spans: Vec<JsonResourceSpans<'a, S>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "'de: 'a, S: Deserialize<'de>")]
struct JsonResourceSpans<'a, S> {
    resource: Option<&'a RawValue>,
    #[serde(default = "Vec::new", deserialize_with = "deserialize_nullable_list")]
    scope_spans: Vec<JsonScopeSpans<S>>,
}

#[derive(Deserialize)]
#[serde(bound = "S: Deserialize<'de>")]
struct JsonScopeSpans<S> {
    #[serde(default = "Vec::new", deserialize_with = "deserialize_nullable_list")]
    spans: Vec<S>,
}

/// The attributes of the resource that was decoded last.
#[derive(Default)]
pub(super) struct ResourceCache {
    group_index: Option<usize>,
    attributes: Vec<Attribute>,
}

impl<'a> ExportIndex<'a> {
    /// `is_eager` decodes the spans of a JSON export at once.
    pub(super) fn new(encoding: OtlpEncoding, body: &'a [u8], is_eager: bool) -> Result<Self, ExportError> {
        let mut index = Self { encoding, encoded_spans: Vec::new(), decoded_spans: Vec::new(), groups: Vec::new() };
        match encoding {
            OtlpEncoding::Protobuf => index.add_protobuf_export(body)?,
            OtlpEncoding::Json if is_eager => index.add_json_export(body, |index, mut span: Span| {
                stringify_numeric_labels(&mut span.attributes);
                index.decoded_spans.push(span);
            })?,
            OtlpEncoding::Json => {
                index.add_json_export(body, |index, span: &'a RawValue| {
                    index.encoded_spans.push(span.get().as_bytes())
                })?;
            }
        }
        Ok(index)
    }

    fn add_protobuf_export(&mut self, mut export: &'a [u8]) -> Result<(), prost::DecodeError> {
        while let Some((tag, mut group)) = read_next_message_field(&mut export)? {
            if tag != 1 {
                continue;
            }
            let mut resource_messages = Vec::new();
            while let Some((tag, mut message)) = read_next_message_field(&mut group)? {
                match tag {
                    1 => resource_messages.push(message),
                    2 => {
                        while let Some((tag, span)) = read_next_message_field(&mut message)? {
                            self.encoded_spans.extend((tag == 2).then_some(span));
                        }
                    }
                    _ => {}
                }
            }
            self.end_group(resource_messages);
        }
        Ok(())
    }

    fn add_json_export<S: Deserialize<'a>>(
        &mut self,
        body: &'a [u8],
        add_span: impl Fn(&mut Self, S),
    ) -> serde_json::Result<()> {
        for group in serde_json::from_slice::<JsonExport<'a, S>>(body)?.resource_spans {
            group.scope_spans.into_iter().flat_map(|scope| scope.spans).for_each(|span| add_span(self, span));
            self.end_group(group.resource.into_iter().map(|resource| resource.get().as_bytes()).collect());
        }
        Ok(())
    }

    fn end_group(&mut self, resource_messages: Vec<&'a [u8]>) {
        if self.span_count() > self.groups.last().map_or(0, |group| group.end_span_index) {
            self.groups.push(SpanGroup { resource_messages, end_span_index: self.span_count() });
        }
    }

    pub(super) fn span_count(&self) -> usize {
        self.encoded_spans.len() + self.decoded_spans.len()
    }

    /// The encoded size of the largest span plus that of the largest resource.
    pub(super) fn max_message_bytes(&self) -> usize {
        let span_sizes = self.encoded_spans.iter().map(|span| span.len());
        let resource_sizes =
            self.groups.iter().map(|group| group.resource_messages.iter().map(|message| message.len()).sum::<usize>());
        span_sizes.max().unwrap_or(0) + resource_sizes.max().unwrap_or(0)
    }

    pub(super) fn decode_span(&self, span_index: usize) -> Result<Cow<'_, Span>, ExportError> {
        if let Some(span) = self.decoded_spans.get(span_index) {
            return Ok(Cow::Borrowed(span));
        }
        let mut span: Span = self.decode_message(self.encoded_spans[span_index])?;
        stringify_numeric_labels(&mut span.attributes);
        Ok(Cow::Owned(span))
    }

    /// Returns the attributes of the span's resource.
    pub(super) fn decode_resource<'c>(
        &self,
        span_index: usize,
        cache: &'c mut ResourceCache,
    ) -> Result<&'c [Attribute], ExportError> {
        let group_index = self.groups.partition_point(|group| group.end_span_index <= span_index);
        if cache.group_index != Some(group_index) {
            let mut attributes = Vec::new();
            for message in &self.groups[group_index].resource_messages {
                attributes.extend(self.decode_message::<Resource>(message)?.attributes);
            }
            stringify_numeric_labels(&mut attributes);
            attributes.iter_mut().filter_map(|attribute| attribute.value.as_mut()).for_each(truncate_resource_value);
            *cache = ResourceCache { group_index: Some(group_index), attributes };
        }
        Ok(&cache.attributes)
    }

    fn decode_message<T: Message + Default + DeserializeOwned>(&self, message: &[u8]) -> Result<T, ExportError> {
        Ok(match self.encoding {
            OtlpEncoding::Protobuf => T::decode(message)?,
            OtlpEncoding::Json => serde_json::from_slice(message)?,
        })
    }
}

/// An account or a user may be a number. Ignoring it would bill the fallback account.
fn stringify_numeric_labels(attributes: &mut [Attribute]) {
    for Attribute { key, value } in attributes {
        if let Some(AnyValue { int_value: Some(number), string_value, .. }) = value
            && (key.starts_with("meterbook.") || key.ends_with(".id") || key == "error.type")
        {
            *string_value = Some(number.to_string().into_bytes());
        }
    }
}

fn truncate_resource_value(value: &mut AnyValue) {
    value.string_value = value.as_str().map(|text| text[..text.floor_char_boundary(MAX_RESOURCE_VALUE_BYTES)].into());
}
