//! Usage formats: what their input and output counts include, and how a format is detected.

use super::counters::{CounterKind, Counters, FormatMarkers};

/// Whether the input count includes cached tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CacheAccounting {
    Included,
    Excluded,
    /// Emitters of the format differ: treated as included unless the cached tokens exceed the input count.
    Ambiguous,
}

/// Whether the output count includes reasoning tokens.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ReasoningAccounting {
    Included,
    Excluded,
    /// Also excluded from the total, so the total cannot be used to infer the accounting.
    ExcludedFromTotal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct UsageFormat {
    pub cache: CacheAccounting,
    pub reasoning: ReasoningAccounting,
}

const OPENAI: UsageFormat = UsageFormat { cache: CacheAccounting::Included, reasoning: ReasoningAccounting::Included };
const ANTHROPIC: UsageFormat =
    UsageFormat { cache: CacheAccounting::Excluded, reasoning: ReasoningAccounting::Included };
const GEMINI: UsageFormat = UsageFormat { cache: CacheAccounting::Included, reasoning: ReasoningAccounting::Excluded };
const PERPLEXITY: UsageFormat =
    UsageFormat { cache: CacheAccounting::Included, reasoning: ReasoningAccounting::ExcludedFromTotal };
const MIDDLEWARE: UsageFormat =
    UsageFormat { cache: CacheAccounting::Ambiguous, reasoning: ReasoningAccounting::Included };

/// The accepted values of an event's `format` field.
const FORMAT_NAMES: [(UsageFormat, &[&str]); 5] = [
    (
        OPENAI,
        &[
            "openai",
            "openai_chat",
            "chat",
            "chat_completions",
            "openai_responses",
            "responses",
            "embeddings",
            "codex",
            "deepseek",
            "openrouter",
            "kimi",
            "mistral",
            "groq",
            "qwen",
            "vllm",
            "cohere",
            "ollama",
            "litellm",
            "xai_responses",
            "inclusive",
        ],
    ),
    (
        ANTHROPIC,
        &["anthropic", "anthropic_messages", "messages", "bedrock", "bedrock_converse", "converse", "exclusive"],
    ),
    (GEMINI, &["gemini", "vertex", "xai", "xai_chat"]),
    (PERPLEXITY, &["perplexity"]),
    (MIDDLEWARE, &["otel", "opentelemetry", "ai_sdk", "vercel", "langchain"]),
];

impl UsageFormat {
    pub(crate) fn list_names() -> impl Iterator<Item = &'static str> {
        FORMAT_NAMES.iter().flat_map(|(_, names)| names.iter().copied())
    }

    /// Matches `name` case-insensitively, treating `-` as `_`.
    pub(crate) fn from_name(name: &str) -> Option<UsageFormat> {
        let normalize_name = || name.bytes().map(|byte| if byte == b'-' { b'_' } else { byte.to_ascii_lowercase() });
        FORMAT_NAMES
            .iter()
            .find(|(_, names)| names.iter().any(|candidate| candidate.bytes().eq(normalize_name())))
            .map(|(format, _)| *format)
    }

    #[inline]
    pub(super) fn from_counters(counters: &Counters) -> UsageFormat {
        let has_marker = |markers| counters.markers.intersects(markers);
        let has_prompt_count = counters.get(CounterKind::Prompt) > 0;
        if has_marker(FormatMarkers::GEMINI) || has_marker(FormatMarkers::XAI) && has_prompt_count {
            GEMINI
        } else if has_marker(FormatMarkers::PERPLEXITY) {
            PERPLEXITY
        } else if has_marker(FormatMarkers::OTEL) {
            MIDDLEWARE
        } else if has_marker(FormatMarkers::ANTHROPIC)
            && !has_marker(FormatMarkers::INPUT_DETAILS)
            && counters.get(CounterKind::Input) > 0
        {
            ANTHROPIC
        } else if has_prompt_count {
            OPENAI
        } else if has_marker(FormatMarkers::INPUT_DETAILS) {
            if has_marker(FormatMarkers::ANTHROPIC | FormatMarkers::CONVERSE) { MIDDLEWARE } else { OPENAI }
        } else if has_marker(FormatMarkers::ANTHROPIC | FormatMarkers::CONVERSE) {
            ANTHROPIC
        } else if has_marker(FormatMarkers::AI_SDK_5) {
            MIDDLEWARE
        } else {
            OPENAI
        }
    }
}
