//! The settings that a broker reads once, at its start.

use std::path::PathBuf;
use std::time::Duration;

use super::Overrides;

/// What `server.properties` and `--set` say, checked and typed. Defaults of topic settings are not here: they can
/// change while the broker runs, so `TopicConfig::resolve` works them out.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    pub node_id: i32,
    pub rack: Option<String>,
    /// The listeners for clients, in the order given. Never empty in a configuration that `load` accepts.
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
    pub max_request_partition_size_limit: usize,
    pub retention_check_interval: Duration,
    pub initial_task_delay: Duration,
    pub cleaner: CleanerConfig,
    pub groups: GroupConfig,
    /// The known settings that the user gave, in canonical form.
    pub(super) given: Overrides,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    /// In upper case.
    pub name: String,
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
