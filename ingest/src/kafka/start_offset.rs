//! Checks a resume offset against the offsets that a partition retains, and reports any loss.

use super::partition_metrics::record_lost_offsets;

/// Returns `resume_offset` if it is within `oldest..=end`, and otherwise `oldest`.
pub(super) fn choose_start_offset(
    topic: &str,
    partition: i32,
    resume_offset: Option<i64>,
    oldest: i64,
    end: i64,
) -> i64 {
    match check_offset(resume_offset, oldest, end) {
        OffsetCheck::Valid(offset) => return offset,
        OffsetCheck::Expired { lost_count } => {
            tracing::error!(
                "EVENTS LOST: Kafka deleted {lost_count} offsets of {topic} partition {partition} ({} to {}) before \
                 they were read. Send them again from their source, and raise the topic's retention",
                oldest - lost_count,
                oldest - 1,
            );
            record_lost_offsets(topic, partition, lost_count.unsigned_abs());
        }
        OffsetCheck::PastEnd => tracing::error!(
            "the group's offset is past the end of {topic} partition {partition}, so the topic was re-created or \
             truncated. It is read again from its oldest message"
        ),
    }
    oldest
}

#[derive(Debug, PartialEq)]
enum OffsetCheck {
    Valid(i64),
    /// Retention deleted `lost_count` offsets before the group read them.
    Expired {
        lost_count: i64,
    },
    /// The topic was re-created or truncated, so the offset does not refer to its current messages.
    PastEnd,
}

fn check_offset(resume_offset: Option<i64>, oldest: i64, end: i64) -> OffsetCheck {
    match resume_offset {
        None => OffsetCheck::Valid(oldest),
        Some(offset) if offset < oldest => OffsetCheck::Expired { lost_count: oldest - offset },
        Some(offset) if offset > end => OffsetCheck::PastEnd,
        Some(offset) => OffsetCheck::Valid(offset),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn check_offset_accepts_only_offsets_in_the_retained_range() {
        for (resume_offset, expected) in [
            (None, OffsetCheck::Valid(10)),
            (Some(3), OffsetCheck::Expired { lost_count: 7 }),
            (Some(10), OffsetCheck::Valid(10)),
            (Some(20), OffsetCheck::Valid(20)),
            (Some(21), OffsetCheck::PastEnd),
        ] {
            assert_eq!(check_offset(resume_offset, 10, 20), expected);
        }
    }
}
