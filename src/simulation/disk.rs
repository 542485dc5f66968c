//! What a node keeps across its lives.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use uuid::Uuid;

use super::log::Log;
use crate::cluster::{LogError, LogStorage, StoredFrame, StoredLog, Urgency, blank_frame};

/// So few that nodes which were away are often sent a snapshot.
const FRAMES_TO_COMPACT: usize = 12;

pub struct Disk {
    pub id: u64,
    pub cluster: Option<Uuid>,
    pub stopped_cleanly: bool,
    pub logs: BTreeMap<i32, Log>,
    /// For each damaged log, the offset from which it is.
    pub damage: BTreeMap<i32, i64>,
    frames: Frames,
}

#[derive(Clone)]
struct Frames(Arc<Mutex<Vec<Vec<u8>>>>);

impl Disk {
    pub fn blank(node: i32, random: &mut fastrand::Rng) -> Self {
        let frames = Frames(Arc::new(Mutex::new(vec![blank_frame(node, random)])));
        let (logs, damage) = Default::default();
        Self { id: random.u64(..), cluster: None, stopped_cleanly: false, logs, damage, frames }
    }

    pub fn metadata_log(&self) -> StoredLog {
        let frames = self.frames.0.lock().unwrap().clone().into_iter();
        let frames = frames.map(|payload| StoredFrame { offset: 0, payload }).collect();
        StoredLog { storage: Box::new(self.frames.clone()), frames }
    }
}

impl LogStorage for Frames {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn reserve(&mut self, _: usize, _: Urgency) -> Result<(), LogError> {
        Ok(())
    }

    fn append(&mut self, payload: &[u8]) -> Result<(), LogError> {
        self.0.lock().unwrap().push(payload.into());
        Ok(())
    }

    fn wants_compaction(&self) -> bool {
        self.0.lock().unwrap().len() > FRAMES_TO_COMPACT
    }

    fn replace(&mut self, snapshot: &[u8]) -> Result<(), LogError> {
        *self.0.lock().unwrap() = vec![snapshot.into()];
        Ok(())
    }
}
