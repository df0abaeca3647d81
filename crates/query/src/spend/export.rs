//! `spend.csv`: the rows of a spend query, with no limit on their number.

use futures_util::stream;
use meterbook_storage::{RowCursor, ServiceError};

use super::dimension::Dimension;
use super::query::SpendQuery;
use super::row::{SpendRow, TokenCounts};
use super::sums::SpendSums;
use crate::csv_writer::{CsvDialect, CsvStream, CsvWriter};

/// Streams `first_row` and the remaining rows of `cursor`, which is the result of `query`.
pub(super) fn stream_spend_csv(
    query: SpendQuery,
    cursor: RowCursor<SpendSums>,
    first_row: Option<SpendSums>,
    dialect: CsvDialect,
) -> CsvStream {
    let names: Vec<String> = query.group_by().iter().map(Dimension::name).collect();
    let header = (query.interval().map(|_| "period").into_iter())
        .chain(names.iter().map(String::as_str))
        .chain(["currency", "requests", "estimated_requests", "unpriced_requests"])
        .chain(TokenCounts::COLUMNS)
        .chain(["cost", "estimated_cost", "saved"]);
    let writer = CsvWriter::new(dialect, header);
    let chunks = stream::try_unfold(Some((query, cursor, first_row, writer)), |state| async move {
        let Some((query, mut cursor, mut next_row, mut writer)) = state else { return Ok(None) };
        while let Some(sums) = next_row {
            write_row(&mut writer, &query, &query.convert_row(sums));
            next_row = cursor.next().await?;
            if writer.has_full_chunk() {
                return Ok(Some((writer.take_chunk(), Some((query, cursor, next_row, writer)))));
            }
        }
        Ok::<_, ServiceError>(Some((writer.take_chunk(), None)))
    });
    Box::pin(chunks)
}

fn write_row(writer: &mut CsvWriter, query: &SpendQuery, row: &SpendRow) {
    row.period.iter().for_each(|period| writer.write_trusted_text(period));
    query
        .group_by()
        .iter()
        .for_each(|dimension| writer.write_user_text(row.dimension_value(dimension).unwrap_or_default()));
    writer.write_trusted_text(row.currency.as_ref().map_or("", |currency| currency.as_str()));
    [row.requests, row.estimated_requests, row.unpriced_requests]
        .into_iter()
        .for_each(|count| writer.write_integer(count));
    row.tokens.to_csv_cells().into_iter().for_each(|count| writer.write_integer(count));
    [row.cost, row.estimated_cost, row.saved].into_iter().for_each(|amount| writer.write_money(amount));
    writer.end_row();
}
