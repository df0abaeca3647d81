//! Parses and validates the top-level fields of an event in a single pass.

use std::borrow::Cow;

use serde::de::{IgnoredAny, MapAccess};
use serde_json::value::RawValue;

use super::estimate::Estimate;
use crate::json::{CallbackSeed, ContainerReader, ObjectKey, ReaderSeed, ShallowValue};
use crate::limits::{MAX_TAGS, check_name_length};
use crate::usage::{SnapshotReader, Usage, UsageFormat};
use crate::{Flags, Rejection, RejectionCode, Request};

/// The recognized fields. Others are ignored and never stored.
pub(super) const EVENT_FIELD_NAMES: [&str; 22] = [
    "request_id",
    "timestamp",
    "account",
    "model",
    "usage",
    "response",
    "estimate",
    "estimated",
    "revision",
    "void",
    "service_tier",
    "plan",
    "format",
    "provider",
    "key_id",
    "user",
    "session",
    "endpoint",
    "status",
    "latency_ms",
    "cache_markers_dropped",
    "tags",
];

/// The parser state for one event. Fields that need no further processing are written directly to `request`.
pub(super) struct EventFields<'r, 'a> {
    pub request: &'r mut Request<'a>,
    pub timestamp: Option<&'a RawValue>,
    pub model: Cow<'a, str>,
    pub usage: Usage<'a>,
    pub response: Option<&'a RawValue>,
    pub estimate: Estimate,
    pub estimated: bool,
    pub void: bool,
    pub format: Option<UsageFormat>,
    /// The first invalid field. Parsing continues, so that a later JSON syntax error takes precedence.
    pub rejection: Option<Rejection>,
}

impl<'r, 'a> EventFields<'r, 'a> {
    #[inline]
    pub(super) fn new(request: &'r mut Request<'a>) -> Self {
        EventFields {
            request,
            timestamp: None,
            model: Cow::Borrowed(""),
            usage: Usage::default(),
            response: None,
            estimate: Estimate::default(),
            estimated: false,
            void: false,
            format: None,
            rejection: None,
        }
    }

    /// Reads any field other than the plain string fields. The outer error is a JSON syntax error.
    #[inline(always)]
    fn read_other_field<M: MapAccess<'a>>(
        &mut self,
        key: &str,
        map: &mut M,
    ) -> Result<Result<(), Rejection>, M::Error> {
        let request = &mut *self.request;
        Ok(match key {
            "timestamp" => map.next_value().map(|timestamp| self.timestamp = timestamp).map(Ok)?,
            "response" => map.next_value().map(|response| self.response = response).map(Ok)?,
            "usage" => match map.next_value_seed(ReaderSeed(SnapshotReader(&mut self.usage)))? {
                ShallowValue::Object | ShallowValue::Array | ShallowValue::Null => Ok(()),
                other => Err(build_invalid_field_rejection(key, "an object or a list of objects", &other)),
            },
            "estimate" => check_object(key, &map.next_value_seed(ReaderSeed(&mut self.estimate))?),
            "tags" => check_object(
                key,
                &map.next_value_seed(ReaderSeed(TagReader { request, rejection: &mut self.rejection }))?,
            ),
            "status" => parse_bounded_integer(key, &map.next_value()?, 999).map(|status| request.status = status),
            "latency_ms" => parse_latency_ms(&map.next_value()?).map(|latency_ms| request.latency_ms = latency_ms),
            "revision" => {
                parse_bounded_integer(key, &map.next_value()?, u16::MAX).map(|revision| request.revision = revision)
            }
            "service_tier" => {
                parse_name(key, map.next_value()?).map(|tier| request.service_tier = normalize_service_tier(tier))
            }
            "format" => parse_name(key, map.next_value()?)
                .and_then(|name| parse_format(&name))
                .map(|format| self.format = format),
            "estimated" => parse_boolean(key, &map.next_value()?).map(|estimated| self.estimated = estimated),
            "void" => parse_boolean(key, &map.next_value()?).map(|void| self.void = void),
            "cache_markers_dropped" => parse_boolean(key, &map.next_value()?)
                .map(|dropped| request.flags.set(Flags::CACHE_MARKERS_DROPPED, dropped)),
            _ => map.next_value().map(|IgnoredAny| Ok(()))?,
        })
    }
}

impl<'a> ContainerReader<'a> for &mut EventFields<'_, 'a> {
    #[inline]
    fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(ObjectKey(key)) = map.next_key()? {
            let request = &mut *self.request;
            let target = match &*key {
                "request_id" => &mut request.request_id,
                "account" => &mut request.account,
                "model" => &mut self.model,
                "provider" => &mut request.provider,
                "key_id" => &mut request.key_id,
                "user" => &mut request.user,
                "session" => &mut request.session,
                "endpoint" => &mut request.endpoint,
                "plan" => &mut request.plan,
                other => {
                    if let Err(rejection) = self.read_other_field(other, &mut map)? {
                        self.rejection.get_or_insert(rejection);
                    }
                    continue;
                }
            };
            map.next_value_seed(CallbackSeed(|value| match parse_name(&key, value) {
                Ok(name) => *target = name,
                Err(rejection) => drop(self.rejection.get_or_insert(rejection)),
            }))?;
        }
        Ok(())
    }
}

/// Reads the `tags` object into `request`, and records the first invalid tag in `rejection`.
struct TagReader<'e, 'a> {
    request: &'e mut Request<'a>,
    rejection: &'e mut Option<Rejection>,
}

impl<'a> TagReader<'_, 'a> {
    #[inline(always)]
    fn insert_tag(&mut self, key: Cow<'a, str>, value: ShallowValue<'a>) -> Result<(), Rejection> {
        check_name_length("a key in tags", &key)?;
        let value = match value {
            ShallowValue::Null => return Ok(()),
            ShallowValue::Bool(_) | ShallowValue::Float(_) => Cow::Owned(value.to_string()),
            other => parse_name("a value in tags", other)?,
        };
        let tags = &mut self.request.tags;
        match tags.iter().position(|(existing, _)| *existing == key) {
            Some(index) => tags[index].1 = value,
            None if tags.len() < MAX_TAGS => tags.push((key, value)),
            None => {
                let message = format!("tags has more than the limit of {MAX_TAGS} entries");
                return Err(Rejection::new(RejectionCode::TooManyTags, message));
            }
        }
        Ok(())
    }
}

impl<'a> ContainerReader<'a> for TagReader<'_, 'a> {
    fn read_object<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
        while let Some(ObjectKey(key)) = map.next_key()? {
            map.next_value_seed(CallbackSeed(|value| {
                if let Err(rejection) = self.insert_tag(key, value) {
                    self.rejection.get_or_insert(rejection);
                }
            }))?;
        }
        Ok(())
    }
}

#[cold]
fn build_invalid_field_rejection(key: &str, expected: &str, value: &ShallowValue<'_>) -> Rejection {
    Rejection::new(RejectionCode::InvalidField, format!("{key} must be {expected}, but is {value}"))
}

pub(super) fn build_missing_field_rejection(message: &str) -> Rejection {
    Rejection::new(RejectionCode::MissingField, message)
}

/// Ids are often database integers, so a non-negative integer is converted to its decimal string.
#[inline(always)]
fn parse_name<'a>(key: &str, value: ShallowValue<'a>) -> Result<Cow<'a, str>, Rejection> {
    match value {
        ShallowValue::Text(text) => check_name_length(key, &text).map(|()| text),
        ShallowValue::Null => Ok(Cow::Borrowed("")),
        ShallowValue::Unsigned(number) => Ok(Cow::Owned(number.to_string())),
        other => Err(build_invalid_field_rejection(key, "text", &other)),
    }
}

fn check_object(key: &str, value: &ShallowValue<'_>) -> Result<(), Rejection> {
    if matches!(value, ShallowValue::Object | ShallowValue::Null) {
        Ok(())
    } else {
        Err(build_invalid_field_rejection(key, "an object", value))
    }
}

fn parse_boolean(key: &str, value: &ShallowValue<'_>) -> Result<bool, Rejection> {
    match value {
        ShallowValue::Bool(value) => Ok(*value),
        ShallowValue::Null => Ok(false),
        other => Err(build_invalid_field_rejection(key, "true or false", other)),
    }
}

#[inline]
fn parse_bounded_integer(key: &str, value: &ShallowValue<'_>, limit: u16) -> Result<u16, Rejection> {
    match value.to_u64().map(u16::try_from) {
        Some(Ok(number)) if number <= limit => Ok(number),
        None if matches!(value, ShallowValue::Null) => Ok(0),
        _ => Err(build_invalid_field_rejection(key, &format!("a whole number from 0 to the limit of {limit}"), value)),
    }
}

#[inline]
fn parse_latency_ms(value: &ShallowValue<'_>) -> Result<u32, Rejection> {
    let rounded = match value {
        ShallowValue::Null => Some(0),
        ShallowValue::Unsigned(milliseconds) => Some(*milliseconds),
        other => other.to_f64().and_then(|milliseconds| ShallowValue::Float(milliseconds.round()).to_u64()),
    };
    let milliseconds = rounded.and_then(|milliseconds| u32::try_from(milliseconds).ok());
    milliseconds.ok_or_else(|| build_invalid_field_rejection("latency_ms", "a number from 0 to 4,294,967,295", value))
}

fn parse_format(name: &str) -> Result<Option<UsageFormat>, Rejection> {
    match UsageFormat::from_name(name) {
        None if !name.is_empty() => {
            let format_names = UsageFormat::list_names().collect::<Vec<_>>().join(", ");
            Err(Rejection::new(RejectionCode::UnknownFormat, format!("format {name:?} is not one of {format_names}")))
        }
        format => Ok(format),
    }
}

/// Converts `tier` to lower case and strips Vertex's prefix. Returns an empty string for an unspecified tier.
#[inline]
pub fn normalize_service_tier(tier: Cow<'_, str>) -> Cow<'_, str> {
    Cow::Borrowed(match &*tier {
        "standard" | "default" | "flex" | "priority" | "batch" => return tier,
        "ON_DEMAND" | "on_demand" => "standard",
        other => {
            let lowercase = other.to_lowercase();
            let unprefixed = ["on_demand_", "service_tier_"].iter().find_map(|prefix| lowercase.strip_prefix(prefix));
            return Cow::Owned(
                if lowercase.ends_with("unspecified") { "" } else { unprefixed.unwrap_or(&lowercase) }.to_owned(),
            );
        }
    })
}
