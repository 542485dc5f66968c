//! Carrying out a task on a cleaner shard.
//!
//! Each swap is atomic and leaves every key's latest record in place, so a crash may come between any two.
//! A tombstone goes only once the log durably says that an earlier pass removed all that it deletes.

use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use super::keep::Rules;
use super::mapping::{Mapping, Tally, scan};
use super::markers::Markers;
use super::merge::{self, Forecast};
use super::reader::{Input, Reader};
use super::workshop::Workshop;
use super::writer::Writer;
use crate::record::{Record, Remainder, Rewriter};
use crate::storage::{Aborted, Cleaning, Log, Replacement, StorageError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Looks for tombstones in the dirty segments, and changes no record.
    Survey,
    /// Removes expired tombstones, and leaves the dirty segments alone.
    Expire,
    Compact,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub work: Work,
    /// The end of the last segment that may be touched.
    pub below: i64,
    /// Tombstones below this may go.
    pub expire_below: i64,
    pub segment_bytes: u64,
    /// Time is cut into periods of this length, and segments that began in different ones are not merged.
    pub period_ms: i64,
}

/// The shard that owns a log.
pub trait Owner {
    /// Runs `step` there. Fails with `Closed` if the log is gone.
    async fn with_log<T, F>(&self, step: impl FnOnce(Rc<Log>) -> F + Send + 'static) -> Result<T, StorageError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StorageError>> + 'static;
}

/// Only one task may run on a log at a time. `Closed` means that the log changed under it, which is no fault.
pub async fn perform(task: Task, owner: &impl Owner, workshop: &Workshop) -> Result<(), StorageError> {
    let tidy = || owner.with_log(async |log| log.remove_abandoned().await);
    tidy().await?;
    loop {
        let source = owner.with_log(async move |log| Source::of(&log, task.below)).await?;
        let pass = Pass { task, source: &source, owner, workshop };
        match if task.work == Work::Survey { pass.survey().await } else { pass.compact().await } {
            Ok(Outcome::Finished) => return Ok(()),
            Ok(Outcome::KeysLeft) => {}
            Err(error) => {
                tidy().await?;
                // The file of a segment that has left the log may be missing, or be another's.
                let start = source.log_start;
                let has_moved = owner.with_log(async move |log| Ok(log.start() != start)).await?;
                return Err(if has_moved { StorageError::Closed } else { error });
            }
        }
    }
}

/// The part of a log that a pass works on.
struct Source {
    name: String,
    directory: PathBuf,
    inputs: Vec<Input>,
    log_start: i64,
    cleaning: Cleaning,
    producer_ends: Vec<i64>,
    aborted: Aborted,
    index_interval: u64,
}

impl Source {
    fn of(log: &Log, below: i64) -> Result<Self, StorageError> {
        // The log may have been cut since the task was planned. An open write must not pass for a committed one.
        if log.first_unstable(log.end()).is_some_and(|first| first < below) {
            return Err(StorageError::Closed);
        }
        let segments = log.segments().into_iter().take_while(|view| view.info.end <= below);
        let inputs: Option<Vec<_>> = segments.map(|view| Some(Input { info: view.info, path: view.file? })).collect();
        let reaches_end = |inputs: &Vec<Input>| inputs.last().is_some_and(|last| last.info.end == below);
        Ok(Self {
            name: format!("{}-{}", log.topic, log.id.partition),
            directory: log.directory(),
            inputs: inputs.filter(reaches_end).ok_or(StorageError::Closed)?,
            log_start: log.start(),
            cleaning: log.cleaning(),
            producer_ends: log.producer_ends(),
            aborted: log.aborted_in(0..below),
            index_interval: log.store().limits().index_interval,
        })
    }

    fn bytes_from(&self, offset: i64) -> u64 {
        self.inputs.iter().filter(|input| input.info.end > offset).map(|input| input.info.size).sum()
    }
}

enum Outcome {
    Finished,
    KeysLeft,
}

struct Pass<'a, O> {
    task: Task,
    source: &'a Source,
    owner: &'a O,
    workshop: &'a Workshop,
}

impl<O: Owner> Pass<'_, O> {
    async fn survey(&self) -> Result<Outcome, StorageError> {
        let mut cleaning = self.source.cleaning.clone();
        let from = cleaning.surveyed_below.max(cleaning.clean_below).max(self.source.log_start);
        self.workshop.watch.expect(self.source.bytes_from(from));
        for input in self.source.inputs.iter().filter(|input| input.info.end > from) {
            let now_ms = self.workshop.clock.now_ms();
            scan(
                self.workshop,
                input,
                from,
                &self.source.aborted,
                |_| (),
                |record| {
                    if record.value.is_none() && record.key.is_some() {
                        let written_ms = if record.timestamp < 0 { input.info.created_ms } else { record.timestamp };
                        let oldest_ms = cleaning.dirty_tombstone_ms.unwrap_or(now_ms);
                        cleaning.dirty_tombstone_ms = Some(oldest_ms.min(written_ms));
                    }
                    false
                },
            )
            .await?;
        }
        cleaning.surveyed_below = self.task.below;
        self.remember(cleaning).await.map(|()| Outcome::Finished)
    }

    async fn compact(&self) -> Result<Outcome, StorageError> {
        let Self { task, source, workshop, .. } = *self;
        let from = source.cleaning.clean_below.max(source.log_start);
        let dirty = from..if task.work == Work::Compact { task.below.max(from) } else { from };
        workshop.watch.expect(source.bytes_from(0) + if dirty.is_empty() { 0 } else { source.bytes_from(from) });
        let Mapping { latest, below, tallies, tombstones, first_marker, keyless } =
            Mapping::build(workshop, &source.inputs, dirty.clone(), &source.aborted).await?;
        let mut pinned = [&source.producer_ends[..], &[task.below]].concat();
        pinned.sort_unstable();
        let expire_below = task.expire_below.min(from);
        let mut cleaning = source.cleaning.clone();
        let spent_markers = self.spent_markers(&mut cleaning, expire_below, &pinned).await?;
        let (log_start, aborted) = (source.log_start, &source.aborted);
        let rules = Rules { latest, log_start, mapped_below: below, expire_below, pinned, aborted, spent_markers };

        self.raise_horizon(expire_below).await?;

        let mut segments = Vec::new();
        for (input, &tally) in source.inputs.iter().zip(&tallies).take_while(|(input, _)| input.info.base < below) {
            segments.push(self.foresee(input, tally, from..below, &rules).await?);
        }
        let runs = merge::runs(segments.iter().map(|segment| segment.forecast), task.segment_bytes);
        let to_read = runs.iter().flat_map(|run| &segments[run.clone()]).filter(|segment| !segment.is_spent);
        let later_passes = if below < dirty.end { source.bytes_from(0) + source.bytes_from(below) } else { 0 };
        workshop.watch.expect(to_read.map(|segment| segment.input.info.size).sum::<u64>() + later_passes);
        for run in runs {
            let mut rest = &segments[run];
            while !rest.is_empty() {
                rest = &rest[self.replace_some(rest, &rules).await?..];
            }
        }

        if keyless > 0 {
            tracing::warn!("compacting {} removed {keyless} records that have no key", source.name);
        }
        cleaning.markers_from = cleaning.markers_from.or(first_marker);
        cleaning.note_pass(below, expire_below, tombstones, workshop.clock.now_ms());
        self.remember(cleaning).await?;
        Ok(if below < dirty.end { Outcome::KeysLeft } else { Outcome::Finished })
    }

    /// The markers that go in this pass. `cleaning` is told where the others begin.
    async fn spent_markers(
        &self,
        cleaning: &mut Cleaning,
        expire_below: i64,
        pinned: &[i64],
    ) -> Result<Vec<i64>, StorageError> {
        let below = cleaning.expired_below.max(expire_below);
        if cleaning.markers_from.is_none_or(|first| first >= below) {
            return Ok(Vec::new());
        }
        let Markers { spent, first_kept } = Markers::find(self.workshop, &self.source.inputs, below, pinned).await?;
        cleaning.markers_from = Some(first_kept.unwrap_or(below).min(self.task.below));
        Ok(spent)
    }

    /// Finds out whether a segment loses any record, reading it only if the mapping cannot tell.
    async fn foresee<'i>(
        &self,
        input: &'i Input,
        tally: Tally,
        mapped: Range<i64>,
        rules: &Rules<'_>,
    ) -> Result<Foreseen<'i>, StorageError> {
        let info = &input.info;
        let period = info.created_ms / self.task.period_ms;
        let must_change = tally.doomed > 0 || tally.transactional || rules.drops_marker(info.base, info.end);
        if mapped.start <= info.base && info.end <= mapped.end {
            let share = (tally.records - tally.doomed) as f64 / tally.records.max(1) as f64;
            let forecast = Forecast { bytes: (info.size as f64 * share) as u64, changes: must_change, period };
            let is_spent = tally.doomed == tally.records && !rules.pins_any(info.base, info.end);
            return Ok(Foreseen { input, forecast, is_spent });
        }
        let has_expired =
            |span: &Range<i64>| span.start.max(info.base) < span.end.min(info.end).min(rules.expire_below);
        let may_change =
            !rules.latest.is_empty() || self.source.cleaning.tombstones.iter().any(|span| has_expired(&span.offsets));
        let foresee = |record: &Record| rules.latest.prefetch(record.key);
        let changes = must_change
            || (may_change
                && scan(self.workshop, input, 0, rules.aborted, foresee, |record| !rules.keeps(record))
                    .await?
                    .stopped_at
                    .is_some());
        Ok(Foreseen { input, forecast: Forecast { bytes: info.size, changes, period }, is_spent: false })
    }

    /// Swaps the first of `segments` for one, and returns how many: all, unless more was left than foreseen.
    async fn replace_some(&self, segments: &[Foreseen<'_>], rules: &Rules<'_>) -> Result<usize, StorageError> {
        let (token, _) = uuid::Uuid::new_v4().as_u64_pair();
        let replacement = Replacement::new(&segments[0].input.info, token, self.source.index_interval);
        let mut writer = Writer::new(self.workshop, &self.source.directory, replacement);
        let (mut rewriter, mut generations) = (Rewriter::default(), Vec::new());
        for Foreseen { input, forecast, is_spent } in segments {
            if writer.size() > 0 && writer.size() + forecast.bytes > self.task.segment_bytes {
                break;
            }
            generations.push(input.info.generation);
            if *is_spent {
                continue;
            }
            let mut reader = Reader::open(self.workshop, input).await?;
            while let Some(checked) = reader.next().await? {
                match rules.remainder(&checked.batch, &mut rewriter).map_err(|error| checked.damaged(error))? {
                    Remainder::All => writer.push(checked.batch.header(), checked.batch.body()).await?,
                    Remainder::Part { header, body } => writer.push(&header, body).await?,
                    Remainder::Nothing => {}
                }
            }
        }
        let (count, output) = (generations.len(), writer.finish().await?);
        let swapped = self.with_same_log(async move |log| log.replace(&generations, output).await).await?;
        if swapped { Ok(count) } else { Err(StorageError::Closed) }
    }

    /// Before any tombstone or marker goes, so that a replica which has missed it can tell.
    async fn raise_horizon(&self, expire_below: i64) -> Result<(), StorageError> {
        let Some(last) = self.source.cleaning.tombstones.iter().rfind(|span| span.offsets.start < expire_below) else {
            return Ok(());
        };
        let horizon = last.offsets.end.min(expire_below);
        self.with_same_log(async move |log| log.set_horizon(horizon.max(log.horizon()))).await
    }

    async fn remember(&self, cleaning: Cleaning) -> Result<(), StorageError> {
        self.with_same_log(async move |log| log.store().synced(log.set_cleaning(cleaning)?).await).await
    }

    /// Refuses a cancelled task, and a log that was cut: that may have taken the records that made others obsolete.
    async fn with_same_log<T, F>(&self, step: impl FnOnce(Rc<Log>) -> F + Send + 'static) -> Result<T, StorageError>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StorageError>> + 'static,
    {
        let (truncations, watch) = (self.source.cleaning.truncations, self.workshop.watch.clone());
        let checked = async move |log: Rc<Log>| {
            let is_wanted = log.cleaning().truncations == truncations && !watch.is_cancelled();
            if is_wanted { step(log).await } else { Err(StorageError::Closed) }
        };
        self.owner.with_log(checked).await
    }
}

struct Foreseen<'a> {
    input: &'a Input,
    forecast: Forecast,
    /// Nothing of it stays, so it need not be read again.
    is_spent: bool,
}
