//! Requests that name many things, some perhaps twice. Each thing gets one answer, so that repeating a name cannot
//! multiply the work or the response.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use kafka_protocol::ResponseError;

use crate::cluster::Refusal;

/// The first item with each key, in the order given.
pub fn distinct<T, K: Hash + Eq>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(key(item))).collect()
}

/// Hands the changes that are well-formed and whose keys occur once to `apply`, which gives one result for each.
/// Returns every distinct key with its result, in the order given.
pub async fn change_each<K: Hash + Eq + Clone, T, R>(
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
    let mut results = apply(accepted).await.into_iter();
    let mut next_result = |()| results.next().expect("a result for each change");
    checked.into_iter().map(|(key, checked)| (key, checked.and_then(&mut next_result))).collect()
}
