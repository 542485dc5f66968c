use std::collections::{BTreeMap, BTreeSet};
use std::io;

use serde::Serialize;

use super::membership::{Member, Membership, membership};
use super::no_such_group;
use crate::cli::tools::commits;
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::output::{self, optional};
use crate::cli::tools::wire::{Offsets, Partition};
use crate::client::{self, Cluster, Error};

/// Show a group's members, and its lag on each partition
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane group describe billing --json | jq .lag")]
pub struct Describe {
    group: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Description<'a> {
    name: &'a str,
    #[serde(flatten)]
    membership: &'a Membership,
    /// Of the partitions whose lag is known.
    lag: i64,
    partitions: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    partition: &'a Partition,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    lag: Option<i64>,
    member: Option<&'a str>,
}

impl Describe {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let membership = membership(cluster, &self.group)?.ok_or_else(|| no_such_group(&self.group))?;
        let committed = commits::offsets(cluster, &self.group)?;
        let owners: BTreeMap<&Partition, &str> = (membership.members.iter())
            .flat_map(|member| member.partitions.iter().map(|partition| (partition, member.id.as_str())))
            .collect();
        let partitions: BTreeSet<&Partition> = committed.keys().chain(owners.keys().copied()).collect();
        let ends = known_ends(cluster, &partitions)?;
        let rows = partitions.into_iter().map(|partition| {
            let (committed_offset, end_offset) = (committed.get(partition).copied(), ends.get(partition).copied());
            let lag = committed_offset.zip(end_offset).map(|(committed, end)| end.saturating_sub(committed).max(0));
            Row { partition, committed_offset, end_offset, lag, member: owners.get(partition).copied() }
        });
        let partitions: Vec<Row> = rows.collect();
        let lag = partitions.iter().filter_map(|row| row.lag).fold(0, i64::saturating_add);
        let description = Description { name: &self.group, membership: &membership, lag, partitions };
        Ok(if self.json { output::json(&description) } else { print(&description) }?)
    }
}

/// A group can still name a partition that is deleted or has no leader. That is no reason to show nothing.
fn known_ends(cluster: &mut Cluster, partitions: &BTreeSet<&Partition>) -> client::Result<Offsets> {
    let mut online = Vec::new();
    for same_topic in partitions.iter().copied().collect::<Vec<_>>().chunk_by(|a, b| a.topic == b.topic) {
        let leaders = match cluster.topic(&same_topic[0].topic) {
            Err(Error::UnknownTopic(_) | Error::Refused { .. }) => continue,
            topic => topic?.leaders,
        };
        let is_led = |partition: &&Partition| leaders.get(partition.index as usize).is_some_and(Option::is_some);
        online.extend(same_topic.iter().copied().filter(is_led).cloned());
    }
    offsets::ends(cluster, &online, Isolation::Uncommitted)
}

fn print(group: &Description) -> io::Result<()> {
    let Membership { state, protocol, assignor, members } = group.membership;
    output::summary([
        ("Group", group.name.into()),
        ("State", state.clone()),
        ("Protocol", (*protocol).into()),
        ("Assignor", assignor.clone()),
        ("Members", members.len().to_string()),
        ("Lag", group.lag.to_string()),
    ])?;
    if !members.is_empty() {
        output::blank_line()?;
        let cells = |member: &Member| {
            let (instance, partitions) = (optional(member.instance_id.as_ref()), member.partitions.len().to_string());
            [member.id.clone(), instance, member.client_id.clone(), member.host.clone(), partitions]
        };
        output::table(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], members.iter().map(cells))?;
    }
    output::blank_line()?;
    let cells = |row: &Row| {
        let [committed, end, lag] = [row.committed_offset, row.end_offset, row.lag].map(optional);
        [row.partition.topic.clone(), row.partition.index.to_string(), committed, end, lag, optional(row.member)]
    };
    output::table(["TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "MEMBER"], group.partitions.iter().map(cells))
}
