import json
import subprocess

import pytest
from harness import BINARY, wait_until
from harness.clients import consume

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


@pytest.mark.skipif(not BENCH.is_file(), reason=f"{BENCH} does not exist")
@pytest.mark.parametrize("rate", ["max", "50"])
def test_every_transaction_that_is_counted_was_committed(broker, raw, rate):
    topic = raw.create_topic(partitions=3)
    load = f"transactions --producers 2 --partitions 3 --rate {rate} --warmup 0s --duration 500ms --json --quiet"
    command = [BENCH, *load.split(), "--brokers", broker.address, "--topic", topic.name]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    (run,) = json.loads(done.stdout)["runs"]
    assert len(consume(broker, topic, {"isolation.level": "read_committed"})) == 2 * run["transactions_checked"] > 0
    assert run["ack_latency_us"]["p50"] <= run["transaction_latency_us"]["p50"]
