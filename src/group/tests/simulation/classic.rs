//! A client of the classic protocol, with a round-robin assignor.

use kafka_protocol::error::ParseResponseErrorCode;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};
use kafka_protocol::protocol::StrBytes;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Serialize, Deserialize)]
struct Offer {
    topics: Vec<String>,
    owned: Owned,
    /// Changing it asks for a rebalance.
    complaints: u32,
}

#[derive(Default, Serialize, Deserialize)]
struct Share {
    partitions: Owned,
    /// What the leader took this member to want.
    wanted: Owned,
    /// Some partitions are left out until their owners have let go.
    partial: bool,
}

enum Next {
    Join,
    Sync(Box<JoinGroupResponse>),
    Heartbeat { at: Duration, wanted: Owned },
}

pub struct Member {
    id: StrBytes,
    instance_id: Option<StrBytes>,
    version: i16,
    cooperative: bool,
    generation: i32,
    complaints: u32,
    owned: Owned,
    next: Next,
}

impl Member {
    pub fn start(instance_id: Option<String>, cooperative: bool, random: &mut Rng) -> Box<dyn Client> {
        Box::new(Self {
            id: StrBytes::default(),
            version: random.i16(if instance_id.is_some() { 5 } else { 2 }..=9),
            instance_id: instance_id.map(StrBytes::from),
            cooperative,
            generation: -1,
            complaints: 0,
            owned: Owned::new(),
            next: Next::Join,
        })
    }

    fn join(&mut self, view: &View) -> Request {
        if !self.cooperative {
            self.owned.clear();
        }
        let topics = view.subscribed.iter().map(ToString::to_string).collect();
        let offer = postcard::to_stdvec(&Offer { topics, owned: self.owned.clone(), complaints: self.complaints });
        let protocol = JoinGroupRequestProtocol::default().with_name("any".into()).with_metadata(offer.unwrap().into());
        let request = JoinGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_session_timeout_ms(SESSION.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_protocol_type("simulated".into())
            .with_protocols(vec![protocol]);
        let caller = caller(self.version);
        Box::new(move |groups, ticket| {
            groups.join(&request, &caller, ticket);
            None
        })
    }

    fn sync(&self, joined: &JoinGroupResponse, view: &View) -> Request {
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(if joined.skip_assignment { Vec::new() } else { assign(joined, view.topics) });
        Box::new(move |groups, ticket| {
            groups.sync(&request, ticket);
            None
        })
    }

    fn heartbeat(&self) -> Request {
        let request = HeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone())
            .with_group_instance_id(self.instance_id.clone())
            .with_generation_id(self.generation);
        Box::new(move |groups, _| Some(Answer::Heartbeat(groups.heartbeat(&request))))
    }

    fn recover(&mut self, error: ResponseError) {
        match error {
            ResponseError::RebalanceInProgress => self.next = Next::Join,
            ResponseError::IllegalGeneration => self.give_up(),
            ResponseError::UnknownMemberId | ResponseError::FencedInstanceId => {
                self.id = StrBytes::default();
                self.give_up();
            }
            other => panic!("unexpected {other:?}"),
        }
    }

    fn complain(&mut self) {
        self.complaints += 1;
        self.next = Next::Join;
    }
}

fn assign(joined: &JoinGroupResponse, topics: &FakeTopics) -> Vec<SyncGroupRequestAssignment> {
    let offers: Vec<Offer> = joined.members.iter().map(|it| postcard::from_bytes(&it.metadata).unwrap()).collect();
    let mut shares: Vec<Share> =
        offers.iter().map(|offer| Share { wanted: partitions_of(topics, &offer.topics), ..Share::default() }).collect();
    for (turn, partition) in partitions_of(topics, &TOPICS).into_iter().enumerate() {
        let mut in_turn = (0..offers.len()).map(|step| (turn + step) % offers.len());
        let Some(taker) = in_turn.find(|member| shares[*member].wanted.contains(&partition)) else { continue };
        if offers.iter().enumerate().any(|(other, offer)| other != taker && offer.owned.contains(&partition)) {
            shares[taker].partial = true;
        } else {
            shares[taker].partitions.insert(partition);
        }
    }
    let assignments = joined.members.iter().zip(shares).map(|(member, share)| {
        let assignment = SyncGroupRequestAssignment::default().with_member_id(member.member_id.clone());
        assignment.with_assignment(postcard::to_stdvec(&share).unwrap().into())
    });
    assignments.collect()
}

impl Client for Member {
    fn poll(&mut self, view: &mut View) -> Option<Request> {
        match &mut self.next {
            Next::Join => Some(self.join(view)),
            Next::Sync(joined) => {
                let joined = joined.clone();
                self.next = Next::Join;
                Some(self.sync(&joined, view))
            }
            Next::Heartbeat { at, .. } if view.now < *at => None,
            Next::Heartbeat { wanted, .. } if *wanted != partitions_of(view.topics, view.subscribed) => {
                self.complain();
                None
            }
            Next::Heartbeat { at, .. } => {
                *at = view.now + HEARTBEAT;
                Some(self.heartbeat())
            }
        }
    }

    fn receive(&mut self, answer: Answer, view: &mut View) -> bool {
        match answer {
            Answer::Deferred(Reply::Join(joined)) => match joined.error_code.err() {
                Some(ResponseError::MemberIdRequired) => self.id = joined.member_id,
                Some(error) => self.recover(error),
                None => {
                    (self.id, self.generation) = (joined.member_id.clone(), joined.generation_id);
                    self.next = Next::Sync(Box::new(joined));
                }
            },
            Answer::Deferred(Reply::Sync(synced)) => match synced.error_code.err() {
                Some(error) => self.recover(error),
                None => {
                    // A leader that thought it need not assign leaves the shares empty.
                    let share =
                        postcard::from_bytes(&synced.assignment).unwrap_or(Share { partial: true, ..Share::default() });
                    self.owned = share.partitions;
                    self.next = Next::Heartbeat { at: view.now + HEARTBEAT, wanted: share.wanted };
                    if share.partial {
                        self.complain();
                    }
                    return true;
                }
            },
            Answer::Heartbeat(Ok(())) => return true,
            Answer::Heartbeat(Err(error)) => self.recover(error),
            Answer::Lost | Answer::Consumer(_) => {}
        }
        false
    }

    fn owned(&self) -> &Owned {
        &self.owned
    }

    fn give_up(&mut self) {
        self.owned.clear();
        self.next = Next::Join;
    }

    fn farewell(&self) -> Option<Request> {
        let leaving = [MemberIdentity::default().with_member_id(self.id.clone())];
        let request: Request = Box::new(move |groups, _| groups.leave(GROUP, &leaving).ok().and(None));
        self.instance_id.is_none().then_some(request)
    }
}
