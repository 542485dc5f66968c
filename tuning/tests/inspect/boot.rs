//! What the sysctl files will do at the next boot.

use corelane_tuning::Status::{Info, Pass, Warn};

use crate::fixture::{DEBIAN, Fixture, TUNED, assignments};

fn swappiness_with(files: &str) -> String {
    Fixture::new(TUNED).with(files).check("vm.swappiness").found
}

#[test]
fn a_good_value_that_a_file_would_undo_is_reported_and_kept() {
    let host = Fixture::new(TUNED).with("usr/lib/sysctl.d/50-vendor.conf: vm.max_map_count = 262144");
    let finding = host.check("vm.max_map_count");
    assert_eq!(finding.status, Info);
    assert_eq!(finding.found, "1048576 now, but /usr/lib/sysctl.d/50-vendor.conf:1 sets 262144 at the next boot");
    let emitted = host.report().sysctl_file();
    assert_eq!(assignments(&emitted), ["vm.max_map_count = 1048576"]);
    host.apply(&emitted);
    assert_eq!(host.check("vm.max_map_count").status, Pass);
}

#[test]
fn files_are_ordered_by_name_across_directories() {
    let host = Fixture::new(TUNED)
        .with("etc/sysctl.d/99-x.conf: vm.swappiness=1\nlib/sysctl.d/app.conf: vm.swappiness=30")
        .with("etc/sysctl.d/zz.conf.bak: vm.swappiness=40");
    assert!(host.check("vm.swappiness").fix.contains("Remove /lib/sysctl.d/app.conf:1"));
    assert_eq!(
        swappiness_with("etc/sysctl.d/100-x.conf: vm.swappiness=9\nrun/sysctl.d/20-x.conf: vm.swappiness=1"),
        "1"
    );
}

#[test]
fn a_name_in_etc_replaces_or_masks_the_vendors_file() {
    let vendor = "usr/lib/sysctl.d/50-x.conf: vm.swappiness=30";
    assert_eq!(swappiness_with(&format!("{vendor}\netc/sysctl.d/50-x.conf: ; nothing")), "1");
    assert_eq!(swappiness_with(&format!("{vendor}\netc/sysctl.d/50-x.conf -> /dev/null")), "1");
}

#[test]
fn sysctl_conf_counts_at_boot_only_through_a_link() {
    let link = "etc/sysctl.d/99-sysctl.conf -> /etc/sysctl.conf";
    assert!(swappiness_with("etc/sysctl.conf: vm.swappiness=60").ends_with("60 at the next `sysctl --system`"));
    assert!(swappiness_with(&format!("etc/sysctl.conf: vm.swappiness=60\n{link}")).ends_with("60 at the next boot"));
    assert!(swappiness_with("etc/sysctl.conf: vm.swappiness=1").ends_with("which systemd does not read at boot"));
    assert_eq!(swappiness_with(&format!("etc/sysctl.conf: vm.swappiness=1\n{link}")), "1");
}

#[test]
fn a_glob_yields_to_a_named_key_and_to_an_exclusion() {
    assert!(swappiness_with("etc/sysctl.d/a.conf: vm.swap* = 7").contains("sets 7"));
    assert_eq!(swappiness_with("etc/sysctl.d/a.conf: vm.swappiness = 1\n  vm.swap* = 7"), "1");
    assert_eq!(swappiness_with("etc/sysctl.d/a.conf: vm.swap* = 7\n  -vm.swappiness"), "1");
}

#[test]
fn lines_are_read_as_people_type_them() {
    let host = Fixture::new(TUNED);
    for line in [
        &b"vm.swappiness=30"[..],
        b"  vm/swappiness \t=\t 30  \r\n",
        b"-vm.swappiness = 30 # for the database\n",
        b"\xef\xbb\xbf# caf\xe9\nvm.swappiness = 036\n",
        b"vm.swappiness = 1\rvm.swappiness = 0x1e\r",
    ] {
        host.write("etc/sysctl.d/a.conf", line);
        let found = host.check("vm.swappiness").found;
        assert!(found.ends_with("sets 30 at the next boot"), "{}: {found}", line.escape_ascii());
    }
}

#[test]
fn a_line_that_will_not_be_applied_is_pointed_out() {
    let host = Fixture::new(TUNED);
    let utf16: Vec<u8> = "\u{feff}vm.swappiness = 1\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let typed = ["\u{feff}vm.swappiness = 1", "vm.swappiness: 1", "vm.swappiness = \"1\"", "VM.Swappiness = 1"];
    for line in typed.map(str::as_bytes).into_iter().chain([&utf16[..], b"sysctl -w vm.swappiness=1"]) {
        host.write("etc/sysctl.d/a.conf", line);
        let found = host.check("vm.swappiness").found;
        assert_eq!(found, "1; /etc/sysctl.d/a.conf:1 names it but cannot be applied", "{}", line.escape_ascii());
    }
}

#[test]
fn a_ratio_in_a_file_undoes_a_live_limit_in_bytes() {
    let host = Fixture::new(TUNED)
        .with("proc/sys/vm/dirty_background_ratio: 0\nproc/sys/vm/dirty_background_bytes: 268435456")
        .with("etc/sysctl.d/10-x.conf: vm.dirty_background_bytes = 268435456\n  vm.dirty_background_ratio = 10");
    assert_eq!(assignments(&host.report().sysctl_file()), ["vm.dirty_background_bytes = 268435456"]);
}

#[test]
fn a_fix_does_not_lower_what_a_file_already_asks_for() {
    let host = Fixture::new(DEBIAN).with("etc/sysctl.d/10-x.conf: vm.max_map_count = 2000000");
    assert_eq!(host.check("vm.max_map_count").status, Warn);
    assert!(assignments(&host.report().sysctl_file()).contains(&"vm.max_map_count = 2000000"));
    let dropping = Fixture::new(TUNED)
        .with("proc/sys/net/core/netdev_max_backlog: 500\nproc/net/softnet_stat: 1 a 0")
        .with("etc/sysctl.d/10-x.conf: net.core.netdev_max_backlog = 8000");
    assert_eq!(assignments(&dropping.report().sysctl_file()), ["net.core.netdev_max_backlog = 8000"]);
}

#[test]
fn a_triple_is_raised_field_by_field_over_both_the_live_value_and_the_files() {
    let host = Fixture::new(TUNED)
        .with("proc/sys/net/ipv4/tcp_rmem: 8192 262144 1000000")
        .with("etc/sysctl.d/99-x.conf: net.ipv4.tcp_rmem = 4096 65536 4000000");
    assert_eq!(assignments(&host.report().sysctl_file()), ["net.ipv4.tcp_rmem = 8192 262144 4000000"]);
    assert!(host.check("net.ipv4.tcp_rmem").fix.contains("Remove /etc/sysctl.d/99-x.conf:1"));
}

#[test]
fn a_files_value_is_not_advised_if_it_falls_short() {
    let host = Fixture::new(TUNED).with("proc/sys/vm/dirty_ratio: 95\netc/sysctl.d/10-x.conf: vm.dirty_ratio = 20");
    assert_eq!(assignments(&host.report().sysctl_file()), ["vm.dirty_ratio = 60"]);
}

#[test]
fn a_harmless_value_that_a_file_would_spoil_is_kept() {
    let host = Fixture::new(TUNED).with("proc/sys/vm/dirty_ratio: 20\netc/sysctl.d/10-x.conf: vm.dirty_ratio = 95");
    assert_eq!(assignments(&host.report().sysctl_file()), ["vm.dirty_ratio = 20"]);
}
