use std::time::Duration;

use kafka_protocol::ResponseError::*;

use super::{TIMEOUT_MS, aged, at, load};
use crate::coordinator::{Malformed, Record};
use crate::txn::Setback::{AwaitsMarkers, NeedsProducerId, Refused};
use crate::txn::entry::LAST_EPOCH;
use crate::txn::{Coordinator, Decision, Producer, Setback, State, Transactions, records};

const ID: &str = "id";
const FENCED: Setback = Refused(ProducerFenced);

const fn producer(id: i64, epoch: i16) -> Producer {
    Producer { id, epoch }
}

struct Rig {
    coordinator: Coordinator,
    log: Vec<Record>,
    decisions: Vec<Decision>,
    epoch: i32,
    now: Duration,
    last_producer_id: i64,
}

impl Rig {
    /// Producer 1 holds the id, in this epoch.
    fn at_epoch(epoch: i16) -> Self {
        let (log, now) = (vec![aged(ID, 1, epoch)], Duration::ZERO);
        Self { coordinator: load(&log, 0, now).0, log, decisions: vec![], epoch: 0, now, last_producer_id: 1 }
    }

    fn step<T>(&mut self, input: impl FnOnce(&mut Transactions) -> T) -> T {
        let (answer, output) = self.coordinator.step(at(self.now), input);
        self.log.extend(output.batches.into_iter().flatten());
        self.decisions.extend(output.effects);
        answer
    }

    fn ask<T>(&mut self, input: impl Fn(&mut Transactions) -> Result<T, Setback>) -> Result<T, Setback> {
        match self.step(&input) {
            Err(NeedsProducerId) => {
                self.last_producer_id += 1;
                let id = self.last_producer_id;
                self.step(|all| all.supply_producer_id(id));
                self.step(input)
            }
            answer => answer,
        }
    }

    fn init(&mut self, current: Option<Producer>) -> Result<Producer, Setback> {
        self.ask(|all| all.init_producer(ID, TIMEOUT_MS, current))
    }

    fn add(&mut self, producer: Producer, partition: i32) -> Result<(), Setback> {
        self.ask(|all| all.add_partitions(ID, producer, &[("t".into(), partition)]))
    }

    fn end(&mut self, producer: Producer, commit: bool, bump: bool) -> Result<Producer, Setback> {
        self.ask(|all| all.end(ID, producer, commit, bump))
    }

    fn write_markers(&mut self) -> Decision {
        let decision = self.decisions.remove(0);
        self.step(|all| all.markers_written(&decision));
        decision
    }

    fn restart(&mut self) {
        self.epoch += 1;
        let (coordinator, output) = load(&self.log, self.epoch, self.now);
        (self.coordinator, self.decisions) = (coordinator, output.effects);
    }

    fn wait(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while let Some(deadline) = self.coordinator.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = deadline;
            self.step(Transactions::run_timers);
        }
        self.now = end;
    }

    fn state(&mut self) -> Option<State> {
        self.step(|all| all.get(ID).map(|stored| stored.state))
    }
}

#[test]
fn records_are_laid_out_as_kafkas() {
    let mut rig = Rig::at_epoch(3);
    rig.add(producer(1, 3), 7).unwrap();
    rig.end(producer(1, 3), true, true).unwrap();
    let (Record { key, value }, time) = (rig.log.pop().unwrap(), at(rig.now).unix_ms.to_be_bytes());
    let head = b"\0\x01\0\0\0\0\0\0\0\x01\0\x04\0\0\xea\x60\x02\x02\x02t\x02\0\0\0\x07\0";
    assert_eq!(key, b"\0\0\0\x02id");
    assert_eq!(value, Some([&head[..], &time, &time, b"\x01\x02\x02\0\x02"].concat()));
    let stored = rig.step(|all| all.get(ID).cloned());
    assert_eq!(records::decode(&key, value.as_deref()), Ok(Some((ID, stored))));
    assert_eq!(records::decode(&key, Some(head)), Err(Malformed::Truncated));

    let unflexible = [&b"\0\0\0\0\0\0\0\0\0\x01\0\x04\0\0\xea\x60\0\xff\xff\xff\xff"[..], &time, &time].concat();
    let (_, old) = records::decode(&key, Some(&unflexible)).unwrap().unwrap();
    assert_eq!(old.map(|old| (old.producer, old.state)), Some((producer(1, 4), State::Empty)));
}

#[test]
fn a_successor_waits_for_the_abort_and_then_fences() {
    let (mut rig, old) = (Rig::at_epoch(0), producer(1, 0));
    rig.add(old, 0).unwrap();
    assert_eq!([rig.init(None), rig.init(None)], [Err(AwaitsMarkers); 2]);
    let abort = rig.write_markers();
    assert_eq!((abort.commit, abort.producer, rig.decisions.len()), (false, producer(1, 1), 0));
    assert_eq!(rig.init(None), Ok(producer(1, 2)));
    rig.add(producer(1, 2), 0).unwrap();
    assert_eq!([rig.init(Some(old)), rig.end(old, false, true), rig.end(old, true, false)], [Err(FENCED); 3]);
    assert_eq!([rig.add(old, 0), rig.add(producer(9, 2), 0)], [Err(FENCED), Err(Refused(InvalidProducerIdMapping))]);
    assert_eq!(rig.state(), Some(State::Ongoing));
}

#[test]
fn a_repeated_request_gets_the_same_answer_even_from_the_next_coordinator() {
    for bump in [false, true] {
        let mut rig = Rig::at_epoch(0);
        assert_eq!([rig.init(Some(producer(1, 0))), rig.init(Some(producer(1, 0)))], [Ok(producer(1, 1)); 2]);
        let (first, next) = (producer(1, 1), producer(1, 1 + i16::from(bump)));
        rig.add(first, 0).unwrap();
        assert_eq!(rig.end(first, true, bump), Ok(next));
        rig.restart();
        assert_eq!((rig.end(first, true, bump), rig.add(next, 1)), (Ok(next), Err(AwaitsMarkers)));
        let commit = rig.write_markers();
        assert_eq!((commit.commit, commit.producer, commit.coordinator_epoch), (true, next, 1));
        rig.restart();
        assert_eq!(rig.end(first, true, bump), Ok(next));
        assert_eq!((rig.end(first, false, bump), rig.decisions.len()), (Err(Refused(InvalidTxnState)), 0));
    }
}

#[test]
fn only_a_newer_client_may_abort_what_never_began() {
    let (mut rig, first) = (Rig::at_epoch(0), producer(1, 0));
    for (commit, bump) in [(true, true), (true, false), (false, false)] {
        assert_eq!(rig.end(first, commit, bump), Err(Refused(InvalidTxnState)));
    }
    assert_eq!(rig.end(first, false, true), Ok(producer(1, 1)));
    assert_eq!((rig.add(first, 0), rig.state()), (Err(FENCED), Some(State::CompleteAbort)));
}

#[test]
fn a_new_producer_id_follows_the_last_epoch() {
    let (last, fresh) = (producer(1, LAST_EPOCH), producer(2, 0));
    let mut rig = Rig::at_epoch(LAST_EPOCH);
    assert_eq!([rig.init(Some(last)), rig.init(Some(last))], [Ok(fresh); 2]);

    let mut rig = Rig::at_epoch(LAST_EPOCH);
    rig.add(last, 0).unwrap();
    assert_eq!((rig.end(last, true, true), rig.add(fresh, 0)), (Ok(fresh), Err(AwaitsMarkers)));
    rig.restart();
    assert_eq!(rig.write_markers().producer, producer(1, i16::MAX));
    rig.restart();
    assert_eq!((rig.end(last, true, true), rig.add(fresh, 0), rig.add(last, 0)), (Ok(fresh), Ok(()), Err(FENCED)));

    for recover in [|rig: &mut Rig, last| rig.end(last, false, true), |rig: &mut Rig, last| rig.init(Some(last))] {
        let mut rig = Rig::at_epoch(LAST_EPOCH);
        rig.add(last, 0).unwrap();
        rig.wait(71);
        rig.write_markers();
        assert_eq!(rig.add(producer(1, i16::MAX), 0), Err(FENCED));
        assert_eq!(recover(&mut rig, last), Ok(fresh));
    }
}

#[test]
fn a_timeout_counts_from_the_first_partition_across_coordinators() {
    let (mut rig, first) = (Rig::at_epoch(0), producer(1, 0));
    rig.add(first, 0).unwrap();
    rig.wait(45);
    rig.restart();
    rig.add(first, 1).unwrap();
    rig.wait(14);
    assert_eq!(rig.state(), Some(State::Ongoing));
    rig.wait(11);
    assert_eq!(rig.write_markers().partitions, [("t".into(), 0), ("t".into(), 1)]);
    assert_eq!([rig.end(first, true, true), rig.end(first, true, false)], [Err(FENCED); 2]);
    assert_eq!(rig.end(first, false, true), Ok(producer(1, 1)));
}

#[test]
fn a_transaction_begun_by_a_clock_that_was_ahead_still_times_out() {
    let mut rig = Rig::at_epoch(0);
    rig.wait(3600);
    rig.add(producer(1, 0), 0).unwrap();
    rig.now = Duration::ZERO;
    rig.restart();
    rig.wait(10);
    rig.wait(59);
    assert_eq!(rig.state(), Some(State::Ongoing));
    rig.wait(11);
    assert_eq!(rig.state(), Some(State::PrepareAbort));
}

#[test]
fn an_id_expires_only_when_idle() {
    const EIGHT_DAYS: u64 = 8 * 24 * 3600;
    let mut rig = Rig::at_epoch(0);
    rig.add(producer(1, 0), 0).unwrap();
    rig.wait(EIGHT_DAYS);
    rig.write_markers();
    rig.wait(EIGHT_DAYS / 2);
    assert_eq!(rig.state(), Some(State::CompleteAbort));
    rig.wait(EIGHT_DAYS / 2);
    rig.restart();
    assert_eq!((rig.state(), rig.coordinator.next_deadline()), (None, None));
    assert_eq!(rig.add(producer(1, 1), 0), Err(Refused(InvalidProducerIdMapping)));
    assert_eq!(rig.init(Some(producer(1, 1))), Ok(producer(2, 0)));
}

#[test]
fn a_full_transaction_refuses_partitions_and_can_still_end() {
    let (mut rig, last) = (Rig::at_epoch(LAST_EPOCH), producer(1, LAST_EPOCH));
    let refused = (0..).find(|partition| rig.add(last, *partition).is_err()).unwrap();
    assert_eq!(rig.add(last, refused), Err(Refused(PolicyViolation)));
    let asked = [("t".into(), refused - 1), ("t".into(), refused)];
    assert_eq!(rig.ask(|all| all.verify(ID, last, &asked)), Ok(vec![true, false]));
    rig.end(last, true, true).unwrap();
    assert!(rig.log.iter().all(|record| record.size() <= super::MAX_BATCH_BYTES));
}
