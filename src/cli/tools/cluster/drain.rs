use anyhow::ensure;

use super::moves::MoveOptions;
use super::plan::Plan;
use super::survey::Survey;
use crate::client::Cluster;

/// Move every replica off a broker, whether it runs or not
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane cluster drain 4 --dry-run
  corelane cluster drain 4")]
pub struct Drain {
    /// The broker's node.id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    #[command(flatten)]
    options: MoveOptions,
}

impl Drain {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let (id, survey) = (self.id, Survey::take(cluster)?);
        ensure!(survey.brokers.contains_key(&id) || survey.replicas_on(id) > 0, "the cluster has no broker {id}");
        let mut plan = Plan::new(&survey);
        plan.drain(id)?;
        // Moves that others have begun are none of our business, unless they leave this broker.
        let leaving = plan.targets().filter(|(partition, _)| survey.partitions[partition].replicas.contains(&id));
        self.options.carry_out(cluster, &survey, leaving)?;
        let is_empty = self.options.dry_run || Survey::take(cluster)?.replicas_on(id) == 0;
        ensure!(is_empty, "broker {id} was given new replicas meanwhile: run the command again");
        Ok(())
    }
}
