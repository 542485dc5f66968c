"""What reaches the disk, and what comes back from it."""

import errno
import os
import random
import re
import shutil

import pytest
from harness import (
    MAX_TIMESTAMP,
    ErrorCode,
    Record,
    clients,
    confinement,
    decode_batches,
    encode_batch,
    values_of,
    wait_until,
)
from harness.batches import now_ms
from harness.raw_client import fetch_fields, fetched, produce_fields

MIB = 1 << 20
SMALL_SEGMENTS = {"segment.bytes": MIB}

clean_and_crash = pytest.mark.parametrize("crash", [False, True], ids=["SIGTERM", "SIGKILL"])


def random_values(count, largest, seed=0):
    """Sizes vary, so that batches end anywhere in a block."""
    rng = random.Random(seed)
    return [rng.randbytes(rng.randint(1, largest)) for _ in range(count)]


def fill(raw, topic, values, partition=0, acks=-1):
    for value in values:
        raw.append(topic, [value], partition, acks)


def test_segments_are_the_batches_as_they_were_fetched(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS)
        fill(raw, topic, random_values(60, 150_000))
        served = raw.read_batches(topic)
    broker.stop()
    segments = {file: decode_batches(file.read_bytes()) for file in broker.segments(topic)}
    assert len(segments) > 3
    assert [batch for batches in segments.values() for batch in batches] == served
    for file, batches in segments.items():
        assert file.name == f"{batches[0].base_offset:020}.log"
        assert file.stat().st_size == sum(len(batch.encode()) for batch in batches) <= MIB


@clean_and_crash
def test_old_segments_are_served_from_any_offset_with_any_limit(make_broker, crash):
    broker, values = make_broker().start(), random_values(200, 100_000)
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS)
        fill(raw, topic, values)
    with broker.restart(crash=crash).connect() as raw:
        raw.await_topic(topic)
        for offset in random.Random(1).sample(range(len(values)), len(values)):
            limit = [1, 4096, 200_000, 5 * MIB][offset % 4]
            records = raw.fetch(topic, offset, partition_max_bytes=limit).records
            received = values_of(decode_batches(records))
            assert received, f"offset {offset}"
            assert received == values[offset : offset + len(received)], f"offset {offset}"
            assert len(records) <= max(limit, len(encode_batch(received[:1])))
    assert [message.value() for message in clients.consume(broker, topic)] == values


def test_a_sealed_segment_is_spliced_from_its_second_reader_on(make_broker):
    broker, values = make_broker().start(), random_values(100, 100_000)
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS)
        fill(raw, topic, values)
    with broker.restart().connect() as raw:
        wait_until(lambda: raw.list_offset(topic).offset == len(values), "the partition to be served")
        for is_second in [False, True]:
            assert raw.read_values(topic, partition_max_bytes=250_000) == values
            assert broker.has_spliced() == is_second


def test_one_answer_mixes_disk_and_memory_and_shards(make_broker):
    broker, old = make_broker().start(), {partition: random_values(20, 200_000, partition) for partition in range(4)}
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS, partitions=4)
        for partition, values in old.items():
            fill(raw, topic, values, partition)
    with broker.restart().connect() as raw:
        raw.append(raw.await_topic(topic), [b"fresh"], 1)
        offsets = {0: 0, 1: 20, 2: 3, 3: 19}
        for _ in range(10):
            raw.send("fetch", 12, **fetch_fields(topic, offsets))
        for _ in range(10):
            for partition, part in fetched(raw.receive()).items():
                received, expected = values_of(decode_batches(part.records)), [*old[partition], b"fresh"]
                assert received
                assert received == expected[offsets[partition] :][: len(received)]


def test_a_reader_that_hangs_up_midway_leaves_nothing_for_the_next(make_broker):
    broker, values = make_broker().start(), random_values(60, 900_000)
    with broker.connect() as raw:
        topic = raw.create_topic({"segment.bytes": 12 * MIB})
        fill(raw, topic, values)
    with broker.restart().connect() as raw:
        raw.await_topic(topic)
        # Going backwards, no read continues or repeats the last, so they are spliced.
        for offset in range(17, 0, -2):
            with broker.connect() as quitter:
                quitter.send("fetch", 12, **fetch_fields(topic, {0: offset}, partition_max_bytes=12 * MIB))
                assert quitter.socket.recv(1000)
            assert values_of(decode_batches(raw.fetch(topic, offset - 1).records))[0] == values[offset - 1]
            assert broker.has_spliced()
        assert raw.read_values(topic) == values


@pytest.mark.parametrize("damage", ["none", "garbled", "emptied"])
def test_offsets_by_time_across_segments_whatever_became_of_the_indexes(make_broker, damage):
    broker, base = make_broker().start(), now_ms() - 100_000
    times = [base + 100 * n + random.Random(n).randrange(-500, 500) for n in range(80)]
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS)
        fill(raw, topic, [Record(bytes(60_000), timestamp=time) for time in times])
    broker.stop()
    indexes = list(broker.data_dir.glob(f"{topic.name}-0/*index*"))
    assert indexes
    for index in indexes:
        data = index.read_bytes()
        middle = len(data) // 2
        garbled = data[:middle] + bytes(byte ^ 0x11 for byte in data[middle:])
        index.write_bytes({"none": data, "garbled": garbled, "emptied": b""}[damage])
    with broker.start().connect() as raw:
        raw.await_topic(topic)
        for wanted in times:
            assert raw.list_offset(topic, wanted).offset == next(n for n, time in enumerate(times) if time >= wanted)
        assert raw.list_offset(topic, MAX_TIMESTAMP).offset == times.index(max(times))
        assert all(decode_batches(raw.fetch(topic, n, max_bytes=1).records)[0].base_offset == n for n in range(80))
    if damage == "emptied":
        wait_until(lambda: all(f"{index} is damaged" in broker.log() for index in indexes), "each index to be named")


def test_a_shortened_segment_is_served_up_to_its_end(make_broker):
    broker, values = make_broker().start(), [bytes([n]) * 100_000 for n in range(12)]
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS)
        fill(raw, topic, values)
    broker.stop()
    file = broker.segments(topic)[0]
    os.truncate(file, 550_000)
    with broker.start().connect() as raw:
        served = []
        while not (part := raw.fetch(raw.await_topic(topic), len(served))).error_code:
            served += values_of(decode_batches(part.records))
        assert (served, part.error_code) == (values[:5], ErrorCode.corrupt_message)
        assert f"{file} is damaged at byte 550000: the file ends here" in broker.log()
        assert values_of(decode_batches(raw.fetch(topic, 10).records)) == values[10:]


def test_a_segment_rolls_by_age(broker, raw):
    topic = raw.create_topic({"segment.ms": 100})

    def rolled():
        raw.append(topic, [b"tick"])
        return len(broker.segments(topic)) >= 3

    wait_until(rolled, "a third segment")
    assert raw.read_values(topic) == [b"tick"] * raw.list_offset(topic).offset


@pytest.mark.parametrize(("caching", "acks"), [("true", -1), ("true", 1), ("false", 1)])
def test_an_answer_before_the_sync_still_survives_kill_9(make_broker, caching, acks):
    broker, values = make_broker().start(), []
    with broker.connect() as raw:
        topic = raw.create_topic({"write.caching": caching} | SMALL_SEGMENTS)
    for seed, largest in enumerate([100, 900_000, 5000]):
        more = random_values(10, largest, seed)
        with broker.connect() as raw:
            fill(raw, topic, more, acks=acks)
            broker.kill()
        values += more
        with broker.start().connect() as raw:
            assert raw.read_values(raw.await_topic(topic)) == values


@clean_and_crash
def test_producers_are_remembered_from_old_segments(make_broker, crash):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic, producer = raw.create_topic(SMALL_SEGMENTS), {"producer_id": raw.init_producer_id(), "producer_epoch": 0}
        first, second, gap = (encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in (0, 1, 5))
        raw.produce(topic, first)
        fill(raw, topic, [bytes(700_000)] * 4)
    with broker.restart().restart(crash=crash).connect() as raw:
        raw.await_topic(topic)
        assert raw.produce(topic, gap).error_code == ErrorCode.out_of_order_sequence_number
        assert [raw.produce(topic, batch).base_offset for batch in (first, second)] == [0, 5]


def test_a_deleted_topic_is_not_revived_by_recovery(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        gone, reborn = raw.create_topic(SMALL_SEGMENTS), raw.create_topic(SMALL_SEGMENTS)
        for topic in (gone, reborn):
            fill(raw, topic, [bytes(700_000), bytes(700_000), b"old"])
            assert raw.delete_topic(topic) == ErrorCode.none
        reborn = raw.create_topic(name=reborn.name)
        raw.append(reborn, [b"new"])
    with broker.restart(crash=True).connect() as raw:
        assert raw.read_values(raw.await_topic(reborn)) == [b"new"]
        assert raw.describe_topic(gone.name).error_code == ErrorCode.unknown_topic_or_partition
    wait_until(lambda: not broker.segments(gone), "the deleted topic's files to go")


def test_partitions_spread_over_log_dirs_and_are_found_in_any_order(make_broker, tmp_path):
    directories = [str(tmp_path / f"disk-{n}") for n in range(3)]
    broker = make_broker({"log.dirs": ",".join(directories), "metadata.log.dir": directories[0]}).start()
    values = {partition: random_values(4, 600_000, partition) for partition in range(6)}
    with broker.connect() as raw:
        topic = raw.create_topic(SMALL_SEGMENTS, partitions=6)
        for partition, own in values.items():
            fill(raw, topic, own, partition)
    broker.settings["log.dirs"] = ",".join([str(tmp_path / "added"), *reversed(directories)])
    with broker.restart(crash=True).connect() as raw:
        raw.await_topic(topic)
        assert {partition: raw.read_values(topic, partition) for partition in values} == values
    broker.stop()
    homes = [str(home) for n in values for home in {file.parents[1] for file in broker.segments(topic, n)}]
    assert sorted(homes) == sorted(directories * 2)


def test_a_missing_log_dir_is_not_taken_for_empty_partitions(make_broker, tmp_path):
    kept, unmounted = tmp_path / "kept", tmp_path / "unmounted"
    broker = make_broker({"log.dirs": f"{kept},{unmounted}"}).start()
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=4)
        for partition in range(4):
            raw.append(topic, [b"acknowledged"], partition)
    broker.stop()
    elsewhere = unmounted.rename(tmp_path / "elsewhere")
    unmounted.mkdir()
    status, output = broker.start_and_fail()
    assert status in (1, 2)
    assert f"not in log.dirs; {unmounted} is empty" in output
    shutil.rmtree(unmounted)
    elsewhere.rename(unmounted)
    with broker.start().connect() as raw:
        assert [raw.read_values(raw.await_topic(topic), partition) for partition in range(4)] == [[b"acknowledged"]] * 4


def test_far_more_segments_than_file_descriptors(make_broker):
    broker = make_broker(wrapper=confinement.with_limits(nofile=256)).start()
    rounds = [bytes([n]) * 9000 for n in range(2)]
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=600)
    everywhere = range(topic.partitions)
    for value, crash in zip(rounds, [False, True], strict=True):
        with broker.connect() as raw:
            request = produce_fields(raw.await_topic(topic), dict.fromkeys(everywhere, encode_batch([value])))
            results = raw.ask("produce", 12, **request).responses[0].partition_responses
            assert {result.error_code for result in results} == {ErrorCode.none}
        broker.restart(crash=crash)
    with broker.connect() as raw:
        parts = fetched(raw.ask("fetch", 12, **fetch_fields(raw.await_topic(topic), dict.fromkeys(everywhere, 0))))
        assert all(values_of(decode_batches(part.records))[0] == rounds[0] for part in parts.values())
        assert all(raw.read_values(topic, partition) == rounds for partition in everywhere)
    assert "Too many open files" not in broker.log()


def take_all_space(file):
    with (
        file.open("wb", buffering=0) as ballast,
        pytest.raises(OSError, check=lambda error: error.errno == errno.ENOSPC),
    ):
        while True:
            ballast.write(bytes(MIB))


def fill_until_refused(raw, topic):
    """The values that were acknowledged, and the error that ended it."""
    acknowledged = []
    for n in range(1000):
        value = n.to_bytes(4) * 200_000
        if code := raw.produce(topic, encode_batch([value])).error_code:
            return acknowledged, code
        acknowledged.append(value)
    raise AssertionError("the disk took more than it can hold")


@pytest.mark.parametrize("remedy", ["free space", "delete a topic"])
def test_a_full_disk_refuses_writes_until_there_is_room_and_loses_nothing(make_broker, cleanup, tmp_path, remedy):
    mount = cleanup.enter_context(confinement.private_mount(tmp_path / "small", "tmpfs", "size=400m"))
    broker = make_broker({"log.dirs": mount.path, "shard.count": 1}, wrapper=mount.wrapper).start()
    ballast = mount.from_outside / "lost+found" / "ballast"
    ballast.parent.mkdir()
    with broker.connect() as raw:
        topic, expendable = raw.create_topic(), raw.create_topic({"segment.bytes": 8 * MIB})
        fill(raw, expendable, [bytes(1_000_000)] * 150)
        take_all_space(ballast)
        acknowledged, code = fill_until_refused(raw, topic)
        assert code == ErrorCode.kafka_storage_error
        named = rf"the disk is full: cannot \w+ {re.escape(str(mount.path))}/\S+: No space left"
        wait_until(lambda: re.search(named, broker.log()), "the log to name the file")
        assert raw.read_values(topic)[: len(acknowledged)] == acknowledged

        if remedy == "free space":
            ballast.unlink()
        else:
            assert raw.delete_topic(expendable) == ErrorCode.none
        wait_until(lambda: not raw.produce(topic, encode_batch([b"room again"])).error_code, "writes to be taken")
    with broker.restart(crash=True).connect() as raw:
        values = raw.read_values(raw.await_topic(topic))
    assert values[: len(acknowledged)] == acknowledged
    assert values[-1] == b"room again"
