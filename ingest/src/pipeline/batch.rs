//! Parses and prices events, and buffers their rows for one insert. An invalid event becomes a reject, and never fails
//! the batch.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use meterbook_pricing::{Catalog, Pricer, RateCard, Rejection, RejectionCode, UsageSource, parse_event, redact_event};
use meterbook_query::SpanSummary;
use meterbook_schema::{Block, EncodedBlock, RejectRow, StoredRow, Versioning, format_instant};

use super::origin::{Origin, Sender};
use crate::adapters::Record;

const FULL_REJECT_BYTES: usize = 32 << 20;
const FULL_SPAN_SUMMARY_COUNT: usize = 500_000;

/// Event counts by outcome. `estimated` and `unpriced` are subsets of `accepted`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EventCounts {
    pub accepted: u64,
    pub rejected: u64,
    pub estimated: u64,
    pub unpriced: u64,
}

impl std::ops::AddAssign for EventCounts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.rejected += other.rejected;
        self.estimated += other.estimated;
        self.unpriced += other.unpriced;
    }
}

/// Priced rows and the rate cards that they refer to.
#[derive(Default)]
pub struct PricedRows {
    pub block: Block,
    rate_cards: HashMap<u64, Arc<RateCard>>,
}

impl PricedRows {
    pub fn push(&mut self, row: &StoredRow<'_>, card: Option<&Arc<RateCard>>) {
        if let Some(card) = card {
            self.rate_cards.entry(card.id()).or_insert_with(|| Arc::clone(card));
        }
        self.block.push(row);
    }

    pub fn encode(self, versioning: Versioning) -> EncodedBatch {
        EncodedBatch {
            block: self.block.encode(versioning),
            rate_cards: self.rate_cards.into_values().collect(),
            rejects: Vec::new(),
            span_summaries: Vec::new(),
            counts: EventCounts::default(),
        }
    }
}

/// The rows, rejects and span summaries of one write.
pub struct Batch {
    pricer: Pricer,
    now_ms: i64,
    retention_watermark_ms: i64,
    rows: PricedRows,
    rejects: Vec<RejectRow>,
    reject_bytes: usize,
    span_summaries: Vec<SpanSummary>,
    counts: EventCounts,
}

impl Batch {
    /// Events dated before `retention_watermark_ms` are rejected.
    pub fn new(catalog: Arc<Catalog>, retention_watermark_ms: i64) -> Self {
        Self {
            pricer: Pricer::new(catalog),
            now_ms: 0,
            retention_watermark_ms,
            rows: PricedRows::default(),
            rejects: Vec::new(),
            reject_bytes: 0,
            span_summaries: Vec::new(),
            counts: EventCounts::default(),
        }
    }

    /// Parses and prices an event. A rejection is recorded in the batch as well as returned.
    pub fn push_event(&mut self, json: &[u8], origin: Origin<'_>, sender: &Sender) -> Result<(), Rejection> {
        // The clock is read at the first event, which can arrive long after the batch is created.
        if self.now_ms == 0 {
            self.now_ms = Timestamp::now().as_millisecond();
        }
        let request = match parse_event(json, &sender.event_context(self.now_ms)) {
            Ok(request) if request.timestamp_ms >= self.retention_watermark_ms => request,
            outcome => {
                let rejection = outcome.err().unwrap_or_else(|| self.build_pruned_rejection());
                self.add_reject(json, origin, sender, rejection.clone());
                return Err(rejection);
            }
        };
        let mut is_unpriced = false;
        for (line_number, line) in (0..=u8::MAX).zip(&request.lines) {
            let mut row = StoredRow::new(&request, line_number, line);
            let card = self.pricer.find_rate_card(&row.pricing_terms());
            card.iter().for_each(|card| row.apply_rate_card(card));
            is_unpriced |= row.is_unpriced();
            self.rows.push(&row, card);
        }
        self.counts.accepted += 1;
        self.counts.estimated += u64::from(request.usage_source == UsageSource::Estimated);
        self.counts.unpriced += u64::from(is_unpriced);
        Ok(())
    }

    #[cold]
    fn build_pruned_rejection(&self) -> Rejection {
        let message = format!(
            "`timestamp` is before {}, and the requests before that instant have been pruned",
            format_instant(self.retention_watermark_ms)
        );
        Rejection::new(RejectionCode::TimestampPruned, message)
    }

    /// Like [`Self::push_event`], for a record that its source may already have rejected.
    pub(crate) fn push_record(
        &mut self,
        record: Record<'_>,
        origin: Origin<'_>,
        sender: &Sender,
    ) -> Result<(), Rejection> {
        let Some(rejection) = record.rejection else { return self.push_event(record.json, origin, sender) };
        self.add_reject(record.json, origin, sender, rejection.clone());
        Err(rejection.clone())
    }

    /// The spans' events must be in this batch, or in one that is written before it.
    pub(crate) fn add_span_summaries(&mut self, span_summaries: &[SpanSummary]) {
        self.span_summaries.extend_from_slice(span_summaries);
    }

    /// Adds a reject row. Only the event fields of `input` are stored.
    fn add_reject(&mut self, input: &[u8], origin: Origin<'_>, sender: &Sender, rejection: Rejection) {
        let row = RejectRow {
            origin: origin.to_string(),
            hash: xxhash_rust::xxh3::xxh3_64(input),
            resolved: 0,
            code: rejection.code.as_str().into(),
            message: rejection.message,
            length: input.len() as u64,
            event: redact_event(input).unwrap_or_default(),
            sender_account: sender.account.clone().unwrap_or_default(),
            sender_is_fixed: sender.account_is_fixed.into(),
        };
        let strings = [&row.origin, &row.code, &row.message, &row.event, &row.sender_account];
        self.reject_bytes += size_of::<RejectRow>() + strings.into_iter().map(String::capacity).sum::<usize>();
        self.rejects.push(row);
        self.counts.rejected += 1;
    }

    /// Removes the last reject. A replay calls this because that reject is already stored.
    pub(crate) fn discard_last_reject(&mut self) {
        self.rejects.pop();
        self.counts.rejected -= 1;
    }

    /// Marks a stored reject as resolved when the batch is written, after its rows.
    pub(crate) fn resolve_reject(&mut self, reject: RejectRow) {
        self.reject_bytes += size_of::<RejectRow>() + reject.event.len();
        self.rejects.push(RejectRow { resolved: 1, ..reject });
    }

    pub(crate) fn catalog(&self) -> &Arc<Catalog> {
        self.pricer.catalog()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.block.is_empty() && self.rejects.is_empty() && self.span_summaries.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.rows.block.row_count() >= Block::FULL_ROWS
            || self.size_bytes() >= Block::FULL_BYTES
            || self.reject_bytes >= FULL_REJECT_BYTES
            || self.span_summaries.len() >= FULL_SPAN_SUMMARY_COUNT
    }

    /// The decoded size of the rows, rejects and span summaries.
    #[inline]
    pub(crate) fn size_bytes(&self) -> usize {
        self.rows.block.size_bytes() + self.reject_bytes + size_of_val(&self.span_summaries[..])
    }

    pub fn event_counts(&self) -> EventCounts {
        self.counts
    }

    /// Sorts and encodes the rows. This is CPU-bound, so call it on a thread that may block.
    pub fn encode(self) -> EncodedBatch {
        EncodedBatch {
            rejects: self.rejects,
            span_summaries: self.span_summaries,
            counts: self.counts,
            ..self.rows.encode(Versioning::ServerAssigned)
        }
    }
}

/// A batch in its wire format. Every retry sends the same bytes.
pub struct EncodedBatch {
    pub(super) block: EncodedBlock,
    pub(super) rate_cards: Vec<Arc<RateCard>>,
    pub(super) rejects: Vec<RejectRow>,
    pub(super) span_summaries: Vec<SpanSummary>,
    counts: EventCounts,
}

impl EncodedBatch {
    pub fn event_counts(&self) -> EventCounts {
        self.counts
    }

    pub(super) fn record_metrics(&self) {
        metrics::counter!("meterbook_events_accepted_total").increment(self.counts.accepted);
        metrics::counter!("meterbook_events_estimated_total").increment(self.counts.estimated);
        metrics::counter!("meterbook_events_unpriced_total").increment(self.counts.unpriced);
        for reject in self.rejects.iter().filter(|reject| reject.resolved == 0) {
            metrics::counter!("meterbook_events_rejected_total", "code" => reject.code.clone()).increment(1);
        }
        metrics::gauge!("meterbook_last_write_timestamp_seconds").set(Timestamp::now().as_second() as f64);
    }
}
