//! `corelane import`. It keeps no state of its own: the target's logs say how far it has come.

mod acls;
mod copy;
mod groups;
mod records;
mod report;
mod settings;
mod source;
mod target;
mod topics;

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};

use self::copy::Copies;
use self::report::Report;
use super::args::{self, Brokers};
use super::offsets::{self, Isolation};
use super::wire::Offsets;
use super::{output, stop_signal};
use crate::client::{self, Cluster};

/// Between looks at the source's topics, ACLs and groups. Where a look takes long, the pause grows with it.
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);
const IDLE_PAUSE: Duration = Duration::from_millis(200);
/// A failover takes less.
const BRIEF_TROUBLE: Duration = Duration::from_secs(5);

/// Copy topics, ACLs, records and groups' offsets from a running Kafka cluster
#[derive(clap::Args)]
#[command(after_help = "\
Records keep their offsets, so consumers carry on where they were. Run it again to resume.

Examples:
  corelane import --from kafka1:9092 --brokers corelane1:9092 --follow
  corelane import --from kafka1:9093 --from-config kafka.properties --topic orders,payments")]
pub struct Import {
    /// Brokers of the source cluster, separated by commas
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// A file with settings for TLS and SASL at the source, as in Kafka's client.properties
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// Only these topics, and the groups' offsets in them [default: all but the internal ones]
    #[arg(short, long = "topic", value_name = "TOPIC", value_delimiter = ',')]
    topics: Vec<String>,
    /// Keep copying until Ctrl-C or SIGTERM, and then catch up once more
    #[arg(short, long)]
    follow: bool,
    /// How many copies of each partition of a new topic [default: as at the source, if there are enough brokers]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// Leave the ACLs out
    #[arg(long)]
    no_acls: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    brokers: Brokers,
}

struct Importer {
    options: Import,
    source: Cluster,
    target: Cluster,
    source_id: String,
    copies: Copies,
    committed: groups::Written,
    report: Report,
    rounds: usize,
}

impl Import {
    pub fn run(self) -> anyhow::Result<()> {
        let mut importer = Importer::connect(self)?;
        if importer.options.follow {
            importer.follow()?;
        }
        importer.finish()
    }
}

impl Importer {
    fn connect(options: Import) -> anyhow::Result<Self> {
        let mut source = args::connect(&options.from, options.from_config.as_deref()).map_err(at_source)?;
        let source_id = cluster_id(&mut source).map_err(|error| at_source(error.into()))?;
        let mut target = options.brokers.connect()?;
        ensure!(source_id != cluster_id(&mut target)?, "--from and --brokers name the same cluster");
        target::check_access(&mut target)?;
        for name in &options.topics {
            ensure!(!crate::cluster::is_internal_topic(name), "topic {name:?} is internal, and cannot be imported");
            source.topic(name)?;
        }
        let (copies, committed, report, rounds) = Default::default();
        Ok(Self { options, source, target, source_id, copies, committed, report, rounds })
    }

    /// Outlasts any outage of either cluster.
    fn follow(&mut self) -> anyhow::Result<()> {
        let stop = stop_signal()?;
        let (mut survey_due, mut untroubled_at) = (Instant::now(), Instant::now());
        while !stop.load(Ordering::Relaxed) {
            if Instant::now() >= survey_due {
                let began = Instant::now();
                match self.survey().and_then(|()| Ok(self.copy_groups()?)) {
                    Err(error) => self.report.note_trouble(&passing(error)?),
                    // No round reports on these.
                    Ok(_) if self.copies.healthy().next().is_none() => self.report.progress(&self.copies),
                    Ok(_) => {}
                }
                survey_due = Instant::now() + (4 * began.elapsed()).clamp(SURVEY_INTERVAL, 30 * SURVEY_INTERVAL);
            }
            let round = self.copy_records();
            match round.trouble {
                Some(error) if untroubled_at.elapsed() > BRIEF_TROUBLE => self.report.note_trouble(&error),
                Some(_) => {}
                None => untroubled_at = Instant::now(),
            }
            if !round.has_advanced {
                std::thread::sleep(IDLE_PAUSE);
            }
        }
        output::note("catching up for the last time; a second signal stops at once");
        Ok(())
    }

    /// Copies all that the source has now, and says whether clients can switch over.
    fn finish(mut self) -> anyhow::Result<()> {
        self.survey()?;
        for (partition, end) in self.source_ends()? {
            self.copies.get(&partition).into_iter().for_each(|copy| copy.aim_at(end));
        }
        let mut advanced_at = Instant::now();
        while self.copies.unfinished().next().is_some() {
            let round = self.copy_records();
            if round.has_advanced {
                advanced_at = Instant::now();
            } else if advanced_at.elapsed() > self.source.options().retry_timeout {
                let why = round.trouble.map_or("the source sends no more".into(), |error| error.to_string());
                bail!("the copy is stuck: {why}; run the command again to resume");
            } else {
                std::thread::sleep(IDLE_PAUSE);
            }
        }
        let groups = self.copy_groups()?;
        // A last look, which shows a producer that was not stopped.
        for (partition, end) in self.source_ends()? {
            self.copies.get(&partition).into_iter().for_each(|copy| copy.source_end = end);
        }
        self.report.conclude(&self.copies, groups, self.options.json)
    }

    fn source_ends(&mut self) -> client::Result<Offsets> {
        let partitions: Vec<_> = self.copies.healthy().map(|(partition, _)| partition).collect();
        offsets::ends(&mut self.source, &partitions, Isolation::Uncommitted)
    }

    /// ACLs come first, so that no record arrives unguarded.
    fn survey(&mut self) -> anyhow::Result<()> {
        if !self.options.no_acls {
            self.copy_acls()?;
        }
        Ok(self.copy_topics()?)
    }
}

fn cluster_id(cluster: &mut Cluster) -> client::Result<String> {
    Ok(cluster.metadata(Some(&[]), false)?.cluster_id.unwrap_or_default().to_string())
}

/// The client's hints name the option that is for the target here.
fn at_source(mut error: anyhow::Error) -> anyhow::Error {
    if let Some(client::Error::Security { reason, .. }) = error.downcast_mut() {
        *reason = reason.replace("--command-config", "--from-config");
    }
    error
}

/// The error, as a success if it may pass by itself.
fn passing(error: anyhow::Error) -> anyhow::Result<client::Error> {
    let error: client::Error = error.downcast()?;
    if error.is_retriable() { Ok(error) } else { Err(error.into()) }
}

/// As `client::check`, with the broker's own words if it gave any. The error still says whether to retry.
fn check_answer(code: i16, message: Option<&str>, action: impl FnOnce() -> String) -> client::Result<()> {
    client::check(code, || match message.filter(|message| !message.is_empty()) {
        Some(message) => format!("{}: {}", action(), message.trim_end_matches('.')),
        None => action(),
    })
}
