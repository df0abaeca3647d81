//! The state of the partitions that are assigned to this worker, from one rebalance to the next.

use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Default)]
pub(super) struct Assignment {
    /// Incremented at each rebalance. The offsets of a batch that was read in an earlier generation must not be stored.
    pub(super) generation: u64,
    pub(super) membership: MembershipState,
    pub(super) partitions: BTreeMap<i32, PartitionState>,
}

/// The worker's state in its consumer group.
#[derive(Clone, Copy, Default)]
pub(super) enum MembershipState {
    #[default]
    Joining,
    Member,
    Revoked(Instant),
}

/// How much of one partition is stored, as an offset and as a time.
#[derive(Debug, PartialEq)]
pub(super) struct PartitionState {
    /// Every message before this offset is in the store.
    durable_offset: i64,
    end_offset: i64,
    /// Every message that was produced before this time is in the store. Zero while that is unknown.
    consumed_until_ms: i64,
    /// An end offset that has not been reached yet, and the time in milliseconds at which it was requested.
    target: Option<(i64, i64)>,
}

impl PartitionState {
    pub(super) fn new(durable_offset: i64, end_offset: i64, now_ms: i64) -> PartitionState {
        let mut partition = PartitionState { durable_offset, end_offset, consumed_until_ms: 0, target: None };
        partition.update_end_offset(end_offset, now_ms);
        partition
    }

    pub(super) fn durable_offset(&self) -> i64 {
        self.durable_offset
    }

    pub(super) fn lag(&self) -> u64 {
        u64::try_from(self.end_offset - self.durable_offset).unwrap_or(0)
    }

    pub(super) fn consumed_until_ms(&self) -> i64 {
        self.consumed_until_ms
    }

    /// `requested_at_ms` must be read before the request is sent to the broker.
    pub(super) fn update_end_offset(&mut self, end_offset: i64, requested_at_ms: i64) {
        self.end_offset = end_offset;
        // Under steady traffic the latest end offset is never reached, but an earlier one is.
        if self.target.is_none() || end_offset <= self.durable_offset {
            self.target = Some((end_offset, requested_at_ms));
        }
        self.complete_target_if_reached();
    }

    /// `produced_ms` is the last stored message's timestamp. Returns whether the offset moved.
    pub(super) fn advance_durable_offset(&mut self, next_offset: i64, produced_ms: Option<i64>) -> bool {
        if next_offset <= self.durable_offset {
            return false;
        }
        self.durable_offset = next_offset;
        // A producer's timestamp is used only within a backlog, and only if it is earlier than the target's time.
        if let (Some(produced_ms), Some((_, target_ms))) = (produced_ms, self.target)
            && produced_ms < target_ms
        {
            self.consumed_until_ms = self.consumed_until_ms.max(produced_ms);
        }
        self.complete_target_if_reached();
        true
    }

    fn complete_target_if_reached(&mut self) {
        if let Some((_, target_ms)) = self.target.take_if(|(end_offset, _)| *end_offset <= self.durable_offset) {
            self.consumed_until_ms = self.consumed_until_ms.max(target_ms);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consumed_until_advances_to_the_fetch_time_of_a_reached_end_offset() {
        let mut partition = PartitionState::new(0, 100, 5_000);
        let get_state = |partition: &PartitionState| (partition.lag(), partition.consumed_until_ms());
        assert_eq!(get_state(&partition), (100, 0));
        partition.advance_durable_offset(40, Some(1_000));
        assert_eq!(get_state(&partition), (60, 1_000));
        partition.advance_durable_offset(50, Some(99_000));
        partition.update_end_offset(150, 6_000);
        assert_eq!(get_state(&partition), (100, 1_000), "a producer timestamp after the target's time is ignored");
        partition.advance_durable_offset(120, None);
        assert_eq!(get_state(&partition), (30, 5_000));
        partition.advance_durable_offset(150, None);
        partition.update_end_offset(150, 7_000);
        assert_eq!(get_state(&partition), (0, 7_000));
    }
}
