//! The error type of the service crates. Each message is safe to show to the client.

use meterbook_pricing::MAX_NAME_BYTES;

use crate::error::StoreError;

const MAX_ECHOED_CHARS: usize = 80;

#[derive(Debug, thiserror::Error)]
pub enum ServiceError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    TooLarge(String),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl ServiceError {
    /// Reports that the parameter `name` has an invalid `value`, which is truncated in the message.
    pub fn invalid_value(name: &str, value: &str, expected: &str) -> Self {
        Self::Invalid(format!("`{name}` is {:?}; expected {expected}", truncate_input(value)))
    }
}

impl From<clickhouse::error::Error> for ServiceError {
    fn from(error: clickhouse::error::Error) -> Self {
        Self::Store(error.into())
    }
}

/// Returns as much of a client's `input` as an error message may repeat.
pub fn truncate_input(input: &str) -> String {
    input.chars().take(MAX_ECHOED_CHARS).collect()
}

/// Checks that the length of `value` is from `min_bytes` to [`MAX_NAME_BYTES`].
pub fn validate_name(field: &str, value: &str, min_bytes: usize) -> Result<(), ServiceError> {
    if !(min_bytes..=MAX_NAME_BYTES).contains(&value.len()) {
        return Err(ServiceError::invalid_value(
            field,
            value,
            &format!("text of {min_bytes} to {MAX_NAME_BYTES} bytes"),
        ));
    }
    Ok(())
}
