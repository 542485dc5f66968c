use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{GroupId, ProducerId, TopicName, TxnOffsetCommitRequest};

use super::{GROUP, Rig, classic, consumer};

fn committing(producer_id: i64, offset: i64) -> TxnOffsetCommitRequest {
    let partition = TxnOffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(TopicName("orders".into()));
    let request = TxnOffsetCommitRequest::default().with_group_id(GroupId(GROUP.into()));
    request.with_producer_id(ProducerId(producer_id)).with_topics(vec![topic.with_partitions(vec![partition])])
}

impl Rig {
    fn stage(&mut self, request: TxnOffsetCommitRequest) -> Result<(), ResponseError> {
        self.step(|groups| groups.commit_in_transaction(&request, |_| Ok(()))).map(drop)
    }

    fn end(&mut self, producer_id: i64, commit: bool) {
        self.step(|groups| groups.end_transaction(producer_id, commit));
    }

    /// `None` while it is unstable.
    fn stable(&mut self) -> Option<i64> {
        let topic = OffsetFetchRequestTopics::default().with_name(TopicName("orders".into()));
        let topics = Some(vec![topic.with_partition_indexes(vec![0])]);
        let request = OffsetFetchRequestGroup::default().with_group_id(GroupId(GROUP.into())).with_topics(topics);
        let answer = self.step(|groups| groups.fetch_offsets(&request, true)).unwrap().remove(0).partitions.remove(0);
        (answer.error_code != UnstableOffsetCommit.code()).then_some(answer.committed_offset)
    }
}

#[test]
fn an_offset_counts_from_its_commit_marker_on() {
    let mut rig = Rig::new(&[]);
    rig.stage(committing(1, 5)).unwrap();
    assert_eq!((rig.stable(), rig.committed()), (None, vec![]));
    rig.end(1, false);
    assert_eq!((rig.stable(), rig.state()), (Some(-1), None));
    rig.stage(committing(1, 6)).unwrap();
    rig.end(1, true);
    let refused = rig.step(|groups| groups.commit_in_transaction(&committing(1, 7), |_| Err(InvalidProducerEpoch)));
    assert_eq!((refused.err(), rig.stable()), (Some(InvalidProducerEpoch), Some(6)));
}

#[test]
fn the_last_committed_record_wins_whatever_the_order_of_the_markers() {
    for order in [[1, 2], [2, 1]] {
        for second_commits in [true, false] {
            let mut rig = Rig::new(&[]);
            rig.stage(committing(1, 10)).unwrap();
            rig.stage(committing(2, 20)).unwrap();
            order.into_iter().for_each(|producer| rig.end(producer, producer == 1 || second_commits));
            assert_eq!(rig.stable(), Some(if second_commits { 20 } else { 10 }));
        }
    }
    let mut rig = Rig::new(&[]);
    rig.stage(committing(1, 10)).unwrap();
    rig.commit("orders", 3, "", -1).unwrap();
    rig.end(1, true);
    assert_eq!(rig.stable(), Some(3));
}

#[test]
fn a_pending_offset_outlasts_retention_but_not_its_topic() {
    let mut rig = Rig::new(&[("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "1000")]);
    rig.commit("orders", 3, "", -1).unwrap();
    rig.stage(committing(1, 10)).unwrap();
    rig.wait(100);
    assert_eq!((rig.stable(), rig.committed()), (None, vec![3]));
    rig.create_topic("orders", 4);
    rig.end(1, true);
    assert_eq!((rig.stable(), rig.state()), (Some(-1), None));
}

#[test]
fn a_member_that_names_itself_must_be_current() {
    let from =
        |member: &str, epoch| committing(1, 1).with_member_id(member.to_owned().into()).with_generation_id(epoch);
    let mut modern = Rig::new(&[]);
    assert_eq!(modern.stage(from("a", 1)), Err(IllegalGeneration));
    modern.send(consumer::joining("a")).unwrap();
    let mut old = Rig::new(&[]);
    let [member] = old.form([classic::joining(&["range"])]);
    for (mut rig, member, epoch) in [(modern, "a", 1), (old, member.member_id.as_str(), member.generation_id)] {
        assert_eq!(rig.stage(from(member, epoch - 1)), Err(IllegalGeneration));
        assert_eq!(rig.stage(from("stranger", epoch)), Err(UnknownMemberId));
        assert_eq!([rig.stage(from(member, epoch)), rig.stage(from("", -1))], [Ok(()); 2]);
    }
}
