//! Reads and writes a group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::UnstableOffsetCommit;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::wire::{Offsets, Partition, by_topic, group_id, text};
use crate::client::{Cluster, Result, check};

/// The first that tells of open transactions. Later versions ask about many groups at once.
const SINGLE_GROUP_OFFSET_FETCH: i16 = 7;
/// Later versions are for members of the consumer protocol.
const CLASSIC_OFFSET_COMMIT: i16 = 8;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

pub type Commits = BTreeMap<Partition, Commit>;

pub fn offsets(cluster: &mut Cluster, group: &str) -> Result<Offsets> {
    Ok(read(cluster, group)?.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
}

/// Everything that `group` has committed.
pub fn read(cluster: &mut Cluster, group: &str) -> Result<Commits> {
    Ok(fetch(cluster, group, false)?.0)
}

/// As `read`, and the partitions for which an open transaction holds a later offset.
pub fn read_with_pending(cluster: &mut Cluster, group: &str) -> Result<(Commits, Vec<Partition>)> {
    let (stable, pending) = fetch(cluster, group, true)?;
    Ok((if pending.is_empty() { stable } else { read(cluster, group)? }, pending))
}

fn fetch(cluster: &mut Cluster, group: &str, only_stable: bool) -> Result<(Commits, Vec<Partition>)> {
    let mut request = OffsetFetchRequest::default().with_group_id(group_id(group)).with_topics(None);
    let action = || format!("cannot read the offsets of group {group:?}");
    cluster.retry(|cluster| {
        let coordinator = cluster.coordinator(group)?;
        let version = coordinator.version_up_to::<OffsetFetchRequest>(SINGLE_GROUP_OFFSET_FETCH)?;
        request.require_stable = only_stable && version == SINGLE_GROUP_OFFSET_FETCH;
        let response = coordinator.call_version(&request, version)?;
        check(response.error_code, action)?;
        let (mut commits, mut pending) = (Commits::new(), Vec::new());
        for topic in response.topics {
            for answer in topic.partitions {
                let partition = Partition::new(&topic.name, answer.partition_index);
                if answer.error_code == UnstableOffsetCommit.code() {
                    pending.push(partition);
                    continue;
                }
                check(answer.error_code, action)?;
                if answer.committed_offset >= 0 {
                    let metadata = answer.metadata.unwrap_or_default().to_string();
                    let commit = Commit { offset: answer.committed_offset, metadata };
                    commits.insert(partition, commit);
                }
            }
        }
        Ok((commits, pending))
    })
}

/// Commits as a member, given its id and generation, or else from outside a group that has no members.
pub fn write_offsets(cluster: &mut Cluster, group: &str, member: Option<(&str, i32)>, offsets: &Offsets) -> Result<()> {
    let plain = |(partition, &offset): (&Partition, _)| (partition.clone(), Commit { offset, metadata: String::new() });
    write(cluster, group, member, &offsets.iter().map(plain).collect())
}

/// As `write_offsets`, with metadata.
pub fn write(cluster: &mut Cluster, group: &str, member: Option<(&str, i32)>, commits: &Commits) -> Result<()> {
    let (member_id, generation) = member.unwrap_or(("", -1));
    let entry = |partition: &Partition| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(partition.index)
            .with_committed_offset(commits[partition].offset)
            .with_committed_metadata(Some(text(&commits[partition].metadata)))
    };
    let topics = by_topic(commits.keys(), entry)
        .map(|(name, entries)| OffsetCommitRequestTopic::default().with_name(name).with_partitions(entries));
    let request = OffsetCommitRequest::default()
        .with_group_id(group_id(group))
        .with_member_id(text(member_id))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(topics.collect());
    cluster.retry(|cluster| {
        let response = cluster.coordinator(group)?.call_up_to(&request, CLASSIC_OFFSET_COMMIT)?;
        let mut answers = response.topics.iter().flat_map(|topic| &topic.partitions);
        answers
            .try_for_each(|answer| check(answer.error_code, || format!("cannot commit the offsets of group {group:?}")))
    })
}
