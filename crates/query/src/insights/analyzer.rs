//! Runs a cache analysis: selects the requests, attributes their misses and aggregates the findings.

use meterbook_pricing::Catalog;
use meterbook_storage::{ServiceError, Store, StoreError};
use serde::Serialize;
use utoipa::ToSchema;

use super::causes::attribute_misses;
use super::finding::Finding;
use super::miss_groups::group_misses;
use super::sample::{MAX_REQUESTS, Sample};
use super::time_range::select_analysis_range;
use crate::params::QueryParams;
use crate::period::Period;
use crate::rate_cards::RateCardCache;
use crate::selection::Selection;
use crate::spend::SpendQueries;

#[derive(Clone, Debug)]
pub struct InsightQuery {
    selection: Selection,
    max_requests: u32,
}

impl InsightQuery {
    /// Takes `max_requests`.
    pub fn from_query_params(params: &mut QueryParams, selection: Selection) -> Result<Self, ServiceError> {
        let max_requests = params.take_number("max_requests", 1..=MAX_REQUESTS)?.unwrap_or(MAX_REQUESTS);
        Ok(Self { selection, max_requests })
    }
}

/// The result of a cache analysis.
#[derive(Debug, Serialize, ToSchema)]
pub struct Insights {
    /// The requested period.
    pub period: Period,
    pub analysed: AnalysisCoverage,
    /// Sorted by `at_stake`, highest first.
    pub data: Vec<Finding>,
}

/// The requests that the findings and their amounts are about.
#[derive(Debug, Serialize, ToSchema)]
pub struct AnalysisCoverage {
    /// The most recent part of the period, if the whole period has too many requests.
    pub period: Period,
    /// Whether `period` contains every selected request.
    pub whole: bool,
    /// The requests with reported usage. Estimated and failed requests have no information about caching.
    pub requests: u64,
    /// The part of `requests` whose prompt is below the model's minimum cacheable length.
    pub too_short_to_cache: u64,
}

/// Finds the causes and the cost of prompt cache misses.
#[derive(Clone)]
pub struct CacheAnalyzer {
    store: Store,
    rate_cards: RateCardCache,
    spend: SpendQueries,
}

impl CacheAnalyzer {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), rate_cards: RateCardCache::new(store), spend: SpendQueries::new(store) }
    }

    /// `catalog` provides each model's minimum cacheable length and cache lifetime. Prices come from the rate cards
    /// that the requests were charged at.
    pub async fn analyze_cache(&self, query: &InsightQuery, catalog: &Catalog) -> Result<Insights, ServiceError> {
        let InsightQuery { selection, max_requests } = query;
        let range = select_analysis_range(&self.store, &self.spend, selection, u64::from(*max_requests)).await?;
        let sample =
            Sample::load(&self.store, &self.rate_cards, &selection.with_period(range.period.clone()), catalog).await?;
        let analysed = AnalysisCoverage {
            period: range.period,
            whole: range.is_complete && sample.is_complete,
            requests: sample.request_count,
            too_short_to_cache: sample.too_short_count,
        };
        let scope = selection.scope().clone();
        let analysis = tokio::task::spawn_blocking(move || {
            let groups = group_misses(&sample, &attribute_misses(&sample));
            groups.into_iter().map(|(key, group)| Finding::new(&sample, key, group, &scope)).collect()
        });
        let data = analysis.await.map_err(|error| StoreError::Fatal(format!("the analysis failed: {error}")))?;
        Ok(Insights { period: selection.period().clone(), analysed, data })
    }
}
