//! A client of the consumer protocol, which takes its time to give up partitions.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, GroupId, TopicName};
use kafka_protocol::protocol::StrBytes;

use super::*;

pub struct Member {
    id: StrBytes,
    instance_id: Option<StrBytes>,
    assignor: Option<&'static str>,
    by_pattern: bool,
    epoch: i32,
    owned: Owned,
    /// An assignment that it will have carried out by then.
    adopting: Option<(Duration, Owned)>,
    /// What the coordinator is known to have been told.
    told: Option<(Vec<&'static str>, Owned)>,
    next_heartbeat: Duration,
}

impl Member {
    pub fn start(instance_id: Option<String>, random: &mut Rng) -> Box<dyn Client> {
        Box::new(Self {
            id: format!("member-{}", random.u64(..)).into(),
            instance_id: instance_id.map(StrBytes::from),
            assignor: [None, Some("range"), Some("uniform")][random.usize(..3)],
            by_pattern: random.bool(),
            epoch: 0,
            owned: Owned::new(),
            adopting: None,
            told: None,
            next_heartbeat: Duration::ZERO,
        })
    }

    fn bare(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(GroupId(GROUP.into()))
            .with_member_id(self.id.clone())
            .with_instance_id(self.instance_id.clone())
            .with_member_epoch(epoch)
    }

    fn adopt_if_due(&mut self, now: Duration) {
        if let Some((_, assignment)) = self.adopting.take_if(|(due, _)| *due <= now) {
            self.owned = assignment;
        }
    }
}

fn send(request: ConsumerGroupHeartbeatRequest) -> Request {
    Box::new(move |groups, _| {
        Some(Answer::Consumer(groups.consumer_heartbeat(&request, &caller(1)).map_err(|it| it.error)))
    })
}

impl Client for Member {
    fn poll(&mut self, view: &mut View) -> Option<Request> {
        self.adopt_if_due(view.now);
        if view.now < self.next_heartbeat {
            return None;
        }
        self.next_heartbeat = view.now + HEARTBEAT;
        let mut request = self.bare(self.epoch);
        let told = self.told.replace((view.subscribed.to_vec(), self.owned.clone()));
        if told.is_none() {
            request.rebalance_timeout_ms = REBALANCE.as_millis() as i32;
            request.server_assignor = self.assignor.map(StrBytes::from);
        }
        if told.as_ref().is_none_or(|(subscribed, _)| subscribed != view.subscribed) {
            let names = view.subscribed.iter().map(|name| TopicName((*name).into()));
            match self.by_pattern {
                true => request.subscribed_topic_regex = Some(view.subscribed.join("|").into()),
                false => request.subscribed_topic_names = Some(names.collect()),
            }
        }
        if told.is_none_or(|(_, owned)| owned != self.owned) {
            let one = |(id, number): &(Uuid, i32)| {
                TopicPartitions::default().with_topic_id(*id).with_partitions(vec![*number])
            };
            request.topic_partitions = Some(self.owned.iter().map(one).collect());
        }
        Some(send(request))
    }

    fn receive(&mut self, answer: Answer, view: &mut View) -> bool {
        use ResponseError::*;
        self.adopt_if_due(view.now);
        match answer {
            Answer::Consumer(Ok(response)) => {
                self.epoch = response.member_epoch;
                if let Some(assignment) = response.assignment {
                    let topics = assignment.topic_partitions.iter();
                    let given: Owned = topics.flat_map(|it| it.partitions.iter().map(|n| (it.topic_id, *n))).collect();
                    self.owned.extend(&given);
                    let due = self.adopting.take().map_or(view.now + TICK * view.random.u32(..20), |(due, _)| due);
                    self.adopting = Some((due, given));
                }
                return true;
            }
            Answer::Consumer(Err(
                FencedMemberEpoch | UnknownMemberId | GroupIdNotFound | UnreleasedInstanceId | FencedInstanceId,
            )) => self.give_up(),
            Answer::Lost => self.told = None,
            other => panic!("unexpected {other:?}"),
        }
        false
    }

    fn owned(&self) -> &Owned {
        &self.owned
    }

    fn give_up(&mut self) {
        (self.epoch, self.owned, self.adopting, self.told) = Default::default();
    }

    fn farewell(&self) -> Option<Request> {
        Some(send(self.bare(if self.instance_id.is_some() { -2 } else { -1 })))
    }
}
