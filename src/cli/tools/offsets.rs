//! Asks where partitions start and end, and which offset a position means.

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};

use super::position::Position;
use super::wire::{Offsets, Partition, by_leader, by_topic};
use crate::client::{Cluster, Result, check};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

/// With the numbers that the protocol uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    Uncommitted = 0,
    Committed = 1,
}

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
