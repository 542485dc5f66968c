//! Shows a plan, starts its moves, and waits for them.

use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, Instant};

use anyhow::bail;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, ElectLeadersRequest};
use serde::Serialize;

use super::survey::{Placement, Survey};
use crate::cli::tools::output::{self, count, list};
use crate::cli::tools::wire::{Partition, TIMEOUT_MS, by_topic};
use crate::client::{self, Cluster, Error, check};

const PARTITIONS_PER_REQUEST: usize = 1000;
const FIRST_VERSION_THAT_GUARDS_THE_FACTOR: i16 = 1;
const FIRST_POLL: Duration = Duration::from_millis(20);
const SLOWEST_POLL: Duration = Duration::from_secs(2);
/// Long enough for a broker to restart.
const PATIENCE_WITH_OBSTACLES: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct MoveOptions {
    /// Show the moves, and change nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Print the moves as JSON
    #[arg(long)]
    json: bool,
}

/// With equal lists, only the leader changes.
#[derive(Serialize)]
struct Move<'a> {
    #[serde(flatten)]
    partition: &'a Partition,
    from: Vec<i32>,
    to: &'a [i32],
}

impl Move<'_> {
    fn copies(&self) -> usize {
        self.to.iter().filter(|replica| !self.from.contains(replica)).count()
    }
}

impl MoveOptions {
    /// Returns when each partition has its target's replicas, and is led by the first if that is in sync.
    pub fn carry_out<'a>(
        &self,
        cluster: &mut Cluster,
        survey: &Survey,
        targets: impl Iterator<Item = (&'a Partition, &'a [i32])>,
    ) -> anyhow::Result<()> {
        let mut moves = Vec::new();
        for (partition, to) in targets {
            let now = &survey.partitions[partition];
            if now.replicas != to || now.is_moving() || now.leader.as_ref() != to.first() {
                let from = now.replicas.iter().copied().filter(|replica| !now.adding.contains(replica)).collect();
                moves.push(Move { partition, from, to });
            }
        }
        if let Some(Move { partition, .. }) = moves.iter().find(|one| survey.partitions[one.partition].leader.is_none())
        {
            bail!("{partition} has no leader to copy from: start a broker that has it");
        }
        match self.print(&moves) {
            // The moves are wanted even if nobody reads their list to its end.
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
            printed => printed?,
        }
        if self.dry_run || moves.is_empty() {
            return Ok(());
        }
        let new: Vec<_> = moves.iter().filter(|one| survey.partitions[one.partition].target() != one.to).collect();
        new.chunks(PARTITIONS_PER_REQUEST).try_for_each(|moves| start(cluster, moves))?;
        wait(cluster, &moves)?;
        moves.chunks(PARTITIONS_PER_REQUEST).try_for_each(|moves| elect_preferred(cluster, moves))?;
        output::note("Done.");
        Ok(())
    }

    fn print(&self, moves: &[Move]) -> io::Result<()> {
        let cells =
            |one: &Move| [one.partition.topic.clone(), one.partition.index.to_string(), list(&one.from), list(one.to)];
        if self.json {
            output::json(&moves)?;
        } else if !moves.is_empty() {
            output::table(["TOPIC", "PARTITION", "FROM", "TO"], moves.iter().map(cells))?;
        }
        let (partitions, copies) =
            (count(moves.len(), "partition"), count(moves.iter().map(Move::copies).sum(), "replica"));
        output::note(match (moves.is_empty(), self.dry_run) {
            (true, _) => "Nothing needs to move.".into(),
            (false, true) => format!("This would change {partitions} and copy {copies}."),
            (false, false) => format!("Changing {partitions} and copying {copies}. Ctrl-C ends only the waiting."),
        });
        Ok(())
    }
}

fn start(cluster: &mut Cluster, moves: &[&Move]) -> client::Result<()> {
    let targets: BTreeMap<_, _> = moves.iter().map(|one| (one.partition, one.to)).collect();
    let entry = |partition: &Partition| {
        let replicas = targets[partition].iter().map(|&replica| replica.into()).collect();
        ReassignablePartition::default().with_partition_index(partition.index).with_replicas(Some(replicas))
    };
    let topics = by_topic(targets.keys().copied(), entry)
        .map(|(name, entries)| ReassignableTopic::default().with_name(name).with_partitions(entries));
    let mut request =
        AlterPartitionReassignmentsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(topics.collect());
    cluster.retry(|cluster| {
        let broker = cluster.any()?;
        let version = broker.version::<AlterPartitionReassignmentsRequest>()?;
        request.allow_replication_factor_change = version < FIRST_VERSION_THAT_GUARDS_THE_FACTOR;
        let response = broker.call(&request)?;
        check(response.error_code, || "cannot start the moves".into())?;
        for topic in response.responses {
            for answer in topic.partitions {
                match ResponseError::try_from_code(answer.error_code) {
                    // A topic that has been deleted since needs no moving.
                    None | Some(ResponseError::UnknownTopicOrPartition) => {}
                    Some(error) => {
                        let partition = Partition::new(&topic.name, answer.partition_index);
                        let why = answer.error_message.unwrap_or_default();
                        let action = format!("cannot move {partition}: {}", why.trim_end_matches('.'));
                        return Err(Error::Refused { action, error });
                    }
                }
            }
        }
        Ok(())
    })
}

fn wait(cluster: &mut Cluster, moves: &[Move]) -> anyhow::Result<()> {
    let (mut pause, mut reported, mut last_unhindered) = (FIRST_POLL, None, Instant::now());
    loop {
        let survey = Survey::take(cluster)?;
        let known = moves.iter().filter_map(|one| Some((one, survey.partitions.get(one.partition)?)));
        let left: Vec<_> = known.filter(|(one, now)| now.is_moving() || now.replicas != one.to).collect();
        let Some(&(first, its_placement)) = left.first() else { return Ok(()) };
        if reported.replace(left.len()) != Some(left.len()) {
            output::note(format_args!(
                "{} of {} are in place",
                moves.len() - left.len(),
                count(moves.len(), "partition")
            ));
        }
        if left.iter().any(|(one, now)| obstacle(&survey, one, now).is_none()) {
            last_unhindered = Instant::now();
        } else if last_unhindered.elapsed() > PATIENCE_WITH_OBSTACLES {
            let why = obstacle(&survey, first, its_placement).unwrap_or_default();
            bail!("{} is stuck, because {why}; the moves that have begun stay in force", first.partition);
        }
        std::thread::sleep(pause);
        pause = (pause * 3 / 2).min(SLOWEST_POLL);
    }
}

/// What keeps a move from finishing, other than the time that copying takes.
fn obstacle(survey: &Survey, one: &Move, now: &Placement) -> Option<String> {
    if now.target() != one.to {
        return Some("somebody has cancelled or replaced the move".into());
    }
    if now.leader.is_none() {
        return Some("it has no leader".into());
    }
    // Once the new replicas are in sync, it can only be waiting for enough of the others.
    let has_copied = now.adding.iter().all(|replica| now.in_sync.contains(replica));
    let awaited = if has_copied { one.to } else { &now.adding };
    awaited.iter().find(|&&broker| !survey.is_live(broker)).map(|broker| format!("broker {broker} is down"))
}

fn elect_preferred(cluster: &mut Cluster, moves: &[Move]) -> client::Result<()> {
    use ResponseError::{ElectionNotNeeded, PreferredLeaderNotAvailable, UnknownTopicOrPartition};
    let topics = by_topic(moves.iter().map(|one| one.partition), |partition| partition.index)
        .map(|(name, indexes)| TopicPartitions::default().with_topic(name).with_partitions(indexes));
    let request =
        ElectLeadersRequest::default().with_topic_partitions(Some(topics.collect())).with_timeout_ms(TIMEOUT_MS);
    cluster.retry(|cluster| {
        let response = cluster.any()?.call(&request)?;
        check(response.error_code, || "cannot elect the preferred leaders".into())?;
        for topic in response.replica_election_results {
            for answer in topic.partition_result {
                let partition = Partition::new(&topic.topic, answer.partition_id);
                match ResponseError::try_from_code(answer.error_code) {
                    Some(ElectionNotNeeded | UnknownTopicOrPartition) => {}
                    Some(PreferredLeaderNotAvailable) => {
                        output::note(format_args!("warning: the preferred leader of {partition} is not in sync yet"));
                    }
                    _ => check(answer.error_code, || format!("cannot elect the leader of {partition}"))?,
                }
            }
        }
        Ok(())
    })
}
