//! Storage on the simulated disk.

mod damage;
mod faults;
mod formats;
mod mending;
mod model;
mod pacing;
mod power_cuts;
mod read_ahead;
mod rules;
mod senseless;
mod transactions;
mod workload;

use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use uuid::Uuid;

use super::simulation::{Crash, SimDisk, Simulation, Stopped, small_limits};
use super::{Layout, Limits, Log, LogId, ReadLimits, RollPolicy, StorageError, Store, Ticket, Urgency, owner_shard};
use crate::record::{BatchBuilder, BatchHeader, Codec, Marker, ValidBatch};
use crate::runtime::{Clock, Disk};

const TRANSACTIONAL_PRODUCERS: Range<i64> = 4..6;
const ROLL: RollPolicy = RollPolicy { bytes: 60 << 10, age_ms: i64::MAX };

/// A machine, across the lives of its broker.
#[derive(Clone)]
struct Machine {
    simulation: Simulation,
    disk: SimDisk,
    limits: Limits,
}

#[derive(Clone)]
struct Stores(Vec<Rc<Store>>);

impl Machine {
    fn new(seed: u64) -> Self {
        let simulation = Simulation::new(seed);
        Self { disk: SimDisk::new(&simulation), simulation, limits: small_limits() }
    }

    async fn open(&self, shards: usize) -> Result<Stores, StorageError> {
        let disk: Rc<dyn Disk> = Rc::new(self.disk.clone());
        let clock: Rc<dyn Clock> = Rc::new(self.simulation.clone());
        let layout = Layout::prepare(&disk, &clock, self.limits, Path::new("/"), shards).await?;
        let mut stores = Vec::new();
        for shard in 0..shards {
            let store = layout.open(&disk, &clock, self.limits, shard).await?;
            self.simulation.spawn(store.clone().commit());
            self.simulation.spawn(store.clone().maintain());
            stores.push(store);
        }
        Ok(Stores(stores))
    }

    /// One life with one shard, ended by `crash`.
    fn live<T: 'static>(&self, crash: Crash, life: impl AsyncFnOnce(Machine, Rc<Store>) -> T + 'static) -> T {
        let machine = self.clone();
        let result = self.simulation.run(async move {
            let store = machine.open(1).await.unwrap().0.remove(0);
            life(machine, store).await
        });
        self.disk.crash(crash);
        result.unwrap()
    }

    fn try_to_open(&self) -> Result<Result<(), StorageError>, Stopped> {
        let machine = self.clone();
        self.simulation.run(async move { machine.open(1).await.map(drop) })
    }

    async fn sleep_ms(&self, ms: u64) {
        self.simulation.sleep(std::time::Duration::from_millis(ms)).await;
    }
}

impl Stores {
    fn of(&self, topic: &str) -> &Rc<Store> {
        &self.0[owner_shard(topic, 0, self.0.len())]
    }
}

fn log_id(number: u128) -> LogId {
    LogId { topic: Uuid::from_u128(number), partition: 0 }
}

/// A batch of one to three records and about `size` bytes, whose contents depend on `unique`.
fn batch(base_offset: i64, size: usize, unique: u64) -> ValidBatch {
    let mut rng = fastrand::Rng::with_seed(unique);
    let count = rng.usize(1..4);
    let producer = rng.i64(0..6);
    let mut builder = BatchBuilder::new(Codec::None).producer(producer, 0, (unique % (1 << 28)) as i32 * 4);
    if TRANSACTIONAL_PRODUCERS.contains(&producer) {
        builder = builder.transactional();
    }
    for _ in 0..count {
        let mut value = vec![0; size / count];
        rng.fill(&mut value);
        builder.push(rng.i64(0..1_000_000), None, Some(&value), &[]);
    }
    placed(ValidBatch::trusted(builder.finish()), base_offset)
}

fn marker(base_offset: i64, unique: u64) -> ValidBatch {
    let mut rng = fastrand::Rng::with_seed(unique);
    let (producer_id, commit) = (rng.i64(TRANSACTIONAL_PRODUCERS), rng.bool());
    placed(Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, commit }.to_batch(0), base_offset)
}

fn placed(mut batch: ValidBatch, base_offset: i64) -> ValidBatch {
    batch.header = BatchHeader { base_offset, leader_epoch: (base_offset / 16) as i32, ..batch.header };
    batch
}

fn stored(batch: &ValidBatch) -> Vec<u8> {
    [&batch.header.encode()[..], &batch.body].concat()
}

/// Appends a batch, and adds its bytes to `expected`.
fn append(log: &Rc<Log>, size: usize, urgency: Urgency, expected: &mut Vec<u8>) -> Result<Ticket, StorageError> {
    let batch = batch(log.end(), size, log.end() as u64);
    let ticket = log.append(&batch.header, &batch.body, ROLL, urgency, log.store().clock.now_ms())?;
    expected.extend(stored(&batch));
    Ok(ticket)
}

async fn read_once(log: &Rc<Log>, offset: i64, max_bytes: usize) -> Result<Bytes, super::ReadError> {
    let limits = ReadLimits { below: log.end(), max_bytes, at_least_one: true, splice: true };
    Ok(log.read(offset, limits).await?.into_bytes())
}

async fn read_all(log: &Rc<Log>) -> Vec<u8> {
    let (mut bytes, mut offset) = (Vec::new(), log.start());
    loop {
        let more = read_once(log, offset, 20_000).await.unwrap();
        let Some(last) = crate::record::batches(&more).last() else { return bytes };
        offset = last.unwrap().header().next_offset();
        bytes.extend_from_slice(&more);
    }
}
