//! What the coordinators know about transactional ids.

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{DescribeTransactionsRequest, ListTransactionsRequest, TransactionalId};
use serde::Serialize;

use crate::cli::tools::wire::{Partition, only, text};
use crate::client::{self, Cluster, check};

pub const ONGOING: &str = "Ongoing";
/// In these, partitions still wait for their markers.
pub const OPEN_STATES: [&str; 4] = [ONGOING, "PrepareCommit", "PrepareAbort", "PrepareEpochFence"];

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Listed {
    pub transactional_id: String,
    pub state: String,
    pub producer_id: i64,
    pub coordinator: i32,
}

#[derive(Serialize)]
pub struct Description {
    #[serde(flatten)]
    pub listed: Listed,
    pub producer_epoch: i16,
    pub timeout_ms: i32,
    /// Only while a transaction is open.
    pub started_at_ms: Option<i64>,
    pub partitions: Vec<Partition>,
}

/// The ids that `nodes` coordinate, in order.
pub fn list(cluster: &mut Cluster, nodes: &[i32], only_open: bool) -> client::Result<Vec<Listed>> {
    let states = if only_open { OPEN_STATES.map(text).into() } else { Vec::new() };
    let request = ListTransactionsRequest::default().with_state_filters(states);
    let mut all = Vec::new();
    for &node in nodes {
        let response = cluster.node(node)?.call(&request)?;
        check(response.error_code, || format!("cannot list the transactions of broker {node}"))?;
        all.extend(response.transaction_states.into_iter().map(|found| Listed {
            transactional_id: found.transactional_id.to_string(),
            state: found.transaction_state.to_string(),
            producer_id: found.producer_id.0,
            coordinator: node,
        }));
    }
    all.sort();
    // An id that is changing coordinators may be listed by both.
    all.dedup_by(|a, b| a.transactional_id == b.transactional_id);
    Ok(all)
}

pub fn describe(cluster: &mut Cluster, id: &str) -> anyhow::Result<Description> {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![TransactionalId(text(id))]);
    let not_found = ResponseError::TransactionalIdNotFound.code();
    let (coordinator, answers) = cluster.retry(|cluster| {
        let node = cluster.transaction_coordinator_id(id)?;
        let mut answers = cluster.node(node)?.call(&request)?.transaction_states;
        answers.retain(|answer| answer.error_code != not_found);
        for answer in &answers {
            check(answer.error_code, || format!("cannot describe transactional id {id:?}"))?;
        }
        Ok((node, answers))
    })?;
    let found = only(answers).ok().with_context(|| format!("transactional id {id:?} does not exist"))?;
    let state = found.transaction_state.to_string();
    let started_at_ms = OPEN_STATES.contains(&state.as_str()).then_some(found.transaction_start_time_ms);
    let mut partitions = Vec::new();
    for topic in &found.topics {
        partitions.extend(topic.partitions.iter().map(|&index| Partition::new(&topic.topic, index)));
    }
    partitions.sort();
    Ok(Description {
        listed: Listed { transactional_id: id.into(), state, producer_id: found.producer_id.0, coordinator },
        producer_epoch: found.producer_epoch,
        timeout_ms: found.transaction_timeout_ms,
        started_at_ms,
        partitions,
    })
}
