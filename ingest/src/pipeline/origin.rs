//! Where an event came from, and who sent it.

use std::fmt;

use meterbook_pricing::EventContext;

/// The source location of an event. A reject is stored once for each origin and content.
#[derive(Clone, Copy, Debug)]
pub enum Origin<'a> {
    Kafka {
        topic: &'a str,
        partition: i32,
        offset: i64,
    },
    File {
        name: &'a str,
        line: u64,
    },
    Http,
    /// The origin of a stored reject that is being replayed.
    Stored(&'a str),
}

impl fmt::Display for Origin<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kafka { topic, partition, offset } => write!(formatter, "kafka:{topic}/{partition}/{offset}"),
            Self::File { name, line } => write!(formatter, "file:{name}:{line}"),
            Self::Http => formatter.write_str("http"),
            Self::Stored(origin) => formatter.write_str(origin),
        }
    }
}

/// The account settings of the API key or command that submits events.
#[derive(Clone, Debug, Default)]
pub struct Sender {
    /// The default account for events that have none.
    pub account: Option<String>,
    /// Whether events with a different account are rejected.
    pub account_is_fixed: bool,
}

impl Sender {
    pub fn event_context(&self, now_ms: i64) -> EventContext<'_> {
        EventContext { now_ms, account: self.account.as_deref(), account_is_fixed: self.account_is_fixed }
    }
}
