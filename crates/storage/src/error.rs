//! Storage errors, classified by how the caller should handle them.

use clickhouse::error::Error;

const UNKNOWN_SETTING: u32 = 115;
const TIMEOUT_EXCEEDED: u32 = 159;
const MEMORY_LIMIT_EXCEEDED: u32 = 241;
const MAX_MESSAGE_CHARS: usize = 600;

/// ClickHouse error codes after which the same statement can succeed.
const TRANSIENT_CODES: &[u32] = &[
    173, // CANNOT_ALLOCATE_MEMORY
    202, // TOO_MANY_SIMULTANEOUS_QUERIES
    203, // NO_FREE_CONNECTION
    209, // SOCKET_TIMEOUT
    210, // NETWORK_ERROR
    236, // ABORTED
    241, // MEMORY_LIMIT_EXCEEDED, for the server's limit
    243, // NOT_ENOUGH_SPACE
    252, // TOO_MANY_PARTS
    394, // QUERY_WAS_CANCELLED
    439, // CANNOT_SCHEDULE_TASK
    473, // DEADLOCK_AVOIDED
    745, // SERVER_OVERLOADED
];

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The retention watermark was raised after the rows of an insert were prepared.
    #[error("days were pruned while their requests were being written; run the command again")]
    Pruned,
    /// A retry may succeed. The outcome of a write is unknown.
    #[error("ClickHouse is unavailable: {0}")]
    Unavailable(String),
    #[error("the query exceeded its {0} limit; request a shorter period or add a filter")]
    LimitExceeded(&'static str),
    /// ClickHouse rejected the statement with a non-transient error `code`.
    #[error("ClickHouse refused: {message}")]
    Refused { code: u32, message: String },
    /// Any other error that a retry cannot fix.
    #[error("{0}")]
    Fatal(String),
}

impl StoreError {
    pub(crate) fn has_code(&self, expected_code: u32) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == expected_code)
    }

    fn from_response(response: &str) -> Self {
        let code = response.split_once("Code: ").and_then(|(_, rest)| {
            rest.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok())
        });
        let message: String = response.trim().chars().take(MAX_MESSAGE_CHARS).collect();
        match code {
            Some(UNKNOWN_SETTING) => Self::Fatal(format!("meterbook needs ClickHouse 26.2 or newer: {message}")),
            Some(TIMEOUT_EXCEEDED) => Self::LimitExceeded("time"),
            Some(MEMORY_LIMIT_EXCEEDED) if response.contains("Query memory") => Self::LimitExceeded("memory"),
            Some(code) if TRANSIENT_CODES.contains(&code) => Self::Unavailable(message),
            // A response without a code comes from a proxy.
            None => Self::Unavailable(message),
            Some(code) => Self::Refused { code, message },
        }
    }
}

impl From<Error> for StoreError {
    fn from(error: Error) -> Self {
        match error {
            Error::BadResponse(response) => Self::from_response(&response),
            Error::Network(cause) => {
                let root_cause = std::iter::successors(Some(&*cause as &dyn std::error::Error), |e| e.source()).last();
                Self::Unavailable(root_cause.map(ToString::to_string).unwrap_or_default())
            }
            // A truncated response causes `NotEnoughData` or `Decompression`.
            Error::TimedOut | Error::NotEnoughData | Error::Decompression(_) => Self::Unavailable(error.to_string()),
            other => Self::Fatal(format!("unexpected response from ClickHouse: {other}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_response_classifies_errors_by_code() {
        for (response, expected) in [
            ("Code: 236. DB::Exception: Aborted", "Unavailable"),
            ("Code: 439. DB::Exception: Cannot schedule a task", "Unavailable"),
            ("Code: 241. DB::Exception: (total) memory limit exceeded", "Unavailable"),
            ("502 Bad Gateway", "Unavailable"),
            ("Code: 241. DB::Exception: Query memory limit exceeded", "LimitExceeded(\"memory\")"),
            ("Code: 159. DB::Exception: Timeout exceeded", "LimitExceeded(\"time\")"),
            ("Code: 115. DB::Exception: Unknown setting", "Fatal"),
            ("Code: 62. DB::Exception: Syntax error", "Refused { code: 62,"),
        ] {
            let actual = format!("{:?}", StoreError::from_response(response));
            assert!(actual.starts_with(expected), "{response}: {actual}");
        }
    }

    #[test]
    fn truncated_responses_and_timeouts_are_unavailable() {
        for error in [Error::TimedOut, Error::NotEnoughData] {
            assert!(matches!(StoreError::from(error), StoreError::Unavailable(_)));
        }
    }
}
