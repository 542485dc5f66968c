//! What producers, and partitions' leaders on their behalf, ask of the coordinator.

use std::sync::Arc;

use kafka_protocol::ResponseError::{self, *};

use super::coordinator::{Setback, Transactions};
use super::entry::{Entry, LAST_EPOCH};
use super::records::{Producer, State, Transaction};
use super::weight;
use crate::coordinator::{Claim, MAX_STRING_BYTES, Name};

pub fn check_transactional_id(id: &str) -> Result<(), ResponseError> {
    if (1..=MAX_STRING_BYTES).contains(&id.len()) { Ok(()) } else { Err(InvalidRequest) }
}

impl Transactions {
    /// Fences whoever held the id, after aborting its open transaction. A producer that says who it was, as
    /// `current`, must not itself have been fenced.
    pub fn init_producer(&mut self, id: &str, timeout_ms: i32, current: Option<Producer>) -> Result<Producer, Setback> {
        check_transactional_id(id)?;
        if !(1..=self.config.max_timeout_ms).contains(&timeout_ms) {
            return Err(InvalidTransactionTimeout.into());
        }
        if !self.ids.contains_key(id) {
            self.make_room(id, Claim::Newcomer, weight::of_id(id))?;
        }
        let mut new_id = || self.spare_producer_id.take().ok_or(Setback::NeedsProducerId);
        let Some(entry) = self.ids.get_mut(id) else {
            let entry = Entry::new(new_id()?, timeout_ms);
            // An expired producer may have said who it was, and may have to ask twice.
            self.ids.insert(Name::new(id), Entry { predecessor: current, ..entry });
            return Ok(self.store_and_answer(id));
        };
        let is_repeat = current.is_some() && current == entry.predecessor;
        if !is_repeat
            && current.is_some_and(|current| current != entry.stored.producer && current != entry.next_producer())
        {
            return Err(ProducerFenced.into());
        }
        if entry.stored.state == State::Ongoing {
            entry.decide(false, true);
            self.store(id);
            return Err(Setback::AwaitsMarkers);
        }
        if entry.stored.state.awaits_markers() {
            return Err(Setback::AwaitsMarkers);
        }
        match entry.stored.producer.epoch.checked_add((!is_repeat).into()) {
            Some(epoch @ ..=LAST_EPOCH) => entry.stored.producer.epoch = epoch,
            _ => entry.rotate(new_id()?),
        }
        entry.predecessor = current;
        let stored = &mut entry.stored;
        (stored.state, stored.timeout_ms, stored.started_at) = (State::Empty, timeout_ms, -1);
        Ok(self.store_and_answer(id))
    }

    /// Begins a transaction if none is open. The caller has checked that the partitions exist.
    pub fn add_partitions(&mut self, id: &str, producer: Producer, added: &[(Arc<str>, i32)]) -> Result<(), Setback> {
        let (now, max_batch_bytes) = (self.now.unix_ms, self.max_batch_bytes);
        let entry = self.entry_between_markers(id, producer)?;
        let is_open = entry.stored.state == State::Ongoing;
        if is_open && added.iter().all(|(topic, partition)| entry.stored.contains(topic, *partition)) {
            return Ok(());
        }
        let started_at = if is_open { entry.stored.started_at } else { now };
        let mut grown = Transaction { state: State::Ongoing, started_at, ..entry.stored.clone() };
        for (topic, partition) in added {
            grown.partitions.entry(topic.clone()).or_default().insert(*partition);
        }
        // With room to spare, so that the record that ends the transaction is sure to fit.
        let size = grown.record(id).size() + Transaction::TAG_BYTES;
        if size > max_batch_bytes {
            tracing::warn!(
                "the transaction of {id:?} can take no more partitions: their list would need {size} bytes, and \
                 max.message.bytes of __transaction_state leaves {max_batch_bytes}"
            );
            return Err(PolicyViolation.into());
        }
        let growth = weight::of_partitions(&grown) - weight::of_partitions(&entry.stored);
        self.make_room(id, Claim::Resident, growth)?;
        *self.entry_between_markers(id, producer)? = Entry { stored: grown, predecessor: None };
        self.store(id);
        Ok(())
    }

    /// Says of each partition whether it is in the producer's open transaction.
    pub fn verify(&mut self, id: &str, producer: Producer, asked: &[(Arc<str>, i32)]) -> Result<Vec<bool>, Setback> {
        let stored = &self.entry_between_markers(id, producer)?.stored;
        Ok(asked.iter().map(|(topic, partition)| stored.contains(topic, *partition)).collect())
    }

    /// Returns who the producer is from now on. That changes only with `bump_epoch`, which newer clients ask for so
    /// that no late request of this transaction can pass for one of the next.
    pub fn end(&mut self, id: &str, producer: Producer, commit: bool, bump_epoch: bool) -> Result<Producer, Setback> {
        check_transactional_id(id)?;
        let mut new_id = || self.spare_producer_id.take().ok_or(Setback::NeedsProducerId);
        let entry = self.ids.get_mut(id).ok_or(InvalidProducerIdMapping)?;
        let state = entry.stored.state;
        let is_repeat = state.outcome().is_some()
            && if bump_epoch { entry.predecessor == Some(producer) } else { entry.is_held_by(producer) };
        if is_repeat {
            return match state.outcome() {
                // The coordinator may have aborted it, and then the producer has done nothing invalid.
                Some(false) if commit && bump_epoch => Err(ProducerFenced.into()),
                outcome if outcome != Some(commit) => Err(InvalidTxnState.into()),
                _ if entry.next_producer().epoch <= LAST_EPOCH => Ok(entry.next_producer()),
                // It was aborted by a timer or a successor, which took the last epoch and brought no new id.
                _ if state.awaits_markers() => Err(Setback::AwaitsMarkers),
                _ => {
                    entry.rotate(new_id()?);
                    Ok(self.store_and_answer(id))
                }
            };
        }
        entry.admit(producer)?;
        // A client that leaves adding partitions to their leaders cannot know whether any was added.
        if state != State::Ongoing && (commit || !bump_epoch) {
            return Err(InvalidTxnState.into());
        }
        if bump_epoch && producer.epoch == LAST_EPOCH {
            entry.stored.next_producer_id = Some(new_id()?);
        }
        entry.decide(commit, bump_epoch);
        if entry.stored.partitions.is_empty() {
            entry.complete();
        }
        Ok(self.store_and_answer(id))
    }

    fn store_and_answer(&mut self, id: &str) -> Producer {
        self.store(id);
        self.ids[id].next_producer()
    }

    fn entry_between_markers(&mut self, id: &str, producer: Producer) -> Result<&mut Entry, Setback> {
        check_transactional_id(id)?;
        let entry = self.ids.get_mut(id).ok_or(InvalidProducerIdMapping)?;
        entry.admit(producer)?;
        Ok(entry)
    }
}

impl Entry {
    /// Whether `producer` holds the id, with no markers outstanding.
    fn admit(&self, producer: Producer) -> Result<(), Setback> {
        let stored = &self.stored;
        if stored.state.awaits_markers() && producer == self.next_producer() {
            Err(Setback::AwaitsMarkers)
        } else if self.is_held_by(producer) {
            Ok(())
        } else if producer.id == stored.producer.id || Some(producer.id) == stored.previous_producer_id {
            Err(ProducerFenced.into())
        } else {
            Err(InvalidProducerIdMapping.into())
        }
    }
}
