//! Reading the dirty part of a log: to learn its keys, or only to look for tombstones.

use std::cell::RefCell;
use std::ops::Range;

use super::key_map::{Full, KeyMap};
use super::reader::{Input, Reader};
use super::workshop::Workshop;
use crate::record::Record;
use crate::storage::{Aborted, StorageError};

/// The records of one segment that were mapped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub records: u64,
    /// Superseded, aborted, or without a key.
    pub doomed: u64,
    /// Whether one is transactional, which it must not stay.
    pub transactional: bool,
}

pub struct Mapping {
    pub latest: KeyMap,
    /// Where the map became full, or else the end of the range.
    pub below: i64,
    /// One for each input.
    pub tallies: Vec<Tally>,
    /// Offsets that include every tombstone and marker that was mapped.
    pub tombstones: Option<Range<i64>>,
    pub first_marker: Option<i64>,
    pub keyless: u64,
}

impl Mapping {
    /// Maps as much of `range`, from its start, as the memory allows.
    pub async fn build(
        workshop: &Workshop,
        inputs: &[Input],
        range: Range<i64>,
        aborted: &Aborted,
    ) -> Result<Self, StorageError> {
        let most_records = range.end.saturating_sub(range.start).max(0).unsigned_abs();
        let latest = KeyMap::new(most_records, workshop.allowance.key_bytes, uuid::Uuid::new_v4().as_bytes())?;
        let tallies = vec![Tally::default(); inputs.len()];
        let mut mapping = Self { latest, below: range.end, tallies, tombstones: None, first_marker: None, keyless: 0 };
        for (index, input) in inputs.iter().enumerate() {
            if range.is_empty() || input.info.end <= range.start {
                continue;
            }
            let shared = RefCell::new(&mut mapping);
            let foresee = |record: &Record| shared.borrow().latest.prefetch(record.key);
            let is_full = |record: &Record| shared.borrow_mut().add(inputs, index, record).is_err();
            let seen = scan(workshop, input, range.start, aborted, foresee, is_full).await?;
            let tally = &mut mapping.tallies[index];
            tally.records += seen.aborted_records + seen.marker_count;
            tally.doomed += seen.aborted_records;
            tally.transactional = seen.transactional;
            if let Some(markers) = seen.markers {
                mapping.first_marker.get_or_insert(markers.start);
                let known = mapping.tombstones.unwrap_or(markers.clone());
                mapping.tombstones = Some(known.start.min(markers.start)..known.end.max(markers.end));
            }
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
    transactional: bool,
    aborted_records: u64,
    marker_count: u64,
    markers: Option<Range<i64>>,
}

/// Shows `stop_at` each committed record from offset `from` on, until it returns true. `foresee` sees it earlier.
pub async fn scan(
    workshop: &Workshop,
    input: &Input,
    from: i64,
    aborted: &Aborted,
    foresee: impl Fn(&Record),
    mut stop_at: impl FnMut(&Record) -> bool,
) -> Result<Seen, StorageError> {
    let (mut reader, mut scratch, mut seen) = (Reader::open(workshop, input).await?, Vec::new(), Seen::default());
    while let Some(checked) = reader.next().await? {
        let header = checked.batch.header();
        if header.next_offset() <= from || header.record_count == 0 {
            continue;
        }
        if header.is_control() {
            seen.marker_count += 1;
            seen.markers.get_or_insert(header.base_offset..header.base_offset).end = header.next_offset();
        } else if aborted.includes(header) {
            seen.aborted_records += u64::from(header.record_count.unsigned_abs());
        } else {
            seen.transactional |= header.is_transactional();
            for record in
                checked.batch.records(&mut scratch).map_err(|error| checked.damaged(error))?.foreseen(&foresee)
            {
                let record = record.map_err(|error| checked.damaged(error))?;
                if record.offset >= from && stop_at(&record) {
                    return Ok(Seen { stopped_at: Some(record.offset), ..seen });
                }
            }
        }
    }
    Ok(seen)
}
