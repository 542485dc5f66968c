//! Holding a client to its quota: it is answered at once, and then not heard for a while (KIP-219).

use std::time::{Duration, Instant};

use super::handler::Context;
use crate::metrics::{Counter, count};
use crate::quota::{Allowance, Direction, Meters};

impl Context {
    /// Call it while the context still has its client id.
    pub fn allowance(&self, direction: Direction) -> Option<Allowance> {
        self.shard().with_image(|image| {
            let quotas = Some(image.quotas()).filter(|quotas| quotas.count() > 0)?;
            self.meters().allowance(quotas, direction, self.client.caller.borrow().principal.name(), &self.client_id)
        })
    }

    pub fn meters(&self) -> &Meters {
        &self.shard().node.meters
    }

    /// Mutes the connection, and returns the response's `throttle_time_ms`.
    pub fn throttle(&self, pause: Duration) -> i32 {
        count(Counter::Throttled);
        self.client.muted_until.set(Some(Instant::now() + pause));
        i32::try_from(pause.as_millis()).unwrap_or(i32::MAX)
    }
}
