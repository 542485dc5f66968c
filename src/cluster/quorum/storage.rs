//! What Raft needs of a disk: a list of frames that survives a crash. A simulation keeps it in memory.

use std::path::Path;

use crate::cluster::error::LogError;

/// Whether a change may use the space that is kept for a full disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Ordinary,
    Essential,
}

/// A frame as it was found at the start.
#[derive(Clone)]
pub struct StoredFrame {
    pub offset: usize,
    pub payload: Vec<u8>,
}

pub trait LogStorage: Send {
    fn path(&self) -> &Path;
    /// Makes room for a frame. A refusal changes nothing.
    fn reserve(&mut self, payload_len: usize, urgency: Urgency) -> Result<(), LogError>;
    /// Returns once the frame is synced.
    fn append(&mut self, payload: &[u8]) -> Result<(), LogError>;
    fn wants_compaction(&self) -> bool;
    /// Replaces every frame by `snapshot`, in one step. If that cannot be written, the old frames stay in use.
    fn replace(&mut self, snapshot: &[u8]) -> Result<(), LogError>;
}

/// A controller's storage, with what it held at the start. A new one holds `blank_frame`.
pub struct StoredLog {
    pub storage: Box<dyn LogStorage>,
    pub frames: Vec<StoredFrame>,
}
