//! A node's roles, where the controllers are, and the timers of the control plane.

use std::fmt;
use std::time::Duration;

use super::ConfigError;
use super::given::Given;
use super::listeners::host_and_port;

pub(super) const VOTERS: &str = "controller.quorum.voters";
pub(super) const BOOTSTRAP_SERVERS: &str = "controller.quorum.bootstrap.servers";

#[derive(Clone, Debug)]
pub struct QuorumConfig {
    pub is_broker: bool,
    pub is_controller: bool,
    /// Every voter. A lone controller may leave it empty.
    pub controllers: Vec<ControllerAddress>,
    pub election_timeout: Duration,
    pub heartbeat_interval: Duration,
    pub session_timeout: Duration,
    pub controlled_shutdown: bool,
    /// `None` leaves leaders where they are.
    pub leader_rebalance_interval: Option<Duration>,
    pub unclean_election_interval: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControllerAddress {
    /// Bootstrap servers are given without.
    pub node_id: Option<i32>,
    pub host: String,
    pub port: u16,
}

impl QuorumConfig {
    pub(super) fn new(given: &Given) -> Result<Self, ConfigError> {
        let has_role = |role| given.list("process.roles").contains(&role);
        let rebalance_seconds: u32 = given.get("leader.imbalance.check.interval.seconds");
        let rebalances: bool = given.get("auto.leader.rebalance.enable");
        Ok(Self {
            is_broker: has_role("broker"),
            is_controller: has_role("controller"),
            controllers: controllers(given)?,
            election_timeout: given.millis("controller.quorum.election.timeout.ms"),
            heartbeat_interval: given.millis("broker.heartbeat.interval.ms"),
            session_timeout: given.millis("broker.session.timeout.ms"),
            controlled_shutdown: given.get("controlled.shutdown.enable"),
            leader_rebalance_interval: rebalances.then(|| Duration::from_secs(rebalance_seconds.into())),
            unclean_election_interval: given.millis("unclean.leader.election.interval.ms"),
        })
    }

    /// Whether this node is the only controller.
    pub fn is_lone(&self) -> bool {
        self.is_controller && self.controllers.len() <= 1
    }
}

fn controllers(given: &Given) -> Result<Vec<ControllerAddress>, ConfigError> {
    let address = |node_id, text| {
        let (host, port) = host_and_port(text).filter(|(host, _)| !host.is_empty())?;
        Some(ControllerAddress { node_id, host: host.into(), port })
    };
    let voter = |text| {
        let (id, text) = str::split_once(text, '@')?;
        address(Some(id.parse().ok().filter(|&id| id >= 0)?), text)
    };
    let voters: Option<Vec<_>> = given.list(VOTERS).into_iter().map(voter).collect();
    let voters = voters.ok_or_else(|| given.invalid(VOTERS, "expected a list of ID@HOST:PORT"))?;
    let servers: Option<Vec<_>> = given.list(BOOTSTRAP_SERVERS).into_iter().map(|text| address(None, text)).collect();
    let servers = servers.ok_or_else(|| given.invalid(BOOTSTRAP_SERVERS, "expected a list of HOST:PORT"))?;
    let (name, all) = if voters.is_empty() { (BOOTSTRAP_SERVERS, servers) } else { (VOTERS, voters) };
    for (index, one) in all.iter().enumerate() {
        if let Some(id) = one.node_id.filter(|_| all[..index].iter().any(|other| other.node_id == one.node_id)) {
            return Err(given.invalid(name, format_args!("node {id} is named twice")));
        }
        if all[..index].iter().any(|other| (&other.host, other.port) == (&one.host, one.port)) {
            return Err(given.invalid(name, format_args!("{}:{} is named twice", one.host, one.port)));
        }
    }
    Ok(all)
}

impl fmt::Display for ControllerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node_id, host, port } = self;
        node_id.iter().try_for_each(|id| write!(f, "{id}@"))?;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
