//! What the main thread waits for: news from the control plane, and the order to stop.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use crate::admin::{Admin, Phase};
use crate::cluster::{Fatal, Stage, Status};

const FIRST_REMINDER: Duration = Duration::from_secs(1);
const REMINDER_INTERVAL: Duration = Duration::from_secs(4);

enum Event {
    Control(Result<Status, Fatal>),
    /// With its cause.
    Stop(&'static str),
}

/// Stops the server from another thread.
pub struct Stopper(Sender<Event>);

impl Stopper {
    pub fn stop(&self, cause: &'static str) {
        let _ = self.0.send(Event::Stop(cause));
    }
}

pub struct Events {
    sender: Sender<Event>,
    receiver: Receiver<Event>,
    status: Status,
}

impl Default for Events {
    fn default() -> Self {
        let (sender, receiver) = mpsc::channel();
        Self { sender, receiver, status: Status { stage: Stage::Joining, awaited: None } }
    }
}

impl Events {
    pub fn stopper(&self) -> Stopper {
        Stopper(self.sender.clone())
    }

    pub(super) fn reporter(&self) -> impl Fn(Result<Status, Fatal>) + Send + 'static + use<> {
        let sender = self.sender.clone();
        move |news| drop(sender.send(Event::Control(news)))
    }

    /// Waits until `is_reached`, saying meanwhile what for. False if the order to stop comes first.
    pub(super) fn wait(&mut self, admin: &Admin, is_reached: impl Fn(Stage) -> bool) -> Result<bool, Fatal> {
        let mut reminder = Instant::now() + FIRST_REMINDER;
        while !is_reached(self.status.stage) {
            self.status.awaited.iter().for_each(|what| admin.enter(Phase::Waiting(what.clone())));
            match self.next(self.status.awaited.as_ref().map(|_| reminder)) {
                Some(Event::Control(status)) => self.status = status?,
                Some(Event::Stop(cause)) => {
                    tracing::info!("stopping on {cause}");
                    return Ok(false);
                }
                None => {
                    self.status.awaited.iter().for_each(|what| tracing::info!("waiting for {what}"));
                    reminder = Instant::now() + REMINDER_INTERVAL;
                }
            }
        }
        Ok(true)
    }

    /// False if `patience` has run out, or the member has ended.
    pub(super) fn wait_for_hand_over(&mut self, patience: Duration) -> bool {
        let deadline = Instant::now() + patience;
        while self.status.stage != Stage::Stopped {
            match self.next(Some(deadline)) {
                Some(Event::Control(Ok(status))) => self.status = status,
                Some(Event::Stop(_)) => {}
                Some(Event::Control(Err(fatal))) => {
                    tracing::error!("{fatal}");
                    return false;
                }
                None => return false,
            }
        }
        true
    }

    fn next(&self, deadline: Option<Instant>) -> Option<Event> {
        let event = match deadline {
            Some(deadline) => self.receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())),
            None => self.receiver.recv().map_err(RecvTimeoutError::from),
        };
        event.ok()
    }
}
