//! Requests that name many things, some perhaps twice. Each thing gets one answer, so that repeating a name cannot
//! multiply the work or the response.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::Hash;
use std::time::Duration;

use kafka_protocol::ResponseError;

use crate::cluster::Refusal;
use crate::runtime::timeout;

/// The first item with each key, in the order given.
pub fn distinct<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}

/// Nests answers about partitions under their topics.
pub fn by_topic<K: Ord, T>(answers: impl Iterator<Item = (K, T)>) -> impl Iterator<Item = (K, Vec<T>)> {
    let mut topics = BTreeMap::<K, Vec<T>>::new();
    answers.for_each(|(topic, answer)| topics.entry(topic).or_default().push(answer));
    topics.into_iter()
}

/// Waits for the controller as long as the request allows. One that allows no time gets the controller's own limit.
pub async fn within<T>(timeout_ms: i32, answer: impl Future<Output = T>) -> Result<T, Refusal> {
    if timeout_ms <= 0 {
        return Ok(answer.await);
    }
    timeout(Duration::from_millis(timeout_ms as u64), answer).await.ok_or_else(|| {
        let problem = format!("The controller did not answer within {timeout_ms} ms. The change may still be made.");
        Refusal::new(ResponseError::RequestTimedOut, problem)
    })
}

/// Hands the changes that are well-formed and whose keys occur once to `apply`, which gives one result for each.
/// Returns every distinct key with its result, in the order given.
pub async fn change_each<K: Hash + Eq + Clone, T, R>(
    changes: impl IntoIterator<Item = (K, Result<T, Refusal>)>,
    apply: impl AsyncFnOnce(Vec<T>) -> Vec<Result<R, Refusal>>,
) -> Vec<(K, Result<R, Refusal>)> {
    change_each_within(0, changes, apply).await
}

/// For a request that has a timeout.
pub async fn change_each_within<K: Hash + Eq + Clone, T, R>(
    timeout_ms: i32,
    changes: impl IntoIterator<Item = (K, Result<T, Refusal>)>,
    apply: impl AsyncFnOnce(Vec<T>) -> Vec<Result<R, Refusal>>,
) -> Vec<(K, Result<R, Refusal>)> {
    let mut positions = HashMap::new();
    let mut unique: Vec<(K, Result<T, Refusal>)> = Vec::new();
    for (key, change) in changes {
        match positions.entry(key.clone()) {
            Entry::Occupied(first) => {
                let earlier: &mut (K, _) = &mut unique[*first.get()];
                earlier.1 = Err(Refusal::new(ResponseError::InvalidRequest, "The request names this more than once."));
            }
            Entry::Vacant(slot) => {
                slot.insert(unique.len());
                unique.push((key, change));
            }
        }
    }
    let mut accepted = Vec::new();
    let checked: Vec<_> = unique.into_iter().map(|(key, change)| (key, change.map(|one| accepted.push(one)))).collect();
    let mut results = within(timeout_ms, apply(accepted)).await.map(Vec::into_iter);
    let mut next_result = |()| results.as_mut().map_err(|late| late.clone())?.next().expect("a result for each change");
    checked.into_iter().map(|(key, checked)| (key, checked.and_then(&mut next_result))).collect()
}
