//! Lenient, borrowing readers over serde_json. A value of the wrong type is returned instead of causing an error, so
//! that the caller can build an error message that names the field.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A JSON value without the content of objects and arrays.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum ShallowValue<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    /// Negative, fractional, or written with a point or an exponent. Never used for money.
    Float(f64),
    Text(Cow<'a, str>),
    Object,
    Array,
}

impl ShallowValue<'_> {
    /// Converts a number or a numeric string.
    pub(crate) fn to_f64(&self) -> Option<f64> {
        match self {
            ShallowValue::Unsigned(number) => Some(*number as f64),
            ShallowValue::Float(number) => Some(*number),
            ShallowValue::Text(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
            _ => None,
        }
    }

    /// Converts a non-negative integer written as `12`, `12.0` or `"12"`. Saturates at `u64::MAX`.
    #[inline]
    pub(crate) fn to_u64(&self) -> Option<u64> {
        match self {
            ShallowValue::Unsigned(number) => Some(*number),
            _ => self.to_f64().filter(|number| *number >= 0.0 && number.fract() == 0.0).map(|number| number as u64),
        }
    }
}

/// Describes the value for error messages. String content is omitted because it might be a prompt.
impl fmt::Display for ShallowValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ShallowValue::Null => f.write_str("null"),
            ShallowValue::Bool(value) => write!(f, "{value}"),
            ShallowValue::Unsigned(number) => write!(f, "{number}"),
            ShallowValue::Float(number) if number.abs() < 1e15 && number.fract() == 0.0 => write!(f, "{number}"),
            ShallowValue::Float(number) => write!(f, "{number:?}"),
            ShallowValue::Text(_) => f.write_str("text"),
            ShallowValue::Object => f.write_str("an object"),
            ShallowValue::Array => f.write_str("an array"),
        }
    }
}

/// Reads the content of an object or an array. The default methods skip the content.
pub(crate) trait ContainerReader<'a>: Sized {
    fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn read_array<S: SeqAccess<'a>>(self, mut elements: S) -> Result<(), S::Error> {
        while elements.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }
}

impl ContainerReader<'_> for () {}

/// Deserializes any value as a [`ShallowValue`], and passes the content of an object or array to the reader.
pub(crate) struct ReaderSeed<R>(pub R);

impl<'a, R: ContainerReader<'a>> DeserializeSeed<'a> for ReaderSeed<R> {
    type Value = ShallowValue<'a>;

    #[inline]
    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<ShallowValue<'a>, D::Error> {
        deserializer.deserialize_any(ValueVisitor(self.0, |value| value))
    }
}

/// Passes any value to a callback, which is faster than returning it through the deserializer's call stack.
pub(crate) struct CallbackSeed<F>(pub F);

impl<'a, F: FnOnce(ShallowValue<'a>)> DeserializeSeed<'a> for CallbackSeed<F> {
    type Value = ();

    #[inline(always)]
    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(ValueVisitor((), self.0))
    }
}

/// Passes container content to the reader `R`, then maps the [`ShallowValue`] with the callback `F`.
struct ValueVisitor<R, F>(R, F);

impl<'a, R: ContainerReader<'a>, T, F: FnOnce(ShallowValue<'a>) -> T> Visitor<'a> for ValueVisitor<R, F> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<T, E> {
        Ok(self.1(ShallowValue::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<T, E> {
        Ok(self.1(ShallowValue::Bool(value)))
    }

    #[inline(always)]
    fn visit_u64<E>(self, number: u64) -> Result<T, E> {
        Ok(self.1(ShallowValue::Unsigned(number)))
    }

    fn visit_i64<E>(self, number: i64) -> Result<T, E> {
        Ok(self.1(ShallowValue::Float(number as f64)))
    }

    fn visit_f64<E>(self, number: f64) -> Result<T, E> {
        Ok(self.1(ShallowValue::Float(number)))
    }

    #[inline(always)]
    fn visit_borrowed_str<E>(self, text: &'a str) -> Result<T, E> {
        Ok(self.1(ShallowValue::Text(Cow::Borrowed(text))))
    }

    fn visit_str<E>(self, text: &str) -> Result<T, E> {
        Ok(self.1(ShallowValue::Text(Cow::Owned(text.to_owned()))))
    }

    fn visit_map<M: MapAccess<'a>>(self, map: M) -> Result<T, M::Error> {
        self.0.read_object(map).map(|()| self.1(ShallowValue::Object))
    }

    fn visit_seq<S: SeqAccess<'a>>(self, elements: S) -> Result<T, S::Error> {
        self.0.read_array(elements).map(|()| self.1(ShallowValue::Array))
    }
}

impl<'a> Deserialize<'a> for ShallowValue<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<ShallowValue<'a>, D::Error> {
        ReaderSeed(()).deserialize(deserializer)
    }
}

/// An object's key, borrowed unless it has escapes.
#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct ObjectKey<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// Parses the complete document `json`, and passes its top-level object or array to `reader`.
#[inline]
pub(crate) fn parse_with_reader<'a>(
    json: &'a str,
    reader: impl ContainerReader<'a>,
) -> serde_json::Result<ShallowValue<'a>> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    let value = ReaderSeed(reader).deserialize(&mut deserializer)?;
    deserializer.end().map(|()| value)
}

/// Returns an object's non-null members in order, with raw JSON values. Empty if `json` is not a valid object.
pub(crate) fn parse_members(json: &str) -> Vec<(Cow<'_, str>, &str)> {
    struct MemberCollector<'m, 'a>(&'m mut Vec<(Cow<'a, str>, &'a str)>);

    impl<'a> ContainerReader<'a> for MemberCollector<'_, 'a> {
        fn read_object<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
            while let Some((ObjectKey(key), value)) = map.next_entry::<_, Option<&RawValue>>()? {
                self.0.extend(value.map(|value| (key, value.get())));
            }
            Ok(())
        }
    }

    let mut members = Vec::new();
    if json.starts_with('{') && parse_with_reader(json, MemberCollector(&mut members)).is_err() {
        members.clear();
    }
    members
}

/// Returns the raw JSON of the last non-null member named `key`.
pub(crate) fn find_member<'a>(json: &'a str, key: &str) -> Option<&'a str> {
    parse_members(json).into_iter().rfind(|(member_key, _)| member_key == key).map(|(_, value)| value)
}

/// Returns an array's elements as raw JSON. Empty if `json` is not a valid array.
pub(crate) fn parse_elements(json: &str) -> impl Iterator<Item = &str> {
    let elements = json.starts_with('[').then(|| serde_json::from_str::<Vec<&RawValue>>(json).ok());
    elements.flatten().into_iter().flatten().map(RawValue::get)
}

/// Decodes a JSON string. An unpaired surrogate, which can end a stream chunk, becomes U+FFFD.
pub(crate) fn parse_string(json: &str) -> Option<Cow<'_, str>> {
    struct LossyStringVisitor;

    impl<'a> Visitor<'a> for LossyStringVisitor {
        type Value = Cow<'a, str>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a string")
        }

        fn visit_borrowed_bytes<E: de::Error>(self, bytes: &'a [u8]) -> Result<Cow<'a, str>, E> {
            Ok(String::from_utf8_lossy(bytes))
        }

        fn visit_bytes<E: de::Error>(self, bytes: &[u8]) -> Result<Cow<'a, str>, E> {
            Ok(Cow::Owned(String::from_utf8_lossy(bytes).into_owned()))
        }
    }

    json.starts_with('"')
        .then(|| serde_json::Deserializer::from_str(json).deserialize_bytes(LossyStringVisitor).ok())
        .flatten()
}

/// Whether objects and arrays nest more than `limit` deep.
#[inline]
pub(crate) fn is_deeper_than(json: &[u8], limit: usize) -> bool {
    // Fast path: most events have at most `limit` opening brackets, and counting them is auto-vectorized.
    let count_brackets =
        |block: &[u8; 64]| usize::from(block.iter().fold(0_u8, |sum, byte| sum + u8::from(byte | 0x20 == b'{')));
    let blocks = json.as_chunks().0.iter().chain(json.last_chunk());
    let max_bracket_count: usize = if json.len() < 64 { json.len() } else { blocks.map(count_brackets).sum() };
    if max_bracket_count <= limit {
        return false;
    }
    let (mut depth, mut in_string, mut bytes) = (0_usize, false, json.iter());
    while depth <= limit {
        match (bytes.next(), in_string) {
            (None, _) => return false,
            (Some(b'"'), _) => in_string = !in_string,
            (Some(b'\\'), true) => drop(bytes.next()),
            (Some(b'{' | b'['), false) => depth += 1,
            (Some(b'}' | b']'), false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    true
}
