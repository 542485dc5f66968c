"""packaging/seccomp.json, on this kernel and without a container."""

import errno
import json
import subprocess
import sys
from pathlib import Path

import under_seccomp
from harness import BINARY, Record, run_cli
from harness.cli import Cli

PROFILE = Path(__file__).parents[2] / "packaging/seccomp.json"
LOADER = [sys.executable, under_seccomp.__file__]


def test_a_cluster_makes_no_call_that_the_profile_refuses(make_cluster, cleanup, tmp_path):
    # A refusal might be passed over, so here it kills. Only that of clone3 is intended.
    strict = json.loads(PROFILE.read_text()) | {"defaultAction": "SCMP_ACT_KILL_PROCESS"}
    strict["syscalls"].append({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": strict["defaultErrnoRet"]})
    (tmp_path / "strict.json").write_text(json.dumps(strict))
    places = {node_id: {"wrapper": [*LOADER, tmp_path / "strict.json"]} for node_id in (1, 2)}
    cluster = make_cluster(size=2, places=places | {2: {"wrapper": [*LOADER, PROFILE]}}).start()
    for broker in cluster.running():
        assert broker.status("Seccomp") == "2"

    cli, admin = Cli(cluster, cleanup, tmp_path), ["--admin", f"127.0.0.1:{cluster[1].admin_port}"]
    topic = cluster.create_topic({"cleanup.policy": "compact", "segment.bytes": 1 << 20}, assignment=[[1, 2]])
    values = [b"%d" % number * 300_000 for number in range(8)]
    with cluster[1].connect() as raw:
        for number, value in enumerate(values):
            raw.append(topic, [Record(value, b"%d" % (number % 4))])
    assert run_cli("compaction", "run", topic.name, *admin).returncode == 0
    assert run_cli("get", topic.name, "3", "--raw", *admin).stdout == values[7].decode()
    assert cli.ok("consume", topic.name, "--group", "readers", "--exit").split() == values[4:]

    cluster.kill()
    cluster.start()
    assert cli.ok("consume", topic.name, "--exit").split() == values[4:]
    cli.ok("topic", "delete", topic.name)
    for broker in cluster.running():
        broker.stop()


def test_the_profile_has_each_call_that_the_binary_links_to():
    """That covers the rare paths, as far as the C library's functions are named after their calls."""
    symbols = subprocess.check_output(["nm", "--dynamic", "--undefined-only", "--just-symbols", BINARY], text=True)
    names = {symbol.partition("@")[0] for symbol in symbols.split()}
    names |= {name.removesuffix("64") for name in names}
    calls = {name for name in names if (under_seccomp.system_call(name) or -1) >= 0}
    assert "fdatasync" in calls
    assert calls - {name for rule in json.loads(PROFILE.read_text())["syscalls"] for name in rule["names"]} == set()


def test_other_calls_are_refused():
    script = "import os; os.getsid(0)"
    done = subprocess.run([*LOADER, PROFILE, sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert f"[Errno {errno.ENOSYS}]" in done.stderr
