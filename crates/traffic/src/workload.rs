//! The models and the conversation types that generated traffic is sampled from.

use std::ops::Range;

use rand::{Rng, RngExt};

use crate::config::TrafficConfig;

/// The format of the `usage` object in a provider's response.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum UsageFormat {
    Chat,
    Responses,
    Messages,
    /// A Messages response that a gateway has translated to Chat Completions.
    Translated,
    Gemini,
}

#[derive(PartialEq)]
pub(crate) struct Model {
    pub(crate) id: &'static str,
    pub(crate) provider: &'static str,
    pub(crate) usage_format: UsageFormat,
}

/// A cause of missed or unreported prompt-cache hits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CacheFault {
    /// The prompt prefix differs on every request.
    ChangingPrefix,
    MarkersDropped,
    LongPauses,
    ModelSwitching,
    Compaction,
    ParallelStart,
    /// The server reports cache hits in a non-standard field.
    UnknownUsageField,
}

/// A conversation type: the ranges from which a conversation's parameters are sampled.
pub(crate) struct Workload {
    /// The prefix of `key_id` in this workload's events.
    pub(crate) name: &'static str,
    /// The relative probability that a new conversation has this workload.
    weight: u32,
    /// A model is listed more than once to increase its probability.
    pub(crate) models: &'static [Model],
    pub(crate) turn_count: Range<u32>,
    pub(crate) initial_prompt_tokens: Range<u32>,
    /// The tokens that a user or a tool appends to the prompt in each turn.
    pub(crate) added_tokens: Range<u32>,
    pub(crate) output_tokens: Range<u32>,
    pub(crate) pause_ms: Range<i64>,
    pub(crate) cache_fault: Option<CacheFault>,
}

impl Model {
    const fn new(id: &'static str, provider: &'static str, usage_format: UsageFormat) -> Self {
        Self { id, provider, usage_format }
    }
}

const SONNET: Model = Model::new("claude-sonnet-5-6", "anthropic", UsageFormat::Messages);
const OPUS: Model = Model::new("claude-opus-5-6", "anthropic", UsageFormat::Messages);
const TRANSLATED_SONNET: Model = Model::new("claude-sonnet-4-6", "anthropic", UsageFormat::Translated);
const GLM: Model = Model::new("glm-5.2", "zai", UsageFormat::Chat);
const GLM_CAVEMAN: Model = Model::new("glm-5.2-caveman", "zai", UsageFormat::Chat);
const GLM_HONEY: Model = Model::new("glm-5.2-honey", "zai", UsageFormat::Chat);
const GPT: Model = Model::new("gpt-5.4", "openai", UsageFormat::Chat);
const GEMINI_FLASH: Model = Model::new("gemini-3.8-flash", "google", UsageFormat::Gemini);
const KIMI: Model = Model::new("kimi-k3", "moonshotai", UsageFormat::Chat);
const SELF_HOSTED: Model = Model::new("self-hosted-qwen3-32b", "vllm", UsageFormat::Chat);

const AGENT: Workload = Workload {
    name: "agent",
    weight: 600,
    models: &[
        SONNET,
        SONNET,
        SONNET,
        OPUS,
        TRANSLATED_SONNET,
        GLM,
        GLM,
        GLM_CAVEMAN,
        KIMI,
        Model::new("gpt-5.3-codex", "openai", UsageFormat::Responses),
        Model::new("gpt-5.5", "openai", UsageFormat::Responses),
        Model::new("deepseek-v4-pro", "deepseek", UsageFormat::Chat),
    ],
    turn_count: 6..48,
    initial_prompt_tokens: 9_000..24_000,
    added_tokens: 100..3_500,
    output_tokens: 60..1_400,
    pause_ms: 1_000..60_000,
    cache_fault: None,
};

const CHAT: Workload = Workload {
    name: "chat",
    weight: 1_900,
    models: &[
        GPT,
        GLM,
        GLM_HONEY,
        GEMINI_FLASH,
        Model::new("gpt-5.4-mini", "openai", UsageFormat::Responses),
        Model::new("gemini-3.1-pro-preview", "google", UsageFormat::Gemini),
        Model::new("grok-4.7", "x-ai", UsageFormat::Chat),
        Model::new("mistral-large-4", "mistral", UsageFormat::Chat),
    ],
    turn_count: 3..10,
    initial_prompt_tokens: 2_200..6_000,
    added_tokens: 15..300,
    output_tokens: 80..900,
    pause_ms: 8_000..150_000,
    cache_fault: None,
};

/// Single-turn requests whose prompts are too short to cache.
const TASK: Workload = Workload {
    name: "tasks",
    weight: 7_500,
    models: &[
        GEMINI_FLASH,
        SELF_HOSTED,
        Model::new("claude-haiku-4-5", "anthropic", UsageFormat::Messages),
        Model::new("gpt-5.4-nano", "openai", UsageFormat::Chat),
        Model::new("gemini-3.5-flash-lite", "google", UsageFormat::Gemini),
        Model::new("deepseek-v4-flash", "deepseek", UsageFormat::Chat),
    ],
    turn_count: 1..2,
    initial_prompt_tokens: 60..900,
    output_tokens: 4..320,
    ..CHAT
};

static BASE_WORKLOADS: [Workload; 3] = [AGENT, CHAT, TASK];

static UNPRICED_WORKLOAD: Workload = Workload {
    name: "lab",
    weight: 30,
    models: &[Model::new("in-house-classifier-v2", "vllm", UsageFormat::Chat)],
    ..TASK
};

const fn define_agent_workload(
    name: &'static str,
    models: &'static [Model],
    cache_fault: Option<CacheFault>,
) -> Workload {
    Workload { name, weight: 14, models, turn_count: 12..30, cache_fault, ..AGENT }
}

const fn define_document_workload(name: &'static str, models: &'static [Model]) -> Workload {
    let cache_fault = Some(CacheFault::ChangingPrefix);
    Workload {
        name,
        weight: 200,
        models,
        initial_prompt_tokens: 18_000..26_000,
        output_tokens: 300..1_200,
        cache_fault,
        ..TASK
    }
}

static CACHE_FAULT_WORKLOADS: [Workload; 9] = [
    define_document_workload("contracts", &[GPT]),
    define_document_workload("reports", &[SONNET]),
    // This workload has cache hits, but the catalog has no cache price for its model.
    define_agent_workload("on-prem", &[SELF_HOSTED], None),
    define_agent_workload("bridge", &[TRANSLATED_SONNET], Some(CacheFault::MarkersDropped)),
    define_agent_workload("reviewer", &[OPUS], Some(CacheFault::LongPauses)),
    define_agent_workload(
        "router",
        &[GLM, GLM_CAVEMAN, GLM_HONEY, KIMI, Model::new("glm-5.2", "mistral", UsageFormat::Chat)],
        Some(CacheFault::ModelSwitching),
    ),
    Workload {
        added_tokens: 4_000..12_000,
        ..define_agent_workload("refactor", &[SONNET], Some(CacheFault::Compaction))
    },
    define_agent_workload("fan-out", &[OPUS], Some(CacheFault::ParallelStart)),
    define_agent_workload("edge", &[GLM], Some(CacheFault::UnknownUsageField)),
];

/// A weighted distribution over the workloads that a [`TrafficConfig`] enables.
pub(crate) struct WorkloadSampler {
    /// Each workload with the only account number that runs it, or `None` if every account does.
    workloads: Vec<(&'static Workload, Option<u32>)>,
    total_weight: u32,
    account_count: u32,
}

impl WorkloadSampler {
    pub(crate) fn new(config: &TrafficConfig) -> Self {
        let account_count = config.accounts.max(1);
        let mut workloads: Vec<_> = BASE_WORKLOADS.iter().map(|workload| (workload, None)).collect();
        if config.anomalies {
            workloads.push((&UNPRICED_WORKLOAD, Some(account_count.min(3))));
        }
        if config.cache_faults {
            workloads.extend(CACHE_FAULT_WORKLOADS.iter().zip((1..=account_count.min(4)).cycle().map(Some)));
        }
        Self { total_weight: workloads.iter().map(|(workload, _)| workload.weight).sum(), workloads, account_count }
    }

    /// Returns a workload and an account number. Account n is chosen about 1/n as often as account 1.
    pub(crate) fn sample_workload(&self, rng: &mut impl Rng) -> (&'static Workload, u32) {
        let mut remaining_weight = rng.random_range(0..self.total_weight);
        let selected = self.workloads.iter().find(|(workload, _)| {
            let is_selected = remaining_weight < workload.weight;
            remaining_weight = remaining_weight.saturating_sub(workload.weight);
            is_selected
        });
        let &(workload, account_number) = selected.unwrap_or(&self.workloads[0]);
        let sample_account = || (f64::from(self.account_count) + 1.0).powf(rng.random()) as u32;
        (workload, account_number.unwrap_or_else(sample_account).clamp(1, self.account_count))
    }
}
