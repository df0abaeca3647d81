//! Takes a request's counts from `usage`, `response` or `estimate`, in that order, and sets its usage source.

use std::borrow::Cow;

use super::fields::{EventFields, build_missing_field_rejection, normalize_service_tier};
use super::response::Response;
use crate::limits::check_name_length;
use crate::usage::{Usage, UsageFormat, build_raw_usage};
use crate::{Flags, Rejection, RejectionCode, Request, UsageLine, UsageSource, json};

/// The status that gateways log when the client disconnects. The provider bills the tokens generated until then.
const CLIENT_CLOSED_REQUEST: u16 = 499;

/// Sets the request's lines and every other field derived from `usage`, `response` and `estimate`.
#[inline]
pub(super) fn resolve_usage<'a>(event: &mut EventFields<'_, 'a>, event_json: &str) -> Result<(), Rejection> {
    let mut model = std::mem::take(&mut event.model);
    let response = event.response.map(|response| Response::from_json(response.get()));
    if let Some(response) = &response {
        if model.is_empty() {
            model = Cow::Owned(response.model.clone());
        }
        apply_served_tier(event.request, Cow::Owned(response.tier.clone()));
    }
    if event.void {
        event.request.usage_source = UsageSource::Void;
        event.request.lines.push(UsageLine { model, ..UsageLine::default() });
    } else if model.is_empty() {
        return Err(build_missing_field_rejection("model is required, unless response names it"));
    } else {
        if let Some(rejection) = event.usage.take_rejection() {
            return Err(rejection);
        }
        match &response {
            Some(response) if event.usage.is_all_zero() => resolve_from_response(event, model, response, event_json)?,
            _ => resolve_from_usage(event, model, None, event_json)?,
        }
        if let (Some(response), Some(main_line)) = (&response, event.request.lines.first_mut()) {
            main_line.quantities.web_searches = main_line.quantities.web_searches.max(response.summary.web_searches);
        }
    }
    let request = &mut *event.request;
    request.lines.iter().try_for_each(|line| check_name_length("model", &line.model))?;
    check_name_length("service_tier", &request.service_tier)
}

#[inline]
fn resolve_from_usage<'a>(
    event: &mut EventFields<'_, 'a>,
    model: Cow<'a, str>,
    response: Option<&Response>,
    event_json: &str,
) -> Result<(), Rejection> {
    if let Some(tier) = event.usage.take_tier() {
        apply_served_tier(event.request, tier);
    }
    if !has_reported_counts(&event.usage, event) {
        event.request.provider_cost = event.usage.get_provider_cost();
        return resolve_without_usage(event, model, response);
    }
    if apply_reported_usage(event.request, &event.usage, model, event.format)? {
        event.request.raw_usage = json::find_member(event_json.trim_start(), "usage").map_or_default(build_raw_usage);
    }
    if event.estimated {
        event.request.usage_source = UsageSource::Estimated;
    }
    Ok(())
}

fn resolve_from_response<'a>(
    event: &mut EventFields<'_, 'a>,
    model: Cow<'a, str>,
    response: &Response,
    event_json: &str,
) -> Result<(), Rejection> {
    let mut usage = Usage::default();
    response.snapshots.iter().for_each(|snapshot| usage.add_snapshots_json(snapshot));
    if let Some(rejection) = usage.take_rejection() {
        return Err(rejection);
    }
    if usage.is_all_zero() && !event.usage.counters.is_empty() {
        return resolve_from_usage(event, model, Some(response), event_json);
    }
    if let Some(tier) = usage.take_tier() {
        apply_served_tier(event.request, Cow::Owned(tier.into_owned()));
    }
    if !has_reported_counts(&usage, event) {
        event.request.provider_cost = usage.get_provider_cost();
        return resolve_without_usage(event, model, Some(response));
    }
    let request = &mut *event.request;
    if apply_reported_usage(request, &usage, model, event.format)? {
        request.raw_usage = build_raw_usage(&response.format_usage_json());
    }
    if response.is_truncated() {
        request.flags |= Flags::STREAM_CUT_OFF;
        let estimate = event.estimate.validate_counts()?;
        if estimate.get_input_tokens().is_some() {
            request.flags.remove(Flags::NO_INPUT_COUNT);
        }
        estimate.fill_missing_counts(&mut request.lines[0].quantities, &response.summary);
    }
    if event.estimated || response.is_truncated() {
        request.usage_source = UsageSource::Estimated;
    }
    Ok(())
}

fn has_failed(request: &Request<'_>) -> bool {
    request.status >= 400 && request.status != CLIENT_CLOSED_REQUEST
}

/// Gateways write zeros when they have no usage. All-zero usage therefore counts as reported only if the event has
/// neither an error status nor an `estimate`.
#[inline]
fn has_reported_counts(usage: &Usage<'_>, event: &EventFields<'_, '_>) -> bool {
    let zeros_mean_missing = event.request.status >= 400 || event.estimate.is_present();
    !(usage.counters.is_empty() || zeros_mean_missing && usage.is_all_zero())
}

/// Copies the provider's `usage` into `request`. Returns whether normalization set any flag.
#[inline]
fn apply_reported_usage<'a>(
    request: &mut Request<'a>,
    usage: &Usage<'_>,
    model: Cow<'a, str>,
    format: Option<UsageFormat>,
) -> Result<bool, Rejection> {
    let flags = usage.append_lines(model, format, &mut request.lines)?;
    request.flags |= flags;
    request.cache_mode = usage.cache_mode;
    request.provider_cost = usage.get_provider_cost();
    Ok(!flags.is_empty())
}

/// Adds the line of a request with no reported counts: empty if the request failed, and otherwise estimated.
fn resolve_without_usage<'a>(
    event: &mut EventFields<'_, 'a>,
    model: Cow<'a, str>,
    response: Option<&Response>,
) -> Result<(), Rejection> {
    let mut line = UsageLine { model, ..UsageLine::default() };
    if has_failed(event.request) {
        event.request.usage_source = UsageSource::Failed;
    } else {
        let estimate = event.estimate.validate_counts()?;
        let summary = response.map_or_default(|response| response.summary);
        if estimate.is_empty() && summary.streamed_chars == 0 {
            let message = "there is nothing to price: no token count in usage or response, and no estimate";
            return Err(Rejection::new(RejectionCode::MissingUsage, message));
        }
        estimate.fill_missing_counts(&mut line.quantities, &summary);
        event.request.flags.set(Flags::STREAM_CUT_OFF, response.is_some_and(Response::is_truncated));
        event.request.flags.set(Flags::NO_INPUT_COUNT, estimate.get_input_tokens().is_none());
        event.request.usage_source = UsageSource::Estimated;
    }
    event.request.lines.push(line);
    Ok(())
}

/// The served `tier` replaces the requested one, except `batch`, which batch results do not report.
#[inline]
fn apply_served_tier<'a>(request: &mut Request<'a>, tier: Cow<'a, str>) {
    if !tier.is_empty() && request.service_tier != "batch" {
        let tier = normalize_service_tier(tier);
        if !tier.is_empty() {
            request.service_tier = tier;
        }
    }
}
