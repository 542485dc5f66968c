//! One rule at a time, on the tuned host with a few files changed.

use corelane_tuning::Status::{self, Fail, Info, Pass, Skip, Unknown, Warn};

use crate::fixture::{Fixture, TUNED, assignments};

#[track_caller]
fn assert_statuses(id: &str, path: &str, cases: &[(&str, Status)]) {
    for (content, status) in cases {
        let finding = Fixture::new(TUNED).with(&format!("{path}: {content}")).check(id);
        assert_eq!(finding.status, *status, "{content}: {finding}");
    }
}

#[track_caller]
fn assert_sysctl(id: &str, cases: &[(&str, Status)]) {
    assert_statuses(id, &format!("proc/sys/{}", id.replace('.', "/")), cases);
}

#[test]
fn sysctls_are_judged_at_their_edges() {
    assert_sysctl("vm.swappiness", &[("0", Info), ("60", Info), ("sixty", Unknown), ("", Unknown)]);
    assert_sysctl("vm.dirty_background_ratio", &[("0", Warn), ("1", Pass), ("9", Pass), ("10", Warn)]);
    assert_sysctl("vm.dirty_ratio", &[("5", Warn), ("6", Info), ("59", Info), ("80", Pass), ("81", Warn)]);
    assert_sysctl("vm.max_map_count", &[("399999", Warn), ("400000", Pass), ("18446744073709551615", Pass)]);
    assert_sysctl("vm.overcommit_memory", &[("1", Warn), ("2", Warn)]);
    assert_sysctl("vm.zone_reclaim_mode", &[("1", Warn)]);
    assert_sysctl(
        "kernel.osrelease",
        &[("4.18.0-553.el8_10", Warn), ("3.10-trunk", Warn), ("6.10", Pass), ("x", Unknown)],
    );
    assert_sysctl("kernel.io_uring_disabled", &[("0", Pass), ("2", Fail), ("7", Unknown)]);
    assert_sysctl("fs.pipe-max-size", &[("65536", Warn)]);
    assert_sysctl("fs.pipe-user-pages-soft", &[("7167", Warn), ("7168", Pass)]);
    assert_sysctl("net.core.rmem_default", &[("65536", Info)]);
    assert_sysctl("net.ipv4.tcp_rmem", &[("1 1 2048000", Pass), ("1 1 2047999", Warn), ("4096 9999999", Unknown)]);
    assert_sysctl("net.ipv4.tcp_window_scaling", &[("0", Warn)]);
    assert_sysctl("net.core.netdev_max_backlog", &[("999", Info)]);
}

#[test]
fn the_bytes_form_of_a_dirty_limit_stands_in_for_the_ratio() {
    let host = Fixture::new(TUNED).with("proc/sys/vm/dirty_background_ratio: 0\nproc/sys/vm/dirty_ratio: 10");
    host.write("proc/sys/vm/dirty_background_bytes", (16u64 << 30).to_string());
    assert_eq!(host.check("vm.dirty_background_ratio").status, Pass);
    assert_eq!(host.check("vm.dirty_ratio").status, Warn, "16 GiB is over a tenth of the memory");
    let host = host.with("proc/sys/vm/dirty_ratio: 0\nproc/sys/vm/dirty_bytes: 34359738368");
    assert_eq!(host.check("vm.dirty_ratio").status, Pass);
}

#[test]
fn io_uring_may_be_reserved_for_a_group_or_a_capability() {
    let outsider = Fixture::new(TUNED).with("proc/sys/kernel/io_uring_group: -1");
    assert_eq!(outsider.check("kernel.io_uring_disabled").status, Fail);
    let root = outsider.with("proc/self/status: CapEff:\t0000000000200000\n  Gid:\t0 0 0 0\n  Groups:");
    assert_eq!(root.check("kernel.io_uring_disabled").status, Pass);
    let rootless = root.with("proc/self/uid_map: 0 1000 1");
    assert_eq!(rootless.check("kernel.io_uring_disabled").status, Fail);
}

#[test]
fn backlogs_depend_on_cookies_and_drops() {
    let host = Fixture::new(TUNED).with("proc/sys/net/ipv4/tcp_max_syn_backlog: 512");
    assert_eq!(host.check("net.ipv4.tcp_max_syn_backlog").status, Info);
    let host = host.with("proc/sys/net/ipv4/tcp_syncookies: 0\nproc/net/softnet_stat: 1 0000000a 0\n  1 00000010 0");
    assert_eq!(host.check("net.ipv4.tcp_max_syn_backlog").status, Warn);
    assert_eq!(host.check("net.core.netdev_max_backlog").found, "1000, with 26 packets dropped since boot");
}

#[test]
fn a_configured_socket_buffer_raises_its_cap() {
    let mut host = Fixture::new(TUNED);
    host.workload.send_buffer_bytes = 8 << 20;
    assert_eq!(assignments(&host.report().sysctl_file()), ["net.core.wmem_max = 8388608"]);
}

#[test]
fn open_files_follow_partitions_segments_and_connections() {
    let mut host = Fixture::new(TUNED).with("proc/sys/fs/nr_open: 1048576");
    (host.workload.partitions, host.workload.partition_bytes) = (100_000, (10 << 30) + 1);
    let finding = host.check("rlimit.nofile");
    assert_eq!(finding.status, Warn);
    assert!(finding.fix.starts_with("sysctl -w fs.nr_open=1101000 "), "{finding}");
    assert!(finding.fix.contains(", then LimitNOFILE=1101000"), "{finding}");
    assert_eq!(assignments(&host.report().sysctl_file()), ["fs.nr_open = 1101000"]);
    host.workload.partitions = u64::MAX;
    assert_eq!(host.check("rlimit.nofile").status, Warn);
    assert_statuses("rlimit.nofile", "proc/self/limits", &[("Max open files 1024 1024 files", Fail)]);
    assert_statuses("rlimit.nofile", "proc/sys/fs/file-max", &[("50000", Warn)]);
}

#[test]
fn locked_memory_is_counted_over_all_shards() {
    let cases = [("Max locked memory 0 7340032 bytes", Pass), ("Max locked memory 0 7340031 bytes", Warn)];
    assert_statuses("rlimit.memlock", "proc/self/limits", &cases);
}

#[test]
fn the_tightest_cgroup_limit_among_the_ancestors_counts() {
    let mut host = Fixture::new(TUNED)
        .with("sys/fs/cgroup/system.slice/memory.high: 4294967296\nsys/fs/cgroup/system.slice/cpu.max: 150000 100000");
    host.needs().shards = Some(4);
    assert_eq!((host.check("cgroup.memory").status, host.check("cgroup.cpu").status), (Warn, Warn));
    host.needs().pool_bytes = Some(5 << 30);
    assert_eq!(host.check("cgroup.memory").status, Fail);
}

#[test]
fn an_isolated_cpu_can_be_pinned_but_not_one_outside_the_cpuset() {
    let mut host = Fixture::new(TUNED);
    host.needs().cpus = vec![6, 7];
    assert_eq!(host.check("cpu.affinity").status, Pass);
    host.needs().background_cpus = vec![8, 9];
    assert!(host.check("cpu.affinity").fix.starts_with("drop 8-9 "));
    assert_eq!(host.ids(Fail), ["cpu.affinity"]);
}

#[test]
fn interrupts_may_share_a_cpu_that_the_broker_does_not_use() {
    let mut host = Fixture::new(TUNED).with("proc/irq/61/effective_affinity_list: 0");
    assert_eq!(host.check("irq.affinity").status, Info);
    host.needs().cpus = vec![1, 2];
    assert_eq!(host.check("irq.affinity").status, Pass);
}

#[test]
fn choices_in_sysfs_are_judged() {
    let thp = "sys/kernel/mm/transparent_hugepage";
    assert_statuses("memory.thp", &format!("{thp}/enabled"), &[("[always] never", Pass), ("always [never]", Info)]);
    assert_statuses("memory.thp", &format!("{thp}/defrag"), &[("[always] defer", Info), ("always defer", Unknown)]);
    let clock = "sys/devices/system/clocksource/clocksource0/current_clocksource";
    assert_statuses("clock.source", clock, &[("arch_sys_counter", Pass), ("kvm-clock", Pass), ("hpet", Warn)]);
    let scheduler = "sys/devices/pci0/nvme0n1/queue/scheduler";
    assert_statuses("disk.scheduler", scheduler, &[("none [kyber]", Info), ("none [bfq]", Warn)]);
    assert_statuses("cpu.governor", "sys/devices/system/cpu/cpu4/cpufreq/scaling_governor", &[("powersave", Info)]);
    assert_statuses("cpu.numa", "proc/self/status", &[("Cpus_allowed_list:\t0-7\n  Mems_allowed_list:\t0", Info)]);
}

#[test]
fn mounts_are_judged_by_type_and_options() {
    for (id, mount, status) in [
        ("data_dir.filesystem", "rw - nfs4 server:/ rw", Fail),
        ("data_dir.filesystem", "rw - btrfs /dev/sda rw", Warn),
        ("data_dir.mount_safety", "rw - ext4 /dev/sda rw,nobarrier", Fail),
        ("data_dir.mount_safety", "rw - ext4 /dev/sda rw,data=journal", Warn),
        ("data_dir.mount_safety", "rw - ext4 /dev/sda rw,errors=remount-ro", Pass),
        ("data_dir.mount_safety", "ro - ext4 /dev/sda rw", Fail),
        ("data_dir.mount_safety", "rw - overlay overlay rw,volatile", Fail),
        ("data_dir.noatime", "rw,nodiratime - xfs /dev/sda rw", Warn),
        ("data_dir.largeio", "rw - xfs /dev/sda rw", Info),
        ("data_dir.largeio", "rw - ext4 /dev/sda rw", Skip),
    ] {
        assert_statuses(id, "proc/self/mountinfo", &[(&format!("1 1 8:0 / / {mount}"), status)]);
    }
}

#[test]
fn connections_get_only_their_share_of_the_open_file_limit() {
    let mut host = Fixture::new(TUNED).with("proc/self/limits: Max open files 1024 65536 files");
    host.workload.connections = 60_000;
    assert_eq!(host.check("rlimit.nofile").status, Warn);
    host.workload.engine = corelane_tuning::Engine::PageCache;
    assert_eq!(host.check("rlimit.nofile").status, Pass);
}

#[test]
fn nonsense_in_place_of_a_name_or_a_table_is_unknown() {
    for (id, path) in [
        ("clock.source", "sys/devices/system/clocksource/clocksource0/current_clocksource"),
        ("cpu.governor", "sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
        ("cpu.affinity", "sys/fs/cgroup/cpuset.cpus.effective"),
        ("memory.thp", "sys/kernel/mm/transparent_hugepage/defrag"),
        ("disk.scheduler", "sys/devices/pci0/nvme0n1/queue/scheduler"),
        ("disk.write_cache", "sys/devices/pci0/nvme0n1/queue/write_cache"),
        ("irq.affinity", "proc/interrupts"),
    ] {
        let mut host = Fixture::new(TUNED);
        host.needs().cpus = vec![0];
        for nonsense in [&b""[..], b"\xff\xfe\0", b"-7", b"cat: no such file"] {
            host.write(path, nonsense);
            assert_eq!(host.check(id).status, Unknown, "{path}: {nonsense:?}");
        }
    }
}
