//! What consumers in a classic group tell each other through the broker, and the range assignor.
//!
//! These bytes come from other clients unchecked, and the protocol library would allocate by the counts in them. So
//! they are read here. Every version starts with the fields of version 0, which is all that is needed.

use std::collections::{BTreeMap, BTreeSet};

use bytes::{Buf, BufMut, Bytes};

use super::wire::{Partition, by_topic};

pub const PROTOCOL_TYPE: &str = "consumer";
pub const ASSIGNOR: &str = "range";

pub fn encode_subscription(topics: &[String]) -> Bytes {
    encode(topics.iter().collect(), |out, topic| put_string(out, topic))
}

pub fn decode_subscription(mut bytes: &[u8]) -> Option<BTreeSet<String>> {
    let _version = bytes.try_get_i16().ok()?;
    (0..bytes.try_get_i32().ok()?).map(|_| get_string(&mut bytes)).collect()
}

pub fn encode_assignment(partitions: &[Partition]) -> Bytes {
    encode(by_topic(partitions, |partition| partition.index).collect(), |out, (topic, indexes)| {
        put_string(out, &topic);
        out.put_i32(indexes.len() as i32);
        indexes.into_iter().for_each(|index| out.put_i32(index));
    })
}

pub fn decode_assignment(mut bytes: &[u8]) -> Option<Vec<Partition>> {
    let mut partitions = Vec::new();
    if bytes.is_empty() {
        return Some(partitions);
    }
    let _version = bytes.try_get_i16().ok()?;
    for _ in 0..bytes.try_get_i32().ok()? {
        let topic = get_string(&mut bytes)?;
        for _ in 0..bytes.try_get_i32().ok()? {
            partitions.push(Partition::new(&topic, bytes.try_get_i32().ok()?));
        }
    }
    Some(partitions)
}

/// Cuts each topic into even runs, one for each member that reads it, in the order of their ids.
pub fn assign<'a>(
    subscriptions: &'a BTreeMap<String, BTreeSet<String>>,
    partition_counts: &BTreeMap<String, usize>,
) -> BTreeMap<&'a str, Vec<Partition>> {
    let mut shares: BTreeMap<&str, Vec<Partition>> = subscriptions.keys().map(|id| (id.as_str(), Vec::new())).collect();
    for (topic, &count) in partition_counts {
        let readers: Vec<_> = subscriptions.iter().filter(|(_, topics)| topics.contains(topic)).collect();
        let mut partitions = (0..count as i32).map(|index| Partition::new(topic, index));
        for (rank, (id, _)) in readers.iter().enumerate() {
            let share = count / readers.len() + usize::from(rank < count % readers.len());
            shares.entry(id).or_default().extend(partitions.by_ref().take(share));
        }
    }
    shares
}

/// Version 0: an array, then no user data.
fn encode<T>(entries: Vec<T>, put: impl Fn(&mut Vec<u8>, T)) -> Bytes {
    let mut out = Vec::new();
    out.put_i16(0);
    out.put_i32(entries.len() as i32);
    entries.into_iter().for_each(|entry| put(&mut out, entry));
    out.put_i32(-1);
    out.into()
}

fn put_string(out: &mut Vec<u8>, text: &str) {
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

fn get_string(bytes: &mut &[u8]) -> Option<String> {
    const LONGEST_TOPIC: usize = 249;
    let length = usize::try_from(bytes.try_get_i16().ok()?).ok().filter(|&length| length <= LONGEST_TOPIC)?;
    String::from_utf8(bytes.split_off(..length)?.to_vec()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_partition_goes_to_one_of_its_readers() {
        let reads =
            |id: &str, topics: &[String]| (id.to_owned(), decode_subscription(&encode_subscription(topics)).unwrap());
        let topics = ["x", "y"].map(String::from);
        let subscriptions = [reads("a", &topics[..1]), reads("b", &topics), reads("c", &[])].into();
        let shares = assign(&subscriptions, &[("x".into(), 3), ("y".into(), 1), ("z".into(), 2)].into());
        let received = |id| decode_assignment(&encode_assignment(&shares[id])).unwrap();
        assert_eq!(received("a"), [Partition::new("x", 0), Partition::new("x", 1)]);
        assert_eq!(received("b"), [Partition::new("x", 2), Partition::new("y", 0)]);
        assert_eq!(received("c"), []);
    }

    #[test]
    fn a_count_beyond_the_bytes_is_refused() {
        let bytes = b"\0\0\x7f\xff\xff\xff\0\x01x";
        assert_eq!((decode_subscription(bytes), decode_assignment(bytes)), (None, None));
    }
}
