//! Encodes statements as CSV.

use meterbook_query::{CsvDialect, CsvStream, CsvWriter};

use super::statement::{Statement, StatementSummary};

const IDENTITY_COLUMNS: [&str; 4] = ["statement", "month", "account", "currency"];
const BALANCE_COLUMNS: [&str; 6] =
    ["opening_balance", "top_ups", "credit_adjustments", "charges", "closing_balance", "exact_charges"];
const PERIOD_COLUMNS: [&str; 5] = ["requests", "from", "to", "tz", "closed_at"];
const LINE_COLUMNS: [&str; 9] =
    ["usage_month", "adjustment", "model", "bucket", "quantity", "rate", "discount", "exact_amount", "amount"];

fn write_identity_columns(writer: &mut CsvWriter, summary: &StatementSummary) {
    writer.write_trusted_text(&summary.id);
    writer.write_trusted_text(&summary.month);
    writer.write_user_text(&summary.account);
    writer.write_trusted_text(summary.currency.as_str());
}

/// Creates a writer with the header for [`write_summary`].
pub(super) fn create_summary_writer(dialect: CsvDialect) -> CsvWriter {
    CsvWriter::new(
        dialect,
        IDENTITY_COLUMNS.into_iter().chain(BALANCE_COLUMNS).chain(PERIOD_COLUMNS).chain(["unpriced_requests"]),
    )
}

pub(super) fn write_summary(writer: &mut CsvWriter, row: &StatementSummary) {
    write_identity_columns(writer, row);
    [row.opening_balance, row.top_ups, row.credit_adjustments, row.total, row.closing_balance, row.exact_total]
        .into_iter()
        .for_each(|amount| writer.write_money(amount));
    writer.write_integer(row.requests);
    [&row.from, &row.to, &row.tz, &row.closed_at].into_iter().for_each(|text| writer.write_trusted_text(text));
    writer.write_trusted_text(&row.unpriced_requests.map(|count| count.to_string()).unwrap_or_default());
    writer.end_row();
}

/// Encodes one row for each line of `statement`.
pub(super) fn encode_lines(statement: &Statement, dialect: CsvDialect) -> CsvStream {
    let mut writer = CsvWriter::new(dialect, IDENTITY_COLUMNS.into_iter().chain(LINE_COLUMNS));
    for line in &statement.lines {
        write_identity_columns(&mut writer, &statement.summary);
        writer.write_trusted_text(&line.month);
        writer.write_bool(line.adjustment);
        writer.write_user_text(&line.model);
        writer.write_trusted_text(line.bucket.as_str());
        writer.write_integer(line.quantity);
        writer.write_decimal(&line.rate.map(|rate| rate.to_string()).unwrap_or_default());
        [line.discount, line.exact_amount, line.amount].into_iter().for_each(|amount| writer.write_money(amount));
        writer.end_row();
    }
    writer.into_stream()
}
