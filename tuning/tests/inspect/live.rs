//! The probes, which need a real kernel. They touch only a temporary directory.

use std::fs;

use corelane_tuning::Status::{Fail, Pass, Unknown};
use corelane_tuning::{Engine, Host, inspect};
use tempfile::TempDir;

use crate::fixture::{finding, workload};

fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

#[test]
fn a_directory_yet_to_be_made_is_judged_by_its_ancestor_and_nothing_is_left() {
    let scratch = scratch();
    let report = inspect(&Host::live(), &workload(&scratch.path().join("new/logs")));
    let direct_io = finding(&report, "data_dir.direct_io");
    assert_eq!(direct_io.status, Pass, "{direct_io}");
    assert!(direct_io.found.contains("does not exist yet"), "{direct_io}");
    assert_eq!(fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[test]
fn a_file_is_no_data_directory() {
    let scratch = scratch();
    let file = scratch.path().join("file");
    fs::write(&file, "kept").unwrap();
    assert_eq!(finding(&inspect(&Host::live(), &workload(&file)), "data_dir.direct_io").status, Fail);
    assert_eq!(fs::read_to_string(file).unwrap(), "kept");
}

#[test]
fn the_ring_probe_names_a_missing_operation() {
    let scratch = scratch();
    let mut workload = workload(scratch.path());
    assert_eq!(finding(&inspect(&Host::live(), &workload), "io_uring.probe").status, Pass);
    let Engine::Sharded(needs) = &mut workload.engine else { unreachable!() };
    needs.opcodes = &[("NOP", 0), ("UNHEARD_OF", 250)];
    assert_eq!(finding(&inspect(&Host::live(), &workload), "io_uring.probe").found, "the kernel lacks UNHEARD_OF");
}

#[test]
fn a_link_to_a_volume_that_is_not_there_is_not_judged_by_its_parent() {
    let scratch = scratch();
    std::os::unix::fs::symlink("unmounted/volume", scratch.path().join("data")).unwrap();
    let report = inspect(&Host::live(), &workload(&scratch.path().join("data/logs")));
    let direct_io = finding(&report, "data_dir.direct_io");
    assert!(direct_io.status == Fail && direct_io.found.contains("leads nowhere"), "{direct_io}");
    assert_eq!(finding(&report, "data_dir.filesystem").status, Unknown);
}
