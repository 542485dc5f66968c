//! The Import request: asking the target how far its logs have come, and appending to them.

use anyhow::bail;
use kafka_protocol::protocol::Message;

use super::check_answer;
use super::copy::{Extent, Piece};
use crate::cli::tools::wire::{Partition, text};
use crate::client::{Cluster, Connection, Error, Result, check};
use crate::protocol::{Holdings, ImportPartition, ImportRequest};

/// Less than the time for which a copy may stand still.
const TIMEOUT_MS: i32 = 20_000;
/// Each question may cost the broker a read from disk.
const PARTITIONS_PER_REQUEST: usize = 256;

/// Before anything is changed, finds out whether the target is Corelane and lets us import.
pub fn check_access(target: &mut Cluster) -> anyhow::Result<()> {
    match target.any()?.call_version(&ImportRequest::default(), ImportRequest::VERSIONS.max) {
        Err(Error::Disconnected { address, .. }) => {
            bail!("the broker at {address} takes no imports: --brokers must name Corelane, and --from the source")
        }
        response => Ok(check(response?.error_code, || "importing needs ClusterAction on the target cluster".into())?),
    }
}

pub fn question(partition: &Partition, origin: u32) -> ImportPartition {
    ImportPartition { topic: text(&partition.topic), index: partition.index, origin, end: -1, ..Default::default() }
}

pub fn append(partition: &Partition, origin: u32, end: i64, piece: &Piece) -> ImportPartition {
    ImportPartition { end, log_start: piece.log_start, batches: piece.batches.clone(), ..question(partition, origin) }
}

pub type Answer = Result<(Extent, Option<Holdings>)>;

/// One answer for each entry, in order.
pub fn send(leader: &mut Connection, entries: &[ImportPartition]) -> Result<Vec<Answer>> {
    let mut results = Vec::with_capacity(entries.len());
    for entries in entries.chunks(PARTITIONS_PER_REQUEST) {
        let request = ImportRequest { timeout_ms: TIMEOUT_MS, partitions: entries.to_vec() };
        let response = leader.call_version(&request, ImportRequest::VERSIONS.max)?;
        check(response.error_code, || format!("cannot import into the broker at {}", leader.address()))?;
        if response.partitions.len() != entries.len() {
            let reason = "it leaves out partitions that it was asked about".into();
            return Err(Error::BadResponse { address: leader.address().into(), reason });
        }
        results.extend(entries.iter().zip(response.partitions).map(|(entry, result)| {
            let action = || format!("cannot import into {}", Partition::new(&entry.topic, entry.index));
            check_answer(result.error_code, Some(&result.error_message), action)?;
            let open_transaction = Some(result.open_transaction).filter(|&offset| offset >= 0);
            Ok((Extent { start: result.start, end: result.end, open_transaction }, result.holdings))
        }));
    }
    Ok(results)
}
