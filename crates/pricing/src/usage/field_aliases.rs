//! Maps each recognized usage field name to its meaning. To support a provider's field name, add a pattern here.

use super::counters::{CounterKind, FormatMarkers};

/// The object within a usage object that contains a field.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UsageSection {
    Root,
    InputDetails,
    OutputDetails,
    CachedDetails,
    CacheTtls,
    ServerTools,
    BilledUnits,
    /// Cohere's `tokens`, whose counts include template text that is not billed.
    UnbilledTokens,
    CostDetails,
}

/// The meaning of a usage field, with the format markers that its name implies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum UsageField {
    Counter(CounterKind, FormatMarkers),
    Section(UsageSection, FormatMarkers),
    /// A count in Converse and AI SDK 5, and an object in AI SDK 6's provider interface.
    CounterOrSection(CounterKind, UsageSection),
    /// A list of `{modality, tokenCount}`. The audio entries are summed into this counter.
    Modalities(CounterKind),
    /// Converse's list of `{ttl, inputTokens}`.
    CacheTtls,
    /// Anthropic's `iterations`.
    Iterations,
    /// The provider's original usage object, nested in the AI SDK's.
    ProviderUsage,
    Attribute(Attribute),
    Cost(CostField),
    /// A recognized field that is used only for format detection.
    Marker(FormatMarkers),
    Unknown,
}

/// A string or boolean usage field that affects pricing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Attribute {
    Tier,
    Speed,
    Region,
    CacheType,
    IsByok,
    /// This and `IterationModel` occur in an entry of `iterations`.
    IterationType,
    IterationModel,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CostField {
    Dollars,
    Upstream,
    Ticks,
}

/// A longer key is not a counter name and could contain user text.
pub(crate) const MAX_KEY_BYTES: usize = 128;

const NO_MARKERS: FormatMarkers = FormatMarkers::empty();

#[inline]
pub(crate) fn classify_field(section: UsageSection, key: &str) -> UsageField {
    use CounterKind::*;
    let counter = |kind| UsageField::Counter(kind, NO_MARKERS);
    match section {
        UsageSection::Root => classify_root_field(key),
        UsageSection::InputDetails => match key {
            "cached_tokens"
            | "cachedTokens"
            | "cacheReadTokens"
            | "cacheRead"
            | "cache_read"
            | "cache_read_tokens"
            | "cache_read_input_tokens"
            | "priority_cache_read"
            | "flex_cache_read" => counter(CacheRead),
            "cache_write_tokens"
            | "cache_creation_tokens"
            | "cache_creation_input_tokens"
            | "created_cache_tokens"
            | "cached_creation_tokens"
            | "cacheWriteTokens"
            | "cacheWrite" => counter(CacheWrite),
            "cache_creation" => UsageField::CounterOrSection(CacheWrite, UsageSection::CacheTtls),
            "cache_write_tokens_details" | "cache_creation_token_details" => {
                UsageField::Section(UsageSection::CacheTtls, NO_MARKERS)
            }
            "cached_tokens_details" => UsageField::Section(UsageSection::CachedDetails, NO_MARKERS),
            "audio_tokens" | "audioTokens" | "audio" => counter(AudioPrompt),
            "total" => counter(Prompt),
            "noCache" | "noCacheTokens" => counter(Uncached),
            "web_search_requests" => counter(WebSearches),
            "cache_type" => UsageField::Attribute(Attribute::CacheType),
            _ => classify_field(UsageSection::CacheTtls, key),
        },
        UsageSection::OutputDetails => match key {
            "reasoning_tokens" | "thinking_tokens" | "reasoningTokens" | "reasoning" => counter(Reasoning),
            "audio_tokens" | "audioTokens" | "audio" => counter(AudioOutput),
            "total" => counter(Output),
            _ => UsageField::Unknown,
        },
        UsageSection::CachedDetails => match key {
            "audio_tokens" => counter(AudioCacheRead),
            _ => UsageField::Unknown,
        },
        UsageSection::CacheTtls => match key {
            "ephemeral_5m_input_tokens" | "ephemeral_30m_input_tokens" | "ttl_30m_tokens" => counter(CacheWriteShort),
            "ephemeral_1h_input_tokens" | "ephemeral_12h_input_tokens" | "ttl_12h_tokens" => counter(CacheWriteLong),
            "cache_creation_input_tokens" => counter(CacheWrite),
            _ => UsageField::Unknown,
        },
        UsageSection::ServerTools => match key {
            "web_search_requests" | "web_search_calls" => counter(WebSearches),
            _ => UsageField::Unknown,
        },
        UsageSection::BilledUnits => match key {
            "input_tokens" | "inputTokens" => counter(BilledInput),
            "output_tokens" | "outputTokens" => counter(BilledOutput),
            _ => UsageField::Unknown,
        },
        UsageSection::UnbilledTokens => match key {
            "input_tokens" | "inputTokens" => UsageField::Counter(Prompt, FormatMarkers::COHERE),
            "output_tokens" | "outputTokens" => UsageField::Counter(Output, FormatMarkers::COHERE),
            _ => UsageField::Unknown,
        },
        UsageSection::CostDetails => match key {
            "upstream_inference_cost" => UsageField::Cost(CostField::Upstream),
            _ => UsageField::Marker(NO_MARKERS),
        },
    }
}

#[inline]
fn classify_root_field(key: &str) -> UsageField {
    use CounterKind::*;
    let counter = |kind| UsageField::Counter(kind, NO_MARKERS);
    let gemini_counter = |kind| UsageField::Counter(kind, FormatMarkers::GEMINI);
    match key {
        // Chat Completions, Responses and their relatives
        "prompt_tokens" | "promptTokens" => counter(Prompt),
        "input_tokens" => counter(Input),
        "completion_tokens" | "output_tokens" | "completionTokens" => counter(Output),
        "total_tokens" | "totalTokens" => counter(Total),
        "prompt_tokens_details"
        | "input_tokens_details"
        | "prompt_token_details"
        | "input_token_details"
        | "inputTokenDetails" => UsageField::Section(UsageSection::InputDetails, FormatMarkers::INPUT_DETAILS),
        "completion_tokens_details"
        | "output_tokens_details"
        | "output_token_details"
        | "outputTokenDetails"
        | "completionTokensDetails" => UsageField::Section(UsageSection::OutputDetails, NO_MARKERS),
        "cached_tokens" | "cachedTokens" | "prompt_cache_hit_tokens" | "num_cached_tokens" | "numCachedTokens" => {
            counter(CacheRead)
        }
        "prompt_cache_miss_tokens" => counter(Uncached),
        "cached_input_tokens" => UsageField::Counter(CacheRead, FormatMarkers::INPUT_DETAILS),
        "cache_write_input_tokens" => counter(CacheWrite),
        "reasoning_tokens" | "reasoning_output_tokens" => counter(Reasoning),
        // Anthropic
        "cache_read_input_tokens" => UsageField::Counter(CacheRead, FormatMarkers::ANTHROPIC),
        "cache_creation_input_tokens" => UsageField::Counter(CacheWrite, FormatMarkers::ANTHROPIC),
        "cache_creation" => UsageField::Section(UsageSection::CacheTtls, FormatMarkers::ANTHROPIC),
        "server_tool_use" | "server_tool_use_details" | "server_side_tool_usage_details" => {
            UsageField::Section(UsageSection::ServerTools, NO_MARKERS)
        }
        "iterations" => UsageField::Iterations,
        "type" => UsageField::Attribute(Attribute::IterationType),
        "model" => UsageField::Attribute(Attribute::IterationModel),
        "inference_geo" => UsageField::Attribute(Attribute::Region),
        "speed" => UsageField::Attribute(Attribute::Speed),
        "service_tier" | "serviceTier" | "trafficType" | "traffic_type" => UsageField::Attribute(Attribute::Tier),
        // Gemini: generateContent, Live and Interactions
        "promptTokenCount" | "prompt_token_count" | "total_input_tokens" => gemini_counter(Prompt),
        "candidatesTokenCount"
        | "candidates_token_count"
        | "responseTokenCount"
        | "response_token_count"
        | "total_output_tokens" => gemini_counter(Output),
        "totalTokenCount" | "total_token_count" => gemini_counter(Total),
        "cachedContentTokenCount" | "cached_content_token_count" | "total_cached_tokens" => gemini_counter(CacheRead),
        "thoughtsTokenCount" | "thoughts_token_count" | "total_thought_tokens" => gemini_counter(Reasoning),
        "toolUsePromptTokenCount" | "tool_use_prompt_token_count" | "total_tool_use_tokens" => {
            gemini_counter(ExtraInput)
        }
        "promptTokensDetails" | "promptTokenDetails" | "input_tokens_by_modality" => {
            UsageField::Modalities(AudioPrompt)
        }
        "cacheTokensDetails" | "cache_tokens_details" | "cached_tokens_by_modality" => {
            UsageField::Modalities(AudioCacheRead)
        }
        "candidatesTokensDetails"
        | "candidates_tokens_details"
        | "responseTokensDetails"
        | "response_tokens_details"
        | "output_tokens_by_modality" => UsageField::Modalities(AudioOutput),
        "toolUsePromptTokensDetails" | "tool_use_prompt_tokens_details" => UsageField::Modalities(AudioExtraInput),
        // Bedrock Converse and the AI SDK
        "inputTokens" => UsageField::CounterOrSection(Input, UsageSection::InputDetails),
        "outputTokens" => UsageField::CounterOrSection(Output, UsageSection::OutputDetails),
        "cacheReadInputTokens" | "cacheReadInputTokenCount" => UsageField::Counter(CacheRead, FormatMarkers::CONVERSE),
        "cacheWriteInputTokens" | "cacheWriteInputTokenCount" | "cacheCreationInputTokens" => {
            UsageField::Counter(CacheWrite, FormatMarkers::CONVERSE)
        }
        "cacheDetails" => UsageField::CacheTtls,
        "cachedInputTokens" => UsageField::Counter(CacheRead, FormatMarkers::AI_SDK_5),
        "reasoningTokens" => UsageField::Counter(Reasoning, FormatMarkers::AI_SDK_5),
        "raw" => UsageField::ProviderUsage,
        // Cohere
        "billed_units" | "billedUnits" => UsageField::Section(UsageSection::BilledUnits, FormatMarkers::COHERE),
        "tokens" => UsageField::Section(UsageSection::UnbilledTokens, NO_MARKERS),
        // Ollama
        "prompt_eval_count" => counter(Prompt),
        "eval_count" => counter(Output),
        "prompt_eval_cached_count" => counter(CacheRead),
        // xAI, Perplexity and OpenRouter
        "cached_prompt_text_tokens" => UsageField::Counter(CacheRead, FormatMarkers::XAI),
        "num_sources_used" => UsageField::Marker(FormatMarkers::XAI),
        "cost_in_usd_ticks" => UsageField::Cost(CostField::Ticks),
        "citation_tokens" => UsageField::Counter(ExtraInput, FormatMarkers::PERPLEXITY),
        "num_search_queries" => UsageField::Counter(WebSearches, FormatMarkers::PERPLEXITY),
        "cost" => UsageField::Cost(CostField::Dollars),
        "cost_details" => UsageField::Section(UsageSection::CostDetails, NO_MARKERS),
        "is_byok" => UsageField::Attribute(Attribute::IsByok),
        _ => key.strip_prefix("gen_ai.usage.").map_or(UsageField::Unknown, classify_otel_field),
    }
}

fn classify_otel_field(name: &str) -> UsageField {
    let counter = match name {
        "input_tokens" | "prompt_tokens" => CounterKind::Prompt,
        "output_tokens" | "completion_tokens" => CounterKind::Output,
        "total_tokens" => CounterKind::Total,
        "cache_read.input_tokens"
        | "cache_read_input_tokens"
        | "input_tokens.cached"
        | "cached_tokens"
        | "cache_read_tokens" => CounterKind::CacheRead,
        "cache_creation.input_tokens"
        | "cache_write.input_tokens"
        | "cache_creation_input_tokens"
        | "input_tokens.cache_write"
        | "cache_write_tokens" => CounterKind::CacheWrite,
        "reasoning.output_tokens" | "reasoning_tokens" | "output_tokens.reasoning" => CounterKind::Reasoning,
        "cost" => return UsageField::Cost(CostField::Dollars),
        _ => return UsageField::Unknown,
    };
    UsageField::Counter(counter, FormatMarkers::OTEL)
}

/// Whether the name of an unrecognized field suggests a count of cached tokens.
pub(crate) fn is_cache_counter_name(key: &str) -> bool {
    let contains = |substring: &str| {
        key.as_bytes().windows(substring.len()).any(|window| window.eq_ignore_ascii_case(substring.as_bytes()))
    };
    contains("cach")
        && !["miss", "uncached", "nocache", "no_cache", "cost", "discount", "time"].into_iter().any(contains)
}

/// Whether `key` names a counter at the top level of a usage object.
pub(crate) fn is_root_counter(key: &str) -> bool {
    matches!(classify_field(UsageSection::Root, key), UsageField::Counter(..))
}
