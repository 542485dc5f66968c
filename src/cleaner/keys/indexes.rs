//! The key indexes of one shard, and looking a key up in them.

mod upkeep;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use futures::future::LocalBoxFuture;

use super::entry::Entry;
use super::log_index::{LogIndex, Part};
use super::scan::is_heavy;
use super::{KeyError, Latest, SealJob, Workspace, record};
use crate::runtime::{Budget, Event};
use crate::storage::{Log, LogId, ReadLimits};

/// How often a lookup starts again because a segment went or an index was damaged.
const ATTEMPTS: usize = 32;
/// Comparing keys in this much takes about a tenth of a millisecond.
const SEARCH_ON_SHARD: usize = 1 << 20;
const CONCURRENT_BATCH_READS: usize = 8;
const CONCURRENT_STEPS: usize = 3;

/// Runs a job on the cleaner shard.
pub type Sealer = Box<dyn Fn(SealJob) -> LocalBoxFuture<'static, Result<(), KeyError>>>;

/// Knows only the logs that have been looked up, and has no part in appending to them.
pub struct KeyIndexes {
    pub(super) workspace: Workspace,
    sealer: Sealer,
    logs: RefCell<BTreeMap<LogId, Rc<LogIndex>>>,
    log_added: Event,
    /// These three count turns, and so bound the buffers in use however many lookups there are.
    batch_reads: Rc<Budget>,
    steps: Rc<Budget>,
    spilling: Rc<Budget>,
}

impl KeyIndexes {
    /// The workspace's disk must be the stores' own: its order keeps a new file from outliving a dropped segment.
    pub fn new(workspace: Workspace, sealer: Sealer) -> Rc<Self> {
        Rc::new(Self {
            workspace,
            sealer,
            logs: RefCell::default(),
            log_added: Event::default(),
            batch_reads: Budget::new(CONCURRENT_BATCH_READS),
            steps: Budget::new(CONCURRENT_STEPS),
            spilling: Budget::new(1),
        })
    }

    pub fn budgets(&self) -> [(&'static str, &Budget); 2] {
        [("key_entries", &self.workspace.entry_memory), ("key_filters", &self.workspace.summaries.room)]
    }

    /// The newest record with `key` that was committed when this was called, or one newer still.
    ///
    /// `committed` gives the offset below which records count as such, synced or not, and `None` once the log is not
    /// to be indexed any more.
    /// The future must not be dropped before it ends.
    pub async fn latest(
        &self,
        log: &Rc<Log>,
        committed: impl Fn() -> Option<i64> + 'static,
        key: &[u8],
    ) -> Result<Option<Latest>, KeyError> {
        let index = self.index_of(log, committed);
        for _ in 1..ATTEMPTS {
            match self.attempt(&index, key).await {
                Err(KeyError::Changed | KeyError::BadIndex(_)) => self.workspace.clock.yield_now().await,
                result => return result,
            }
        }
        self.attempt(&index, key).await
    }

    fn index_of(&self, log: &Rc<Log>, committed: impl Fn() -> Option<i64> + 'static) -> Rc<LogIndex> {
        if let Some(index) = self.logs.borrow().get(&log.id).filter(|index| Rc::ptr_eq(&index.log, log)) {
            return index.clone();
        }
        let index = Rc::new(LogIndex::new(log.clone(), Box::new(committed)));
        self.logs.borrow_mut().insert(log.id, index.clone());
        self.log_added.notify();
        index
    }

    /// Newest segment first, so that it waits for no index that it does not need.
    async fn attempt(&self, index: &LogIndex, key: &[u8]) -> Result<Option<Latest>, KeyError> {
        let committed = index.committed()?;
        for part in index.parts().iter().rev().filter(|part| part.info.get().base < committed) {
            let layers = match part.layers().filter(|it| it.cursor().offset >= committed.min(part.info.get().end)) {
                Some(layers) => layers,
                None => Box::pin(self.cover(index, part, committed)).await?,
            };
            let entry = match layers.find(&self.workspace, key).await {
                Ok(Some(entry)) => entry,
                Ok(None) => continue,
                Err(error) => {
                    index.check(part)?;
                    if let KeyError::BadIndex(cause) = &error {
                        part.discard(&layers, cause);
                    }
                    return Err(error);
                }
            };
            if let Some(latest) = self.resolve(index, part, entry, key).await? {
                return Ok(Some(latest));
            }
        }
        Ok(None)
    }

    /// The newest record with `key` in `part`, given the newest entry with its hash.
    async fn resolve(
        &self,
        index: &LogIndex,
        part: &Part,
        entry: Entry,
        key: &[u8],
    ) -> Result<Option<Latest>, KeyError> {
        let (log, info) = (&index.log, part.info.get());
        if entry.offset < log.start() {
            return Ok(None);
        }
        if let Some(latest) = record::read_alone(&self.workspace, &part.file, entry, key).await {
            return Ok(Some(latest));
        }
        // It is compressed, or has not reached the file yet.
        if let Some(latest) = self.search(index, part, key, entry.offset..entry.offset + 1).await? {
            return Ok(Some(latest));
        }
        // Another key has the same 64-bit hash, and may have displaced this one's entry.
        self.search(index, part, key, info.base.max(log.start())..entry.offset).await
    }

    async fn search(
        &self,
        index: &LogIndex,
        part: &Part,
        key: &[u8],
        mut offsets: Range<i64>,
    ) -> Result<Option<Latest>, KeyError> {
        let _turn = self.batch_reads.reserve(1).await;
        let max_bytes = if offsets.end - offsets.start > 1 { self.workspace.limits.step_bytes } else { 0 };
        let limits = ReadLimits { below: offsets.end, max_bytes, at_least_one: true, splice: false };
        let mut latest = None;
        while !offsets.is_empty() {
            let read = index.log.read(offsets.start, limits).await;
            index.check(part)?;
            let records = read?;
            let aborted = index.log.aborted_in(offsets.start..records.next);
            let (bytes, key, wanted) = (records.into_bytes(), key.to_vec(), offsets.clone());
            let heavy = is_heavy(&bytes, SEARCH_ON_SHARD);
            let (found, next) =
                self.workspace.compute(heavy, move || record::search(&bytes, &key, wanted, &aborted)).await?;
            (latest, offsets.start) = (found.or(latest), next);
            if !offsets.is_empty() {
                self.workspace.clock.yield_now().await;
            }
        }
        Ok(latest)
    }
}
