//! Splitting a request's partitions by owner, so that it costs one message for each shard.

use std::rc::Rc;

use futures::future::Either;
use kafka_protocol::ResponseError;

use super::handler::Context;
use crate::broker::Shard;
use crate::cluster::{Image, Topic};
use crate::partition::{LogId, Partition, PartitionError};

pub fn partition_of(topic: &Topic, partition: i32) -> Result<LogId, ResponseError> {
    let exists = usize::try_from(partition).is_ok_and(|index| index < topic.partitions.len());
    if exists { Ok(LogId { topic: topic.id, partition }) } else { Err(ResponseError::UnknownTopicOrPartition) }
}

/// Work for several shards, each item with a `Tag` that stays behind and says where its result belongs.
pub struct Scatter<Tag, Item> {
    shares: Vec<(Vec<Tag>, Vec<Item>)>,
    expected: usize,
}

impl<Tag, Item: Send + 'static> Scatter<Tag, Item> {
    /// `expected` is about how many items there will be.
    pub fn new(shard: &Shard, expected: usize) -> Self {
        let shards = shard.node.mailboxes.len();
        Self { shares: (0..shards).map(|_| Default::default()).collect(), expected: expected.div_ceil(shards) }
    }

    pub fn push(&mut self, owner: usize, tag: Tag, item: Item) {
        let (tags, items) = &mut self.shares[owner];
        if tags.is_empty() {
            tags.reserve(self.expected);
            items.reserve(self.expected);
        }
        tags.push(tag);
        items.push(item);
    }

    pub fn shards_involved(&self) -> usize {
        self.shares.iter().filter(|(tags, _)| !tags.is_empty()).count()
    }

    /// Calls `task` on each owner, in the order of the calls to this. The result lists each shard's tags and results.
    pub fn send<T, F, Task>(
        self,
        here: &Rc<Shard>,
        task: Task,
    ) -> impl Future<Output = Vec<(Vec<Tag>, Vec<T>)>> + use<Tag, Item, T, F, Task>
    where
        T: Send + 'static,
        F: Future<Output = Vec<T>> + 'static,
        Task: FnOnce(Rc<Shard>, Vec<Item>) -> F + Clone + Send + 'static,
    {
        let (mut local, mut started) = (None, Vec::new());
        for (owner, (tags, items)) in self.shares.into_iter().enumerate().filter(|(_, (tags, _))| !tags.is_empty()) {
            if owner == here.index {
                local = Some((tags, items));
            } else {
                let task = task.clone();
                started.push((tags, Either::Left(here.node.on_shard(owner, move |shard| task(shard, items)))));
            }
        }
        // Ours starts last, so that the others work meanwhile, and is awaited first, since it runs only then.
        started.extend(local.map(|(tags, items)| (tags, Either::Right(task(here.clone(), items)))));
        async move {
            let mut gathered = Vec::with_capacity(started.len());
            for (tags, results) in started.into_iter().rev() {
                gathered.push((tags, results.await));
            }
            gathered
        }
    }
}

/// Asks each partition one question on its owner, and returns the answers in the order of `questions`.
pub async fn ask_partitions<'a, Question, Answer, F>(
    cx: &Context,
    image: &Image,
    questions: impl Iterator<Item = (&'a str, i32, Question)>,
    ask: impl Fn(Rc<Shard>, Rc<Partition>, Question) -> F + Clone + Send + 'static,
) -> Vec<Result<Answer, ResponseError>>
where
    Question: Send + 'static,
    Answer: Send + 'static,
    F: Future<Output = Result<Answer, PartitionError>> + 'static,
{
    let (mut scatter, mut answers) = (Scatter::new(cx.shard(), 0), Vec::new());
    for (name, partition, question) in questions {
        if let Some(id) = image.topic(name).and_then(|topic| partition_of(topic, partition).ok()) {
            scatter.push(cx.shard().node.owner(name, partition), answers.len(), (id, question));
        }
        answers.push(Err(ResponseError::UnknownTopicOrPartition));
    }
    let ask_all = move |shard: Rc<Shard>, questions: Vec<(LogId, Question)>| async move {
        let mut answers = Vec::with_capacity(questions.len());
        for (id, question) in questions {
            answers.push(async { ask(shard.clone(), shard.partitions.get(id)?, question).await }.await);
        }
        answers
    };
    for (slots, results) in scatter.send(cx.shard(), ask_all).await {
        slots.into_iter().zip(results).for_each(|(slot, result)| answers[slot] = result.map_err(|error| error.code()));
    }
    answers
}
