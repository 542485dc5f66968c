//! Writing markers to the partitions that this broker leads.

use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use serde::{Deserialize, Serialize};

use crate::broker::Shard;
use crate::broker::questions::Ask;
use crate::cluster::OFFSETS_TOPIC;
use crate::group::error_code;
use crate::partition::{Acks, Appended, LogId, Partition};
use crate::record::Marker;
use crate::runtime::{now_ms, timeout};

/// One slow partition holds up the markers that came with it for this long at most.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct MarkerWrite {
    pub log: LogId,
    pub marker: Marker,
    /// Whether the epoch is above that of the transaction's records.
    pub bumped_epoch: bool,
}

#[derive(Serialize, Deserialize)]
pub struct WriteMarkers(pub Vec<MarkerWrite>);

impl Ask for WriteMarkers {
    type Answer = Vec<i16>;

    async fn answer(self, shard: Rc<Shard>) -> Vec<i16> {
        shard.write_markers(self.0).await.into_iter().map(error_code).collect()
    }
}

impl Shard {
    /// Returns once each marker is as safe as a record produced with `acks=all`, or has failed. Those of one shard
    /// share a message and a sync.
    pub async fn write_markers(&self, writes: Vec<MarkerWrite>) -> Vec<Result<(), ResponseError>> {
        let mut results = vec![Err(ResponseError::UnknownTopicOrPartition); writes.len()];
        let mut shares = vec![Vec::new(); self.node.mailboxes.len()];
        self.with_image(|image| {
            for (place, write) in writes.into_iter().enumerate() {
                if let Some((topic, _)) = image.partition(write.log) {
                    shares[self.node.owner(&topic.name, write.log.partition)].push((place, write));
                }
            }
        });
        let write_share = |(owner, share): (usize, Vec<(usize, MarkerWrite)>)| {
            self.node.on_shard(owner, |shard| async move {
                let written = share.iter().map(|(_, write)| timeout(PATIENCE, shard.write_own_marker(*write)));
                share.iter().map(|(place, _)| *place).zip(join_all(written).await).collect::<Vec<_>>()
            })
        };
        let written = join_all(shares.into_iter().enumerate().filter(|(_, share)| !share.is_empty()).map(write_share));
        for (place, result) in written.await.into_iter().flatten() {
            results[place] = result.unwrap_or(Err(ResponseError::RequestTimedOut));
        }
        results
    }

    async fn write_own_marker(&self, write: MarkerWrite) -> Result<(), ResponseError> {
        let partition = self.partitions.get(write.log).map_err(|error| error.code())?;
        partition.log().store().room().await;
        if *partition.log().topic != *OFFSETS_TOPIC {
            let appended = append(&partition, write)?;
            return partition.acknowledged(appended, Acks::All).await.map_err(|error| error.code());
        }
        let host = self.groups.host(write.log.partition).map_err(|_| ResponseError::NotLeaderOrFollower)?;
        let written = host.ask_appending(|groups, basis| {
            *basis = Some(append(host.partition(), write)?);
            groups.end_transaction(write.marker.producer_id, write.marker.commit);
            Ok(())
        });
        written.await?
    }
}

fn append(
    partition: &Partition,
    MarkerWrite { marker, bumped_epoch, .. }: MarkerWrite,
) -> Result<Appended, ResponseError> {
    // Records in the marker's own epoch are the next transaction's, so this is a late copy of the last one's marker.
    if bumped_epoch && partition.open_transaction_epoch(marker.producer_id) == Some(marker.producer_epoch) {
        return Err(ResponseError::InvalidProducerEpoch);
    }
    partition.append_marker(marker, now_ms()).map_err(|error| error.code())
}
