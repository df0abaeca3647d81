//! Parses one event: validates its fields and limits, extracts its usage, and determines the usage source.

mod content;
mod estimate;
mod fields;
mod redact;
mod response;
mod schema;
mod timestamp;
mod usage_resolution;

use std::borrow::Cow;

use smallvec::SmallVec;

pub use self::fields::normalize_service_tier;
use self::fields::{EventFields, build_missing_field_rejection};
pub use self::redact::redact_event;
pub use self::schema::build_event_schema;
pub use self::timestamp::EARLIEST_EVENT_MS;
use crate::json::{self, ShallowValue};
use crate::limits::{check_name_length, validate_event_text};
use crate::{CacheMode, Flags, Rejection, RejectionCode, Request, UsageSource};

/// The inputs to [`parse_event`] that do not come from the event.
#[derive(Debug, Clone, Copy)]
pub struct EventContext<'a> {
    pub now_ms: i64,
    /// The default for an event that has no account.
    pub account: Option<&'a str>,
    /// The sender's key is bound to `account`, so an event for another account is rejected.
    pub account_is_fixed: bool,
}

pub fn parse_event<'a>(json: &'a [u8], context: &EventContext<'a>) -> Result<Request<'a>, Rejection> {
    let text = validate_event_text(json)?;
    let mut request = build_empty_request();
    let mut event = EventFields::new(&mut request);
    match json::parse_with_reader(text, &mut event) {
        Ok(ShallowValue::Object) => {}
        Ok(other) => {
            let message = format!("an event must be a JSON object, but this is {other}");
            return Err(Rejection::new(RejectionCode::NotAnObject, message));
        }
        Err(_) if text.trim().is_empty() => {
            return Err(Rejection::new(RejectionCode::EmptyEvent, "the event is empty"));
        }
        Err(error) => return Err(Rejection::new(RejectionCode::InvalidJson, format!("invalid JSON: {error}"))),
    }
    if let Some(rejection) = event.rejection.take() {
        return Err(rejection);
    }
    resolve_required_fields(&mut event, context)?;
    usage_resolution::resolve_usage(&mut event, text)?;
    drop(event);
    Ok(request)
}

#[inline]
fn build_empty_request<'a>() -> Request<'a> {
    const ABSENT: Cow<'_, str> = Cow::Borrowed("");
    Request {
        request_id: ABSENT,
        timestamp_ms: 0,
        account: ABSENT,
        revision: 0,
        usage_source: UsageSource::Reported,
        status: 0,
        latency_ms: 0,
        provider: ABSENT,
        key_id: ABSENT,
        user: ABSENT,
        session: ABSENT,
        endpoint: ABSENT,
        service_tier: ABSENT,
        plan: ABSENT,
        cache_mode: CacheMode::Automatic,
        tags: SmallVec::new(),
        flags: Flags::empty(),
        raw_usage: String::new(),
        provider_cost: None,
        lines: SmallVec::new(),
    }
}

/// Requires `request_id`, parses `timestamp`, and resolves `account` against `context`.
#[inline]
fn resolve_required_fields<'a>(event: &mut EventFields<'_, 'a>, context: &EventContext<'a>) -> Result<(), Rejection> {
    let request = &mut *event.request;
    if request.request_id.is_empty() {
        return Err(build_missing_field_rejection("request_id is required"));
    }
    let timestamp = event.timestamp.ok_or_else(|| build_missing_field_rejection("timestamp is required"))?;
    request.timestamp_ms = timestamp::parse_timestamp(timestamp.get(), context.now_ms)?;
    match context.account {
        Some(account) if request.account.is_empty() => {
            check_name_length("account", account)?;
            request.account = Cow::Borrowed(account);
        }
        Some(account) if context.account_is_fixed && request.account != account => {
            let message = format!("account is {:?}, but this key sends only for {account:?}", request.account);
            return Err(Rejection::new(RejectionCode::WrongAccount, message));
        }
        _ => {}
    }
    if request.account.is_empty() { Err(build_missing_field_rejection("account is required")) } else { Ok(()) }
}
