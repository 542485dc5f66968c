use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest as Request, GroupId, TopicName};

use super::classic::joining as joining_classic;
use super::{GROUP, MAX_BATCH_BYTES, Rig, at, caller, compacted};
use crate::coordinator::Record;

pub fn beating(member: &'static str, epoch: i32) -> Request {
    Request::default().with_group_id(GroupId(GROUP.into())).with_member_id(member.into()).with_member_epoch(epoch)
}

pub fn joining(member: &'static str) -> Request {
    beating(member, 0)
        .with_rebalance_timeout_ms(20_000)
        .with_subscribed_topic_names(Some(vec![TopicName("orders".into())]))
        .with_topic_partitions(Some(Vec::new()))
}

impl Rig {
    /// The member's epoch, and its partition numbers if it was told them.
    pub fn send(&mut self, request: Request) -> Result<(i32, Option<Vec<i32>>), ResponseError> {
        let response = self.step(|groups| groups.consumer_heartbeat(&request, &caller(1))).map_err(|it| it.error)?;
        let topics = response.assignment.map(|assignment| assignment.topic_partitions);
        Ok((response.member_epoch, topics.map(|topics| topics.into_iter().flat_map(|it| it.partitions).collect())))
    }

    fn owning(&self, member: &'static str, epoch: i32, partitions: &[i32]) -> Request {
        let owned = TopicPartitions::default().with_topic_id(self.topics.0["orders"].id);
        beating(member, epoch).with_topic_partitions(Some(vec![owned.with_partitions(partitions.to_vec())]))
    }
}

#[test]
fn a_partition_moves_only_after_its_owner_lets_go() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.send(joining("a")), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(rig.send(joining("b")), Ok((2, Some(vec![]))));
    assert_eq!(rig.send(beating("a", 1)), Ok((1, Some(vec![0, 1]))));
    rig.restart();
    assert_eq!(rig.send(rig.owning("a", 1, &[0, 1, 2])), Ok((1, None)));
    assert_eq!(rig.send(beating("b", 2)), Ok((2, None)));
    assert_eq!(rig.state().unwrap(), "consumer Reconciling");
    assert_eq!(rig.send(rig.owning("a", 1, &[0, 1])), Ok((2, Some(vec![0, 1]))));
    assert_eq!(rig.send(beating("b", 2)), Ok((2, Some(vec![2, 3]))));
    assert_eq!(rig.state().unwrap(), "consumer Stable");

    let written = rig.log.len();
    rig.restart();
    assert_eq!((rig.send(beating("a", 2)), rig.log.len()), (Ok((2, None)), written));
    assert_eq!(rig.send(rig.owning("a", 1, &[0, 1])), Ok((2, Some(vec![0, 1]))), "it missed an answer");
    assert_eq!(rig.send(rig.owning("a", 1, &[0, 1, 2])), Err(FencedMemberEpoch));
    assert_eq!(rig.send(beating("a", 3)), Err(FencedMemberEpoch));
}

#[test]
fn a_member_that_will_not_let_go_is_removed_at_its_rebalance_timeout() {
    let mut rig = Rig::new(&[]);
    rig.send(joining("a")).unwrap();
    rig.send(joining("b")).unwrap();
    for _ in 0..4 {
        rig.send(beating("a", 1)).unwrap();
        rig.wait(5);
    }
    assert_eq!(rig.send(beating("a", 1)), Err(UnknownMemberId));
    assert_eq!(rig.send(beating("b", 2)), Ok((3, Some(vec![0, 1, 2, 3]))));
}

#[test]
fn a_static_member_gets_its_partitions_back_in_the_same_epoch() {
    let mut rig = Rig::new(&[("group.consumer.max.size", "1")]);
    let as_instance = |request: Request| request.with_instance_id(Some("host".into()));
    rig.send(as_instance(joining("old"))).unwrap();
    assert_eq!(rig.send(as_instance(joining("new"))), Err(UnreleasedInstanceId));
    assert_eq!(rig.send(as_instance(beating("old", -2))), Ok((-2, None)));
    assert_eq!(rig.send(joining("other")), Err(GroupMaxSizeReached));
    assert_eq!(rig.send(as_instance(joining("new"))), Ok((1, Some(vec![0, 1, 2, 3]))));
    assert_eq!(rig.send(as_instance(beating("old", 1))), Err(FencedInstanceId));
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let mut rig = Rig::new(&[]);
    let by_pattern = joining("a").with_subscribed_topic_names(None).with_subscribed_topic_regex(Some("log-.*".into()));
    assert_eq!(rig.send(by_pattern), Ok((1, Some(vec![]))));
    rig.create_topic("catalog-1", 1);
    assert_eq!(rig.send(beating("a", 1)), Ok((1, None)));
    rig.create_topic("log-1", 1);
    assert_eq!(rig.send(beating("a", 1)), Ok((2, Some(vec![0]))));
    rig.topics.0.get_mut("log-1").unwrap().partitions = 2;
    rig.restart();
    assert_eq!(rig.send(beating("a", 2)), Ok((3, Some(vec![0, 1]))));
    rig.topics.0.remove("log-1");
    rig.announce_topics();
    assert_eq!(rig.send(beating("a", 3)), Ok((3, Some(vec![]))));
}

#[test]
fn only_an_empty_group_changes_protocol() {
    let mut rig = Rig::new(&[]);
    let [classic] = rig.form([joining_classic(&["range"])]);
    assert_eq!(rig.send(joining("a")), Err(GroupIdNotFound));
    rig.commit("orders", 7, &classic.member_id, classic.generation_id).unwrap();
    rig.leave(&classic);
    rig.send(joining("a")).unwrap();
    rig.restart();
    assert_eq!(rig.join_at_once(&joining_classic(&["range"]), 3).error_code, InconsistentGroupProtocol.code());
    rig.send(beating("a", -1)).unwrap();
    rig.form([joining_classic(&["range"])]);
    rig.restart();
    assert_eq!((rig.state().unwrap().as_str(), rig.committed()), ("classic Stable", vec![7]));
    assert_eq!(compacted(&rig.log).len(), 2, "the group and its offset");
}

#[test]
fn bad_heartbeats_are_refused_and_make_no_group() {
    let mut rig = Rig::new(&[]);
    for (request, error) in [
        (joining(""), InvalidRequest),
        (joining("a").with_rebalance_timeout_ms(-1), InvalidRequest),
        (joining("a").with_subscribed_topic_names(None), InvalidRequest),
        (joining("a").with_server_assignor(Some("sticky".into())), UnsupportedAssignor),
        (joining("a").with_subscribed_topic_regex(Some("[".into())), InvalidRegularExpression),
        (beating("a", -2), InvalidRequest),
        (beating("a", 1), GroupIdNotFound),
    ] {
        assert_eq!(rig.send(request), Err(error));
    }
    assert_eq!(rig.state(), None);
}

#[test]
fn a_large_target_is_stored_in_pieces_and_redone_if_a_crash_cuts_it_short() {
    let mut rig = Rig::new(&[("group.consumer.assignors", "range")]);
    rig.create_topic("orders", 400);
    let member = |number: usize| joining("").with_member_id(format!("{number:02}{}", "x".repeat(10_000)).into());
    for number in 1..30 {
        rig.send(member(number)).unwrap();
    }
    let (_, output) = rig.coordinator.step(at(rig.now), |groups| groups.consumer_heartbeat(&member(0), &caller(1)));
    assert!(output.batches.iter().all(|batch| batch.iter().map(Record::size).sum::<usize>() <= MAX_BATCH_BYTES));

    rig.log.extend_from_slice(&output.batches[0]);
    rig.restart();
    rig.send(member(1)).unwrap();
    let members = rig.step(|groups| groups.describe_consumer(GROUP)).unwrap().members;
    let targets = members.into_iter().flat_map(|member| member.target_assignment.topic_partitions);
    assert!(targets.flat_map(|topic| topic.partitions).eq(0..400));
}
