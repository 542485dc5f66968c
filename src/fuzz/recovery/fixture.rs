//! The data directories that inputs damage, written by the real store.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

use uuid::Uuid;

use crate::record::{BatchBuilder, Codec, Marker, ValidBatch};
use crate::runtime::{Clock, Disk};
use crate::storage::simulation::{Crash, SimDisk, Simulation, small_limits};
use crate::storage::{Layout, Limits, Log, LogId, RollPolicy, StorageError, Store, Urgency};

pub const ROLL: RollPolicy = RollPolicy { bytes: 14 << 10, age_ms: i64::MAX };

pub static FIXTURES: LazyLock<[Fixture; 3]> = LazyLock::new(|| [Stop::Clean, Stop::Idle, Stop::Busy].map(Fixture::new));

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    Clean,
    /// Killed once the journal has marked all rounds as synced.
    Idle,
    Busy,
}

pub type Files = Vec<(PathBuf, Vec<u8>)>;

pub struct Fixture {
    pub files: Files,
    pub logs: Vec<History>,
}

#[derive(Clone)]
pub struct History {
    pub id: LogId,
    pub start: i64,
    pub end: i64,
    /// Damage to what follows may pass for a torn end.
    pub marked_end: i64,
    /// As after a compaction.
    pub has_gaps: bool,
    /// All that ever began at each offset, the latest last.
    pub batches: BTreeMap<i64, Vec<Vec<u8>>>,
}

impl History {
    pub fn note(&mut self, ValidBatch { header, body }: &ValidBatch) {
        self.batches.entry(header.base_offset).or_default().push([&header.encode()[..], body].concat());
        self.end = header.next_offset();
    }
}

#[derive(Clone)]
pub struct Machine {
    simulation: Simulation,
    pub disk: SimDisk,
}

impl Machine {
    pub fn new() -> Self {
        let simulation = Simulation::new(1);
        Self { disk: SimDisk::new(&simulation), simulation }
    }

    /// Recovers the store, and kills the process when `life` ends.
    pub fn live<T: 'static>(&self, life: impl AsyncFnOnce(Rc<Store>) -> T + 'static) -> Result<T, StorageError> {
        let Self { simulation, disk } = self.clone();
        let outcome = self.simulation.run(async move {
            let (disk, clock): (Rc<dyn Disk>, Rc<dyn Clock>) = (Rc::new(disk), Rc::new(simulation.clone()));
            let limits = Limits { reserve_bytes: 4 << 10, bulk_bytes: 2 << 10, ..small_limits() };
            let layout = Layout::prepare(&disk, &clock, limits, Path::new("/"), 1).await?;
            let store = layout.open(&disk, &clock, limits, 0).await?;
            simulation.spawn(store.clone().commit());
            simulation.spawn(store.clone().maintain());
            Ok(life(store).await)
        });
        self.disk.crash(Crash::Kill);
        outcome.expect("the store hangs")
    }
}

/// About `size` bytes, or a marker. Its contents depend on its offset and on `variant`.
pub fn batch(base_offset: i64, size: usize, variant: u64) -> ValidBatch {
    let mut rng = fastrand::Rng::with_seed(base_offset as u64 ^ variant << 32);
    let (producer_id, count) = (rng.i64(0..3), rng.usize(1..4));
    let mut builder = BatchBuilder::new(Codec::None).producer(producer_id, 0, rng.i32(0..100));
    if producer_id > 0 {
        builder = builder.transactional();
    }
    for _ in 0..count {
        builder.push(rng.i64(0..1000), None, Some(&vec![rng.u8(..); size / count]), &[]);
    }
    let mut batch = match producer_id > 0 && size < 100 && rng.bool() {
        true => {
            Marker { producer_id, producer_epoch: 0, coordinator_epoch: 0, commit: rng.bool() }.to_batch(base_offset)
        }
        false => ValidBatch::trusted(builder.finish()),
    };
    (batch.header.base_offset, batch.header.leader_epoch) = (base_offset, variant as i32);
    batch
}

/// Each round, one log gets enough to be written straight to its segment now and then.
async fn write_rounds(store: &Store, histories: &mut [History], rounds: usize, variant: u64) {
    for _ in 0..rounds {
        store.room().await;
        let mut ticket = Default::default();
        for ((log, history), sizes) in store.logs().iter().zip(&mut *histories).zip([[900, 20, 1500], [20; 3], [99; 3]])
        {
            for size in sizes {
                let batch = batch(log.end() + i64::from(history.has_gaps) * 2, size, variant);
                ticket = log.append(&batch.header, &batch.body, ROLL, Urgency::Now, 0).unwrap();
                history.note(&batch);
            }
        }
        store.synced(ticket).await.unwrap();
    }
}

fn create(store: &Store, number: u8) -> Rc<Log> {
    let log = store.create(LogId { topic: Uuid::from_u128(number.into()), partition: 0 }, format!("t{number}").into());
    let log = log.unwrap();
    // Far apart, so that one log's batch is out of place in another.
    log.advance_start(i64::from(number) * 10_000).unwrap();
    log
}

impl Fixture {
    /// The first life fills the checkpoint, and the second the journal.
    fn new(stop: Stop) -> Self {
        let machine = Machine::new();
        let first = machine.live(async |store| {
            let history = |number| {
                let (id, batches) = (create(&store, number).id, BTreeMap::new());
                History { id, start: 0, end: 0, marked_end: 0, has_gaps: number == 2, batches }
            };
            let mut logs = Vec::from([0, 1, 2].map(history));
            write_rounds(&store, &mut logs, 13, 1).await;
            store.close().await.unwrap();
            logs
        });
        let (mut logs, clock) = (first.unwrap(), machine.simulation.clone());
        let second = machine.live(async move |store| {
            write_rounds(&store, &mut logs, 2, 2).await;
            let (trimmed, cut) = (&store.logs()[0], &store.logs()[1]);
            trimmed.advance_start(5).unwrap();
            trimmed.set_committed(20);
            trimmed.set_cleaning(trimmed.cleaning()).unwrap();
            cut.truncate(cut.end() - 9).await.unwrap();
            cut.seal();
            create(&store, 3).delete();
            write_rounds(&store, &mut logs, 2, 3).await;
            if stop == Stop::Idle {
                clock.sleep(Duration::from_millis(590)).await;
            }
            for (log, history) in store.logs().iter().zip(&mut logs) {
                (history.start, history.marked_end) = (log.start(), log.end());
            }
            match stop {
                Stop::Clean => store.close().await.unwrap(),
                Stop::Idle => {}
                Stop::Busy => write_rounds(&store, &mut logs, 1, 3).await,
            }
            logs
        });
        let files = machine.disk.files().into_iter().map(|(path, _)| (path.clone(), machine.disk.contents(&path)));
        Self { files: files.collect(), logs: second.unwrap() }
    }
}
