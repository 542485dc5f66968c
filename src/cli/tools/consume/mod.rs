//! `corelane consume`

mod decode;
mod member;
mod printer;
mod reader;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::args::Brokers;
use super::commits;
use super::offsets::{self, Isolation};
use super::output;
use super::position::{self, Position};
use super::wire::{self, Offsets, Partition};
use crate::client::{self, Cluster};
use member::{Member, is_rebalance};
use printer::{Printer, Style};
use reader::Reader;

/// How often to look for partitions that were added.
const REFRESH: Duration = Duration::from_secs(5);

const EXAMPLES: &str = "\
Examples:
  corelane consume orders                        everything, then wait for more
  corelane consume orders --from -10 --exit      the last 10 of each partition
  corelane consume user-profiles -K , --exit     keys and values
  corelane consume orders --from @-15m --json
  corelane consume orders --group billing        go on from where the group was
  corelane consume __consumer_offsets --exit     decoded to JSON, as is __transaction_state";

/// Print the records of topics
#[derive(clap::Args)]
#[command(after_help = format!("{}\n\n{EXAMPLES}", position::HELP))]
pub struct Consume {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Where to start. In a group, only for partitions without a committed offset
    #[arg(
        short = 'o',
        long,
        alias = "offset",
        value_name = "POSITION",
        default_value = "start",
        allow_hyphen_values = true
    )]
    from: Position,
    /// Read only these partitions
    #[arg(short, long, value_name = "N", value_delimiter = ',', conflicts_with = "group")]
    partition: Vec<i32>,
    /// Share the partitions with this group, and commit what has been printed
    #[arg(short, long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    group: Option<String>,
    /// Stop at the end that the partitions have now, and do not wait for more
    #[arg(short, long)]
    exit: bool,
    /// Stop after N records
    #[arg(short = 'n', long, alias = "max-messages", value_name = "N")]
    count: Option<u64>,
    /// Leave out the records of aborted and open transactions
    #[arg(long)]
    read_committed: bool,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    brokers: Brokers,
}

impl Consume {
    pub fn run(&self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        let partitions = wire::partitions(cluster, &self.topics, &self.partition)?;
        let printer = &mut Printer::new(&self.style, self.count);
        let Some(group) = &self.group else { return self.read_alone(cluster, partitions, printer) };

        // We leave the group, so that the others need not wait for our session to end.
        let stop = super::stop_signal()?;
        let member = &mut Member::new(group, &self.topics);
        let outcome = self.read_in_group(cluster, member, printer, &stop);
        member.leave(cluster);
        outcome
    }

    fn read_alone(
        &self,
        cluster: &mut Cluster,
        partitions: Vec<Partition>,
        printer: &mut Printer,
    ) -> anyhow::Result<()> {
        let mut reader = self.reader(cluster, &partitions, Offsets::new())?;
        let mut refreshed = Instant::now();
        while !printer.is_full() && !reader.is_at_end() {
            reader.poll(cluster, printer)?;
            if !self.exit && refreshed.elapsed() >= REFRESH {
                reader.add_new(self.fresh_partitions(cluster)?);
                refreshed = Instant::now();
            }
        }
        Ok(())
    }

    fn read_in_group(
        &self,
        cluster: &mut Cluster,
        member: &mut Member,
        printer: &mut Printer,
        stop: &AtomicBool,
    ) -> anyhow::Result<()> {
        let finished = |printer: &Printer| printer.is_full() || stop.load(Ordering::Relaxed);
        while !finished(printer) {
            let all = self.fresh_partitions(cluster)?;
            let assigned = member.join(cluster)?;
            let mut committed = commits::offsets(cluster, member.group())?;
            committed.retain(|partition, _| assigned.binary_search(partition).is_ok());
            let mut reader = self.reader(cluster, &assigned, committed.clone())?;
            let mut refreshed = Instant::now();
            while !finished(printer) {
                reader.poll(cluster, printer)?;
                if *reader.positions() != committed {
                    match member.commit(cluster, reader.positions()) {
                        Err(error) if is_rebalance(&error) => {
                            output::note("warning: the group has rebalanced, so the last records will be read again");
                            break;
                        }
                        outcome => outcome?,
                    }
                    committed.clone_from(reader.positions());
                }
                if reader.is_at_end() {
                    return Ok(());
                }
                match member.heartbeat(cluster) {
                    Err(error) if is_rebalance(&error) => break,
                    outcome => outcome?,
                }
                if refreshed.elapsed() >= REFRESH {
                    if self.fresh_partitions(cluster)? != all {
                        break;
                    }
                    refreshed = Instant::now();
                }
            }
        }
        Ok(())
    }

    /// Starts at `positions`, and at `--from` in the partitions that have none.
    fn reader(
        &self,
        cluster: &mut Cluster,
        partitions: &[Partition],
        mut positions: Offsets,
    ) -> client::Result<Reader> {
        let isolation = if self.read_committed { Isolation::Committed } else { Isolation::Uncommitted };
        let unread: Vec<Partition> =
            partitions.iter().filter(|partition| !positions.contains_key(partition)).cloned().collect();
        let located = offsets::locate(cluster, &unread, self.from, isolation)?;
        self.from.note_misses(&located);
        positions.extend(located);
        let ends = self.exit.then(|| offsets::ends(cluster, partitions, isolation)).transpose()?;
        Ok(Reader::new(positions, ends, isolation))
    }

    fn fresh_partitions(&self, cluster: &mut Cluster) -> client::Result<Vec<Partition>> {
        let topics: Vec<&str> = self.topics.iter().map(String::as_str).collect();
        cluster.retry(|cluster| {
            cluster.metadata(Some(&topics), false)?;
            wire::partitions(cluster, &self.topics, &self.partition)
        })
    }
}
