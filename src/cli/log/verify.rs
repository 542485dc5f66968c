//! `corelane log verify`

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use futures::executor::block_on;
use serde::Serialize;

use crate::cleaner::keys::check_key_file;
use crate::cli::tools::output;
use crate::cluster::check_metadata_log;
use crate::storage::{OfflineDirectory, OfflineSegment, OfflineStore, StorageError};

/// Check every batch, index, journal, checkpoint and metadata file
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: 0 if all is sound, 1 if there is a fault, 2 if a directory cannot be checked, as while its broker runs.

Example:
  corelane log verify /disk1/corelane /disk2/corelane")]
pub struct Verify {
    /// The broker's log.dirs, and its metadata.log.dir if that is another
    #[arg(required = true, value_name = "DIR")]
    directories: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Kind {
    Segment,
    Index,
    /// With its checkpoint and the layout.
    Journal,
    Metadata,
    /// What any crash can leave, and so no fault.
    TornEnd,
}

#[derive(Serialize)]
struct Finding {
    kind: Kind,
    file: String,
    byte: u64,
    cause: String,
}

#[derive(Default, Serialize)]
struct Report {
    partitions: usize,
    segments: usize,
    batches: usize,
    bytes: u64,
    faults: usize,
    findings: Vec<Finding>,
}

impl Verify {
    pub fn run(self) -> anyhow::Result<()> {
        let opened = self.directories.iter().map(|path| super::open(path)).collect::<Result<Vec<_>, _>>()?;
        let mut report = Report::default();
        self.directories.iter().zip(&opened).for_each(|(path, directory)| report.check_directory(path, directory));
        let printed = if self.json { output::json(&report) } else { report.print() };
        // A reader that has gone must not turn damage into success.
        ensure!(report.faults == 0, "found {}", output::count(report.faults, "fault"));
        Ok(printed?)
    }
}

impl Report {
    fn check_directory(&mut self, path: &Path, directory: &OfflineDirectory) {
        directory.identity_fault().into_iter().for_each(|fault| self.add_error(Kind::Metadata, path, fault.clone()));
        if let Err((file, byte, cause)) = check_metadata_log(path) {
            self.add(Kind::Metadata, &file, byte as u64, cause);
        }
        for store in directory.stores() {
            match store {
                Ok(store) => self.check_store(&store),
                Err(error) => self.add_error(Kind::Journal, path, error),
            }
        }
    }

    fn check_store(&mut self, store: &OfflineStore) {
        if let Some((file, byte)) = &store.torn_end {
            self.add(Kind::TornEnd, file, *byte, "a write that was never synced is unfinished");
        }
        for log in store.logs() {
            self.partitions += 1;
            OfflineSegment::all_of(&log).iter().for_each(|segment| block_on(self.check_segment(segment)));
        }
    }

    async fn check_segment(&mut self, segment: &OfflineSegment<'_>) {
        let (path, mut scrub) = (segment.path(), segment.scrub());
        self.segments += 1;
        self.bytes += segment.info().size;
        while let Some(found) = scrub.next().await {
            match found {
                Ok(_) => self.batches += 1,
                Err(error) => self.add_error(Kind::Segment, &path, error),
            }
        }
        if let Err(error) = segment.check_index().await {
            self.add_error(Kind::Index, &path, error);
        }
        let keys = path.with_extension("keys");
        match std::fs::read(&keys).map(|bytes| check_key_file(&bytes)) {
            Ok(Err(byte)) => self.add(Kind::Index, &keys, byte as u64, "a block is cut short or has a wrong checksum"),
            Err(error) if error.kind() != ErrorKind::NotFound => self.add(Kind::Index, &keys, 0, error),
            _ => {}
        }
    }

    /// `place` stands in for the file if the error names it only in words.
    fn add_error(&mut self, kind: Kind, place: &Path, error: StorageError) {
        match error {
            StorageError::Damaged { file, position, cause } => self.add(kind, &file, position, cause),
            other => self.add(kind, place, 0, other),
        }
    }

    fn add(&mut self, kind: Kind, file: &Path, byte: u64, cause: impl ToString) {
        self.faults += usize::from(kind != Kind::TornEnd);
        self.findings.push(Finding { kind, file: file.display().to_string(), byte, cause: cause.to_string() });
    }

    fn print(&self) -> std::io::Result<()> {
        for Finding { kind, file, byte, cause } in &self.findings {
            let consequence = match kind {
                Kind::Segment | Kind::Metadata => "",
                Kind::Index => " (the broker rebuilds it)",
                Kind::Journal => " (the partitions that rest on it were not checked)",
                Kind::TornEnd => " (no fault: the next start drops it)",
            };
            output::confirm(&format!("{file}: byte {byte}: {cause}{consequence}"));
        }
        output::summary([
            ("Partitions", self.partitions.to_string()),
            ("Segments", self.segments.to_string()),
            ("Batches", self.batches.to_string()),
            ("Size", output::bytes(self.bytes)),
            ("Faults", self.faults.to_string()),
        ])
    }
}
