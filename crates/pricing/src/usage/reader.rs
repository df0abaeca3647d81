//! Deserializes a usage object into a [`Usage`] in a single pass, independently of its format.

use std::borrow::Cow;

use serde::de::{IgnoredAny, MapAccess, SeqAccess};
use serde_json::value::RawValue;

use super::counters::{CounterKind, FormatMarkers};
use super::field_aliases::{MAX_KEY_BYTES, UsageField, UsageSection, classify_field, is_cache_counter_name};
use super::parsed::{Iteration, Usage, parse_count};
use crate::json::{self, CallbackSeed, ContainerReader, ObjectKey, ReaderSeed, ShallowValue};
use crate::{Flags, Rejection, RejectionCode};

impl<'a> Usage<'a> {
    /// Merges one usage snapshot, or a list of snapshots, from JSON text.
    pub(crate) fn add_snapshots_json(&mut self, snapshot: &'a str) {
        if let Err(error) = json::parse_with_reader(snapshot, SnapshotReader(self)) {
            self.record_rejection(Rejection::new(
                RejectionCode::InvalidUsage,
                format!("usage cannot be read: {error}"),
            ));
        }
    }
}

/// Merges a usage object, or a list of snapshots, into a [`Usage`]. Each field keeps its last non-null value.
pub(crate) struct SnapshotReader<'u, 'a>(pub &'u mut Usage<'a>);

impl<'a> ContainerReader<'a> for SnapshotReader<'_, 'a> {
    #[inline]
    fn read_object<M: MapAccess<'a>>(self, map: M) -> Result<(), M::Error> {
        let usage = self.0;
        let previous_counters = (!usage.counters.is_empty()).then(|| std::mem::take(&mut usage.counters));
        FieldReader { usage, section: UsageSection::Root }.read_object(map)?;
        usage.prefer_provider_usage();
        if let Some(mut counters) = previous_counters {
            counters.apply_snapshot(&usage.counters);
            usage.counters = counters;
        }
        Ok(())
    }

    fn read_array<S: SeqAccess<'a>>(self, mut elements: S) -> Result<(), S::Error> {
        while let Some(item) = elements.next_element_seed(ReaderSeed(SnapshotReader(self.0)))? {
            if !matches!(item, ShallowValue::Object | ShallowValue::Null) {
                let message = format!("each snapshot in usage must be an object, but one is {item}");
                self.0.record_rejection(Rejection::new(RejectionCode::InvalidUsage, message));
            }
        }
        Ok(())
    }
}

/// Reads the fields of one `section` of a usage object into `usage`.
struct FieldReader<'u, 'a> {
    usage: &'u mut Usage<'a>,
    section: UsageSection,
}

impl<'a> ContainerReader<'a> for FieldReader<'_, 'a> {
    fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let FieldReader { usage, section } = self;
        while let Some(ObjectKey(key)) = map.next_key()? {
            match classify_field(section, &key) {
                UsageField::Counter(kind, markers) => {
                    map.next_value_seed(CallbackSeed(|value| usage.record_count(kind, markers, &key, &value)))?
                }
                UsageField::Section(section, markers) => {
                    match map.next_value_seed(ReaderSeed(FieldReader { usage, section }))? {
                        ShallowValue::Object => usage.counters.markers |= markers,
                        // Ignoring a breakdown that was sent as a string would lose its cache discount.
                        other @ (ShallowValue::Text(_) | ShallowValue::Unsigned(1..)) if !markers.is_empty() => {
                            let message = format!("{key} in usage must be an object, but is {other}");
                            usage.record_rejection(Rejection::new(RejectionCode::InvalidUsage, message));
                        }
                        _ => {}
                    }
                }
                UsageField::CounterOrSection(kind, section) => {
                    match map.next_value_seed(ReaderSeed(FieldReader { usage, section }))? {
                        ShallowValue::Object => {}
                        value => usage.record_count(kind, FormatMarkers::empty(), &key, &value),
                    }
                }
                UsageField::Modalities(audio_kind) => {
                    drop(map.next_value_seed(ReaderSeed(BreakdownReader::Modalities(usage, audio_kind)))?)
                }
                UsageField::CacheTtls => drop(map.next_value_seed(ReaderSeed(BreakdownReader::CacheTtls(usage)))?),
                UsageField::Iterations => drop(map.next_value_seed(ReaderSeed(IterationsReader(usage)))?),
                UsageField::ProviderUsage => drop(map.next_value_seed(ReaderSeed(SnapshotReader(
                    usage.get_or_insert_extras().provider_usage.insert(Usage::default()),
                )))?),
                UsageField::Attribute(attribute) => usage.record_attribute(attribute, map.next_value()?),
                UsageField::Cost(cost_field) => usage.record_cost(cost_field, map.next_value::<&RawValue>()?.get()),
                UsageField::Marker(markers) => {
                    if map.next_value::<Option<IgnoredAny>>()?.is_some() {
                        usage.counters.markers |= markers;
                    }
                }
                UsageField::Unknown => {
                    let value = map.next_value::<&RawValue>()?.get();
                    if value != "0" && contains_cache_counter(&key, value, section == UsageSection::CacheTtls) {
                        usage.counters.flags |= Flags::UNREAD_CACHE_COUNTER;
                    }
                }
            }
        }
        Ok(())
    }

    /// Gemini's Python SDK uses the Chat Completions field name `prompt_tokens_details` for a list of modalities.
    fn read_array<S: SeqAccess<'a>>(self, elements: S) -> Result<(), S::Error> {
        match self.section {
            UsageSection::InputDetails => {
                BreakdownReader::Modalities(self.usage, CounterKind::AudioPrompt).read_array(elements)
            }
            _ => ().read_array(elements),
        }
    }
}

/// Sums the entries of a per-modality or per-TTL list that belong to one counter: audio, or long-TTL cache writes.
enum BreakdownReader<'u, 'a> {
    Modalities(&'u mut Usage<'a>, CounterKind),
    CacheTtls(&'u mut Usage<'a>),
}

impl<'a> ContainerReader<'a> for BreakdownReader<'_, 'a> {
    /// Mistral's TypeScript SDK uses Gemini's field name `promptTokensDetails` for the Chat Completions details object.
    fn read_object<M: MapAccess<'a>>(self, map: M) -> Result<(), M::Error> {
        match self {
            BreakdownReader::Modalities(usage, CounterKind::AudioPrompt) => {
                FieldReader { usage, section: UsageSection::InputDetails }.read_object(map)
            }
            _ => ().read_object(map),
        }
    }

    fn read_array<S: SeqAccess<'a>>(self, mut elements: S) -> Result<(), S::Error> {
        let (usage, kind, labels): (_, _, &[&str]) = match self {
            BreakdownReader::Modalities(usage, audio_kind) => (usage, audio_kind, &["audio"]),
            BreakdownReader::CacheTtls(usage) => (usage, CounterKind::CacheWriteLong, &["1h", "12h"]),
        };
        let mut sum = None;
        loop {
            let mut entry =
                BreakdownEntry { label: ShallowValue::Null, key: Cow::Borrowed(""), tokens: ShallowValue::Null };
            if elements.next_element_seed(ReaderSeed(&mut entry))?.is_none() {
                break;
            }
            if matches!(&entry.label, ShallowValue::Text(label) if labels.iter().any(|name| name.eq_ignore_ascii_case(label)))
            {
                match parse_count("usage", &entry.key, &entry.tokens) {
                    Ok(tokens) => *sum.get_or_insert(0) += u64::from(tokens.unwrap_or(0)),
                    Err(rejection) => usage.record_rejection(rejection),
                }
            }
        }
        if let Some(sum) = sum {
            usage.record_count(kind, FormatMarkers::empty(), "the sum of a list", &ShallowValue::Unsigned(sum));
        }
        Ok(())
    }
}

/// One entry of a per-modality or per-TTL list. `key` is the name of the field that held `tokens`.
struct BreakdownEntry<'a> {
    label: ShallowValue<'a>,
    key: Cow<'a, str>,
    tokens: ShallowValue<'a>,
}

impl<'a> ContainerReader<'a> for &mut BreakdownEntry<'a> {
    fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(ObjectKey(key)) = map.next_key()? {
            match &*key {
                "modality" | "ttl" => self.label = map.next_value()?,
                "tokenCount" | "token_count" | "tokens" | "inputTokens" => {
                    (self.key, self.tokens) = (key, map.next_value()?);
                }
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Reads Anthropic's `iterations` list.
struct IterationsReader<'u, 'a>(pub &'u mut Usage<'a>);

impl<'a> ContainerReader<'a> for IterationsReader<'_, 'a> {
    fn read_array<S: SeqAccess<'a>>(self, mut elements: S) -> Result<(), S::Error> {
        let mut iterations = Vec::new();
        loop {
            let mut usage = Usage::default();
            if elements
                .next_element_seed(ReaderSeed(FieldReader { usage: &mut usage, section: UsageSection::Root }))?
                .is_none()
            {
                break;
            }
            let Some(extras) = usage.extras else { continue };
            if let Some(rejection) = extras.rejection {
                self.0.record_rejection(rejection);
            }
            if !usage.counters.is_empty() {
                iterations.push(Iteration {
                    kind: extras.iteration_type,
                    model: extras.iteration_model,
                    counters: usage.counters,
                });
            }
        }
        self.0.get_or_insert_extras().iterations = iterations;
        Ok(())
    }
}

/// Whether an unrecognized field is, or contains, a positive integer whose name suggests cached tokens.
fn contains_cache_counter(key: &str, value: &str, in_cache_section: bool) -> bool {
    if key.len() > MAX_KEY_BYTES {
        return false;
    }
    let is_cache_related = || in_cache_section || is_cache_counter_name(key);
    if value.starts_with('{') {
        let in_cache_section = is_cache_related();
        return json::parse_members(value)
            .iter()
            .any(|(key, value)| contains_cache_counter(key, value, in_cache_section));
    }
    is_cache_related()
        && value.trim_matches('"').parse().is_ok_and(|number: f64| number >= 1.0 && number.fract() == 0.0)
}
