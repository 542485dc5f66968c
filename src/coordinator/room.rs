//! The bound on one coordinator's memory.
//!
//! Requests are charged for the most that they can add, and nothing reports what it frees. Instead the whole state is
//! weighed again when the charges seem to have used up the room.

use std::time::Duration;

/// Weighing visits everything, so a coordinator that is full does not do it for each request.
const WEIGHING_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// For an id, a member or an offset that is not there yet. It must leave an eighth of the room free.
    Newcomer,
    /// For what is there already, which so goes on working when newcomers are refused.
    Resident,
}

pub struct Room {
    limit: usize,
    /// For residents. It is above the limit if more than that was loaded.
    ceiling: usize,
    weight: usize,
    weighed_at: Duration,
    charged: usize,
}

impl Room {
    pub fn new(limit: usize, loaded: usize, now: Duration) -> Self {
        Self { limit, ceiling: limit.max(loaded + limit / 8), weight: loaded, weighed_at: now, charged: 0 }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Charges `bytes` if they fit, as 0 always does.
    pub fn admit(&mut self, claim: Claim, bytes: usize, now: Duration, weigh: impl FnOnce() -> usize) -> bool {
        let bound = if claim == Claim::Newcomer { self.limit - self.limit / 8 } else { self.ceiling };
        let fits = |room: &Self| room.weight + room.charged + bytes <= bound;
        if !fits(self) && (self.charged > self.limit / 16 || now >= self.weighed_at + WEIGHING_INTERVAL) {
            (self.weight, self.weighed_at, self.charged) = (weigh(), now, 0);
        }
        let is_admitted = bytes == 0 || fits(self);
        if is_admitted {
            self.charge(bytes);
        }
        is_admitted
    }

    /// For growth whose size is known only afterwards.
    pub fn charge(&mut self, bytes: usize) {
        self.charged += bytes;
    }

    pub fn is_overdrawn(&self) -> bool {
        self.weight + self.charged > self.ceiling
    }
}

#[cfg(test)]
mod tests {
    use super::Claim::{Newcomer, Resident};
    use super::*;

    #[test]
    fn newcomers_leave_room_for_residents_and_get_what_has_been_freed() {
        let (mut room, now) = (Room::new(800, 0, Duration::ZERO), Duration::ZERO);
        assert!(room.admit(Newcomer, 700, now, || unreachable!("the charges fit")));
        assert!(!room.admit(Newcomer, 1, now, || 700));
        assert!(!room.admit(Newcomer, 1, now, || unreachable!("it has just been weighed")));
        assert!(room.admit(Resident, 40, now, || 700));
        assert!(!room.admit(Resident, 61, now, || 740));
        assert!(room.admit(Newcomer, 600, now + WEIGHING_INTERVAL, || 100));
    }

    #[test]
    fn residents_go_on_under_a_lowered_limit() {
        let (mut room, now) = (Room::new(800, 5000, Duration::ZERO), Duration::ZERO);
        assert!(!room.admit(Newcomer, 1, now, || 5000));
        assert!(room.admit(Resident, 100, now, || 5000));
        assert!(!room.admit(Resident, 1, now, || 5100));
    }
}
