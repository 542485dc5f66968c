//! A coordinator with a log in memory and a clock that tests move.

mod rules;
mod simulation;

use std::time::Duration;

use super::coordinator::{Coordinator, Loader, Output};
use super::entry::Entry;
use crate::config::BrokerConfig;
use crate::coordinator::{Now, Record, Replay};

const MAX_BATCH_BYTES: usize = 1000;
const TIMEOUT_MS: i32 = 60_000;

fn at(steady: Duration) -> Now {
    Now { steady, unix_ms: 1_700_000_000_000 + steady.as_millis() as i64 }
}

fn load(log: &[Record], epoch: i32, now: Duration) -> (Coordinator, Output) {
    thread_local!(static CONFIG: BrokerConfig = BrokerConfig::from_pairs(&[]));
    let mut loader = Loader::default();
    log.iter().for_each(|record| loader.record(&record.key, record.value.as_deref()).unwrap());
    loader.finish(CONFIG.with(|config| config.transactions.clone()), MAX_BATCH_BYTES, epoch, at(now))
}

/// The record of an idle id that has reached `epoch`.
fn aged(id: &str, producer_id: i64, epoch: i16) -> Record {
    let mut stored = Entry::new(producer_id, TIMEOUT_MS).stored;
    (stored.producer.epoch, stored.updated_at) = (epoch, at(Duration::ZERO).unix_ms);
    stored.record(id)
}
