use anyhow::{Context, bail, ensure};
use clap::builder::NonEmptyStringValueParser;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{InitProducerIdRequest, ProducerId, TransactionalId, WriteTxnMarkersRequest};

use super::coordinators::{self, ONGOING};
use super::hanging;
use crate::cli::tools::output;
use crate::cli::tools::wire::{Partition, text, topic_name};
use crate::client::{Cluster, check};

/// Abort an open transaction by its id, or a hanging one by its place
#[derive(clap::Args)]
#[command(after_help = "\
With an id, the coordinator aborts the transaction in all its partitions, and fences its producer.
With a place from `transaction list --hanging`, that partition alone gets an abort marker.

Examples:
  corelane transaction abort payments-1
  corelane transaction abort --topic orders --partition 2 --start-offset 1500")]
pub struct Abort {
    #[arg(
        required_unless_present = "topic",
        conflicts_with_all = ["topic", "partition", "start_offset"],
        value_parser = NonEmptyStringValueParser::new()
    )]
    transactional_id: Option<String>,
    /// The topic of a hanging transaction
    #[arg(short, long, requires_all = ["partition", "start_offset"])]
    topic: Option<String>,
    /// Its partition
    #[arg(short, long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// The offset of its first record
    #[arg(long, value_name = "OFFSET", requires = "topic")]
    start_offset: Option<i64>,
}

impl Abort {
    pub fn run(&self, cluster: &mut Cluster) -> anyhow::Result<()> {
        match (&self.transactional_id, &self.topic, self.partition.zip(self.start_offset)) {
            (Some(id), ..) => fence(cluster, id),
            (None, Some(topic), Some((index, offset))) => abort_hanging(cluster, &Partition::new(topic, index), offset),
            _ => unreachable!("the parser requires an id or a whole place"),
        }
    }
}

/// Takes the id over as a new producer would, which makes the coordinator abort what is open.
fn fence(cluster: &mut Cluster, id: &str) -> anyhow::Result<()> {
    let found = coordinators::describe(cluster, id)?;
    let state = &found.listed.state;
    ensure!(state == ONGOING, "transactional id {id:?} has no transaction to abort: its state is {state}");
    let request = InitProducerIdRequest::default()
        .with_transactional_id(Some(TransactionalId(text(id))))
        .with_transaction_timeout_ms(found.timeout_ms);
    cluster.retry(|cluster| {
        let node = cluster.transaction_coordinator_id(id)?;
        check(cluster.node(node)?.call(&request)?.error_code, || format!("cannot abort the transaction of {id:?}"))
    })?;
    output::confirm(&format!("fenced the producer of {id}, and aborted what it had not committed"));
    Ok(())
}

fn abort_hanging(cluster: &mut Cluster, partition: &Partition, start_offset: i64) -> anyhow::Result<()> {
    let missing = || format!("no open transaction starts at offset {start_offset} of {partition}");
    let mut open = hanging::open_in(cluster, std::slice::from_ref(partition))?;
    open.retain(|it| it.start_offset == start_offset);
    ensure!(!open.is_empty(), missing());
    // A marker behind the coordinator's back would tear a transaction that goes on to commit elsewhere.
    if let Some(owner) = hanging::owners(cluster, &open)?.iter().find(|owner| open[0].belongs_to(owner)) {
        let (id, state) = (&owner.listed.transactional_id, &owner.listed.state);
        bail!("that transaction does not hang: it is {state} under transactional id {id:?}, so abort it by that id");
    }
    let open = hanging::still_open(cluster, open)?.pop().with_context(missing)?;
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name(&partition.topic))
        .with_partition_indexes(vec![partition.index]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(ProducerId(open.producer_id))
        .with_producer_epoch(open.producer_epoch.try_into().context("the broker names an impossible epoch")?)
        .with_transaction_result(false)
        // The partition refuses a lower one, and after a higher one it would refuse the true coordinator.
        .with_coordinator_epoch(open.coordinator_epoch.max(0))
        .with_topics(vec![topic]);
    // Not retried: by then the producer might have begun another transaction.
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let response = cluster.leader(&partition.topic, partition.index)?.call(&request)?;
    for answer in response.markers.iter().flat_map(|marker| &marker.topics).flat_map(|topic| &topic.partitions) {
        check(answer.error_code, || format!("cannot write an abort marker to {partition}"))?;
    }
    output::confirm(&format!("aborted the transaction at offset {start_offset} of {partition}"));
    Ok(())
}
