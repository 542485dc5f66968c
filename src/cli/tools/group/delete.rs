use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteGroupsRequest;

use super::no_such_group;
use crate::cli::tools::for_each;
use crate::cli::tools::wire::group_id;
use crate::client::{Cluster, Error, check};

/// Delete groups that have no members, with their offsets
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane group delete billing")]
pub struct Delete {
    #[arg(required = true, value_name = "GROUP")]
    groups: Vec<String>,
}

impl Delete {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        for_each(&self.groups, |group| delete(cluster, group))
    }
}

fn delete(cluster: &mut Cluster, group: &str) -> anyhow::Result<String> {
    let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
    let outcome = cluster.retry(|cluster| {
        let answers = cluster.coordinator(group)?.call(&request)?.results;
        answers.iter().try_for_each(|answer| check(answer.error_code, || format!("cannot delete group {group:?}")))
    });
    match outcome {
        Ok(()) => Ok(format!("Deleted group {group}.")),
        Err(Error::Refused { error: ResponseError::GroupIdNotFound, .. }) => Err(no_such_group(group)),
        Err(Error::Refused { error: ResponseError::NonEmptyGroup, action }) => {
            anyhow::bail!("{action}: it has members; stop them first")
        }
        Err(error) => Err(error.into()),
    }
}
