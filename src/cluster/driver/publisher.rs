//! The thread that hands images to the shards, and then the answers that rest on them. A busy shard makes it skip
//! images, and so holds up neither Raft nor heartbeats.

use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use kafka_protocol::ResponseError;

use super::Status;
use crate::cluster::error::{Fatal, Refusal};
use crate::cluster::image::Image;
use crate::cluster::member::Stage;
use crate::cluster::request::{Outcome, Reply};
use crate::runtime::Replier;

type Listener = Box<dyn Fn(Arc<Image>) + Send>;
type Answered = Result<(Reply, Arc<Image>), Refusal>;

/// Refuses the call if it is dropped unanswered.
pub struct Answer(Option<Replier<Answered>>);

impl Answer {
    pub fn new(replier: Replier<Answered>) -> Self {
        Self(Some(replier))
    }

    fn give(&mut self, answered: Answered) {
        if let Some(replier) = self.0.take() {
            replier.send(answered);
        }
    }
}

impl Drop for Answer {
    fn drop(&mut self) {
        self.give(Err(Refusal::new(ResponseError::NotController, "The broker is shutting down.")));
    }
}

#[derive(Default)]
struct Board {
    image: Arc<Image>,
    status: Option<Status>,
    has_caught_up: bool,
    news: Option<News>,
}

#[derive(Default)]
struct News {
    answers: Vec<(Answer, Outcome)>,
    status: Option<Status>,
    fatal: Option<Fatal>,
    /// With the image that it has.
    listener: Option<(Arc<Image>, Listener)>,
}

#[derive(Clone, Default)]
pub struct Publisher(Arc<(Mutex<Board>, Condvar)>);

impl Publisher {
    pub fn start(report: impl Fn(Result<Status, Fatal>) + Send + 'static) -> io::Result<Self> {
        let publisher = Self::default();
        let own = publisher.clone();
        std::thread::Builder::new().name("images".into()).spawn(move || own.run(report))?;
        Ok(publisher)
    }

    pub fn image(&self) -> Arc<Image> {
        self.board().image.clone()
    }

    /// `None` until this node has once caught up with the quorum.
    pub fn current_image(&self) -> Option<Arc<Image>> {
        let board = self.board();
        board.has_caught_up.then(|| board.image.clone())
    }

    pub fn publish(&self, image: &Arc<Image>, answers: Vec<(Answer, Outcome)>, status: Status) {
        let mut board = self.board();
        board.has_caught_up |= (Stage::Current..=Stage::Registered).contains(&status.stage);
        let status = Some(status).filter(|status| board.status.as_ref() != Some(status));
        if Arc::ptr_eq(image, &board.image) && answers.is_empty() && status.is_none() {
            return;
        }
        board.image = image.clone();
        board.status = status.clone().or(board.status.take());
        self.announce(board, |news| {
            news.answers.extend(answers);
            news.status = status.or(news.status.take());
        });
    }

    pub fn listen(&self, known: Arc<Image>, listener: Listener) {
        self.announce(self.board(), |news| news.listener = Some((known, listener)));
    }

    pub fn fail(&self, fatal: Fatal) {
        self.announce(self.board(), |news| news.fatal = Some(fatal));
    }

    fn announce(&self, mut board: MutexGuard<Board>, add: impl FnOnce(&mut News)) {
        add(board.news.get_or_insert_default());
        self.0.1.notify_one();
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn run(&self, report: impl Fn(Result<Status, Fatal>)) {
        let mut listener = None;
        loop {
            let board = self.0.1.wait_while(self.board(), |board| board.news.is_none());
            let mut board = board.unwrap_or_else(PoisonError::into_inner);
            let (image, news) = (board.image.clone(), board.news.take().unwrap_or_default());
            drop(board);
            listener = news.listener.or(listener);
            if let Some((known, apply)) = listener.as_mut().filter(|(known, _)| !Arc::ptr_eq(known, &image)) {
                *known = image.clone();
                apply(image.clone());
            }
            for (mut answer, outcome) in news.answers {
                answer.give(outcome.map(|reply| (reply, image.clone())));
            }
            // The failure comes first, so that nobody acts on a status that it has outdated.
            news.fatal.map(Err).into_iter().chain(news.status.map(Ok)).for_each(&report);
        }
    }
}
