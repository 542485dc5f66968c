//! The commands that are Kafka clients. They work against any broker, except that `import` writes only to ours.

mod acl;
mod args;
mod assignment;
mod cluster;
mod commits;
mod consume;
mod group;
mod import;
mod offsets;
pub(super) mod output;
mod password;
mod position;
mod produce;
mod quota;
pub(super) mod record_json;
mod topic;
mod transaction;
mod user;
mod wire;

use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

use crate::client;

#[derive(clap::Subcommand)]
pub enum ToolCommand {
    Topic(topic::Topic),
    Group(group::Group),
    Transaction(transaction::Transaction),
    Produce(produce::Produce),
    Consume(consume::Consume),
    Cluster(cluster::ClusterCommand),
    User(user::User),
    Acl(acl::AclCommand),
    Quota(quota::Quota),
    Import(import::Import),
}

impl ToolCommand {
    pub fn run(self) -> ExitCode {
        let outcome = match self {
            Self::Topic(command) => command.run(),
            Self::Group(command) => command.run(),
            Self::Transaction(command) => command.run(),
            Self::Produce(command) => command.run(),
            Self::Consume(command) => command.run(),
            Self::Cluster(command) => command.run(),
            Self::User(command) => command.run(),
            Self::Acl(command) => command.run(),
            Self::Quota(command) => command.run(),
            Self::Import(command) => command.run(),
        };
        exit_status(outcome)
    }
}

pub(super) fn exit_status(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    // Whoever reads our output, such as `head`, has all that it wants.
    if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    output::error(&error);
    match error.downcast_ref() {
        Some(client::Error::BadAddress(_)) => ExitCode::from(2),
        _ => ExitCode::FAILURE,
    }
}

/// Set by the first SIGINT or SIGTERM. A second ends the process.
fn stop_signal() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, stop.clone())?;
        flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

/// Acts on every name even if some fail, and reports each failure. `act` returns the line that says what it did.
fn for_each(names: &[String], mut act: impl FnMut(&str) -> anyhow::Result<String>) -> anyhow::Result<()> {
    let mut failure = None;
    for name in names {
        match act(name) {
            Ok(done) => output::confirm(&done),
            Err(error) => failure.replace(error).iter().for_each(output::error),
        }
    }
    failure.map_or(Ok(()), Err)
}
