//! Appending, as the leader, batches that keep the offsets which they had in another cluster.

use std::rc::Rc;
use std::time::Instant;

use futures::{StreamExt, stream};
use kafka_protocol::ResponseError;

use super::{Acks, Appended, LogId, Partition, PartitionError, Partitions, ReadLimits};
use crate::protocol::Holdings;
use crate::record::{Batch, BatchHeader, Origin, Trace, ValidBatch};
use crate::runtime::{now_ms, yield_now};
use crate::storage::{StorageError, Urgency};

/// Partitions whose starts move together share a sync.
const FINISHED_AT_ONCE: usize = 256;

pub enum ImportStep {
    /// Changes nothing, and fails if the log has anything but what came from there.
    Ask(Origin),
    /// Only if the log ends at `end`, as the answer to an earlier step said. The batches begin there or later, and
    /// the start moves no further than they reach.
    Append { end: i64, log_start: i64, batches: Vec<ValidBatch> },
}

#[derive(Clone, Copy, Debug)]
pub struct Imported {
    pub start: i64,
    pub end: i64,
    pub open_transaction: Option<i64>,
    pub holdings: Option<Holdings>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ImportError {
    #[error("it holds records that were not imported from this source, up to offset {0}")]
    OtherRecords(i64),
    #[error("somebody else has written to it, and it now ends at offset {0}")]
    Moved(i64),
    #[error(transparent)]
    Partition(#[from] PartitionError),
}

impl ImportError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::OtherRecords(_) => ResponseError::PolicyViolation,
            Self::Moved(_) => ResponseError::OffsetNotAvailable,
            Self::Partition(error) => error.code(),
        }
    }
}

impl From<StorageError> for ImportError {
    fn from(error: StorageError) -> Self {
        Self::Partition(error.into())
    }
}

impl Partitions {
    /// Answers once all that it reports is as safe as `acks=all` makes it.
    pub async fn import(
        self: Rc<Self>,
        steps: Vec<(LogId, ImportStep)>,
        deadline: Instant,
    ) -> Vec<Result<Imported, ImportError>> {
        let mut begun = Vec::with_capacity(steps.len());
        for (id, step) in steps {
            begun.push(self.begin_import(id, step).await);
            yield_now().await;
        }
        let finish = async |begun: Result<(Rc<Partition>, Appended, Imported), ImportError>| {
            let (partition, appended, imported) = begun?;
            partition.acknowledged_by(appended, Acks::All, Some(deadline)).await?;
            // Only now: a start above what is committed would later delete what another leader has put there.
            if imported.start > partition.log().start() {
                partition.delete_records(imported.start, deadline.saturating_duration_since(Instant::now())).await?;
            }
            Ok(imported)
        };
        stream::iter(begun).map(finish).buffered(FINISHED_AT_ONCE).collect().await
    }

    async fn begin_import(
        &self,
        id: LogId,
        step: ImportStep,
    ) -> Result<(Rc<Partition>, Appended, Imported), ImportError> {
        let partition = self.get(id)?;
        let log = partition.log();
        let (holdings, wanted_start) = match step {
            ImportStep::Ask(origin) => (partition.check_origin(origin).await?, 0),
            ImportStep::Append { end, log_start, batches } => {
                log.store().room().await;
                partition.check_end(end)?;
                partition.append_imported(&batches).inspect_err(|_| partition.check_health())?;
                (None, log_start)
            }
        };
        let (start, end) = (wanted_start.clamp(log.start(), log.end()), log.end());
        let appended = Appended {
            base_offset: end,
            log_append_time: -1,
            log_start: start,
            next_offset: end,
            leader_epoch: partition.leader_epoch(),
            ticket: log.ticket(),
            urgency: Urgency::Now,
        };
        let imported = Imported { start, end, open_transaction: log.first_unstable(end), holdings };
        Ok((partition, appended, imported))
    }
}

impl Partition {
    fn check_end(&self, expected: i64) -> Result<(), ImportError> {
        self.check_append(Acks::All)?;
        if self.log.end() == expected { Ok(()) } else { Err(ImportError::Moved(self.log.end())) }
    }

    /// Nothing is ever imported after another record, so the last batch vouches for all.
    async fn check_origin(&self, origin: Origin) -> Result<Option<Holdings>, ImportError> {
        self.check_append(Acks::All)?;
        let (end, epoch) = (self.log.end(), self.leader_epoch());
        if self.log.start() == end {
            return Ok(None);
        }
        let limits = ReadLimits { below: end, max_bytes: 0, at_least_one: true, splice: false };
        let last = match self.read(end - 1, limits).await {
            // Retention has emptied the log during the read.
            Err(PartitionError::OutOfRange) => return Err(PartitionError::OffsetNotAvailable.into()),
            read => read?.into_bytes(),
        };
        self.check_leader(epoch)?;
        let last = Batch::parse(&last).ok().filter(|batch| origin.has_written(batch.header()));
        let last = Trace::of(&last.ok_or(ImportError::OtherRecords(end - 1))?);
        self.check_end(end)?;
        let age_ms = self.log.segments().first().map_or(0, |oldest| now_ms().saturating_sub(oldest.info.created_ms));
        Ok(Some(Holdings { last, age_ms }))
    }

    fn append_imported(&self, batches: &[ValidBatch]) -> Result<(), PartitionError> {
        let (log, roll, leader_epoch) = (&self.log, self.roll_policy(&self.config()), self.leader_epoch());
        log.check_writable()?;
        for batch in batches {
            log.check_room_for_transaction(&batch.header)?;
            if batch.header.base_offset > log.end() {
                // The epoch begins before the gap, so that a former leader cuts off what it alone has there.
                log.note_epoch(leader_epoch, log.end());
            }
            log.append(&BatchHeader { leader_epoch, ..batch.header }, &batch.body, roll, Urgency::Now, now_ms())?;
        }
        self.alert_links();
        Ok(())
    }
}
