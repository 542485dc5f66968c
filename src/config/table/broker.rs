//! The broker's own settings, in the sections of the reference page.

use super::{int, long};
use crate::config::setting::{Kind, Setting};

const fn row(name: &'static str, kind: Kind, default: &'static str, meaning: &'static str) -> Setting {
    Setting::new(name, kind, default, meaning)
}

const fn optional(name: &'static str, kind: Kind, meaning: &'static str) -> Setting {
    Setting::optional(name, kind, meaning)
}

const INT_MAX: &str = "2147483647";
const REPLICATION_FACTOR: Kind = Kind::Short(1, i16::MAX);

pub(in crate::config) static SECTIONS: &[(&str, &[Setting])] = &[
    ("Node", NODE),
    ("Failover", FAILOVER),
    ("Replication", REPLICATION),
    ("Network", NETWORK),
    ("TLS, and security between nodes", super::transport::TRANSPORT),
    ("Users and ACLs", super::access::ACCESS),
    ("Limits and quotas", super::limits::LIMITS),
    ("Cores, memory and host checks", HOST),
    ("Topics and storage", STORAGE),
    ("Cleaner", CLEANER),
    ("Consumer groups", GROUPS),
    ("Transactions", TRANSACTIONS),
];

const NODE: &[Setting] = &[
    row("node.id", int(0), "1", "The number of this node, unique in its cluster."),
    optional("broker.id", int(-1), "Another name for node.id."),
    optional("broker.rack", Kind::Text, "The rack reported to clients."),
    row(
        "process.roles",
        Kind::ListOf(&["broker", "controller"]),
        "broker,controller",
        "A broker keeps partitions and serves clients. A controller keeps the metadata, and votes.",
    ),
    row(
        "controller.quorum.voters",
        Kind::List,
        "",
        "ID@HOST:PORT of every controller. With none, this node is the only one.",
    ),
    row(
        "controller.quorum.bootstrap.servers",
        Kind::List,
        "",
        "HOST:PORT of every controller, for use when controller.quorum.voters is empty.",
    ),
    row(
        "controller.listener.names",
        Kind::List,
        "",
        "Which of the listeners are for controllers and not for clients. The first is opened.",
    ),
];

const FAILOVER: &[Setting] = &[
    row("broker.heartbeat.interval.ms", int(10), "500", "How often a broker tells the controllers that it is alive."),
    row(
        "broker.session.timeout.ms",
        int(100),
        "2000",
        "The active controller fences a broker that is silent for this long, and moves its leaderships.",
    ),
    row(
        "controller.quorum.election.timeout.ms",
        int(50),
        "500",
        "A controller that has not heard the active one for 1.1 to 1.5 times this long stands for election.",
    ),
    row(
        "controlled.shutdown.enable",
        Kind::Bool,
        "true",
        "Whether a broker hands its leaderships over before it stops.",
    ),
    row("auto.leader.rebalance.enable", Kind::Bool, "true", "Whether leadership returns to preferred replicas."),
    row("leader.imbalance.check.interval.seconds", int(1), "300", "How often it does."),
    row(
        "unclean.leader.election.interval.ms",
        long(1),
        "300000",
        "How often partitions without a leader are checked for an unclean election that their settings allow.",
    ),
];

const REPLICATION: &[Setting] = &[
    optional(
        "inter.broker.listener.name",
        Kind::Text,
        "The listener at which brokers reach each other. Without it, PLAINTEXT, or else the first.",
    ),
    row(
        "replica.lag.time.max.ms",
        long(1),
        "30000",
        "A follower that has not caught up for this long is taken out of the ISR.",
    ),
    row(
        "replica.fetch.max.bytes",
        int(0),
        "1048576",
        "The most that a follower is sent of one partition at a time, unless one batch is larger.",
    ),
    row(
        "replica.high.watermark.checkpoint.interval.ms",
        long(1),
        "5000",
        "How often high watermarks are stored, so that a restarted leader can serve before its followers report.",
    ),
    optional(
        "replica.selector.class",
        Kind::Text,
        "org.apache.kafka.common.replica.RackAwareReplicaSelector sends consumers to a replica in their client.rack.",
    ),
];

const NETWORK: &[Setting] = &[
    row(
        "listeners",
        Kind::List,
        "PLAINTEXT://127.0.0.1:9092",
        "NAME://HOST:PORT of each socket to listen on. An empty host means all interfaces.",
    ),
    optional(
        "advertised.listeners",
        Kind::List,
        "The addresses that clients are told to use, by listener name. A listener not named here advertises its own \
         address, or the machine's name if its host is empty.",
    ),
    row(
        "listener.security.protocol.map",
        Kind::Text,
        "PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL",
        "NAME:PROTOCOL for each listener: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL.",
    ),
    row("admin.listener", Kind::Text, "127.0.0.1:9644", "HOST:PORT for HTTP. Empty turns it off. Corelane's own."),
    row("socket.request.max.bytes", int(1), "104857600", "The largest request. A larger one closes its connection."),
    row("socket.send.buffer.bytes", int(-1), "-1", "SO_SNDBUF of each connection. -1 leaves it to TCP's own tuning."),
    row(
        "socket.receive.buffer.bytes",
        int(-1),
        "-1",
        "SO_RCVBUF of each connection. -1 leaves it to TCP's own tuning.",
    ),
    row("socket.listen.backlog.size", int(1), "50", "How many connections may wait to be accepted."),
    row(
        "connections.max.idle.ms",
        long(i64::MIN),
        "600000",
        "A connection that is silent for this long is closed. -1 means never.",
    ),
    row("fetch.max.bytes", int(1024), "57671680", "The most that one fetch returns, unless its first batch is larger."),
    row("max.incremental.fetch.session.cache.slots", int(0), "1000", "How many fetch sessions are kept."),
    row(
        "max.request.partition.size.limit",
        int(1),
        "2000",
        "The most partitions in one page of DescribeTopicPartitions.",
    ),
];

const HOST: &[Setting] = &[
    optional(
        "shard.count",
        Kind::Int(1, 1024),
        "The number of data shards; by default, one for each usable core. With more shards than cores, they are not \
         pinned. Corelane's own.",
    ),
    optional("shard.cpus", Kind::Cpus, "Where to pin data shards; by default, the affinity mask. Corelane's own."),
    optional("cleaner.cpus", Kind::Cpus, "Where to pin the cleaner; by default, the affinity mask. Corelane's own."),
    row(
        "shard.spin.us",
        Kind::Int(0, 1_000_000),
        "0",
        "How long a shard polls for work before it sleeps. It trades CPU for latency. Corelane's own.",
    ),
    optional(
        "memory.limit.bytes",
        long(16 << 20),
        "The memory within which buffers and caches are sized; by default, up to half of the RAM or of the cgroup's limit. Below 256 MiB for each shard, the broker takes no huge pages once it has started. Corelane's own.",
    ),
    row(
        "preflight.mode",
        Kind::OneOf(&["warn", "enforce", "off"]),
        "warn",
        "Whether a finding of the host checks is logged or stops the start, or the checks are skipped. Corelane's own.",
    ),
    row("preflight.ignore", Kind::List, "", "The ids of host checks to skip. Corelane's own."),
];

const STORAGE: &[Setting] = &[
    optional("log.dirs", Kind::List, "The data directories, usually one for each disk."),
    row("log.dir", Kind::List, "./data", "Used when log.dirs is not set."),
    optional("metadata.log.dir", Kind::Text, "Where metadata is kept; by default, in the first data directory."),
    row("num.partitions", int(1), "1", "The partitions of a topic that is created without a number."),
    row(
        "default.replication.factor",
        REPLICATION_FACTOR,
        "1",
        "The replicas of a topic that is created without a number.",
    ),
    row("auto.create.topics.enable", Kind::Bool, "true", "Whether a client may create a topic just by asking for it."),
    row("delete.topic.enable", Kind::Bool, "true", "Whether topics may be deleted."),
    row(
        "producer.id.expiration.ms",
        int(1),
        "86400000",
        "How long a partition remembers a silent producer, to recognise its retries.",
    ),
    row("log.retention.check.interval.ms", long(1), "300000", "How often expired segments are looked for."),
    row("log.initial.task.delay.ms", long(0), "30000", "How long after the start the first such check comes."),
];

const CLEANER: &[Setting] = &[
    row("log.cleaner.enable", Kind::Bool, "true", "Whether compacted topics are compacted."),
    row("log.cleaner.threads", Kind::Int(0, 1024), "1", "The number of cleaner shards."),
    row("log.cleaner.backoff.ms", long(0), "15000", "How long the cleaner rests when nothing is due."),
    row(
        "log.cleaner.dedupe.buffer.size",
        long(1),
        "134217728",
        "Memory for keys, shared by the cleaner shards. More keys than fit take more passes.",
    ),
    row(
        "log.cleaner.io.max.bytes.per.second",
        Kind::Double(1.0, f64::MAX),
        "1.7976931348623157E308",
        "A limit on the cleaner's reads and writes together.",
    ),
];

const GROUPS: &[Setting] = &[
    row(
        "group.initial.rebalance.delay.ms",
        int(0),
        "3000",
        "How long an empty classic group waits for more members before it assigns partitions.",
    ),
    row("group.min.session.timeout.ms", int(0), "6000", "The shortest session that a classic member may ask for."),
    row("group.max.session.timeout.ms", int(0), "1800000", "The longest session that a classic member may ask for."),
    row("group.max.size", int(1), INT_MAX, "The most members in a classic group."),
    row(
        "group.consumer.session.timeout.ms",
        int(1),
        "45000",
        "Under the consumer protocol (KIP-848), a member that is silent for this long is removed.",
    ),
    row(
        "group.consumer.min.session.timeout.ms",
        int(1),
        "45000",
        "The lower bound on group.consumer.session.timeout.ms, and on a group's own.",
    ),
    row(
        "group.consumer.max.session.timeout.ms",
        int(1),
        "60000",
        "The upper bound on group.consumer.session.timeout.ms, and on a group's own.",
    ),
    row(
        "group.consumer.heartbeat.interval.ms",
        int(1),
        "5000",
        "Under the consumer protocol, how often members are told to send a heartbeat.",
    ),
    row(
        "group.consumer.min.heartbeat.interval.ms",
        int(1),
        "5000",
        "The lower bound on group.consumer.heartbeat.interval.ms, and on a group's own.",
    ),
    row(
        "group.consumer.max.heartbeat.interval.ms",
        int(1),
        "15000",
        "The upper bound on group.consumer.heartbeat.interval.ms, and on a group's own.",
    ),
    row("group.consumer.max.size", int(1), INT_MAX, "The most members in a group that uses the consumer protocol."),
    row(
        "group.consumer.assignors",
        Kind::List,
        "uniform,range",
        "Which of uniform and range members may ask for. The first is the default.",
    ),
    row("offset.metadata.max.bytes", int(0), "4096", "The longest note that a commit may carry."),
    row("offsets.commit.timeout.ms", int(1), "5000", "How long a commit may wait to be stored before it fails."),
    row("offsets.retention.minutes", int(1), "10080", "How long offsets are kept after their group stops using them."),
    row("offsets.retention.check.interval.ms", long(1), "600000", "How often expired offsets are looked for."),
    row(
        "offsets.topic.num.partitions",
        int(1),
        "50",
        "The partitions of __consumer_offsets, fixed when it is created.",
    ),
    row(
        "offsets.topic.replication.factor",
        REPLICATION_FACTOR,
        "3",
        "The replicas of __consumer_offsets. On a broker that is also the only controller, the default is 1.",
    ),
    row("offsets.topic.segment.bytes", int(1 << 20), "104857600", "The segment.bytes of __consumer_offsets."),
];

const TRANSACTIONS: &[Setting] = &[
    row(
        "transaction.max.timeout.ms",
        int(1),
        "900000",
        "The longest transaction.timeout.ms that a producer may ask for.",
    ),
    row(
        "transaction.abort.timed.out.transaction.cleanup.interval.ms",
        int(1),
        "10000",
        "How often transactions that have outlived their timeout are looked for, and aborted.",
    ),
    row("transactional.id.expiration.ms", int(1), "604800000", "How long an unused transactional id is remembered."),
    row(
        "transaction.remove.expired.transaction.cleanup.interval.ms",
        int(1),
        "3600000",
        "How often expired transactional ids are looked for.",
    ),
    row(
        "transaction.partition.verification.enable",
        Kind::Bool,
        "true",
        "Whether a leader asks the coordinator before it takes an older client's first write of a transaction.",
    ),
    row(
        "transaction.state.log.num.partitions",
        int(1),
        "50",
        "The partitions of __transaction_state, fixed when it is created.",
    ),
    row(
        "transaction.state.log.replication.factor",
        REPLICATION_FACTOR,
        "3",
        "The replicas of __transaction_state. On a broker that is also the only controller, the default is 1.",
    ),
    row(
        "transaction.state.log.min.isr",
        int(1),
        "2",
        "The min.insync.replicas of __transaction_state. On a broker that is also the only controller, the default is 1.",
    ),
    row("transaction.state.log.segment.bytes", int(1 << 20), "104857600", "The segment.bytes of __transaction_state."),
];
