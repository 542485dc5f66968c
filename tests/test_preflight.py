"""`corelane preflight` and the checks at start-up. The rules themselves are tested in `tuning/tests`."""

import contextlib
import errno
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
from harness import BINARY, run_cli, wait_until
from harness.confinement import private_mount, with_limits, without_io_uring

SNAPSHOT_SCRIPT = Path(__file__).parents[1] / "packaging/snapshot-host"


@pytest.fixture
def root(tmp_path):
    """A host of which little is known, and whose map count is too low."""
    files = {
        "proc/sys/vm/max_map_count": "65530",
        "proc/sys/vm/dirty_ratio": "20",
        "proc/sys/vm/dirty_background_ratio": "5",
        "proc/sys/net/core/wmem_max": "4194304",
        "proc/self/limits": "Max open files 1024 100000 files",
        "proc/vmstat": "nr_dirty 7\nnr_writeback 3\nnr_dirty_background_threshold 100\nnr_dirty_threshold 200",
    }
    for name, text in files.items():
        path = tmp_path / "host" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    return tmp_path / "host"


def preflight(*arguments, wrapper=()):
    """Returns the exit status, and the checks by id."""
    command = [*wrapper, BINARY, "preflight", "--json", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.stdout, result.stderr
    return result.returncode, {check["id"]: check for check in json.loads(result.stdout)["checks"]}


def test_a_warning_fails_only_a_strict_run_and_can_be_ignored(root):
    assert preflight("--root", root)[0] == 0
    assert preflight("--root", root, "--strict")[0] == 1
    status, checks = preflight("--root", root, "--strict", "--set", "preflight.ignore=vm.max_map_count")
    assert (status, checks["vm.max_map_count"]["status"]) == (0, "skip")


def test_closed_pipes_leave_the_exit_status_to_the_checks(root):
    reader, writer = os.pipe()
    os.close(reader)
    command = [BINARY, "preflight", "--root", root, "--set", "preflight.ignore=draws.a.warning"]
    with os.fdopen(writer) as closed:
        for flags, status in [([], 0), (["--strict", "--emit-sysctl"], 1), (["--config", "missing"], 2)]:
            assert subprocess.call([*command, *flags], stdout=closed, stderr=closed, timeout=60) == status


def test_an_emitted_file_comes_with_the_reason_for_the_exit_status(root):
    result = run_cli("preflight", "--root", root, "--emit-sysctl", "--strict")
    assert result.returncode == 1
    assert result.stderr.startswith("warn: vm.max_map_count")


def test_a_metadata_directory_of_its_own_is_checked_too(root):
    result = run_cli("preflight", "--root", root, "--json", "--set=log.dirs=/a", "--set=metadata.log.dir=/b")
    checks = json.loads(result.stdout)["checks"]
    assert [check["path"] for check in checks if check["id"] == "data_dir.filesystem"] == ["/a", "/b"]


def test_kafka_is_not_silently_judged_by_corelanes_default_directory(root):
    assert "log.dirs" in run_cli("preflight", "--root", root, "--for", "kafka").stderr


def test_a_misspelt_ignore_is_told_the_nearest_check(root):
    result = run_cli("preflight", "--root", root, "--set", "preflight.ignore=vm.swapiness")
    assert "the nearest is vm.swappiness" in result.stderr


def test_settings_and_load_shape_what_is_wanted(root):
    load = ["--partitions", 1000, "--partition-bytes", 100_000_001, "--connections", 500]
    settings = ["shard.count=1", "log.segment.bytes=2000000", "socket.send.buffer.bytes=8388608"]
    _, checks = preflight("--root", root, *load, *(f"--set={setting}" for setting in settings))
    assert "1000 partitions x 51 segments + 500 connections" in checks["rlimit.nofile"]["wanted"]
    assert "wmem_max=8388608" in checks["net.core.wmem_max"]["fix"]


def test_the_load_defaults_to_what_the_data_directory_holds(tmp_path):
    for partition in ["orders-0", "orders-1", "lost+found"]:
        (tmp_path / partition).mkdir()
        for name in ["0.log", "0.index", "5.log", "9.log"]:
            (tmp_path / partition / name).touch()
    assert "2 partitions x 3 segments" in preflight("--set", f"log.dirs={tmp_path}")[1]["rlimit.nofile"]["wanted"]


def test_a_file_for_a_kafka_cluster_is_accepted_and_advised_a_dirty_ratio(root, tmp_path):
    config = tmp_path / "server.properties"
    config.write_text("broker.id=3\nzookeeper.connect=127.0.0.1:2181\nlog.dirs=/data\nnum.io.threads=8\n")
    result = run_cli("preflight", "--root", root, "--config", config, "--for", "kafka", "--emit-sysctl")
    assert (result.returncode, result.stderr) == (0, "")
    assert "vm.dirty_ratio = 60" in result.stdout
    assert "vm.dirty_ratio" not in run_cli("preflight", "--root", root, "--emit-sysctl").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--root", "missing"], "missing: does not exist"),
        (["--root", "."], "no proc directory"),
        (["--root", ".", "--probe"], "cannot be used with"),
        (["--config", "missing.properties"], "missing.properties"),
        (["--set", "preflight.mode=loud"], "preflight.mode"),
        (["--partitions", "many"], "many"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_cli("preflight", *arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_it_declines(root, no_color, coloured):
    ours, theirs = pty.openpty()
    output = b""
    with subprocess.Popen([BINARY, "preflight", "--root", root], stdout=theirs, env={"NO_COLOR": no_color}):
        os.close(theirs)
        with contextlib.suppress(OSError):  # A terminal's end of file is EIO.
            while chunk := os.read(ours, 65536):
                output += chunk
    os.close(ours)
    assert b"vm.max_map_count" in output
    assert (b"\x1b[" in output) == coloured


def test_watch_follows_the_counts_until_its_reader_goes(root, cleanup):
    command = [BINARY, "preflight", "--root", root, "--watch", "--json"]
    watcher = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    cleanup.callback(watcher.kill)
    first = json.loads(watcher.stdout.readline())
    assert first == {"dirty": 7, "writeback": 3, "background_threshold": 100, "threshold": 200}
    (root / "next").write_text((root / "proc/vmstat").read_text().replace("nr_dirty 7", "nr_dirty 150"))
    (root / "next").replace(root / "proc/vmstat")
    wait_until(lambda: json.loads(watcher.stdout.readline())["dirty"] == 150, "the new count")
    watcher.stdout.close()
    assert watcher.wait(60) == 0


def test_a_snapshot_is_judged_as_the_host_that_it_was_taken_of(tmp_path):
    archive = subprocess.run([SNAPSHOT_SCRIPT], capture_output=True, check=True).stdout
    subprocess.run(["tar", "-xz", "-C", tmp_path], input=archive, check=True)
    data = f"--set=log.dirs={tmp_path.resolve()}"
    live, copied = preflight(data)[1], preflight(data, "--root", tmp_path)[1]
    needs_live_host = {"io_uring.probe", "io_uring.seccomp", "data_dir.direct_io", "data_dir.free_space"}
    for name in live.keys() - needs_live_host - {"vmstat.dirty", "irq.affinity"}:
        assert (name, copied[name]["status"]) == (name, live[name]["status"])


def test_a_seccomp_filter_is_blamed_and_the_sysctl_is_not(tmp_path):
    status, checks = preflight("--set", f"log.dirs={tmp_path}", wrapper=without_io_uring(errno.EPERM))
    assert status == 1
    assert [checks[name]["status"] for name in ("io_uring.probe", "io_uring.seccomp")] == ["fail", "fail"]
    assert "seccomp" in checks["io_uring.probe"]["fix"]
    assert "sysctl" not in checks["io_uring.probe"]["fix"]


def test_a_link_into_a_memory_file_system_is_seen_through(tmp_path):
    with private_mount(tmp_path / "in memory", "tmpfs", "size=8m") as mount:
        (tmp_path / "data").symlink_to(mount.path)
        status, checks = preflight("--set", f"log.dirs={tmp_path}/data", wrapper=mount.wrapper)
    assert status == 1
    assert checks["data_dir.filesystem"]["found"] == f"tmpfs at {mount.path}"
    assert {checks[f"data_dir.{name}"]["status"] for name in ("filesystem", "direct_io", "free_space")} == {"fail"}


def test_the_probe_measures_each_directory_that_it_can_and_leaves_nothing(tmp_path):
    (tmp_path / "file").touch()
    result = run_cli("preflight", "--probe", "--json", "--set", f"log.dirs={tmp_path}/file,{tmp_path}/new")
    refused, measured = json.loads(result.stdout)["probes"]
    assert result.returncode == 1
    assert "Not a directory" in refused["error"]
    latency = measured["sync_latency_us"]
    assert 0 < latency["p50"] <= latency["p99"] <= latency["max"]
    assert measured["write_bytes_per_second"] > 0
    assert os.listdir(tmp_path) == ["file"]


def test_an_interrupted_probe_leaves_nothing(tmp_path):
    command = ["env", "--default-signal=INT", BINARY, "preflight", "--probe", "--set", f"log.dirs={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as probe:
        assert "Measuring" in probe.stderr.readline()
        probe.send_signal(signal.SIGINT)
        assert probe.wait(60) == -signal.SIGINT
    assert os.listdir(tmp_path) == []


def broker_short_of_files(make_broker, settings):
    """A broker that has a finding on any host."""
    return make_broker(settings, wrapper=with_limits(nofile=4096))


def test_a_starting_broker_logs_each_finding_once_and_serves(make_broker):
    broker = broker_short_of_files(make_broker, {}).start()
    wait_until(lambda: "preflight took" in broker.log(), "the checks to be logged")
    (line,) = [line for line in broker.log().splitlines() if "rlimit.nofile" in line]
    assert "found 4096" in line
    assert "LimitNOFILE=65536" in line


def test_enforce_refuses_to_start_until_each_finding_is_ignored(make_broker):
    broker = broker_short_of_files(make_broker, {"preflight.mode": "enforce"})
    status, log = broker.start_and_fail()
    assert status == 1
    assert "rlimit.nofile" in log
    assert "preflight.ignore" in log
    _, checks = preflight("--config", broker.home / "server.properties", wrapper=broker.wrapper)
    findings = [name for name, check in checks.items() if check["status"] in ("warn", "fail")]
    broker.settings["preflight.ignore"] = ",".join(findings)
    broker.start()


def test_off_makes_no_checks(make_broker):
    broker = broker_short_of_files(make_broker, {"preflight.mode": "off"}).start()
    broker.stop()
    assert "preflight" not in broker.log()
