//! Converts table rows to JSON events.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::iter;

use csv::ByteRecord;
use meterbook_pricing::{Rejection, RejectionCode};
use meterbook_query::strip_formula_guard;
use serde_json::value::RawValue;

use super::cells::{
    CellError, get_cell, is_blank, is_main_line, is_rounded_number, is_unix_time, parse_boolean, parse_status,
};
use super::columns::{Column, ColumnMapping, ColumnRole};
use super::dates::DateParser;
use super::format::TableFormat;
use super::json_writer::JsonObjectWriter;
use super::numbers::NumberParser;
use super::options::{InputTokens, TableOptions};
use super::tokens::TokenCounts;
use crate::adapters::Records;

/// The literals that databases and data frames export for a missing number or boolean.
const NULL_LITERALS: [&str; 3] = ["null", "\\N", "none"];
/// The maximum length of a cell's text in an error message.
const MAX_QUOTED_CHARS: usize = 40;

/// Converts the rows of one table to events, using its column mapping and its number and date formats.
pub(super) struct RowConverter {
    columns: ColumnMapping,
    header: Vec<String>,
    number_parser: NumberParser,
    date_parser: DateParser,
    input_tokens: Option<InputTokens>,
}

/// The values that are accumulated across a row's cells and written after the last cell.
#[derive(Default)]
struct DeferredFields {
    tokens: TokenCounts,
    /// The row has the provider's usage object, which is more detailed than its token columns and takes precedence.
    has_usage: bool,
    tags: BTreeMap<String, String>,
    rejection: Option<Rejection>,
}

impl RowConverter {
    pub fn new(format: &TableFormat, options: &TableOptions, has_default_account: bool) -> Result<Self, String> {
        Ok(Self {
            columns: ColumnMapping::new(&format.header, has_default_account)?,
            header: format.header.clone(),
            number_parser: NumberParser::new(options.decimal_mark, format.delimiter),
            date_parser: DateParser::new(options.time_zone.clone(), options.date_order),
            input_tokens: options.input_tokens,
        })
    }

    pub fn ignored_columns(&self) -> &[String] {
        &self.columns.ignored
    }

    /// Infers the file's decimal mark and date order from a sample `row`.
    pub fn infer_formats(&mut self, row: &ByteRecord) {
        for column in &self.columns.imported {
            match (&column.role, get_cell(row, column.index)) {
                (ColumnRole::Count(_) | ColumnRole::Number(_), Some(text)) => {
                    self.number_parser.infer_decimal_mark(text)
                }
                (ColumnRole::Timestamp, Some(text)) => self.date_parser.infer_date_order(text),
                _ => {}
            }
        }
    }

    /// Whether `row` is an additional line: the usage of another model within the request of `main_row`.
    pub fn is_additional_line(&self, row: &ByteRecord, main_row: &ByteRecord) -> bool {
        self.columns
            .line_and_id_index
            .is_some_and(|(line, id)| !is_main_line(get_cell(row, line)) && row.get(id) == main_row.get(id))
    }

    /// Appends the event or the rejection for `row` and its `additional_rows` to `events`. Fails if a cell is
    /// ambiguous.
    pub fn convert_row(
        &self,
        row: &ByteRecord,
        additional_rows: &[ByteRecord],
        line: u64,
        events: &mut Records,
    ) -> Result<(), String> {
        // Concatenated files repeat their header.
        if row.iter().all(is_blank) || row.iter().map(<[u8]>::trim_ascii).eq(self.header.iter().map(String::as_bytes)) {
            return Ok(());
        }
        if let Some(message) = iter::once(row).chain(additional_rows).find_map(|row| self.check_cell_count(row)) {
            events.push(line, row.as_slice(), Some(Rejection::new(RejectionCode::InvalidField, message)));
            return Ok(());
        }
        let start = events.bytes.len();
        let mut event = JsonObjectWriter::open(&mut events.bytes);
        let DeferredFields { tokens, has_usage, tags, mut rejection } = self.write_cells(row, &mut event)?;
        if self.columns.line_and_id_index.is_some_and(|(line, _)| !is_main_line(get_cell(row, line))) {
            rejection = Some(Rejection::new(
                RejectionCode::InvalidField,
                "line is not 0, and its request's line 0 is not the row above",
            ));
        }
        let mut additional_lines = Vec::new();
        for row in additional_rows {
            let deferred = self.write_cells(row, &mut JsonObjectWriter::open(&mut Vec::new()))?;
            let model = self.columns.find_index(&ColumnRole::Text("model")).and_then(|index| get_cell(row, index));
            additional_lines.push((strip_formula_guard(model.unwrap_or_default()), deferred.tokens));
            rejection = rejection.or(deferred.rejection);
        }
        if rejection.is_none() && !has_usage {
            if tokens.has_input() {
                tokens.write_usage(&additional_lines, self.input_tokens, &mut event)?;
            } else if tokens.has_nonzero_count() {
                let message = "the count of input tokens is empty, and other counts are not";
                rejection = Some(Rejection::new(RejectionCode::InvalidUsage, message));
            }
        }
        if !tags.is_empty() {
            event.add_field("tags", tags);
        }
        event.close();
        if rejection.is_some() {
            events.bytes.truncate(start);
            self.write_rejected_row(row, &mut events.bytes);
        }
        events.push_range(line, start..events.bytes.len(), rejection);
        Ok(())
    }

    /// Writes the text and timestamp fields of a rejected row. Without usage, status or `void`, replaying it cannot
    /// produce a wrong charge.
    fn write_rejected_row(&self, row: &ByteRecord, bytes: &mut Vec<u8>) {
        let mut event = JsonObjectWriter::open(bytes);
        for Column { role, index, .. } in &self.columns.imported {
            if matches!(role, ColumnRole::Text(_) | ColumnRole::Timestamp | ColumnRole::Date | ColumnRole::Time)
                && let Some(text) = get_cell(row, *index).filter(|text| !text.is_empty())
            {
                // An invalid cell is omitted, because the row is already rejected.
                let _ = self.write_cell(row, role, text, &mut event, &mut DeferredFields::default());
            }
        }
        event.close();
    }

    /// Returns an error message if the cell count of `row` does not match the header. Some programs omit trailing empty
    /// cells, which is accepted unless a count is missing: then the row was truncated.
    fn check_cell_count(&self, row: &ByteRecord) -> Option<String> {
        let (cell_count, column_count) = (row.len(), self.header.len());
        let is_missing_count =
            |column: &Column| column.index >= cell_count && matches!(column.role, ColumnRole::Count(_));
        let is_mismatch = cell_count != column_count
            && (!row.iter().skip(column_count).all(is_blank) || self.columns.imported.iter().any(is_missing_count));
        is_mismatch.then(|| format!("the row has {cell_count} cells and the header {column_count}; a cell that holds the separator needs quotes, in pairs"))
    }

    /// Writes the cells of `row` to `event`, and returns the deferred values with the first rejection. Fails if a cell
    /// is ambiguous.
    fn write_cells(&self, row: &ByteRecord, event: &mut JsonObjectWriter<'_>) -> Result<DeferredFields, String> {
        let mut deferred = DeferredFields::default();
        for column in &self.columns.imported {
            let name = &column.name;
            let (code, message) = match get_cell(row, column.index) {
                None => (RejectionCode::InvalidField, format!("{name} is not UTF-8; save the file as CSV UTF-8")),
                Some("") => continue,
                Some(text) => {
                    let truncate_text = || text.chars().take(MAX_QUOTED_CHARS).collect::<String>();
                    match self.write_cell(row, &column.role, text, event, &mut deferred) {
                        Ok(()) => continue,
                        Err(_) if NULL_LITERALS.iter().any(|literal| text.eq_ignore_ascii_case(literal)) => continue,
                        Err(CellError::Ambiguous(cause)) => {
                            return Err(format!("{name} is {:?}, {cause}", truncate_text()));
                        }
                        Err(CellError::Invalid(cause)) => {
                            let is_timestamp = column.role == ColumnRole::Timestamp;
                            let code = if is_timestamp {
                                RejectionCode::InvalidTimestamp
                            } else {
                                RejectionCode::InvalidField
                            };
                            (code, format!("{name} is {:?}, which is {cause}", truncate_text()))
                        }
                    }
                }
            };
            deferred.rejection.get_or_insert(Rejection::new(code, message));
        }
        Ok(deferred)
    }

    fn write_cell(
        &self,
        row: &ByteRecord,
        role: &ColumnRole,
        text: &str,
        event: &mut JsonObjectWriter<'_>,
        deferred: &mut DeferredFields,
    ) -> Result<(), CellError> {
        match role {
            ColumnRole::Count(count) => deferred.tokens.set_count(*count, self.number_parser.parse_count(text)?),
            ColumnRole::Text("request_id") if is_rounded_number(text) => {
                return Err(CellError::Invalid("a number that a spreadsheet has rounded; format the column as text"));
            }
            ColumnRole::Text(field) => event.add_field(field, strip_formula_guard(text)),
            ColumnRole::Tag(name) => drop(deferred.tags.insert(name.clone(), strip_formula_guard(text).into())),
            ColumnRole::Line => {}
            ColumnRole::Boolean(field) => event.add_field(field, parse_boolean(text)?),
            ColumnRole::Number("status") if text.starts_with(char::is_alphabetic) => {
                event.add_field("status", parse_status(text)?)
            }
            ColumnRole::Number(field) => match text.parse::<u32>() {
                Ok(integer) => event.add_field(field, integer),
                Err(_) => event.add_field(
                    field,
                    self.number_parser.parse_decimal(text)?.normalize().to_string().parse::<serde_json::Number>().ok(),
                ),
            },
            ColumnRole::Json(field) => match serde_json::from_str::<&RawValue>(text) {
                Ok(json) => {
                    deferred.has_usage |= *field == "usage" && json.get() != "null";
                    event.add_field(field, json);
                }
                // Either the text of a streamed response, or an invalid value that the pipeline rejects with the
                // field's name.
                Err(_) => event.add_field(field, text),
            },
            ColumnRole::Timestamp | ColumnRole::Date | ColumnRole::Time => {
                let time = self.columns.time_index.and_then(|index| get_cell(row, index));
                let text = time.map_or(Cow::Borrowed(text), |time| Cow::Owned(format!("{text} {time}")));
                if is_unix_time(&text) {
                    event.add_field("timestamp", text.replace(',', "."));
                } else {
                    event.add_field("timestamp", self.date_parser.parse_timestamp(&text)?.as_millisecond());
                }
            }
        }
        Ok(())
    }
}
