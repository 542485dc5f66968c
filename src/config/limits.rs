//! The limits on connections, and the window of quotas.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::given::Given;
use super::setting::Setting;
use super::{ConfigError, Listener, table};

const COUNT: &str = "max.connections";
const RATE: &str = "max.connection.creation.rate";
const PER_ADDRESS: &str = "max.connections.per.ip";
const OVERRIDES: &str = "max.connections.per.ip.overrides";

/// Of the broker, or of one listener.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub connections: usize,
    pub per_second: u32,
}

#[derive(Clone, Debug)]
pub struct LimitsConfig {
    pub broker: Capacity,
    /// For each listener for clients, by name.
    pub listeners: BTreeMap<String, Capacity>,
    pub per_address: usize,
    /// Names or addresses, with what replaces `per_address` for them.
    pub overrides: Vec<(String, usize)>,
    /// How far a client may be ahead of its quota.
    pub burst: Duration,
    /// The settings under `listener.name.` that took effect.
    pub(super) used: BTreeSet<String>,
}

impl LimitsConfig {
    pub(super) fn new(given: &Given, listeners: &[Listener]) -> Result<Self, ConfigError> {
        let mut used = BTreeSet::new();
        let mut of_listener = |listener: &Listener, name: &str| {
            let (row, scoped): (&Setting, _) =
                (&table::BROKER[name], format!("listener.name.{}.{name}", listener.name.to_lowercase()));
            let Some(value) = given.0.get(&scoped) else { return Ok(i32::MAX as u32) };
            let number = row.check(value).ok().and_then(|number| number.parse().ok());
            let number = number.ok_or_else(|| given.invalid(&scoped, format_args!("expected {}", row.kind)));
            used.insert(scoped);
            number
        };
        let capacities = listeners.iter().map(|it| {
            let capacity =
                Capacity { connections: of_listener(it, COUNT)? as usize, per_second: of_listener(it, RATE)? };
            Ok((it.name.clone(), capacity))
        });
        let listeners = capacities.collect::<Result<_, ConfigError>>()?;
        let overrides: Option<Vec<_>> = given.list(OVERRIDES).into_iter().map(host_and_count).collect();
        let overrides = overrides.ok_or_else(|| given.invalid(OVERRIDES, "expected HOST:COUNT,HOST:COUNT..."))?;
        let per_address = given.get(PER_ADDRESS);
        if per_address == 0 && overrides.is_empty() {
            return Err(given.invalid(PER_ADDRESS, format_args!("without {OVERRIDES}, nobody could connect")));
        }
        let windows = given.get::<u64>("quota.window.num") - 1;
        Ok(Self {
            broker: Capacity { connections: given.get(COUNT), per_second: given.get(RATE) },
            listeners,
            per_address,
            overrides,
            burst: Duration::from_secs(windows.max(1) * given.get::<u64>("quota.window.size.seconds")),
            used,
        })
    }
}

fn host_and_count(entry: &str) -> Option<(String, usize)> {
    let (host, count) = entry.rsplit_once(':')?;
    let host = host.trim().trim_start_matches('[').trim_end_matches(']');
    Some((host.to_owned(), count.trim().parse().ok()?)).filter(|_| !host.is_empty())
}
