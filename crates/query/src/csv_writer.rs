//! Writes RFC 4180 CSV that is safe to open in a spreadsheet: amounts keep every digit, and text never becomes a
//! formula.

use bytes::Bytes;
use futures_util::stream::BoxStream;
use meterbook_pricing::Money;
use meterbook_storage::ServiceError;
use serde::Serializer;

use crate::params::QueryParams;

/// The chunks of a file. An error can follow any chunk, and then the file is incomplete.
pub type CsvStream = BoxStream<'static, Result<Bytes, ServiceError>>;

#[derive(Clone, Copy, Debug, Default)]
pub struct CsvDialect {
    /// A byte-order mark, without which Excel does not read UTF-8.
    pub bom: bool,
    /// Semicolons between cells, and decimal commas.
    pub semicolons: bool,
}

impl CsvDialect {
    /// Takes `bom` and `separator`.
    pub fn from_query_params(params: &mut QueryParams) -> Result<Self, ServiceError> {
        let semicolons = params.take_choice("separator", &[("comma", false), ("semicolon", true)])?;
        Ok(Self { bom: params.take_bool("bom")?.unwrap_or(false), semicolons: semicolons.unwrap_or(false) })
    }
}

/// Buffers CSV output. Each cell is followed by a separator, and [`CsvWriter::end_row`] removes the last one.
pub struct CsvWriter {
    buffer: Vec<u8>,
    separator: u8,
    /// Any non-default dialect option implies that a spreadsheet will open the file.
    is_for_spreadsheet: bool,
}

impl CsvWriter {
    pub fn new<'a>(dialect: CsvDialect, header: impl IntoIterator<Item = &'a str>) -> Self {
        let mut writer = Self::new_fragment(dialect);
        if dialect.bom {
            writer.buffer.extend_from_slice("\u{FEFF}".as_bytes());
        }
        header.into_iter().for_each(|name| writer.write_user_text(name));
        writer.end_row();
        writer
    }

    /// A writer without a header, for cells that many rows share. Pass its output to [`CsvWriter::write_fragment`].
    pub fn new_fragment(dialect: CsvDialect) -> Self {
        let separator = if dialect.semicolons { b';' } else { b',' };
        Self { buffer: Vec::new(), separator, is_for_spreadsheet: dialect.bom || dialect.semicolons }
    }

    pub fn write_fragment(&mut self, fragment: &[u8]) {
        self.buffer.extend_from_slice(fragment);
    }

    /// Lets `write` append one cell of trusted text directly to the buffer.
    pub fn write_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.buffer);
        self.write_empty();
    }

    /// Writes user-supplied keys and values as a JSON object in one cell.
    pub fn write_json_map(&mut self, pairs: &[(&str, &str)]) {
        if pairs.is_empty() {
            return self.write_empty();
        }
        let mut json = Vec::with_capacity(128);
        // Writing text to memory cannot fail.
        let _ = serde_json::Serializer::new(&mut json).collect_map(pairs.iter().copied());
        self.write_quoted(&json, false);
    }

    fn write_quoted(&mut self, text: &[u8], needs_guard: bool) {
        self.buffer.extend_from_slice(if needs_guard { b"\"'" } else { b"\"" });
        for &byte in text {
            self.buffer.push(byte);
            if byte == b'"' {
                self.buffer.push(byte);
            }
        }
        self.write_trusted_text("\"");
    }

    /// Writes user-supplied text. Text that a spreadsheet would evaluate or alter is prefixed with an apostrophe, the
    /// formula guard.
    pub fn write_user_text(&mut self, text: &str) {
        let needs_guard = always_needs_guard(text) || self.is_for_spreadsheet && would_be_altered(text);
        // Both separators are quoted: a spreadsheet may split at either, and a formula could start after it.
        let needs_quotes =
            text.bytes().fold(false, |any, byte| any | matches!(byte, b',' | b';' | b'"' | b'\t' | b'\r' | b'\n'));
        if needs_quotes || needs_guard {
            self.write_quoted(text.as_bytes(), needs_guard)
        } else {
            self.write_trusted_text(text)
        }
    }

    /// Writes text that is known to need neither quotes nor a formula guard.
    pub fn write_trusted_text(&mut self, text: &str) {
        self.buffer.extend_from_slice(text.as_bytes());
        self.write_empty();
    }

    pub fn write_integer(&mut self, count: impl itoa::Integer) {
        self.write_trusted_text(itoa::Buffer::new().format(count));
    }

    pub fn write_bool(&mut self, flag: bool) {
        self.write_trusted_text(if flag { "true" } else { "false" });
    }

    pub fn write_money(&mut self, amount: impl Into<Option<Money>>) {
        let start = self.buffer.len();
        if let Some(amount) = amount.into() {
            amount.write_to(&mut self.buffer);
        }
        self.end_number(start);
    }

    /// Writes a number that is already formatted as plain decimal text.
    pub fn write_decimal(&mut self, number: &str) {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(number.as_bytes());
        self.end_number(start);
    }

    pub fn write_empty(&mut self) {
        self.buffer.push(self.separator);
    }

    pub fn end_row(&mut self) {
        self.buffer.pop();
        self.buffer.extend_from_slice(b"\r\n");
    }

    /// Whether the buffer is large enough to send.
    pub fn has_full_chunk(&self) -> bool {
        self.buffer.len() >= 256 << 10
    }

    /// Takes what has been written so far.
    pub fn take_chunk(&mut self) -> Bytes {
        let capacity = self.buffer.capacity();
        std::mem::replace(&mut self.buffer, Vec::with_capacity(capacity)).into()
    }

    /// Returns the buffer as a stream of one chunk.
    pub fn into_stream(self) -> CsvStream {
        Box::pin(futures_util::stream::iter([Ok(self.buffer.into())]))
    }

    fn end_number(&mut self, start: usize) {
        if self.separator == b';' {
            self.buffer[start..].iter_mut().filter(|byte| **byte == b'.').for_each(|byte| *byte = b',');
        }
        self.write_empty();
    }
}

/// Removes the leading apostrophe that a CSV export added as a formula guard.
pub fn strip_formula_guard(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| always_needs_guard(text) || would_be_altered(text)).unwrap_or(cell)
}

/// Besides formulas, a leading apostrophe would be read as a guard, and leading or trailing whitespace as padding.
fn always_needs_guard(text: &str) -> bool {
    text.starts_with(['=', '+', '-', '@', '\'']) || text.trim().len() != text.len()
}

/// Whether a spreadsheet parses `text` as a number, date or time, other than an integer that keeps all its digits.
fn would_be_altered(text: &str) -> bool {
    let is_exact_integer =
        || text.len() <= 15 && text.parse::<u64>().is_ok() && (text == "0" || !text.starts_with('0'));
    text.bytes().all(|byte| byte.is_ascii_digit() || b" .,:/-+eE%$()".contains(&byte))
        && text.bytes().any(|byte| byte.is_ascii_digit())
        && !is_exact_integer()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn user_text_round_trips_and_never_starts_a_formula() {
        for (text, cell) in [
            ("plain", "plain"),
            ("=1+1", "'=1+1"),
            ("  @SUM(A1)", "'  @SUM(A1)"),
            ("-2", "'-2"),
            ("acme ", "'acme "),
            ("'quoted", "''quoted"),
            ("a,\"b\"\r\nc", "a,\"b\"\r\nc"),
            ("x;=1", "x;=1"),
            ("বাংলা é", "বাংলা é"),
        ] {
            let mut writer = CsvWriter::new(CsvDialect::default(), ["text", "next"]);
            writer.write_user_text(text);
            writer.write_integer(1);
            writer.end_row();
            let chunk = writer.take_chunk();
            let record = csv::Reader::from_reader(&chunk[..]).into_records().next().unwrap().unwrap();
            assert_eq!((&record[0], &record[1]), (cell, "1"));
        }
    }

    #[test]
    fn spreadsheet_dialect_guards_text_that_parses_as_another_number() {
        let kept = ["0", "42", "999999999999999", "gpt-4", "e", "7f3a"].map(|text| (text, false));
        let altered = ["007", "1e5", "1.10", "1-2", "12:30", "5%", "1234567890123456"].map(|text| (text, true));
        for (text, is_guarded) in kept.into_iter().chain(altered) {
            let cell = |bom| {
                let mut writer = CsvWriter::new_fragment(CsvDialect { bom, semicolons: false });
                writer.write_user_text(text);
                String::from_utf8(writer.buffer).unwrap().trim_matches(['"', ',']).to_owned()
            };
            assert_eq!(
                (cell(true).starts_with('\''), strip_formula_guard(&cell(true)), &*cell(false)),
                (is_guarded, text, text)
            );
        }
    }

    #[test]
    fn semicolon_dialect_writes_decimal_commas() {
        let mut writer = CsvWriter::new(CsvDialect { bom: true, semicolons: true }, ["model", "cost"]);
        writer.write_user_text("glm-5.2");
        writer.write_money("-0.0026004".parse::<Money>().unwrap());
        writer.end_row();
        assert_eq!(writer.take_chunk(), "\u{FEFF}model;cost\r\nglm-5.2;-0,0026004\r\n");
    }
}
