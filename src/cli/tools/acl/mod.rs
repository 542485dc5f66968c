//! `corelane acl`

mod add;
mod find;

use clap::error::ErrorKind;

use super::args::Brokers;
use super::output;
use crate::security::acl::{CLUSTER_NAME, Operation, Pattern, Permission, ResourceType};

/// Grant, deny, list and delete rights
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane acl allow alice read --topic orders --group billing
  corelane acl list --user alice")]
pub struct AclCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Grant operations on resources
    #[command(after_help = "\
Examples:
  corelane acl allow alice read --topic orders --group billing
  corelane acl allow shop write,create --topic shop. --prefix --host 10.0.0.7")]
    Allow(add::Add),
    /// Forbid operations on resources, whatever else allows them
    #[command(after_help = "Example:\n  corelane acl deny '*' delete --topic orders")]
    Deny(add::Add),
    List(find::List),
    Delete(find::Delete),
}

impl AclCommand {
    pub fn run(self) -> anyhow::Result<()> {
        match self.action {
            Action::Allow(add) => add.run(Permission::Allow, &self.brokers),
            Action::Deny(add) => add.run(Permission::Deny, &self.brokers),
            Action::List(list) => list.run(&mut self.brokers.connect()?),
            Action::Delete(delete) => delete.run(&self.brokers),
        }
    }
}

#[derive(clap::Args)]
struct Resources {
    /// A topic, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A consumer group, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all; may be repeated
    #[arg(long, value_name = "NAME")]
    transactional_id: Vec<String>,
    /// The cluster
    #[arg(long)]
    cluster: bool,
    /// The names are prefixes
    #[arg(long)]
    prefix: bool,
}

impl Resources {
    fn named(&self) -> Vec<(ResourceType, Pattern, &str)> {
        let pattern = if self.prefix { Pattern::Prefixed } else { Pattern::Literal };
        let lists = [
            (ResourceType::Topic, &self.topic),
            (ResourceType::Group, &self.group),
            (ResourceType::TransactionalId, &self.transactional_id),
        ];
        let named = lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, pattern, &**name)));
        named.chain(self.cluster.then_some((ResourceType::Cluster, Pattern::Literal, CLUSTER_NAME))).collect()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Row {
    resource_type: String,
    name: String,
    pattern: String,
    principal: String,
    host: String,
    operation: String,
    permission: String,
}

fn print(mut rows: Vec<Row>, json: bool) -> anyhow::Result<()> {
    rows.sort();
    rows.dedup();
    if json {
        return Ok(output::json(&rows)?);
    }
    let cells = |it: Row| [it.principal, it.host, it.permission, it.operation, it.resource_type, it.pattern, it.name];
    let headings = ["PRINCIPAL", "HOST", "PERMISSION", "OPERATION", "TYPE", "PATTERN", "NAME"];
    Ok(output::table(headings, rows.into_iter().map(cells))?)
}

/// `DescribeConfigs` as `describe-configs`.
fn spelled(term: impl ToString) -> String {
    let dashed = |letter: char| letter.is_uppercase().then_some('-').into_iter().chain(letter.to_lowercase());
    term.to_string().chars().flat_map(dashed).skip(1).collect()
}

/// Also in the spellings of Kafka's tools.
fn operation(text: &str) -> Result<Operation, String> {
    let bare = text.trim().replace(['-', '_'], "");
    let found = Operation::VALUES.iter().find(|known| known.to_string().eq_ignore_ascii_case(&bare));
    found
        .copied()
        .ok_or_else(|| format!("expected one of {}", Vec::from_iter(Operation::VALUES.iter().map(spelled)).join(", ")))
}

fn principal(text: &str) -> Result<String, &'static str> {
    match text.strip_prefix("User:").unwrap_or(text) {
        "" => Err("the name is empty"),
        name if name.starts_with("user:") => Err("write User: with a capital, or leave it out"),
        name => Ok(format!("User:{name}")),
    }
}

fn bad_usage(message: impl std::fmt::Display) -> ! {
    clap::Error::raw(ErrorKind::InvalidValue, format!("{message}\n")).exit()
}
