//! The journal's files: numbered, written through once, and then reused.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::format::FileHeader;
use crate::runtime::{AlignedBuf, BLOCK, File, OpenMode, align_down};
use crate::storage::{StorageError, Store};

/// Small enough that filling a file does not hold up rounds on the same disk.
const FILL_BYTES: usize = 256 << 10;
const RETRY: Duration = Duration::from_secs(1);

pub fn journal_path(home: &Path, number: u64) -> PathBuf {
    home.join(format!("{number:020}.journal"))
}

pub fn journal_number(name: &str) -> Option<u64> {
    name.strip_suffix(".journal")?.parse().ok()
}

/// Where replay begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JournalStart {
    pub file: u64,
    pub round: u64,
}

#[derive(Clone)]
pub struct JournalFile {
    pub file: Rc<dyn File>,
    pub salt: u64,
    number: u64,
    /// Whether writes to it need no new blocks, so that a sync touches no file-system metadata.
    pub filled: bool,
}

struct Current {
    journal: JournalFile,
    first_round: u64,
    position: u64,
}

#[derive(Default)]
pub struct JournalFiles {
    current: RefCell<Option<Current>>,
    spare: RefCell<Option<JournalFile>>,
    /// Number and bytes used of each earlier file that recovery would still need.
    earlier: RefCell<Vec<(u64, u64)>>,
    live_bytes: Cell<u64>,
    free: RefCell<Vec<u64>>,
    next_number: Cell<u64>,
}

impl JournalFiles {
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.get()
    }

    /// Whether a checkpoint would free a file.
    pub fn can_free(&self) -> bool {
        !self.earlier.borrow().is_empty()
    }

    pub fn current_start(&self) -> JournalStart {
        let current = self.current.borrow();
        let current = current.as_ref().expect("recovery opens a file");
        JournalStart { file: current.journal.number, round: current.first_round }
    }

    /// The number of a file that does not exist yet.
    pub fn next_number(&self) -> u64 {
        self.next_number.get()
    }

    /// A checkpoint has made the files below `number` unneeded.
    pub fn free_before(&self, number: u64) {
        for (freed, bytes) in self.earlier.borrow_mut().extract_if(.., |&mut (earlier, _)| earlier < number) {
            self.live_bytes.set(self.live_bytes.get() - bytes);
            self.free.borrow_mut().push(freed);
        }
    }
}

impl Store {
    /// Starts a new file after recovery, which never appends to an old one.
    pub(in crate::storage) async fn open_journal(
        &self,
        free: Vec<u64>,
        earlier: Vec<(u64, u64)>,
        number: u64,
    ) -> Result<(), StorageError> {
        let files = &self.journal.files;
        files.next_number.set(number);
        files.free.replace(free);
        files.live_bytes.set(earlier.iter().map(|(_, bytes)| bytes).sum());
        files.earlier.replace(earlier);
        let journal = self.prepare_journal(false, Some(self.journal.next_round())).await?;
        files.current.replace(Some(Current {
            journal,
            first_round: self.journal.next_round(),
            position: BLOCK as u64,
        }));
        Ok(())
    }

    /// The file and position for a round. A file grows beyond its size when no other is ready.
    pub(super) fn place_round(&self, round: u64, len: u64) -> (JournalFile, u64) {
        let files = &self.journal.files;
        let mut current = files.current.borrow_mut();
        let current = current.as_mut().expect("recovery opens a file");
        let overflows = current.position > BLOCK as u64 && current.position + len > self.limits.journal_file_bytes;
        let is_better = |spare: &mut JournalFile| overflows || (spare.filled && !current.journal.filled);
        if let Some(journal) = files.spare.borrow_mut().take_if(is_better) {
            files.earlier.borrow_mut().push((current.journal.number, current.position - BLOCK as u64));
            *current = Current { journal, first_round: round, position: BLOCK as u64 };
            self.request_maintenance();
            self.background.notify();
        }
        files.live_bytes.set(files.live_bytes.get() + len);
        current.position += len;
        (current.journal.clone(), current.position - len)
    }

    pub(in crate::storage) async fn keep_spare_journal(&self) {
        let files = &self.journal.files;
        loop {
            self.background.wait_until(|| files.spare.borrow().is_none() && !self.closing.get()).await;
            let fill = self.full.borrow().is_none();
            match self.prepare_journal(fill, None).await {
                Ok(journal) => {
                    files.spare.replace(Some(journal));
                    if files.live_bytes() >= self.limits.journal_bytes / 2 {
                        // Producers may be waiting for a checkpoint, which can only free a file that rounds have left.
                        self.journal.request_round();
                    }
                }
                Err(_) if self.failure().is_some() => return,
                Err(error) => {
                    if !matches!(error, StorageError::Full(_)) {
                        tracing::error!("{error}; trying again");
                    }
                    self.clock.sleep(RETRY).await;
                }
            }
        }
    }

    /// A file takes its number only once its new salt is synced, so a file that recovery needs has a valid header.
    async fn prepare_journal(&self, fill: bool, resumes_at: Option<u64>) -> Result<JournalFile, StorageError> {
        let files = &self.journal.files;
        let reused = files.free.borrow_mut().pop();
        // Numbers start at 1, so a file left as number 0 is free.
        let path = journal_path(&self.home, reused.unwrap_or(0));
        let file = match reused {
            Some(_) => self.disk.open(&path, OpenMode::Existing).await?,
            None => self.disk.open(&path, OpenMode::Create).await.map_err(|error| self.fail_if_gone(error))?,
        };
        let (number, salt) = (files.next_number.get(), self.new_salt());
        let write_header = async |filled_bytes| {
            let header = FileHeader { number, salt, resumes_at, filled_bytes };
            file.write_at(0, vec![header.encode()]).await.map_err(|error| self.write_failed(error))
        };
        write_header(0).await?;
        let (mut size, wanted) = (align_down(file.size().await?), self.limits.journal_file_bytes);
        if size > wanted {
            file.set_len(wanted).await?;
        }
        if fill && size < wanted {
            size = self.fill_journal(&*file, size).await?;
        }
        if size >= wanted {
            write_header(wanted).await?;
        }
        self.sync_file(&*file).await?;
        if self.closing.get() {
            // The final checkpoint may already have claimed that no file has this number.
            return std::future::pending().await;
        }
        files.next_number.set(number + 1);
        let named = journal_path(&self.home, number);
        self.disk.rename(&path, &named).await.map_err(|error| self.fail(error))?;
        self.sync_directory(&self.home).await?;
        // Errors give the name under which a file was opened.
        let file = self.disk.open(&named, OpenMode::Existing).await.unwrap_or(file);
        Ok(JournalFile { file, salt, number, filled: size >= wanted })
    }

    fn new_salt(&self) -> u64 {
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        high ^ low
    }

    /// Returns the size reached. Without the space, the file stays small and grows as it is used.
    async fn fill_journal(&self, file: &dyn File, from: u64) -> Result<u64, StorageError> {
        let mut zeros = AlignedBuf::new();
        zeros.extend_with_zeros(FILL_BYTES);
        let (zeros, wanted) = (zeros.freeze(), self.limits.journal_file_bytes);
        for position in (from..wanted).step_by(FILL_BYTES) {
            let piece = zeros.slice(..FILL_BYTES.min((wanted - position) as usize));
            // If the disk has filled meanwhile, what room it has is the reserve, which a round may be waiting for.
            let full = self.full.borrow().clone();
            let written = match full {
                Some(full) => Err(full),
                None => file.write_at(position, vec![piece]).await.map_err(StorageError::from),
            };
            match written {
                Ok(()) => {}
                Err(StorageError::Full(_)) => return Ok(file.set_len(from).await.map(|()| from)?),
                Err(other) => return Err(self.fail(other)),
            }
        }
        Ok(wanted)
    }

    pub(in crate::storage) async fn remove_free_journals(&self) -> Result<(), StorageError> {
        // Number 0 is left alone, because a new file may be in the making under it.
        let free: Vec<_> = self.journal.files.free.borrow_mut().extract_if(.., |&mut number| number > 0).collect();
        for number in free {
            self.disk.remove(&journal_path(&self.home, number)).await?;
        }
        Ok(())
    }
}
