//! LiteLLM's standard logging payload, as its generic API logger posts it and its storage loggers save it.

use std::str::FromStr;
use std::time::Duration;

use meterbook_pricing::MAX_TAGS;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::event::{AdapterEvent, EventAttributes, build_tags, build_unique_id};
use super::{Record, Records, visit_elements};
use crate::Sender;

/// LiteLLM drops a rejected batch, so a request without an owner is still stored, under this account.
const DEFAULT_ACCOUNT: &str = "litellm";

/// How many copies of a payload's strings can exist while it is read.
pub(crate) const COPIES_PER_PAYLOAD: usize = 2;

/// The LiteLLM field that supplies the billed account.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AccountSource {
    #[default]
    TeamId,
    TeamAlias,
    OrgId,
    UserId,
    KeyAlias,
    EndUser,
}

impl AccountSource {
    pub const NAMES: [&str; 6] = ["team_id", "team_alias", "org_id", "user_id", "key_alias", "end_user"];

    pub fn list_choices() -> Vec<(&'static str, Self)> {
        let all = [Self::TeamId, Self::TeamAlias, Self::OrgId, Self::UserId, Self::KeyAlias, Self::EndUser];
        Self::NAMES.into_iter().zip(all).collect()
    }
}

impl FromStr for AccountSource {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let source =
            Self::list_choices().into_iter().find_map(|(candidate, source)| (candidate == name).then_some(source));
        source.ok_or_else(|| format!("expected one of {}", Self::NAMES.join(", ")))
    }
}

#[derive(Deserialize)]
struct LoggingPayload<'a> {
    id: String,
    litellm_call_id: Option<String>,
    #[serde(rename = "startTime")]
    start_seconds: f64,
    #[serde(rename = "endTime")]
    end_seconds: Option<f64>,
    call_type: Option<String>,
    status: Option<String>,
    cache_hit: Option<bool>,
    model: Option<String>,
    custom_llm_provider: Option<String>,
    total_tokens: Option<u64>,
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    // The gateway's clients choose these three, so they may be of any type and size.
    #[serde(borrow)]
    end_user: Option<&'a RawValue>,
    #[serde(borrow)]
    session_id: Option<&'a RawValue>,
    #[serde(borrow)]
    request_tags: Option<&'a RawValue>,
    #[serde(borrow)]
    metadata: Option<PayloadMetadata<'a>>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error_information: Option<ErrorInformation>,
}

#[derive(Default, Deserialize)]
struct PayloadMetadata<'a> {
    user_api_key_hash: Option<String>,
    user_api_key_alias: Option<String>,
    user_api_key_team_id: Option<String>,
    user_api_key_team_alias: Option<String>,
    user_api_key_org_id: Option<String>,
    user_api_key_user_id: Option<String>,
    #[serde(borrow)]
    usage_object: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct ErrorInformation {
    error_code: Option<String>,
}

#[derive(Deserialize)]
struct ProviderResponse {
    service_tier: Option<String>,
}

/// Adds one payload's event to `events`. A hit in LiteLLM's response cache called no provider, and adds none.
pub(crate) fn convert_payload(
    record: Record<'_>,
    account_source: AccountSource,
    sender: &Sender,
    events: &mut Records,
) {
    match serde_json::from_slice::<LoggingPayload<'_>>(record.json) {
        Ok(payload) if payload.cache_hit == Some(true) => {}
        Ok(payload) => payload.write_event(record.position, account_source, sender, events),
        Err(error) => events.reject_document(record, "a LiteLLM logging payload, with `id` and `startTime`", &error),
    }
}

impl LoggingPayload<'_> {
    fn write_event(mut self, position: u64, account_source: AccountSource, sender: &Sender, events: &mut Records) {
        let metadata = self.metadata.take().unwrap_or_default();
        let [end_user, session_id] = [self.end_user, self.session_id].map(parse_scalar);
        let numeric_end_user = end_user.as_number().map(ToString::to_string);
        let end_user = end_user.as_str().or(numeric_end_user.as_deref()).filter(|user| !user.is_empty());
        let owner = match account_source {
            AccountSource::TeamId => get_non_empty(&metadata.user_api_key_team_id),
            AccountSource::TeamAlias => get_non_empty(&metadata.user_api_key_team_alias),
            AccountSource::OrgId => get_non_empty(&metadata.user_api_key_org_id),
            AccountSource::UserId => get_non_empty(&metadata.user_api_key_user_id),
            AccountSource::KeyAlias => get_non_empty(&metadata.user_api_key_alias),
            AccountSource::EndUser => end_user,
        };
        let account =
            owner.filter(|_| !sender.account_is_fixed).or(sender.account.as_deref()).unwrap_or(DEFAULT_ACCOUNT);
        let is_failure = self.status.as_deref() == Some("failure");
        let usage = self.build_usage(&metadata);
        let tier = self.parse_service_tier();
        // Anything but a hash in that field could be the key itself.
        let key_hash =
            get_non_empty(&metadata.user_api_key_hash).filter(|hash| hash.bytes().all(|byte| byte.is_ascii_hexdigit()));
        let request_tags = self.request_tags.map(parse_tags).unwrap_or_default();
        let attributes = EventAttributes {
            account: Some(account),
            model: self.get_model().or(is_failure.then_some("unknown")),
            provider: get_non_empty(&self.custom_llm_provider),
            service_tier: tier.as_deref(),
            key_id: get_non_empty(&metadata.user_api_key_alias).or(key_hash),
            user: end_user.or(get_non_empty(&metadata.user_api_key_user_id)),
            session: session_id.as_str().filter(|session| !session.is_empty()),
            endpoint: get_non_empty(&self.call_type),
            status: Some(if is_failure { self.get_failure_status() } else { 200 }),
            latency_ms: self.get_latency_ms(),
            // For an interrupted stream, LiteLLM reports its own token count and not the provider's.
            estimated: is_failure && usage.is_some(),
            tags: build_tags(request_tags.iter().map(|tag| split_tag(tag))),
        };
        // Providers' ids collide and a client can set `litellm_call_id`, so neither is unique alone.
        let call_id = get_non_empty(&self.litellm_call_id).unwrap_or_default();
        let request_id = build_unique_id(&self.id, format_args!("{call_id} {}", self.start_seconds));
        AdapterEvent { request_id: &request_id, timestamp: self.start_seconds, usage, attributes }
            .append_to(position, events);
    }

    /// LiteLLM writes zeros where it has no usage. Passing them on would store a paid call as free.
    fn build_usage(&self, metadata: &PayloadMetadata<'_>) -> Option<Box<RawValue>> {
        let counts = [self.total_tokens, self.prompt_tokens, self.completion_tokens];
        counts.into_iter().flatten().find(|&count| count > 0)?;
        let build_basic_usage =
            || serde_json::json!({"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens});
        metadata
            .usage_object
            .map(RawValue::to_owned)
            .or_else(|| serde_json::value::to_raw_value(&build_basic_usage()).ok())
    }

    /// Returns the model without a provider prefix, such as that of `openai/gpt-4o`.
    fn get_model(&self) -> Option<&str> {
        let model = get_non_empty(&self.model)?;
        let unprefixed = get_non_empty(&self.custom_llm_provider)
            .and_then(|provider| model.strip_prefix(provider)?.strip_prefix('/'));
        Some(unprefixed.unwrap_or(model))
    }

    fn parse_service_tier(&self) -> Option<String> {
        if get_non_empty(&self.call_type).is_some_and(|call_type| call_type.ends_with("retrieve_batch")) {
            return Some("batch".to_owned());
        }
        let response = self.response.map(RawValue::get).filter(|response| response.starts_with('{'))?;
        serde_json::from_str::<ProviderResponse>(response).ok()?.service_tier
    }

    fn get_failure_status(&self) -> u16 {
        let code = self.error_information.as_ref().and_then(|failure| failure.error_code.as_deref()?.parse().ok());
        code.filter(|code| (400..600).contains(code)).unwrap_or(500)
    }

    fn get_latency_ms(&self) -> Option<u32> {
        Duration::try_from_secs_f64(self.end_seconds? - self.start_seconds).ok()?.as_millis().try_into().ok()
    }
}

/// Returns null for an array or an object, whose parsed form can be 16 times its text.
fn parse_scalar(value: Option<&RawValue>) -> Value {
    let json = value.map(RawValue::get).filter(|json| !json.starts_with(['[', '{']));
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Returns the first `MAX_TAGS` strings of an array that have both a name and a value.
fn parse_tags(array: &RawValue) -> Vec<String> {
    let mut tags = Vec::new();
    // An error means that `array` is not an array, or has more than `MAX_TAGS` tags. Neither rejects the request.
    let _ = visit_elements(array, |element| {
        if let Value::String(tag) = parse_scalar(Some(element))
            && !matches!(split_tag(&tag), ("", _) | (_, ""))
        {
            tags.push(tag);
        }
        tags.len() < MAX_TAGS
    });
    tags
}

fn split_tag(tag: &str) -> (&str, &str) {
    tag.split_once(':').map_or((tag, "true"), |(name, value)| (name.trim(), value.trim()))
}

fn get_non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn account_source_parses_only_exact_names() {
        for (name, expected) in [
            ("team_id", Some(AccountSource::TeamId)),
            ("end_user", Some(AccountSource::EndUser)),
            ("end-user", None),
            ("", None),
        ] {
            assert_eq!(name.parse().ok(), expected, "{name}");
        }
    }

    #[test]
    fn split_tag_splits_at_the_first_colon_and_defaults_to_true() {
        for (tag, expected) in [("env: prod", ("env", "prod")), ("a:b:c", ("a", "b:c")), ("beta", ("beta", "true"))] {
            assert_eq!(split_tag(tag), expected);
        }
    }
}
