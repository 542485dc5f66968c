//! Topic settings, with the broker settings that give their defaults.

use super::{int, long};
use crate::config::setting::{Kind, Setting, Status, Synonym, Unit};

const NEVER: &str = "9223372036854775807";

const fn same(name: &'static str) -> Synonym {
    Synonym { name, unit: Unit::Same, kind: None }
}

const fn form(name: &'static str, unit: Unit, kind: Kind) -> Synonym {
    Synonym { name, unit, kind: Some(kind) }
}

const fn row(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    synonyms: &'static [Synonym],
    meaning: &'static str,
) -> Setting {
    Setting { dynamic: true, synonyms, ..Setting::new(name, kind, default, meaning) }
}

const fn meaningless(name: &'static str, kind: Kind, default: &'static str, synonyms: &'static [Synonym]) -> Setting {
    let meaning = "Means nothing here: Corelane lays out its files and indexes itself.";
    Setting { status: Status::Meaningless, ..row(name, kind, default, synonyms, meaning) }
}

const fn missing(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    synonyms: &'static [Synonym],
    why: &'static str,
) -> Setting {
    Setting { status: Status::MissingFeature, ..row(name, kind, default, synonyms, why) }
}

const NO_THROTTLE: &str = "No effect: replication is not throttled.";
const NO_TIERS: &str = "No effect: there is no tiered storage.";

pub(in crate::config) static TOPIC: &[Setting] = &[
    row(
        "cleanup.policy",
        Kind::ListOf(&["compact", "delete"]),
        "delete",
        &[same("log.cleanup.policy")],
        "With delete, old segments expire. With compact, each key keeps its latest value. Both can apply at once.",
    ),
    row(
        "retention.ms",
        long(-1),
        "604800000",
        &[
            form("log.retention.ms", Unit::Same, long(i64::MIN)),
            form("log.retention.minutes", Unit::Minutes, int(i32::MIN)),
            form("log.retention.hours", Unit::Hours, int(i32::MIN)),
        ],
        "A segment expires when its newest timestamp is this old. -1 means never.",
    ),
    row(
        "retention.bytes",
        long(i64::MIN),
        "-1",
        &[same("log.retention.bytes")],
        "The oldest segments expire while the rest of the partition holds at least this much. -1 means no limit.",
    ),
    row(
        "segment.bytes",
        int(1 << 20),
        "1073741824",
        &[same("log.segment.bytes")],
        "The size at which a new segment starts. Only sealed segments are compacted.",
    ),
    row(
        "segment.ms",
        long(1),
        "604800000",
        &[same("log.roll.ms"), form("log.roll.hours", Unit::Hours, int(1))],
        "The age at which a new segment starts, however small the last one is.",
    ),
    row(
        "segment.jitter.ms",
        long(0),
        "0",
        &[same("log.roll.jitter.ms"), form("log.roll.jitter.hours", Unit::Hours, int(0))],
        "A segment may be sealed up to this much early, so that partitions do not all roll together.",
    ),
    row(
        "max.message.bytes",
        int(0),
        "1048588",
        &[same("message.max.bytes")],
        "The largest record batch accepted, measured after compression.",
    ),
    row(
        "compression.type",
        Kind::OneOf(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]),
        "producer",
        &[same("compression.type")],
        "The codec of stored batches. Anything but producer makes the broker recompress those that differ.",
    ),
    row(
        "compression.gzip.level",
        Kind::GzipLevel,
        "-1",
        &[same("compression.gzip.level")],
        "The level at which the broker writes gzip. -1 is the codec's default.",
    ),
    row(
        "compression.zstd.level",
        Kind::Int(-131_072, 22),
        "3",
        &[same("compression.zstd.level")],
        "The level at which the broker writes zstd.",
    ),
    row(
        "message.timestamp.type",
        Kind::OneOf(&["CreateTime", "LogAppendTime"]),
        "CreateTime",
        &[same("log.message.timestamp.type")],
        "Whether a record carries the producer's time or the broker's.",
    ),
    row(
        "message.timestamp.before.max.ms",
        long(0),
        NEVER,
        &[same("log.message.timestamp.before.max.ms")],
        "Under CreateTime, a record further than this behind the broker's clock is refused.",
    ),
    row(
        "message.timestamp.after.max.ms",
        long(0),
        "3600000",
        &[same("log.message.timestamp.after.max.ms")],
        "Under CreateTime, a record further than this ahead of the broker's clock is refused.",
    ),
    row(
        "min.insync.replicas",
        int(1),
        "1",
        &[same("min.insync.replicas")],
        "The in-sync replicas that acks=all needs, capped at the number of replicas.",
    ),
    row(
        "unclean.leader.election.enable",
        Kind::Bool,
        "false",
        &[same("unclean.leader.election.enable")],
        "Lets a replica that is not in sync lead when no other can, at the cost of acknowledged records.",
    ),
    row(
        "write.caching",
        Kind::Bool,
        "false",
        &[same("write.caching")],
        "Answer acks=all once written, and sync within a second. Such a record survives a crash of the process, \
         but not a power cut. Corelane's own.",
    ),
    row(
        "flush.messages",
        long(1),
        NEVER,
        &[same("log.flush.interval.messages")],
        "Under write.caching, sync after this many records. Without it, every write is synced anyway.",
    ),
    row(
        "flush.ms",
        long(0),
        NEVER,
        &[same("log.flush.interval.ms"), same("log.flush.scheduler.interval.ms")],
        "Under write.caching, sync within this time if it is less than a second.",
    ),
    row(
        "min.cleanable.dirty.ratio",
        Kind::Double(0.0, 1.0),
        "0.5",
        &[same("log.cleaner.min.cleanable.ratio")],
        "A partition is due for compaction when this share of its bytes has never been compacted.",
    ),
    row(
        "min.compaction.lag.ms",
        long(0),
        "0",
        &[same("log.cleaner.min.compaction.lag.ms")],
        "Compaction leaves alone records younger than this.",
    ),
    row(
        "max.compaction.lag.ms",
        long(1),
        NEVER,
        &[same("log.cleaner.max.compaction.lag.ms")],
        "An uncompacted record this old makes its partition due, whatever the dirty ratio.",
    ),
    row(
        "delete.retention.ms",
        long(0),
        "86400000",
        &[same("log.cleaner.delete.retention.ms")],
        "How long a tombstone stays after it is first compacted.",
    ),
    row(
        "delete.retention.lag.max.ms",
        long(0),
        "0",
        &[],
        "How much longer a tombstone may wait for consumer groups that have yet to read it. Corelane's own.",
    ),
    row(
        "delete.retention.replica.wait.ms",
        long(0),
        "86400000",
        &[],
        "How much longer a tombstone may wait for replicas that have yet to compact it. Corelane's own.",
    ),
    meaningless("file.delete.delay.ms", long(0), "60000", &[same("log.segment.delete.delay.ms")]),
    meaningless("index.interval.bytes", int(0), "4096", &[same("log.index.interval.bytes")]),
    meaningless("preallocate", Kind::Bool, "false", &[same("log.preallocate")]),
    meaningless("segment.index.bytes", int(4), "10485760", &[same("log.index.size.max.bytes")]),
    missing(
        "compression.lz4.level",
        Kind::Int(1, 17),
        "9",
        &[same("compression.lz4.level")],
        "No effect: the broker writes lz4 at one level.",
    ),
    missing(
        "max.decompressed.message.bytes",
        Kind::Int(1, 2_147_483_639),
        "2147483639",
        &[same("max.decompressed.message.bytes")],
        "No effect: the broker has a bound of its own on what a batch may expand to.",
    ),
    missing("errors.deadletterqueue.group.enable", Kind::Bool, "false", &[], "No effect: there are no share groups."),
    missing("follower.replication.throttled.replicas", Kind::Replicas, "", &[], NO_THROTTLE),
    missing("leader.replication.throttled.replicas", Kind::Replicas, "", &[], NO_THROTTLE),
    missing("local.retention.bytes", long(-2), "-2", &[same("log.local.retention.bytes")], NO_TIERS),
    missing("local.retention.ms", long(-2), "-2", &[same("log.local.retention.ms")], NO_TIERS),
    missing("remote.copy.lag.bytes", long(-1), "-1", &[same("log.remote.copy.lag.bytes")], NO_TIERS),
    missing("remote.copy.lag.ms", long(-1), "0", &[same("log.remote.copy.lag.ms")], NO_TIERS),
    missing("remote.log.copy.disable", Kind::Bool, "false", &[], NO_TIERS),
    missing("remote.log.delete.on.disable", Kind::Bool, "false", &[], NO_TIERS),
    missing("remote.storage.enable", Kind::Bool, "false", &[], "Must be false: there is no tiered storage."),
];
