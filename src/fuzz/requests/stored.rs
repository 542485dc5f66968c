//! A record of an internal topic. The input is its key's length, its key and its value.

use crate::coordinator::{Hosted, Replay, Writer};
use crate::group::{Groups, record_to_json};
use crate::txn;

pub fn run(input: &[u8]) {
    let Some((key, value)) = input.split_first().and_then(|(&len, rest)| rest.split_at_checked(len.into())) else {
        return;
    };
    let (mut groups, mut transactions) = (<Groups as Hosted>::Loader::default(), txn::Loader::default());
    for value in [Some(value), None] {
        let _ = (record_to_json(key, value), transactions.record(key, value));
        let _ = (groups.record(key, value), groups.pending(7, key, value));
        groups.marker(7, true);
    }
}

/// Each kind of key, with each version of a value. Zeros are empty fields in the old versions, and ones in the new.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |kind, version, fill| {
        let mut key = Writer::fixed(kind);
        ["group", "name"].into_iter().for_each(|text| key.string(text));
        key.i32(0);
        let key = key.finish();
        [vec![key.len() as u8], key, vec![0, version], vec![fill; 80]].concat()
    };
    (0..=8).flat_map(|kind| (0..=4).flat_map(move |version| [0, 1].map(|fill| seed(kind, version, fill)))).collect()
}
