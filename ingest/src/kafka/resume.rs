//! Chooses the offset to resume a partition from. An offset is valid only for the store that holds the messages before
//! it and for the topic id that it was read from, so both are recorded with it.

use crate::offset_checkpoints::OffsetCheckpoint;

const METADATA_PREFIX: &str = "meterbook store ";
const TOPIC_SEPARATOR: &str = " topic ";

/// The store and the topic that offsets belong to. `topic_id` is empty if the brokers report none.
#[derive(Clone, Copy)]
pub(super) struct OffsetScope<'a> {
    pub(super) store_id: &'a str,
    pub(super) topic_id: &'a str,
}

#[derive(Debug, PartialEq)]
pub(super) enum ResumePoint {
    Offset(i64),
    /// The group has no offset for this topic.
    Uncommitted,
    /// The group's offset was committed for another store.
    OtherStore,
    /// The store's checkpoint has another topic id.
    TopicRecreated,
}

impl OffsetScope<'_> {
    pub(super) fn format_commit_metadata(self) -> String {
        format!("{METADATA_PREFIX}{}{TOPIC_SEPARATOR}{}", self.store_id, self.topic_id)
    }

    /// `committed` is the group's offset and its metadata.
    pub(super) fn choose_resume_point(
        self,
        committed: Option<(i64, &str)>,
        checkpoint: Option<&OffsetCheckpoint>,
    ) -> ResumePoint {
        match (committed.map(|(offset, metadata)| (offset, parse_commit_metadata(metadata))), checkpoint) {
            // An operator set it.
            (Some((offset, None)), _) => ResumePoint::Offset(offset),
            (_, Some(checkpoint)) if !self.accepts_topic_id(&checkpoint.topic_id) => ResumePoint::TopicRecreated,
            (None, _) => ResumePoint::Uncommitted,
            (Some((offset, Some(scope))), Some(checkpoint)) if scope.store_id == self.store_id => {
                if self.accepts_topic_id(scope.topic_id) {
                    ResumePoint::Offset(offset.min(checkpoint.next_offset))
                } else {
                    ResumePoint::Uncommitted
                }
            }
            (Some(_), _) => ResumePoint::OtherStore,
        }
    }

    /// An offset recorded without a topic id is accepted: Kafka deletes a group's offsets together with their topic.
    fn accepts_topic_id(self, recorded_id: &str) -> bool {
        recorded_id.is_empty() || recorded_id == self.topic_id
    }
}

/// `None` if no worker wrote `metadata`.
fn parse_commit_metadata(metadata: &str) -> Option<OffsetScope<'_>> {
    let ids = metadata.strip_prefix(METADATA_PREFIX)?;
    let (store_id, topic_id) = ids.split_once(TOPIC_SEPARATOR).unwrap_or((ids, ""));
    Some(OffsetScope { store_id, topic_id })
}

#[cfg(test)]
mod tests {
    use super::ResumePoint::{Offset, OtherStore, TopicRecreated, Uncommitted};
    use super::*;

    #[test]
    fn resume_point_uses_only_offsets_of_the_same_store_and_topic_id() {
        let scope = OffsetScope { store_id: "s", topic_id: "new" };
        let current = scope.format_commit_metadata();
        // The metadata of the group's offset 9, the checkpoint's topic id and offset, and the expected result.
        for (metadata, checkpoint, expected) in [
            (Some(&*current), Some(("new", 5)), Offset(5)),
            (Some(&current), Some(("new", 20)), Offset(9)),
            (Some(&current), Some(("old", 5)), TopicRecreated),
            (Some(&current), None, OtherStore),
            (Some("meterbook store s topic old"), Some(("old", 9)), TopicRecreated),
            (Some("meterbook store s topic old"), Some(("new", 9)), Uncommitted),
            (Some("meterbook store other topic new"), Some(("new", 9)), OtherStore),
            (Some("meterbook store s"), Some(("", 5)), Offset(5)),
            (Some("meterbook store s topic "), Some(("", i64::MAX)), Offset(9)),
            (Some(""), Some(("old", 5)), Offset(9)),
            (None, Some(("old", 5)), TopicRecreated),
            (None, Some(("", 5)), Uncommitted),
            (None, None, Uncommitted),
        ] {
            let checkpoint =
                checkpoint.map(|(id, next_offset)| OffsetCheckpoint { partition: 0, topic_id: id.into(), next_offset });
            let actual = scope.choose_resume_point(metadata.map(|metadata| (9, metadata)), checkpoint.as_ref());
            assert_eq!(actual, expected, "{metadata:?}, {checkpoint:?}");
        }
    }
}
