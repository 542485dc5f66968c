use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreateTopicsRequest, MetadataRequest};

use super::controller;
use crate::cli::tools::args::{Pair, pair};
use crate::cli::tools::wire::{TIMEOUT_MS, check_message, only, text, topic_name};
use crate::cli::tools::{for_each, output};
use crate::client::Cluster;

const SPREAD_PATIENCE: Duration = Duration::from_secs(2);

/// Create topics
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane topic create orders payments --partitions 6
  corelane topic create user-profiles --set cleanup.policy=compact")]
pub struct Create {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// How many partitions [default: the broker's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many copies of each [default: the broker's default.replication.factor]
    #[arg(short, long, alias = "replicas", value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// A topic setting; may be repeated
    #[arg(short = 'c', long, visible_alias = "config", value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<Pair>,
    /// Succeed if a topic exists already, and leave it as it is
    #[arg(long)]
    if_not_exists: bool,
}

impl Create {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        for_each(&self.topics, |topic| self.create(cluster, topic))
    }

    fn create(&self, cluster: &mut Cluster, name: &str) -> anyhow::Result<String> {
        let setting = |pair: &Pair| {
            CreatableTopicConfig::default().with_name(text(&pair.name)).with_value(Some(text(&pair.value)))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(self.partitions.unwrap_or(-1))
            .with_replication_factor(self.replication_factor.unwrap_or(-1))
            .with_configs(self.set.iter().map(setting).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS);
        let answer = only(controller(cluster)?.call(&request)?.topics)?;
        if self.if_not_exists && answer.error_code == ResponseError::TopicAlreadyExists.code() {
            return Ok(format!("Topic {name} exists already."));
        }
        check_message(answer.error_code, answer.error_message.as_ref(), || format!("cannot create topic {name:?}"))?;
        // So that the next command in a script finds it ready.
        let partitions = cluster.await_topic(name, false)?.leaders.len();
        await_everywhere(cluster, name);
        Ok(format!("Created topic {name} with {}.", output::count(partitions, "partition")))
    }
}

/// The other brokers learn of a topic a moment later. One that is down or behind is no reason to fail.
fn await_everywhere(cluster: &mut Cluster, name: &str) {
    let topic = MetadataRequestTopic::default().with_name(Some(topic_name(name)));
    let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(false);
    let started = Instant::now();
    for node in cluster.node_ids().unwrap_or_default() {
        while started.elapsed() < SPREAD_PATIENCE
            && let Ok(response) = cluster.node(node).and_then(|broker| broker.call(&request))
            && response.topics.iter().any(|topic| topic.error_code != 0)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
