use std::path::PathBuf;
use std::time::Duration;

use super::layers::ConfigSource;
use super::*;
use crate::record::Codec;

/// Settings written as `name=value name=value`.
fn overrides(text: &str) -> Overrides {
    text.split_whitespace().map(|pair| pair.split_once('=').unwrap()).map(|(k, v)| (k.into(), v.into())).collect()
}

fn arguments(text: &str) -> Vec<String> {
    text.split_whitespace().map(Into::into).collect()
}

fn config(text: &str) -> BrokerConfig {
    load(None, &arguments(text)).unwrap().config
}

fn topic(file: &str, cluster: &str, broker: &str, topic: &str) -> TopicConfig {
    TopicConfig::resolve(&config(file), &overrides(cluster), &overrides(broker), &overrides(topic))
}

fn named<'a>(entries: &'a [ConfigEntry], name: &str) -> &'a ConfigEntry {
    entries.iter().find(|entry| entry.name == name).unwrap()
}

#[test]
fn no_settings_make_a_local_broker() {
    let config = BrokerConfig::from_pairs(&[]);
    let listener = &config.listeners[0];
    assert_eq!((listener.host.as_str(), listener.advertised_host.as_str()), ("127.0.0.1", "127.0.0.1"));
    assert_eq!((listener.port, listener.advertised_port), (9092, 9092));
    assert_eq!(config.log_dirs, [PathBuf::from("./data")]);
    assert_eq!(config.admin_listener.as_deref(), Some("127.0.0.1:9644"));
    assert_eq!((config.socket_send_buffer_bytes, config.cleaner.io_max_bytes_per_second), (None, None));
    assert_eq!(config.groups.offsets_retention, Duration::from_secs(7 * 24 * 3600));
}

#[test]
fn a_combined_kafka_node_loads_without_a_warning() {
    let loaded = load(
        None,
        &arguments(
            "process.roles=broker,controller node.id=4 controller.quorum.bootstrap.servers=localhost:9093
             listeners=plaintext://:9092,CONTROLLER://:9093,V6://[::1]:9094 controller.listener.names=CONTROLLER
             advertised.listeners=CONTROLLER://localhost:9093,V6://edge:19094 inter.broker.listener.name=PLAINTEXT
             listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,V6:PLAINTEXT,SSL:SSL
             num.io.threads=8 num.network.threads=3 transaction.two.phase.commit.enable=false log.index.interval.bytes=1
             share.coordinator.state.topic.min.isr=1 listener.name.ssl.ssl.key.password=hunter2",
        ),
    )
    .unwrap();
    let [all, v6] = &loaded.config.listeners[..] else { panic!("{:?}", loaded.config.listeners) };
    assert_eq!((all.name.as_str(), all.host.as_str()), ("PLAINTEXT", ""));
    assert_eq!(all.advertised_host, listeners::host_name());
    assert_eq!((v6.host.as_str(), v6.advertised_host.as_str(), v6.advertised_port), ("::1", "edge", 19094));
    assert_eq!(loaded.config.controller_listener.as_ref().unwrap().port, 9093);

    assert!(!loaded.notices.iter().any(Notice::is_warning));
    let log: String = loaded.notices.iter().map(|notice| format!("{notice}\n")).collect();
    assert!(log.contains("num.io.threads, num.network.threads. Means nothing here"), "{log}");
    assert!(log.contains("log.index.interval.bytes") && log.contains("no two-phase") && !log.contains("hunter2"));
    let entries = describe_broker(&loaded.config, &Overrides::new(), &Overrides::new());
    let secret = named(&entries, "listener.name.ssl.ssl.key.password");
    assert_eq!((secret.sensitive, &secret.value), (true, &None));
}

#[test]
fn the_last_line_wins_and_an_argument_wins_over_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "num.partitions=x\nnum.partitions 5  \nbroker.id=7\nshard.cpus=8, 0-2,1\nlog.dirs=/a")
        .unwrap();
    let config = load(Some(file.path()), &arguments("log.dirs=/b,/c admin.listener=")).unwrap().config;
    assert_eq!((config.num_partitions, config.node_id, config.admin_listener), (5, 7, None));
    assert_eq!(config.shard_cpus.unwrap(), [8, 0, 1, 2]);
    assert_eq!((config.log_dirs.len(), config.metadata_log_dir), (2, "/b".into()));
}

/// The last setting of each case is the one to blame.
fn assert_refused(cases: &[&str]) {
    for case in cases {
        let message = load(None, &arguments(case)).unwrap_err().to_string();
        let (name, value) = case.split_whitespace().last().unwrap().split_once('=').unwrap();
        assert!(message.contains(name) && message.contains(value), "{case}: {message}");
    }
}

#[test]
fn a_bad_value_is_named() {
    assert_refused(&[
        "num.partitions=three",
        "num.partitions=0",
        "num.partitions=2147483648",
        "auto.create.topics.enable=yes",
        "log.cleanup.policy=shred",
        "log.cleaner.min.cleanable.ratio=1.5",
        "log.cleaner.min.cleanable.ratio=NaN",
        "log.retention.hours=0",
        "log.dirs=/a,/a/",
        "log.dirs=",
        "shard.cpus=3-1",
        "shard.cpus=0-99999999999",
        "node.id=1 broker.id=2",
        "admin.listener=9644",
        "listeners=",
        "listeners=127.0.0.1",
        "listeners=PLAINTEXT://0.0.0.0:9092",
        "listeners=PLAINTEXT://:65536",
        "listeners=INSIDE://:9092",
        "listeners=PLAINTEXT://:1,PLAINTEXT://:2",
        "controller.listener.names=C listeners=PLAINTEXT://:1,C://:1",
        "advertised.listeners=OTHER://host:1",
        "listener.security.protocol.map=PLAINTEXT:TLS",
        "controller.quorum.voters=localhost:9093",
        "controller.quorum.voters=1@a:1,1@b:1",
        "controller.quorum.bootstrap.servers=a:1,a:1",
        "group.consumer.session.timeout.ms=100",
        "group.consumer.assignors=sticky",
    ]);
}

#[test]
fn what_this_version_cannot_do_stops_a_start_but_not_an_inspection() {
    let cases = [
        "zookeeper.connect=localhost:2181",
        "process.roles=broker",
        "process.roles=controller",
        "process.roles=",
        "process.roles=broker controller.quorum.voters=1@a:9093",
        "process.roles=broker controller.quorum.voters=2@a:9093 broker.heartbeat.interval.ms=2000",
        "controller.quorum.voters=1@a:9093,2@b:9093",
        "controller.quorum.voters=2@localhost:9093",
        "controller.quorum.bootstrap.servers=elsewhere:9093",
        "controller.quorum.bootstrap.servers=localhost:9093,localhost:9094",
        "controller.listener.names=C listeners=PLAINTEXT://:1,C://:2 controller.quorum.bootstrap.servers=localhost:3",
        "listener.security.protocol.map=A:SASL_PLAINTEXT listeners=A://:9092 sasl.enabled.mechanisms=GSSAPI",
        "authorizer.class.name=some.Authorizer",
    ];
    assert_refused(&cases);
    for case in cases {
        load_for_inspection(None, &arguments(case)).unwrap();
    }
}

#[test]
fn offsets_have_three_replicas_except_on_a_lone_node() {
    let replicas = |settings| config(settings).groups.offsets_topic_replication_factor;
    assert_eq!(replicas("controller.quorum.voters=1@a:1"), 1);
    assert_eq!(replicas("process.roles=broker controller.quorum.bootstrap.servers=a:1"), 3);
}

#[test]
fn likely_mistakes_get_a_warning() {
    let empty = tempfile::NamedTempFile::new().unwrap();
    assert!(load(Some(empty.path()), &[]).unwrap().notices[0].to_string().contains("no settings"));
    for (setting, advice) in [
        ("log.retension.hours=1", "did you mean log.retention.hours?"),
        ("super.users=User:a", "without authorizer.class.name"),
        ("NUM_PARTITIONS=1", "did you mean num.partitions?"),
        ("retention.ms=1", "did you mean log.retention.ms?"),
        ("log.dirs=\"/data\"", "quotes"),
        ("offsets.topic.replication.factor=3", "single node"),
        ("a\u{1b}[2J=1", "\"a\\u{1b}[2J\""),
    ] {
        let notices = load(None, &arguments(setting)).unwrap().notices;
        assert!(notices[0].is_warning() && notices[0].to_string().contains(advice), "{notices:?}");
    }
}

#[test]
fn a_topic_takes_the_strongest_value() {
    let retention = |file, cluster, broker, own| topic(file, cluster, broker, own).retention_ms;
    assert_eq!(retention("", "", "", ""), Some(604_800_000));
    assert_eq!(retention("log.retention.hours=2", "", "", ""), Some(7_200_000));
    assert_eq!(retention("log.retention.hours=2 log.retention.minutes=1", "", "", ""), Some(60_000));
    assert_eq!(retention("log.retention.hours=-1", "", "", ""), None);
    assert_eq!(retention("log.retention.ms=1", "log.retention.ms=2", "", ""), Some(2));
    assert_eq!(retention("", "log.retention.ms=2", "log.retention.ms=3", ""), Some(3));
    assert_eq!(retention("", "", "log.retention.ms=3", "retention.ms=4"), Some(4));
    assert_eq!(retention("", "", "log.retention.ms=3", "retention.ms=never"), Some(3));

    let both = topic("write.caching=TRUE", "", "", "cleanup.policy=compact,delete compression.type=zstd");
    assert!(both.compact && both.delete && both.write_caching);
    assert_eq!((both.compression, both.retention_bytes), (Some(Codec::Zstd), None));
}

#[test]
fn descriptions_give_the_source_and_every_synonym() {
    let (config, none) = (config("log.retention.hours=2"), Overrides::new());
    let cluster = overrides("message.max.bytes=500");
    let entries = describe_topic(&config, &cluster, &none, &overrides("min.cleanable.dirty.ratio=1"));
    for (name, value, source) in [
        ("retention.ms", "7200000", ConfigSource::StaticBroker),
        ("max.message.bytes", "500", ConfigSource::DynamicDefaultBroker),
        ("min.cleanable.dirty.ratio", "1.0", ConfigSource::Topic),
        ("segment.ms", "604800000", ConfigSource::Default),
        ("remote.storage.enable", "false", ConfigSource::Default),
    ] {
        assert_eq!((named(&entries, name).value.as_deref(), named(&entries, name).source), (Some(value), source));
    }
    let synonyms: Vec<_> = named(&entries, "retention.ms").synonyms.iter().map(|s| (s.name, &*s.value)).collect();
    assert_eq!(synonyms, [("log.retention.hours", "2"), ("log.retention.hours", "168")]);

    let entries = describe_broker(&config, &cluster, &none);
    assert_eq!(named(&entries, "log.retention.ms").value, None);
    assert!(named(&entries, "log.retention.hours").read_only && !named(&entries, "log.retention.ms").read_only);
    assert_eq!(describe_cluster_defaults(&cluster).len(), 1);
}

#[test]
fn changes_are_validated() {
    assert_eq!(validate_topic(&overrides("preallocate=true leader.replication.throttled.replicas=0:1,1:1")), Ok(()));
    for (bad, words) in [
        ("segment.ms=soon", "\"soon\" for segment.ms"),
        ("segment.bytes=1000", "at least 1048576"),
        ("compression.gzip.level=0", "1 to 9"),
        ("cleanup-policy=compact", "did you mean cleanup.policy?"),
        ("log.roll.ms=1", "did you mean segment.ms?"),
        ("remote.storage.enable=TRUE", "tiered storage"),
        ("min.compaction.lag.ms=2 max.compaction.lag.ms=1", "may not exceed"),
    ] {
        assert!(validate_topic(&overrides(bad)).unwrap_err().contains(words), "{bad}");
    }
    assert_eq!(Scope::Broker.validate(&overrides("log.retention.ms=5 write.caching=true")), Ok(()));
    for (bad, words) in [
        ("log.retention.hours=1", "set log.retention.ms instead"),
        ("log.retention.ms=0", "at least 1"),
        ("log.dirs=/a", "restart"),
        ("queued.max.requests=4", "Means nothing here"),
    ] {
        assert!(Scope::Broker.validate(&overrides(bad)).unwrap_err().contains(words), "{bad}");
    }
}

#[test]
fn incremental_changes_edit_lists_and_apply_whole() {
    let change = |name, operation, value| Alteration { name, operation, value };
    let policy = |current, operation, value| {
        let changes = [change("cleanup.policy", operation, Some(value))];
        alter(Scope::Topic, &overrides(current), &changes).unwrap().remove("cleanup.policy")
    };
    assert_eq!(policy("", Operation::Append, "compact, delete").unwrap(), "delete,compact");
    assert_eq!(policy("cleanup.policy=delete,compact", Operation::Subtract, "delete").unwrap(), "compact");
    assert_eq!(policy("cleanup.policy=compact", Operation::Set, "delete").unwrap(), "delete");
    assert_eq!(policy("cleanup.policy=compact", Operation::Delete, ""), None);

    let refusal = |changes: &[Alteration]| alter(Scope::Topic, &Overrides::new(), changes).unwrap_err();
    let good = change("retention.ms", Operation::Set, Some("5"));
    assert!(matches!(refusal(&[good, good]), AlterError::InvalidRequest(_)));
    assert!(matches!(refusal(&[change("segment.ms", Operation::Set, None)]), AlterError::InvalidRequest(_)));
    assert!(matches!(refusal(&[good, change("segment.ms", Operation::Set, Some("0"))]), AlterError::InvalidConfig(_)));
    assert!(matches!(refusal(&[change("segment.ms", Operation::Append, Some("1"))]), AlterError::InvalidConfig(_)));
}

#[test]
fn every_name_has_one_row_and_a_default_that_it_accepts() {
    let rows = table::SECTIONS.iter().map(|(_, rows)| rows.len()).chain(table::TOPIC.iter().map(|s| s.synonyms.len()));
    assert_eq!(rows.sum::<usize>() + table::IDLE.len(), table::BROKER.len());
    assert_eq!(table::BROKER.keys().find(|name| table::ignored(name).is_some()), None);
    for setting in table::BROKER.values().chain(table::TOPIC) {
        if let Some(default) = setting.default {
            assert_eq!(setting.check(default).as_deref(), Ok(default));
        }
    }
}

/// The typed fields are parsed on the strength of the table's ranges, and panic if the two disagree.
#[test]
fn whatever_the_table_accepts_fits_its_field() {
    let extremes = [i64::MIN, i32::MIN.into(), -2, -1, 0, 1, 32_768, i32::MAX.into(), i64::MAX].map(|n| n.to_string());
    let (plain, none) = (config(""), Overrides::new());
    for value in extremes.iter().map(String::as_str).chain(["", ",", "-0", "inf", "é"]) {
        for name in table::BROKER.keys() {
            match load(None, &[format!("{name}={value}")]) {
                Ok(loaded) => assert!(TopicConfig::resolve(&loaded.config, &none, &none, &none).segment_ms > 0),
                Err(error) => assert!(error.to_string().contains(name) || name.starts_with("listener."), "{error}"),
            }
        }
        for setting in table::TOPIC {
            let topic = Overrides::from([(setting.name.into(), value.into())]);
            assert!(TopicConfig::resolve(&plain, &none, &none, &topic).segment_ms > 0);
        }
    }
}
