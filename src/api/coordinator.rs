//! Questions for many coordinators at once.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

use super::handler::Context;
use super::scatter::Scatter;
use crate::broker::Shard;
use crate::coordinator::{Hosted, Service, home};
use crate::group::Groups;
use crate::txn::Transactions;

/// Where a shard keeps its coordinators of this kind.
pub trait Hosting: Hosted {
    fn service(shard: &Shard) -> &Service<Self>;
}

impl Hosting for Groups {
    fn service(shard: &Shard) -> &Service<Self> {
        &shard.groups
    }
}

impl Hosting for Transactions {
    fn service(shard: &Shard) -> &Service<Self> {
        &shard.transactions
    }
}

/// Asks about many groups or transactional ids, with one message for each shard, and keeps their order. One that is named twice is
/// answered once, so that a small request cannot ask for a huge response.
pub async fn ask_each<M: Hosting, Question, T, E>(
    cx: &Context,
    questions: Vec<Question>,
    id_of: fn(&Question) -> &StrBytes,
    input: impl Fn(&mut M, &Question) -> Result<T, E> + Copy + Send + 'static,
) -> Vec<(Question, Result<T, E>)>
where
    Question: Send + 'static,
    T: Send + 'static,
    E: From<ResponseError> + Send + 'static,
{
    let (mut seen, mut by_home) = (HashSet::new(), BTreeMap::<i32, Vec<_>>::new());
    for (place, question) in questions.into_iter().filter(|question| seen.insert(id_of(question).clone())).enumerate() {
        let home = cx.shard().with_image(|image| home(image, M::TOPIC, id_of(&question)));
        by_home.entry(home).or_default().push((place, question));
    }
    let mut scatter = Scatter::new(cx.shard(), by_home.len());
    for (home, questions) in by_home {
        scatter.push(cx.shard().node.owner(M::TOPIC, home), (), (home, questions));
    }
    let ask_host = move |shard: Rc<Shard>, home, questions: Vec<(usize, Question)>| async move {
        let ask_all = |machine: &mut M| questions.iter().map(|(_, question)| input(machine, question)).collect();
        let answers = async { M::service(&shard).host(home)?.ask(ask_all).await }.await;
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
