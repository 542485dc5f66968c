//! The way from a connection to a group's coordinator.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::GroupId;

use crate::api::handler::Context;
use crate::api::scatter::Scatter;
use crate::broker::Shard;
use crate::cluster::OFFSETS_TOPIC;
use crate::coordinator::{Name, partition_for};
use crate::group::{Caller, Groups, Host};

pub fn caller(cx: &Context) -> Caller {
    // The slash is how Java prints an address, and tools expect it.
    let host = Name::new(&format!("/{}", cx.client.peer.ip().to_canonical()));
    Caller { client_id: Name::new(&cx.client_id), host, version: cx.version }
}

/// The partition of `__consumer_offsets` that holds a group. Until that topic exists, no shard has this partition.
pub fn home(cx: &Context, group_id: &str) -> i32 {
    let partitions =
        cx.shard().with_image(|image| image.topic(OFFSETS_TOPIC).map_or(0, |topic| topic.partitions.len()));
    partition_for(group_id, partitions as i32)
}

pub async fn on_host<T, F>(
    cx: &Context,
    home: i32,
    task: impl FnOnce(Rc<Host>) -> F + Send + 'static,
) -> Result<T, ResponseError>
where
    T: Send + 'static,
    F: Future<Output = Result<T, ResponseError>> + 'static,
{
    cx.on_owner(OFFSETS_TOPIC, home, move |shard| async move { task(shard.groups.host(home)?).await }).await
}

pub async fn ask<T, E>(
    cx: &Context,
    home: i32,
    input: impl FnOnce(&mut Groups) -> Result<T, E> + Send + 'static,
) -> Result<T, E>
where
    T: Send + 'static,
    E: From<ResponseError> + Send + 'static,
{
    on_host(cx, home, |host| async move { host.ask(input).await }).await?
}

/// Asks about many groups, with one message for each shard, and keeps their order. A group that is named twice is
/// answered once, so that a small request cannot ask for a huge response.
pub async fn ask_each<Question, T, E>(
    cx: &Context,
    questions: Vec<Question>,
    id_of: fn(&Question) -> &GroupId,
    input: impl Fn(&mut Groups, &Question) -> Result<T, E> + Copy + Send + 'static,
) -> Vec<(Question, Result<T, E>)>
where
    Question: Send + 'static,
    T: Send + 'static,
    E: From<ResponseError> + Send + 'static,
{
    let (mut seen, mut by_home) = (HashSet::new(), BTreeMap::<i32, Vec<_>>::new());
    for (place, question) in questions.into_iter().filter(|question| seen.insert(id_of(question).clone())).enumerate() {
        by_home.entry(home(cx, id_of(&question))).or_default().push((place, question));
    }
    let mut scatter = Scatter::new(cx.shard(), by_home.len());
    for (home, questions) in by_home {
        scatter.push(cx.shard().node.owner(OFFSETS_TOPIC, home), (), (home, questions));
    }
    let ask_host = move |shard: Rc<Shard>, home, questions: Vec<(usize, Question)>| async move {
        let ask_all = |groups: &mut Groups| questions.iter().map(|(_, question)| input(groups, question)).collect();
        let answers = async { shard.groups.host(home)?.ask(ask_all).await }.await;
        let answers: Vec<_> = answers.unwrap_or_else(|error| questions.iter().map(|_| Err(error.into())).collect());
        questions.into_iter().zip(answers).collect::<Vec<_>>()
    };
    let gathered = scatter.send(cx.shard(), move |shard, homes| {
        futures::future::join_all(homes.into_iter().map(|(home, questions)| ask_host(shard.clone(), home, questions)))
    });
    let mut answers: Vec<_> = gathered.await.into_iter().flat_map(|(_, answers)| answers).flatten().collect();
    answers.sort_unstable_by_key(|((place, _), _)| *place);
    answers.into_iter().map(|((_, question), answer)| (question, answer)).collect()
}
