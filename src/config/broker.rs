//! The settings that a broker reads once, at its start.

use std::path::PathBuf;
use std::time::Duration;

use super::given::Given;
use super::listeners::{host_and_port, listeners};
use super::setting::cpus;
use super::{
    AccessConfig, ConfigError, LimitsConfig, Overrides, QuorumConfig, ReplicationConfig, TopicConfig,
    TransactionConfig, TransportConfig,
};
use crate::security::Protocol;

/// What `server.properties` and `--set` say, checked and typed. Defaults of topic settings are not here: they can
/// change while the broker runs, so `TopicConfig::resolve` works them out.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    pub node_id: i32,
    pub rack: Option<String>,
    /// The listeners for clients, in the order given. Empty only on a node that is no broker.
    pub listeners: Vec<Listener>,
    pub controller_listener: Option<Listener>,
    /// Never empty, and without duplicates.
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: PathBuf,
    /// `None` means one for each usable core.
    pub shard_count: Option<usize>,
    pub shard_cpus: Option<Vec<usize>>,
    pub cleaner_cpus: Option<Vec<usize>>,
    pub shard_spin: Duration,
    /// `None` means a share of the host's or the cgroup's memory.
    pub memory_limit_bytes: Option<u64>,
    /// `HOST:PORT`; `None` turns HTTP off.
    pub admin_listener: Option<String>,
    pub preflight_mode: PreflightMode,
    pub preflight_ignore: Vec<String>,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub auto_create_topics: bool,
    pub delete_topic_enable: bool,
    pub socket_request_max_bytes: usize,
    /// `None` leaves the size to TCP's own tuning.
    pub socket_send_buffer_bytes: Option<usize>,
    pub socket_receive_buffer_bytes: Option<usize>,
    pub socket_listen_backlog: i32,
    /// `None` keeps idle connections open.
    pub connections_max_idle: Option<Duration>,
    pub fetch_max_bytes: usize,
    /// `max.incremental.fetch.session.cache.slots`
    pub fetch_session_slots: usize,
    pub producer_id_expiration_ms: i64,
    pub producer_state_max_entries: u64,
    pub max_request_partition_size_limit: usize,
    pub retention_check_interval: Duration,
    pub initial_task_delay: Duration,
    /// Only `load` fills it in.
    pub access: AccessConfig,
    /// Likewise.
    pub transport: TransportConfig,
    pub limits: LimitsConfig,
    pub quorum: QuorumConfig,
    pub replication: ReplicationConfig,
    pub cleaner: CleanerConfig,
    pub groups: GroupConfig,
    pub transactions: TransactionConfig,
    pub(super) given: Given,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
    pub protocol: Protocol,
    /// A name or an address, without the brackets of IPv6. Empty means all interfaces.
    pub host: String,
    pub port: u16,
    /// Never empty.
    pub advertised_host: String,
    pub advertised_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreflightMode {
    Warn,
    Enforce,
    Off,
}

#[derive(Clone, Debug)]
pub struct CleanerConfig {
    pub enable: bool,
    pub threads: usize,
    pub backoff: Duration,
    /// For all threads together.
    pub dedupe_buffer_bytes: u64,
    /// `None` means no limit.
    pub io_max_bytes_per_second: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct GroupConfig {
    pub initial_rebalance_delay: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub max_size: usize,
    /// Of all coordinators together. Each is started with its share.
    pub max_state_bytes: usize,
    pub consumer_session_timeout: Duration,
    pub consumer_heartbeat_interval: Duration,
    pub consumer_max_size: usize,
    /// `uniform`, `range` or both; the first is the default.
    pub consumer_assignors: Vec<String>,
    pub offset_metadata_max_bytes: usize,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offsets_commit_timeout: Duration,
    pub offsets_topic_partitions: i32,
    pub offsets_topic_replication_factor: i16,
    pub offsets_topic_segment_bytes: u64,
}

/// Settings of which the first may not exceed the second.
const ORDERED: &[(&str, &str)] = &[
    ("group.min.session.timeout.ms", "group.max.session.timeout.ms"),
    ("group.consumer.min.session.timeout.ms", "group.consumer.session.timeout.ms"),
    ("group.consumer.session.timeout.ms", "group.consumer.max.session.timeout.ms"),
    ("group.consumer.min.heartbeat.interval.ms", "group.consumer.heartbeat.interval.ms"),
    ("group.consumer.heartbeat.interval.ms", "group.consumer.max.heartbeat.interval.ms"),
    ("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms"),
    ("log.cleaner.min.compaction.lag.ms", "log.cleaner.max.compaction.lag.ms"),
];

impl BrokerConfig {
    /// Panics if the settings would stop a start.
    #[cfg(test)]
    pub fn from_pairs(pairs: &[(&str, &str)]) -> Self {
        let overrides: Vec<String> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
        super::load(None, &overrides).unwrap().config
    }

    pub(super) fn new(mut given: Given) -> Result<Self, ConfigError> {
        check_order(&given)?;
        let quorum = QuorumConfig::new(&given)?;
        if quorum.is_lone() && quorum.is_broker {
            for name in [
                "offsets.topic.replication.factor",
                "transaction.state.log.replication.factor",
                "transaction.state.log.min.isr",
            ] {
                given.0.entry(name.into()).or_insert_with(|| "1".into());
            }
        }
        let (listeners, controller_listeners) = listeners(&given)?;
        let log_dirs = log_dirs(&given)?;
        let cpu_list = |name| cpus(given.text(name)).filter(|cpus| !cpus.is_empty());
        let buffer = |name| given.optional(name).filter(|&bytes: &usize| bytes > 0);
        let config = Self {
            node_id: node_id(&given)?,
            rack: given.optional("broker.rack"),
            replication: ReplicationConfig::new(&given, &listeners)?,
            limits: LimitsConfig::new(&given, &listeners)?,
            access: AccessConfig::default(),
            transport: TransportConfig::default(),
            quorum,
            listeners,
            controller_listener: controller_listeners.into_iter().next(),
            metadata_log_dir: given.optional("metadata.log.dir").unwrap_or_else(|| log_dirs[0].clone()),
            log_dirs,
            shard_count: given.optional("shard.count"),
            shard_cpus: cpu_list("shard.cpus"),
            cleaner_cpus: cpu_list("cleaner.cpus"),
            shard_spin: Duration::from_micros(given.get("shard.spin.us")),
            memory_limit_bytes: given.optional("memory.limit.bytes"),
            admin_listener: admin_listener(&given)?,
            preflight_mode: match given.text("preflight.mode") {
                "enforce" => PreflightMode::Enforce,
                "off" => PreflightMode::Off,
                _ => PreflightMode::Warn,
            },
            preflight_ignore: given.list("preflight.ignore").into_iter().map(Into::into).collect(),
            num_partitions: given.get("num.partitions"),
            default_replication_factor: given.get("default.replication.factor"),
            auto_create_topics: given.get("auto.create.topics.enable"),
            delete_topic_enable: given.get("delete.topic.enable"),
            socket_request_max_bytes: given.get("socket.request.max.bytes"),
            socket_send_buffer_bytes: buffer("socket.send.buffer.bytes"),
            socket_receive_buffer_bytes: buffer("socket.receive.buffer.bytes"),
            socket_listen_backlog: given.get("socket.listen.backlog.size"),
            connections_max_idle: given.optional("connections.max.idle.ms").map(Duration::from_millis),
            fetch_max_bytes: given.get("fetch.max.bytes"),
            fetch_session_slots: given.get("max.incremental.fetch.session.cache.slots"),
            producer_id_expiration_ms: given.get("producer.id.expiration.ms"),
            producer_state_max_entries: given.get("producer.state.max.entries"),
            max_request_partition_size_limit: given.get("max.request.partition.size.limit"),
            retention_check_interval: given.millis("log.retention.check.interval.ms"),
            initial_task_delay: given.millis("log.initial.task.delay.ms"),
            cleaner: CleanerConfig::new(&given),
            groups: GroupConfig::new(&given),
            transactions: TransactionConfig::new(&given),
            given,
        };
        config.check_retention()?;
        Ok(config)
    }

    /// Elsewhere 0 often means "no limit", but here it would delete every record of every topic.
    fn check_retention(&self) -> Result<(), ConfigError> {
        let none = Overrides::new();
        let forms = ["log.retention.ms", "log.retention.minutes", "log.retention.hours"];
        match forms.into_iter().find(|name| self.given.is_set(name)) {
            Some(name) if TopicConfig::resolve(self, &none, &none, &none).retention_ms == Some(0) => {
                Err(self.given.invalid(name, "expected at least 1, or -1 to keep records for ever"))
            }
            _ => Ok(()),
        }
    }
}

impl CleanerConfig {
    fn new(given: &Given) -> Self {
        Self {
            enable: given.get("log.cleaner.enable"),
            threads: given.get("log.cleaner.threads"),
            backoff: given.millis("log.cleaner.backoff.ms"),
            dedupe_buffer_bytes: given.get("log.cleaner.dedupe.buffer.size"),
            io_max_bytes_per_second: given.optional("log.cleaner.io.max.bytes.per.second").filter(|&n| n < f64::MAX),
        }
    }
}

impl GroupConfig {
    fn new(given: &Given) -> Self {
        Self {
            initial_rebalance_delay: given.millis("group.initial.rebalance.delay.ms"),
            min_session_timeout: given.millis("group.min.session.timeout.ms"),
            max_session_timeout: given.millis("group.max.session.timeout.ms"),
            max_size: given.get("group.max.size"),
            max_state_bytes: given.get("group.state.max.bytes"),
            consumer_session_timeout: given.millis("group.consumer.session.timeout.ms"),
            consumer_heartbeat_interval: given.millis("group.consumer.heartbeat.interval.ms"),
            consumer_max_size: given.get("group.consumer.max.size"),
            consumer_assignors: given.list("group.consumer.assignors").into_iter().map(Into::into).collect(),
            offset_metadata_max_bytes: given.get("offset.metadata.max.bytes"),
            offsets_retention: Duration::from_secs(60 * given.get::<u64>("offsets.retention.minutes")),
            offsets_retention_check_interval: given.millis("offsets.retention.check.interval.ms"),
            offsets_commit_timeout: given.millis("offsets.commit.timeout.ms"),
            offsets_topic_partitions: given.get("offsets.topic.num.partitions"),
            offsets_topic_replication_factor: given.get("offsets.topic.replication.factor"),
            offsets_topic_segment_bytes: given.get("offsets.topic.segment.bytes"),
        }
    }
}

fn check_order(given: &Given) -> Result<(), ConfigError> {
    match ORDERED.iter().find(|(low, high)| given.get::<i64>(low) > given.get::<i64>(high)) {
        None => Ok(()),
        Some((low, high)) if given.is_set(low) => {
            Err(given.invalid(low, format_args!("it may not exceed {high}, which is {}", given.text(high))))
        }
        Some((low, high)) => {
            Err(given.invalid(high, format_args!("it may not be less than {low}, which is {}", given.text(low))))
        }
    }
}

fn node_id(given: &Given) -> Result<i32, ConfigError> {
    let node_id = given.get("node.id");
    match given.optional::<i32>("broker.id").filter(|&id| id >= 0) {
        Some(id) if id != node_id && given.is_set("node.id") => {
            Err(given.invalid("broker.id", format_args!("it is another name for node.id, which is {node_id}")))
        }
        broker_id => Ok(broker_id.unwrap_or(node_id)),
    }
}

fn log_dirs(given: &Given) -> Result<Vec<PathBuf>, ConfigError> {
    let name = if given.is_set("log.dirs") { "log.dirs" } else { "log.dir" };
    let dirs: Vec<PathBuf> = given.list(name).into_iter().map(Into::into).collect();
    if dirs.is_empty() {
        return Err(given.invalid(name, "expected at least one directory"));
    }
    match dirs.iter().enumerate().find(|(index, dir)| dirs[..*index].contains(dir)) {
        Some((_, dir)) => Err(given.invalid(name, format_args!("{dir:?} is named twice"))),
        None => Ok(dirs),
    }
}

fn admin_listener(given: &Given) -> Result<Option<String>, ConfigError> {
    let address = given.text("admin.listener");
    match host_and_port(address) {
        Some(("", port)) => Ok(Some(format!("0.0.0.0:{port}"))),
        Some(_) => Ok(Some(address.into())),
        None if address.is_empty() => Ok(None),
        None => Err(given.invalid("admin.listener", "expected HOST:PORT, or nothing to turn HTTP off")),
    }
}
