import json
import subprocess

import pytest
from harness import BINARY, wait_until

BENCH = BINARY.with_name("corelane-bench")
PARTITIONS = 6


@pytest.mark.skipif(not BENCH.is_file(), reason=f"{BENCH} does not exist")
def test_only_an_idempotent_load_survives_the_death_of_a_leader(make_cluster, cleanup):
    cluster = make_cluster({"broker.heartbeat.interval.ms": 200, "broker.session.timeout.ms": 1500}).start()

    def under_load(*options):
        topic = cluster.create_topic(partitions=PARTITIONS)
        load = f"--partitions {PARTITIONS} --partitions-per-request 2 --rate 500 --duration 1h"
        wiring = ["--brokers", cluster.address, "--topic", topic.name, "--json", "--quiet", "--spin", "0us"]
        command = [BENCH, *load.split(), *wiring, *options]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
        cleanup.callback(process.kill)
        with cluster.leader(topic).connect() as client:
            wait_until(lambda: client.list_offset(topic).offset > 0, "the load to begin")
        return process

    plain, idempotent = under_load(), under_load("--idempotent", "--max-bytes", "2000K")
    cluster[1].kill()
    assert "only a run with --idempotent can retry" in plain.communicate(timeout=60)[1]
    assert plain.returncode == 1
    output, errors = idempotent.communicate(timeout=120)
    assert idempotent.returncode == 0, errors
    (run,) = json.loads(output)["runs"]
    assert run["interruptions"] >= 1
    assert run["records_stored"] == run["records_checked"] == 2000
