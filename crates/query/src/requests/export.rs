//! `requests.csv`: one CSV row per usage line, streamed in constant memory from one snapshot of the table.

use std::collections::hash_map::Entry;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use meterbook_auth::Scope;
use meterbook_pricing::{Flags, ItemKind, Money, RateCard, UsageSource};
use meterbook_schema::{QUANTITY_COLUMNS, RowState, StoredRow, write_instant};
use meterbook_storage::{RowBatchCursor, ServiceError, Sql, Store};

use super::ROW_KEY;
use crate::csv_writer::{CsvDialect, CsvStream, CsvWriter};
use crate::model_names::{ModelNames, load_model_names};
use crate::rate_cards::RateCardCache;
use crate::selection::Selection;
use crate::spend::TokenCounts;

const IDENTITY_COLUMNS: [&str; 5] = ["request_id", "timestamp", "account", "model", "line"];
const CHARGE_COLUMNS: [&str; 5] = ["currency", "list_cost", "discount", "cost", "saved"];
const FLAG_COLUMNS: [&str; 4] = ["estimated", "unpriced", "failed", "flags"];
const CONTEXT_COLUMNS: [&str; 10] =
    ["plan", "service_tier", "key_id", "user", "session", "endpoint", "status", "latency_ms", "revision", "tags"];
const OPERATOR_COLUMNS: [&str; 2] = ["provider", "provider_cost"];

/// The indices in [`QUANTITY_COLUMNS`] of the quantities that [`TokenCounts`] does not write.
static EXTRA_QUANTITY_INDICES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    // The CSV column `uncached_input_tokens` is the stored column `input_tokens`.
    let token_columns = TokenCounts::COLUMNS.map(|name| name.trim_start_matches("uncached_"));
    (0..QUANTITY_COLUMNS.len()).filter(|&index| !token_columns.contains(&QUANTITY_COLUMNS[index].name)).collect()
});

/// Streams requests as CSV.
#[derive(Clone)]
pub struct RequestExporter {
    store: Store,
    rate_cards: RateCardCache,
}

impl RequestExporter {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), rate_cards: RateCardCache::new(store) }
    }

    /// Rows are ordered by hour, account and timestamp. That is the table's key order, so ClickHouse need not sort.
    pub async fn export_requests(&self, selection: &Selection, dialect: CsvDialect) -> Result<CsvStream, ServiceError> {
        let mut sql = Sql::default();
        let condition = selection.exclude_pending_duplicates(&self.store).await?.build_counted_condition(&mut sql);
        let statement = format!(
            "SELECT {} FROM requests FINAL WHERE {condition} ORDER BY {ROW_KEY}",
            StoredRow::build_select_list()
        );
        self.export_rows(sql.with_statement(statement), selection.scope(), dialect).await
    }

    /// Writes the rows of a query whose select list is [`StoredRow::build_select_list`]. The first chunk is read
    /// eagerly, so an early failure is returned before the caller sends response headers.
    pub async fn export_rows(&self, sql: Sql, scope: &Scope, dialect: CsvDialect) -> Result<CsvStream, ServiceError> {
        let is_operator = !scope.is_customer();
        let rate_columns = ItemKind::ALL.map(|kind| format!("{}_rate", kind.as_str()));
        let header =
            (IDENTITY_COLUMNS.into_iter().chain(TokenCounts::COLUMNS).chain(CHARGE_COLUMNS).chain(FLAG_COLUMNS))
                .chain(EXTRA_QUANTITY_INDICES.iter().map(|&index| QUANTITY_COLUMNS[index].name))
                .chain(rate_columns.iter().map(String::as_str))
                .chain(CONTEXT_COLUMNS)
                .chain(OPERATOR_COLUMNS.into_iter().filter(|_| is_operator));
        let mut export = ExportState {
            rate_cards: self.rate_cards.clone(),
            model_names: load_model_names(&self.store, scope).await?,
            cursor: self.store.stream_row_batches(sql)?,
            writer: CsvWriter::new(dialect, header),
            prepared_cards: HashMap::default(),
            dialect,
            is_operator,
            is_finished: false,
        };
        let first_chunk = export.read_next_chunk().await?;
        let remaining_chunks = stream::try_unfold(export, |mut export| async move {
            Ok(if export.is_finished { None } else { Some((export.read_next_chunk().await?, export)) })
        });
        Ok(stream::iter([Ok(first_chunk)]).chain(remaining_chunks).boxed())
    }
}

/// A rate card, with the CSV cells that are the same for all its rows.
struct PreparedRateCard {
    card: Option<Arc<RateCard>>,
    /// The name that the caller sees for the card's model.
    model: Option<String>,
    rate_cells: Bytes,
}

impl PreparedRateCard {
    fn new(card: Option<Arc<RateCard>>, model_names: &ModelNames<'_>, dialect: CsvDialect) -> Self {
        let mut cells = CsvWriter::new_fragment(dialect);
        for kind in ItemKind::ALL {
            cells.write_decimal(
                &card.as_ref().map(|card| card.get_rate(kind).normalize().to_string()).unwrap_or_default(),
            );
        }
        let model = card.as_ref().map(|card| model_names.get_name(&card.model, true).into_owned());
        Self { card, model, rate_cells: cells.take_chunk() }
    }
}

/// The state of one export in progress.
struct ExportState {
    rate_cards: RateCardCache,
    model_names: ModelNames<'static>,
    cursor: RowBatchCursor,
    writer: CsvWriter,
    prepared_cards: HashMap<u64, PreparedRateCard>,
    dialect: CsvDialect,
    is_operator: bool,
    is_finished: bool,
}

impl ExportState {
    async fn read_next_chunk(&mut self) -> Result<Bytes, ServiceError> {
        while !self.writer.has_full_chunk() {
            let Some(batch) = self.cursor.next().await? else {
                self.is_finished = true;
                break;
            };
            for row in batch.rows() {
                let card = match self.prepared_cards.entry(row.rate_card) {
                    Entry::Occupied(entry) => entry.into_mut(),
                    Entry::Vacant(entry) => entry.insert(PreparedRateCard::new(
                        self.rate_cards.get_rate_card(row.rate_card).await?,
                        &self.model_names,
                        self.dialect,
                    )),
                };
                write_row(&mut self.writer, &row, card, &self.model_names, self.is_operator);
            }
        }
        Ok(self.writer.take_chunk())
    }
}

fn write_row(
    writer: &mut CsvWriter,
    row: &StoredRow<'_>,
    PreparedRateCard { card, model, rate_cells }: &PreparedRateCard,
    model_names: &ModelNames<'_>,
    is_operator: bool,
) {
    let (quantities, usage_source) = (row.quantities(), row.usage_source());
    // On a statement, a row that reverses an earlier charge has negative counts and amounts.
    let is_reversal = row.gone == RowState::REVERSED;
    let sign_count = |count: u64| if is_reversal { -count.cast_signed() } else { count.cast_signed() };
    let sign_amount = |amount: Money| if is_reversal { -amount } else { amount };
    writer.write_user_text(row.request_id);
    writer.write_with(|output| write_instant(row.timestamp, output));
    writer.write_user_text(row.account);
    match model {
        Some(model) => writer.write_user_text(model),
        None => writer.write_user_text(&model_names.get_name(row.model, false)),
    }
    writer.write_integer(row.line);
    TokenCounts::from(quantities.tokens)
        .to_csv_cells()
        .into_iter()
        .for_each(|count| writer.write_integer(sign_count(count)));

    writer.write_trusted_text(row.currency);
    let cost = Money::from_atto(row.cost);
    let discounted_card = card.as_ref().filter(|card| !card.discount.is_zero());
    let list_cost =
        discounted_card.map_or(cost, |card| card.compute_charge(&quantities, usage_source, row.line == 0).list_cost);
    for amount in [list_cost, list_cost - cost, cost, Money::from_atto(row.saved)] {
        writer.write_money((!row.is_unpriced()).then_some(sign_amount(amount)));
    }

    [usage_source == UsageSource::Estimated, row.is_unpriced(), usage_source == UsageSource::Failed]
        .into_iter()
        .for_each(|value| writer.write_bool(value));
    match Flags::from_bits_truncate(row.flags) | card.as_ref().map_or(Flags::empty(), |card| card.flags()) {
        flags if flags.is_empty() && !is_reversal => writer.write_empty(),
        flags => writer
            .write_trusted_text(&flags.names().chain(is_reversal.then_some("reversal")).collect::<Vec<_>>().join(" ")),
    }
    let counts = row.quantity_counts();
    EXTRA_QUANTITY_INDICES.iter().for_each(|&index| writer.write_integer(sign_count(counts[index].into())));
    writer.write_fragment(rate_cells);

    let plan = card.as_ref().map(|card| card.plan.as_str()).filter(|plan| !plan.is_empty()).unwrap_or(row.plan);
    [plan, row.service_tier, row.key_id, row.user, row.session, row.endpoint]
        .into_iter()
        .for_each(|text| writer.write_user_text(text));
    [u32::from(row.status), row.latency_ms]
        .into_iter()
        .for_each(|value| if value == 0 { writer.write_empty() } else { writer.write_integer(value) });
    writer.write_integer(row.revision());
    writer.write_json_map(&row.tags);
    if is_operator {
        writer.write_user_text(row.provider);
        writer.write_money((row.has_provider_cost == 1).then(|| sign_amount(Money::from_atto(row.provider_cost))));
    }
    writer.end_row();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_quantities_start_with_the_documented_columns() {
        let names: Vec<_> = EXTRA_QUANTITY_INDICES.iter().map(|&index| QUANTITY_COLUMNS[index].name).collect();
        assert_eq!(
            names[..4],
            ["audio_input_tokens", "audio_cache_read_tokens", "audio_output_tokens", "web_searches"]
        );
    }
}
