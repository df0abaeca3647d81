//! Reads the closed months, and stores the service's time zone, so that the command line delimits months as it does.

use clickhouse::Row;
use jiff::tz::TimeZone;
use meterbook_query::{QueryParams, RejectQuery};
use meterbook_storage::{INSERT_ORDER, ServiceError, Store, StoreError};
use serde::Serialize;

use super::closing::{Closing, parse_month};
use crate::credits::fetch_pruned_before_ms;

#[derive(Row, Serialize)]
struct TimeZoneRow {
    tz: String,
}

/// Reads the closed months, and the time zone that delimits them.
#[derive(Clone)]
pub struct ClosingStore {
    store: Store,
}

impl ClosingStore {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone() }
    }

    /// Returns the closings in the order of publication. If a process outlived its lease and two closings have the same
    /// sequence number, the first one inserted wins.
    pub(super) async fn list_closings(&self) -> Result<Vec<Closing>, StoreError> {
        let sql = format!(
            "SELECT id, month, from_ms, to_ms, tz, overridden, pruned_before_ms FROM closings \
                   ORDER BY bitShiftRight(id, 32), {INSERT_ORDER}, stored_at, id LIMIT 1 BY bitShiftRight(id, 32)"
        );
        self.store.fetch_all(sql).await
    }

    /// Parses a [`RejectQuery`] and the parameter `blocking`.
    pub async fn parse_reject_query(&self, params: &mut QueryParams) -> Result<RejectQuery, ServiceError> {
        let query = RejectQuery::from_query_params(params)?;
        self.restrict_to_blocking_rejects(query, params.take_string("blocking")?.as_deref()).await
    }

    /// Restricts `query` to the rejects that block a closing of `month` in the service's time zone, if it is given.
    pub async fn restrict_to_blocking_rejects(
        &self,
        query: RejectQuery,
        month: Option<&str>,
    ) -> Result<RejectQuery, ServiceError> {
        let Some(month) = month else { return Ok(query) };
        let (period, closed) = (parse_month(month, &self.get_time_zone().await?)?, self.list_closings().await?);
        let closing = Closing::new_attempt(month, &period, &closed, fetch_pruned_before_ms(&self.store).await?);
        Ok(RejectQuery { event_ranges_ms: Some(closing.list_billing_ranges(&closed)), ..query })
    }

    /// The reasons that `force` overrode when `month` was closed. They can name any account's requests.
    pub async fn list_overridden_blockers(&self, month: &str) -> Result<Vec<String>, StoreError> {
        let closing = self.list_closings().await?.into_iter().find(|closing| closing.month == month);
        Ok(closing.map(|closing| closing.overridden).unwrap_or_default())
    }

    /// Returns the closed months, latest first.
    pub async fn list_closed_months(&self) -> Result<Vec<String>, StoreError> {
        let mut months: Vec<String> = self.list_closings().await?.into_iter().map(|closing| closing.month).collect();
        months.sort_unstable_by(|a, b| b.cmp(a));
        Ok(months)
    }

    pub async fn save_time_zone(&self, zone: &TimeZone) -> Result<(), StoreError> {
        let tz = zone.iana_name().unwrap_or("UTC").to_owned();
        if self.fetch_service_zone_name().await?.as_ref() == Some(&tz) {
            return Ok(());
        }
        self.store.insert_rows("service_zones", &[TimeZoneRow { tz }]).await
    }

    /// Returns the time zone of the most recently started `serve`, or else of the last closing, or else UTC.
    pub async fn get_time_zone(&self) -> Result<TimeZone, StoreError> {
        let Some(name) =
            self.fetch_service_zone_name().await?.or(self.list_closings().await?.pop().map(|closing| closing.tz))
        else {
            return Ok(TimeZone::UTC);
        };
        TimeZone::get(&name).map_err(|_| {
            StoreError::Fatal(format!("this machine does not know the store's time zone, {name}; install tzdata"))
        })
    }

    async fn fetch_service_zone_name(&self) -> Result<Option<String>, StoreError> {
        self.store.fetch_optional("SELECT tz FROM service_zones ORDER BY since DESC LIMIT 1").await
    }
}
