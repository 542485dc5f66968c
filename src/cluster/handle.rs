//! How the shards ask the active controller for a change, wherever it runs.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, TrySendError};

use kafka_protocol::ResponseError;

use super::driver::{Answer, Command};
use super::error::Refusal;
use super::image::{Image, Topic};
use super::operations::{
    ConfigChange, ConfigResource, Elected, Election, NewPartitions, NewTopic, QuotaChange, Reassignment, TopicRef,
    UserChange,
};
use super::request::{Change, QuorumStatus, Reply, Request};
use crate::config::BrokerConfig;
use crate::partition::{Incarnation, IsrChange};
use crate::runtime::reply_channel;
use crate::security::acl::{Acl, Filter};

/// No method blocks. The async ones return once this node's shards have applied what was changed, and those that take
/// a batch return one result for each item, in order.
#[derive(Clone)]
pub struct ControllerHandle {
    pub(super) commands: SyncSender<Command>,
    pub(super) config: Arc<BrokerConfig>,
    pub(super) incarnation: Incarnation,
}

fn request(change: Change, validate_only: bool) -> Request {
    if validate_only { Request::Validate(change) } else { Request::Change(change) }
}

impl ControllerHandle {
    pub fn incarnation(&self) -> Incarnation {
        self.incarnation
    }

    /// They may be lost.
    pub fn change_isrs(&self, changes: Vec<IsrChange>) {
        let _ = self.commands.try_send(Command::ChangeIsrs(changes));
    }

    pub async fn create_topics(&self, topics: Vec<NewTopic>, validate_only: bool) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.topics(topics.len(), request(Change::CreateTopics(topics), validate_only)).await
    }

    /// Returns each topic as it was.
    pub async fn delete_topics(&self, topics: Vec<TopicRef>) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.topics(topics.len(), Request::Change(Change::DeleteTopics(topics))).await
    }

    pub async fn create_partitions(&self, topics: Vec<NewPartitions>, validate_only: bool) -> Vec<Result<(), Refusal>> {
        self.results(topics.len(), request(Change::CreatePartitions(topics), validate_only)).await
    }

    pub async fn alter_configs(
        &self,
        changes: Vec<(ConfigResource, ConfigChange)>,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        self.results(changes.len(), request(Change::AlterConfigs(changes), validate_only)).await
    }

    pub async fn create_acls(&self, acls: Vec<Acl>) -> Vec<Result<(), Refusal>> {
        self.results(acls.len(), Request::Change(Change::CreateAcls(acls))).await
    }

    pub async fn delete_acls(&self, filters: Vec<Filter>) -> Vec<Result<Vec<Acl>, Refusal>> {
        let unpack = |reply, _: &Image| if let Reply::Acls(deleted) = reply { Some(deleted) } else { None };
        self.batch(filters.len(), Request::Change(Change::DeleteAcls(filters)), unpack).await
    }

    pub async fn alter_users(&self, changes: Vec<UserChange>) -> Vec<Result<(), Refusal>> {
        self.results(changes.len(), Request::Change(Change::AlterUsers(changes))).await
    }

    pub async fn alter_quotas(&self, changes: Vec<QuotaChange>, validate_only: bool) -> Vec<Result<(), Refusal>> {
        self.results(changes.len(), request(Change::AlterQuotas(changes), validate_only)).await
    }

    pub async fn reassign(&self, moves: Vec<Reassignment>) -> Vec<Result<(), Refusal>> {
        self.results(moves.len(), Request::Change(Change::Reassign(moves))).await
    }

    pub async fn unregister_broker(&self, id: i32) -> Result<(), Refusal> {
        self.results(1, Request::Change(Change::UnregisterBroker(id))).await.remove(0)
    }

    /// Without `partitions`, for all.
    pub async fn elect_leaders(
        &self,
        election: Election,
        partitions: Option<Vec<(String, i32)>>,
    ) -> Result<Vec<Elected>, Refusal> {
        match self.ask(Request::Change(Change::ElectLeaders(election, partitions))).await? {
            (Reply::Elected(elected), _) => Ok(elected),
            _ => Err(unfitting_reply()),
        }
    }

    /// An id that this cluster has never handed out.
    pub async fn allocate_producer_id(&self) -> Result<i64, Refusal> {
        match self.ask(Request::Change(Change::AllocateProducerIds)).await? {
            (Reply::ProducerIds(ids), _) => Ok(ids.start),
            _ => Err(unfitting_reply()),
        }
    }

    pub async fn describe_quorum(&self) -> Result<QuorumStatus, Refusal> {
        match self.ask(Request::DescribeQuorum).await? {
            (Reply::Quorum(status), _) => Ok(status),
            _ => Err(unfitting_reply()),
        }
    }

    async fn topics(&self, count: usize, request: Request) -> Vec<Result<Arc<Topic>, Refusal>> {
        let unpack = |reply, image: &Image| match reply {
            Reply::Topics(topics) => {
                Some(topics.into_iter().map(|topic| Ok(topic?.resolve(image, &self.config))).collect())
            }
            _ => None,
        };
        self.batch(count, request, unpack).await
    }

    async fn results(&self, count: usize, request: Request) -> Vec<Result<(), Refusal>> {
        self.batch(count, request, |reply, _| if let Reply::Results(results) = reply { Some(results) } else { None })
            .await
    }

    async fn batch<R>(
        &self,
        count: usize,
        request: Request,
        unpack: impl FnOnce(Reply, &Image) -> Option<Vec<Result<R, Refusal>>>,
    ) -> Vec<Result<R, Refusal>> {
        if count == 0 {
            return Vec::new();
        }
        let results = self.ask(request).await.and_then(|(reply, image)| {
            unpack(reply, &image).filter(|results| results.len() == count).ok_or_else(unfitting_reply)
        });
        results.unwrap_or_else(|refusal| (0..count).map(|_| Err(refusal.clone())).collect())
    }

    async fn ask(&self, request: Request) -> Result<(Reply, Arc<Image>), Refusal> {
        let (replier, answer) = reply_channel();
        if let Err(TrySendError::Full(_)) = self.commands.try_send(Command::Call(request, Answer::new(replier))) {
            return Err(Refusal::new(ResponseError::RequestTimedOut, "Too many requests wait for the controller."));
        }
        answer.await
    }
}

fn unfitting_reply() -> Refusal {
    Refusal::new(ResponseError::UnknownServerError, "The controller's reply does not fit the request.")
}
