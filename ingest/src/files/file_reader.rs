//! Converts files of any supported format to chunks of events.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::FileError;
use super::json_format::JsonFormat;
use super::layout::Layout;
use super::splitter::{CHUNK_BYTES, JsonSplitter};
use super::stream::{ByteStream, HEAD_BYTES, decode_text, peek_bytes};
use super::table::{TableOptions, TableReader};
use crate::Sender;
use crate::adapters::claude_code::ClaudeCodeAdapter;
use crate::adapters::codex::CodexAdapter;
use crate::adapters::litellm::{self, AccountSource};
use crate::adapters::spans::AbsentParents;
use crate::adapters::{Records, spans};

/// Reads the files of one import in sequence. The adapters keep state across files to detect copied log lines.
pub(super) struct FileReader {
    sender: Arc<Sender>,
    table_options: TableOptions,
    account_source: AccountSource,
    pub absent_parents: AbsentParents,
    claude_code: ClaudeCodeAdapter,
    codex: CodexAdapter,
    pub ignored_columns: BTreeSet<String>,
}

/// Receives each chunk of events. An error aborts the file.
type ChunkSink<'a> = &'a mut dyn FnMut(Records) -> Result<(), FileError>;

impl FileReader {
    pub fn new(sender: Arc<Sender>, table_options: TableOptions, account_source: AccountSource) -> Self {
        let (claude_code, codex, ignored_columns) = Default::default();
        Self {
            sender,
            table_options,
            account_source,
            absent_parents: AbsentParents::Defer,
            claude_code,
            codex,
            ignored_columns,
        }
    }

    /// Passes the events of `raw_stream` to `sink`. Unrelated JSON returns `NotUsage` if `found_in_directory` is set,
    /// and is otherwise rejected record by record.
    pub fn read_file(
        &mut self,
        raw_stream: ByteStream,
        found_in_directory: bool,
        sink: ChunkSink<'_>,
    ) -> Result<(), FileError> {
        let (head, text) = peek_bytes(decode_text(raw_stream)?, HEAD_BYTES)?;
        match Layout::detect(&head).map_err(FileError::from_message)? {
            Layout::Json(framing) => {
                let result = self.read_json(JsonSplitter::new(text, framing), found_in_directory, sink);
                let mut final_events = Records::default();
                self.claude_code.finish_file(&mut final_events);
                self.codex.finish_file();
                sink(final_events).and(result)
            }
            Layout::Table(format) => {
                let mut table =
                    TableReader::new(text, &head, &format, &self.table_options, self.sender.account.is_some())?;
                self.ignored_columns.extend(table.ignored_columns().iter().cloned());
                while let Some(chunk) = table.read_chunk()? {
                    sink(chunk)?;
                }
                Ok(())
            }
        }
    }

    fn read_json(
        &mut self,
        mut splitter: JsonSplitter,
        found_in_directory: bool,
        sink: ChunkSink<'_>,
    ) -> Result<(), FileError> {
        let mut detected_format = None;
        while let Some(chunk) = splitter.read_chunk()? {
            if chunk.is_empty() {
                continue;
            }
            detected_format = detected_format.or_else(|| JsonFormat::detect(&chunk));
            match detected_format {
                None if found_in_directory => return Err(FileError::NotUsage),
                None | Some(JsonFormat::Events) => sink(chunk)?,
                Some(JsonFormat::ClaudeCode | JsonFormat::Codex) if self.sender.account.is_none() => {
                    return Err(FileError::from_message(
                        "a coding agent's log names no account; give one with --account NAME",
                    ));
                }
                Some(format) => self.convert_records(format, &chunk, sink)?,
            }
        }
        Ok(())
    }

    /// Converts the records of `chunk` to events with the adapter for `format`.
    fn convert_records(&mut self, format: JsonFormat, chunk: &Records, sink: ChunkSink<'_>) -> Result<(), FileError> {
        let mut events = Records::default();
        for record in chunk.iter() {
            match (format, record.rejection) {
                (JsonFormat::Events, _) | (_, Some(_)) => {
                    events.push(record.position, record.json, record.rejection.cloned())
                }
                (JsonFormat::ClaudeCode, None) => self.claude_code.convert_line(record, &mut events),
                (JsonFormat::Codex, None) => self.codex.convert_line(record, &mut events),
                (JsonFormat::LiteLlm, None) => {
                    litellm::convert_payload(record, self.account_source, &self.sender, &mut events)
                }
                (JsonFormat::Otlp, None) => {
                    // An export's events can be far larger than the export.
                    let flush_if_full = |events: &mut Records| match events.size_bytes() {
                        ..CHUNK_BYTES => Ok(()),
                        _ => sink(std::mem::take(events)),
                    };
                    spans::convert_export_line(record, &self.sender, self.absent_parents, &mut events, flush_if_full)?;
                }
            }
        }
        sink(events)
    }
}
