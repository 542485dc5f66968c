//! What each client has used of its quota, on all shards together.
//!
//! A meter is one number: the time by which the quota will have paid for the bytes so far. Once that has passed it says
//! nothing, and its slot is free. So the table has a fixed size, and needs neither a lock nor a sweep.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::{Direction, Quotas};

const SLOTS: usize = 1 << 17;
/// The slots that one meter may be in.
const WAYS: usize = 8;
const NANOS_PER_SECOND: u128 = 1_000_000_000;
/// The most that a response can state.
const LONGEST_PAUSE: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Default)]
struct Slot {
    owner: AtomicU64,
    /// In nanoseconds since `Meters::began`.
    paid_at: AtomicU64,
}

/// A client's quota, and the name of its meter.
#[derive(Clone, Copy)]
pub struct Allowance {
    meter: u64,
    bytes_per_second: u64,
}

impl Allowance {
    fn nanos_for(self, bytes: usize) -> u64 {
        u64::try_from(bytes as u128 * NANOS_PER_SECOND / u128::from(self.bytes_per_second)).unwrap_or(u64::MAX)
    }
}

pub struct Meters {
    /// Made on first use, since most brokers have no quota.
    slots: OnceLock<Box<[Slot]>>,
    /// Secret, so that no client can aim at another's meter.
    hasher: RandomState,
    began: Instant,
    /// How far a client may be ahead of its quota, in nanoseconds.
    burst: u64,
}

impl Meters {
    pub fn new(burst: Duration) -> Self {
        let burst = u64::try_from(burst.as_nanos()).unwrap_or(u64::MAX);
        Self { slots: OnceLock::new(), hasher: RandomState::new(), began: Instant::now(), burst }
    }

    /// The rate is part of the meter's name, so a debt under one quota does not outlast its change.
    pub fn allowance(&self, quotas: &Quotas, direction: Direction, user: &str, client_id: &str) -> Option<Allowance> {
        let share = quotas.binding(direction, user, client_id)?;
        Some(Allowance { bytes_per_second: share.rate, meter: self.hasher.hash_one((direction, share)) })
    }

    /// The most bytes that can pass at once without a pause.
    pub fn burst_bytes(&self, allowance: Allowance) -> usize {
        let bytes = u128::from(allowance.bytes_per_second) * u128::from(self.burst) / NANOS_PER_SECOND;
        usize::try_from(bytes).unwrap_or(usize::MAX)
    }

    /// Counts bytes that have already arrived, and returns the pause that their sender owes.
    pub fn charge(&self, allowance: Allowance, bytes: usize, now: Instant) -> Option<Duration> {
        let (now, cost) = (self.nanos(now), allowance.nanos_for(bytes));
        let add = |paid_at: u64| paid_at.max(now).saturating_add(cost);
        let before = self.meter(allowance).update(Relaxed, Relaxed, add);
        self.pause(add(before), now)
    }

    /// Counts bytes if they may leave now, or else returns the pause after which they may. More than a burst may leave
    /// when nothing is owed, or a large batch could never be read.
    pub fn try_charge(&self, allowance: Allowance, bytes: usize, now: Instant) -> Option<Duration> {
        let (now, cost) = (self.nanos(now), allowance.nanos_for(bytes));
        let pause = |paid_at: u64| self.pause(paid_at.max(now).saturating_add(cost.min(self.burst)), now);
        let add = |paid_at: u64| pause(paid_at).is_none().then(|| paid_at.max(now).saturating_add(cost));
        self.meter(allowance).try_update(Relaxed, Relaxed, add).err().and_then(pause)
    }

    /// In whole milliseconds, as responses state it. What is left over stays owed.
    fn pause(&self, paid_at: u64, now: u64) -> Option<Duration> {
        let millis = (paid_at - now).saturating_sub(self.burst) / 1_000_000;
        (millis > 0).then(|| Duration::from_millis(millis).min(LONGEST_PAUSE))
    }

    fn nanos(&self, now: Instant) -> u64 {
        now.saturating_duration_since(self.began).as_nanos() as u64
    }

    /// A new meter replaces the one that owes least. A race between shards can lose a request from the count.
    fn meter(&self, Allowance { meter, .. }: Allowance) -> &AtomicU64 {
        let slots = self.slots.get_or_init(|| std::iter::repeat_with(Slot::default).take(SLOTS).collect());
        let ways = &slots[meter as usize % (SLOTS / WAYS) * WAYS..][..WAYS];
        if let Some(slot) = ways.iter().find(|slot| slot.owner.load(Relaxed) == meter) {
            return &slot.paid_at;
        }
        let slot = ways.iter().min_by_key(|slot| slot.paid_at.load(Relaxed)).expect("there are several ways");
        if slot.owner.swap(meter, Relaxed) != meter {
            slot.paid_at.store(0, Relaxed);
        }
        &slot.paid_at
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn allowance(meter: u64) -> Allowance {
        Allowance { meter, bytes_per_second: 1000 }
    }

    #[test]
    fn bytes_beyond_the_burst_are_paid_for_by_a_pause() {
        let (meters, now) = (Meters::new(10 * SECOND), Instant::now());
        assert_eq!(meters.charge(allowance(1), 10_000, now), None);
        assert_eq!(meters.charge(allowance(1), 3000, now), Some(3 * SECOND));
        assert_eq!(meters.charge(allowance(2), 3000, now), None);
        assert_eq!(meters.charge(allowance(1), 1000, now + 3 * SECOND), Some(SECOND));
        assert_eq!(meters.charge(allowance(1), 11_000, now + 1000 * SECOND), Some(SECOND), "rest saves up one burst");
        assert_eq!(meters.charge(allowance(1), usize::MAX, now), Some(LONGEST_PAUSE));
    }

    #[test]
    fn bytes_that_are_held_back_are_not_counted_and_leave_after_the_pause() {
        let (meters, now) = (Meters::new(10 * SECOND), Instant::now());
        assert_eq!(meters.try_charge(allowance(1), 8000, now), None);
        assert_eq!(meters.try_charge(allowance(1), 50_000, now), Some(8 * SECOND));
        assert_eq!(meters.try_charge(allowance(1), 50_000, now + 8 * SECOND), None);
        assert_eq!(meters.try_charge(allowance(1), 1000, now + 8 * SECOND), Some(41 * SECOND));
    }

    #[test]
    fn a_flood_of_client_ids_neither_clears_a_large_debt_nor_inherits_it() {
        let (meters, now) = (Meters::new(SECOND), Instant::now());
        meters.charge(allowance(1), 60_000, now);
        assert!((2..3 * SLOTS as u64).all(|meter| meters.charge(allowance(meter), 1000, now).is_none()));
        assert_eq!(meters.charge(allowance(1), 0, now), Some(59 * SECOND));
    }
}
