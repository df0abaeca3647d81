//! The route that reports the causes of prompt cache misses.

use axum::Json;
use axum::extract::State;
use meterbook_query::{AnalysisCoverage, Finding, InsightQuery, Insights, Period, Selection};
use serde::Serialize;
use utoipa::ToSchema;

use crate::authorization::Reader;
use crate::openapi_params::{FilterParams, declare_params};
use crate::url_params::Query;
use crate::{ApiError, AppState};

declare_params!(MaxRequestsParam: ("max_requests", Integer(1, 250_000), "The approximate maximum number of requests to analyse, starting from the newest. Default: 250,000."));

#[derive(Serialize, ToSchema)]
pub(super) struct FindingList {
    period: Period,
    analysed: AnalysisCoverage,
    /// The findings, in descending order of potential savings.
    data: Vec<LinkedFinding>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct LinkedFinding {
    #[serde(flatten)]
    finding: Finding,
    /// The URL of the Usage page, filtered to the finding's requests.
    url: String,
}

/// List the causes of cache misses
///
/// Traffic that caches well produces no findings. If the period has too many requests, only its most recent part is
/// analysed, and `analysed` reports that time range. Amounts are never extrapolated beyond it.
#[utoipa::path(get, path = "/api/v1/insights", tag = "Usage", params(FilterParams, MaxRequestsParam),
    responses((status = 200, description = "The findings, ordered by potential savings.", body = FindingList)))]
pub(super) async fn list_insights(
    State(app): State<AppState>,
    Reader(scope): Reader,
    Query(mut params): Query,
) -> Result<Json<FindingList>, ApiError> {
    let original_params = params.clone();
    let selection = Selection::from_query_params(&mut params, scope, &app.settings.timezone)?;
    let query = InsightQuery::from_query_params(&mut params, selection)?;
    params.reject_unknown()?;
    let Insights { period, analysed, data } = app.cache_analyzer.analyze_cache(&query, &app.pipeline.catalog()).await?;
    let [from, to] = [analysed.period.from(), analysed.period.to()].map(|end| end.timestamp().to_string());
    let findings = data.into_iter().map(|finding| {
        let is_overridden = |name: &str| {
            ["from", "to", "month", "max_requests"].contains(&name)
                || finding.list_filters().any(|(filter_name, _)| filter_name == name)
        };
        let query = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("from", &from), ("to", &to)])
            .extend_pairs(original_params.pairs().iter().filter(|(name, _)| !is_overridden(name)))
            .extend_pairs(finding.list_filters())
            .finish();
        LinkedFinding { url: app.settings.public_url.join_route(&format!("/usage?{query}")), finding }
    });
    Ok(Json(FindingList { period, data: findings.collect(), analysed }))
}
