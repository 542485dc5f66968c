//! The records of the coordinators' topics, as JSON.

use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::tools::output;
use crate::cli::tools::wire::Partition;
use crate::cluster::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::coordinator::Malformed;
use crate::record::Record;
use crate::{group, txn};

#[derive(Serialize)]
pub struct Decoded<'a> {
    #[serde(flatten)]
    partition: &'a Partition,
    offset: i64,
    timestamp: i64,
    pub key: Value,
    /// `None` is a tombstone.
    pub value: Option<Value>,
}

/// `None` for the records of other topics, and with a warning for those that cannot be decoded.
pub fn decode<'a>(partition: &'a Partition, record: &Record) -> Option<Decoded<'a>> {
    let key = record.key.unwrap_or_default();
    let outcome = match partition.topic.as_str() {
        OFFSETS_TOPIC => group::record_to_json(key, record.value),
        TRANSACTIONS_TOPIC => transaction(key, record.value),
        _ => return None,
    };
    let cause = match outcome {
        Ok(Some((key, value))) => {
            return Some(Decoded { partition, offset: record.offset, timestamp: record.timestamp, key, value });
        }
        Ok(None) => "its type is unknown".to_owned(),
        Err(malformed) => malformed.to_string(),
    };
    output::note(format_args!("warning: offset {} of {partition} is not decoded: {cause}", record.offset));
    None
}

fn transaction(key: &[u8], value: Option<&[u8]>) -> Result<Option<(Value, Option<Value>)>, Malformed> {
    let decoded = txn::records::decode(key, value)?;
    Ok(decoded.map(|(id, state)| (json!({"type": "transaction", "transactional_id": id}), state.map(|it| json!(it)))))
}
