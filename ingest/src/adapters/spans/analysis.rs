//! Converts an OTLP export to events in two passes. The first summarizes every span, and the second writes an event for
//! each inference span that does not duplicate the usage of a descendant.

use jiff::Timestamp;
use meterbook_pricing::parse_event;
use meterbook_query::{SpanSummary, WrapperDetector};

use super::encoding::OtlpEncoding;
use super::error::ExportError;
use super::export_index::{ExportIndex, ResourceCache};
use super::inference_span::{InferenceSpan, summarize_span};
use super::messages::{MAX_PARTS, MessageKind, count_json_parts};
use crate::adapters::{Record, Records};
use crate::{IngestError, Reservation, Sender};

/// Memory estimates: a part's entry in an [`ExportIndex`], and a span's summary, hash table entries and rejection.
const INDEX_BYTES_PER_PART: usize = 64;
const ANALYSIS_BYTES_PER_SPAN: usize = 256;
/// The decoded size of an attribute apart from its strings, and the fewest bytes that encode one.
const DECODED_BYTES_PER_ATTRIBUTE: usize = 192;
const MIN_ENCODED_ATTRIBUTE_BYTES: usize = 2;
/// A JSON export of up to this many parts, or this many bytes in a file, is decoded at once.
const MAX_EAGER_PARTS: usize = 100_000;
const MAX_EAGER_LINE_BYTES: usize = 1 << 20;
/// Events are kept from the first pass up to these sizes. The others are generated again in the second.
const CACHED_BYTES_PER_SPAN: usize = 768;
const MAX_CACHED_BYTES: usize = 16 << 20;

/// Locates the spans of one export request, and grows `memory` by what [`analyze_export`] needs for them.
pub(crate) fn index_export<'a>(
    encoding: OtlpEncoding,
    body: &'a [u8],
    memory: &mut Reservation,
) -> Result<ExportIndex<'a>, IngestError> {
    let part_count = match encoding {
        OtlpEncoding::Protobuf => MessageKind::Export.count_parts(body).map_err(ExportError::from)?,
        OtlpEncoding::Json => count_json_parts(body),
    };
    if part_count > MAX_PARTS {
        return Err(ExportError::TooManyParts.into());
    }
    let is_eager = encoding == OtlpEncoding::Json && part_count <= MAX_EAGER_PARTS;
    let eager_bytes = if is_eager { part_count * DECODED_BYTES_PER_ATTRIBUTE + body.len() } else { 0 };
    memory.grow(part_count * INDEX_BYTES_PER_PART + eager_bytes)?;
    let export = ExportIndex::new(encoding, body, is_eager)?;
    let message_bytes = export.max_message_bytes();
    let attribute_count = part_count.min(message_bytes / MIN_ENCODED_ATTRIBUTE_BYTES);
    let decoding_bytes = attribute_count * DECODED_BYTES_PER_ATTRIBUTE + 2 * message_bytes;
    memory.grow(export.span_count() * ANALYSIS_BYTES_PER_SPAN + get_cache_limit_bytes(&export) + decoding_bytes)?;
    Ok(export)
}

/// How to handle an inference span whose ancestor is in another export.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum AbsentParents {
    /// Span resolution compares the two spans once both summaries are stored.
    Defer,
    /// Emit a void event for the ancestor. For printed events, which reach a store without their span summaries.
    Void,
}

/// Reads one export as the Collector's file exporter saves it. `on_event` may drain `events`.
pub(crate) fn convert_export_line<E: From<ExportError>>(
    record: Record<'_>,
    sender: &Sender,
    absent_parents: AbsentParents,
    events: &mut Records,
    on_event: impl FnMut(&mut Records) -> Result<(), E>,
) -> Result<(), E> {
    let error = match ExportIndex::new(OtlpEncoding::Json, record.json, record.json.len() <= MAX_EAGER_LINE_BYTES) {
        Ok(export) => match analyze_export(&export, sender) {
            Ok(analysis) => return analysis.write_events(record.position, sender, absent_parents, events, on_event),
            Err(error) => error,
        },
        Err(error) => error,
    };
    let ExportError::Json(error) = error else { return Err(error.into()) };
    events.reject_document(record, "an OTLP trace export", &error);
    Ok(())
}

fn get_cache_limit_bytes(export: &ExportIndex<'_>) -> usize {
    (export.span_count() * CACHED_BYTES_PER_SPAN).min(MAX_CACHED_BYTES)
}

/// The result of the first pass over an export.
pub(crate) struct ExportAnalysis<'a> {
    export: &'a ExportIndex<'a>,
    /// The first `inference_count` are those of inference spans, in the export's order.
    summaries: Vec<SpanSummary>,
    /// For each summary, its span's index in `export`.
    span_indexes: Vec<usize>,
    inference_count: usize,
    /// The events of the first inference spans.
    cached_events: Records,
}

/// Decodes every span, so that an invalid export fails before any of its events is stored.
pub(crate) fn analyze_export<'a>(
    export: &'a ExportIndex<'a>,
    sender: &Sender,
) -> Result<ExportAnalysis<'a>, ExportError> {
    let context = sender.event_context(Timestamp::now().as_millisecond());
    let (mut summaries, mut span_indexes) = (Vec::with_capacity(export.span_count().min(MAX_PARTS)), Vec::new());
    let (mut inference_count, mut cached_events, mut resources) = (0, Records::default(), ResourceCache::default());
    for span_index in 0..export.span_count() {
        let span = export.decode_span(span_index)?;
        let Some(inference) = InferenceSpan::new(&span, export.decode_resource(span_index, &mut resources)?) else {
            let summary = summarize_span(&span, sender);
            if has_ids(&summary) {
                summaries.push(summary);
                span_indexes.push(span_index);
            }
            continue;
        };
        let mut uncached_events = Records::default();
        let events = if cached_events.bytes.len() < get_cache_limit_bytes(export) {
            &mut cached_events
        } else {
            &mut uncached_events
        };
        let start = events.bytes.len();
        inference.write_event(0, sender, events);
        summaries.push(inference.build_summary(parse_event(&events.bytes[start..], &context).ok(), sender));
        span_indexes.push(span_index);
        let last_index = summaries.len() - 1;
        summaries.swap(inference_count, last_index);
        span_indexes.swap(inference_count, last_index);
        inference_count += 1;
    }
    Ok(ExportAnalysis { export, summaries, span_indexes, inference_count, cached_events })
}

impl ExportAnalysis<'_> {
    /// Appends the export's events to `events`, and then its span summaries. `on_event` may drain `events`.
    pub(crate) fn write_events<E: From<ExportError>>(
        self,
        position: u64,
        sender: &Sender,
        absent_parents: AbsentParents,
        events: &mut Records,
        mut on_event: impl FnMut(&mut Records) -> Result<(), E>,
    ) -> Result<(), E> {
        let Self { export, mut summaries, span_indexes, inference_count, cached_events } = self;
        let wrappers = WrapperDetector::from_spans(&summaries);
        let (mut cached_events, mut resources) = (cached_events.iter(), ResourceCache::default());
        for (summary, &span_index) in summaries[..inference_count].iter_mut().zip(&span_indexes) {
            let cached_event = cached_events.next();
            if wrappers.is_wrapper(summary) {
                summary.is_stored = false;
            } else if let Some(event) = cached_event {
                events.push(position, event.json, None);
            } else if let Some(inference) = InferenceSpan::new(
                &*export.decode_span(span_index)?,
                export.decode_resource(span_index, &mut resources)?,
            ) {
                inference.write_event(position, sender, events);
            }
            on_event(events)?;
        }
        let context = sender.event_context(Timestamp::now().as_millisecond());
        let mut voids: Vec<(usize, usize)> = match absent_parents {
            AbsentParents::Defer => Vec::new(),
            AbsentParents::Void => wrappers.missing_ancestors().collect(),
        };
        voids.sort_unstable_by_key(|&(_, inference_index)| inference_index);
        for (child_index, inference_index) in voids {
            let (child, span) =
                (export.decode_span(span_indexes[child_index])?, export.decode_span(span_indexes[inference_index])?);
            let inference =
                InferenceSpan::new(&span, export.decode_resource(span_indexes[inference_index], &mut resources)?);
            let void_event = inference
                .map(|inference| inference.build_void_event(&child.parent_span_id, sender))
                .unwrap_or_default();
            // A void event is invalid only if the inference span's event is too, and that one is reported.
            if parse_event(&void_event, &context).is_ok() {
                events.push(position, &void_event, None);
                on_event(events)?;
            }
        }
        summaries.retain(has_ids);
        if events.span_summaries.is_empty() {
            events.span_summaries = summaries;
        } else {
            events.span_summaries.append(&mut summaries);
        }
        Ok(())
    }
}

fn has_ids(summary: &SpanSummary) -> bool {
    summary.trace != 0 && summary.id != 0
}
