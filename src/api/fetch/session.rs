//! Fetch sessions (KIP-227): the client says only what has changed, and hears only of partitions with news.
//!
//! A partition in which the client is up to date is read again only once it reports a change, so a fetch costs what
//! has happened and not what is subscribed.
//!
//! A session belongs to its connection, so it needs no shared cache. A client that reconnects starts another.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use uuid::Uuid;

use super::{Outcome, non_negative};
use crate::api::handler::Context;
use crate::cluster::Image;
use crate::partition::{Alarm, Isolation};
use crate::protocol::MAX_ELEMENTS;
use crate::runtime::Reservation;

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;
/// No topic has a longer name, and a session must not collect names of any length.
const LONGEST_NAME: usize = 249;
const BYTES_PER_PARTITION: usize = 200;
const ALWAYS_MAY_WAIT: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Rc<str>),
    Id(Uuid),
}

impl TopicKey {
    fn new(name: &str, id: Uuid, version: i16) -> Self {
        if version >= 13 { Self::Id(id) } else { Self::Name(name.into()) }
    }
}

pub struct Wanted {
    pub topic: TopicKey,
    pub partition: i32,
    pub offset: i64,
    pub max_bytes: usize,
    pub leader_epoch: i32,
    pub last_fetched_epoch: i32,
    /// The high watermark, last stable offset and log start that the client was last told.
    told: Option<(i64, i64, i64)>,
}

/// What the partitions report to. It holds for as long as the slots, the metadata and the isolation level do.
struct Watch {
    alarm: Arc<Alarm>,
    slots: usize,
    image: Weak<Image>,
    isolation: Isolation,
}

/// Also stands for a single fetch that has no session; its id is then 0.
#[derive(Default)]
pub struct FetchSession {
    id: i32,
    next_epoch: i32,
    by_id: bool,
    wanted: Vec<Wanted>,
    slots: HashMap<(TopicKey, i32), usize>,
    /// The slots that may have news. All others are watched.
    due: BTreeSet<usize>,
    watch: Option<Watch>,
    /// Where the next read begins, so that no partition is always last in line for the bytes.
    first: usize,
    _cache_slot: Option<Reservation>,
    memory: Option<Reservation>,
}

impl FetchSession {
    pub fn resume(cx: &Context, request: &FetchRequest) -> Result<Self, ResponseError> {
        let by_id = cx.version >= 13;
        let mut current = cx.client.fetch_session.borrow_mut();
        let keepable = request.topics.iter().all(|topic| topic.topic.len() <= LONGEST_NAME);
        let mut session = match request.session_epoch {
            NO_SESSION => {
                current.take_if(|session| session.id == request.session_id);
                Self::default()
            }
            NEW_SESSION => {
                *current = None;
                let slots = &cx.shard().fetch_sessions;
                let slot = (keepable && !request.topics.is_empty() && slots.available() > 0).then(|| slots.charge(1));
                Self {
                    id: slot.as_ref().map_or(0, |_| fastrand::i32(1..)),
                    by_id,
                    _cache_slot: slot,
                    ..Self::default()
                }
            }
            epoch => match current.as_ref().filter(|session| session.id == request.session_id && keepable) {
                None => return Err(ResponseError::FetchSessionIdNotFound),
                Some(session) if session.next_epoch != epoch => return Err(ResponseError::InvalidFetchSessionEpoch),
                Some(session) if session.by_id != by_id => return Err(ResponseError::FetchSessionTopicIdError),
                Some(_) => current.take().expect("it was just found"),
            },
        };
        session.next_epoch = session.next_epoch.checked_add(1).unwrap_or(1);
        session.update(request, cx.version);
        if request.session_epoch > 0 {
            session.forget(request, cx.version);
        }
        session.memory = None;
        session.memory = cx.shard().session_memory.try_reserve(session.wanted.len() * BYTES_PER_PARTITION);
        let fits = session.memory.is_some() && session.wanted.len() <= MAX_ELEMENTS;
        if !fits && request.session_epoch > 0 {
            return Err(ResponseError::FetchSessionIdNotFound);
        }
        if !fits || session.wanted.is_empty() {
            session.id = 0;
        }
        Ok(session)
    }

    fn update(&mut self, request: &FetchRequest, version: i16) {
        for asked in &request.topics {
            let topic = TopicKey::new(&asked.topic, asked.topic_id, version);
            for asked in &asked.partitions {
                let slot = *self.slots.entry((topic.clone(), asked.partition)).or_insert(self.wanted.len());
                let wanted = Wanted {
                    topic: topic.clone(),
                    partition: asked.partition,
                    offset: asked.fetch_offset,
                    max_bytes: non_negative(asked.partition_max_bytes),
                    leader_epoch: asked.current_leader_epoch,
                    last_fetched_epoch: asked.last_fetched_epoch,
                    told: self.wanted.get(slot).and_then(|before| before.told),
                };
                if self.watch.is_some() {
                    self.due.insert(slot);
                }
                match self.wanted.get_mut(slot) {
                    Some(before) => *before = wanted,
                    None => self.wanted.push(wanted),
                }
            }
        }
    }

    fn forget(&mut self, request: &FetchRequest, version: i16) {
        let mut forgotten = HashSet::new();
        for asked in &request.forgotten_topics_data {
            let topic = TopicKey::new(&asked.topic, asked.topic_id, version);
            forgotten.extend(asked.partitions.iter().filter_map(|&index| self.slots.remove(&(topic.clone(), index))));
        }
        if !forgotten.is_empty() {
            let kept =
                std::mem::take(&mut self.wanted).into_iter().enumerate().filter(|(slot, _)| !forgotten.contains(slot));
            self.wanted = kept.map(|(_, wanted)| wanted).collect();
            let slot = |(slot, wanted): (usize, &Wanted)| ((wanted.topic.clone(), wanted.partition), slot);
            self.slots = self.wanted.iter().enumerate().map(slot).collect();
            self.first = self.first.min(self.wanted.len());
            self.watch = None;
        }
    }

    pub fn id(&self) -> i32 {
        self.id
    }

    /// A large fetch that found no room in the budget is answered at once, so that its memory goes.
    pub fn may_wait(&self) -> bool {
        !self.wanted.is_empty() && (self.memory.is_some() || self.wanted.len() <= ALWAYS_MAY_WAIT)
    }

    pub fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// Returns the slots to read, in the order in which they are served, and an alarm that is set for `awaited` bytes.
    /// Only a session or a wait needs one.
    pub fn turns(&mut self, cx: &Context, isolation: Isolation, awaited: usize) -> (Vec<usize>, Option<Arc<Alarm>>) {
        let slots = self.wanted.len();
        if self.id == 0 {
            let alarm = (awaited > 0).then(|| Alarm::new(slots)).inspect(|alarm| alarm.set(awaited));
            return ((0..slots).collect(), alarm);
        }
        let image = cx.shard().with_image(std::ptr::from_ref);
        self.watch.take_if(|watch| (watch.slots, watch.image.as_ptr(), watch.isolation) != (slots, image, isolation));
        let Watch { alarm, .. } = self.watch.get_or_insert_with(|| {
            self.due = (0..slots).collect();
            Watch { alarm: Alarm::new(slots), slots, image: Arc::downgrade(&cx.image()), isolation }
        });
        alarm.set(awaited);
        self.due.extend(alarm.take_stirred());
        let mut turns = Vec::with_capacity(self.due.len());
        turns.extend(self.due.range(self.first..).chain(self.due.range(..self.first)));
        (turns, Some(alarm.clone()))
    }

    /// Makes the next fetch read every partition.
    pub fn stop_watching(&mut self) {
        self.watch = None;
    }

    /// The outcomes that the client does not know yet, which for a first fetch is all of them.
    pub fn news(&mut self, outcomes: Vec<(usize, Outcome)>, isolation: Isolation) -> Vec<(TopicKey, i32, Outcome)> {
        let mut news = Vec::new();
        for (slot, outcome) in outcomes {
            let (wanted, fetched) = (&mut self.wanted[slot], outcome.as_ref().ok());
            let state = fetched.map(|fetched| (fetched.high_watermark, fetched.last_stable, fetched.log_start));
            let has_records = fetched.is_some_and(|fetched| !fetched.records.is_empty());
            let quiet = fetched.filter(|fetched| !fetched.redirects() && !has_records);
            if quiet.is_some_and(|fetched| wanted.offset >= fetched.visible_end(isolation)) {
                self.due.remove(&slot);
            }
            if std::mem::replace(&mut wanted.told, state) != state || quiet.is_none() {
                news.push((wanted.topic.clone(), wanted.partition, outcome));
            }
            if has_records {
                self.first = slot + 1;
            }
        }
        news
    }

    pub fn keep(self, cx: &Context) {
        if self.id != 0 {
            cx.client.fetch_session.replace(Some(self));
        }
    }
}
