//! When each unit of work is due. The times depend on nothing that the broker does.

use super::Nanos;

/// Evenly spaced times for one sender's share of a rate.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    interval: f64,
    first: f64,
    /// How many units are due at each time.
    burst: u64,
}

impl Schedule {
    /// `phase`, from 0 to 1, staggers senders, so that together they send evenly and not in bursts.
    pub fn new(per_second: f64, phase: f64) -> Self {
        let interval = 1e9 / per_second;
        Self { interval, first: interval * phase, burst: 1 }
    }

    /// The same rate, with this many units due at once.
    pub fn in_bursts(self, burst: u64) -> Self {
        Self { interval: self.interval * burst as f64, first: self.first * burst as f64, burst }
    }

    pub fn due(&self, unit: u64) -> Nanos {
        (self.first + (unit / self.burst) as f64 * self.interval) as Nanos
    }

    /// How many units are due at or before `now`.
    pub fn due_by(&self, now: Nanos) -> u64 {
        // The estimate is corrected against `due`, since the two round differently.
        let mut count = ((now as f64 - self.first) / self.interval) as u64 * self.burst;
        while count > 0 && self.due(count - 1) > now {
            count -= self.burst;
        }
        while self.due(count) <= now {
            count += self.burst;
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_counted_from_the_nanosecond_it_is_due() {
        for seed in 0..1000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let schedule = Schedule::new(10f64.powf(rng.f64() * 8.0), rng.f64());
            let unit = rng.u64(1..100_000);
            assert_eq!(schedule.due_by(schedule.due(unit)), unit + 1, "seed {seed}");
            assert_eq!(schedule.due_by(schedule.due(unit) - 1), unit, "seed {seed}");
        }
    }

    #[test]
    fn bursts_keep_the_rate_and_the_stagger() {
        let schedule = Schedule::new(1e9, 0.5).in_bursts(4);
        assert_eq!([0, 3, 4, 8].map(|unit| schedule.due(unit)), [2, 2, 6, 10]);
        assert_eq!([1, 2, 5, 6].map(|now| schedule.due_by(now)), [0, 4, 4, 8]);
    }

    #[test]
    fn staggered_senders_add_up_to_an_even_rate() {
        let senders = (0..4).map(|index| Schedule::new(250.0, f64::from(index) / 4.0));
        let mut times: Vec<Nanos> = senders.flat_map(|sender| (0..3).map(move |unit| sender.due(unit))).collect();
        times.sort_unstable();
        assert_eq!(times, (0..12).map(|millisecond| millisecond * 1_000_000).collect::<Vec<_>>());
    }
}
