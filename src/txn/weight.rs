//! What transactional ids take of memory, and whether there is room for more. The sizes include maps' nodes.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

use super::coordinator::Transactions;
use super::entry::Entry;
use super::records::Transaction;
use crate::coordinator::{Claim, Name};
use crate::security::audit::{self, Escaped};

const ID_BYTES: usize = 400;
const TOPIC_BYTES: usize = 500;
const PARTITION_BYTES: usize = 12;

pub fn of_id(id: &str) -> usize {
    ID_BYTES + id.len()
}

pub fn of_partitions(transaction: &Transaction) -> usize {
    transaction.partitions.iter().map(|(topic, all)| TOPIC_BYTES + topic.len() + all.len() * PARTITION_BYTES).sum()
}

pub fn of_ids(ids: &BTreeMap<Name, Entry>) -> usize {
    ids.iter().map(|(id, entry)| of_id(id) + of_partitions(&entry.stored)).sum()
}

impl Transactions {
    pub(super) fn make_room(&mut self, id: &str, claim: Claim, bytes: usize) -> Result<(), ResponseError> {
        if self.room.admit(claim, bytes, self.now.steady, || of_ids(&self.ids)) {
            return Ok(());
        }
        let line = format_args!(
            "no room for transactional id {}: its partition of __transaction_state has used its share of \
             transaction.state.max.bytes, {} bytes; raise that setting, or lower transactional.id.expiration.ms",
            Escaped(id),
            self.room.limit()
        );
        audit::no_room(id, line);
        Err(ResponseError::PolicyViolation)
    }
}
