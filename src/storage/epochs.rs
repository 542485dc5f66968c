//! Where each leader epoch begins in a log.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct EpochStart {
    epoch: i32,
    offset: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Epochs(Vec<EpochStart>);

impl Epochs {
    pub fn observe(&mut self, epoch: i32, offset: i64) {
        if epoch >= 0 && self.latest().is_none_or(|latest| epoch > latest) {
            self.0.push(EpochStart { epoch, offset });
        }
    }

    pub fn prefetch(&self) {
        self.0.last().inspect(|last| crate::runtime::prefetch(*last));
    }

    pub fn latest(&self) -> Option<i32> {
        self.0.last().map(|start| start.epoch)
    }

    pub fn at(&self, offset: i64) -> Option<i32> {
        self.0[..self.0.partition_point(|start| start.offset <= offset)].last().map(|start| start.epoch)
    }

    /// The newest epoch that is not above `epoch`, and the offset at which the next begins (KIP-101, KIP-279).
    pub fn end_of(&self, epoch: i32, log_end: i64) -> (i32, i64) {
        let (known, later) = self.0.split_at(self.0.partition_point(|start| start.epoch <= epoch));
        (known.last().map_or(epoch, |start| start.epoch), later.first().map_or(log_end, |start| start.offset))
    }

    /// Those that begin in `from..to`, and where.
    pub fn between(&self, from: i64, to: i64) -> Vec<(i32, i64)> {
        let later = self.0[self.0.partition_point(|start| start.offset < from)..].iter();
        later.take_while(|start| start.offset < to).map(|start| (start.epoch, start.offset)).collect()
    }

    pub fn truncate(&mut self, end: i64) {
        self.0.retain(|start| start.offset < end);
    }

    pub fn forget_before(&mut self, log_start: i64) {
        self.0.drain(..self.0.partition_point(|start| start.offset <= log_start).saturating_sub(1));
        if let Some(first) = self.0.first_mut() {
            first.offset = first.offset.max(log_start);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_one_with_records_begins() {
        let mut epochs = Epochs::default();
        [(1, 0), (1, 5), (3, 10), (4, 20)].into_iter().for_each(|(epoch, offset)| epochs.observe(epoch, offset));
        let ends: Vec<_> = (0..6).map(|epoch| epochs.end_of(epoch, 30)).collect();
        assert_eq!(ends, [(0, 0), (1, 10), (1, 10), (3, 20), (4, 30), (4, 30)]);
        epochs.forget_before(15);
        epochs.truncate(20);
        assert_eq!((epochs.at(14), epochs.at(15), epochs.end_of(1, 20)), (None, Some(3), (1, 15)));
        assert_eq!(epochs.latest(), Some(3));
    }
}
