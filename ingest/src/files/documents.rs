//! Iterates over the JSON documents of one file without storing them.

use std::io::{self, Read};

use meterbook_pricing::Rejection;

use super::layout::Layout;
use super::splitter::{Framing, JsonSplitter};
use super::stream::{HEAD_BYTES, decode_text, peek_bytes};

/// Calls `on_document` with the line number and text of every document. Accepts the same JSON layouts and compression
/// formats as an import.
pub fn for_each_document(
    raw_stream: Box<dyn Read + Send>,
    mut on_document: impl FnMut(u64, Result<&[u8], &Rejection>) -> io::Result<()>,
) -> io::Result<()> {
    let (head, text) = peek_bytes(decode_text(raw_stream)?, HEAD_BYTES)?;
    let framing = match Layout::detect(&head) {
        Ok(Layout::Json(framing)) => framing,
        Ok(Layout::Table(_)) => {
            return Err(io::Error::other(
                "it is a table; use `meterbook import --print-events FILE | meterbook price -`",
            ));
        }
        Err(_) => Framing::Lines,
    };
    let mut splitter = JsonSplitter::new(text, framing);
    while let Some(chunk) = splitter.read_chunk()? {
        chunk
            .iter()
            .try_for_each(|record| on_document(record.position, record.rejection.map_or(Ok(record.json), Err)))?;
    }
    Ok(())
}
