use std::sync::Arc;

use super::*;
use crate::cluster::{OFFSETS_TOPIC, records};
use crate::quota::{Direction, Entity, Party};

fn quota(user: &str, rate: Option<u64>) -> QuotaChange {
    let entity = Entity { user: Party::Named(user.into()), client_id: Party::Default };
    QuotaChange { entity, rates: vec![(Direction::Fetch, rate)] }
}

#[test]
fn names_follow_kafkas_rules() {
    let mut cluster = Cluster::of(1);
    for name in ["", ".", "..", "a/b", "a b", "é", "a\n", &"x".repeat(250)] {
        assert_eq!(cluster.create(new_topic(name, 1)), Some(InvalidTopicException), "{name:?}");
    }
    for name in ["...", "-", "a.b", "A.b", &"x".repeat(249)] {
        assert_eq!(cluster.create(new_topic(name, 1)), None, "{name:?}");
    }
    assert_eq!(cluster.create(new_topic("a.b", 1)), Some(TopicAlreadyExists));
    assert_eq!(cluster.create(new_topic("a_b", 1)), Some(InvalidTopicException));
    assert_eq!(cluster.delete(TopicRef::Name("a.b".into())), None);
    assert_eq!(cluster.create(new_topic("a_b", 1)), None);
    assert!(names::check_directory_name(&"x".repeat(249), 100_000).is_ok());
    assert!(names::check_directory_name(&"x".repeat(249), 100_001).is_err());
}

#[test]
fn items_of_a_batch_see_those_before_them() {
    let topics = ["a.b", "a_b", "a.b", "c"].map(|name| new_topic(name, 1)).into();
    let results = Cluster::of(1).run(|draft| draft.create_topics(topics));
    let errors: Vec<_> = results.into_iter().map(|result| result.err().map(|refusal| refusal.error)).collect();
    assert_eq!(errors, [None, Some(InvalidTopicException), Some(TopicAlreadyExists), None]);
}

#[test]
fn impossible_layouts_are_refused() {
    let mut cluster = Cluster::of(2);
    for (partitions, replication_factor, error) in [
        (0, 1, InvalidPartitions),
        (i32::MIN, 1, InvalidPartitions),
        (i32::MAX, 1, PolicyViolation),
        (1, 0, InvalidReplicationFactor),
        (1, 3, InvalidReplicationFactor),
    ] {
        assert_eq!(cluster.create(laid_out(Layout::Spread { partitions, replication_factor })), Some(error));
    }
    for assignments in [vec![vec![]], vec![vec![2]], vec![vec![0, 0]], vec![vec![0, 1], vec![1]]] {
        assert_eq!(cluster.create(laid_out(Layout::Assigned(assignments))), Some(InvalidReplicaAssignment));
    }
    assert_eq!(cluster.image.topics().count(), 0);
}

#[test]
fn the_cluster_has_a_limit_of_partitions() {
    let mut cluster = Cluster::of(1);
    for n in 0..20 {
        assert_eq!(cluster.create(new_topic(&format!("t{n}"), 10_000)), None);
    }
    assert_eq!(cluster.create(new_topic("more", 1)), Some(PolicyViolation));
    assert_eq!(cluster.grow("t0", 10_001, None), Some(PolicyViolation));
    cluster.delete(TopicRef::Name("t1".into()));
    assert_eq!(cluster.grow("t0", 20_001, None), Some(PolicyViolation));
    assert_eq!(cluster.grow("t0", 20_000, None), None);
}

#[test]
fn partitions_are_spread_and_a_registration_raises_only_its_own_epochs() {
    let mut cluster = Cluster::of(3);
    cluster.create(laid_out(Layout::Spread { partitions: 3, replication_factor: 2 }));
    assert_eq!(cluster.grow("t", 3, None), Some(InvalidPartitions));
    assert_eq!(cluster.grow("t", 5, Some(vec![vec![1, 0]])), Some(InvalidReplicaAssignment));
    assert_eq!(cluster.grow("t", 4, Some(vec![vec![1]])), Some(InvalidReplicaAssignment));
    assert_eq!(cluster.grow("t", 4, Some(vec![vec![1, 0]])), None);
    cluster.register(1);
    let partitions = cluster.image.topic("t").unwrap().partitions.iter();
    let found: Vec<_> = partitions.map(|partition| (partition.replicas.clone(), partition.leader_epoch)).collect();
    assert_eq!(found, [(vec![0, 1], 0), (vec![1, 2], 1), (vec![2, 0], 0), (vec![1, 0], 1)]);
}

#[test]
fn broker_defaults_reach_the_topics_that_inherit_them_and_leave_the_rest() {
    let mut cluster = Cluster::of(2);
    cluster.create(new_topic("plain", 1));
    cluster.create(NewTopic { overrides: overrides("retention.ms", "5"), ..new_topic("own", 1) });
    let own = cluster.image.topic("own").unwrap().clone();
    for (broker, value, expected) in [(None, "10", 10), (Some(1), "20", 10), (Some(0), "30", 30), (None, "40", 30)] {
        assert_eq!(cluster.set(ConfigResource::Broker(broker), "log.retention.ms", value), None);
        assert_eq!(cluster.image.topic("plain").unwrap().config.retention_ms, Some(expected));
    }
    assert!(Arc::ptr_eq(&own, cluster.image.topic("own").unwrap()));
    assert_eq!(cluster.set(ConfigResource::Broker(Some(9)), "log.retention.ms", "1"), Some(InvalidRequest));
    let long = "0:1,".repeat(10_000) + "0:1";
    let topic = ConfigResource::Topic("own".into());
    assert_eq!(cluster.set(topic, "leader.replication.throttled.replicas", &long), Some(InvalidConfig));
}

#[test]
fn the_settings_of_all_groups_are_bounded() {
    let mut cluster = Cluster::of(1);
    let mut set = |number: usize| {
        let group = ConfigResource::Group(format!("{number:30000}"));
        cluster.set(group, "consumer.session.timeout.ms", "50000")
    };
    let refusal = (0..1000).find_map(&mut set);
    assert_eq!(refusal, Some(kafka_protocol::ResponseError::PolicyViolation));
    assert_eq!(set(0), None, "a group that has settings can still change them");
}

#[test]
fn a_snapshot_rebuilds_the_image_after_any_history() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::of(2);
        for _ in 0..60 {
            let (name, number) = (["a.b", "a_b", "c", "d"][random.usize(..4)], random.i32(1..9));
            let rate = random.bool().then_some(number as u64);
            match random.u8(..9) {
                0 => _ = cluster.create(new_topic(name, number)),
                1 => _ = cluster.delete(TopicRef::Name(name.into())),
                2 => _ = cluster.grow(name, number, None),
                3 => _ = cluster.set(ConfigResource::Topic(name.into()), "retention.ms", &number.to_string()),
                4 => _ = cluster.set(ConfigResource::Broker(None), "log.retention.ms", &number.to_string()),
                5 => _ = cluster.run(|draft| draft.allocate_producer_ids()),
                6 => _ = cluster.run(|draft| draft.alter_quota(quota(name, rate))),
                7 => {
                    let timeout = (45_000 + number).to_string();
                    let group = ConfigResource::Group(name.into());
                    assert_eq!(cluster.set(group, "consumer.session.timeout.ms", &timeout), None);
                }
                _ => cluster.register(number % 3),
            }
            let mut rebuilt = Image::default();
            for record in records::decode(&records::encode(&cluster.image.to_records())).unwrap() {
                rebuilt.replay(record, &cluster.config).unwrap();
            }
            rebuilt.plain_config = cluster.image.plain_config.clone();
            assert_eq!(rebuilt, cluster.image, "seed {seed}");
        }
    }
}

#[test]
fn the_offsets_topic_is_always_compacted() {
    let mut cluster = Cluster::of(1);
    assert_eq!(cluster.create(new_topic(OFFSETS_TOPIC, 1)), Some(InvalidConfig));
    let compacted = NewTopic { overrides: overrides("cleanup.policy", "compact"), ..new_topic(OFFSETS_TOPIC, 1) };
    assert_eq!(cluster.create(compacted), None);
    let topic = || ConfigResource::Topic(OFFSETS_TOPIC.into());
    assert_eq!(cluster.set(topic(), "cleanup.policy", "delete"), Some(InvalidConfig));
    assert_eq!(cluster.set(topic(), "segment.ms", "1000"), None);
    let replacement = (topic(), ConfigChange::Replace(overrides("segment.ms", "2000")));
    assert_eq!(error_of(cluster.run(|draft| draft.alter_configs(vec![replacement]))), Some(InvalidConfig));
}
