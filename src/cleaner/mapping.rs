//! Reading the dirty part of a log: to learn its keys, or only to look for tombstones.

use std::ops::Range;

use super::keep::is_exempt;
use super::key_map::{Full, KeyMap};
use super::reader::{Input, Reader};
use super::workshop::Workshop;
use crate::record::Record;
use crate::storage::StorageError;

/// The records of one segment that were mapped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub records: u64,
    /// Superseded, or without a key.
    pub doomed: u64,
}

pub struct Mapping {
    pub latest: KeyMap,
    /// Where the map became full, or else the end of the range.
    pub below: i64,
    /// One for each input.
    pub tallies: Vec<Tally>,
    /// Offsets that include every tombstone that was mapped.
    pub tombstones: Option<Range<i64>>,
    pub keyless: u64,
}

impl Mapping {
    /// Maps as much of `range`, from its start, as the memory allows.
    pub async fn build(workshop: &Workshop, inputs: &[Input], range: Range<i64>) -> Result<Self, StorageError> {
        let most_records = range.end.saturating_sub(range.start).max(0).unsigned_abs();
        let latest = KeyMap::new(most_records, workshop.allowance.key_bytes, uuid::Uuid::new_v4().as_bytes())?;
        let tallies = vec![Tally::default(); inputs.len()];
        let mut mapping = Self { latest, below: range.end, tallies, tombstones: None, keyless: 0 };
        for (index, input) in inputs.iter().enumerate() {
            if range.is_empty() || input.info.end <= range.start {
                continue;
            }
            let seen = scan(workshop, input, range.start, |record| mapping.add(inputs, index, record).is_err()).await?;
            mapping.tallies[index].records += seen.exempt_batches;
            if let Some(offset) = seen.stopped_at {
                mapping.below = offset;
                break;
            }
        }
        Ok(mapping)
    }

    fn add(&mut self, inputs: &[Input], index: usize, record: &Record) -> Result<(), Full> {
        match record.key {
            Some(key) => {
                if let Some(superseded) = self.latest.insert(key, record.offset)? {
                    self.tallies[inputs[..index].partition_point(|input| input.info.end <= superseded)].doomed += 1;
                }
                if record.value.is_none() {
                    self.tombstones.get_or_insert(record.offset..record.offset).end = record.offset + 1;
                }
            }
            None => {
                self.tallies[index].doomed += 1;
                self.keyless += 1;
            }
        }
        self.tallies[index].records += 1;
        Ok(())
    }
}

#[derive(Default)]
pub struct Seen {
    pub stopped_at: Option<i64>,
    exempt_batches: u64,
}

/// Shows `stop_at` each record from offset `from` on that compaction may touch, until it returns true.
pub async fn scan(
    workshop: &Workshop,
    input: &Input,
    from: i64,
    mut stop_at: impl FnMut(&Record) -> bool,
) -> Result<Seen, StorageError> {
    let (mut reader, mut scratch, mut seen) = (Reader::open(workshop, input).await?, Vec::new(), Seen::default());
    while let Some(checked) = reader.next().await? {
        let header = checked.batch.header();
        if is_exempt(header) {
            seen.exempt_batches += 1;
        } else if header.next_offset() > from && header.record_count != 0 {
            for record in checked.batch.records(&mut scratch).map_err(|error| checked.damaged(error))? {
                let record = record.map_err(|error| checked.damaged(error))?;
                if record.offset >= from && stop_at(&record) {
                    return Ok(Seen { stopped_at: Some(record.offset), ..seen });
                }
            }
        }
    }
    Ok(seen)
}
