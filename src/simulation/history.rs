//! What clients were shown and promised, and the checks on it.

use std::collections::BTreeMap;

use super::log::{Batch, State};
use super::plan::PARTITIONS;

pub type Check = Result<(), String>;

#[derive(Debug, PartialEq, Eq)]
pub struct Summary {
    pub acknowledged_amid_faults: u64,
    pub commits_amid_faults: u64,
    pub events: u64,
}

#[derive(Default)]
pub struct History {
    partitions: [Committed; PARTITIONS as usize],
    pub acknowledged: u64,
}

#[derive(Default)]
struct Committed {
    /// Every batch that was acknowledged, or was below the high watermark of any replica, by offset.
    batches: BTreeMap<i64, Batch>,
    /// Records below this were deleted on request.
    deleted_below: i64,
    last_acknowledged: u64,
}

pub fn is_compacted(partition: i32) -> bool {
    partition == PARTITIONS - 1
}

impl History {
    /// Replicas must agree below their high watermarks, and no offset may ever stand for another record.
    pub fn commit(&mut self, partition: i32, batch: Batch) -> Check {
        let batches = &mut self.partitions[partition as usize].batches;
        match batches.range(..batch.next).next_back().filter(|(_, known)| known.next > batch.base) {
            Some((_, known)) if known.id != batch.id => {
                Err(format!("in partition {partition}, {batch:?} is where {known:?} was committed as well"))
            }
            Some(_) => Ok(()),
            None => {
                batches.insert(batch.base, batch);
                Ok(())
            }
        }
    }

    pub fn acknowledge(&mut self, partition: i32, batch: Batch) -> Check {
        self.acknowledged += 1;
        let last = &mut self.partitions[partition as usize].last_acknowledged;
        *last = batch.id.max(*last);
        self.commit(partition, batch)
    }

    pub fn delete_below(&mut self, partition: i32, offset: i64) {
        let deleted_below = &mut self.partitions[partition as usize].deleted_below;
        *deleted_below = offset.max(*deleted_below);
    }

    /// Whether each partition has acknowledged a batch that is newer than `id`.
    pub fn all_acknowledged_after(&self, id: u64) -> bool {
        self.partitions.iter().all(|partition| partition.last_acknowledged > id)
    }

    /// For a replica that has caught up, at the end of a run.
    pub fn check_complete(&self, partition: i32, log: &State) -> Check {
        let Committed { batches, deleted_below, .. } = &self.partitions[partition as usize];
        if is_compacted(partition) {
            let (found, wanted) = (table(&log.batches), table(batches.values()));
            return if found == wanted { Ok(()) } else { Err(format!("the table is {found:?}, and not {wanted:?}")) };
        }
        let is_missing = |batch: &&Batch| batch.next > *deleted_below && !log.batches.contains(batch);
        match batches.values().find(is_missing) {
            Some(batch) => Err(format!("partition {partition} has lost {batch:?}")),
            None => Ok(()),
        }
    }
}

fn table<'a>(batches: impl IntoIterator<Item = &'a Batch>) -> BTreeMap<u8, u64> {
    let latest: BTreeMap<_, _> = batches.into_iter().filter_map(|batch| Some((batch.key?, batch))).collect();
    latest.into_iter().filter(|(_, batch)| !batch.is_tombstone).map(|(key, batch)| (key, batch.id)).collect()
}
