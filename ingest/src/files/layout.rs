//! Detects the record layout of a file from its first bytes.

use super::splitter::Framing;
use super::table::TableFormat;

/// Whether a file contains JSON or a table, and how its records are delimited.
pub(super) enum Layout {
    Json(Framing),
    Table(TableFormat),
}

impl Layout {
    /// Returns an error message for the user if `head` is neither JSON nor a table.
    pub fn detect(head: &[u8]) -> Result<Self, &'static str> {
        let mut lines = head.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty()).peekable();
        if lines.peek().is_none() {
            return Ok(Self::Json(Framing::Lines));
        }
        if head.starts_with(b"PK\x03\x04") {
            return Err("this is a zip archive or a workbook; extract it, or save the sheet as CSV");
        }
        if !lines.peek().is_some_and(|line| is_json_start(line))
            && let Some(format) = TableFormat::detect(head)
        {
            return Ok(Self::Table(format));
        }
        // Any long binary file has a line that starts with a brace, so check the lines before it for NUL bytes. Leading
        // NUL bytes are allowed: they are the sparse region of a log that was truncated by rotation.
        if lines
            .clone()
            .take_while(|line| !is_json_start(line))
            .any(|line| !line.starts_with(&[0]) && line.contains(&0))
        {
            return Err("this is not text; decompress it, or save it as CSV or JSON in UTF-8");
        }
        // Lines before the JSON are rejected individually, and the rest is read.
        match lines.find(|line| is_json_start(line)).map(<[u8]>::trim_ascii) {
            Some(first_line) => {
                let is_multiline =
                    lines.next().is_some_and(|next_line| next_line.trim_ascii_start().starts_with(b"\""));
                let is_json_lines = first_line.starts_with(b"{") && !is_multiline && !first_line.contains(&b'\r');
                Ok(Self::Json(if is_json_lines { Framing::Lines } else { Framing::for_values() }))
            }
            None => Err("neither JSON nor a table whose header names columns such as request_id, timestamp and model"),
        }
    }
}

fn is_json_start(line: &[u8]) -> bool {
    match line.trim_ascii() {
        [b'{', ..] => true,
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]),
        _ => false,
    }
}
