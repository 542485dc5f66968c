//! Which connections are let in. One shard decides; a connection gives its place back on any, by dropping its slot.

use std::collections::HashMap;
use std::fmt;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Context as _;

use crate::config::{BrokerConfig, Capacity};

/// Each open connection holds a clone of every tally that counts it.
type Tally = Arc<()>;

pub struct ConnectionSlot {
    _tallies: Vec<Tally>,
    /// The limit that it is beyond. Such a connection may stay only if it turns out to be a broker's.
    pub excess: Option<Excess>,
}

/// A limit that has been reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Excess {
    Address(usize),
    Listener(usize),
    Broker(usize),
    OpenFiles(usize),
}

impl fmt::Display for Excess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(limit) => write!(f, "max.connections.per.ip, or its override, allows that address {limit}"),
            Self::Listener(limit) => write!(f, "max.connections of its listener is {limit}"),
            Self::Broker(limit) => write!(f, "max.connections is {limit}"),
            Self::OpenFiles(limit) => {
                write!(f, "the open-file limit allows {limit}; raise it with `ulimit -n` or LimitNOFILE=")
            }
        }
    }
}

/// The connections of the broker, or of one listener.
struct Scope {
    capacity: Capacity,
    tally: Tally,
    /// When the rate will have paid for the connections so far.
    paid_at: Instant,
}

impl Scope {
    fn new(capacity: Capacity) -> Self {
        Self { capacity, tally: Tally::default(), paid_at: Instant::now() }
    }

    fn pause_after_one(&mut self, now: Instant, burst: Duration) -> Duration {
        self.paid_at = self.paid_at.max(now) + Duration::from_secs(1) / self.capacity.per_second;
        (self.paid_at - now).saturating_sub(burst)
    }
}

fn count(tally: &Tally) -> usize {
    Arc::strong_count(tally) - 1
}

pub struct Admission {
    broker: Scope,
    /// In the order of `BrokerConfig::listeners`.
    listeners: Vec<Scope>,
    inter_broker: Option<usize>,
    per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    addresses: HashMap<IpAddr, Weak<()>>,
    /// What the open-file limit leaves for connections.
    descriptors: usize,
    /// Connections beyond a limit that have yet to show whether they are brokers'.
    on_trial: Tally,
    max_on_trial: usize,
    burst: Duration,
}

impl Admission {
    /// It may block, to look up names.
    pub fn new(config: &BrokerConfig, descriptors: usize) -> anyhow::Result<Self> {
        let (limits, mut overrides) = (&config.limits, HashMap::new());
        for (host, limit) in &limits.overrides {
            let found = (host.as_str(), 0).to_socket_addrs();
            let found =
                found.with_context(|| format!("cannot look up {host:?} of max.connections.per.ip.overrides"))?;
            overrides.extend(found.map(|address| (address.ip().to_canonical(), *limit)));
        }
        let max_on_trial = (descriptors / 16).clamp(1, 256);
        Ok(Self {
            broker: Scope::new(limits.broker),
            listeners: config.listeners.iter().map(|it| Scope::new(limits.listeners[&it.name])).collect(),
            inter_broker: config.listeners.iter().position(|it| it.name == config.replication.listener),
            per_address: limits.per_address,
            overrides,
            addresses: HashMap::new(),
            descriptors: descriptors - max_on_trial,
            on_trial: Tally::default(),
            max_on_trial,
            burst: limits.burst,
        })
    }

    /// `has_peers` says whether there are other brokers, which no limit may keep out.
    pub fn admit(&mut self, listener: usize, address: IpAddr, has_peers: bool) -> Result<ConnectionSlot, Excess> {
        let address = address.to_canonical();
        match self.excess(listener, address) {
            None => {
                let tallies =
                    vec![self.tally_of(address), self.listeners[listener].tally.clone(), self.broker.tally.clone()];
                Ok(ConnectionSlot { _tallies: tallies, excess: None })
            }
            excess if has_peers && self.inter_broker == Some(listener) && count(&self.on_trial) < self.max_on_trial => {
                Ok(ConnectionSlot { _tallies: vec![self.on_trial.clone()], excess })
            }
            Some(excess) => Err(excess),
        }
    }

    /// Counts a new connection, and returns how long its listener must wait before it takes another.
    pub fn pace(&mut self, listener: usize, now: Instant) -> Duration {
        let own = self.listeners[listener].pause_after_one(now, self.burst);
        if self.is_protected(listener) { own } else { own.max(self.broker.pause_after_one(now, self.burst)) }
    }

    /// As in Kafka, the broker's limits spare the inter-broker listener, unless it is the only one.
    fn is_protected(&self, listener: usize) -> bool {
        self.inter_broker == Some(listener) && self.listeners.len() > 1
    }

    fn excess(&self, listener: usize, address: IpAddr) -> Option<Excess> {
        let per_address = self.overrides.get(&address).copied().unwrap_or(self.per_address);
        let (own, all) = (&self.listeners[listener], count(&self.broker.tally));
        if self.addresses.get(&address).map_or(0, Weak::strong_count) >= per_address {
            Some(Excess::Address(per_address))
        } else if count(&own.tally) >= own.capacity.connections {
            Some(Excess::Listener(own.capacity.connections))
        } else if all >= self.broker.capacity.connections && !self.is_protected(listener) {
            Some(Excess::Broker(self.broker.capacity.connections))
        } else {
            (all >= self.descriptors).then_some(Excess::OpenFiles(self.descriptors))
        }
    }

    fn tally_of(&mut self, address: IpAddr) -> Tally {
        if let Some(tally) = self.addresses.get(&address).and_then(Weak::upgrade) {
            return tally;
        }
        // By then most addresses have left, so the sweep pays for itself.
        if self.addresses.len() > 2 * count(&self.broker.tally) + 64 {
            self.addresses.retain(|_, tally| tally.strong_count() > 0);
        }
        let tally = Tally::default();
        self.addresses.insert(address, Arc::downgrade(&tally));
        tally
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(settings: &[(&str, &str)]) -> Admission {
        Admission::new(&BrokerConfig::from_pairs(settings), 1000).unwrap()
    }

    #[test]
    fn an_address_is_the_same_in_either_family_and_is_forgotten_when_it_has_left() {
        let mut admission = admission(&[("max.connections.per.ip", "1")]);
        let _held = admission.admit(0, "192.0.2.1".parse().unwrap(), false).unwrap();
        for number in 0..10_000u32 {
            admission.admit(0, number.to_be_bytes().into(), false).unwrap();
        }
        assert!(admission.addresses.len() < 100);
        assert_eq!(admission.admit(0, "::ffff:192.0.2.1".parse().unwrap(), false).err(), Some(Excess::Address(1)));
    }

    #[test]
    fn new_connections_are_paced_after_a_burst() {
        let mut admission = admission(&[("max.connection.creation.rate", "2"), ("quota.window.num", "2")]);
        let now = Instant::now();
        assert_eq!([(); 4].map(|()| admission.pace(0, now).as_millis()), [0, 0, 500, 1000]);
    }
}
