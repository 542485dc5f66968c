"""Writes that a real file system refuses. A limit on the size of files stands in for a failing disk."""

import re
import resource

import pytest
from harness import ErrorCode, encode_batch, values_of, wait_until
from test_replication import QUICK, append, get, leave_only, read

# The signal would otherwise end the process.
SURVIVING = ["sh", "-c", 'trap "" XFSZ && exec "$@"', "sh"]
# The broker's own log and its metadata stay below this.
LIMIT = 2 << 20


def fail_writes(broker):
    """From now on, beyond `LIMIT` in any file."""
    resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (LIMIT, LIMIT))


def await_complaint(broker, ending):
    named = rf"cannot [a-z ]+ {re.escape(str(broker.data_dir))}/\S+{ending}: File too large.* takes no more writes"
    wait_until(lambda: re.search(named, broker.log()), "the log to name the file")


@pytest.mark.parametrize(("ending", "size", "partitions"), [(".log", 300_000, 1), (".journal", 60_000, 8)])
def test_a_failed_write_is_named_and_what_was_acknowledged_stays(make_broker, ending, size, partitions):
    broker = make_broker({"shard.count": 1}, wrapper=SURVIVING).start()
    acknowledged = [[] for _ in range(partitions)]
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=partitions)
        wait_until(lambda: len(list(broker.data_dir.glob("__journal/1/0/*[1-9].journal"))) == 3, "the journal's files")
        if ending == ".log":
            # Until the segment has a file, large batches fill the journal instead.
            acknowledged[0].append(b"first" * (size // 5))
            raw.append(topic, acknowledged[0])
            wait_until(lambda: any(file.stat().st_size for file in broker.segments(topic)), "the segment's file")
        fail_writes(broker)
        for n in range(100):
            value = bytes([n]) * size
            if code := raw.produce(topic, encode_batch([value]), n % partitions).error_code:
                break
            acknowledged[n % partitions].append(value)
        assert (code, len(acknowledged[0]) > 2) == (ErrorCode.kafka_storage_error, True)
        await_complaint(broker, ending)
        status, reason = get(broker, "/v1/ready")
        assert (status, b"File too large" in reason) == (503, True)
        assert [raw.read_values(topic, n) for n in range(partitions)] == acknowledged
    with broker.restart(crash=True).connect() as raw:
        raw.append(raw.await_topic(topic), [b"well again"])
        assert all(raw.read_values(topic, n)[: len(kept)] == kept for n, kept in enumerate(acknowledged))


@pytest.mark.parametrize("replicas", [[2, 1], [1, 2]], ids=["leader", "follower"])
def test_a_replica_whose_writes_fail_steps_aside_and_catches_up_after_a_restart(make_cluster, replicas):
    cluster = make_cluster(QUICK | {"shard.count": 1, "memory.limit.bytes": 128 << 20}, size=2, controllers=1)
    cluster[2].wrapper = SURVIVING
    topic, values = cluster.start().create_topic(assignment=[replicas]), [bytes([n]) * 300_000 for n in range(12)]
    fail_writes(cluster[2])
    for value in values:
        append(cluster, topic, [value])
    await_complaint(cluster[2], "")
    cluster.await_isr(topic, [1])
    cluster[2].restart(crash=True)
    leave_only(cluster, topic, 2)
    # A batch that was refused may be there twice.
    assert list(dict.fromkeys(values_of(read(cluster, topic)))) == values
