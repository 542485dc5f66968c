//! Connections, and their requests by API.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Instant;

use kafka_protocol::messages::ApiKey;

use super::{Latency, Stage, time_stage, turn_began};

const API_KEYS: usize = 128;

#[derive(Clone, Default)]
pub struct ApiStats {
    pub requests: u64,
    pub request_bytes: u64,
    pub response_bytes: u64,
    pub duration: Latency,
    /// By code. The broker chooses those, so they are few.
    pub errors: BTreeMap<i16, u64>,
}

#[derive(Clone)]
pub struct Requests {
    by_key: [Option<Box<ApiStats>>; API_KEYS],
    pub connections_opened: u64,
    pub connections_closed: u64,
}

thread_local! {
    static REQUESTS: RefCell<Requests> = const { RefCell::new(Requests::NONE) };
}

fn update(key: i16, change: impl FnOnce(&mut ApiStats)) {
    REQUESTS.with_borrow_mut(|all| {
        if let Some(stats) = all.by_key.get_mut(key as usize) {
            change(stats.get_or_insert_default());
        }
    });
}

pub fn count_error(api: ApiKey, code: i16) {
    if code != 0 {
        update(api as i16, |stats| *stats.errors.entry(code).or_default() += 1);
    }
}

/// One that is being served.
pub struct Request {
    key: i16,
    received: Instant,
    bytes: usize,
    pub response_bytes: usize,
}

impl Request {
    pub fn begin(frame: &[u8]) -> Self {
        let key = frame.first_chunk().map_or(-1, |&key| i16::from_be_bytes(key));
        Self { key, received: turn_began(), bytes: 4 + frame.len(), response_bytes: 0 }
    }

    pub fn end(self, sending_began: Instant, sent: Instant) {
        update(self.key, |stats| {
            stats.requests += 1;
            stats.request_bytes += self.bytes as u64;
            stats.response_bytes += self.response_bytes as u64;
            stats.duration.record(sent - self.received, 1);
        });
        let stage = match self.key {
            _ if self.response_bytes == 0 => return,
            key if key == ApiKey::Produce as i16 => Stage::Send,
            key if key == ApiKey::Fetch as i16 => Stage::SendFetched,
            _ => return,
        };
        time_stage(stage, sent - sending_began, 1);
    }
}

/// Counts as a connection until it is dropped.
pub struct OpenConnection(());

impl OpenConnection {
    pub fn count() -> Self {
        REQUESTS.with_borrow_mut(|all| all.connections_opened += 1);
        Self(())
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        REQUESTS.with_borrow_mut(|all| all.connections_closed += 1);
    }
}

impl Requests {
    pub const NONE: Self = Self { by_key: [const { None }; API_KEYS], connections_opened: 0, connections_closed: 0 };

    pub fn of_this_thread() -> Self {
        REQUESTS.with_borrow(Clone::clone)
    }

    pub fn add(&mut self, other: &Self) {
        self.connections_opened += other.connections_opened;
        self.connections_closed += other.connections_closed;
        for (api, more) in other.by_api() {
            let stats = self.by_key[api as usize].get_or_insert_default();
            stats.requests += more.requests;
            stats.request_bytes += more.request_bytes;
            stats.response_bytes += more.response_bytes;
            stats.duration.add(&more.duration);
            more.errors.iter().for_each(|(&code, count)| *stats.errors.entry(code).or_default() += count);
        }
    }

    pub fn by_api(&self) -> impl Iterator<Item = (ApiKey, &ApiStats)> {
        (0i16..).zip(&self.by_key).filter_map(|(key, stats)| Some((ApiKey::try_from(key).ok()?, stats.as_deref()?)))
    }
}
