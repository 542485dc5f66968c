//! `corelane quota`

use anyhow::ensure;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::args::Brokers;
use super::output;
use super::wire::{check_message, text};
use crate::client::Cluster;
use crate::quota::{CLIENT_ID, Direction, USER};

/// How a default is printed, as in Kafka's tools.
const DEFAULT: &str = "<default>";

/// Set, list and delete limits on clients' bytes per second
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  corelane quota set --user alice --produce 1000000 --fetch 5000000
  corelane quota list")]
pub struct Quota {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    brokers: Brokers,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Set a quota, which holds on each broker. A rate that is not given stays as it is
    #[command(after_help = "\
Examples:
  corelane quota set --user alice --produce 1000000
  corelane quota set --default-client-id --fetch 5000000")]
    Set {
        #[command(flatten)]
        whom: Whom,
        #[command(flatten)]
        rates: NewRates,
    },
    /// List quotas
    #[command(after_help = "Example:\n  corelane quota list --json")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Delete a quota: both of its rates, or the one that is named
    #[command(after_help = "Example:\n  corelane quota delete --user alice")]
    Delete {
        #[command(flatten)]
        whom: Whom,
        /// Delete the rate for producing
        #[arg(long)]
        produce: bool,
        /// Delete the rate for fetching
        #[arg(long)]
        fetch: bool,
    },
}

#[derive(clap::Args)]
#[group(required = true)]
struct Whom {
    /// For this user, named without "User:"
    #[arg(long, value_name = "NAME", conflicts_with = "default_user")]
    user: Option<String>,
    /// For each user that has no quota of its own
    #[arg(long)]
    default_user: bool,
    /// For this client.id
    #[arg(long, value_name = "ID", conflicts_with = "default_client_id")]
    client_id: Option<String>,
    /// For each client.id that has no quota of its own
    #[arg(long)]
    default_client_id: bool,
}

#[derive(clap::Args)]
#[group(required = true)]
struct NewRates {
    /// Bytes per second of produce requests
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    produce: Option<u64>,
    /// Bytes per second of fetched records
    #[arg(long, value_name = "BYTES", value_parser = clap::value_parser!(u64).range(1..))]
    fetch: Option<u64>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
struct Row {
    user: Option<String>,
    client_id: Option<String>,
    producer_byte_rate: Option<u64>,
    consumer_byte_rate: Option<u64>,
}

impl Quota {
    pub fn run(self) -> anyhow::Result<()> {
        let cluster = &mut self.brokers.connect()?;
        let op = |direction: Direction| OpData::default().with_key(direction.key().into());
        match self.action {
            Action::Set { whom, rates } => {
                let rates = Direction::ALL.into_iter().zip([rates.produce, rates.fetch]);
                whom.alter(
                    cluster,
                    rates.filter_map(|(direction, rate)| Some(op(direction).with_value(rate? as f64))),
                )?;
                output::confirm(&format!("Set the quota of {whom}."));
            }
            Action::List { json: true } => output::json(&rows(cluster)?)?,
            Action::List { json: false } => {
                let cells = |row: Row| {
                    let (produce, fetch) =
                        (output::optional(row.producer_byte_rate), output::optional(row.consumer_byte_rate));
                    [output::optional(row.user), output::optional(row.client_id), produce, fetch]
                };
                output::table(["USER", "CLIENT-ID", "PRODUCE", "FETCH"], rows(cluster)?.into_iter().map(cells))?;
            }
            Action::Delete { whom, produce, fetch } => {
                let is_theirs = |row: &Row| [row.user.as_deref(), row.client_id.as_deref()] == whom.names();
                ensure!(rows(cluster)?.iter().any(is_theirs), "there is no quota of {whom}");
                let doomed = Direction::ALL.into_iter().zip([produce || !fetch, fetch || !produce]).filter(|it| it.1);
                whom.alter(cluster, doomed.map(|(direction, _)| op(direction).with_remove(true)))?;
                let what = if produce == fetch {
                    ""
                } else if produce {
                    "produce "
                } else {
                    "fetch "
                };
                output::confirm(&format!("Deleted the {what}quota of {whom}."));
            }
        }
        Ok(())
    }
}

impl Whom {
    /// The user and the client id, as they are listed.
    fn names(&self) -> [Option<&str>; 2] {
        [
            self.user.as_deref().or(self.default_user.then_some(DEFAULT)),
            self.client_id.as_deref().or(self.default_client_id.then_some(DEFAULT)),
        ]
    }

    fn parts(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [USER, CLIENT_ID].into_iter().zip(self.names()).filter_map(|(kind, name)| Some((kind, name?)))
    }

    fn alter(&self, cluster: &mut Cluster, ops: impl Iterator<Item = OpData>) -> anyhow::Result<()> {
        let entity = self.parts().map(|(kind, name)| {
            EntityData::default().with_entity_type(kind.into()).with_entity_name((name != DEFAULT).then(|| text(name)))
        });
        let entry = EntryData::default().with_entity(entity.collect()).with_ops(ops.collect());
        let response = cluster.any()?.call(&AlterClientQuotasRequest::default().with_entries(vec![entry]))?;
        response.entries.iter().try_for_each(|entry| {
            check_message(entry.error_code, entry.error_message.as_ref(), || {
                format!("cannot change the quota of {self}")
            })
        })
    }
}

impl std::fmt::Display for Whom {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.parts().map(|(kind, name)| format!("{kind} {name}")).collect::<Vec<_>>().join(" with "))
    }
}

fn rows(cluster: &mut Cluster) -> anyhow::Result<Vec<Row>> {
    let response = cluster.any()?.call(&DescribeClientQuotasRequest::default())?;
    check_message(response.error_code, response.error_message.as_ref(), || "cannot list the quotas".into())?;
    let rows = response.entries.iter().flatten().map(|entry| {
        let name = |kind: &str| {
            let part = entry.entity.iter().find(|part| *part.entity_type == *kind)?;
            Some(part.entity_name.as_deref().unwrap_or(DEFAULT).to_owned())
        };
        let rate =
            |direction: Direction| entry.values.iter().find(|it| *it.key == *direction.key()).map(|it| it.value as u64);
        let [producer_byte_rate, consumer_byte_rate] = Direction::ALL.map(rate);
        Row { user: name(USER), client_id: name(CLIENT_ID), producer_byte_rate, consumer_byte_rate }
    });
    // Apache Kafka has other kinds too.
    let mut rows: Vec<_> = rows.filter(|row| row.producer_byte_rate.or(row.consumer_byte_rate).is_some()).collect();
    rows.sort();
    Ok(rows)
}
