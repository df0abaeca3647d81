//! Seeded requests in six usage formats, each as an event for meterbook and as a response body for genai-prices.

use jiff::Timestamp;
use serde_json::{Value, json};

/// 2026-10-20T00:00:00Z.
const START_MS: i64 = 1_792_454_400_000;

/// Provider id, genai-prices API flavor, and models that all three implementations price identically.
const APIS: [(&str, &str, [&str; 3]); 6] = [
    ("openai", "chat", ["gpt-5.4", "gpt-5.4-mini", "gpt-4o-2024-08-06"]),
    ("openai", "responses", ["gpt-5.5", "gpt-5.3-codex", "gpt-5.4-nano"]),
    ("anthropic", "default", ["claude-sonnet-4-6", "claude-haiku-4-5-20251001", "claude-opus-4-8"]),
    ("google", "default", ["gemini-2.5-pro", "gemini-2.5-flash", "gemini-3.1-pro-preview"]),
    (
        "aws",
        "default",
        ["us.anthropic.claude-sonnet-4-5-20250929-v1:0", "amazon.nova-pro-v1:0", "amazon.nova-lite-v1:0"],
    ),
    ("moonshotai", "chat", ["kimi-k2.5", "kimi-k2.6", "kimi-k2-thinking"]),
];

/// One request, in the input format of each implementation.
pub struct Sample {
    pub event: String,
    /// The response body, with only the model and usage. genai-prices receives the other fields already parsed.
    pub body: String,
    pub provider: &'static str,
    pub flavor: &'static str,
    pub timestamp: Timestamp,
}

pub fn generate_samples(count: usize) -> anyhow::Result<Vec<Sample>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut generate_sample = |index: usize| {
        let (provider, flavor, models) = APIS[rng.usize(..APIS.len())];
        let (model, usage) = (models[rng.usize(..3)], generate_usage(provider, flavor, &mut rng));
        let timestamp = Timestamp::from_millisecond(START_MS + rng.i64(0..7 * 86_400_000))?;
        let event = format!(
            r#"{{"request_id":"req_{index:016x}","timestamp":"{timestamp:.3}","account":"account-{}","model":"{model}","provider":"{provider}","status":200,"latency_ms":{},"usage":{usage}}}"#,
            rng.u32(..1000),
            rng.u32(200..20_000),
        );
        let body = match provider {
            "google" => json!({"modelVersion": model, "usageMetadata": usage}),
            _ => json!({"model": model, "usage": usage}),
        };
        Ok(Sample { event, body: body.to_string(), provider, flavor, timestamp })
    };
    (0..count).map(&mut generate_sample).collect()
}

fn generate_usage(provider: &str, flavor: &str, rng: &mut fastrand::Rng) -> Value {
    let (input, cache_write, text, reasoning) = (rng.u32(1..4000), rng.u32(..3000), rng.u32(1..1500), rng.u32(..800));
    let cache_read = if rng.bool() { rng.u32(1024..300_000) } else { 0 };
    let (prompt, output) = (input + cache_read, text + reasoning);
    let total = prompt + output;
    match (provider, flavor) {
        ("openai", "responses") => json!({
            "input_tokens": prompt, "input_tokens_details": {"cached_tokens": cache_read},
            "output_tokens": output, "output_tokens_details": {"reasoning_tokens": reasoning}, "total_tokens": total,
        }),
        ("anthropic", _) => json!({
            "input_tokens": input, "cache_read_input_tokens": cache_read, "cache_creation_input_tokens": cache_write,
            "cache_creation": {"ephemeral_5m_input_tokens": cache_write, "ephemeral_1h_input_tokens": 0},
            "output_tokens": output, "service_tier": "standard",
        }),
        ("google", _) => json!({
            "promptTokenCount": prompt, "cachedContentTokenCount": cache_read, "candidatesTokenCount": text,
            "thoughtsTokenCount": reasoning, "totalTokenCount": total,
            "promptTokensDetails": [{"modality": "TEXT", "tokenCount": prompt}],
        }),
        ("aws", _) => json!({
            "inputTokens": input, "cacheReadInputTokens": cache_read, "cacheWriteInputTokens": cache_write,
            "outputTokens": output, "totalTokens": total + cache_write,
        }),
        ("moonshotai", _) => json!({
            "prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total,
            "cached_tokens": cache_read, "prompt_tokens_details": {"cached_tokens": cache_read},
        }),
        _ => json!({
            "prompt_tokens": prompt, "completion_tokens": output, "total_tokens": total,
            "prompt_tokens_details": {"cached_tokens": cache_read, "audio_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        }),
    }
}
