//! Reprices stored rows from their stored quantities and pricing terms.
//!
//! A repriced row keeps the version that was read and increments only its pricing generation, so it cannot supersede a
//! correction or restore a duplicate. Repricing is therefore idempotent and safe during ingest.

use std::collections::BTreeMap;

use meterbook_ingest::{Pipeline, PricedRows};
use meterbook_pricing::{Currency, Money, Pricer};
use meterbook_query::{Selection, fetch_retention_watermark};
use meterbook_schema::{StoredRow, Versioning};
use meterbook_storage::{ServiceError, Sql, compute_covered_range, group_days, list_day_watermarks_in};
use serde::Serialize;

/// The total change for one account, model and pair of currencies.
#[derive(Debug, Serialize, utoipa::ToSchema)]
pub struct PriceChange {
    pub account: String,
    pub model: String,
    pub lines: u64,
    /// Null, with `old_cost`, if the lines were unpriced.
    #[schema(value_type = Option<String>)]
    pub old_currency: Option<Currency>,
    #[schema(value_type = Option<String>)]
    pub old_cost: Option<Money>,
    #[schema(value_type = String)]
    pub new_currency: Currency,
    #[schema(value_type = String)]
    pub new_cost: Money,
}

#[derive(Debug, Default, Serialize, utoipa::ToSchema)]
pub struct RepricingReport {
    pub applied: bool,
    pub lines_read: u64,
    /// Lines whose model the catalog does not price. They stay as they are.
    pub lines_without_price: u64,
    pub changes: Vec<PriceChange>,
}

/// Reprices `selection` with the current catalog, and writes the rows only if `apply` is set. Calls `on_progress` after
/// each batch with the number of lines read so far.
pub async fn reprice_requests(
    pipeline: &Pipeline,
    selection: &Selection,
    apply: bool,
    mut on_progress: impl FnMut(u64),
) -> Result<RepricingReport, ServiceError> {
    let (store, range_ms) = (pipeline.store(), selection.period().range_ms());
    let range_ms = range_ms.start.max(fetch_retention_watermark(store).await?)..range_ms.end;
    let mut pricer = Pricer::new(pipeline.catalog());
    let mut report = RepricingReport { applied: apply, ..RepricingReport::default() };
    let mut changes: BTreeMap<_, (u64, Money, Money)> = BTreeMap::new();
    for days in group_days(&list_day_watermarks_in(store, &range_ms).await?, |day| day) {
        let mut sql = Sql::default();
        let condition = selection
            .intersect_range(range_ms.clone())
            .intersect_range(compute_covered_range(days))
            .build_counted_condition(&mut sql);
        let statement = format!("SELECT {} FROM requests FINAL WHERE {condition}", StoredRow::build_select_list());
        let mut cursor = store.stream_row_batches(sql.with_statement(statement))?;
        let mut rows = PricedRows::default();
        while let Some(batch) = cursor.next().await? {
            for old in batch.rows() {
                report.lines_read += 1;
                let Some(card) = pricer.find_rate_card(&old.pricing_terms()) else {
                    report.lines_without_price += 1;
                    continue;
                };
                if card.id() == old.rate_card {
                    continue;
                }
                let mut new = old.with_next_generation().ok_or_else(|| {
                    ServiceError::TooLarge(format!("request {:?} cannot be repriced again", old.request_id))
                })?;
                new.apply_rate_card(card);
                let key = (new.account.to_owned(), new.model.to_owned(), old.currency.parse().ok(), card.currency);
                let (lines, old_cost, new_cost) = changes.entry(key).or_default();
                *lines += 1;
                *old_cost += Money::from_atto(old.cost);
                *new_cost += Money::from_atto(new.cost);
                if apply {
                    rows.push(&new, Some(card));
                }
            }
            if rows.block.is_full() {
                pipeline.write_with_retry(&std::mem::take(&mut rows).encode(Versioning::Preserved)).await?;
            }
            on_progress(report.lines_read);
        }
        if !rows.block.is_empty() {
            pipeline.write_with_retry(&rows.encode(Versioning::Preserved)).await?;
        }
    }
    let changes = changes.into_iter().map(|((account, model, old_currency, new_currency), (lines, old, new_cost))| {
        PriceChange { account, model, lines, old_currency, old_cost: old_currency.map(|_| old), new_currency, new_cost }
    });
    Ok(RepricingReport { changes: changes.collect(), ..report })
}
