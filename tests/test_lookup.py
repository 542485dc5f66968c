"""Key lookup through HTTP, against what was produced."""

import http.client
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
from confluent_kafka import Producer
from harness import Record, run_cli, wait_until
from harness.confinement import with_limits

TABLE = {"cleanup.policy": "compact"}
#: Small segments, which the cleaner leaves as they are.
LEFT_ALONE = TABLE | {"segment.bytes": 1 << 20, "min.compaction.lag.ms": 3_600_000}


def ask(broker, topic, key, query=""):
    connection = http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=120)
    try:
        connection.request("GET", f"/v1/topics/{topic.name}/keys/{quote(key, safe='')}{query}")
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def value(broker, topic, key, query=""):
    status, body, _ = ask(broker, topic, key, query)
    assert status in (200, 404), body
    return body if status == 200 else None


def write(broker, topic, pairs, codec="none"):
    producer = Producer({"bootstrap.servers": broker.address, "compression.type": codec, "enable.idempotence": True})
    failures = []
    for key, data in pairs:
        producer.produce(topic.name, data, key, on_delivery=lambda error, _: error and failures.append(error))
    assert (producer.flush(60), failures) == (0, [])


def random_pairs(rng, count, keys, size):
    return [(b"k%d" % rng.randrange(keys), rng.randbytes(size) if rng.random() < 0.8 else None) for _ in range(count)]


def assert_agrees(broker, topic, table, keys):
    sample = [b"k%d" % n for n in random.Random(1).sample(range(keys + keys // 10), 100)]
    assert {key: value(broker, topic, key) for key in sample} == {key: table.get(key) for key in sample}


def alter(broker, topic, setting):
    assert run_cli("topic", "alter", topic.name, "--set", setting, "--brokers", broker.address).returncode == 0


def test_any_bytes_are_a_key_and_only_null_deletes_it(broker, raw):
    topic = raw.create_topic(TABLE)
    for key in [b"", bytes(range(256)), b"..", b"a+b", b"x" * 20_000]:
        assert value(broker, topic, key) is None
        for data in [b"first", b"", None, bytes(range(256)) * 3000]:
            raw.append(topic, [Record(b"older", key), Record(data, key)])
            assert value(broker, topic, key) == data


def test_a_record_is_found_as_soon_as_the_leader_alone_has_acknowledged_it(broker, raw):
    topic = raw.create_topic(TABLE)
    # Connected beforehand, to ask before the sync is over.
    connection = http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=120)
    with closing(connection):
        for version in range(300):
            offset = raw.append(topic, [Record(b"%d" % version, b"key")], acks=1)
            connection.request("GET", f"/v1/topics/{topic.name}/keys/key")
            assert connection.getresponse().read() == b"%d" % version
            assert raw.list_offset(topic).offset > offset, "a lookup gave a record that is not committed"


def test_among_partitions_the_latest_timestamp_wins_even_a_tombstones(broker, raw):
    topic = raw.create_topic(TABLE, partitions=40)
    raw.append(topic, [Record(b"filler", b"other"), Record(b"newer", b"key", 2000)], partition=3)
    raw.append(topic, [Record(b"older", b"key", 1000)], partition=38)
    _, body, headers = ask(broker, topic, b"key")
    assert body == b"newer"
    assert [headers[f"Corelane-{name}"] for name in ["Partition", "Offset", "Timestamp"]] == ["3", "1", "2000"]
    raw.append(topic, [Record(None, b"key", 3000)], partition=0)
    assert value(broker, topic, b"key") is None
    assert value(broker, topic, b"key", "?partition=38") == b"older"


@pytest.mark.parametrize("codec", ["none", "zstd"])
def test_indexes_are_made_only_when_asked_and_again_when_damaged(make_broker, codec):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic, ignored = raw.create_topic(LEFT_ALONE), raw.create_topic(LEFT_ALONE)
    pairs = random_pairs(random.Random(codec), 20_000, 8000, 300)
    write(broker, topic, pairs, codec)
    write(broker, ignored, pairs[:6000], codec)
    assert_agrees(broker, topic, dict(pairs), 8000)
    indexes = [segment.with_suffix(".keys") for segment in broker.segments(topic)[:-1]]
    wait_until(lambda: sorted(broker.data_dir.glob("*/*.keys"))[: len(indexes)] == indexes, "the indexes")
    assert not list(broker.data_dir.glob(f"{ignored.name}-0/*.keys"))

    broker.kill()
    indexes[0].write_bytes(indexes[1].read_bytes())
    indexes[1].write_bytes(bytes(20_000) + indexes[1].read_bytes()[20_000:])
    indexes[2].write_bytes(b"short")
    assert_agrees(broker.start(), topic, dict(pairs), 8000)


def test_more_keys_than_memory_spill_to_files_that_are_cleaned_up(make_broker):
    broker = make_broker({"memory.limit.bytes": 16 << 20}, wrapper=with_limits(nofile=256)).start()
    with broker.connect() as raw:
        topic = raw.create_topic(TABLE, partitions=12)
    pairs = random_pairs(random.Random(2), 90_000, 200_000, 8)
    write(broker, topic, pairs)

    def scratch():
        return list(broker.data_dir.glob("__lookup/*"))

    assert_agrees(broker, topic, dict(pairs), 200_000)
    assert scratch()
    broker.restart(crash=True)
    assert not scratch()

    assert_agrees(broker, topic, dict(pairs), 200_000)
    alter(broker, topic, "cleanup.policy=delete")
    assert ask(broker, topic, b"k1")[0] == 400
    wait_until(lambda: not scratch(), "the index of a topic that is no longer compacted to go")

    alter(broker, topic, "cleanup.policy=compact")
    assert_agrees(broker, topic, dict(pairs), 200_000)
    broker.stop()
    assert not scratch()


def test_a_topic_does_not_inherit_the_keys_of_its_namesake(broker, raw):
    topic = raw.create_topic(TABLE)
    raw.append(topic, [Record(b"old", b"key")])
    assert value(broker, topic, b"key") == b"old"
    raw.delete_topic(topic)
    assert b"does not exist" in ask(broker, topic, b"key")[1]
    topic = raw.create_topic(TABLE, name=topic.name)
    raw.append(topic, [Record(b"new", b"yek")])
    assert [value(broker, topic, key) for key in [b"key", b"yek"]] == [None, b"new"]


def test_a_damaged_segment_is_named_and_never_answered_around(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic(LEFT_ALONE)
        for key in [b"hurt", b"hurt", b"well"]:
            raw.append(topic, [Record(bytes(600_000), key)])
    broker.stop()
    segment = broker.segments(topic)[1]
    segment.write_bytes(segment.read_bytes().replace(b"hurt", b"HURT"))
    status, body, _ = ask(broker.start(), topic, b"hurt")
    assert status == 500
    assert segment.name.encode() in body
    assert value(broker, topic, b"well") == bytes(600_000)


def test_lookups_never_go_back_while_records_arrive_and_segments_are_compacted(make_broker):
    broker = make_broker({"log.cleaner.backoff.ms": 10}).start()
    acknowledged = dict.fromkeys((b"k%d" % n for n in range(50)), -1)

    def look_up_until_done():
        while not writing.done():
            key = random.choice(list(acknowledged))
            least = acknowledged[key]
            assert int(value(broker, topic, key) or -1) >= least

    def write_versions():
        for version in range(600):
            key = random.choice(list(acknowledged))
            raw.append(topic, [Record(bytes(2000), b"filler"), Record(b"%d" % version, key)])
            acknowledged[key] = version

    with broker.connect() as raw, ThreadPoolExecutor() as pool:
        topic = raw.create_topic(TABLE | {"segment.ms": 30, "min.cleanable.dirty.ratio": 0})
        writing = pool.submit(write_versions)
        for task in [writing, *(pool.submit(look_up_until_done) for _ in range(3))]:
            task.result()
        wait_until(lambda: len(raw.read_values(topic)) <= 51, "the topic to be compacted")
    assert {key: int(value(broker, topic, key) or -1) for key in acknowledged} == acknowledged
