//! `corelane log dump`

use std::io::{self, BufWriter, StdoutLock, Write};
use std::path::{Path, PathBuf};

use anyhow::ensure;
use futures::executor::block_on;
use serde::Serialize;

use super::NotRead;
use super::batch::Shown;
use super::segment_file::SegmentFile;
use crate::cli::tools::output;
use crate::record::{Batch, BatchHeader};
use crate::storage::{Log, OfflineSegment, StorageError};

/// List a directory's partitions, or print a topic's batches and records, with those that only the journal has
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 if all was printed, 1 if damage was skipped or there is no such partition, 2 if PATH cannot be read, as
while its broker runs.

Examples:
  corelane log dump /var/lib/corelane/data
  corelane log dump /var/lib/corelane/data orders --partition 3 --offset 1200
  corelane log dump /var/lib/corelane/data/orders-3/00000000000000000000.log --no-records")]
pub struct Dump {
    /// One of log.dirs. Or a segment file, which is read as it is, without the journal or the lock
    path: PathBuf,
    /// The topic to print
    topic: Option<String>,
    /// Only this partition
    #[arg(short, long, requires = "topic")]
    partition: Option<i32>,
    /// Leave out the records below this offset
    #[arg(short, long, default_value_t = 0)]
    offset: i64,
    /// Print only the line about each batch
    #[arg(long)]
    no_records: bool,
    /// Print JSON; for batches, one object on each line
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    topic: String,
    partition: i32,
    start: i64,
    end: i64,
    segments: usize,
    bytes: u64,
    bytes_in_journal: u64,
}

struct Dumper<'a> {
    options: &'a Dump,
    out: BufWriter<StdoutLock<'static>>,
    faults: usize,
}

impl Dump {
    pub fn run(self) -> anyhow::Result<()> {
        let mut dumper = Dumper { options: &self, out: BufWriter::new(io::stdout().lock()), faults: 0 };
        match (&self.topic, self.path.is_file()) {
            (Some(_), true) => Err(NotRead("a topic goes with a data directory, and not with a file".into()))?,
            (None, true) => dumper.dump_file(&self.path)?,
            (Some(topic), false) => dumper.dump_topic(topic)?,
            (None, false) if self.path.exists() && (self.offset != 0 || self.no_records) => {
                Err(NotRead("--offset and --no-records need a topic or a segment file".into()))?
            }
            (None, false) => dumper.list()?,
        }
        dumper.out.flush()?;
        ensure!(dumper.faults == 0, "the dump is incomplete, because of {}", output::count(dumper.faults, "fault"));
        Ok(())
    }
}

impl Dumper<'_> {
    fn for_each_log(&mut self, mut visit: impl FnMut(&mut Self, &Log) -> io::Result<()>) -> anyhow::Result<()> {
        for store in super::open(&self.options.path)?.stores() {
            match store {
                Ok(store) => store.logs().iter().try_for_each(|log| visit(self, log))?,
                Err(fault) => self.skip(&fault)?,
            }
        }
        Ok(())
    }

    fn list(&mut self) -> anyhow::Result<()> {
        let mut rows = Vec::new();
        self.for_each_log(|_, log| {
            let (segments, bytes) = (OfflineSegment::all_of(log), log.size());
            rows.push(Row {
                topic: log.topic.to_string(),
                partition: log.id.partition,
                start: log.start(),
                end: log.end(),
                segments: segments.len(),
                bytes,
                bytes_in_journal: bytes - segments.iter().map(OfflineSegment::bytes_in_file).sum::<u64>(),
            });
            Ok(())
        })?;
        rows.sort_by(|one, other| (&one.topic, one.partition).cmp(&(&other.topic, other.partition)));
        if self.options.json {
            return Ok(output::json(&rows)?);
        }
        let cells = |Row { topic, partition, start, end, segments, bytes, bytes_in_journal }| {
            let [partition, start, end] = [i64::from(partition), start, end].map(|number| number.to_string());
            [topic, partition, start, end, segments.to_string(), output::bytes(bytes), output::bytes(bytes_in_journal)]
        };
        let headings = ["TOPIC", "PARTITION", "START", "END", "SEGMENTS", "SIZE", "IN-JOURNAL"];
        Ok(output::table(headings, rows.into_iter().map(cells))?)
    }

    fn dump_topic(&mut self, topic: &str) -> anyhow::Result<()> {
        let (Dump { path, partition, offset, .. }, mut is_found) = (self.options, false);
        self.for_each_log(|dumper, log| {
            if &*log.topic != topic || partition.is_some_and(|wanted| wanted != log.id.partition) {
                return Ok(());
            }
            is_found = true;
            let from = log.start().max(*offset);
            let mut wanted = OfflineSegment::all_of(log).into_iter().filter(|segment| segment.info().end > from);
            wanted.try_for_each(|segment| block_on(dumper.dump_segment(log, &segment, from)))
        })?;
        let which = partition.map_or("partition".into(), |number| format!("partition {number}"));
        ensure!(is_found || self.faults > 0, "{} holds no {which} of topic {topic:?}", path.display());
        Ok(())
    }

    async fn dump_segment(&mut self, log: &Log, segment: &OfflineSegment<'_>, from: i64) -> io::Result<()> {
        let (file, info, mut scrub) = (self.begin_file(&segment.path())?, segment.info(), segment.scrub());
        let aborted = log.aborted_in(info.base..info.end);
        let outcome = |header: &BatchHeader| match log.open_transaction(header.producer_id) {
            Some(open) if open.first_offset <= header.base_offset => "open",
            _ if aborted.includes(header) => "aborted",
            _ => "committed",
        };
        while let Some(found) = scrub.next().await {
            match found {
                Ok(batch) => self.print(&file, batch.position, &batch.bytes, from, |shown| {
                    shown.in_journal = batch.position + batch.bytes.len() as u64 > segment.bytes_in_file();
                    shown.transaction = shown.transaction.map(|_| outcome(&batch.header));
                })?,
                Err(fault) => self.skip(&fault)?,
            }
        }
        Ok(())
    }

    fn dump_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let file =
            SegmentFile::open(path).map_err(|error| NotRead(format!("cannot read {}: {error}", path.display())))?;
        let name = self.begin_file(path)?;
        for found in file {
            match found {
                Ok((position, bytes)) => self.print(&name, position, &bytes, self.options.offset, |_| {})?,
                Err(fault) => self.skip(&fault)?,
            }
        }
        Ok(())
    }

    fn begin_file(&mut self, path: &Path) -> io::Result<String> {
        let name = path.display().to_string();
        if !self.options.json {
            writeln!(self.out, "segment {}", output::printable(name.as_bytes()))?;
        }
        Ok(name)
    }

    fn print(
        &mut self,
        file: &str,
        byte: u64,
        bytes: &[u8],
        from: i64,
        add: impl FnOnce(&mut Shown),
    ) -> io::Result<()> {
        let batch = Batch::parse(bytes).expect("it has been checked");
        if batch.header().last_offset() < from {
            return Ok(());
        }
        match Shown::new(file, byte, &batch, (!self.options.no_records).then_some(from)) {
            Ok(mut shown) => {
                add(&mut shown);
                if self.options.json { shown.write_json(&mut self.out) } else { shown.write_text(&mut self.out) }
            }
            Err(cause) => self.skip(&StorageError::damaged(file.as_ref(), byte, cause)),
        }
    }

    fn skip(&mut self, fault: &StorageError) -> io::Result<()> {
        self.out.flush()?;
        self.faults += 1;
        output::note(format_args!("warning: {fault}"));
        Ok(())
    }
}
