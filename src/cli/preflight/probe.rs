//! Measures a data directory's disk through the broker's own I/O path.

use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fmt, fs, io};

use anyhow::{Context, ensure};
use bytes::Bytes;
use hdrhistogram::Histogram;
use serde::Serialize;

use crate::runtime::{
    AlignedBuf, BLOCK, Disk, File, Helper, Mailbox, OpenMode, ShardOptions, UringDisk, raise_soft_limits, spawn_shard,
};

const PHASE: Duration = Duration::from_secs(2);
const LARGE_WRITE: usize = 4 << 20;
const MAX_FILE_BYTES: u64 = 256 << 20;
/// A broker may be running on the same volume, so the file takes at most this fraction of what is free.
const FREE_SPACE_DIVISOR: u64 = 10;

#[derive(Serialize)]
pub struct Probe {
    path: String,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Measured(Figures),
    Failed { error: String },
}

#[derive(Serialize)]
struct Figures {
    /// Of a one-block write and its sync.
    sync_latency_us: Latency,
    write_bytes_per_second: u64,
}

#[derive(Serialize)]
struct Latency {
    samples: u64,
    mean: u64,
    p50: u64,
    p99: u64,
    max: u64,
}

/// One directory at a time, as they may share a disk.
pub fn measure(directories: &[PathBuf]) -> Vec<Probe> {
    raise_soft_limits();
    // All made before there is another thread, which could take a Ctrl-C while a file still has its name.
    let files: Vec<_> = directories.iter().map(|directory| corelane_tuning::scratch_file(directory)).collect();
    let probes = directories.iter().zip(files).map(|(directory, file)| {
        super::note(format_args!("Measuring the disk under {directory:?} ..."));
        let outcome = match file.context("cannot create a file").and_then(measure_on_a_shard) {
            Ok(figures) => Outcome::Measured(figures),
            Err(error) => Outcome::Failed { error: format!("{error:#}") },
        };
        Probe { path: directory.to_string_lossy().into_owned(), outcome }
    });
    probes.collect()
}

fn measure_on_a_shard(scratch: fs::File) -> anyhow::Result<Figures> {
    let volume = nix::sys::statvfs::fstatvfs(&scratch).context("cannot read the free space")?;
    let free = volume.blocks_available().saturating_mul(volume.fragment_size());
    let room = (free / FREE_SPACE_DIVISOR).min(MAX_FILE_BYTES);
    ensure!(room >= LARGE_WRITE as u64, "only {} MiB is free, which is too little to measure in", free >> 20);

    // `Disk` opens files by name, and this is the only one that the file still has.
    let path = PathBuf::from(format!("/proc/self/fd/{}", scratch.as_raw_fd()));
    let helper = Helper::start("probe-helper")?;
    let options = ShardOptions { name: "probe".into(), ..ShardOptions::default() };
    let shard = spawn_shard(options, Mailbox::new()?, move || async move {
        let file = UringDisk::new(helper, 0).open(&path, OpenMode::Existing).await?;
        run_phases(&*file, room).await
    })?;
    Ok(shard.join()?)
}

async fn run_phases(file: &dyn File, room: u64) -> io::Result<Figures> {
    // Random, so that a compressing drive has to write all of it.
    let mut noise = vec![0; LARGE_WRITE];
    fastrand::fill(&mut noise);
    let large = AlignedBuf::padded(&noise);

    // Written through once, as a journal is, so that the timed syncs touch no file-system metadata.
    let (started, mut len) = (Instant::now(), 0);
    while len == 0 || (len + LARGE_WRITE as u64 <= room && started.elapsed() < PHASE) {
        file.write_at(len, vec![large.clone()]).await?;
        len += LARGE_WRITE as u64;
    }
    file.sync().await?;

    let small_rounds = time_rounds(file, len, large.slice(..BLOCK)).await?;
    let large_rounds = time_rounds(file, len, large).await?;
    Ok(Figures {
        sync_latency_us: Latency {
            samples: small_rounds.len(),
            mean: small_rounds.mean().round() as u64,
            p50: small_rounds.value_at_quantile(0.5),
            p99: small_rounds.value_at_quantile(0.99),
            max: small_rounds.max(),
        },
        write_bytes_per_second: (LARGE_WRITE as f64 * 1e6 / large_rounds.mean().max(1.0)) as u64,
    })
}

/// Overwrites the file in order, syncing after each write. Returns the microseconds that each round took.
async fn time_rounds(file: &dyn File, len: u64, data: Bytes) -> io::Result<Histogram<u64>> {
    let mut rounds = Histogram::new_with_max(3_600_000_000, 3).expect("the bounds are valid");
    let (started, mut position) = (Instant::now(), 0);
    while rounds.is_empty() || started.elapsed() < PHASE {
        let round = Instant::now();
        file.write_at(position, vec![data.clone()]).await?;
        file.sync().await?;
        rounds.saturating_record(round.elapsed().as_micros() as u64);
        position = (position + data.len() as u64) % len;
    }
    Ok(rounds)
}

impl Probe {
    pub fn succeeded(&self) -> bool {
        matches!(self.outcome, Outcome::Measured(_))
    }

    /// What the figures mean for a broker that syncs before it acknowledges. Empty if there are none.
    pub fn forecast(&self) -> String {
        let Outcome::Measured(figures) = &self.outcome else { return String::new() };
        let [p50, p99] = [figures.sync_latency_us.p50, figures.sync_latency_us.p99].map(|micros| micros as f64 / 1e3);
        let rate = figures.write_bytes_per_second as f64 / 1e6;
        // Under load a request waits out the round in progress, and then its own.
        let (loaded, tail, halved) = (2.0 * p50, p50 + p99, rate / 2.0);
        format!(
            "  With acks=all, expect the disk to add {p50:.2} to {loaded:.2} ms to a small request, and {tail:.2} ms at \
             the tail.\n  Expect it to take in at most {rate:.0} MB/s of large batches, or {halved:.0} MB/s of small \
             ones, replicas included.\n"
        )
    }
}

impl fmt::Display for Probe {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "Disk under {:?}", self.path)?;
        let figures = match &self.outcome {
            Outcome::Measured(figures) => figures,
            Outcome::Failed { error } => return writeln!(out, "  not measured: {error}"),
        };
        let Latency { samples, mean, p50, p99, max } = figures.sync_latency_us;
        let [mean, p50, p99, max] = [mean, p50, p99, max].map(|micros| micros as f64 / 1e3);
        let rate = figures.write_bytes_per_second as f64 / 1e6;
        writeln!(
            out,
            "  4 KiB write + sync   mean {mean:.2} ms, p50 {p50:.2} ms, p99 {p99:.2} ms, max {max:.2} ms ({samples} samples)"
        )?;
        writeln!(out, "  4 MiB write + sync   {rate:.0} MB/s")
    }
}
