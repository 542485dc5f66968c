//! A damaged replica's two ways back: it has been mended, or it gives up its end and copies that again.

use std::rc::Rc;
use std::time::Duration;

use super::Partition;
use super::replica::Step;

/// What a replica would discard, and who would have to supply it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Discard {
    pub from: i64,
    pub leader: i32,
    leader_epoch: i32,
}

impl Partition {
    pub fn needs_repair(&self) -> bool {
        self.replica().is_damaged()
    }

    pub fn note_mended(&self) {
        self.replica.borrow_mut().forget_damage();
        self.check_health();
    }

    /// `None` while anybody counts on this replica.
    pub fn possible_discard(&self) -> Option<Discard> {
        let replica = self.replica();
        let (from, info) = (replica.repair_offset()?, replica.info());
        self.log.store().check_writable().ok()?;
        Some(Discard { from, leader: info.leader, leader_epoch: info.leader_epoch })
    }

    /// The caller has made sure that the leader can read all of it. Does nothing if things have changed since.
    pub async fn discard(self: &Rc<Self>, checked: Discard, now: Duration) {
        if self.possible_discard() != Some(checked) {
            return;
        }
        let step = self.replica.borrow_mut().poll_repair();
        if let Some(Step::Cut(offset)) = step {
            tracing::warn!("copying {} from its leader again, from offset {offset} on", self.log);
            self.clone().cut(offset, now).await;
        }
    }
}
