//! Shared helpers that read an in-memory file and format the result as text.

use std::io::Cursor;
use std::sync::Arc;

use jiff::Timestamp;
use meterbook_pricing::{EventContext, parse_event};

use crate::Sender;
use crate::files::TableOptions;
use crate::files::error::FileError;
use crate::files::file_reader::FileReader;

pub(super) fn create_reader(options: TableOptions) -> FileReader {
    FileReader::new(
        Arc::new(Sender { account: Some("fallback".to_owned()), account_is_fixed: false }),
        options,
        Default::default(),
    )
}

/// Reads `file` and returns one line per request, per rejection and for a file error.
pub(super) fn read_as_lines(reader: &mut FileReader, file: impl Into<Vec<u8>>) -> Vec<String> {
    let context = EventContext { now_ms: i64::MAX, account: Some("fallback"), account_is_fixed: false };
    let mut lines = Vec::new();
    let result = reader.read_file(Box::new(Cursor::new(file.into())), false, &mut |chunk| {
        for record in chunk.iter() {
            lines.push(match record.rejection.cloned().map_or_else(|| parse_event(record.json, &context), Err) {
                Ok(request) => {
                    let (line, time) = (&request.lines[0], Timestamp::from_millisecond(request.timestamp_ms).unwrap());
                    let tokens = line.quantities.tokens;
                    let buckets = [tokens.input, tokens.cache_read, tokens.cache_write, tokens.output];
                    let (id, account, session) = (&request.request_id, &request.account, &request.session);
                    format!("{id} {time} {account} {} {buckets:?} {session}", line.model).trim_end().to_owned()
                }
                Err(rejection) => format!("line {}: {}: {rejection}", record.position, rejection.code.as_str()),
            });
        }
        Ok(())
    });
    lines.extend(result.err().map(|error| match error {
        FileError::InvalidInput { line: Some(line), message } => format!("stopped at line {line}: {message}"),
        other => format!("stopped: {other}"),
    }));
    lines
}

pub(super) fn read_with_defaults(file: impl Into<Vec<u8>>) -> Vec<String> {
    read_as_lines(&mut create_reader(TableOptions::default()), file)
}

/// Asserts that there is one line per fragment, and that each line contains its fragment.
#[track_caller]
pub(super) fn assert_lines_contain(lines: &[String], fragments: &[&str]) {
    assert!(
        lines.len() == fragments.len() && lines.iter().zip(fragments).all(|(line, fragment)| line.contains(fragment)),
        "{lines:#?}"
    );
}
