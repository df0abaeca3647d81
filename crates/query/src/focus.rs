//! `focus.csv`: spend in FOCUS 1.2, the FinOps billing format, with a row for each day, account, model, bucket and rate.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use meterbook_pricing::{ChargeItem, Currency, Decimal, ItemKind, MAX_NAME_BYTES};
use meterbook_schema::DAY_MS;
use meterbook_storage::{RowCursor, ServiceError, Sql, Store};

use crate::csv_writer::{CsvDialect, CsvStream, CsvWriter};
use crate::interval::Interval;
use crate::model_names::build_priced_model_expression;
use crate::params::QueryParams;
use crate::period::Period;
use crate::rate_card_totals::RateCardTotals;
use crate::rate_cards::RateCardCache;
use crate::selection::Selection;
use crate::spend::SpendQueries;

const HEADER: [&str; 38] = [
    "BillingAccountId",
    "BillingAccountName",
    "BillingCurrency",
    "BillingPeriodStart",
    "BillingPeriodEnd",
    "ChargePeriodStart",
    "ChargePeriodEnd",
    "ChargeCategory",
    "ChargeClass",
    "ChargeFrequency",
    "ChargeDescription",
    "ListCost",
    "ContractedCost",
    "EffectiveCost",
    "BilledCost",
    "ListUnitPrice",
    "ContractedUnitPrice",
    "PricingCurrency",
    "PricingCurrencyListUnitPrice",
    "PricingCurrencyContractedUnitPrice",
    "PricingCurrencyEffectiveCost",
    "PricingCategory",
    "PricingQuantity",
    "PricingUnit",
    "ConsumedQuantity",
    "ConsumedUnit",
    "CommitmentDiscountStatus",
    "InvoiceId",
    "InvoiceIssuerName",
    "ProviderName",
    "PublisherName",
    "ServiceCategory",
    "ServiceSubcategory",
    "ServiceName",
    "SkuId",
    "SkuMeter",
    "SkuPriceId",
    "SkuPriceDetails",
];

/// The name of the invoice issuer, which FOCUS requires on every row.
#[derive(Clone, Debug)]
pub struct Issuer(String);

impl Issuer {
    /// Takes `issuer`.
    pub fn from_query_params(params: &mut QueryParams) -> Result<Self, ServiceError> {
        let name = params.take_parsed("issuer", &format!("a name of 1 to {MAX_NAME_BYTES} bytes"), |name| {
            (1..=MAX_NAME_BYTES).contains(&name.len()).then(|| name.to_owned())
        })?;
        Ok(Self(name.unwrap_or_else(|| "meterbook".into())))
    }
}

pub struct FocusFile {
    pub chunks: CsvStream,
    /// FOCUS cannot represent an unknown cost, so these are not in the file.
    pub unpriced_requests: u64,
}

/// Streams daily charges in the FOCUS format.
#[derive(Clone)]
pub struct FocusExporter {
    store: Store,
    rate_cards: RateCardCache,
    spend: SpendQueries,
}

impl FocusExporter {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), rate_cards: RateCardCache::new(store), spend: SpendQueries::new(store) }
    }

    pub async fn export_focus(
        &self,
        selection: &Selection,
        issuer: Issuer,
        dialect: CsvDialect,
    ) -> Result<FocusFile, ServiceError> {
        let period = selection.period();
        let range_ms = period.range_ms();
        let to_milliseconds = |starts: Vec<Timestamp>| starts.into_iter().map(|start| start.as_millisecond());
        let days: Vec<i64> = to_milliseconds(period.list_interval_starts(Interval::Day)?)
            .map(|start| start.max(range_ms.start))
            .collect();
        let extended_range_ms = range_ms.start..range_ms.end + 32 * DAY_MS;
        let months =
            Period::from_range_ms(extended_range_ms, period.tz().clone()).list_interval_starts(Interval::Month)?;

        let selection = &selection.exclude_pending_duplicates(&self.store).await?;
        let mut sql = Sql::default();
        let rows = format!("requests FINAL WHERE {}", selection.build_counted_condition(&mut sql));
        let unpriced_requests = self.spend.count_unpriced_requests(selection).await?;
        let statement = format!(
            "SELECT * FROM (SELECT * REPLACE ({} AS model) FROM ({})) ORDER BY start_ms, account, model",
            build_priced_model_expression(selection.scope(), &mut sql),
            RateCardTotals::build_query(&rows, days.iter().copied())
        );
        let mut cursor = self.store.stream_rows(sql.with_statement(statement))?;
        let export = FocusExport {
            rate_cards: self.rate_cards.clone(),
            next_totals: cursor.next().await?,
            cursor,
            writer: CsvWriter::new(dialect, HEADER),
            issuer,
            day_boundaries_ms: days.into_iter().chain([range_ms.end]).collect(),
            month_boundaries_ms: to_milliseconds(months).collect(),
        };
        let chunks = stream::try_unfold(Some(export), |export| async move {
            let Some(mut export) = export else { return Ok(None) };
            let chunk = export.write_next_chunk().await?;
            Ok(Some((chunk, export.next_totals.is_some().then_some(export))))
        });
        Ok(FocusFile { chunks: chunks.boxed(), unpriced_requests })
    }
}

/// The state of a running export.
struct FocusExport {
    rate_cards: RateCardCache,
    cursor: RowCursor<RateCardTotals>,
    next_totals: Option<RateCardTotals>,
    writer: CsvWriter,
    issuer: Issuer,
    /// The sorted boundaries of the charge periods.
    day_boundaries_ms: Vec<i64>,
    /// The sorted boundaries of the billing periods.
    month_boundaries_ms: Vec<i64>,
}

impl FocusExport {
    async fn write_next_chunk(&mut self) -> Result<Bytes, ServiceError> {
        while let Some(first) = self.next_totals.take_if(|_| !self.writer.has_full_chunk()) {
            // Different rate cards can have the same rate for a bucket, and those items are merged.
            let mut items: BTreeMap<(Currency, ItemKind, Decimal, Decimal), ChargeItem> = BTreeMap::new();
            let mut group = vec![first];
            loop {
                self.next_totals = self.cursor.next().await?;
                let RateCardTotals { start_ms, account, model, .. } = &group[0];
                match self.next_totals.take_if(|next_totals| {
                    (&next_totals.start_ms, &next_totals.account, &next_totals.model) == (start_ms, account, model)
                }) {
                    Some(next_totals) => group.push(next_totals),
                    None => break,
                }
            }
            let cards =
                self.rate_cards.get_rate_cards(group.iter().map(|totals| totals.rate_card).collect::<Vec<_>>()).await?;
            for totals in &group {
                let card = &cards[&totals.rate_card];
                for item in totals.itemize_charges(card) {
                    let merge = |sum: &mut ChargeItem| {
                        sum.quantity += item.quantity;
                        sum.list_cost += item.list_cost;
                        sum.cost += item.cost;
                    };
                    items.entry((card.currency, item.kind, item.rate, card.discount)).and_modify(merge).or_insert(item);
                }
            }
            for ((currency, _, _, discount), item) in items {
                self.write_row(&group[0], currency, discount, &item);
            }
        }
        Ok(self.writer.take_chunk())
    }

    fn write_row(&mut self, totals: &RateCardTotals, currency: Currency, discount: Decimal, item: &ChargeItem) {
        let (writer, model, bucket) = (&mut self.writer, &totals.model, item.kind.as_str());
        writer.write_user_text(&totals.account);
        writer.write_user_text(&totals.account);
        writer.write_trusted_text(currency.as_str());
        for boundaries_ms in [&self.month_boundaries_ms, &self.day_boundaries_ms] {
            let end_index = boundaries_ms.partition_point(|boundary| *boundary <= totals.start_ms);
            for index in [end_index - 1, end_index] {
                // FOCUS has no fractions of a second.
                let instant = boundaries_ms.get(index).and_then(|ms| Timestamp::from_second(ms.div_euclid(1000)).ok());
                writer.write_trusted_text(&instant.map(|instant| instant.to_string()).unwrap_or_default());
            }
        }
        ["Usage", "", "Usage-Based"].into_iter().for_each(|text| writer.write_trusted_text(text));
        writer.write_user_text(&format!("{model}: {}", bucket.replace('_', " ")));

        let (pricing_unit, unit, scale) = match item.kind {
            ItemKind::WebSearch => ("Searches", "Searches", 0),
            ItemKind::PerRequest => ("Requests", "Requests", 0),
            _ => ("1000000 Tokens", "Tokens", 6),
        };
        let rate = item.rate.normalize();
        [item.list_cost, item.cost, item.cost, item.cost].into_iter().for_each(|cost| write_number(writer, cost));
        let prices = [rate, (rate * (Decimal::ONE - discount)).normalize()];
        prices.into_iter().for_each(|price| write_number(writer, price));
        writer.write_trusted_text(currency.as_str());
        prices.into_iter().for_each(|price| write_number(writer, price));
        write_number(writer, item.cost);
        writer.write_trusted_text("Standard");
        write_number(writer, Decimal::from_i128_with_scale(item.quantity.into(), scale).normalize());
        writer.write_trusted_text(pricing_unit);
        write_number(writer, item.quantity);
        writer.write_trusted_text(unit);

        (0..2).for_each(|_| writer.write_empty());
        (0..3).for_each(|_| writer.write_user_text(&self.issuer.0));
        writer.write_trusted_text("AI and Machine Learning");
        writer.write_trusted_text("Generative AI");
        writer.write_user_text(model);
        let sku = format!("{model}/{bucket}");
        writer.write_user_text(&sku);
        writer.write_trusted_text(bucket);
        // A price's id must be the same at all times and for all accounts, so neither rate nor currency is in it.
        writer.write_user_text(&sku);
        writer.write_empty();
        writer.end_row();
    }
}

/// Always writes a decimal point, so that a reader that infers column types from values infers a decimal type.
fn write_number(writer: &mut CsvWriter, number: impl ToString) {
    let text = number.to_string();
    writer.write_decimal(&if text.contains('.') { text } else { text + ".0" });
}
