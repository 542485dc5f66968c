//! `corelane produce`

mod input;
mod producer;

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::args::Brokers;
use super::output;
use crate::client::{self, Cluster, Error};
use crate::record::Codec;
use input::{Format, Message};
use producer::{Acks, Producer};

/// How long a record waits for company. Too short for someone typing to notice.
const LINGER: Duration = Duration::from_millis(5);
const ROUND_BYTES: usize = 512 << 10;
/// A broker that creates a topic on demand denies knowing it at first, just as one that never will.
const CREATION_WAIT: Duration = Duration::from_secs(3);

/// Send records from standard input to a topic, one for each line
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  echo hello | corelane produce greetings
  echo 'alice,{\"city\":\"Oslo\"}' | corelane produce user-profiles --key-separator ,
  corelane produce user-profiles --key bob --tombstone
  corelane produce images --key logo --whole < logo.png
  corelane consume orders --exit --json | corelane produce orders-copy --json")]
pub struct Produce {
    topic: String,
    #[command(flatten)]
    format: Format,
    /// Send to this partition [default: by the key's hash, as the Java client does]
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// When the broker answers
    #[arg(long, value_enum, default_value = "all", allow_negative_numbers = true)]
    acks: Acks,
    /// How batches are compressed
    #[arg(short = 'z', long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    compression: Codec,
    #[command(flatten)]
    brokers: Brokers,
}

fn codec() -> impl TypedValueParser<Value = Codec> {
    let named = |name: String| Codec::ALL.into_iter().find(|codec| codec.name() == name).unwrap_or_default();
    PossibleValuesParser::new(Codec::ALL.map(Codec::name)).map(named)
}

impl Produce {
    pub fn run(self) -> anyhow::Result<()> {
        let mut cluster = self.brokers.connect()?;
        find_or_create(&mut cluster, &self.topic)?;
        let mut producer = Producer::new(cluster, &self.topic, self.partition, self.acks, self.compression)?;
        if io::stdin().is_terminal() && self.format.reads_input() {
            output::note("Reading records from the terminal. Ctrl-D ends.");
        }
        // On a thread, so that what has been read is sent while the input is silent.
        let (sender, messages) = mpsc::sync_channel(256);
        let reader =
            std::thread::spawn(move || self.format.read(io::stdin().lock(), |message| sender.send(message).is_ok()));
        let outcome = send_all(&messages, &mut producer)
            .and_then(|()| reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));

        let sent = output::count(producer.sent(), "record");
        if io::stderr().is_terminal() && outcome.is_ok() {
            output::note(format_args!("Sent {sent} to {}.", self.topic));
        }
        outcome
            .map_err(|error| if producer.sent() > 0 { error.context(format!("stopped after {sent}")) } else { error })
    }
}

fn send_all(messages: &Receiver<Message>, producer: &mut Producer) -> anyhow::Result<()> {
    while let Ok(first) = messages.recv() {
        let deadline = Instant::now() + LINGER;
        let mut bytes = first.size();
        let mut round = vec![first];
        while bytes < ROUND_BYTES
            && let Ok(message) = messages.recv_timeout(deadline.saturating_duration_since(Instant::now()))
        {
            bytes += message.size();
            round.push(message);
        }
        producer.send(round)?;
    }
    producer.finish()
}

fn find_or_create(cluster: &mut Cluster, topic: &str) -> client::Result<()> {
    if !matches!(cluster.topic(topic), Err(Error::UnknownTopic(_))) {
        return cluster.await_topic(topic, false).map(drop);
    }
    let started = Instant::now();
    loop {
        cluster.metadata(Some(&[topic]), true)?;
        match cluster.topic(topic) {
            Err(Error::UnknownTopic(_)) if started.elapsed() < CREATION_WAIT => {
                std::thread::sleep(Duration::from_millis(50))
            }
            Err(error) if !error.is_retriable() => return Err(error),
            _ => break,
        }
    }
    let partitions = output::count(cluster.await_topic(topic, false)?.leaders.len(), "partition");
    output::note(format_args!("Topic {topic} did not exist, so the broker created it with {partitions}."));
    Ok(())
}
