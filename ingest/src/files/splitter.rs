//! Splits a stream into JSON documents without parsing or copying them. Memory is bounded for any input: a document
//! longer than `MAX_RECORD_BYTES` is skipped and rejected.

use std::io::{self, Read};
use std::mem;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memchr3};
use meterbook_pricing::{Rejection, RejectionCode};

use super::stream::ByteStream;
use crate::adapters::Records;

/// The target size of a chunk of records.
pub(super) const CHUNK_BYTES: usize = 1 << 20;
/// Larger than the size limit of an event, because a transcript line can contain whole images.
pub(super) const MAX_RECORD_BYTES: usize = 64 << 20;
/// The length of the prefix of an oversized record that is stored with its rejection.
const REJECTED_PREFIX_BYTES: usize = 1024;

/// How the JSON documents of a stream are delimited.
pub(super) enum Framing {
    /// One document per line. A malformed line does not affect the next.
    Lines,
    /// The elements of an array, or documents that each span several lines.
    Values(ValueScanner),
}

/// Finds the boundaries of JSON values. Its state persists across reads.
#[derive(Default)]
pub(super) struct ValueScanner {
    in_array: bool,
    in_value: bool,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

/// The kind of a byte range: a record, or the punctuation and whitespace between records.
enum SegmentKind {
    Record,
    Separator,
}

impl Framing {
    pub fn for_values() -> Self {
        Self::Values(ValueScanner::default())
    }

    /// Returns the remaining length and the kind of the current segment, or `None` if it continues past `bytes`.
    fn find_segment_end(&mut self, bytes: &[u8]) -> Option<(usize, SegmentKind)> {
        match self {
            Self::Lines => memchr(b'\n', bytes).map(|end| (end + 1, SegmentKind::Record)),
            Self::Values(scanner) => scanner.find_segment_end(bytes),
        }
    }
}

impl ValueScanner {
    fn find_segment_end(&mut self, bytes: &[u8]) -> Option<(usize, SegmentKind)> {
        if !self.in_value {
            let mut is_separator = |byte: u8| match byte {
                b'[' => !mem::replace(&mut self.in_array, true),
                b']' => mem::take(&mut self.in_array),
                _ => byte == b',' || byte.is_ascii_whitespace(),
            };
            match bytes.iter().position(|&byte| !is_separator(byte)) {
                Some(0) => self.in_value = true,
                length => {
                    return length
                        .or(Some(bytes.len()))
                        .filter(|&length| length > 0)
                        .map(|length| (length, SegmentKind::Separator));
                }
            }
        }
        let length = self.find_value_end(bytes)?;
        self.in_value = false;
        Some((length, SegmentKind::Record))
    }

    fn find_value_end(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut offset = 0;
        while offset < bytes.len() {
            if mem::take(&mut self.escaped) {
                offset += 1;
            } else if self.in_string {
                // A JSON string cannot contain a newline, so a newline ends a string whose closing quote is missing.
                offset += memchr3(b'"', b'\\', b'\n', &bytes[offset..])? + 1;
                self.escaped = bytes[offset - 1] == b'\\';
                self.in_string = self.escaped;
            } else {
                match (bytes[offset], self.depth) {
                    (b'"', _) => self.in_string = true,
                    (b'{' | b'[', _) => self.depth += 1,
                    (b',' | b'\n', 0) => return Some(offset),
                    (b']', 0) if self.in_array => return Some(offset),
                    (b'}' | b']', 0 | 1) => {
                        self.depth = 0;
                        return Some(offset + 1);
                    }
                    (b'}' | b']', _) => self.depth -= 1,
                    _ => {}
                }
                offset += 1;
            }
        }
        None
    }
}

/// Reads a stream as chunks of complete JSON records, each with its line number.
pub(super) struct JsonSplitter {
    stream: ByteStream,
    framing: Framing,
    /// The prefix of the record that was incomplete at the end of the previous chunk.
    partial_record: Vec<u8>,
    /// The number of bytes discarded from that record because it exceeds `MAX_RECORD_BYTES`.
    dropped_bytes: usize,
    line_number: u64,
    last_position: u64,
    /// Set once the stream has reached its end or failed.
    end_result: Option<io::Result<()>>,
}

impl JsonSplitter {
    pub fn new(stream: ByteStream, framing: Framing) -> Self {
        Self {
            stream,
            framing,
            partial_record: Vec::new(),
            dropped_bytes: 0,
            line_number: 1,
            last_position: 0,
            end_result: None,
        }
    }

    /// Returns the next chunk, or `None` at the end. Records completed before a read error are returned before that
    /// error.
    pub fn read_chunk(&mut self) -> io::Result<Option<Records>> {
        if let Some(end_result) = &mut self.end_result {
            return mem::replace(end_result, Ok(())).map(|()| None);
        }
        let mut chunk = Records::default();
        chunk.bytes = mem::take(&mut self.partial_record);
        let mut start = 0;
        while start == 0 && self.end_result.is_none() {
            if chunk.bytes.len() > MAX_RECORD_BYTES {
                self.dropped_bytes += chunk.bytes.len() - REJECTED_PREFIX_BYTES;
                self.line_number += count_newlines(&chunk.bytes[REJECTED_PREFIX_BYTES..]);
                chunk.bytes.truncate(REJECTED_PREFIX_BYTES);
            }
            let mut offset = chunk.bytes.len();
            chunk.bytes.reserve(CHUNK_BYTES);
            let read_result = self.stream.by_ref().take(CHUNK_BYTES as u64).read_to_end(&mut chunk.bytes);
            while let Some((length, kind)) = self.framing.find_segment_end(&chunk.bytes[offset..]) {
                offset += length;
                self.add_segment(&mut chunk, start..offset, &kind);
                start = offset;
            }
            self.end_result = match read_result {
                Ok(CHUNK_BYTES) => None,
                Ok(_) => Some(self.finish_stream(&mut chunk, start)),
                Err(error) => Some(Err(error)),
            };
        }
        self.partial_record = chunk.bytes[start..].to_vec();
        if chunk.bytes.len() < CHUNK_BYTES {
            chunk.bytes.shrink_to_fit();
        }
        Ok(Some(chunk))
    }

    /// Adds the last record, which has no terminator. Fails if a top-level array is unclosed.
    fn finish_stream(&mut self, chunk: &mut Records, start: usize) -> io::Result<()> {
        self.add_segment(chunk, start..chunk.bytes.len(), &SegmentKind::Record);
        match &self.framing {
            Framing::Values(scanner) if scanner.in_array => {
                Err(io::Error::other("it ends before the `]` that closes its array"))
            }
            _ => Ok(()),
        }
    }

    /// Advances the line number past `range` and, if the segment is a non-blank record, adds it to `chunk`.
    fn add_segment(&mut self, chunk: &mut Records, range: Range<usize>, kind: &SegmentKind) {
        let bytes = &chunk.bytes[range.clone()];
        let line_number = self.line_number;
        self.line_number += if matches!(self.framing, Framing::Lines) { 1 } else { count_newlines(bytes) };
        let (length, dropped_bytes) = (bytes.trim_ascii_end().len(), mem::take(&mut self.dropped_bytes));
        if matches!(kind, SegmentKind::Separator) || (length == 0 && dropped_bytes == 0) {
            return;
        }
        // Records on one line get consecutive numbers, so those of a one-line array are numbered by their 1-based
        // index.
        self.last_position = line_number.max(self.last_position + 1);
        let rejection = (dropped_bytes > 0).then(|| Rejection {
            code: RejectionCode::EventTooLarge,
            message: format!(
                "{} bytes long; the limit is 8 MiB for an event and 64 MiB for a line of a log",
                length + dropped_bytes
            ),
        });
        let length = if rejection.is_some() { REJECTED_PREFIX_BYTES } else { length };
        chunk.push_range(self.last_position, range.start..range.start + length, rejection);
    }
}

fn count_newlines(bytes: &[u8]) -> u64 {
    memchr_iter(b'\n', bytes).count() as u64
}
