//! Warming the memory of logs that are about to take appends.

use std::rc::Rc;

use super::Log;
use crate::runtime::prefetch;

/// Further bytes of a batch are copied as a stream, which the processor foresees by itself.
const TAIL_BYTES: usize = 256;

impl Log {
    /// Each pass follows one more pointer of every log, so that their misses overlap.
    pub fn prefetch_all<'a>(logs: impl Iterator<Item = &'a Rc<Self>> + Clone) {
        logs.clone().for_each(|log| prefetch(&**log));
        for log in logs.clone() {
            let state = log.state.borrow();
            state.segments.back().inspect(|last| prefetch(*last));
            state.facts.epochs.prefetch();
        }
        for log in logs.clone() {
            log.state.borrow().segments.back().inspect(|last| prefetch(&***last));
        }
        for log in logs {
            if let Some(last) = log.state.borrow().segments.back() {
                last.change_tail(|tail| tail.prefetch_room(TAIL_BYTES));
            }
        }
    }
}
