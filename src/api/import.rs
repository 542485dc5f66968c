//! Import: batches are checked by the decoder, and appended on their owners.

use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::{self, InvalidRecord, InvalidRequest, InvalidTopicException};
use kafka_protocol::protocol::StrBytes;

use super::handler::{Context, Handler, Route, route};
use super::scatter::{Scatter, partition_of};
use crate::broker::Shard;
use crate::cluster::Image;
use crate::partition::{ImportStep, Imported, LogId};
use crate::protocol::{ImportPartition, ImportRequest, ImportResponse, ImportResult};
use crate::record::{BatchHeader, MAX_IMPORTED_OFFSET, Origin};

pub const ROUTE: Route = route::<ImportRequest>();

type Refusal = (ResponseError, String);

impl Handler for ImportRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> ImportResponse {
        let deadline = Instant::now() + Duration::from_millis(self.timeout_ms.max(0).unsigned_abs().into());
        let (image, mut scatter, mut partitions) = (cx.image(), Scatter::new(cx.shard(), 0), Vec::new());
        for (slot, asked) in self.partitions.into_iter().enumerate() {
            let owner = cx.shard().node.owner(&asked.topic, asked.index);
            partitions.push(match check(cx, &image, asked).await {
                Ok(step) => {
                    scatter.push(owner, slot, step);
                    ImportResult::default()
                }
                Err(refusal) => answer(Err(refusal)),
            });
        }
        let import = move |shard: Rc<Shard>, steps| shard.partitions.clone().import(steps, deadline);
        for (slots, results) in scatter.send(cx.shard(), import).await {
            for (slot, result) in slots.into_iter().zip(results) {
                partitions[slot] = answer(result.map_err(|error| (error.code(), error.to_string())));
            }
        }
        ImportResponse { error_code: 0, partitions }
    }
}

async fn check(cx: &Context, image: &Image, asked: ImportPartition) -> Result<(LogId, ImportStep), Refusal> {
    let ImportPartition { topic, index, origin, end, log_start, mut batches } = asked;
    let topic = image.topic(&topic).ok_or((ResponseError::UnknownTopicOrPartition, String::new()))?;
    let (id, origin) = (partition_of(topic, index).map_err(|code| (code, String::new()))?, Origin::new(origin));
    if topic.is_internal() {
        return Err((InvalidTopicException, "only the broker writes to it".into()));
    }
    if end < 0 && batches.is_empty() {
        return Ok((id, ImportStep::Ask(origin)));
    }
    if end < 0 || log_start > MAX_IMPORTED_OFFSET {
        return Err((InvalidRequest, format!("no log ends at offset {end} and starts at {log_start}")));
    }
    if batches.is_empty() && log_start > end {
        // Replicas agree on a log's end only by its batches.
        batches = BatchHeader::placeholder(log_start - 1).encode().to_vec().into();
    }
    let adopted = cx.shard().decoder.run(move || origin.adopt(&batches, end, ImportRequest::MAX_BATCHES)).await;
    let batches = adopted.map_err(|fault| (InvalidRecord, fault.to_string()))?;
    Ok((id, ImportStep::Append { end, log_start, batches }))
}

fn answer(result: Result<Imported, Refusal>) -> ImportResult {
    match result {
        Ok(Imported { start, end, open_transaction, holdings }) => {
            let open_transaction = open_transaction.unwrap_or(-1);
            ImportResult { start, end, open_transaction, holdings, ..ImportResult::default() }
        }
        Err((code, message)) => {
            let error_message = StrBytes::from_string(message);
            ImportResult { error_code: code.code(), error_message, ..ImportResult::default() }
        }
    }
}
