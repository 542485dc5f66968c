"""Deleting old segments, by time and by size."""

import socket

import pytest
from harness import EARLIEST, Broker, ErrorCode, Record, decode_batches, values_of, wait_until
from harness.batches import now_ms
from harness.raw_client import fetch_fields, fetched

MIB, HOUR = 1 << 20, 3_600_000
OFTEN = {"log.initial.task.delay.ms": 0, "log.retention.check.interval.ms": 50}
# Two do not fit in a segment of 1 MiB.
LARGE = bytes(600_000)


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("retention"), OFTEN | {"log.segment.bytes": MIB}) as shared:
        yield shared.start()


def await_start(raw, topic, offset):
    wait_until(lambda: raw.list_offset(topic, EARLIEST).offset >= offset, f"the log to start at {offset}")
    assert raw.list_offset(topic, EARLIEST).offset == offset


def await_a_whole_check(raw):
    """Each shard has then looked at all its partitions since the call."""
    witness = raw.create_topic({"retention.ms": 1}, partitions=2)
    for end in (1, 2):
        for partition in range(2):
            raw.append(witness, [Record(b"", timestamp=1)], partition)
        wait_until(
            lambda end=end: all(raw.list_offset(witness, EARLIEST, it).offset == end for it in (0, 1)), "a check"
        )


def test_segments_expire_by_their_newest_timestamp_and_only_from_the_start(broker, raw):
    topic = raw.create_topic({"retention.ms": HOUR})
    old, new = Record(LARGE, timestamp=now_ms() - 2 * HOUR), Record(b"new")
    for records in [[old], [old], [old, new], [old], [old]]:
        raw.append(topic, records)
    await_start(raw, topic, 2)
    await_a_whole_check(raw)
    assert raw.read_values(topic, offset=2) == [LARGE, b"new", LARGE, LARGE]
    assert raw.fetch(topic, 1).error_code == ErrorCode.offset_out_of_range
    wait_until(lambda: [int(file.stem) for file in broker.segments(topic)][:1] == [2], "the files to go")


def test_at_least_retention_bytes_stay(raw):
    topic = raw.create_topic({"retention.bytes": 2 * len(LARGE) + 1000})
    for _ in range(7):
        raw.append(topic, [LARGE])
    await_a_whole_check(raw)
    await_start(raw, topic, 4)


@pytest.mark.parametrize("crash", [False, True], ids=["SIGTERM", "SIGKILL"])
def test_an_emptied_log_keeps_its_offsets_over_a_restart(make_broker, crash):
    broker = make_broker(OFTEN | {"log.retention.ms": 100}).start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"a", b"b", b"c"])
        await_start(raw, topic, 3)
        # A later write to the same journal shows that the deletion is durable.
        raw.append(topic, [Record(b"d", timestamp=now_ms() + HOUR // 2)])
    broker.settings["log.retention.ms"] = -1
    with broker.restart(crash=crash).connect() as raw:
        assert raw.list_offset(raw.await_topic(topic), EARLIEST).offset == 3
        assert raw.append(topic, [b"e"]) == 4
        assert raw.read_values(topic, offset=3) == [b"d", b"e"]


@pytest.mark.parametrize(
    ("config", "timestamp"),
    [
        ({"cleanup.policy": "compact", "retention.ms": 1, "retention.bytes": 0}, 1),
        ({"retention.ms": -1}, 1),
        ({"retention.ms": HOUR}, -1),
    ],
    ids=["compact only", "no limit", "no timestamp"],
)
def test_what_does_not_expire(raw, config, timestamp):
    topic = raw.create_topic(config)
    for key in (b"a", b"b", b"c"):
        raw.append(topic, [Record(LARGE, key, timestamp)])
    await_a_whole_check(raw)
    assert len(raw.read_values(topic)) == 3


def test_records_without_timestamps_expire_by_the_brokers_clock(raw):
    topic = raw.create_topic({"retention.ms": 200})
    for _ in range(3):
        raw.append(topic, [Record(LARGE, timestamp=-1)])
    await_start(raw, topic, 3)


def test_a_response_under_way_outlives_its_segment(make_broker):
    broker, size = make_broker(OFTEN).start(), 32 * MIB
    values = [bytes([number]) * 1_000_000 for number in range(33)]
    with broker.connect() as raw:
        topic = raw.create_topic({"segment.bytes": size, "retention.bytes": size})
        for value in [*values, LARGE]:
            raw.append(topic, [value])
    with broker.restart().connect() as raw, broker.connect() as slow:
        # This reads too, so the slow reader is the second, and is served by splice.
        raw.await_topic(topic)
        # Far more than the sockets hold, so most is unsent when the file is deleted.
        slow.send("fetch", 12, **fetch_fields(topic, {0: 0}, partition_max_bytes=size, max_bytes=size))
        slow.socket.recv(1, socket.MSG_PEEK)
        for value in values:
            raw.append(topic, [value])
        wait_until(lambda: int(broker.segments(topic)[0].stem) > 0, "the first segment to go")
        received = values_of(decode_batches(fetched(slow.receive())[0].records))
    assert broker.has_spliced()
    assert len(received) > 10
    assert received == values[: len(received)]
