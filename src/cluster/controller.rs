//! The thread that alone changes metadata. It runs one operation at a time and answers when its records are committed.

use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::error::{LogError, Refusal};
use super::handle::ControllerHandle;
use super::image::{Broker, Endpoint, Image};
use super::operations::Draft;
use super::quorum::{Committed, Quorum, Urgency};
use super::records;
use crate::config::BrokerConfig;

const DIRECTORY: &str = "__metadata";
/// A connection waits for its answer, so this is reached only when that many ask at once.
const QUEUE_LENGTH: usize = 4096;
/// Small records can touch every topic, so the log's size alone does not tell what a start costs.
const SLOW_REPLAY: Duration = Duration::from_millis(20);

pub(super) static INCARNATION: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| fastrand::u64(..));

pub type Listener = Box<dyn Fn(Arc<Image>) + Send>;

pub(super) enum Command {
    Run(Box<dyn FnOnce(&mut Controller) + Send>),
    /// The sender is dropped once the files are closed.
    Stop(mpsc::Sender<()>),
}

/// What becomes of an operation's records.
#[derive(Clone, Copy)]
pub(super) enum Mode {
    Commit(Urgency),
    ValidateOnly,
}

pub struct Controller {
    config: Arc<BrokerConfig>,
    quorum: Quorum,
    image: Arc<Image>,
    listener: Option<Listener>,
    /// Committed as taken, and not yet handed out. A restart abandons them.
    producer_ids: Range<i64>,
}

impl Controller {
    /// Opens the metadata log, takes the lead, registers this broker, and returns the image that results.
    pub fn start(config: Arc<BrokerConfig>) -> Result<(ControllerHandle, Arc<Image>), LogError> {
        let directory = config.metadata_log_dir.join(DIRECTORY);
        let (quorum, committed) = Quorum::open(&directory, config.node_id)?;
        let broker = this_broker(&config);
        let mut controller = Self { config, quorum, image: Arc::default(), listener: None, producer_ids: 0..0 };
        let (entries, started) = (committed.len(), Instant::now());
        controller.replay(committed)?;
        let replay_was_slow = entries > 2 && started.elapsed() > SLOW_REPLAY;
        controller.execute(Mode::Commit(Urgency::Essential), |draft| {
            draft.ensure_cluster_id();
            let (present, damaged) = Default::default();
            draft.register_broker(super::Registration { broker, stopped_cleanly: true, present, damaged });
        })?;

        let image = controller.image.clone();
        let (sender, commands) = mpsc::sync_channel(QUEUE_LENGTH);
        let thread = thread::Builder::new().name("controller".into());
        let spawned = thread.spawn(move || controller.serve(commands, replay_was_slow));
        spawned.map_err(LogError::io("start the thread for", &directory))?;
        Ok((ControllerHandle::new(sender), image))
    }

    fn serve(mut self, commands: Receiver<Command>, mut snapshot_due: bool) {
        loop {
            if std::mem::take(&mut snapshot_due) || self.quorum.wants_snapshot() {
                self.snapshot();
            }
            match commands.recv() {
                Ok(Command::Run(job)) => job(&mut self),
                Ok(Command::Stop(_stopped)) => return drop(self),
                Err(mpsc::RecvError) => return,
            }
        }
    }

    fn snapshot(&mut self) {
        if let Err(error) = self.quorum.snapshot(records::encode(&self.image.to_records())) {
            tracing::warn!("the metadata log was not compacted: {error}");
        }
    }

    pub(super) fn set_listener(&mut self, listener: Listener) {
        self.listener = Some(listener);
    }

    /// Like `execute`, for a client.
    pub(super) fn run<R>(&mut self, mode: Mode, operation: impl FnOnce(&mut Draft) -> R) -> Result<R, Refusal> {
        self.execute(mode, operation).map_err(|error| {
            if !matches!(error, LogError::Failed { .. }) {
                tracing::error!("a change of metadata failed: {error}");
            }
            error.into()
        })
    }

    pub(super) fn next_producer_id(&mut self) -> Result<i64, Refusal> {
        loop {
            if let Some(id) = self.producer_ids.next() {
                return Ok(id);
            }
            self.producer_ids = self.run(Mode::Commit(Urgency::Ordinary), |draft| draft.allocate_producer_ids())?;
        }
    }

    fn execute<R>(&mut self, mode: Mode, operation: impl FnOnce(&mut Draft) -> R) -> Result<R, LogError> {
        let mut random = Uuid::new_v4;
        let mut draft = Draft::new(&self.image, &self.config, &mut random);
        let reply = operation(&mut draft);
        let records = draft.into_records();
        if let Mode::Commit(urgency) = mode
            && !records.is_empty()
        {
            self.quorum.propose(records::encode(&records), urgency)?;
            let committed = self.quorum.advance()?;
            assert!(!committed.is_empty(), "a lone voter commits what it has synced");
            self.replay(committed)?;
        }
        Ok(reply)
    }

    fn replay(&mut self, committed: Vec<Committed>) -> Result<(), LogError> {
        let mut image = Image::clone(&self.image);
        for Committed { index, data } in committed {
            let replay = |record| image.replay(record, &self.config);
            if records::decode(&data).and_then(|records| records.into_iter().try_for_each(replay)).is_none() {
                return Err(LogError::Unreadable { path: self.quorum.path().into(), place: format!("entry {index}") });
            }
        }
        self.image = Arc::new(image);
        if let Some(listener) = &self.listener {
            listener(self.image.clone());
        }
        Ok(())
    }
}

fn this_broker(config: &BrokerConfig) -> Broker {
    let endpoints = config.listeners.iter().map(|listener| Endpoint {
        listener: listener.name.clone(),
        host: listener.advertised_host.clone(),
        port: listener.advertised_port,
    });
    Broker {
        id: config.node_id,
        rack: config.rack.clone(),
        endpoints: endpoints.collect(),
        incarnation: crate::partition::Incarnation(*INCARNATION),
        shards: 1,
        directories: Default::default(),
        boot_id: String::new(),
        fenced: false,
    }
}
