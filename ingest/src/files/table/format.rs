//! Detects the delimiter and the header of a table, skipping any title lines above it.

use std::io::Read;

use csv::{Reader, ReaderBuilder, Terminator};

use super::columns::ColumnRole;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_HEADER_LINE: usize = 50;
/// Metadata lines above a table, such as `Account,acme`, can match one or two column names too.
const MIN_KNOWN_COLUMNS: usize = 3;

/// The CSV dialect of a table, and the contents and position of its header.
pub(in crate::files) struct TableFormat {
    pub(super) delimiter: u8,
    pub(super) line_terminator: u8,
    pub(super) header: Vec<String>,
    pub(super) header_line: u64,
    /// The byte offset of the line after the header.
    pub(super) rows_offset: usize,
}

impl TableFormat {
    /// Returns `None` if no line among the first `MAX_HEADER_LINE` of `head` is a header.
    pub fn detect(head: &[u8]) -> Option<Self> {
        let line_terminator = if head.contains(&b'\n') { b'\n' } else { b'\r' };
        let mut rows_offset = 0;
        head.split_inclusive(|&byte| byte == line_terminator).take(MAX_HEADER_LINE).zip(1..).find_map(
            |(line, header_line)| {
                rows_offset += line.len();
                DELIMITERS.into_iter().find_map(|delimiter| {
                    let format = Self { delimiter, line_terminator, header: Vec::new(), header_line, rows_offset };
                    let cells = format.create_reader(line).into_byte_records().next()?.ok()?;
                    let header: Vec<_> =
                        cells.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect();
                    let known_column_count = header.iter().filter(|name| ColumnRole::from_name(name).is_some()).count();
                    (known_column_count >= MIN_KNOWN_COLUMNS && !line.trim_ascii().starts_with(b"{"))
                        .then_some(Self { header, ..format })
                })
            },
        )
    }

    /// Creates a CSV reader for `rows`. The carriage return of a CRLF terminator stays in the last cell until that is
    /// trimmed.
    pub(super) fn create_reader<R: Read>(&self, rows: R) -> Reader<R> {
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(self.delimiter)
            .terminator(Terminator::Any(self.line_terminator))
            .has_headers(false)
            .flexible(true);
        builder.buffer_capacity(64 << 10).from_reader(rows)
    }
}
