use anyhow::ensure;
use kafka_protocol::messages::UnregisterBrokerRequest;

use super::survey::Survey;
use crate::cli::tools::output;
use crate::cli::tools::wire::check_message;
use crate::client::Cluster;

/// Forget a broker that has been drained and stopped
#[derive(clap::Args)]
#[command(after_help = "Example:\n  corelane cluster unregister 4")]
pub struct Unregister {
    /// The broker's node.id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
}

impl Unregister {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let (id, survey) = (self.id, Survey::take(cluster)?);
        let held = survey.replicas_on(id);
        let replicas = output::count(held, "replica");
        ensure!(held == 0, "broker {id} still has {replicas}: run `corelane cluster drain {id}` first");
        ensure!(!survey.is_live(id), "broker {id} is running: stop it first");
        let answer = cluster.any()?.call(&UnregisterBrokerRequest::default().with_broker_id(id.into()))?;
        check_message(answer.error_code, answer.error_message.as_ref(), || format!("cannot unregister broker {id}"))?;
        output::confirm(&format!("Unregistered broker {id}."));
        Ok(())
    }
}
