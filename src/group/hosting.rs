//! How a host runs the groups of its partition.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::channel::oneshot;
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::coordinator::{Coordinator, Groups, Loader};
use super::env::{Output, Reply, Ticket, TopicInfo, Topics, Viewer};
use crate::cluster::{Image, OFFSETS_TOPIC};
use crate::config::{BrokerConfig, Overrides};
use crate::coordinator::{Basis, Host, Hosted, Now, Service, Surroundings};
use crate::security::acl::{Operation, Resource};

pub type GroupService = Service<Groups>;

/// The requests that wait for a reply.
#[derive(Default)]
pub struct Parked {
    tickets: u64,
    waiting: BTreeMap<Ticket, oneshot::Sender<(Reply, Basis)>>,
}

impl Host<Groups> {
    /// As `ask`, for an input that is answered by a reply to its ticket.
    pub async fn park(&self, input: impl FnOnce(&mut Groups, Ticket)) -> Result<Reply, ResponseError> {
        let (sender, receiver) = oneshot::channel();
        self.step_with(|groups, _, parked| {
            parked.tickets += 1;
            parked.waiting.insert(Ticket(parked.tickets), sender);
            input(groups, Ticket(parked.tickets));
        })?;
        let (reply, basis) = receiver.await.map_err(|oneshot::Canceled| ResponseError::NotCoordinator)?;
        self.committed(basis).await.map(|()| reply)
    }
}

impl Hosted for Groups {
    const TOPIC: &str = OFFSETS_TOPIC;
    type Coordinator = Coordinator;
    type Loader = Loader;
    type Effect = (Ticket, Reply);
    type Outlet = Parked;

    fn commit_timeout(config: &BrokerConfig) -> Duration {
        config.groups.offsets_commit_timeout
    }

    fn start(loader: Loader, around: Surroundings<'_>, now: Now) -> (Coordinator, Output) {
        // Member ids come from this, and must differ from those of every earlier run.
        let random = fastrand::Rng::with_seed(Uuid::new_v4().as_u64_pair().0);
        let mut config = around.config.groups.clone();
        config.max_state_bytes = around.share(Self::TOPIC, config.max_state_bytes);
        loader.finish(config, around.max_batch_bytes, around.image, random, now)
    }

    fn step<T>(coordinator: &mut Coordinator, now: Now, input: impl FnOnce(&mut Self) -> T) -> (T, Output) {
        coordinator.step(now, input)
    }

    fn next_deadline(coordinator: &Coordinator) -> Option<Duration> {
        coordinator.next_deadline()
    }

    fn on_deadline(&mut self) {
        self.run_timers();
    }

    fn adapt(&mut self, around: Surroundings<'_>) {
        self.set_metadata(around.image, around.max_batch_bytes);
    }

    fn emit(parked: &mut Parked, _: i32, (ticket, reply): (Ticket, Reply), basis: Basis) {
        if let Some(sender) = parked.waiting.remove(&ticket) {
            drop(sender.send((reply, basis)));
        }
    }
}

impl Topics for Image {
    fn find(&self, name: &str) -> Option<TopicInfo> {
        self.topic(name).map(|topic| TopicInfo { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn name_of(&self, id: Uuid) -> Option<&str> {
        self.topic_by_id(id).map(|topic| &*topic.name)
    }

    fn names(&self) -> Box<dyn Iterator<Item = &str> + '_> {
        Box::new(self.topics().map(|topic| &*topic.name))
    }

    fn overrides_of_group(&self, group: &str) -> &Overrides {
        self.group_overrides(group)
    }

    fn is_shown_to(&self, viewer: &Viewer, name: &str) -> bool {
        self.rights(&viewer.config, &viewer.caller, Resource::topic(name)).has(Operation::Describe)
    }
}
