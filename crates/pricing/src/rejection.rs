//! Reasons for rejecting an event. The codes are public and stable.

use serde::{Serialize, Serializer};

use crate::named_enum::define_named_enum;

define_named_enum! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
    pub enum RejectionCode {
        EmptyEvent = "empty_event",
        EventTooLarge = "event_too_large",
        InvalidJson = "invalid_json",
        NotAnObject = "not_an_object",
        TooDeep = "too_deep",
        MissingField = "missing_field",
        InvalidField = "invalid_field",
        FieldTooLong = "field_too_long",
        TooManyTags = "too_many_tags",
        TooManyLines = "too_many_lines",
        InvalidTimestamp = "invalid_timestamp",
        TimestampOutOfRange = "timestamp_out_of_range",
        TimestampPruned = "timestamp_pruned",
        WrongAccount = "wrong_account",
        UnknownFormat = "unknown_format",
        InvalidUsage = "invalid_usage",
        TooManyTokens = "too_many_tokens",
        MissingUsage = "missing_usage",
    }
}

impl Serialize for RejectionCode {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

/// The error for an invalid event. `message` names the field, and never quotes prompt or completion text.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Rejection {
    pub code: RejectionCode,
    pub message: String,
}

impl Rejection {
    #[cold]
    pub fn new(code: RejectionCode, message: impl Into<String>) -> Rejection {
        Rejection { code, message: message.into() }
    }
}
