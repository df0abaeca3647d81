//! Reads a CSV or TSV file as chunks of events.

use std::io::{self, Read, Take};
use std::mem;

use csv::{ByteRecord, Reader};
use memchr::memchr_iter;

use super::format::TableFormat;
use super::options::TableOptions;
use super::row_converter::RowConverter;
use crate::adapters::Records;
use crate::files::error::FileError;
use crate::files::splitter::{CHUNK_BYTES, MAX_RECORD_BYTES};
use crate::files::stream::{ByteStream, HEAD_BYTES};

/// The maximum number of additional lines of one request.
const MAX_ADDITIONAL_LINES: usize = 255;

/// Streams the rows of a table with one row of lookahead, to group a request with its additional lines.
pub(in crate::files) struct TableReader {
    reader: Reader<Take<io::Chain<ByteStream, &'static [u8]>>>,
    line_terminator: u8,
    /// The lookahead row, and the line number where it starts (`None` at the end of the file).
    lookahead_row: ByteRecord,
    lookahead_line: Option<u64>,
    /// The number of the last line of the most recently read row.
    last_line: u64,
    converter: RowConverter,
}

impl TableReader {
    /// `head` is the prefix of `text` from which the number and date formats are inferred. `has_default_account` makes
    /// the account column optional.
    pub fn new(
        text: ByteStream,
        head: &[u8],
        format: &TableFormat,
        options: &TableOptions,
        has_default_account: bool,
    ) -> Result<Self, FileError> {
        let to_header_error = |message| FileError::InvalidInput { line: Some(format.header_line), message };
        let mut converter = RowConverter::new(format, options, has_default_account).map_err(to_header_error)?;
        // `head` may end inside a row, and a truncated row must not be sampled.
        let complete_rows = &head[..memchr::memrchr(format.line_terminator, head).unwrap_or(0).max(format.rows_offset)];
        let head = if (head.len() as u64) < HEAD_BYTES { head } else { complete_rows };
        for sample in format.create_reader(&head[format.rows_offset..]).byte_records().flatten() {
            converter.infer_formats(&sample);
        }
        // With a final line terminator appended, the line number of the last row needs no special case.
        let mut rows = text
            .chain(if format.line_terminator == b'\n' { &b"\n"[..] } else { &b"\r"[..] })
            .take(format.rows_offset as u64);
        io::copy(&mut rows, &mut io::sink())?;
        let (reader, lookahead_row) = (format.create_reader(rows), ByteRecord::new());
        let mut table = Self {
            reader,
            line_terminator: format.line_terminator,
            lookahead_row,
            lookahead_line: None,
            last_line: format.header_line,
            converter,
        };
        table.lookahead_line = table.read_row()?;
        Ok(table)
    }

    pub fn ignored_columns(&self) -> &[String] {
        self.converter.ignored_columns()
    }

    pub fn read_chunk(&mut self) -> Result<Option<Records>, FileError> {
        let mut events = Records::default();
        events.bytes.reserve(CHUNK_BYTES + CHUNK_BYTES / 16);
        let mut row = ByteRecord::new();
        while let Some(line) = self.lookahead_line.filter(|_| events.bytes.len() < CHUNK_BYTES) {
            mem::swap(&mut row, &mut self.lookahead_row);
            self.lookahead_line = self.read_row()?;
            let mut additional_rows = Vec::new();
            while self.lookahead_line.is_some()
                && additional_rows.len() < MAX_ADDITIONAL_LINES
                && self.converter.is_additional_line(&self.lookahead_row, &row)
            {
                additional_rows.push(self.lookahead_row.clone());
                self.lookahead_line = self.read_row()?;
            }
            let result = self.converter.convert_row(&row, &additional_rows, line, &mut events);
            result.map_err(|message| FileError::InvalidInput { line: Some(line), message })?;
        }
        if self.lookahead_line.is_none() {
            events.bytes.shrink_to_fit();
        }
        Ok((!events.is_empty()).then_some(events))
    }

    /// Reads the next row into `lookahead_row`. Returns the line number where it starts, or `None` at the end of the
    /// file.
    fn read_row(&mut self) -> Result<Option<u64>, FileError> {
        self.reader.get_mut().set_limit(MAX_RECORD_BYTES as u64);
        let previous_reader_line = self.reader.position().line();
        if !self.reader.read_byte_record(&mut self.lookahead_row).map_err(io::Error::from)? {
            return Ok(None);
        }
        let embedded_newline_count = memchr_iter(self.line_terminator, self.lookahead_row.as_slice()).count() as u64;
        // The CSV reader counts the empty lines that it skips, but only those that end in a line feed.
        self.last_line += (self.reader.position().line() - previous_reader_line).max(embedded_newline_count + 1);
        let line = self.last_line - embedded_newline_count;
        if self.reader.get_ref().limit() == 0 {
            let message = "a row is longer than the limit of 64 MiB; check for an unclosed quote".to_owned();
            return Err(FileError::InvalidInput { line: Some(line), message });
        }
        Ok(Some(line))
    }
}
