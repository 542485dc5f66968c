//! Between Raft and its storage: loading, syncing before anything is promised, and snapshots.

use raft::SnapshotStatus;
use raft::eraftpb::{ConfState, Entry, HardState, Message, MessageType, Snapshot};

use super::frame::{Frame, LogChange, Protobuf};
use super::store::Store;
use super::{CANDIDACY_TICKS, Committed, FOUNDED, Founding, Quorum, StoredLog, Urgency, start_raft};
use crate::cluster::error::LogError;

/// What a step of Raft has brought about. The caller applies `committed` at once.
#[derive(Default)]
pub struct Advance {
    pub committed: Vec<Committed>,
    pub messages: Vec<Message>,
}

impl Quorum {
    pub fn open(StoredLog { storage, frames }: StoredLog, node_id: i32) -> Result<Self, LogError> {
        let mut store = Store::default();
        for frame in frames {
            if postcard::from_bytes(&frame.payload).ok().and_then(|frame| store.apply(frame)).is_none() {
                let place = format!("the frame at offset {}", frame.offset);
                return Err(LogError::Unreadable { path: storage.path().into(), place });
            }
        }
        if store.raft_id.node() != node_id {
            let (path, stored) = (storage.path().into(), store.raft_id.node());
            return Err(LogError::NodeId { path, stored, configured: node_id });
        }
        Ok(Self {
            members: store.snapshot.get_metadata().get_conf_state().clone(),
            snapshot_is_news: store.founding.is_some(),
            node: start_raft(store)?,
            storage,
            reserved: 0,
            candidacy_ticks: CANDIDACY_TICKS.start,
        })
    }

    /// Starts the log anew, with `state` as its first snapshot.
    pub fn found(&mut self, founding: Founding, state: Vec<u8>) -> Result<(), LogError> {
        assert!(!self.is_established(), "a voter would forget its votes");
        let members = ConfState::from((founding.voters.iter().map(|voter| voter.0), []));
        let snapshot = Protobuf(snapshot(FOUNDED, FOUNDED, &members, state));
        let log = LogChange::new(&HardState { term: FOUNDED, commit: FOUNDED, ..Default::default() }, &[]);
        self.append(Frame::Snapshot { raft_id: self.raft_id(), founding: Some(founding), snapshot, log })?;
        self.node = start_raft(std::mem::take(self.node.mut_store()))?;
        (self.members, self.snapshot_is_news) = (members, true);
        Ok(())
    }

    pub fn has_work(&self) -> bool {
        self.node.has_ready() || self.snapshot_is_news
    }

    /// Syncs what Raft asks for. After a failure it must not be called again.
    pub fn advance(&mut self) -> Result<Advance, LogError> {
        let mut advance = Advance::default();
        if std::mem::take(&mut self.snapshot_is_news) {
            advance.committed.push(Committed::from(&self.node.store().snapshot));
        }
        while self.node.has_ready() {
            let mut ready = self.node.ready();
            let log = LogChange::new(&self.node.raft.hard_state(), ready.entries());
            if !ready.snapshot().is_empty() {
                self.replace(self.node.store().restart_from(ready.snapshot().clone(), log))?;
                self.members = ready.snapshot().get_metadata().get_conf_state().clone();
                advance.committed.push(Committed::from(ready.snapshot()));
            } else if ready.must_sync() {
                // A new commit index alone is not worth a sync: the next election finds it again.
                self.append(Frame::Append(log))?;
            }
            advance.messages.extend(ready.take_messages().into_iter().chain(ready.take_persisted_messages()));
            let mut entries = ready.take_committed_entries();
            let mut rest = self.node.advance_append(ready);
            advance.messages.extend(rest.take_messages());
            entries.extend(rest.take_committed_entries());
            entries.iter().try_for_each(|entry| self.apply_change_of_members(entry))?;
            advance.committed.extend(entries.iter().map(Committed::from));
            self.node.advance_apply();
        }
        self.reserved = 0;
        for message in advance.messages.iter().filter(|message| message.get_msg_type() == MessageType::MsgSnapshot) {
            // If it is lost, the follower rejects the next append, and is sent another.
            self.node.report_snapshot(message.to, SnapshotStatus::Finish);
        }
        Ok(advance)
    }

    /// Also after a change of members, since the snapshot has to list whoever is sent it.
    pub fn wants_snapshot(&self) -> bool {
        let stored = self.node.store().snapshot.get_metadata().get_conf_state();
        let is_listed = |id| stored.voters.contains(id) || stored.learners.contains(id);
        self.storage.wants_compaction() || !self.members.voters.iter().chain(&self.members.learners).all(is_listed)
    }

    /// How many entries a snapshot would replace.
    pub fn entries_to_compact(&self) -> u64 {
        self.node.raft.raft_log.applied - self.node.store().snapshot_index()
    }

    /// Replaces the entries returned so far by `state`, which is their outcome.
    pub fn snapshot(&mut self, state: Vec<u8>) -> Result<(), LogError> {
        let (store, applied) = (self.node.store(), self.node.raft.raft_log.applied);
        let Some([Entry { term, .. }, kept @ ..]) = store.entries_after(applied.saturating_sub(1)) else {
            return Ok(());
        };
        let log = LogChange::new(&self.node.raft.hard_state(), kept);
        self.replace(store.restart_from(snapshot(applied, *term, &self.members, state), log))
    }

    fn append(&mut self, frame: Frame) -> Result<(), LogError> {
        let payload = frame.encode();
        self.storage.reserve(payload.len(), Urgency::Essential)?;
        self.storage.append(&payload)?;
        self.node.mut_store().apply(frame).expect("Raft appends without gaps");
        Ok(())
    }

    fn replace(&mut self, frame: Frame) -> Result<(), LogError> {
        self.storage.replace(&frame.encode())?;
        self.node.mut_store().apply(frame).expect("the entries kept follow the snapshot");
        Ok(())
    }
}

fn snapshot(index: u64, term: u64, members: &ConfState, state: Vec<u8>) -> Snapshot {
    let mut snapshot = Snapshot { data: state.into(), ..Default::default() };
    let metadata = snapshot.mut_metadata();
    (metadata.index, metadata.term) = (index, term);
    metadata.set_conf_state(members.clone());
    snapshot
}
