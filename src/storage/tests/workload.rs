//! A seeded workload that does everything that can be done to a log, and keeps its model up to date.

use std::cell::RefCell;
use std::rc::Rc;

use super::model::{Model, check_log, check_transactions};
use super::{Machine, ROLL, Stores, batch, marker, read_once, stored};
use crate::record::batches;
use crate::runtime::{AlignedBuf, Clock, Disk, OpenMode};
use crate::storage::{Log, Replacement, Store, Ticket, Urgency};

pub const TOPICS: usize = 4;

pub struct Worker {
    pub machine: Machine,
    pub slot: usize,
    pub model: Rc<RefCell<Model>>,
}

impl Worker {
    fn topic(&self) -> String {
        format!("topic{}", self.slot)
    }

    fn below(&self, bound: usize) -> usize {
        self.machine.simulation.below(bound)
    }

    fn offset_in(&self, log: &Log) -> i64 {
        log.start() + self.below((log.end() - log.start() + 1) as usize) as i64
    }

    /// Checks the recovered log, and deletes any earlier topic of its name, as the broker would.
    pub async fn recover(&self, stores: &Stores) -> Rc<Log> {
        let store = stores.of(&self.topic());
        let (id, mut current) = (self.model.borrow().id(self.slot), None);
        for log in store.logs().into_iter().filter(|log| *log.topic == self.topic()) {
            if log.id == id {
                current = Some(log);
            } else {
                assert!(log.id.topic.as_u128() as u64 as u128 >= self.model.borrow().deleted_below, "a topic is back");
                log.delete();
            }
        }
        let Some(log) = current else {
            let mut model = self.model.borrow_mut();
            assert!(!model.created && model.synced_end == 0 && model.written_end == 0, "a topic is lost");
            model.start_again();
            drop(model);
            return self.create(store);
        };
        check_log(&self.model, &log).await;
        log
    }

    fn create(&self, store: &Rc<Store>) -> Rc<Log> {
        let log = store.create(self.model.borrow().id(self.slot), self.topic().into()).unwrap();
        self.once_synced(&log, log.ticket(), |model| (model.created, model.deleted_below) = (true, model.incarnation));
        log
    }

    fn once_synced(&self, log: &Log, ticket: Ticket, update: impl FnOnce(&mut Model) + 'static) {
        let store = log.store();
        self.once(async move { store.synced(ticket).await.unwrap() }, update);
    }

    fn once(&self, event: impl Future<Output = ()> + 'static, update: impl FnOnce(&mut Model) + 'static) {
        let (model, history) = (self.model.clone(), self.model.borrow().history);
        self.machine.simulation.spawn(async move {
            event.await;
            let mut model = model.borrow_mut();
            if model.history == history {
                update(&mut model);
            }
        });
    }

    pub async fn work(&self, mut log: Rc<Log>, steps: usize) {
        for _ in 0..steps {
            match self.below(100) {
                0..62 => self.append(&log).await,
                62..72 => self.machine.sleep_ms(self.below(8) as u64).await,
                72..76 => self.machine.sleep_ms(500 + self.below(1000) as u64).await,
                76..84 => self.read(&log).await,
                84..87 => self.search_by_time(&log).await,
                87..90 => self.advance_start(&log),
                90..93 => self.truncate(&log).await,
                93..95 => log.seal(),
                95..99 => self.compact(&log).await,
                _ => {
                    log.delete();
                    self.model.borrow_mut().start_again();
                    log = self.create(&log.store());
                }
            }
            // Whatever the log says is synced, consumers may have seen.
            let mut model = self.model.borrow_mut();
            model.synced_end = model.synced_end.max(log.synced().offset);
        }
    }

    async fn append(&self, log: &Rc<Log>) {
        let store = log.store();
        store.room().await;
        // The first topic has bulk traffic, and the last is always small.
        let is_large = self.below(1 + self.slot * 3) == 0 && self.slot != TOPICS - 1;
        let size = if is_large { 4000 + self.below(16_000) } else { self.below(900) };
        let batch = batch(log.end(), size, self.below(1 << 60) as u64);
        let urgency = if self.below(4) == 0 { Urgency::Lazy } else { Urgency::Now };
        let ticket = log.append(&batch.header, &batch.body, ROLL, urgency, self.machine.simulation.now_ms()).unwrap();
        self.model.borrow_mut().batches.push(batch);
        // In the same round, so that it shares a bulk entry with the batch.
        if self.below(4) == 0 {
            let marker = marker(log.end(), self.below(1 << 60) as u64);
            log.append(&marker.header, &marker.body, ROLL, urgency, self.machine.simulation.now_ms()).unwrap();
            self.model.borrow_mut().batches.push(marker);
        }
        let end = log.end();
        self.model.borrow_mut().end = end;
        let written = store.clone();
        self.once(async move { written.written(ticket).await.unwrap() }, move |model| {
            model.written_end = model.written_end.max(end)
        });
        if urgency == Urgency::Now {
            self.once_synced(log, ticket, move |model| model.synced_end = model.synced_end.max(end));
        }
        if self.below(2) == 0 {
            store.written(ticket).await.unwrap();
        }
    }

    async fn read(&self, log: &Rc<Log>) {
        let (offset, max_bytes) = (self.offset_in(log), self.below(30_000));
        let found = read_once(log, offset, max_bytes).await.unwrap();
        let model = self.model.borrow();
        let count = batches(&found).count();
        assert_eq!(count == 0, model.from(offset).next().is_none());
        assert!(count <= 1 || found.len() <= max_bytes);
        assert!(model.from(offset).take(count).flat_map(stored).eq(found.iter().copied()), "a read differs");
    }

    async fn search_by_time(&self, log: &Rc<Log>) {
        let (timestamp, from) = (self.below(1_100_000) as i64, self.offset_in(log));
        let found = log.first_batch_since(timestamp, from).await.unwrap();
        let model = self.model.borrow();
        let expected = model.from(from).find(|batch| batch.header.max_timestamp >= timestamp);
        assert_eq!(found, expected.map(|batch| batch.header.base_offset));
    }

    fn advance_start(&self, log: &Rc<Log>) {
        let offset = self.offset_in(log).min(self.offset_in(log));
        self.model.borrow_mut().requested_start = offset;
        let ticket = log.advance_start(offset).unwrap();
        self.once_synced(log, ticket, move |model| model.acknowledged_start = model.acknowledged_start.max(offset));
    }

    async fn truncate(&self, log: &Rc<Log>) {
        let offset = self.offset_in(log).max(self.offset_in(log));
        let end = self.model.borrow().from(offset).next().map_or(offset, |batch| batch.header.base_offset.min(offset));
        self.model.borrow_mut().truncating_to = Some(end);
        log.truncate(offset).await.unwrap();
        assert_eq!(log.end(), end);
        self.model.borrow_mut().cut_to(end);
        check_transactions(&self.model.borrow().batches, log);
    }

    /// Rewrites up to three sealed segments as one, without some of their batches.
    async fn compact(&self, log: &Rc<Log>) {
        log.remove_abandoned().await.unwrap();
        let views = log.segments();
        let sealed = views.iter().skip(self.below(3)).take(1 + self.below(3)).take_while(|view| view.file.is_some());
        let inputs: Vec<_> = sealed.map(|view| view.info).collect();
        let (Some(first), Some(last)) = (inputs.first(), inputs.last()) else { return };
        let mut output = Replacement::new(first, self.below(1 << 60) as u64, self.machine.limits.index_interval);
        let (mut bytes, mut removed) = (AlignedBuf::new(), Vec::new());
        {
            let model = self.model.borrow();
            let newest = model.batches.last().map(|batch| batch.header.base_offset);
            for batch in model.from(first.base).take_while(|batch| batch.header.base_offset < last.end) {
                if self.below(2) == 0 && Some(batch.header.base_offset) != newest && !batch.header.is_transactional() {
                    removed.push(batch.header.base_offset);
                } else {
                    output.observe(&batch.header);
                    bytes.extend_from_slice(&stored(batch));
                }
            }
        }
        bytes.pad_to_block();
        let disk = &self.machine.disk;
        let path = output.staged_path(&log.directory());
        let file = disk.open(&path, OpenMode::Create).await.unwrap();
        file.write_at(0, vec![bytes.freeze()]).await.unwrap();
        file.set_len(output.size()).await.unwrap();
        file.sync().await.unwrap();
        disk.sync_dir(&log.directory()).await.unwrap();
        self.model.borrow_mut().removing = removed;
        let generations: Vec<_> = inputs.iter().map(|info| info.generation).collect();
        assert!(log.replace(&generations, output).await.unwrap());
        self.model.borrow_mut().finish_removing();
    }
}
