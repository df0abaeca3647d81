//! A closed month and the arithmetic on its time range. No I/O.

use std::ops::Range;

use clickhouse::Row;
use jiff::tz::TimeZone;
use meterbook_query::Period;
use meterbook_schema::DAY_MS;
use meterbook_storage::{ServiceError, format_integer_array};
use serde::{Deserialize, Serialize};

const FIRST_MONTH: &str = "2020-01";
const LAST_MONTH: &str = "2099-12";
/// Larger than any difference between time zones, and smaller than any month.
const MAX_BOUNDARY_SHIFT_MS: i64 = 3 * DAY_MS;

/// A row of the `closings` table: a closed month, or an attempt to close one until it is inserted.
#[derive(Clone, Debug, Row, Serialize, Deserialize)]
pub(super) struct Closing {
    /// The sequence number of the closing in the high 32 bits, and a random attempt id in the low 32 bits.
    pub id: u64,
    pub month: String,
    pub from_ms: i64,
    pub to_ms: i64,
    pub tz: String,
    /// The messages of the blockers that `force` overrode.
    pub overridden: Vec<String>,
    /// The end of the pruned time range at the time of the closing.
    pub pruned_before_ms: i64,
}

/// Parses `YYYY-MM` into that month's period in `tz`.
pub(super) fn parse_month(text: &str, tz: &TimeZone) -> Result<Period, ServiceError> {
    let period = Period::from_month(text, tz.clone()).filter(|_| (FIRST_MONTH..=LAST_MONTH).contains(&text));
    period.ok_or_else(|| ServiceError::invalid_value("month", text, "a month from 2020 on, such as 2026-10"))
}

impl Closing {
    /// The start of the earliest month in `closed`.
    pub(super) fn find_earliest_start_ms(closed: &[Self]) -> Option<i64> {
        closed.iter().map(|closing| closing.from_ms).min()
    }

    /// The start of the earliest month that this closing bills or adjusts.
    pub(super) fn find_billing_start_ms(&self, closed: &[Closing]) -> i64 {
        Self::find_earliest_start_ms(closed).map_or(self.from_ms, |start_ms| start_ms.min(self.from_ms))
    }

    /// A new attempt at the closing that follows `closed`. Its boundaries are aligned with the adjacent closed months,
    /// even if those were closed in another time zone.
    pub(super) fn new_attempt(month: &str, period: &Period, closed: &[Self], pruned_before_ms: i64) -> Self {
        let align_boundary = |boundary_ms: i64, get_boundary: fn(&Self) -> i64| {
            closed
                .iter()
                .map(get_boundary)
                .find(|other| (other - boundary_ms).abs() < MAX_BOUNDARY_SHIFT_MS)
                .unwrap_or(boundary_ms)
        };
        Self {
            id: (closed.len() as u64 + 1) << 32 | u64::from(rand::random::<u32>()),
            month: month.to_owned(),
            from_ms: align_boundary(period.range_ms().start, |other| other.to_ms),
            to_ms: align_boundary(period.range_ms().end, |other| other.from_ms),
            tz: period.tz_name().to_owned(),
            overridden: Vec::new(),
            pruned_before_ms,
        }
    }

    pub(super) fn range_ms(&self) -> Range<i64> {
        self.from_ms..self.to_ms
    }

    /// The time that this closing bills or adjusts: its month and the earlier closed months, merged where adjacent,
    /// without the pruned days.
    pub(super) fn list_billing_ranges(&self, closed: &[Self]) -> Vec<Range<i64>> {
        let mut months: Vec<&Self> = closed.iter().filter(|other| other.from_ms < self.from_ms).chain([self]).collect();
        months.sort_by_key(|month| month.from_ms);
        let groups = months.chunk_by(|earlier, later| earlier.to_ms == later.from_ms);
        let ranges =
            groups.filter_map(|group| Some(group.first()?.from_ms.max(self.pruned_before_ms)..group.last()?.to_ms));
        ranges.map(|range| range.start.min(range.end)..range.end).collect()
    }

    /// The SQL condition that selects the rows of `closings`.
    pub(super) fn build_id_condition(closings: &[Self]) -> String {
        format!("closing IN {}", format_integer_array(closings.iter().map(|closing| closing.id).chain([0])))
    }

    /// The parts of `range_ms` that none of `closings` covers.
    pub(super) fn list_gaps(closings: &[Self], range_ms: Range<i64>) -> Vec<Range<i64>> {
        let mut covered: Vec<Range<i64>> = closings.iter().map(Self::range_ms).collect();
        covered.sort_by_key(|range| range.start);
        let starts = [range_ms.start].into_iter().chain(covered.iter().map(|range| range.end));
        let ends = covered.iter().map(|range| range.start).chain([range_ms.end]);
        let gaps = starts.zip(ends).map(|(start, end)| start.max(range_ms.start)..end.min(range_ms.end));
        gaps.filter(|gap| !gap.is_empty()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Bounds = (i64, i64);

    fn create_closing((from_ms, to_ms): Bounds) -> Closing {
        let (month, tz) = (String::new(), "UTC".into());
        Closing { id: 1, month, from_ms, to_ms, tz, overridden: Vec::new(), pruned_before_ms: 0 }
    }

    fn to_bounds(ranges: Vec<Range<i64>>) -> Vec<Bounds> {
        ranges.into_iter().map(|range| (range.start, range.end)).collect()
    }

    #[test]
    fn list_gaps_returns_the_uncovered_parts_of_the_range() {
        let closings = [(40, 50), (10, 20), (20, 30)].map(create_closing);
        for (range_ms, expected) in [
            (0..60, vec![(0, 10), (30, 40), (50, 60)]),
            (15..45, vec![(30, 40)]),
            (10..30, vec![]),
            (55..60, vec![(55, 60)]),
        ] {
            assert_eq!(to_bounds(Closing::list_gaps(&closings, range_ms)), expected);
        }
    }

    #[test]
    fn list_billing_ranges_merges_earlier_months_and_omits_pruned_days() {
        let closed = [(50, 60), (10, 20), (30, 40)].map(create_closing);
        for (bounds, pruned_before_ms, expected) in [
            ((40, 50), 0, vec![(10, 20), (30, 50)]),
            ((20, 30), 0, vec![(10, 30)]),
            ((0, 10), 0, vec![(0, 10)]),
            ((40, 50), 35, vec![(20, 20), (35, 50)]),
        ] {
            let closing = Closing { pruned_before_ms, ..create_closing(bounds) };
            assert_eq!(to_bounds(closing.list_billing_ranges(&closed)), expected);
        }
    }

    #[test]
    fn new_attempt_aligns_with_adjacent_months_closed_in_another_zone() {
        let create_attempt = |month: &str, offset_hours: i8, closed: &[Closing]| {
            let period = parse_month(month, &TimeZone::fixed(jiff::tz::offset(offset_hours))).unwrap();
            Closing::new_attempt(month, &period, closed, 0)
        };
        let closed = [create_attempt("2026-09", 9, &[]), create_attempt("2026-11", -8, &[])];
        let october = create_attempt("2026-10", 0, &closed);
        assert_eq!(october.range_ms(), closed[0].to_ms..closed[1].from_ms);
        assert_eq!(october.id >> 32, 3);
        assert_eq!(create_attempt("2026-07", 0, &closed).range_ms(), create_attempt("2026-07", 0, &[]).range_ms());
    }
}
