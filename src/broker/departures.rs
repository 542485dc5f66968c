//! The brokers that were fenced a moment ago, which Metadata still lists.
//!
//! A stopping broker answers for that long, as Kafka's does, so clients learn from it that their coordinator has moved.
//! librdkafka waits for ever for a coordinator that has left the list before then (its issue 5511).

use std::time::{Duration, Instant};

pub const LISTED_AFTER_FENCING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Departures(Vec<(i32, Instant)>);

impl Departures {
    pub fn note(&mut self, broker: i32, now: Instant) {
        self.0.retain(|&(other, until)| other != broker && now < until);
        self.0.push((broker, now + LISTED_AFTER_FENCING));
    }

    pub fn is_recent(&self, broker: i32, now: Instant) -> bool {
        self.0.iter().any(|&(other, until)| other == broker && now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_departure_is_recent_for_its_own_time() {
        let (mut departures, start, half) = (Departures::default(), Instant::now(), LISTED_AFTER_FENCING / 2);
        departures.note(1, start);
        departures.note(2, start + half);
        let recent = |at| [1, 2, 3].map(|broker| departures.is_recent(broker, at));
        assert_eq!(recent(start + half), [true, true, false]);
        assert_eq!(recent(start + 2 * half), [false, true, false]);
        assert_eq!(recent(start + 3 * half), [false, false, false]);
    }
}
