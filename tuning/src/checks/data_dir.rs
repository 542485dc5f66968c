//! The file system and the disks under each data directory.

use std::path::{Path, PathBuf};

use super::{Check, Context, NEEDS_LIVE_HOST, Verdict};
use crate::host::mounts::Mount;
use crate::host::{Fact, Unknown, optional, probes};
use crate::report::Status::{Fail, Info, Pass, Warn};
use crate::text::{GIB, active_choice, joined, shell_word, size};

const MOVE_FIX: &str = "put the directory on a local XFS or ext4 volume";
const OWNER_FIX: &str = "create the directory and give it to the broker's user (chown); check as that user";
const NO_DISK: &str = "the file system names no block device";

type Rule = fn(&Context, &Fact<DataDir>) -> Fact<Verdict>;

pub(super) const CHECKS: &[Check<Rule>] = &[
    Check {
        id: "data_dir.direct_io",
        wanted: "a file can be created, written with O_DIRECT, synced and removed",
        why: "It proves ownership and a writable mount, and that direct writes are not quietly buffered.",
        rule: direct_io,
    },
    Check {
        id: "data_dir.filesystem",
        wanted: "xfs or ext4",
        why: "A memory file system is empty after a reboot, a network one caches and locks in its own way, and an \
              overlay is deleted with its container. XFS is the first choice.",
        rule: filesystem,
    },
    Check {
        id: "data_dir.mount_safety",
        wanted: "writable, without nobarrier, barrier=0, volatile or data=journal",
        why: "Without barriers, or on a volatile overlay, a sync does not reach the medium and a power cut loses \
              acknowledged records. data=journal writes everything twice and buffers direct I/O.",
        rule: mount_safety,
    },
    Check {
        id: "data_dir.noatime",
        wanted: "noatime",
        why: "Recording access times turns reads into writes. The gain is small over relatime, and large over strictatime.",
        rule: noatime,
    },
    Check {
        id: "data_dir.largeio",
        wanted: "largeio on XFS",
        why: "It is customary, but only changes the I/O size that stat suggests, which the broker does not go by.",
        rule: largeio,
    },
    Check {
        id: "data_dir.free_space",
        wanted: "at least 10 GiB, room for a segment, and inodes to spare",
        why: "A full disk refuses writes until something is deleted. Space reserved for root is not counted.",
        rule: free_space,
    },
    Check {
        id: "disk.scheduler",
        wanted: "none on flash, and never bfq",
        why: "Flash has no seeks to save, so reordering requests only costs CPU and latency.",
        rule: scheduler,
    },
    Check {
        id: "disk.write_cache",
        wanted: "either mode, left as the device reports it",
        why: "With a write-back cache a write is durable only once it is flushed. Overriding the mode in sysfs does \
              not turn the cache off; it stops the flushes.",
        rule: write_cache,
    },
];

pub(super) struct DataDir {
    /// The directory with links resolved or, if it does not exist yet, its nearest ancestor that does.
    judged: PathBuf,
    exists: bool,
    mount: Fact<Mount>,
}

impl DataDir {
    pub fn locate(context: &Context, path: &Path) -> Fact<Self> {
        let (judged, exists) = match context.host.is_live() {
            true => probes::nearest_existing(path).map_err(|error| Unknown::io(path, &error))?,
            false => (as_written(path)?, true),
        };
        let mount = context.mounts().and_then(|mounts| {
            let id = context.host.is_live().then(|| probes::mount_id(&judged)).flatten();
            id.and_then(|id| mounts.by_id(id)).map_or_else(|| mounts.holding(&judged), Ok).cloned()
        });
        Ok(Self { judged, exists, mount })
    }

    fn describe(&self, found: impl std::fmt::Display) -> String {
        match self.exists {
            true => found.to_string(),
            false => format!("{found} (judged by {}, as the directory does not exist yet)", self.judged.display()),
        }
    }
}

fn as_written(path: &Path) -> Fact<PathBuf> {
    if path.is_relative() {
        return Err(Unknown::new(path, "a relative path cannot be found in a snapshot's mount table"));
    }
    let mut plain = PathBuf::new();
    for step in path {
        if step == ".." {
            plain.pop();
        } else {
            plain.push(step);
        }
    }
    Ok(plain)
}

fn located(directory: &Fact<DataDir>) -> Fact<&DataDir> {
    directory.as_ref().map_err(Unknown::clone)
}

fn mount(directory: &Fact<DataDir>) -> Fact<&Mount> {
    located(directory)?.mount.as_ref().map_err(Unknown::clone)
}

fn direct_io(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let Some(needs) = context.sharded() else { return Ok(Verdict::skip("matters only with direct I/O")) };
    if !context.host.is_live() {
        return Ok(Verdict::skip(NEEDS_LIVE_HOST));
    }
    let in_memory = mount(directory).is_ok_and(|mount| mount.filesystem == "tmpfs");
    let directory = match directory {
        Ok(directory) => directory,
        Err(out_of_reach) => return Ok(Verdict::new(Fail, out_of_reach, format!("correct the path, or {OWNER_FIX}"))),
    };
    let alignment = needs.alignment.max(512);
    let verdict = match probes::direct_write(&directory.judged, alignment as usize, context.workload.flush_probe) {
        Err(refusal) => {
            let fix = match refusal.error.raw_os_error() {
                Some(libc::EACCES | libc::EPERM) => OWNER_FIX,
                Some(libc::EROFS) => "mount it read-write; under systemd, name it in ReadWritePaths=",
                Some(libc::ENOSPC | libc::EDQUOT) => "free some space, or grow the volume",
                Some(libc::ENOTDIR) => "name a directory, not a file",
                _ => MOVE_FIX,
            };
            Verdict::new(Fail, format!("{} failed: {}", refusal.step, refusal.error), fix)
        }
        Ok(required) if in_memory || required == Some(0) => {
            Verdict::new(Fail, "O_DIRECT is accepted, but the writes are buffered", MOVE_FIX)
        }
        Ok(Some(required)) => {
            let found = format!("works; the disk needs {required}-byte alignment and the broker uses {alignment}");
            Verdict::pass_if(alignment.is_multiple_of(required), Fail, found, "use a volume with smaller blocks")
        }
        Ok(None) => Verdict::pass("works; the alignment is not reported"),
    };
    Ok(Verdict { found: directory.describe(verdict.found), ..verdict })
}

fn filesystem(_: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let Mount { filesystem, point, .. } = mount(directory)?;
    let found = located(directory)?.describe(format_args!("{filesystem} at {}", point.display()));
    Ok(match filesystem.as_str() {
        "xfs" | "ext4" => Verdict::pass(found),
        "tmpfs" | "devtmpfs" | "ramfs" | "cifs" | "smb3" | "9p" => Verdict::new(Fail, found, MOVE_FIX),
        network if network.starts_with("nfs") => Verdict::new(Fail, found, MOVE_FIX),
        _ => Verdict::new(Warn, found, MOVE_FIX),
    })
}

/// A container's mount points are not the host's, so no command can be given for one.
fn remount(context: &Context, mount: &Mount, change: &str, command: String) -> String {
    match context.in_container {
        true => context.on_host(format!("mount the volume behind {} {change}", shell_word(&mount.point))),
        false => command,
    }
}

fn mount_safety(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let mount = mount(directory)?;
    let present = ["ro", "nobarrier", "barrier=0", "volatile", "fsync=volatile", "data=journal"]
        .into_iter()
        .filter(|option| mount.has_option(option) || mount.has_superblock_option(option));
    let options = joined(present, ",");
    let fix = format!("mount {} again without {options}, and change /etc/fstab to match", shell_word(&mount.point));
    let fix = remount(context, mount, &format!("without {options}"), fix);
    Ok(match options.as_str() {
        "" => Verdict::pass("no unsafe option"),
        "data=journal" => Verdict::new(Warn, options, fix),
        _ => Verdict::new(Fail, options, fix),
    })
}

fn noatime(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let mount = mount(directory)?;
    let found = ["noatime", "relatime"].into_iter().find(|option| mount.has_option(option)).unwrap_or("strictatime");
    let fix = format!("mount -o remount,noatime {} (and in /etc/fstab)", shell_word(&mount.point));
    Ok(Verdict::pass_if(found == "noatime", Warn, found, remount(context, mount, "with noatime", fix)))
}

fn largeio(_: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    Ok(match mount(directory)? {
        mount if mount.filesystem != "xfs" => Verdict::skip("only XFS has this option"),
        mount if mount.has_superblock_option("largeio") => Verdict::pass("largeio"),
        _ => Verdict::new(Info, "not set", "none needed"),
    })
}

fn free_space(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    if !context.host.is_live() {
        return Ok(Verdict::skip(NEEDS_LIVE_HOST));
    }
    let path = &located(directory)?.judged;
    let volume = nix::sys::statvfs::statvfs(path).map_err(|errno| Unknown::io(path, &errno.into()))?;
    let free = volume.blocks_available().saturating_mul(volume.fragment_size());
    // A file system that does not count inodes reports none in total.
    let inodes = (volume.files() > 0).then_some(volume.files_available());
    Ok(judge_space(free, inodes, context.workload.segment_bytes))
}

fn judge_space(free: u64, inodes: Option<u64>, segment_bytes: u64) -> Verdict {
    let fix = "free some space, or grow the volume";
    if inodes == Some(0) {
        Verdict::new(Fail, format!("{} free, but no inode for a new segment", size(free)), fix)
    } else if free < segment_bytes {
        Verdict::new(Fail, format!("{} free, less than one segment of {}", size(free), size(segment_bytes)), fix)
    } else {
        Verdict::pass_if(free >= 10 * GIB, Warn, format!("{} free", size(free)), fix)
    }
}

fn disk_name(disk: &Path) -> String {
    disk.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn scheduler(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let (mut status, mut found, mut fixes) = (Pass, Vec::new(), Vec::new());
    for disk in mount(directory)?.disks(context.host)? {
        let (name, queue) = (disk_name(&disk), disk.join("queue"));
        let scheduler = context.host.parse(queue.join("scheduler"), "a choice in brackets", active_choice)?;
        let rotational = context.host.number(queue.join("rotational"))? != 0;
        let merges = optional(context.host.number(queue.join("nomerges")))?;
        let merges = merges.map(|mode| format!(", nomerges={mode}")).unwrap_or_default();
        found.push(format!("{name}: {scheduler} ({}{merges})", if rotational { "rotational" } else { "flash" }));
        if scheduler == "bfq" || (!rotational && scheduler != "none") {
            status = if scheduler == "bfq" || status == Warn { Warn } else { Info };
            let better = if rotational { "mq-deadline" } else { "none" };
            fixes.push(format!("echo {better} > {}", shell_word(format!("/sys/block/{name}/queue/scheduler"))));
        }
    }
    if found.is_empty() {
        return Ok(Verdict::skip(NO_DISK));
    }
    let fix = context.on_host(format!("{} (and in a udev rule)", joined(fixes, "; ")));
    Ok(Verdict::pass_if(status == Pass, status, joined(found, "; "), fix))
}

fn write_cache(context: &Context, directory: &Fact<DataDir>) -> Fact<Verdict> {
    let mut found = Vec::new();
    for disk in mount(directory)?.disks(context.host)? {
        let mode = context.host.parse(disk.join("queue/write_cache"), "write back or write through", |text| {
            ["write back", "write through"].into_iter().find(|mode| *mode == text)
        })?;
        let fua = optional(context.host.number(disk.join("queue/fua")))?;
        found.push(format!(
            "{}: {mode}{}",
            disk_name(&disk),
            fua.map(|fua| format!(", fua={fua}")).unwrap_or_default()
        ));
    }
    Ok(if found.is_empty() { Verdict::skip(NO_DISK) } else { Verdict::new(Info, joined(found, "; "), "none needed") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn space_is_judged_by_bytes_and_by_inodes_where_they_are_counted() {
        assert_eq!(judge_space(10 * GIB, None, GIB).status, Pass);
        assert_eq!(judge_space(9 * GIB, Some(5), GIB).status, Warn);
        assert_eq!(judge_space(GIB - 1, Some(5), GIB).status, Fail);
        assert_eq!(judge_space(100 * GIB, Some(0), GIB).status, Fail);
    }
}
