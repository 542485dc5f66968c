//! What replicas do by the clock: changing the ISR, fetching again after a refusal, and storing high watermarks.

use std::rc::Rc;
use std::time::Duration;

use super::Replication;
use crate::runtime::{sleep, yield_now};

const TICK: Duration = Duration::from_millis(20);
/// With many partitions on the agenda the ticks are longer, so that they take a small share of the shard.
const TICK_PER_PARTITION: Duration = Duration::from_micros(20);
const PARTITIONS_PER_YIELD: usize = 1024;

impl Replication {
    pub(super) async fn keep_up(self: Rc<Self>) {
        let agenda = &self.partitions.upkeep;
        loop {
            agenda.changed.wait_until(|| !agenda.is_empty()).await;
            let due: Vec<_> = std::iter::from_fn(|| agenda.take_next()).collect();
            for some in due.chunks(PARTITIONS_PER_YIELD) {
                let (image, now) = (self.image.borrow().clone(), self.now());
                let wishes = some.iter().filter_map(|it| it.keep_up(now, |broker| image.live_incarnation(broker)));
                let wishes: Vec<_> = wishes.collect();
                if !wishes.is_empty() {
                    self.controller.change_isrs(wishes);
                }
                yield_now().await;
            }
            let pause = TICK.max(TICK_PER_PARTITION * due.len() as u32);
            drop(due);
            sleep(pause).await;
        }
    }

    pub(super) async fn store_high_watermarks(self: Rc<Self>) {
        loop {
            self.links.image_changed.wait_until(|| self.image.borrow().brokers().nth(1).is_some()).await;
            sleep(self.config.replication.high_watermark_checkpoint_interval).await;
            for some in self.partitions.all().chunks(PARTITIONS_PER_YIELD) {
                some.iter().for_each(|partition| partition.store_high_watermark());
                yield_now().await;
            }
        }
    }
}
