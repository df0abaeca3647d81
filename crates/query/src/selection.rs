//! The scope, period and filter that together determine which rows a query reads.

use std::ops::Range;
use std::sync::Arc;

use jiff::tz::TimeZone;
use meterbook_auth::Scope;
use meterbook_schema::RowState;
use meterbook_storage::{ServiceError, Sql, Store, StoreError};

use crate::duplicates::PendingDuplicates;
use crate::filter::Filter;
use crate::params::QueryParams;
use crate::period::Period;
use crate::time_condition::build_time_condition;

/// A set of requests. The constructor checks the filter against the scope, so it never exceeds what the caller may see.
#[derive(Clone, Debug)]
pub struct Selection {
    scope: Scope,
    period: Period,
    filter: Filter,
    pending_duplicates: Option<Arc<PendingDuplicates>>,
}

impl Selection {
    pub fn new(scope: Scope, period: Period, mut filter: Filter) -> Result<Self, ServiceError> {
        filter.account.iter().try_for_each(|account| scope.require_account(account))?;
        for (definition, _) in filter.iter_active().filter(|(definition, _)| definition.is_operator_only) {
            scope.require_operator(&format!("`{}`", definition.name))?;
        }
        if let Some(account) = scope.account() {
            filter.account = vec![account.to_owned()];
        }
        Ok(Self { scope, period, filter, pending_duplicates: None })
    }

    /// Every request of `scope` within `range_ms`.
    pub fn from_range_ms(scope: &Scope, range_ms: Range<i64>) -> Result<Self, ServiceError> {
        Self::new(scope.clone(), Period::from_range_ms(range_ms, TimeZone::UTC), Filter::default())
    }

    /// Also excludes the duplicates that deduplication has not marked yet, as exports, statements and commands must.
    pub async fn exclude_pending_duplicates(&self, store: &Store) -> Result<Self, StoreError> {
        let pending_duplicates = PendingDuplicates::load(store, self.period.range_ms()).await?;
        Ok(Self { pending_duplicates: Some(Arc::new(pending_duplicates)), ..self.clone() })
    }

    pub(crate) fn pending_duplicates(&self) -> Option<&PendingDuplicates> {
        self.pending_duplicates.as_deref()
    }

    /// Takes the period and filter parameters.
    pub fn from_query_params(
        params: &mut QueryParams,
        scope: Scope,
        default_tz: &TimeZone,
    ) -> Result<Self, ServiceError> {
        let period = Period::from_query_params(params, default_tz)?;
        Self::new(scope, period, Filter::from_query_params(params)?)
    }

    /// Like [`Self::from_query_params`], but the period defaults to all time.
    pub fn from_query_params_or_all_time(
        params: &mut QueryParams,
        scope: Scope,
        default_tz: &TimeZone,
    ) -> Result<Self, ServiceError> {
        if params.pairs().iter().any(|(name, _)| ["from", "to", "month"].contains(&name.as_str())) {
            return Self::from_query_params(params, scope, default_tz);
        }
        let period = Period::for_all_time(Period::parse_time_zone(params, default_tz)?);
        Self::new(scope, period, Filter::from_query_params(params)?)
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    pub fn period(&self) -> &Period {
        &self.period
    }

    /// For a customer scope, `account` is always set to the customer's account.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    #[must_use]
    pub fn with_period(&self, period: Period) -> Self {
        Self { period, ..self.clone() }
    }

    /// Returns this selection with its period clipped to `range_ms`.
    #[must_use]
    pub fn intersect_range(&self, range_ms: Range<i64>) -> Self {
        let current = self.period.range_ms();
        self.with_period(Period::from_range_ms(
            range_ms.start.max(current.start)..range_ms.end.min(current.end),
            self.period.tz().clone(),
        ))
    }

    /// Builds the condition on `requests FINAL` for the selected rows that count towards totals.
    pub fn build_counted_condition(&self, sql: &mut Sql) -> String {
        format!("{} AND {}", self.build_matching_condition(sql), self.build_state_condition())
    }

    /// Builds the condition on the row state alone: not void, superseded or a wrapper span.
    pub(crate) fn build_state_condition(&self) -> String {
        match &self.pending_duplicates {
            Some(pending) => pending.build_counted_condition(&self.period.range_ms()),
            None => format!("gone = {}", RowState::COUNTED),
        }
    }

    /// Builds the condition for the period and filter, regardless of the row state.
    pub(crate) fn build_matching_condition(&self, sql: &mut Sql) -> String {
        let matching = format!(
            "{} AND {}",
            build_time_condition(self.period.range_ms()),
            self.filter.build_requests_condition(&self.scope, sql)
        );
        if !self.filter.needs_index_hint() {
            return matching;
        }
        // The matching rows are in few accounts and hours. A scan without FINAL finds those at a tenth of the cost.
        let key_prefix = "toStartOfHour(timestamp), account";
        format!(
            "{matching} AND indexHint(({key_prefix}) IN (SELECT {key_prefix} FROM requests WHERE {matching} GROUP BY {key_prefix}))"
        )
    }
}
