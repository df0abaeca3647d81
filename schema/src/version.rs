//! The bit layout of a row's `version`. Of the rows with the same key, the table keeps the highest version.
//!
//! From the high bits: the rank (64 bits), the inverted insert time (44), which ClickHouse adds, the tombstone (1) and
//! the pricing generation (19).

use meterbook_pricing::{Quantities, UsageLine, UsageSource};

/// Set on a row that deduplication has marked as superseded.
pub const TOMBSTONE_BIT: u32 = 1 << 19;
/// The SQL expression for a row's insert time, in Unix milliseconds by ClickHouse's clock.
pub const STORED_AT_MS: &str = "toInt64(0xFFFFFFFFFFF - bitShiftRight(toUInt64(version), 20))";
const MAX_GENERATION: u128 = TOMBSTONE_BIT as u128 - 1;
pub const REVISION_SHIFT: u32 = 64 + 48;
const USAGE_SOURCE_SHIFT: u32 = 64 + 44;
const OUTPUT_TOKENS_SHIFT: u32 = 64;

/// Returns a new event's version, with only the rank set. The events of one request rank by `revision`, then by
/// `usage_source`, then by the output tokens of all `lines`.
pub(crate) fn compute_initial_version(revision: u16, usage_source: UsageSource, lines: &[UsageLine<'_>]) -> u128 {
    let output_tokens: u64 = lines.iter().map(|line| u64::from(line.quantities.tokens.output)).sum();
    // All-zero usage carries no information, so it ranks just above a failure and below any count or estimate.
    let is_all_zero = output_tokens == 0 && lines.iter().all(|line| line.quantities == Quantities::default());
    let (usage_source, output_tokens) = match usage_source {
        UsageSource::Reported | UsageSource::Estimated if is_all_zero => (UsageSource::Failed, 1),
        _ => (usage_source, output_tokens),
    };
    u128::from(revision) << REVISION_SHIFT
        | (usage_source as u128) << USAGE_SOURCE_SHIFT
        | u128::from(output_tokens) << OUTPUT_TOKENS_SHIFT
}

/// Returns `version` with the next pricing generation, or `None` if that would overflow into the tombstone bit.
pub(crate) fn increment_generation(version: u128) -> Option<u128> {
    (version & MAX_GENERATION != MAX_GENERATION).then(|| version + 1)
}

#[cfg(test)]
mod tests {
    use UsageSource::{Estimated, Failed, Reported, Void};

    use super::*;

    fn create_line(input_tokens: u32, output_tokens: u32) -> UsageLine<'static> {
        let mut line = UsageLine::default();
        (line.quantities.tokens.input, line.quantities.tokens.output) = (input_tokens, output_tokens);
        line
    }

    #[test]
    fn initial_version_ranks_by_revision_then_usage_source_then_output_tokens() {
        let ascending_events = [
            (0, Failed, vec![create_line(0, 0)]),
            (0, Reported, vec![create_line(0, 0)]),
            (0, Estimated, vec![create_line(1, 0)]),
            (0, Estimated, vec![create_line(1, u32::MAX); 255]),
            (0, Reported, vec![create_line(1, 0)]),
            (0, Reported, vec![create_line(1, 5)]),
            (0, Reported, vec![create_line(1, 3), create_line(1, 3)]),
            (0, Void, vec![create_line(0, 0)]),
            (1, Failed, vec![create_line(0, 0)]),
        ];
        let versions =
            ascending_events.map(|(revision, source, lines)| compute_initial_version(revision, source, &lines));
        assert!(versions.is_sorted_by(|lower, higher| lower < higher), "{versions:x?}");
        assert!(versions.iter().all(|&version| version as u64 == 0));
    }

    #[test]
    fn increment_generation_never_changes_the_tombstone_bit() {
        let tombstone = u128::from(TOMBSTONE_BIT);
        for (version, expected) in [
            (0, Some(1)),
            (MAX_GENERATION - 1, Some(MAX_GENERATION)),
            (MAX_GENERATION, None),
            (tombstone, Some(tombstone + 1)),
            (tombstone | MAX_GENERATION, None),
        ] {
            assert_eq!(increment_generation(version), expected, "{version:x}");
        }
    }
}
