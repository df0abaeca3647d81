//! Size limits on an event, and their checks.

use crate::{Rejection, RejectionCode, json};

pub const MAX_EVENT_BYTES: usize = 8 << 20;
pub const MAX_JSON_DEPTH: usize = 64;
pub const MAX_NAME_BYTES: usize = 256;
pub const MAX_TAGS: usize = 32;

/// Checks the size, UTF-8 encoding and nesting depth of `json`, and strips a byte order mark.
#[inline]
pub(crate) fn validate_event_text(json: &[u8]) -> Result<&str, Rejection> {
    if json.len() > MAX_EVENT_BYTES {
        return Err(Rejection::new(RejectionCode::EventTooLarge, "the event is larger than the limit of 8 MiB"));
    }
    let text = simdutf8::compat::from_utf8(json)
        .map_err(|error| Rejection::new(RejectionCode::InvalidJson, format!("the event is not UTF-8: {error}")))?;
    if json::is_deeper_than(json, MAX_JSON_DEPTH) {
        let message = format!("the event's JSON nests deeper than the limit of {MAX_JSON_DEPTH}");
        return Err(Rejection::new(RejectionCode::TooDeep, message));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(text))
}

#[inline]
pub(crate) fn check_name_length(key: &str, name: &str) -> Result<(), Rejection> {
    #[cold]
    fn build_rejection(key: &str) -> Rejection {
        Rejection::new(RejectionCode::FieldTooLong, format!("{key} is longer than the limit of {MAX_NAME_BYTES} bytes"))
    }
    if name.len() > MAX_NAME_BYTES { Err(build_rejection(key)) } else { Ok(()) }
}
