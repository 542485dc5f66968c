//! The cleaner and the store, on the simulated disk.

mod model;
mod property;
mod rules;
mod transactions;

use std::collections::BTreeSet;
use std::path::Path;
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures::future::select;
use uuid::Uuid;

use super::{Allowance, Owner, Situation, Task, Watch, Workshop, perform};
use crate::config::{self, Overrides, TopicConfig};
use crate::record::{BatchBuilder, BatchHeader, Codec, Header, Marker, ValidBatch, batches};
use crate::runtime::{BLOCK, Clock, Disk};
use crate::storage::simulation::{SimDisk, Simulation, Stopped, small_limits};
use crate::storage::{Layout, Log, LogId, ReadLimits, RollPolicy, StorageError, Store, Urgency};

const ROOMY: Allowance = Allowance { key_bytes: 1 << 20, bytes_per_second: None, chunk_bytes: BLOCK };

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Entry {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    header: Option<Vec<u8>>,
    codec: Codec,
}

#[derive(Clone)]
struct Machine {
    simulation: Simulation,
    disk: SimDisk,
}

/// One log in a running store.
struct Bench {
    machine: Machine,
    store: Rc<Store>,
    log: Rc<Log>,
}

impl Machine {
    fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed);
        Self { disk: SimDisk::new(&simulation), simulation }
    }

    fn live<T: 'static>(&self, life: impl AsyncFnOnce(Bench) -> T + 'static) -> Result<T, Stopped> {
        let machine = self.clone();
        self.simulation.run(async move {
            let (disk, clock) = machine.devices();
            let layout = Layout::prepare(&disk, &clock, small_limits(), Path::new("/"), 1).await.unwrap();
            let store = layout.open(&disk, &clock, small_limits(), 0).await.unwrap();
            machine.simulation.spawn(store.clone().commit());
            machine.simulation.spawn(store.clone().maintain());
            let id = LogId { topic: Uuid::max(), partition: 0 };
            let log = store.logs().pop().unwrap_or_else(|| store.create(id, "table".into()).unwrap());
            life(Bench { machine, store, log }).await
        })
    }

    fn devices(&self) -> (Rc<dyn Disk>, Rc<dyn Clock>) {
        (Rc::new(self.disk.clone()), Rc::new(self.simulation.clone()))
    }

    fn staged_files(&self) -> usize {
        self.disk.files().iter().filter(|(path, _)| path.extension().is_some_and(|end| end == "cleaned")).count()
    }
}

impl Owner for Bench {
    async fn with_log<T, F>(&self, step: impl FnOnce(Rc<Log>) -> F + Send + 'static) -> Result<T, StorageError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StorageError>> + 'static,
    {
        self.machine.simulation.yield_now().await;
        step(self.log.clone()).await
    }
}

impl Bench {
    fn now_ms(&self) -> i64 {
        self.machine.simulation.now_ms()
    }

    async fn sleep_ms(&self, ms: u64) {
        self.machine.simulation.sleep(Duration::from_millis(ms)).await;
    }

    /// The entries get their offsets from the log's end, and the batch its codec from the first.
    fn append(&self, entries: &[Entry], segment_bytes: u64, adjust: impl FnOnce(&mut BatchHeader)) {
        let mut builder = BatchBuilder::new(entries[0].codec);
        for entry in entries {
            let header = entry.header.as_deref().map(|key| Header { key, value: None });
            builder.push(entry.timestamp, entry.key.as_deref(), entry.value.as_deref(), header.as_slice());
        }
        let ValidBatch { mut header, body } = ValidBatch::trusted(builder.finish());
        (header.base_offset, header.leader_epoch) = (self.log.end(), 0);
        adjust(&mut header);
        header.seal(&body);
        let roll = RollPolicy { bytes: segment_bytes, age_ms: i64::MAX };
        self.log.append(&header, &body, roll, Urgency::Now, self.now_ms()).unwrap();
    }

    fn end_transaction(&self, producer_id: i64, commit: bool, segment_bytes: u64) {
        let marker = Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, commit };
        let ValidBatch { mut header, body } = marker.to_batch(self.now_ms());
        (header.base_offset, header.leader_epoch) = (self.log.end(), 0);
        let roll = RollPolicy { bytes: segment_bytes, age_ms: i64::MAX };
        self.log.append(&header, &body, roll, Urgency::Now, self.now_ms()).unwrap();
    }

    async fn roll(&self) {
        self.log.seal();
        self.store.synced(self.log.ticket()).await.unwrap();
        while self.log.segments().iter().any(|view| view.info.sealed && view.file.is_none()) {
            self.sleep_ms(5).await;
        }
    }

    fn situation<'a>(&self, config: &'a TopicConfig, lowest_committed: i64) -> Situation<'a> {
        Situation::of(&self.log, self.log.synced().offset, config, lowest_committed, self.now_ms())
    }

    async fn perform(&self, task: Task, allowance: Allowance, watch: Arc<Watch>) -> Result<(), StorageError> {
        let (disk, clock) = self.machine.devices();
        let workshop = Workshop::new(disk, clock, allowance, watch);
        let changing_pace = async {
            loop {
                workshop.give_way(self.machine.simulation.below(2) == 0);
                self.sleep_ms(3).await;
            }
        };
        select(pin!(perform(task, self, &workshop)), pin!(changing_pace)).await.factor_first().0
    }

    /// Reads as a consumer does, which must never stall before the end. It skips markers and aborted records.
    async fn read(&self) -> (Vec<BatchHeader>, Vec<Entry>) {
        let (mut headers, mut entries, mut offset, end) = (Vec::new(), Vec::new(), self.log.start(), self.log.end());
        while offset < end {
            let limits = ReadLimits { below: end, max_bytes: 10_000, at_least_one: true, splice: false };
            let bytes = self.log.read(offset, limits).await.unwrap().into_bytes();
            assert!(!bytes.is_empty(), "a reader is stuck at {offset}, before the end at {end}");
            let mut listed: Vec<_> = self.log.aborted_in(offset..end).overlapping(offset..end).collect();
            let mut aborting = BTreeSet::new();
            for batch in batches(&bytes).map(Result::unwrap) {
                batch.verify_crc().unwrap();
                let (header, mut scratch) = (*batch.header(), Vec::new());
                aborting.extend(
                    listed.extract_if(.., |it| it.first_offset < header.next_offset()).map(|it| it.producer_id),
                );
                if Marker::parse(&header, batch.body()).is_some_and(|marker| !marker.commit) {
                    aborting.remove(&header.producer_id);
                }
                let is_shown =
                    !(header.is_control() || header.is_transactional() && aborting.contains(&header.producer_id));
                let records = batch.records(&mut scratch).unwrap().map(Result::unwrap).filter(|_| is_shown);
                entries.extend(records.filter(|record| record.offset >= offset).map(|record| Entry {
                    offset: record.offset,
                    timestamp: record.timestamp,
                    key: record.key.map(Vec::from),
                    value: record.value.map(Vec::from),
                    header: record.headers().next().map(|header| header.key.to_vec()),
                    codec: header.codec().unwrap(),
                }));
                offset = header.next_offset();
                headers.push(header);
            }
        }
        (headers, entries)
    }
}

fn make_transactional(header: &mut BatchHeader, producer_id: i64) {
    (header.producer_id, header.producer_epoch, header.base_sequence) = (producer_id, 0, 0);
    header.attributes |= 0x10;
}

fn compacted() -> TopicConfig {
    static DEFAULTS: LazyLock<TopicConfig> = LazyLock::new(|| {
        let none = Overrides::new();
        TopicConfig::resolve(&config::load(None, &[]).unwrap().config, &none, &none, &none)
    });
    TopicConfig { compact: true, delete: false, ..DEFAULTS.clone() }
}
