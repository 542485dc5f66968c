//! Asks where partitions start and end, and reads and writes a group's committed offsets.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::UnstableOffsetCommit;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::{ListOffsetsRequest, OffsetCommitRequest, OffsetFetchRequest};

use super::position::Position;
use super::wire::{Offsets, Partition, by_leader, by_topic, group_id, text};
use crate::client::{Cluster, Result, check};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;
/// The first that tells of open transactions. Later versions ask about many groups at once.
const SINGLE_GROUP_OFFSET_FETCH: i16 = 7;
/// Later versions are for members of the consumer protocol.
const CLASSIC_OFFSET_COMMIT: i16 = 8;

/// With the numbers that the protocol uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: i64,
    pub metadata: String,
}

pub type Commits = BTreeMap<Partition, Commit>;

pub fn starts(cluster: &mut Cluster, partitions: &[Partition]) -> Result<Offsets> {
    list(cluster, partitions, EARLIEST, Isolation::Uncommitted)
}

pub fn ends(cluster: &mut Cluster, partitions: &[Partition], isolation: Isolation) -> Result<Offsets> {
    list(cluster, partitions, LATEST, isolation)
}

/// The offset that `position` means in each partition, kept between its start and its end.
pub fn locate(
    cluster: &mut Cluster,
    partitions: &[Partition],
    position: Position,
    isolation: Isolation,
) -> Result<Offsets> {
    let starts = starts(cluster, partitions)?;
    let mut offsets = ends(cluster, partitions, isolation)?;
    let by_time = match position {
        Position::Time(millis) => list(cluster, partitions, millis, isolation)?,
        _ => Offsets::new(),
    };
    for (partition, offset) in &mut offsets {
        let (start, end) = (starts.get(partition).copied().unwrap_or(0), *offset);
        let wanted = match position {
            Position::Start => start,
            Position::End => end,
            Position::Offset(offset) => offset,
            Position::BeforeEnd(back) => end.saturating_sub(back),
            Position::Time(_) => by_time.get(partition).copied().filter(|&found| found >= 0).unwrap_or(end),
        };
        *offset = wanted.min(end).max(start);
    }
    Ok(offsets)
}

fn list(cluster: &mut Cluster, partitions: &[Partition], timestamp: i64, isolation: Isolation) -> Result<Offsets> {
    let entry = |partition: &Partition| {
        ListOffsetsPartition::default().with_partition_index(partition.index).with_timestamp(timestamp)
    };
    cluster.retry(|cluster| {
        let mut offsets = Offsets::new();
        for (leader, led) in by_leader(cluster, partitions)? {
            let topics = by_topic(led, entry)
                .map(|(name, entries)| ListOffsetsTopic::default().with_name(name).with_partitions(entries));
            let request = ListOffsetsRequest::default()
                .with_replica_id((-1).into())
                .with_isolation_level(isolation as i8)
                .with_topics(topics.collect());
            for topic in cluster.node(leader)?.call(&request)?.topics {
                for answer in topic.partitions {
                    let partition = Partition::new(&topic.name, answer.partition_index);
                    check(answer.error_code, || format!("cannot read the offsets of {partition}"))?;
                    offsets.insert(partition, answer.offset);
                }
            }
        }
        Ok(offsets)
    })
}

pub fn committed(cluster: &mut Cluster, group: &str) -> Result<Offsets> {
    Ok(commits(cluster, group)?.into_iter().map(|(partition, commit)| (partition, commit.offset)).collect())
}

/// Everything that `group` has committed.
pub fn commits(cluster: &mut Cluster, group: &str) -> Result<Commits> {
    Ok(fetch(cluster, group, false)?.0)
}

/// As `commits`, and the partitions for which an open transaction holds a later offset.
pub fn commits_and_pending(cluster: &mut Cluster, group: &str) -> Result<(Commits, Vec<Partition>)> {
    let (stable, pending) = fetch(cluster, group, true)?;
    Ok((if pending.is_empty() { stable } else { commits(cluster, group)? }, pending))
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
pub fn commit(cluster: &mut Cluster, group: &str, member: Option<(&str, i32)>, offsets: &Offsets) -> Result<()> {
    let plain = |(partition, &offset): (&Partition, _)| (partition.clone(), Commit { offset, metadata: String::new() });
    commit_all(cluster, group, member, &offsets.iter().map(plain).collect())
}

/// As `commit`, with metadata.
pub fn commit_all(cluster: &mut Cluster, group: &str, member: Option<(&str, i32)>, commits: &Commits) -> Result<()> {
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
