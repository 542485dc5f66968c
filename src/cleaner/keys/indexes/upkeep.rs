//! Making indexes and keeping them up: for a lookup that waits, and afterwards in the background.

use std::rc::Rc;
use std::time::Duration;

use super::KeyIndexes;
use crate::cleaner::keys::layers::Layers;
use crate::cleaner::keys::log_index::{LogIndex, Part, Stored};
use crate::cleaner::keys::run::Run;
use crate::cleaner::keys::scan::{Cursor, Scanned, is_heavy, scan};
use crate::cleaner::keys::workspace::LazyFile;
use crate::cleaner::keys::{KeyError, SealJob};
use crate::storage::ReadLimits;

/// Hashing and sorting the keys in this much takes about a tenth of a millisecond.
const SCAN_ON_SHARD: usize = 32 << 10;
/// The background looks at the logs, so that appends need not tell it. It does so less often while nothing changes.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// Indexing that failed may read a whole segment before it fails again, so it is not tried again sooner.
const BACKGROUND_RETRY_MS: i64 = 600_000;

impl KeyIndexes {
    /// An index of all that `part` holds below `committed`.
    ///
    /// It never waits for the cleaner, which on a small and busy host gets only a sliver of a CPU.
    pub(super) async fn cover(&self, index: &LogIndex, part: &Part, committed: i64) -> Result<Rc<Layers>, KeyError> {
        if part.layers().is_none() {
            index.parts_with_files();
            if index.is_final(part, committed) {
                self.look_for_stored(index, part).await;
            }
        }
        loop {
            let layers = index.layers_of(part, &self.workspace);
            let below = committed.min(part.info.get().end);
            if layers.cursor().offset < below {
                self.extend(index, part, &layers, below).await?;
            }
            if layers.cursor().offset >= below {
                return Ok(layers);
            }
            self.workspace.clock.yield_now().await;
        }
    }

    /// Takes one step from where `layers` ends towards `below`.
    async fn extend(&self, index: &LogIndex, part: &Part, layers: &Layers, below: i64) -> Result<(), KeyError> {
        let (workspace, log) = (&self.workspace, &index.log);
        let _only_one = part.extending.reserve(1).await;
        let _turn = self.steps.reserve(1).await;
        while self.spill_if_free_below(1).await? {}
        let from = match layers.cursor() {
            cursor if cursor.offset >= below => return Ok(()),
            cursor if cursor.offset < log.start() => Cursor { offset: log.start(), position: None },
            cursor => cursor,
        };
        let limits = ReadLimits { below, max_bytes: workspace.limits.step_bytes, at_least_one: true, splice: false };
        let read = log.read(from.offset, limits).await;
        index.check(part)?;
        let records = read?;
        let aborted = log.aborted_in(from.offset..records.next);
        let (bytes, hasher, max_entries) = (records.into_bytes(), layers.hasher, workspace.limits.step_entries());
        let scanned = if bytes.is_empty() {
            Scanned { entries: Vec::new(), next: Cursor { offset: below.max(from.offset), ..from } }
        } else {
            workspace
                .compute(is_heavy(&bytes, SCAN_ON_SHARD), move || scan(&bytes, from, &aborted, hasher, max_entries))
                .await?
        };
        layers.add(workspace, scanned);
        Ok(())
    }

    /// Moves the largest index out of memory if less than `bytes` is free, and returns whether it did.
    async fn spill_if_free_below(&self, bytes: usize) -> Result<bool, KeyError> {
        let is_short = || self.workspace.entry_memory.available() < bytes;
        if !is_short() {
            return Ok(false);
        }
        let _turn = self.spilling.reserve(1).await;
        let all = self.indexes().into_iter().flat_map(|index| index.parts().to_vec()).filter_map(|part| part.layers());
        match all.max_by_key(|layers| layers.entries_in_memory()) {
            Some(largest) if is_short() && largest.entries_in_memory() > 0 => {
                largest.spill(&self.workspace).await.map(|()| true)
            }
            _ => Ok(false),
        }
    }

    /// Puts the index in `<base>.keys` to use, if there is a sound one.
    async fn look_for_stored(&self, index: &LogIndex, part: &Part) {
        if part.stored.get() == Stored::Unknown && !self.load(index, part).await && part.stored.get() == Stored::Unknown
        {
            part.stored.set(Stored::MissingOrWrong);
        }
    }

    async fn seal(&self, index: &LogIndex, part: &Part, committed: i64) -> Result<bool, KeyError> {
        if !index.is_final(part, committed) {
            return Ok(false);
        }
        self.look_for_stored(index, part).await;
        index.check(part)?;
        if part.stored.get() != Stored::InUse {
            self.store(index, part).await?;
        }
        Ok(true)
    }

    async fn store(&self, index: &LogIndex, part: &Part) -> Result<(), KeyError> {
        let (workspace, data_dir) = (&self.workspace, index.log.store().data_dir().to_owned());
        let output = workspace.scratch_file(&data_dir).await?;
        let info = part.info.get();
        let made = (self.sealer)(SealJob {
            subject: (index.log.id, info, part.reversals),
            aborted: index.log.aborted_in(info.base..info.end),
            segment: part.file.path.clone(),
            output: output.path.clone(),
            data_dir,
            hasher: workspace.hasher,
            limits: workspace.limits,
        })
        .await;
        // Nothing is awaited between the check and the rename, so a sweep of this segment comes after the rename.
        index.check(part).and(made)?;
        workspace.disk.rename(&output.path, &part.file.path.with_extension("keys")).await?;
        let loaded = self.load(index, part).await;
        index.check(part)?;
        if loaded { Ok(()) } else { Err(KeyError::Failed("the index that was just written cannot be read".into())) }
    }

    async fn load(&self, index: &LogIndex, part: &Part) -> bool {
        let (file, info) = (LazyFile::new(part.file.path.with_extension("keys")), part.info.get());
        let Some(run) = Run::load(&self.workspace, file, (index.log.id, info, part.reversals)).await else {
            return false;
        };
        part.layers.replace(Some(Rc::new(Layers::complete(run, index.log.store().data_dir(), info.end))));
        part.stored.set(Stored::InUse);
        true
    }

    fn note_failure(&self, index: &LogIndex, part: &Part, error: &KeyError) {
        if matches!(error, KeyError::Failed(_) | KeyError::BadIndex(_)) {
            let before = part.failed_ms.replace(Some(self.workspace.clock.now_ms()));
            if before.is_none() {
                tracing::error!("cannot index the keys of {}-{}: {error}", index.log.topic, index.log.id.partition);
            }
        }
    }

    fn indexes(&self) -> Vec<Rc<LogIndex>> {
        self.logs.borrow().values().cloned().collect()
    }

    /// Never ends. It has no timer while no log is indexed.
    pub async fn keep_up(self: Rc<Self>) {
        // Apart, so that neither a long merge nor a busy cleaner lets the indexes fall behind their logs.
        futures::join!(
            self.workspace.keep_trash_empty(),
            self.repeat(async |index, part, committed| self.follow(index, part, committed).await),
            self.repeat(async |_, part, _| self.merge_files(part).await),
            self.repeat(async |index, part, committed| self.seal(index, part, committed).await),
        );
    }

    /// Calls `chore` on every segment that has no stored index. It returns whether there was something to do.
    async fn repeat(&self, chore: impl AsyncFn(&LogIndex, &Part, i64) -> Result<bool, KeyError>) {
        let (clock, mut pause) = (&self.workspace.clock, SHORTEST_PAUSE);
        loop {
            self.logs.borrow_mut().retain(|_, index| index.committed().is_ok());
            self.log_added.wait_until(|| !self.logs.borrow().is_empty()).await;
            clock.sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
            for (nth, index) in self.indexes().into_iter().enumerate() {
                for part in index.parts_with_files().iter().rev().filter(|part| part.stored.get() != Stored::InUse) {
                    let Ok(committed) = index.committed() else { break };
                    if part.failed_ms.get().is_none_or(|ms| clock.now_ms() - ms >= BACKGROUND_RETRY_MS) {
                        match chore(&index, part, committed).await {
                            Ok(false) => {}
                            Ok(true) => pause = SHORTEST_PAUSE,
                            Err(error) => self.note_failure(&index, part, &error),
                        }
                    }
                }
                if nth % 256 == 255 {
                    clock.yield_now().await;
                }
            }
        }
    }

    async fn follow(&self, index: &LogIndex, part: &Part, committed: i64) -> Result<bool, KeyError> {
        let info = part.info.get();
        let is_behind = match part.layers() {
            Some(layers) => layers.cursor().offset < committed.min(info.end),
            None => !info.sealed,
        };
        if is_behind {
            self.cover(index, part, committed).await?;
            // Early, so that a lookup seldom has to wait for room.
            self.spill_if_free_below(self.workspace.limits.entry_bytes / 4).await?;
            self.workspace.clock.yield_now().await;
        }
        Ok(is_behind)
    }

    async fn merge_files(&self, part: &Part) -> Result<bool, KeyError> {
        let Some(layers) = part.layers() else { return Ok(false) };
        match layers.merge_a_tier(&self.workspace).await {
            Err(KeyError::BadIndex(cause)) => {
                part.discard(&layers, &cause);
                Ok(true)
            }
            merged => merged,
        }
    }
}
