//! What goes into a coordinator's step, and what comes out.

use std::time::Duration;

use super::Record;

/// A moment, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since a fixed point; never steps. Timeouts use it.
    pub steady: Duration,
    /// Records and retention use it, because they outlive the process.
    pub unix_ms: i64,
}

/// The work that one step leaves behind. Neither its effects nor the step's answer may get out before these records
/// and all earlier ones are committed.
#[must_use]
pub struct Output<Effect> {
    /// Each must be stored whole or not at all. None is empty.
    pub batches: Vec<Vec<Record>>,
    pub effects: Vec<Effect>,
    /// The size of the last batch, while more may join it.
    open_bytes: Option<usize>,
}

impl<Effect> Default for Output<Effect> {
    fn default() -> Self {
        Self { batches: Vec::new(), effects: Vec::new(), open_bytes: None }
    }
}

impl<Effect> Output<Effect> {
    /// Stores a record together with the others of this step.
    pub fn write(&mut self, record: Record) {
        let before = self.open_bytes.replace(self.open_bytes.unwrap_or(0) + record.size());
        match self.batches.last_mut().filter(|_| before.is_some()) {
            Some(batch) => batch.push(record),
            None => self.batches.push(vec![record]),
        }
    }

    /// Says that the records so far make sense without those that follow.
    pub fn may_split_batch(&mut self) {
        // Readers of the topic fetch a batch whole, and none may outgrow a segment.
        const ENOUGH_BYTES: usize = 64 << 10;
        self.open_bytes.take_if(|bytes| *bytes >= ENOUGH_BYTES);
    }
}
