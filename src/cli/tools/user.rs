//! `corelane user`

use std::path::PathBuf;

use anyhow::ensure;
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use super::args::Brokers;
use super::wire::{check_message, text};
use super::{for_each, output, password};
use crate::client::Cluster;
use crate::security::sasl::Mechanism;
use crate::security::scram::{Hash, new_salt};

/// Create, list and delete SCRAM users
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane user set alice
  corelane user list")]
pub struct User {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    #[command(visible_alias = "create")]
    Set(Set),
    /// List users and their mechanisms
    #[command(after_help = "Example:\n  corelane user list --json | jq -r '.[].name'")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete users. Their ACLs stay, and so do their open connections
    #[command(after_help = "Example:\n  corelane user delete alice")]
    Delete {
        #[arg(required = true, value_name = "USER")]
        users: Vec<String>,
    },
}

/// Create a user, or change a password. It is read from a prompt, standard input or CORELANE_NEW_PASSWORD
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane user set alice
  corelane user set billing --password-file /run/secrets/billing")]
struct Set {
    user: String,
    /// Read the password from this file
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// SCRAM-SHA-256 or SCRAM-SHA-512; the user's other credential is deleted [default: both]
    #[arg(long, value_parser = hash)]
    mechanism: Option<Hash>,
    /// Rounds of hashing
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(4096..=16384))]
    iterations: u32,
}

#[derive(serde::Serialize)]
struct Row {
    name: String,
    mechanism: &'static str,
    iterations: i32,
    #[serde(skip)]
    code: i8,
}

fn hash(name: &str) -> Result<Hash, &'static str> {
    match Mechanism::from_name(name) {
        Some(Mechanism::Scram(hash)) => Ok(hash),
        _ => Err("expected SCRAM-SHA-256 or SCRAM-SHA-512; users of PLAIN are set in the broker's file"),
    }
}

impl User {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        match self.action {
            Action::Set(set) => set.run(cluster),
            Action::List { json: true } => Ok(output::json(&credentials(cluster)?)?),
            Action::List { json: false } => {
                let cells = |row: Row| [row.name, row.mechanism.into(), row.iterations.to_string()];
                Ok(output::table(["USER", "MECHANISM", "ITERATIONS"], credentials(cluster)?.into_iter().map(cells))?)
            }
            Action::Delete { users } => {
                let known = credentials(cluster)?;
                for_each(&users, |user| {
                    ensure!(known.iter().any(|row| row.name == user), "user {user:?} does not exist");
                    known.iter().filter(|row| row.name == user).try_for_each(|row| delete(cluster, row))?;
                    Ok(format!("Deleted user {user}."))
                })
            }
        }
    }
}

impl Set {
    fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        // Or the old password would go on working with the other mechanism.
        let is_stale = |row: &Row| row.name == self.user && self.mechanism.is_some_and(|kept| kept.code() != row.code);
        let stale = if self.mechanism.is_some() { credentials(cluster)?.into_iter().find(is_stale) } else { None };
        let password = password::read(self.password_file.as_deref())?;
        // A request may name a user only once.
        for hash in Hash::ALL.into_iter().filter(|&hash| self.mechanism.is_none_or(|only| only == hash)) {
            let salt = new_salt();
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(&self.user))
                .with_mechanism(hash.code())
                .with_iterations(self.iterations as i32)
                .with_salted_password(
                    hash.salt_password(password.expose(), &salt, self.iterations).expose().to_vec().into(),
                )
                .with_salt(salt.into());
            alter(cluster, &AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]))?;
        }
        stale.iter().try_for_each(|row| delete(cluster, row))?;
        output::confirm(&format!("Set the password of {}.", self.user));
        Ok(())
    }
}

fn delete(cluster: &mut Cluster, row: &Row) -> anyhow::Result<()> {
    let deletion = ScramCredentialDeletion::default().with_name(text(&row.name)).with_mechanism(row.code);
    alter(cluster, &AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]))
}

fn alter(cluster: &mut Cluster, request: &AlterUserScramCredentialsRequest) -> anyhow::Result<()> {
    cluster.any()?.call(request)?.results.iter().try_for_each(|result| {
        check_message(result.error_code, result.error_message.as_ref(), || {
            format!("cannot change user {:?}", &*result.user)
        })
    })
}

fn credentials(cluster: &mut Cluster) -> anyhow::Result<Vec<Row>> {
    let response = cluster.any()?.call(&DescribeUserScramCredentialsRequest::default().with_users(None))?;
    check_message(response.error_code, response.error_message.as_ref(), || "cannot list the users".into())?;
    let rows = response.results.iter().flat_map(|result| {
        result.credential_infos.iter().map(|info| Row {
            name: result.user.to_string(),
            mechanism: Hash::from_wire(info.mechanism).map_or("unknown", |hash| Mechanism::Scram(hash).name()),
            iterations: info.iterations,
            code: info.mechanism,
        })
    });
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| (&a.name, a.code).cmp(&(&b.name, b.code)));
    Ok(rows)
}
