use anyhow::ensure;

use super::membership::membership;
use crate::cli::tools::commits;
use crate::cli::tools::offsets::{self, Isolation};
use crate::cli::tools::output;
use crate::cli::tools::position::{self, Position};
use crate::cli::tools::wire::{self, Partition};
use crate::client::Cluster;

const EXAMPLES: &str = "\
Examples:
  corelane group seek billing --to start
  corelane group seek billing --to @-1h --dry-run
  corelane group seek billing --to 1500 --topic orders --partition 2";

/// Move a group's committed offsets. Its consumers must be stopped
#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{EXAMPLES}", position::HELP))]
pub struct Seek {
    group: String,
    /// Where the group reads on from
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true)]
    to: Position,
    /// The topics to move in [default: those for which the group has offsets]
    #[arg(short, long, value_delimiter = ',')]
    topic: Vec<String>,
    /// Move only in these partitions
    #[arg(short, long, value_name = "N", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Show the new offsets, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    partition: &'a Partition,
    previous_offset: Option<i64>,
    offset: i64,
}

impl Seek {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let group = &self.group;
        let members = membership(cluster, group)?.map_or(0, |membership| membership.members.len());
        ensure!(
            members == 0 || self.dry_run,
            "cannot move group {group:?} while it has {}; stop its consumers first",
            output::count(members, "member")
        );
        let previous = commits::offsets(cluster, group)?;
        let mut topics = self.topic.clone();
        if topics.is_empty() {
            topics.extend(previous.keys().map(|partition| partition.topic.clone()));
            topics.dedup();
        }
        ensure!(!topics.is_empty(), "group {group:?} has no offsets; to give it some, name a topic with --topic");
        let partitions = wire::partitions(cluster, &topics, &self.partition)?;
        let targets = offsets::locate(cluster, &partitions, self.to, Isolation::Uncommitted)?;
        self.to.note_misses(&targets);
        if self.dry_run {
            output::note("This is a dry run: nothing is changed.");
        } else {
            commits::write_offsets(cluster, group, None, &targets)?;
        }

        let rows = (targets.iter()).map(|(partition, &offset)| Row {
            partition,
            previous_offset: previous.get(partition).copied(),
            offset,
        });
        if self.json {
            return Ok(output::json(&rows.collect::<Vec<_>>())?);
        }
        let cells = |Row { partition, previous_offset, offset }: Row| {
            [
                partition.topic.clone(),
                partition.index.to_string(),
                output::optional(previous_offset),
                offset.to_string(),
            ]
        };
        Ok(output::table(["TOPIC", "PARTITION", "PREVIOUS", "NEW"], rows.map(cells))?)
    }
}
