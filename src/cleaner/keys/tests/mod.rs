//! Lookups against a plain map, on a simulated disk.

mod disk;

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures::future::{join, join_all};
use uuid::Uuid;

use self::disk::OrderedDisk;
use super::entry::KeyHasher;
use super::{KeyError, KeyIndexes, KeyLimits, Latest, SealJob, Workspace};
use crate::record::{BatchBuilder, BatchHeader, Codec, HEADER_LEN};
use crate::runtime::{AlignedBuf, BLOCK, Clock, Disk, OpenMode};
use crate::storage::simulation::{Crash, SimDisk, Simulation, small_limits};
use crate::storage::{Layout, Log, LogId, Replacement, RollPolicy, Urgency};

const TINY: KeyLimits = KeyLimits { entry_bytes: 1 << 10, filter_bytes: 512, open_files: 3, step_bytes: 2 << 10 };
const KEYS: u32 = 150;

type Pair = (Vec<u8>, Option<Vec<u8>>);

struct Written {
    header: BatchHeader,
    body: Bytes,
    records: Vec<(Vec<u8>, Latest)>,
}

/// What outlasts a crash.
struct World {
    simulation: Simulation,
    disk: SimDisk,
    rng: Rng,
    limits: KeyLimits,
    hash_mask: u64,
    segment_bytes: u64,
    batches: Vec<Written>,
}

/// One life of the process.
struct Life {
    world: World,
    log: Rc<Log>,
    indexes: Rc<KeyIndexes>,
}

impl World {
    fn new(seed: u64, limits: KeyLimits, segment_bytes: u64) -> Self {
        let simulation = Simulation::new(seed);
        let (disk, rng) = (SimDisk::new(&simulation), Rng::with_seed(seed));
        Self { simulation, disk, rng, limits, hash_mask: u64::MAX, segment_bytes, batches: Vec::new() }
    }

    /// Runs `story`, and then cuts the power.
    fn live(self, story: impl AsyncFnOnce(&mut Life) + 'static) -> Self {
        let simulation = self.simulation.clone();
        let world = simulation.run(async {
            let mut life = self.start().await;
            story(&mut life).await;
            life.world
        });
        world.inspect(|world| world.disk.crash(Crash::PowerCut)).expect("the story ends")
    }

    async fn start(mut self) -> Life {
        let (disk, clock): (Rc<dyn Disk>, Rc<dyn Clock>) =
            (Rc::new(OrderedDisk::new(self.disk.clone())), Rc::new(self.simulation.clone()));
        disk.create_dir(Path::new("/data")).await.unwrap();
        disk.sync_dir(Path::new("/")).await.unwrap();
        disk.remove(Path::new("/data/__lookup")).await.unwrap();
        let layout = Layout::prepare(&disk, &clock, small_limits(), Path::new("/data"), 1).await.unwrap();
        let store = layout.open(&disk, &clock, small_limits(), 0).await.unwrap();
        self.simulation.spawn(store.clone().commit());
        self.simulation.spawn(store.clone().maintain());
        let id = LogId { topic: Uuid::from_u128(1), partition: 0 };
        let log = store.logs().pop().unwrap_or_else(|| store.create(id, "table".into()).unwrap());

        let mut workspace = Workspace::new(disk.clone(), clock.clone(), self.limits, None);
        workspace.hasher = KeyHasher::seeded(self.rng.u64(..), self.hash_mask);
        let indexes =
            KeyIndexes::new(workspace, Box::new(move |job: SealJob| Box::pin(job.run(disk.clone(), clock.clone()))));
        self.simulation.spawn(indexes.clone().keep_up());
        Life { world: self, log, indexes }
    }

    fn files(&self, wanted: impl Fn(&str) -> bool) -> Vec<(std::path::PathBuf, u64)> {
        self.disk.files().into_iter().filter(|(path, _)| wanted(path.to_str().unwrap())).collect()
    }
}

fn key(number: u32) -> Vec<u8> {
    if number == 0 { Vec::new() } else { format!("key-{number}").into() }
}

async fn look_up(indexes: &KeyIndexes, log: &Rc<Log>, key: &[u8]) -> Result<Option<Latest>, KeyError> {
    let same = log.clone();
    indexes.latest(log, move || Some(same.synced().offset), key).await
}

impl Life {
    fn append(&mut self, codec: Codec, pairs: Vec<Pair>) {
        let (mut builder, mut records) = (BatchBuilder::new(codec), Vec::new());
        for (offset, (key, value)) in (self.log.end()..).zip(pairs) {
            let timestamp = self.world.rng.i64(0..1 << 41);
            builder.push(timestamp, Some(&key), value.as_deref(), &[]);
            records.push((key, Latest { offset, timestamp, value: value.map(Bytes::from) }));
        }
        let batch = builder.finish();
        let header =
            BatchHeader { base_offset: self.log.end(), leader_epoch: 0, ..BatchHeader::parse(&batch).unwrap() };
        let (body, roll) =
            (batch.slice(HEADER_LEN..), RollPolicy { bytes: self.world.segment_bytes, age_ms: i64::MAX });
        self.log.append(&header, &body, roll, Urgency::Now, self.world.simulation.now_ms()).unwrap();
        self.world.batches.push(Written { header, body, records });
    }

    async fn commit(&self) {
        self.log.store().synced(self.log.ticket()).await.unwrap();
        self.log.store().room().await;
    }

    async fn pause(&self, ms: u64) {
        self.world.simulation.sleep(Duration::from_millis(ms)).await;
    }

    async fn append_at_random(&mut self) {
        let rng = &mut self.world.rng;
        let codec = if rng.bool() { Codec::None } else { rng.choice(Codec::ALL).unwrap() };
        let pair = |rng: &mut Rng| {
            let len = if rng.u8(..100) == 0 { rng.usize(..3 * BLOCK) } else { rng.usize(..40) };
            (key(rng.u32(..KEYS)), (rng.u8(..5) > 0).then(|| (0..len).map(|_| rng.u8(..)).collect()))
        };
        let pairs = (0..rng.usize(1..40)).map(|_| pair(rng)).collect();
        self.append(codec, pairs);
        self.commit().await;
    }

    async fn fill(&mut self, keys: u32) {
        for first in (0..keys).step_by(500) {
            self.append(Codec::None, (first..keys.min(first + 500)).map(|n| (key(n), Some(key(n)))).collect());
            self.commit().await;
        }
    }

    fn table(&self) -> BTreeMap<Vec<u8>, Latest> {
        let records = self.world.batches.iter().flat_map(|batch| &batch.records);
        records.filter(|(_, record)| record.offset >= self.log.start()).cloned().collect()
    }

    /// Begins lookups that must give what the map says now.
    fn check(&self, numbers: impl IntoIterator<Item = u32>) -> impl Future<Output = ()> + 'static {
        let table = self.table();
        let lookups = numbers.into_iter().map(key).map(|key| {
            let (indexes, log, expected) = (self.indexes.clone(), self.log.clone(), table.get(&key).cloned());
            async move { assert_eq!(look_up(&indexes, &log, &key).await, Ok(expected), "{}", key.escape_ascii()) }
        });
        let all = join_all(lookups);
        async { drop(all.await) }
    }

    fn check_some(&mut self) -> impl Future<Output = ()> + 'static {
        let numbers: Vec<_> = (0..6).map(|_| self.world.rng.u32(..KEYS + 10)).collect();
        self.check(numbers)
    }

    /// Merges some segments, without those of their batches that newer ones have made useless.
    async fn compact(&mut self) {
        let mut views = self.log.segments();
        views.truncate(views.iter().take_while(|view| view.file.is_some()).count());
        let Some(first) = self.world.rng.choice(0..views.len()) else { return };
        let inputs: Vec<_> = views[first..].iter().take(self.world.rng.usize(1..4)).map(|view| view.info).collect();
        let (offsets, table) = (inputs[0].base..inputs[inputs.len() - 1].end, self.table());
        let is_latest = |(key, record): &(Vec<u8>, Latest)| table.get(key) == Some(record);
        self.world.batches.retain(|it| !offsets.contains(&it.header.base_offset) || it.records.iter().any(is_latest));

        let (mut output, mut bytes) = (Replacement::new(&inputs[0], self.world.rng.u64(..), 1 << 10), Vec::new());
        for batch in self.world.batches.iter().filter(|batch| offsets.contains(&batch.header.base_offset)) {
            output.observe(&batch.header);
            bytes.extend([&batch.header.encode()[..], &batch.body].concat());
        }
        let (disk, directory) = (&self.world.disk, self.log.directory());
        let file = disk.open(&output.staged_path(&directory), OpenMode::Create).await.unwrap();
        file.write_at(0, vec![AlignedBuf::padded(&bytes)]).await.unwrap();
        file.sync().await.unwrap();
        disk.sync_dir(&directory).await.unwrap();
        let generations: Vec<_> = inputs.iter().map(|info| info.generation).collect();
        assert_eq!(self.log.replace(&generations, output).await, Ok(true));
    }

    async fn truncate(&mut self) {
        let offset = self.log.start().max(self.log.end() - self.world.rng.i64(0..60));
        self.log.truncate(offset).await.unwrap();
        self.world.batches.retain(|batch| batch.header.next_offset() <= self.log.end());
    }

    /// Damages or removes an index file.
    async fn spoil(&mut self) {
        let files = self.world.files(|path| path.ends_with(".keys") || path.contains("__lookup"));
        let Some((path, size @ 1..)) = self.world.rng.choice(files) else { return };
        let Ok(file) = self.world.disk.open(&path, OpenMode::Existing).await else { return };
        match self.world.rng.u8(..3) {
            0 if path.extension().is_some() => self.world.disk.remove(&path).await.unwrap(),
            1 if path.extension().is_some() => file.set_len(size / 2).await.unwrap(),
            _ => {
                let block = self.world.rng.u64(..size.div_ceil(BLOCK as u64)) * BLOCK as u64;
                file.write_at(block, vec![AlignedBuf::padded(b"damage")]).await.unwrap();
            }
        }
    }

    async fn step(&mut self) {
        match self.world.rng.u8(..20) {
            0 => self.log.seal(),
            1 | 2 => drop(join(self.check_some(), self.compact()).await),
            3 => self.truncate().await,
            4 => {
                let start = self.log.end().min(self.log.start() + self.world.rng.i64(0..60));
                self.log.advance_start(start).unwrap();
            }
            5 => self.spoil().await,
            6 | 7 => {
                let ms = self.world.rng.u64(..1500);
                self.pause(ms).await;
            }
            8..12 => self.check_some().await,
            _ => self.append_at_random().await,
        }
    }
}

#[test]
fn lookups_agree_with_a_plain_map() {
    let seeds = std::env::var("CORELANE_SEEDS").unwrap_or_else(|_| "0..12".into());
    let (from, to) = seeds.split_once("..").expect("CORELANE_SEEDS is a range, such as 7..8");
    for seed in from.parse::<u64>().unwrap()..to.parse().unwrap() {
        // Shown only if the test fails, and then the last is the one.
        println!("CORELANE_SEEDS={seed}..{}", seed + 1);
        let mut world = World::new(seed, TINY, [3 << 10, 20 << 10, 1 << 20][seed as usize % 3]);
        if seed % 4 == 3 {
            world.hash_mask = 0xf000_0000_0000_000f;
        }
        for _ in 0..3 {
            world = world.live(async |life| {
                for _ in 0..80 {
                    life.step().await;
                }
                life.commit().await;
                life.check(0..KEYS).await;
            });
        }
    }
}

#[test]
fn a_warm_lookup_reads_three_blocks_and_a_stored_index_is_used_again() {
    const MANY: u32 = 40_000;
    let limits = KeyLimits { entry_bytes: 32 << 10, filter_bytes: 1 << 20, open_files: 64, step_bytes: 32 << 10 };
    let numbers = || (0..MANY + 2000).step_by(97);
    // One segment with more scratch files than a merge takes, and then many segments.
    for segment_bytes in [1 << 30, 30 << 10] {
        let world = World::new(1, limits, segment_bytes).live(async move |life| {
            life.fill(MANY).await;
            life.check(numbers()).await;
            life.log.seal();
            life.pause(10_000).await;
            assert_eq!(life.world.files(|path| path.ends_with(".keys")).len(), life.log.segments().len());
            assert_eq!(life.world.files(|path| path.contains("__lookup")), []);
            assert_eq!(life.indexes.workspace.entry_memory.available(), limits.entry_bytes);

            life.check(numbers()).await;
            let before = life.world.disk.bytes_read();
            life.check(numbers()).await;
            assert!(life.world.disk.bytes_read() - before <= (numbers().count() * 3 * BLOCK) as u64);

            for (path, _) in life.world.files(|path| path.ends_with(".keys")) {
                life.world.disk.open(&path, OpenMode::Existing).await.unwrap().sync().await.unwrap();
            }
            life.world.disk.sync_dir(&life.log.directory()).await.unwrap();
        });
        world.live(async move |life| {
            life.pause(10_000).await;
            let before = life.world.disk.bytes_written();
            life.check(numbers()).await;
            assert_eq!(life.world.disk.bytes_written(), before);
        });
    }
}

#[test]
fn a_damaged_offset_gets_into_no_stored_index() {
    let world = World::new(1, TINY, 1 << 20).live(async |life| {
        for n in 0..8 {
            life.append(Codec::None, vec![(key(1), Some(key(n)))]);
        }
        life.log.seal();
        life.pause(5000).await;
    });
    let (path, _) = world.files(|path| path.ends_with(".log")).remove(0);
    // The last batch's offset falls from 7 to 3, so the value before it would pass for the latest.
    let last = world.batches[..7].iter().map(|batch| batch.header.size() as u64).sum::<u64>();
    world.disk.flip_bit(&path, last + 7);
    world.live(async |life| {
        for _ in 0..2 {
            assert!(matches!(look_up(&life.indexes, &life.log, &key(1)).await, Err(KeyError::Failed(_))));
            life.pause(10_000).await;
        }
        assert_eq!(life.world.files(|path| path.ends_with(".keys")), []);
    });
}

#[test]
fn a_record_is_found_only_once_it_is_committed() {
    World::new(1, TINY, 1 << 20).live(async |life| {
        life.fill(3).await;
        let before = life.check([1, 7]);
        life.append(Codec::None, vec![(key(1), None), (key(7), Some(key(7)))]);
        before.await;
        life.commit().await;
        life.check([1, 7]).await;
    });
}

#[test]
fn deleting_a_log_ends_its_lookups_and_leaves_no_file_or_timer() {
    for delay_micros in (0..40_000).step_by(1301) {
        World::new(delay_micros, TINY, 8 << 10).live(async move |life| {
            life.fill(1200).await;
            life.pause(delay_micros % 2 * 2000).await;
            let delete = async {
                life.world.simulation.sleep(Duration::from_micros(delay_micros)).await;
                life.log.delete();
            };
            let (outcome, _) = join(look_up(&life.indexes, &life.log, b"absent"), delete).await;
            assert!(matches!(outcome, Ok(None) | Err(KeyError::Closed)), "after {delay_micros} µs: {outcome:?}");
            life.pause(10_000).await;
            assert_eq!(life.world.files(|path| !path.contains("__journal")), []);
            assert!(!life.world.simulation.has_timers());
        });
    }
}
