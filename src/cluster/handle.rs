//! How other threads ask the controller for a change.

use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender, TrySendError};

use kafka_protocol::ResponseError;

use super::controller::{Command, Controller, Listener, Mode};
use super::error::Refusal;
use super::image::Topic;
use super::operations::{ConfigChange, ConfigResource, Draft, NewPartitions, NewTopic, TopicRef};
use super::quorum::Urgency;
use crate::runtime::{Replier, reply_channel};

/// The async methods never block. Those that take a batch return one result for each item, in order, once the
/// changes are committed and the listener has returned.
#[derive(Clone)]
pub struct ControllerHandle {
    commands: SyncSender<Command>,
}

fn mode(validate_only: bool, urgency: Urgency) -> Mode {
    if validate_only { Mode::ValidateOnly } else { Mode::Commit(urgency) }
}

impl ControllerHandle {
    pub(super) fn new(commands: SyncSender<Command>) -> Self {
        Self { commands }
    }

    /// Has the controller's thread call `listener` with the image after each operation asked for from now on.
    pub fn on_change(&self, listener: Listener) {
        let _ = self.commands.send(Command::Run(Box::new(|controller| controller.set_listener(listener))));
    }

    /// Blocks until the operations asked for so far are done and the log is closed. Later ones are refused.
    pub fn shutdown(&self) {
        let (stopped, wait) = mpsc::channel();
        let _ = self.commands.send(Command::Stop(stopped));
        let _ = wait.recv();
    }

    pub async fn create_topics(&self, topics: Vec<NewTopic>, validate_only: bool) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.batch(topics, mode(validate_only, Urgency::Ordinary), |draft, topics| draft.create_topics(topics)).await
    }

    /// Returns each topic as it was.
    pub async fn delete_topics(&self, topics: Vec<TopicRef>) -> Vec<Result<Arc<Topic>, Refusal>> {
        self.batch(topics, Mode::Commit(Urgency::Essential), |draft, topics| draft.delete_topics(topics)).await
    }

    pub async fn create_partitions(&self, topics: Vec<NewPartitions>, validate_only: bool) -> Vec<Result<(), Refusal>> {
        let mode = mode(validate_only, Urgency::Ordinary);
        self.batch(topics, mode, |draft, topics| draft.create_partitions(topics)).await
    }

    pub async fn alter_configs(
        &self,
        changes: Vec<(ConfigResource, ConfigChange)>,
        validate_only: bool,
    ) -> Vec<Result<(), Refusal>> {
        // Shortening retention is a way out of a full disk.
        self.batch(changes, mode(validate_only, Urgency::Essential), |draft, changes| draft.alter_configs(changes))
            .await
    }

    pub fn incarnation(&self) -> crate::partition::Incarnation {
        crate::partition::Incarnation(*super::controller::INCARNATION)
    }

    pub fn change_isrs(&self, _changes: Vec<crate::partition::IsrChange>) {}

    /// An id that this cluster has never handed out.
    pub async fn allocate_producer_id(&self) -> Result<i64, Refusal> {
        self.ask(Controller::next_producer_id).await
    }

    async fn batch<T: Send + 'static, R: Send + 'static>(
        &self,
        items: Vec<T>,
        mode: Mode,
        operation: impl FnOnce(&mut Draft, Vec<T>) -> Vec<Result<R, Refusal>> + Send + 'static,
    ) -> Vec<Result<R, Refusal>> {
        let count = items.len();
        if count == 0 {
            return Vec::new();
        }
        let results = self.ask(move |controller| controller.run(mode, |draft| operation(draft, items))).await;
        results.unwrap_or_else(|refusal| (0..count).map(|_| Err(refusal.clone())).collect())
    }

    async fn ask<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Controller) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<R, Refusal> {
        let (reply, answer) = reply_channel();
        let mut reply = Answer(Some(reply));
        let command = Command::Run(Box::new(move |controller| reply.give(job(controller))));
        if let Err(TrySendError::Full(_)) = self.commands.try_send(command) {
            return Err(Refusal::new(ResponseError::RequestTimedOut, "Too many requests wait for the controller."));
        }
        answer.await
    }
}

/// Refuses the operation if it is dropped before it has run.
struct Answer<R: Send + 'static>(Option<Replier<Result<R, Refusal>>>);

impl<R: Send + 'static> Answer<R> {
    fn give(&mut self, result: Result<R, Refusal>) {
        if let Some(replier) = self.0.take() {
            replier.send(result);
        }
    }
}

impl<R: Send + 'static> Drop for Answer<R> {
    fn drop(&mut self) {
        self.give(Err(Refusal::new(ResponseError::NotController, "The broker is shutting down.")));
    }
}
