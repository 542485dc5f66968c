"""Damage in segments, and how replicas repair it without giving up the only good copy of a record."""

import json

import pytest
from harness import ErrorCode, Record, encode_batch, values_of, wait_until
from test_log_commands import findings, flip
from test_replication import QUICK, append, await_repair, get, leave_only, read, records_of

COMPACTED = {"cleanup.policy": "compact", "segment.bytes": 1 << 20}
VALUES = [bytes([n]) * 200_000 for n in range(7)]


@pytest.fixture
def pair(make_cluster):
    """Two brokers that compact only when asked."""
    settings = {"log.cleaner.backoff.ms": 3_600_000, "memory.limit.bytes": 128 << 20, "shard.count": 1}
    return make_cluster(QUICK | settings, size=2, controllers=1).start()


def stopped_with(cluster, keys, config=None):
    """A topic of two segments, which both brokers are known to have whole, and which 1 will lead."""
    topic = cluster.create_topic(COMPACTED | {"min.insync.replicas": 2} | (config or {}), assignment=[[1, 2]])
    for key, value in zip(keys, VALUES, strict=True):
        append(cluster, topic, [Record(value, bytes([key]))])
    cluster[2].stop()
    return topic


def repairs(broker):
    return broker.log().count(" repaired ")


def test_replicas_that_are_damaged_in_different_batches_mend_each_other(pair):
    topic = stopped_with(pair, b"abcdefg")
    pair[1].stop()
    sound = [file.read_bytes() for file in pair[1].segments(topic)]
    flip(pair[1].segments(topic)[0], 100)
    flip(pair[2].segments(topic)[0], 700_000)
    pair[2].segments(topic)[1].unlink()
    pair.start()

    def is_served():
        with pair.leader(topic).connect() as client:
            return not any(client.fetch(topic, offset, max_bytes=1).error_code for offset in range(7))

    wait_until(lambda: is_served() and repairs(pair[1]) == 1, "broker 1 to be mended")
    pair.await_isr(topic)
    # Its flipped bit is found by the read that meets it.
    pair[1].restart()
    pair.await_isr(topic)
    wait_until(lambda: is_served() and repairs(pair[2]) == 2, "broker 2 to be mended")
    assert values_of(read(pair, topic)) == VALUES
    for broker in pair.running():
        broker.stop()
        assert [file.read_bytes() for file in broker.segments(topic)] == sound
        assert findings(broker.data_dir) == []


@pytest.mark.parametrize("damaged", [1, 3])
def test_a_batch_inside_a_damaged_record_is_not_taken_for_one_of_the_log(pair, damaged):
    topic = pair.create_topic({"min.insync.replicas": 2}, assignment=[[1, 2]])
    values = [b"value %d" % n + encode_batch([b"inner"], base_offset=n) + b"." * 80 for n in range(4)]
    for value in values:
        append(pair, topic, [value])
    pair[2].stop()
    pair[1].stop()
    (file,) = pair[1].segments(topic)
    sound = file.read_bytes()
    flip(file, sound.index(values[damaged]))
    pair.start(1).start().await_isr(topic)

    def ask():
        with pair[1].connect() as client:
            client.fetch(topic, damaged)

    wait_until(lambda: ask() or repairs(pair[1]), "broker 1 to be mended")
    pair[1].stop()
    assert file.read_bytes() == sound


@pytest.mark.parametrize("finder", ["a consumer that asks again", "a key lookup"])
def test_damage_that_no_ordinary_read_checks_is_repaired(pair, finder):
    # The cleaner looks for work at a start, and would find the damage first.
    topic = stopped_with(pair, b"abcdefg", {"min.compaction.lag.ms": 3_600_000})
    pair[1].stop()
    flip(pair[1].segments(topic)[0], 500_000)
    pair.start(1).start().await_isr(topic)
    if finder == "a consumer that asks again":
        with pair[1].connect() as client:
            # A first reader's bytes would be checked at once.
            wait_until(lambda: client.fetch(topic, 0, partition_max_bytes=1) and pair[1].has_spliced(), "a splice")

    def ask():
        if finder == "a key lookup":
            get(pair[1], f"/v1/topics/{topic.name}/keys/c")
        else:
            with pair[1].connect() as client:
                client.fetch(topic, 2)

    await_repair(pair[1], ask)
    leave_only(pair, topic, 1)
    assert values_of(read(pair, topic)) == VALUES


def test_a_replica_discards_its_end_only_once_the_leader_can_supply_all_of_it(pair):
    topic = stopped_with(pair, b"aaaaefg")
    status, report = get(pair[1], f"/v1/topics/{topic.name}/compaction", "POST")
    assert (status, json.loads(report)["partitions"][0]["clean_bytes"] > 0) == (200, True)
    expected = records_of(read(pair, topic))
    assert len(expected) == 4
    pair[1].stop()
    # Broker 1 no longer has the batch that 2 loses, so 2 cannot be mended. And only 2 has the last batch.
    pair[2].segments(topic)[0].unlink()
    last, only_good_copy = pair[1].segments(topic)[-1], pair[2].segments(topic)[-1].read_bytes()
    flip(last, last.stat().st_size - 10)
    pair.start(1).start()

    wait_until(lambda: "copying" in pair[2].log(), "broker 2 to copy afresh")
    leave_only(pair, topic, 2)
    assert records_of(read(pair, topic)) == expected
    assert (repairs(pair[1]), last.read_bytes()[-1000:]) == (1, only_good_copy[-1000:])


def test_damage_with_no_good_copy_is_not_copied_and_other_partitions_go_on(pair):
    topic, healthy = (pair.create_topic(assignment=[[1, 2]]) for _ in range(2))
    pair[2].stop()
    for value in (b"before", b"harmed", b"after"):
        append(pair, topic, [value])
    pair[1].stop()
    (file,) = pair[1].segments(topic)
    damaged = file.read_bytes().replace(b"harmed", b"HARMED")
    file.write_bytes(damaged)
    pair.start()
    wait_until(lambda: f"cannot repair {topic.name}-0 yet" in pair[1].log(), "the repair to be given up for now")
    assert f"{file} is damaged at byte" in pair[1].log()
    pair.await_isr(healthy)
    append(pair, healthy, [b"well"])
    with pair[1].connect() as client:
        assert [client.fetch(topic, n).error_code for n in (0, 1)] == [ErrorCode.none, ErrorCode.corrupt_message]
    pair[2].stop()
    assert (file.read_bytes(), pair[2].segments(topic)[0].read_bytes()) == (
        damaged,
        damaged[: damaged.index(b"ore") + 4],
    )
