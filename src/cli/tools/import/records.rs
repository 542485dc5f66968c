//! One round of copying: a fetch from each of the source's leaders, and the appends that follow from it.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError::{LeaderNotAvailable, OffsetNotAvailable, OffsetOutOfRange};

use super::copy::{Extent, Fault, Piece};
use super::{Importer, source, target};
use crate::cli::tools::offsets;
use crate::cli::tools::wire::Partition;
use crate::client::{Cluster, Error, Result, check};
use crate::runtime::now_ms;

/// A partition that is in trouble is left for the next round, so that it holds up no other.
#[derive(Default)]
pub struct Round {
    pub has_advanced: bool,
    /// An error that may pass by itself.
    pub trouble: Option<Error>,
}

impl Importer {
    pub(super) fn copy_records(&mut self) -> Round {
        let round = &mut Round::default();
        let unknown = self.copies.unfinished().filter(|(_, copy)| !copy.is_known);
        self.send(unknown.map(|(partition, _)| (partition, None)).collect(), round);

        let all = self.copies.unfinished().map(|(partition, _)| partition);
        self.doubt(&Vec::from_iter(all.filter(|it| self.source.known_leader(&it.topic, it.index).is_none())));

        let unfinished = self.copies.unfinished().count();
        let known = self.copies.unfinished().filter(|(_, copy)| copy.is_known).map(|(partition, _)| (partition, ()));
        for (leader, led) in by_present_leader(&mut self.source, known, round) {
            let led: Vec<_> = led.into_iter().map(|(partition, ())| partition).collect();
            match self.read(leader, &led, round) {
                Ok(pieces) => self.send(pieces, round),
                Err(error) => {
                    self.doubt(&led);
                    self.note_failure(&led, error, round);
                }
            }
            self.report.progress(&self.copies);
        }
        round.has_advanced |= self.copies.unfinished().count() < unfinished;
        self.rounds += 1;
        if round.trouble.is_some() {
            for cluster in [&mut self.source, &mut self.target] {
                cluster.forget();
                // If this fails, so will the next round, which reports it.
                let _ = cluster.retry(|cluster| cluster.metadata(None, false));
            }
        }
        std::mem::take(round)
    }

    fn read(&mut self, leader: i32, led: &[Partition], round: &mut Round) -> Result<Vec<(Partition, Option<Piece>)>> {
        let leader = self.source.node(leader)?;
        for partition in led {
            self.copies.get(partition).into_iter().for_each(|copy| copy.note_connection(leader.opened_at()));
        }
        let fetched = source::fetch(leader, &self.copies, led, self.rounds)?;
        let (mut pieces, mut outside) = (Vec::new(), Vec::new());
        for (partition, data) in fetched.partitions {
            // Tiered storage can answer with nothing where there are records, but it never holds a compacted topic.
            let is_compacted = self.copies.0.get(&partition.topic).is_some_and(|topic| topic.settings.is_compacted());
            let Some(copy) = self.copies.get(&partition) else { continue };
            if data.error_code == OffsetOutOfRange.code() {
                outside.push(partition);
            } else if let Err(error) = check(data.error_code, || format!("cannot read {partition} at the source")) {
                copy.doubt();
                self.note_failure(&[partition], error, round);
            } else if data.diverging_epoch.end_offset >= 0 {
                self.note_divergence(&partition, round);
            } else {
                let offset = copy.position().0;
                match copy.digest(&data, is_compacted && fetched.is_silent) {
                    Ok(Some(piece)) => pieces.push((partition, Some(piece))),
                    Ok(None) if fetched.is_silent && copy.behind() > 0 => {
                        let action = format!("the source sends nothing from offset {offset} of {partition}");
                        round.trouble.get_or_insert(Error::Refused { action, error: OffsetNotAvailable });
                    }
                    Ok(None) => {}
                    Err(Fault::Diverged) => self.give_up(&partition.topic, lost(&partition, offset + 1)),
                    Err(fault) => self.give_up(&partition.topic, format!("at offset {offset} of {partition}, {fault}")),
                }
            }
        }
        let starts = offsets::starts(&mut self.source, &outside).map_err(|error| round.trouble = Some(error));
        for (partition, start) in starts.unwrap_or_default() {
            match self.copies.get(&partition) {
                Some(copy) if start > copy.position().0 => (copy.source_start, round.has_advanced) = (start, true),
                _ => self.note_divergence(&partition, round),
            }
        }
        Ok(pieces)
    }

    /// Without a piece, the target is only asked what it has.
    fn send(&mut self, pieces: Vec<(Partition, Option<Piece>)>, round: &mut Round) {
        for (leader, mut led) in by_present_leader(&mut self.target, pieces, round) {
            led.retain(|(partition, _)| self.copies.get(partition).is_some());
            let mut entries = Vec::with_capacity(led.len());
            for (partition, piece) in &led {
                let topic = self.copies.0.get_mut(&partition.topic).expect("it was just found");
                let copy = &mut topic.partitions[partition.index as usize];
                copy.is_known = false;
                entries.push(match piece {
                    Some(piece) => target::append(partition, topic.origin, copy.stored.end, piece),
                    None => target::question(partition, topic.origin),
                });
            }
            let results = match self.target.node(leader).and_then(|leader| target::send(leader, &entries)) {
                Ok(results) => results,
                Err(error) => {
                    self.note_failure(&Vec::from_iter(led.into_iter().map(|(partition, _)| partition)), error, round);
                    continue;
                }
            };
            for ((partition, piece), result) in led.into_iter().zip(results) {
                match (result, self.copies.get(&partition), piece) {
                    (Err(error), ..) => self.note_failure(&[partition], error, round),
                    (Ok(_), None, _) => {}
                    (Ok((stored, holdings)), Some(copy), None) => copy.note_found(stored, holdings, now_ms()),
                    (Ok((stored, _)), Some(_), Some(piece)) => {
                        self.note_copied(&partition, &piece, stored);
                        round.has_advanced = true;
                    }
                }
            }
        }
    }

    fn note_copied(&mut self, partition: &Partition, piece: &Piece, stored: Extent) {
        let (name, now_ms) = (&partition.topic, now_ms());
        let topic = self.copies.0.get_mut(name).expect("it was just found");
        let copy = &mut topic.partitions[partition.index as usize];
        if piece.skips {
            self.report.warn(format!("the source deleted records of {partition} before they were copied"));
        } else if topic.settings.tombstone_ms().is_some_and(|ms| copy.may_miss_tombstones(piece, now_ms - ms)) {
            self.report.warn(format!(
                "the copy of topic {name:?} has taken longer than its delete.retention.ms, and may have missed \
                 tombstones or transactions' markers; delete it at the target, and import it again"
            ));
        }
        copy.note_stored(piece, stored, now_ms);
        topic.copied_bytes += piece.batches.len() as u64;
    }

    fn doubt(&mut self, partitions: &[Partition]) {
        for partition in partitions {
            self.copies.get(partition).into_iter().for_each(|copy| copy.doubt());
        }
    }

    fn note_divergence(&mut self, partition: &Partition, round: &mut Round) {
        let Some(copy) = self.copies.get(partition) else { return };
        let action = lost(partition, copy.stored.end);
        if copy.note_divergence() {
            self.give_up(&partition.topic, action);
        } else {
            round.trouble.get_or_insert(Error::Refused { action, error: OffsetOutOfRange });
        }
    }

    fn note_failure(&mut self, partitions: &[Partition], error: Error, round: &mut Round) {
        if error.is_retriable() {
            round.trouble.get_or_insert(error);
        } else {
            partitions.iter().for_each(|partition| self.give_up(&partition.topic, error.to_string()));
        }
    }
}

fn lost(partition: &Partition, end: i64) -> String {
    format!("the source no longer has what was copied of {partition} below offset {end}, as after an unclean election")
}

/// Leaves out those that have no leader now.
fn by_present_leader<T>(
    cluster: &mut Cluster,
    items: impl IntoIterator<Item = (Partition, T)>,
    round: &mut Round,
) -> BTreeMap<i32, Vec<(Partition, T)>> {
    let mut led = BTreeMap::<_, Vec<_>>::new();
    for (partition, item) in items {
        match cluster.known_leader(&partition.topic, partition.index) {
            Some(leader) => led.entry(leader).or_default().push((partition, item)),
            None => {
                let leaderless =
                    || Error::Refused { action: format!("cannot copy {partition}"), error: LeaderNotAvailable };
                round.trouble.get_or_insert_with(leaderless);
            }
        }
    }
    led
}
