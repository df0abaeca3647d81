//! Detects the format of a JSON file from its first documents.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use crate::adapters::Records;

/// A transcript starts with metadata lines, whose types differ between versions.
const MAX_SAMPLED_RECORDS: usize = 100;

/// The schema of a file's JSON documents, which selects the adapter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JsonFormat {
    Events,
    ClaudeCode,
    Codex,
    LiteLlm,
    Otlp,
}

/// The keys that identify each format. The first entry whose keys are all present in a document matches.
const FORMAT_SIGNATURES: [(&[&str], JsonFormat); 14] = [
    (&["startTime", "call_type"], JsonFormat::LiteLlm),
    (&["request_id"], JsonFormat::Events),
    (&["resourceSpans"], JsonFormat::Otlp),
    (&["type", "sessionId"], JsonFormat::ClaudeCode),
    (&["type", "leafUuid"], JsonFormat::ClaudeCode),
    (&["type", "messageId", "snapshot"], JsonFormat::ClaudeCode),
    (&["message", "requestId", "timestamp"], JsonFormat::ClaudeCode),
    (&["type", "timestamp", "payload"], JsonFormat::Codex),
    (&["record_type"], JsonFormat::Codex),
    // Events without `request_id`, which the pipeline then rejects with that cause.
    (&["usage"], JsonFormat::Events),
    (&["response"], JsonFormat::Events),
    (&["estimate"], JsonFormat::Events),
    (&["model", "timestamp"], JsonFormat::Events),
    (&["model", "account"], JsonFormat::Events),
];

impl JsonFormat {
    /// Returns `None` for well-formed JSON that matches no format. Malformed JSON is treated as events.
    pub fn detect(chunk: &Records) -> Option<Self> {
        let mut has_syntax_error = false;
        for record in chunk.iter().take(MAX_SAMPLED_RECORDS) {
            match serde_json::from_slice::<BTreeMap<String, IgnoredAny>>(record.json) {
                Ok(keys) => {
                    let signature =
                        FORMAT_SIGNATURES.iter().find(|(names, _)| names.iter().all(|name| keys.contains_key(*name)));
                    if let Some((_, format)) = signature {
                        return Some(*format);
                    }
                }
                Err(error) => has_syntax_error |= !error.is_data(),
            }
        }
        has_syntax_error.then_some(Self::Events)
    }
}
