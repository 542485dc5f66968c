//! Facts that only trying can give. These need the live host.

use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use io_uring::{IoUring, Probe, opcode};
use nix::sys::signal::{SigSet, SigmaskHow};

/// The step of a probe that went wrong.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub step: &'static str,
    pub error: io::Error,
}

fn at(step: &'static str) -> impl FnOnce(io::Error) -> Refusal {
    move |error| Refusal { step, error }
}

/// Uses all three io_uring system calls, and returns the names of the `opcodes` that the kernel lacks.
pub(crate) fn ring(opcodes: &[(&'static str, u8)]) -> Result<Vec<&'static str>, Refusal> {
    let mut ring = IoUring::new(2).map_err(at("io_uring_setup"))?;
    let mut probe = Probe::new();
    ring.submitter().register_probe(&mut probe).map_err(at("io_uring_register"))?;
    // SAFETY: a NOP refers to no buffer or descriptor that could end before it completes.
    let pushed = unsafe { ring.submission().push(&opcode::Nop::new().build()) };
    pushed.map_err(io::Error::other).and_then(|()| ring.submit_and_wait(1)).map_err(at("io_uring_enter"))?;
    match ring.completion().next().map(|completion| completion.result()) {
        Some(0) => Ok(opcodes.iter().filter(|(_, code)| !probe.is_supported(*code)).map(|(name, _)| *name).collect()),
        Some(negated) => Err(at("a NOP")(io::Error::from_raw_os_error(-negated))),
        None => Err(at("a NOP")(io::Error::other("it never completed"))),
    }
}

/// The directory with links resolved or, if it does not exist yet, its nearest ancestor that does.
/// The flag says whether it exists.
pub(crate) fn nearest_existing(path: &Path) -> io::Result<(PathBuf, bool)> {
    let path = std::path::absolute(path)?;
    // A directory that is only out of reach, or a link to a volume that is not mounted, may be on another disk.
    let is_absent = |name: &Path| name.symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    let existing = path.ancestors().find(|ancestor| !is_absent(ancestor)).unwrap_or(&path);
    match existing.canonicalize() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err(io::Error::other(format!("the link {existing:?} leads nowhere")))
        }
        resolved => Ok((resolved?, existing == path)),
    }
}

/// An empty file without a name, on the file system that holds `directory` or will hold it once it is made.
pub fn scratch_file(directory: &Path) -> io::Result<File> {
    let nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let path = nearest_existing(directory)?.0.join(format!(".preflight-{}-{nanos}", std::process::id()));
    // Ctrl-C waits until the name is gone again.
    let signals = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path);
    let file = file.and_then(|file| fs::remove_file(&path).map(|()| file));
    signals.thread_set_mask()?;
    file
}

/// Writes one block with `O_DIRECT` in `directory`, and returns the alignment that the file system asks for.
/// That is 0 if it buffers such writes, and `None` if it does not say.
pub(crate) fn direct_write(directory: &Path, alignment: usize, flush: bool) -> Result<Option<u32>, Refusal> {
    let file = scratch_file(directory).map_err(at("creating a file"))?;
    nix::fcntl::fcntl(&file, nix::fcntl::FcntlArg::F_SETFL(nix::fcntl::OFlag::O_DIRECT))
        .map_err(|errno| at("turning on O_DIRECT")(errno.into()))?;

    let buffer = vec![0u8; 2 * alignment];
    let start = buffer.as_ptr().addr().next_multiple_of(alignment) - buffer.as_ptr().addr();
    file.write_all_at(&buffer[start..start + alignment], 0).map_err(at("a direct write"))?;
    if flush {
        file.sync_data().map_err(at("fdatasync"))?;
    }
    let facts = statx(file.as_raw_fd(), c"", libc::AT_EMPTY_PATH, libc::STATX_DIOALIGN);
    Ok(facts.map(|facts| facts.stx_dio_offset_align.max(facts.stx_dio_mem_align)))
}

/// The first field of the path's line in `mountinfo`, on kernels that tell.
pub(crate) fn mount_id(path: &Path) -> Option<u64> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    statx(libc::AT_FDCWD, &path, 0, libc::STATX_MNT_ID).map(|facts| facts.stx_mnt_id)
}

/// `None` unless the kernel filled in the `wanted` field.
fn statx(directory: RawFd, path: &CStr, flags: i32, wanted: u32) -> Option<libc::statx> {
    // SAFETY: `statx` holds only integers, for which zero is valid.
    let mut facts: libc::statx = unsafe { std::mem::zeroed() };
    // SAFETY: `path` ends in NUL and `facts` is writable; both outlive the call.
    let result = unsafe { libc::statx(directory, path.as_ptr(), flags, wanted, &raw mut facts) };
    (result == 0 && facts.stx_mask & wanted != 0).then_some(facts)
}
