//! Splits an HTTP body into its events.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use crate::adapters::{Records, visit_elements};
use crate::error::MAX_EVENTS_PER_REQUEST;
use crate::{IngestError, Reservation};

/// The size of an event's entry in [`Records`] and, if it is rejected, in the report.
pub(super) const BYTES_PER_EVENT: usize = 96;
const EVENTS_PER_RESERVATION: usize = 128;

/// Finds the events in an object, an array or JSON Lines, and grows `memory` for each.
pub(super) fn split_events(body: Vec<u8>, memory: &mut Reservation) -> Result<Records, IngestError> {
    let text = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&body).trim_ascii();
    let mut index = EventIndex { body: &body, records: Records::default(), memory, reserved_event_count: 0 };
    let first_line = text[..memchr::memchr(b'\n', text).unwrap_or(text.len())].trim_ascii();
    let may_be_concatenated = || {
        (first_line.len() < text.len() || memchr::memmem::find(text, b"}{").is_some())
            && serde_json::from_slice::<IgnoredAny>(first_line).is_err()
    };
    if !(index.try_add_array(text)? || may_be_concatenated() && index.try_add_concatenated_values(text)?) {
        index.add_lines(text)?;
    }
    let mut records = index.records;
    records.bytes = body;
    Ok(records)
}

/// Collects the byte range of each event in `body`.
struct EventIndex<'a> {
    body: &'a [u8],
    records: Records,
    memory: &'a mut Reservation,
    reserved_event_count: usize,
}

impl EventIndex<'_> {
    /// `event` must be a subslice of the body.
    fn add_event(&mut self, event: &[u8]) -> Result<(), IngestError> {
        let index = self.records.len();
        if index == MAX_EVENTS_PER_REQUEST {
            return Err(IngestError::TooManyEvents);
        }
        if index == self.reserved_event_count {
            self.memory.grow(EVENTS_PER_RESERVATION * BYTES_PER_EVENT)?;
            self.reserved_event_count += EVENTS_PER_RESERVATION;
        }
        let start = event.as_ptr().addr() - self.body.as_ptr().addr();
        self.records.push_range(index as u64, start..start + event.len(), None);
        Ok(())
    }

    fn add_lines(&mut self, text: &[u8]) -> Result<(), IngestError> {
        let ends = memchr::memchr_iter(b'\n', text).chain([text.len()]);
        let lines = ends.scan(0, |start, end| Some(text[std::mem::replace(start, end + 1)..end].trim_ascii()));
        lines.filter(|line| !line.is_empty()).try_for_each(|line| self.add_event(line))
    }

    /// Adds objects that are pretty-printed or have no separator, as when `curl -d @FILE` strips the newlines of JSON
    /// Lines. Returns false, and adds nothing, if `text` is not valid JSON.
    fn try_add_concatenated_values(&mut self, text: &[u8]) -> Result<bool, IngestError> {
        for value in serde_json::Deserializer::from_slice(text).into_iter::<&RawValue>() {
            let Ok(value) = value else {
                self.records = Records::default();
                return Ok(false);
            };
            self.add_event(value.get().as_bytes())?;
        }
        Ok(true)
    }

    /// Adds the elements of a JSON array. Returns false, and adds nothing, if `text` is not one.
    fn try_add_array(&mut self, text: &[u8]) -> Result<bool, IngestError> {
        let (mut reader, mut outcome) = (serde_json::Deserializer::from_slice(text), Ok(()));
        let parsed = visit_elements(&mut reader, |element| {
            outcome = self.add_event(element.get().as_bytes());
            outcome.is_ok()
        });
        outcome?;
        let is_array = parsed.and_then(|()| reader.end()).is_ok();
        if !is_array {
            self.records = Records::default();
        }
        Ok(is_array)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MemoryBudget;

    #[test]
    fn split_events_reads_an_object_an_array_or_json_lines() {
        for (body, expected) in [
            ("{\"a\":1}", vec!["{\"a\":1}"]),
            ("{\n  \"a\": 1\n}\n", vec!["{\n  \"a\": 1\n}"]),
            ("\u{FEFF}[{\"a\":1},\n {\"a\":2}]", vec!["{\"a\":1}", "{\"a\":2}"]),
            ("{\"a\":1}\r\n\r\n{\"a\":2}\r\n", vec!["{\"a\":1}", "{\"a\":2}"]),
            ("{\"a\":\"}{\"}{\"a\":2}", vec!["{\"a\":\"}{\"}", "{\"a\":2}"]),
            ("{\n\"a\":1}\n{\n\"a\":2}", vec!["{\n\"a\":1}", "{\n\"a\":2}"]),
            ("{broken\n{\"a\":2}", vec!["{broken", "{\"a\":2}"]),
            ("[1,\n{\"a\":2}", vec!["[1,", "{\"a\":2}"]),
            (" \n", vec![]),
        ] {
            let records = split_events(body.into(), &mut MemoryBudget::default().start_reservation("key")).unwrap();
            let actual: Vec<&str> = records.iter().map(|event| str::from_utf8(event.json).unwrap()).collect();
            assert_eq!(actual, expected);
        }
    }
}
