//! Serializes a generated request as a JSON event. No value needs escaping, so the bytes are appended directly.

use jiff::Timestamp;

use crate::config::{DAY_MS, UsageFormats};
use crate::workload::{CacheFault, Model, UsageFormat, Workload};

#[derive(Clone, Copy)]
pub(crate) enum RequestOutcome {
    /// The provider reported usage.
    Reported,
    /// The provider reported no usage, so the event carries an estimate.
    Estimated,
    ClientDisconnected,
    /// The request failed with this HTTP status.
    Failed(u32),
}

/// A generated LLM request: the content of one event.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub(crate) id: (u64, u16),
    pub(crate) timestamp_ms: i64,
    pub(crate) account_number: u32,
    pub(crate) user_number: u32,
    pub(crate) session_id: Option<u64>,
    pub(crate) workload: &'static Workload,
    pub(crate) model: &'static Model,
    pub(crate) outcome: RequestOutcome,
    pub(crate) revision: u32,
    /// Includes `cache_read_tokens` and `cache_write_tokens`.
    pub(crate) prompt_tokens: u32,
    pub(crate) cache_read_tokens: u32,
    pub(crate) cache_write_tokens: u32,
    pub(crate) output_tokens: u32,
    pub(crate) latency_ms: u32,
}

const TEAMS: [&str; 5] = ["platform", "product", "support", "data", "research"];

pub(crate) struct EventWriter {
    formats: UsageFormats,
    /// The day number and the formatted date of the previous event.
    cached_date: (i64, String),
}

impl EventWriter {
    pub(crate) fn new(formats: UsageFormats) -> Self {
        Self { formats, cached_date: (i64::MIN, String::new()) }
    }

    pub(crate) fn write_event(&mut self, request: &Request, output: &mut Vec<u8>) {
        let &Request { id, account_number, user_number, workload, model, .. } = request;
        let json = &mut JsonBuffer(output);
        json.push_str(r#"{"request_id":"req_"#).push_hex::<16>(id.0).push_hex::<4>(id.1.into());
        self.write_timestamp(request.timestamp_ms, json.push_str(r#"","timestamp":""#));
        json.push_str(r#"","account":"acct-"#).push_padded(account_number, 3);
        json.push_str(r#"","model":""#).push_str(model.id).push_str(r#"","provider":""#).push_str(model.provider);
        json.push_str(r#"","key_id":""#).push_str(workload.name).push_str("-").push_padded(account_number, 3);
        json.push_str(r#"","user":"user-"#).push_padded(account_number, 3).push_str("-").push_padded(user_number, 2);
        if let Some(session_id) = request.session_id {
            json.push_str(r#"","session":"s_"#).push_hex::<12>(session_id);
        }
        json.push_str(r#"","tags":{"team":""#).push_str(TEAMS[user_number as usize % TEAMS.len()]).push_str(r#""}"#);
        json.push_number(r#","latency_ms":"#, request.latency_ms);
        if request.revision > 0 {
            json.push_number(r#","revision":"#, request.revision);
        }
        if workload.cache_fault == Some(CacheFault::MarkersDropped) {
            json.push_str(r#","cache_markers_dropped":true"#);
        }
        match request.outcome {
            RequestOutcome::Reported => self.write_usage(request, json.push_str(r#","status":200,"usage":"#)),
            RequestOutcome::Estimated => write_estimate(request, json.push_str(r#","status":200"#)),
            RequestOutcome::ClientDisconnected => write_estimate(request, json.push_str(r#","status":499"#)),
            RequestOutcome::Failed(status) => _ = json.push_number(r#","status":"#, status),
        }
        json.push_str("}");
    }

    fn write_timestamp(&mut self, timestamp_ms: i64, json: &mut JsonBuffer) {
        let (day_number, time_ms) = (timestamp_ms.div_euclid(DAY_MS), timestamp_ms.rem_euclid(DAY_MS) as u32);
        if day_number != self.cached_date.0 {
            let timestamp = Timestamp::from_millisecond(timestamp_ms).unwrap_or_default();
            self.cached_date = (day_number, timestamp.strftime("%FT").to_string());
        }
        json.push_str(&self.cached_date.1).push_padded(time_ms / 3_600_000, 2).push_str(":");
        json.push_padded(time_ms / 60_000 % 60, 2).push_str(":").push_padded(time_ms / 1_000 % 60, 2);
        json.push_str(".").push_padded(time_ms % 1_000, 3).push_str("Z");
    }

    fn write_usage(&self, request: &Request, json: &mut JsonBuffer) {
        let &Request { prompt_tokens, cache_read_tokens, cache_write_tokens, output_tokens, .. } = request;
        let format = if self.formats == UsageFormats::Chat { UsageFormat::Chat } else { request.model.usage_format };
        let (reasoning_tokens, total_tokens) = (output_tokens / 3, prompt_tokens + output_tokens);
        match format {
            UsageFormat::Chat | UsageFormat::Translated => {
                json.push_number(r#"{"prompt_tokens":"#, prompt_tokens);
                json.push_number(r#","completion_tokens":"#, output_tokens);
                json.push_number(r#","total_tokens":"#, total_tokens);
                if format == UsageFormat::Translated {
                    json.push_number(r#","cache_creation_input_tokens":"#, cache_write_tokens);
                }
                if request.workload.cache_fault == Some(CacheFault::UnknownUsageField) {
                    json.push_number(r#","kv_cache_reused_tokens":"#, cache_read_tokens);
                } else {
                    json.push_number(r#","prompt_tokens_details":{"cached_tokens":"#, cache_read_tokens).push_str("}");
                }
            }
            UsageFormat::Responses => {
                json.push_number(r#"{"input_tokens":"#, prompt_tokens);
                json.push_number(r#","output_tokens":"#, output_tokens);
                json.push_number(r#","input_tokens_details":{"cached_tokens":"#, cache_read_tokens);
                json.push_number(r#"},"output_tokens_details":{"reasoning_tokens":"#, reasoning_tokens);
                json.push_number(r#"},"total_tokens":"#, total_tokens);
            }
            UsageFormat::Messages => {
                json.push_number(r#"{"input_tokens":"#, prompt_tokens - cache_read_tokens - cache_write_tokens);
                json.push_number(r#","cache_creation_input_tokens":"#, cache_write_tokens);
                json.push_number(r#","cache_read_input_tokens":"#, cache_read_tokens);
                json.push_number(r#","output_tokens":"#, output_tokens);
            }
            UsageFormat::Gemini => {
                json.push_number(r#"{"promptTokenCount":"#, prompt_tokens);
                if cache_read_tokens > 0 {
                    json.push_number(r#","cachedContentTokenCount":"#, cache_read_tokens);
                }
                json.push_number(r#","candidatesTokenCount":"#, output_tokens - reasoning_tokens);
                json.push_number(r#","thoughtsTokenCount":"#, reasoning_tokens);
                json.push_number(r#","totalTokenCount":"#, total_tokens);
            }
        }
        json.push_str("}");
    }
}

fn write_estimate(request: &Request, json: &mut JsonBuffer) {
    json.push_number(r#","estimate":{"input_chars":"#, request.prompt_tokens * 39 / 10);
    json.push_number(r#","output_chars":"#, request.output_tokens * 39 / 10).push_str("}");
}

/// Appends JSON fragments to a byte vector, without escaping or validation.
struct JsonBuffer<'a>(&'a mut Vec<u8>);

impl JsonBuffer<'_> {
    #[inline]
    fn push_str(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    #[inline]
    fn push_number(&mut self, prefix: &str, number: u32) -> &mut Self {
        self.push_str(prefix).push_str(itoa::Buffer::new().format(number))
    }

    /// Appends `number`, zero-padded to at least `width` digits.
    #[inline]
    fn push_padded(&mut self, number: u32, width: usize) -> &mut Self {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(number);
        self.0.resize(self.0.len() + width.saturating_sub(digits.len()), b'0');
        self.push_str(digits)
    }

    /// Appends the low `DIGITS` hexadecimal digits of `bits`, least significant first.
    #[inline]
    fn push_hex<const DIGITS: usize>(&mut self, bits: u64) -> &mut Self {
        let digits: [u8; DIGITS] = std::array::from_fn(|i| b"0123456789abcdef"[(bits >> (4 * i)) as usize & 15]);
        self.0.extend_from_slice(&digits);
        self
    }
}
