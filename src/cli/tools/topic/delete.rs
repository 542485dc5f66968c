use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteTopicsRequest;

use super::controller;
use crate::cli::tools::for_each;
use crate::cli::tools::wire::{TIMEOUT_MS, check_message, only, topic_name};
use crate::client::{Cluster, Error};

/// Later versions only add deleting by id.
const DELETE_BY_NAME: i16 = 5;

/// Delete topics and all their records
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane topic delete orders payments")]
pub struct Delete {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Succeed if a topic does not exist
    #[arg(long)]
    if_exists: bool,
}

impl Delete {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        for_each(&self.topics, |topic| self.delete(cluster, topic))
    }

    fn delete(&self, cluster: &mut Cluster, name: &str) -> anyhow::Result<String> {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]).with_timeout_ms(TIMEOUT_MS);
        let answer = only(controller(cluster)?.call_up_to(&request, DELETE_BY_NAME)?.responses)?;
        if answer.error_code == ResponseError::UnknownTopicOrPartition.code() {
            anyhow::ensure!(self.if_exists, Error::UnknownTopic(name.into()));
            return Ok(format!("Topic {name} does not exist."));
        }
        check_message(answer.error_code, answer.error_message.as_ref(), || format!("cannot delete topic {name:?}"))?;
        Ok(format!("Deleted topic {name}."))
    }
}
