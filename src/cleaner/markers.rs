//! Finding the markers whose transactions have no record left.

use std::collections::HashSet;

use super::reader::{Input, Reader};
use super::workshop::Workshop;
use crate::storage::StorageError;

/// Further ones wait for the next pass.
const MAX_SPENT: usize = 1 << 20;

#[derive(Default)]
pub struct Markers {
    /// Their offsets, in order.
    pub spent: Vec<i64>,
    pub first_kept: Option<i64>,
}

impl Markers {
    /// Looks at those below `below`, where all is compacted. `pinned` are the ends of batches that must stay.
    pub async fn find(workshop: &Workshop, inputs: &[Input], below: i64, pinned: &[i64]) -> Result<Self, StorageError> {
        let (mut markers, mut with_records) = (Self::default(), HashSet::new());
        for input in inputs.iter().take_while(|input| input.info.base < below) {
            let mut reader = Reader::open(workshop, input).await?;
            while let Some(checked) = reader.next().await?.filter(|it| it.batch.header().base_offset < below) {
                let header = checked.batch.header();
                if !header.is_control() {
                    with_records.extend(Some(header.producer_id).filter(|&id| id >= 0 && header.record_count > 0));
                } else if with_records.remove(&header.producer_id)
                    || pinned.binary_search(&header.next_offset()).is_ok()
                    || markers.spent.len() == MAX_SPENT
                {
                    markers.first_kept.get_or_insert(header.base_offset);
                } else {
                    markers.spent.push(header.base_offset);
                }
            }
        }
        Ok(markers)
    }
}
