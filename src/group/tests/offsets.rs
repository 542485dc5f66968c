use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetDeleteRequest, TopicName};

use super::{GROUP, Rig, classic, compacted, consumer};

const SHORT_RETENTION: [(&str, &str); 2] =
    [("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")];

fn committing(topic: &'static str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(topic.into())).with_partitions(vec![partition]);
    OffsetCommitRequest::default().with_group_id(GroupId(GROUP.into())).with_topics(vec![topic])
}

impl Rig {
    fn send_commit(&mut self, request: &OffsetCommitRequest, version: i16) -> Result<(), ResponseError> {
        let response = self.step(|groups| groups.commit_offsets(request, version))?;
        response.topics[0].partitions[0].error_code.err().map_or(Ok(()), Err)
    }

    pub fn commit(&mut self, topic: &'static str, offset: i64, member: &str, epoch: i32) -> Result<(), ResponseError> {
        let request = committing(topic, offset).with_member_id(member.to_owned().into());
        self.send_commit(&request.with_generation_id_or_member_epoch(epoch), 9)
    }

    /// Every offset of the group, by topic name.
    pub fn committed(&mut self) -> Vec<i64> {
        let request = OffsetFetchRequestGroup::default().with_group_id(GroupId(GROUP.into())).with_topics(None);
        let topics = self.step(|groups| groups.fetch_offsets(&request, false)).unwrap();
        topics.iter().flat_map(|topic| &topic.partitions).map(|partition| partition.committed_offset).collect()
    }

    fn delete_offset(&mut self, topic: &'static str) -> i16 {
        let topic = OffsetDeleteRequestTopic::default().with_name(TopicName(topic.into()));
        let topics = vec![topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])];
        let request = OffsetDeleteRequest::default().with_group_id(GroupId(GROUP.into())).with_topics(topics);
        self.step(|groups| groups.delete_offsets(&request)).unwrap()[0].partitions[0].error_code
    }
}

#[test]
fn only_a_current_member_commits_to_a_live_group() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.commit("orders", 1, "a", 1), Err(GroupIdNotFound));
    rig.send(consumer::joining("a")).unwrap();
    assert_eq!(rig.commit("orders", 2, "a", 1), Ok(()));
    assert_eq!(rig.commit("orders", 3, "a", 0), Err(StaleMemberEpoch));
    assert_eq!(rig.commit("orders", 4, "", -1), Err(UnknownMemberId));
    assert_eq!(rig.committed(), [2]);
}

#[test]
fn a_refused_commit_stores_nothing() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.commit("missing", 1, "", -1), Err(UnknownTopicOrPartition));
    let mut request = committing("orders", 1);
    request.topics[0].partitions[0].committed_metadata = Some("x".repeat(4097).into());
    assert_eq!(rig.send_commit(&request, 9), Err(OffsetMetadataTooLarge));
    request.topics[0].partitions = vec![OffsetCommitRequestPartition::default(); 2000];
    assert_eq!(rig.send_commit(&request, 9), Err(InvalidCommitOffsetSize));
    assert_eq!((rig.state(), rig.log.len()), (None, 0));
}

#[test]
fn offsets_go_when_their_topic_is_deleted_or_replaced_even_unobserved() {
    for (observed, replaced) in [(true, true), (true, false), (false, true), (false, false)] {
        let mut rig = Rig::new(&[]);
        rig.create_topic("kept", 1);
        rig.commit("kept", 1, "", -1).unwrap();
        rig.commit("orders", 2, "", -1).unwrap();
        rig.restart();
        let mut orders = rig.topics.0.remove("orders").unwrap();
        orders.id = uuid::Uuid::from_u128(1);
        rig.topics.0.extend(replaced.then(|| ("orders".to_owned(), orders)));
        if observed {
            rig.announce_topics()
        } else {
            rig.restart()
        }
        assert_eq!((rig.committed(), compacted(&rig.log).len()), (vec![1], 1));
    }
}

#[test]
fn subscribed_offsets_stay_until_the_group_has_been_empty_for_the_retention() {
    let mut rig = Rig::new(&SHORT_RETENTION);
    rig.create_topic("abandoned", 1);
    let [member] = rig.form([classic::joining(&["range"])]);
    rig.commit("abandoned", 1, &member.member_id, member.generation_id).unwrap();
    rig.commit("orders", 2, &member.member_id, member.generation_id).unwrap();
    for _ in 0..20 {
        rig.wait(5);
        rig.beat(&member, None).unwrap();
    }
    assert_eq!(rig.committed(), [2]);
    rig.leave(&member);
    rig.wait(59);
    rig.restart();
    assert_eq!(rig.committed(), [2]);
    rig.wait(2);
    assert_eq!((rig.state(), compacted(&rig.log), rig.coordinator.next_deadline()), (None, vec![], None));
}

#[test]
fn an_old_client_may_name_its_own_retention() {
    let mut rig = Rig::new(&SHORT_RETENTION);
    rig.send_commit(&committing("orders", 5).with_retention_time_ms(100_000), 2).unwrap();
    rig.restart();
    rig.wait(99);
    assert_eq!(rig.committed(), [5]);
    rig.wait(2);
    assert!(rig.committed().is_empty());
}

#[test]
fn what_is_in_use_cannot_be_deleted() {
    let mut rig = Rig::new(&[]);
    rig.create_topic("abandoned", 1);
    rig.send(consumer::joining("a")).unwrap();
    rig.commit("abandoned", 1, "a", 1).unwrap();
    rig.commit("orders", 2, "a", 1).unwrap();
    assert_eq!((rig.delete_offset("orders"), rig.delete_offset("abandoned")), (GroupSubscribedToTopic.code(), 0));
    assert_eq!(rig.step(|groups| groups.delete(GROUP)), Err(NonEmptyGroup));
    rig.restart();
    assert_eq!(rig.committed(), [2]);
    rig.send(consumer::beating("a", -1)).unwrap();
    assert_eq!(rig.step(|groups| groups.delete(GROUP)), Ok(()));
    rig.restart();
    assert_eq!((rig.state(), compacted(&rig.log)), (None, vec![]));
}

#[test]
fn old_offsets_outlast_a_member_that_leaves_before_the_group_has_formed() {
    let mut rig = Rig::new(&SHORT_RETENTION);
    let [member] = rig.form([classic::joining(&["range"])]);
    rig.commit("orders", 2, &member.member_id, member.generation_id).unwrap();
    for _ in 0..20 {
        rig.wait(5);
        rig.beat(&member, None).unwrap();
    }
    rig.leave(&member);
    let newcomer = rig.join_at_once(&classic::joining(&["range"]), 5);
    rig.send_join(&classic::joining(&["range"]).with_member_id(newcomer.member_id.clone()), 5);
    rig.leave(&newcomer);
    rig.wait(2);
    assert_eq!((rig.state().unwrap().as_str(), rig.committed()), ("classic PreparingRebalance", vec![2]));
}
