//! How a data directory is divided among shards, and dividing it anew when their number changes.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::checkpoint::{CheckpointWriter, Summary, checkpoint_path};
use super::journal::{JournalStart, journal_number};
use super::{Limits, StorageError, Store, sense};
use crate::record::crc32c;
use crate::runtime::{AlignedBuf, Clock, Disk, read_file, replace_file};

pub(super) const JOURNALS: &str = "__journal";

fn layout_path(data_dir: &Path) -> PathBuf {
    data_dir.join(JOURNALS).join("layout")
}

/// Whether a name in a data directory is that of a partition's folder.
fn is_partition(name: &str) -> bool {
    name.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u32>().is_ok())
}

/// A partition's folder, or a journal file: after a crash, that may hold records which no folder has yet.
async fn sign_of_use(disk: &dyn Disk, data_dir: &Path) -> Result<Option<String>, StorageError> {
    if let Some(name) = disk.list(data_dir).await?.into_iter().find(|name| is_partition(name)) {
        return Ok(Some(name));
    }
    let root = data_dir.join(JOURNALS);
    for generation in disk.list(&root).await.unwrap_or_default() {
        let names = disk.list(&root.join(&generation).join("0")).await.unwrap_or_default();
        // A later generation shows that there was a layout, even before its first journal file.
        if generation.parse().is_ok_and(|number: u64| number > 1) || names.iter().any(|it| journal_number(it).is_some())
        {
            return Ok(Some(format!("{JOURNALS}/{generation}")));
        }
    }
    Ok(None)
}

/// The shard that owns a partition. Stored data depends on this function.
///
/// It goes by name, not by id, so that one shard orders a deleted topic's directory before its successor's.
pub fn owner_shard(topic: &str, partition: i32, shards: usize) -> usize {
    (crc32c(topic.as_bytes()) as usize + partition.unsigned_abs() as usize) % shards
}

/// Shard `n` keeps its journal in `__journal/<generation>/<n>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    data_dir: PathBuf,
    generation: u64,
    shards: usize,
}

impl Layout {
    /// Makes `data_dir` ready for `shards` stores. A crash leaves the old division or the new one.
    pub async fn prepare(
        disk: &Rc<dyn Disk>,
        clock: &Rc<dyn Clock>,
        limits: Limits,
        data_dir: &Path,
        shards: usize,
    ) -> Result<Self, StorageError> {
        let root = data_dir.join(JOURNALS);
        let layout = match Self::read(&**disk, data_dir).await? {
            Some(layout) if layout.shards == shards => {
                // After `kill -9`, the rename that made it current may not be durable yet.
                disk.sync_dir(&root).await?;
                layout
            }
            old => {
                let generation = old.as_ref().map_or(1, |old| old.generation + 1);
                let new = Self { data_dir: data_dir.to_owned(), generation, shards };
                disk.create_dir(&root).await?;
                disk.sync_dir(data_dir).await?;
                disk.sync_dir(&root).await?;
                let mut stores = Vec::new();
                for shard in 0..old.as_ref().map_or(0, |old| old.shards) {
                    let store = old.as_ref().expect("it has shards").store(disk, clock, limits, shard);
                    store.replay().await?;
                    stores.push(store);
                }
                new.write(&**disk, &stores).await?;
                new
            }
        };
        for name in disk.list(&root).await? {
            if name.parse().is_ok_and(|generation: u64| generation != layout.generation) {
                disk.remove(&root.join(name)).await?;
            }
        }
        Ok(layout)
    }

    /// Recovers one shard's store. It works once `Store::commit` and `Store::maintain` are running.
    pub async fn open(
        &self,
        disk: &Rc<dyn Disk>,
        clock: &Rc<dyn Clock>,
        limits: Limits,
        shard: usize,
    ) -> Result<Rc<Store>, StorageError> {
        let store = self.store(disk, clock, limits, shard);
        // After `kill -9`, the checkpoint that frees a journal file may not be durable yet.
        disk.sync_dir(&store.home).await.map_err(|error| StorageError::unreadable(&store.home, error))?;
        let replayed = store.replay().await?;
        store.resume(replayed).await?;
        Ok(store)
    }

    pub(super) fn shards(&self) -> usize {
        self.shards
    }

    pub(super) fn store(&self, disk: &Rc<dyn Disk>, clock: &Rc<dyn Clock>, limits: Limits, shard: usize) -> Rc<Store> {
        Store::new(disk.clone(), clock.clone(), limits, &self.data_dir, self.homes().join(shard.to_string()))
    }

    fn homes(&self) -> PathBuf {
        self.data_dir.join(JOURNALS).join(self.generation.to_string())
    }

    fn describe(&self) -> String {
        let text = format!("generation={}\nshards={}\n", self.generation, self.shards);
        format!("{text}crc={}\n", crc32c(text.as_bytes()))
    }

    pub(super) async fn read(disk: &dyn Disk, data_dir: &Path) -> Result<Option<Self>, StorageError> {
        let path = layout_path(data_dir);
        let bytes = match read_file(disk, &path).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // Starting afresh would overwrite it.
                return match sign_of_use(disk, data_dir).await? {
                    Some(name) => Err(StorageError::damaged(&path, 0, format!("it is missing, yet {name} is there"))),
                    None => Ok(None),
                };
            }
            read => read?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let mut numbers = text.lines().map(|line| line.split_once('=')?.1.parse::<u64>().ok());
        let layout = (numbers.next().flatten().zip(numbers.next().flatten()))
            .filter(|&(generation, shards)| sense::is_count(generation) && shards > 0)
            .map(|(generation, shards)| Self { data_dir: data_dir.to_owned(), generation, shards: shards as usize })
            .filter(|layout| layout.describe() == text.trim_end_matches('\0'));
        layout.map(Some).ok_or_else(|| StorageError::damaged(&path, 0, "its checksum is wrong"))
    }

    async fn write(&self, disk: &dyn Disk, old_stores: &[Rc<Store>]) -> Result<(), StorageError> {
        let mut writers: Vec<_> = (0..self.shards).map(|_| CheckpointWriter::copying_everything()).collect();
        for store in old_stores {
            for log in store.logs.borrow().values() {
                writers[owner_shard(&log.topic, log.id.partition, self.shards)].add(log);
            }
        }
        let sequence = old_stores.iter().map(|store| store.journal.sequence.get()).max().unwrap_or(0);
        let summary = Summary { start: JournalStart { file: 1, round: 1 }, has_journal: false, sequence };
        let (root, homes) = (self.data_dir.join(JOURNALS), self.homes());
        disk.remove(&homes).await?;
        disk.create_dir(&homes).await?;
        for (shard, writer) in writers.into_iter().enumerate() {
            let home = homes.join(shard.to_string());
            disk.create_dir(&home).await?;
            replace_file(disk, &checkpoint_path(&home), writer.finish(summary)).await?;
        }
        disk.sync_dir(&homes).await?;
        disk.sync_dir(&root).await?;
        let mut description = AlignedBuf::new();
        description.extend_from_slice(self.describe().as_bytes());
        Ok(replace_file(disk, &layout_path(&self.data_dir), description).await?)
    }
}
