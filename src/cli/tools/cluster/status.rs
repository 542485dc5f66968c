use std::collections::BTreeMap;
use std::io;

use serde::Serialize;

use super::quorum::{self, Member, Quorum};
use super::survey::{Placement, Survey};
use crate::cli::tools::output::{self, list, optional};
use crate::cli::tools::wire::Partition;
use crate::client::Cluster;

const PARTITIONS_SHOWN: usize = 20;

/// Show the controllers, the brokers, and the partitions that are offline, under-replicated or moving
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane cluster status
  corelane cluster status --json | jq -e '.under_replicated == 0'")]
pub struct Status {
    /// List every such partition, and not only the first 20
    #[arg(short, long)]
    all: bool,
    /// Print JSON, with every such partition
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Report<'a> {
    id: &'a str,
    quorum: Option<&'a Quorum>,
    brokers: Vec<BrokerRow<'a>>,
    partitions: usize,
    offline: usize,
    under_replicated: usize,
    moving: usize,
    /// The worst first.
    unsettled: Vec<PartitionRow<'a>>,
}

#[derive(Serialize)]
struct BrokerRow<'a> {
    id: i32,
    state: &'static str,
    address: Option<&'a str>,
    rack: Option<&'a str>,
    leaders: usize,
    replicas: usize,
}

#[derive(Serialize)]
struct PartitionRow<'a> {
    #[serde(flatten)]
    partition: &'a Partition,
    state: &'static str,
    #[serde(flatten)]
    placement: &'a Placement,
}

impl Status {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        // What a broker last knew is worth seeing even without a controller.
        let quorum = quorum::describe(cluster);
        let survey = Survey::take(cluster)?;
        let report = report(&survey, quorum.as_ref().ok());
        if self.json { output::json(&report) } else { self.print(&report) }?;
        quorum.map(drop)
    }

    fn print(&self, report: &Report) -> io::Result<()> {
        let leader = report.quorum.map(|quorum| format!("{} (epoch {})", quorum.leader, quorum.epoch));
        output::summary([
            ("Cluster", report.id.into()),
            ("Controller", optional(leader)),
            ("Partitions", report.partitions.to_string()),
            ("Offline", report.offline.to_string()),
            ("Under-replicated", report.under_replicated.to_string()),
            ("Moving", report.moving.to_string()),
        ])?;
        if let Some(quorum) = report.quorum {
            let cells = |Member { id, role, address, lag, silent_ms }: &Member| {
                [id.to_string(), role.to_string(), optional(address.as_ref()), optional(*lag), optional(*silent_ms)]
            };
            output::blank_line()?;
            output::table(["NODE", "QUORUM", "ADDRESS", "LAG", "SILENT-MS"], quorum.members.iter().map(cells))?;
        }
        let cells = |&BrokerRow { id, state, address, rack, leaders, replicas }: &BrokerRow| {
            [id.to_string(), state.into(), optional(address), optional(rack), leaders.to_string(), replicas.to_string()]
        };
        output::blank_line()?;
        output::table(["BROKER", "STATE", "ADDRESS", "RACK", "LEADERS", "REPLICAS"], report.brokers.iter().map(cells))?;
        if report.unsettled.is_empty() { Ok(()) } else { self.print_partitions(&report.unsettled) }
    }

    fn print_partitions(&self, rows: &[PartitionRow]) -> io::Result<()> {
        let cells = |&PartitionRow { partition, state, placement }: &PartitionRow| {
            let (topic, index) = (partition.topic.clone(), partition.index.to_string());
            let (replicas, in_sync) = (list(&placement.replicas), list(&placement.in_sync));
            let target = optional(placement.is_moving().then(|| list(&placement.target())));
            [topic, index, state.into(), optional(placement.leader), replicas, in_sync, target]
        };
        let shown = if self.all { rows.len() } else { rows.len().min(PARTITIONS_SHOWN) };
        output::blank_line()?;
        let headings = ["TOPIC", "PARTITION", "STATE", "LEADER", "REPLICAS", "IN-SYNC", "MOVING-TO"];
        output::table(headings, rows[..shown].iter().map(cells))?;
        if shown < rows.len() {
            output::note(format_args!("and {} more, which --all shows", rows.len() - shown));
        }
        Ok(())
    }
}

fn report<'a>(survey: &'a Survey, quorum: Option<&'a Quorum>) -> Report<'a> {
    let is_offline = |placement: &Placement| placement.leader.is_none();
    let count = |is: fn(&Placement) -> bool| survey.partitions.values().filter(|placement| is(placement)).count();
    let unsettled = survey.partitions.iter().filter_map(|(partition, placement)| {
        let states = [
            (is_offline(placement), "offline"),
            (placement.is_under_replicated(), "under-replicated"),
            (placement.is_moving(), "moving"),
        ];
        states.into_iter().find(|&(holds, _)| holds).map(|(_, state)| PartitionRow { partition, state, placement })
    });
    let mut unsettled: Vec<_> = unsettled.collect();
    unsettled.sort_by_key(|row| (!is_offline(row.placement), !row.placement.is_under_replicated()));
    Report {
        id: &survey.cluster_id,
        quorum,
        brokers: brokers(survey),
        partitions: survey.partitions.len(),
        offline: count(is_offline),
        under_replicated: count(Placement::is_under_replicated),
        moving: count(Placement::is_moving),
        unsettled,
    }
}

fn brokers(survey: &Survey) -> Vec<BrokerRow<'_>> {
    let row = |id| {
        let broker = survey.brokers.get(&id);
        let state = broker.map_or("unregistered", |broker| if broker.fenced { "fenced" } else { "live" });
        let (address, rack) = (broker.map(|broker| &*broker.address), broker.and_then(|broker| broker.rack.as_deref()));
        BrokerRow { id, state, address, rack, leaders: 0, replicas: 0 }
    };
    let mut rows: BTreeMap<_, _> = survey.brokers.keys().map(|&id| (id, row(id))).collect();
    for placement in survey.partitions.values() {
        for &id in &placement.replicas {
            let row = rows.entry(id).or_insert_with(|| row(id));
            row.replicas += 1;
            row.leaders += usize::from(placement.leader == Some(id));
        }
    }
    rows.into_values().collect()
}
