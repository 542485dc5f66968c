use anyhow::bail;

use super::moves::MoveOptions;
use super::plan::Plan;
use super::survey::Survey;
use crate::client::Cluster;

/// Even out replicas and leaders over the brokers and racks, copying as few replicas as it can
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane cluster rebalance --dry-run
  corelane cluster rebalance")]
pub struct Rebalance {
    #[command(flatten)]
    options: MoveOptions,
}

impl Rebalance {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        let survey = Survey::take(cluster)?;
        let mut targets = survey.partitions.values().flat_map(|placement| placement.target());
        if let Some(down) = targets.find(|&broker| !survey.is_live(broker)) {
            bail!("broker {down} has replicas and is down: start it, or run `corelane cluster drain {down}` first");
        }
        let mut plan = Plan::new(&survey);
        plan.rebalance();
        self.options.carry_out(cluster, &survey, plan.targets())
    }
}
