use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::{TempDir, tempdir};

use super::file::{LOG_NAME, Medium};
use super::format::BLOCK;
use super::*;

#[derive(Default)]
struct Faults {
    full: AtomicBool,
    sync_fails: AtomicBool,
}

struct Faulty(File, Arc<Faults>);

impl Medium for Faulty {
    fn write(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        assert!((offset + bytes.len()) as u64 <= self.0.metadata()?.len(), "a write into space not allocated");
        self.0.write(offset, bytes)
    }

    fn sync(&self) -> io::Result<()> {
        if self.1.sync_fails.load(Ordering::Relaxed) { Err(io::Error::from_raw_os_error(libc::EIO)) } else { Ok(()) }
    }

    fn allocate(&self, length: usize) -> io::Result<()> {
        if self.1.full.load(Ordering::Relaxed) {
            Err(io::ErrorKind::StorageFull.into())
        } else {
            self.0.allocate(length)
        }
    }
}

fn try_open(directory: &TempDir, node_id: i32, faults: Option<Arc<Faults>>) -> Result<(Quorum, Vec<Bytes>), LogError> {
    let blank = blank_frame(node_id, &mut fastrand::Rng::with_seed(0));
    let (mut file, frames) = LogFile::open(Directory::lock(directory.path())?, blank)?;
    if let Some(faults) = faults {
        file.replace_medium(Faulty(File::options().write(true).open(file.path()).unwrap(), faults));
    }
    let mut quorum = Quorum::open(StoredLog { storage: Box::new(file), frames }, node_id)?;
    if quorum.founding().is_none() {
        quorum.found(Founding { cluster: uuid::Uuid::max(), voters: vec![quorum.raft_id()] }, Vec::new())?;
    }
    quorum.campaign()?;
    let committed = advance(&mut quorum)?;
    Ok((quorum, committed))
}

fn open(directory: &TempDir) -> (Quorum, Vec<Bytes>) {
    try_open(directory, 0, None).unwrap()
}

fn open_faulty(directory: &TempDir) -> (Quorum, Arc<Faults>) {
    let faults = Arc::new(Faults::default());
    (try_open(directory, 0, Some(faults.clone())).unwrap().0, faults)
}

fn advance(quorum: &mut Quorum) -> Result<Vec<Bytes>, LogError> {
    Ok(quorum.advance()?.committed.into_iter().map(|entry| entry.data).filter(|data| !data.is_empty()).collect())
}

fn commit(quorum: &mut Quorum, data: &str, urgency: Urgency) -> Result<(), LogError> {
    quorum.propose(data.into(), Vec::new(), urgency)?;
    assert_eq!(advance(quorum)?, [data]);
    Ok(())
}

/// A closed log that holds `entries`.
fn log_of(entries: &[&str]) -> (TempDir, PathBuf) {
    let directory = tempdir().unwrap();
    let (mut quorum, _) = open(&directory);
    entries.iter().for_each(|entry| commit(&mut quorum, entry, Urgency::Ordinary).unwrap());
    (directory, quorum.path().to_owned())
}

fn find(bytes: &[u8], text: &str) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

#[test]
fn a_snapshot_replaces_the_entries_before_it() {
    let (directory, _) = log_of(&["one", "two"]);
    let (mut quorum, committed) = open(&directory);
    assert_eq!(committed, ["one", "two"]);
    quorum.snapshot(b"one+two".to_vec()).unwrap();
    commit(&mut quorum, "three", Urgency::Ordinary).unwrap();
    drop(quorum);
    assert_eq!(open(&directory).1, ["one+two", "three"]);
}

#[test]
fn a_torn_end_is_dropped_and_the_log_goes_on() {
    let (directory, path) = log_of(&["kept", "torn"]);
    let bytes = fs::read(&path).unwrap();
    let end = find(&bytes, "torn") + 4;
    for cut in end / BLOCK * BLOCK..end {
        fs::write(&path, [&bytes[..cut], &vec![0; bytes.len() - cut]].concat()).unwrap();
        let (mut quorum, committed) = open(&directory);
        assert_eq!(committed, ["kept"], "cut at {cut}");
        commit(&mut quorum, "next", Urgency::Ordinary).unwrap();
        drop(quorum);
        assert_eq!(open(&directory).1, ["kept", "next"], "cut at {cut}");
    }
}

#[test]
fn damage_to_the_last_acknowledged_entry_is_named_and_left_in_place() {
    let (directory, path) = log_of(&["first", "last"]);
    let mut bytes = fs::read(&path).unwrap();
    let at = find(&bytes, "last");
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let error = try_open(&directory, 0, None).err().unwrap().to_string();
    assert!(error.contains(LOG_NAME) && error.contains(&format!("offset {}", at / BLOCK * BLOCK)), "{error}");
    assert!(fs::read(&path).unwrap() == bytes);
}

#[test]
fn a_second_process_or_another_node_id_is_refused() {
    let directory = tempdir().unwrap();
    let first = open(&directory);
    assert!(matches!(try_open(&directory, 0, None), Err(LogError::Locked { .. })));
    drop(first);
    assert!(matches!(try_open(&directory, 7, None), Err(LogError::NodeId { stored: 0, configured: 7, .. })));
}

#[test]
fn nothing_commits_after_a_failed_sync() {
    let directory = tempdir().unwrap();
    let (mut quorum, faults) = open_faulty(&directory);
    faults.sync_fails.store(true, Ordering::Relaxed);
    assert!(matches!(commit(&mut quorum, "doubtful", Urgency::Ordinary), Err(LogError::Io { .. })));
    faults.sync_fails.store(false, Ordering::Relaxed);
    assert!(matches!(commit(&mut quorum, "later", Urgency::Essential), Err(LogError::Failed { .. })));
}

#[test]
fn a_full_disk_refuses_ordinary_changes_and_takes_essential_ones() {
    let directory = tempdir().unwrap();
    let (mut quorum, faults) = open_faulty(&directory);
    faults.full.store(true, Ordering::Relaxed);
    let mut fill = |urgency| (0..1000).take_while(|_| commit(&mut quorum, "x", urgency).is_ok()).count();
    let (ordinary, essential) = (fill(Urgency::Ordinary), fill(Urgency::Essential));
    assert_eq!(essential, 256);
    faults.full.store(false, Ordering::Relaxed);
    commit(&mut quorum, "x", Urgency::Ordinary).unwrap();
    drop(quorum);
    assert_eq!(open(&directory).1.len(), ordinary + essential + 1);
}

#[test]
fn a_snapshot_that_cannot_be_written_leaves_the_log_in_use() {
    let (directory, path) = log_of(&["one"]);
    let (mut quorum, _) = open(&directory);
    fs::create_dir(path.with_extension("log.new")).unwrap();
    assert!(quorum.snapshot(b"state".to_vec()).is_err());
    commit(&mut quorum, "two", Urgency::Ordinary).unwrap();
    drop(quorum);
    assert_eq!(open(&directory).1, ["one", "two"]);
}
