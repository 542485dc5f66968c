use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{GROUP, MAX_BATCH_BYTES, Reply, Rig, Ticket, caller};

/// Version 0 of a subscription to `orders`.
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x06orders\xff\xff\xff\xff";

pub fn joining(protocols: &[&'static str]) -> JoinGroupRequest {
    let offer = |name: &&'static str| {
        JoinGroupRequestProtocol::default().with_name((*name).into()).with_metadata(SUBSCRIPTION.into())
    };
    JoinGroupRequest::default()
        .with_group_id(GroupId(GROUP.into()))
        .with_session_timeout_ms(10_000)
        .with_rebalance_timeout_ms(30_000)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols.iter().map(offer).collect())
}

fn as_instance(name: &'static str) -> JoinGroupRequest {
    joining(&["range"]).with_group_instance_id(Some(name.into()))
}

impl Rig {
    pub fn send_join(&mut self, request: &JoinGroupRequest, version: i16) -> Ticket {
        let ticket = Ticket(self.next());
        self.step(|groups| groups.join(request, &caller(version), ticket));
        ticket
    }

    fn joined(&mut self, ticket: Ticket) -> Option<JoinGroupResponse> {
        self.replies.remove(&ticket).map(|reply| match reply {
            Reply::Join(response) => response,
            other => panic!("{other:?}"),
        })
    }

    pub fn join_at_once(&mut self, request: &JoinGroupRequest, version: i16) -> JoinGroupResponse {
        let ticket = self.send_join(request, version);
        self.joined(ticket).expect("the answer should not wait")
    }

    /// A leader gives each member `share`.
    fn sync(&mut self, me: &JoinGroupResponse, share: Bytes) -> Option<SyncGroupResponse> {
        let shares = me.members.iter().map(|member| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(share.clone())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(me.member_id.clone())
            .with_generation_id(me.generation_id)
            .with_assignments(shares.collect());
        let ticket = Ticket(self.next());
        self.step(|groups| groups.sync(&request, ticket));
        self.replies.remove(&ticket).map(|reply| match reply {
            Reply::Sync(response) => response,
            other => panic!("{other:?}"),
        })
    }

    pub fn beat(&mut self, me: &JoinGroupResponse, instance: Option<&'static str>) -> Result<(), ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(me.member_id.clone())
            .with_group_instance_id(instance.map(StrBytes::from))
            .with_generation_id(me.generation_id);
        self.step(|groups| groups.heartbeat(&request))
    }

    pub fn leave(&mut self, me: &JoinGroupResponse) {
        let leaving = [MemberIdentity::default().with_member_id(me.member_id.clone())];
        assert_eq!(self.step(|groups| groups.leave(GROUP, &leaving)), Ok(vec![Ok(())]));
    }

    /// Takes an empty group to stable. The first member leads.
    pub fn form<const N: usize>(&mut self, requests: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        let tickets = requests.map(|request| self.send_join(&request, 3));
        self.wait(6);
        let members = tickets.map(|ticket| self.joined(ticket).unwrap());
        for member in &members {
            assert_eq!(self.sync(member, "share".into()).unwrap().assignment, "share");
        }
        members
    }
}

#[test]
fn the_first_rebalance_waits_for_as_long_as_members_keep_coming() {
    let mut rig = Rig::new(&[]);
    let first = rig.send_join(&joining(&["range"]), 3);
    rig.wait(2);
    rig.send_join(&joining(&["range"]), 3);
    rig.wait(3);
    assert_eq!(rig.joined(first), None);
    rig.wait(1);
    assert_eq!(rig.joined(first).unwrap().members.len(), 2);
}

#[test]
fn the_most_wanted_common_protocol_wins_and_a_stranger_is_refused() {
    let mut rig = Rig::new(&[]);
    let [leader, ..] = rig.form([joining(&["a", "b", "c"]), joining(&["d", "c", "b"]), joining(&["c", "b"])]);
    assert_eq!(leader.protocol_name.as_deref(), Some("c"));
    for stranger in [joining(&["a"]), joining(&["c"]).with_protocol_type("connect".into())] {
        assert_eq!(rig.join_at_once(&stranger, 3).error_code, InconsistentGroupProtocol.code());
    }
    assert_eq!(rig.beat(&leader, None), Ok(()));
}

#[test]
fn a_member_that_heartbeats_but_does_not_rejoin_is_dropped_at_the_rebalance_timeout() {
    let mut rig = Rig::new(&[]);
    let [stuck] = rig.form([joining(&["range"])]);
    let newcomer = rig.send_join(&joining(&["range"]), 3);
    for _ in 0..6 {
        assert_eq!((rig.beat(&stuck, None), rig.joined(newcomer)), (Err(RebalanceInProgress), None));
        rig.wait(5);
    }
    assert_eq!(rig.joined(newcomer).unwrap().members.len(), 1);
    assert_eq!(rig.beat(&stuck, None), Err(UnknownMemberId));
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let mut rig = Rig::new(&[("group.initial.rebalance.delay.ms", "0")]);
    let ticket = rig.send_join(&joining(&["range"]), 3);
    rig.wait(0);
    let leader = rig.joined(ticket).unwrap();
    for _ in 0..6 {
        assert_eq!(rig.beat(&leader, None), Ok(()));
        rig.wait(5);
    }
    assert_eq!(rig.state().unwrap(), "classic Empty");
}

#[test]
fn members_survive_a_restart_and_then_time_out() {
    let mut rig = Rig::new(&[]);
    let [stays, _silent] = rig.form([joining(&["range"]), joining(&["range"])]);
    let before = rig.step(|groups| groups.describe_classic(GROUP)).unwrap();
    rig.restart();
    assert_eq!(rig.step(|groups| groups.describe_classic(GROUP)).unwrap(), before);
    rig.wait(9);
    assert_eq!(rig.beat(&stays, None), Ok(()));
    rig.wait(1);
    assert_eq!(rig.beat(&stays, None), Err(RebalanceInProgress));
}

#[test]
fn a_static_leader_returns_without_a_rebalance_and_fences_its_former_self() {
    for version in [5, 9] {
        let mut rig = Rig::new(&[("group.max.size", "2")]);
        let [former, other] = rig.form([as_instance("a"), as_instance("b")]);
        let back = rig.join_at_once(&as_instance("a"), version);
        assert_eq!(back.generation_id, former.generation_id);
        assert_eq!((back.leader == back.member_id, back.skip_assignment), (version == 9, version == 9));
        rig.restart();
        assert_eq!(rig.sync(&back, Bytes::new()).unwrap().assignment, "share");
        assert_eq!(rig.beat(&former, Some("a")), Err(FencedInstanceId));
        assert_eq!(rig.beat(&other, Some("b")), Ok(()));
        assert_eq!(rig.join_at_once(&as_instance("c"), version).error_code, GroupMaxSizeReached.code());
    }
}

#[test]
fn unclaimed_member_ids_are_bounded_and_leave_nothing_behind() {
    let mut rig = Rig::new(&[]);
    let oldest = rig.join_at_once(&joining(&["range"]), 5);
    assert_eq!(oldest.error_code, MemberIdRequired.code());
    for _ in 0..5000 {
        rig.join_at_once(&joining(&["range"]), 5);
    }
    let late = rig.join_at_once(&joining(&["range"]).with_member_id(oldest.member_id), 5);
    assert_eq!(late.error_code, UnknownMemberId.code());
    rig.wait(3600);
    assert_eq!((rig.state(), rig.log.len(), rig.coordinator.next_deadline()), (None, 0, None));
}

#[test]
fn bad_joins_are_refused_and_make_no_group() {
    let mut rig = Rig::new(&[]);
    let long = StrBytes::from("x".repeat(40_000));
    for (request, error) in [
        (joining(&["range"]).with_group_id(GroupId::default()), InvalidGroupId),
        (joining(&["range"]).with_group_id(GroupId(long.clone())), InvalidGroupId),
        (joining(&["range"]).with_session_timeout_ms(5), InvalidSessionTimeout),
        (joining(&["range"]).with_member_id("nobody".into()), UnknownMemberId),
        (joining(&["range"]).with_group_instance_id(Some(long)), InvalidRequest),
        (joining(&[]), InconsistentGroupProtocol),
    ] {
        assert_eq!(rig.join_at_once(&request, 9).error_code, error.code());
    }
    assert_eq!(rig.state(), None);
}

#[test]
fn an_assignment_too_large_to_store_is_not_handed_out() {
    let mut rig = Rig::new(&[]);
    let ticket = rig.send_join(&joining(&["range"]), 3);
    rig.wait(3);
    let leader = rig.joined(ticket).unwrap();
    assert_eq!(rig.sync(&leader, vec![0; MAX_BATCH_BYTES].into()).unwrap().error_code, UnknownServerError.code());
    assert_eq!((rig.state().unwrap().as_str(), rig.log.len()), ("classic PreparingRebalance", 0));
}

#[test]
fn a_static_member_that_restarts_before_it_has_its_share_causes_no_rebalance() {
    let mut rig = Rig::new(&[]);
    let tickets = ["a", "b"].map(|name| rig.send_join(&as_instance(name), 5));
    rig.wait(6);
    let leader = rig.joined(tickets[0]).unwrap();
    rig.sync(&leader, "share".into()).unwrap();
    let back = rig.join_at_once(&as_instance("b"), 5);
    assert_eq!(rig.sync(&back, Bytes::new()).unwrap().assignment, "share");
    for _ in 0..8 {
        rig.wait(5);
        assert_eq!((rig.beat(&leader, Some("a")), rig.beat(&back, Some("b"))), (Ok(()), Ok(())));
    }
}
