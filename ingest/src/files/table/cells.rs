//! Reads table cells, and parses and classifies their text.

use csv::ByteRecord;

/// Why a cell cannot be parsed.
#[derive(Debug, PartialEq)]
pub(super) enum CellError {
    /// Rejects the row. The text completes "the cell is ...".
    Invalid(&'static str),
    /// Aborts the file. The text names the option that resolves the ambiguity.
    Ambiguous(String),
}

/// Returns the trimmed cell, or `None` if it is not UTF-8. A cell with a leading apostrophe keeps its whitespace,
/// except for the carriage return of a CRLF terminator.
pub(super) fn get_cell(row: &ByteRecord, index: usize) -> Option<&str> {
    let text = str::from_utf8(row.get(index).unwrap_or_default()).ok()?;
    if !text.starts_with('\'') {
        return Some(text.trim());
    }
    Some(text.strip_suffix('\r').filter(|_| index + 1 == row.len()).unwrap_or(text))
}

pub(super) fn parse_boolean(text: &str) -> Result<bool, CellError> {
    let matches_any = |words: [&str; 5]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
    if matches_any(["false", "no", "0", "f", "n"]) {
        Ok(false)
    } else {
        matches_any(["true", "yes", "1", "t", "y"]).then_some(true).ok_or(CellError::Invalid("neither true nor false"))
    }
}

/// Maps a status word, which gateway exports often use, to an HTTP status code.
pub(super) fn parse_status(word: &str) -> Result<u16, CellError> {
    match word.to_ascii_lowercase().as_str() {
        "success" | "succeeded" | "ok" | "completed" => Ok(200),
        "cancelled" | "canceled" => Ok(499),
        "failure" | "failed" | "error" => Ok(500),
        _ => Err(CellError::Invalid("neither an HTTP status nor success, cancelled or failure")),
    }
}

/// Whether `text` looks like `1.23457E+18`. Many ids round to the same value, and would be deduplicated as one request.
pub(super) fn is_rounded_number(text: &str) -> bool {
    matches!(text.as_bytes(), [b'1'..=b'9', b'.' | b',', .., b'E', b'+', b'0'..=b'9', b'0'..=b'9'])
}

pub(super) fn is_unix_time(text: &str) -> bool {
    text.bytes().take_while(u8::is_ascii_digit).count() >= 10
}

pub(super) fn is_blank(cell: &[u8]) -> bool {
    cell.trim_ascii().is_empty()
}

/// Whether a `line` cell marks the first row of a request rather than an additional line.
pub(super) fn is_main_line(line_cell: Option<&str>) -> bool {
    matches!(line_cell, Some("0" | ""))
}
