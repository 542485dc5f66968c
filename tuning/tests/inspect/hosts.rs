//! Whole hosts, and what is printed about them.

use corelane_tuning::Status::{Fail, Info, Pass, Skip, Unknown, Warn};
use corelane_tuning::{DirtyPages, Engine, check_ids};

use crate::fixture::{CONTAINER, DEBIAN, Fixture, TUNED, assignments};

#[test]
fn a_tuned_server_has_nothing_to_fix() {
    let host = Fixture::new(TUNED);
    assert_eq!([host.ids(Fail), host.ids(Warn), host.ids(Unknown)].concat(), [""; 0]);
    assert_eq!(host.ids(Info), ["disk.write_cache"]);
    assert_eq!(host.ids(Skip), ["io_uring.probe", "data_dir.direct_io", "data_dir.free_space"]);
    assert_eq!(host.check("disk.scheduler").found, "nvme0n1: none (flash); nvme1n1: none (flash)");
    assert_eq!(assignments(&host.report().sysctl_file()), [""; 0]);
    assert!(host.report().is_fit(true));
}

#[test]
fn stock_debian_runs_but_is_not_tuned() {
    let host = Fixture::new(DEBIAN);
    let untuned = ["vm.swappiness", "vm.dirty_background_ratio", "vm.max_map_count", "net.core.rmem_max"];
    assert_eq!(host.ids(Warn), [&untuned[..], &["net.core.wmem_max", "data_dir.noatime"]].concat());
    assert_eq!(host.ids(Unknown), [""; 0]);
    assert!(host.report().is_fit(false) && !host.report().is_fit(true));
}

fn sysctls_not_passing(host: &Fixture) -> Vec<&'static str> {
    let is_sysctl = |id: &str| ["vm.", "net.", "fs.", "kernel."].iter().any(|prefix| id.starts_with(prefix));
    let checks = host.report().checks.into_iter();
    checks.filter(|check| is_sysctl(check.id) && !matches!(check.status, Pass | Skip)).map(|check| check.id).collect()
}

#[test]
fn the_emitted_file_fixes_every_sysctl_that_matters() {
    let mut host = Fixture::new(DEBIAN).with("proc/sys/net/ipv4/tcp_wmem: 8192 16384 65536");
    host.needs().shards = Some(32);
    let emitted = host.report().sysctl_file();
    assert!(assignments(&emitted).contains(&"net.ipv4.tcp_wmem = 8192 65536 2048000"), "{emitted}");
    host.apply(&emitted);
    assert_eq!(sysctls_not_passing(&host), ["vm.dirty_ratio"], "direct I/O gains nothing from a higher one");
    assert_eq!(assignments(&host.report().sysctl_file()), [""; 0]);
}

#[test]
fn the_emitted_background_limit_does_not_overtake_the_other() {
    let host = Fixture::new(TUNED).with("proc/sys/vm/dirty_background_ratio: 0\nproc/sys/vm/dirty_ratio: 4");
    host.apply(&host.report().sysctl_file());
    assert_eq!(sysctls_not_passing(&host), [""; 0]);
}

#[test]
fn the_packaged_unit_does_not_delete_data_kept_in_tmp() {
    let unit = include_str!("../../../packaging/corelane.service");
    assert!(!unit.lines().any(|line| line.starts_with("PrivateTmp") || line.starts_with("DynamicUser")));
}

#[test]
fn kafka_is_advised_a_high_dirty_ratio_and_needs_no_io_uring() {
    let mut host = Fixture::new(DEBIAN).with("proc/sys/kernel/io_uring_disabled: 2");
    host.workload.engine = Engine::PageCache;
    for id in ["kernel.io_uring_disabled", "io_uring.seccomp", "rlimit.memlock", "fs.pipe-max-size", "cpu.affinity"] {
        assert_eq!(host.check(id).status, Skip, "{id}");
    }
    assert!(host.check("vm.dirty_ratio").fix.contains("only with replication"));
    let emitted = host.report().sysctl_file();
    assert!(emitted.contains("vm.dirty_ratio = 60") && emitted.contains("only with replication"), "{emitted}");
    host.apply(&emitted);
    assert_eq!(sysctls_not_passing(&host), [""; 0]);
}

#[test]
fn the_packaged_file_tunes_stock_debian() {
    let host = Fixture::new(DEBIAN);
    host.apply(include_str!("../../../packaging/60-corelane.conf"));
    assert_eq!(sysctls_not_passing(&host), ["vm.dirty_ratio"]);
}

#[test]
fn the_packaged_unit_sets_limits_that_pass() {
    let unit = include_str!("../../../packaging/corelane.service");
    let limit = |name| unit.lines().find_map(|line| line.strip_prefix(name)).unwrap().replace("infinity", "unlimited");
    let (files, memory) = (limit("LimitNOFILE="), limit("LimitMEMLOCK="));
    let host = Fixture::new(CONTAINER)
        .with(&format!("proc/self/limits:\n  Max open files 1 {files} files\n  Max locked memory 1 {memory} bytes"));
    assert_eq!((host.check("rlimit.nofile").status, host.check("rlimit.memlock").status), (Pass, Pass));
}

#[test]
fn a_container_is_judged_on_what_it_shows() {
    let host = Fixture::new(CONTAINER);
    assert_eq!(host.ids(Fail), ["rlimit.memlock"]);
    let swappiness = host.check("vm.swappiness");
    assert_eq!((swappiness.status, &*swappiness.found), (Unknown, "/proc/sys/vm/swappiness: does not exist"));
    assert_eq!(host.check("cgroup.memory").found, "1 GiB, set by /sys/fs/cgroup/memory/memory.limit_in_bytes");
    assert_eq!(host.check("cgroup.cpu").found, "a quota of 2.50 cores for 2 shards");
    assert_eq!(host.check("data_dir.filesystem").status, Warn);
    assert_eq!(host.check("disk.scheduler").status, Skip);
    assert!(host.check("vm.max_map_count").fix.starts_with("on the host"));
    assert!(host.check("data_dir.noatime").fix.starts_with("on the host"));
    assert!(host.report().sysctl_file().contains("could not be judged: vm.swappiness,"));
    assert!(host.check("net.core.somaxconn").fix.contains("docker run --sysctl net.core.somaxconn=4096"));
}

#[test]
fn nothing_passes_on_a_host_that_shows_nothing() {
    assert_eq!(Fixture::new("proc/version: Linux").ids(Pass), [""; 0]);
}

#[test]
fn nonsense_in_any_one_file_is_survived_and_never_fails_the_host() {
    let paths = TUNED.lines().filter(|line| !line.starts_with([' ', '#']) && !line.contains(" -> "));
    for path in paths.map(|line| line.split_once(':').unwrap().0) {
        let host = Fixture::new(TUNED);
        for nonsense in [&b""[..], b"\xff\xfe\0", b"-7", b"99999999999999999999999"] {
            host.write(path, nonsense);
            assert_eq!(host.report().checks.len(), check_ids().count());
            assert!(host.report().is_fit(false) || path.ends_with("io_uring_group"), "{path}: {nonsense:?}");
        }
    }
}

#[test]
fn links_do_not_lead_out_of_a_snapshot() {
    for target in ["/proc/sys/vm/swappiness", "../../../../../../../../../proc/sys/vm/swappiness"] {
        let host = Fixture::new(CONTAINER).with(&format!("proc/sys/vm/max_map_count -> {target}"));
        assert_eq!(host.check("vm.max_map_count").status, Unknown, "{target}");
    }
    let looped = Fixture::new(CONTAINER).with("proc/sys/vm/max_map_count -> /proc/sys/vm/max_map_count");
    assert_eq!(looped.check("vm.max_map_count").status, Unknown);
    assert!(looped.check("vm.max_map_count").found.contains("symbolic links"));
}

#[test]
fn json_has_one_entry_per_check_and_directory() {
    let mut host = Fixture::new(TUNED);
    host.workload.data_dirs.push("/other".into());
    host.workload.ignore.push("vm.swappiness".into());
    let json = serde_json::to_value(host.report()).unwrap();
    let entries =
        |id: &str| json["checks"].as_array().unwrap().iter().filter(|entry| entry["id"] == id).collect::<Vec<_>>();
    let [swappiness] = entries("vm.swappiness")[..] else { panic!("{json}") };
    assert_eq!(
        swappiness.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["fix", "found", "id", "status", "wanted", "why"]
    );
    assert_eq!(swappiness["status"], "skip");
    let [data, other] = entries("data_dir.noatime")[..] else { panic!("{json}") };
    assert_eq!([&data["status"], &other["status"], &other["path"]], ["pass", "warn", "/other"]);
}

#[test]
fn a_strange_path_stays_text() {
    let mut host = Fixture::new(DEBIAN).with(r"proc/self/mountinfo: 1 1 8:2 / /a\012\033[31m;b rw - ext4 /dev/sda2 rw");
    host.workload.data_dirs = vec!["/a\n\x1b[31m;b".into()];
    let line = host.check("data_dir.noatime").to_string();
    assert!(line.contains(r"remount,noatime '/a\n\u{1b}[31m;b'") && !line.contains('\n'), "{line}");
    assert!(!host.report().text(false).contains('\x1b'));
    assert!(host.report().text(true).contains("\x1b[1;33mwarn"));
}

#[test]
fn dirty_pages_are_placed_against_both_thresholds() {
    for (dirty, state) in [(90, "ok"), (140, "in the background"), (160, "slowed"), (190, "stalled")] {
        let counts = "nr_writeback 10\n  nr_dirty_background_threshold 100\n  nr_dirty_threshold 200";
        let host = Fixture::new(&format!("proc/vmstat:\n  {counts}\n  nr_dirty {dirty}"));
        assert!(DirtyPages::read(&host.host()).unwrap().row().ends_with(state), "{dirty}");
        assert_eq!(host.check("vmstat.dirty").status, if state == "ok" { Pass } else { Info });
    }
}

#[test]
fn the_manual_names_every_check() {
    let manual = include_str!("../../../docs/tuning.md");
    assert_eq!(check_ids().filter(|id| !manual.contains(&format!("`{id}`"))).collect::<Vec<_>>(), [""; 0]);
}
