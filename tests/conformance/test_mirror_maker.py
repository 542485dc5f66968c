"""MirrorMaker 2 between two clusters, as a dedicated process."""

import contextlib
import os

import pytest
from confluent_kafka import Consumer, TopicPartition
from group_drill import SHORT_SESSIONS, Member
from harness import ErrorCode, Record, Topic, wait_until
from harness.cli import Cli
from harness.clients import consume
from harness.raw_client import TIMEOUT
from jvm import MIRROR_MAKER

PARTITIONS, RECORDS, DELETED, GROUP = 2, 50, 10, "billing"
COPY = Topic("old.orders", None, PARTITIONS)
SETTINGS = {
    "clusters": "old, new",
    "old->new.enabled": "true",
    "old->new.topics": "orders",
    "sync.group.offsets.enabled": "true",
    # By default a translated offset may be 100 records early.
    "offset.lag.max": 0,
    # Without heartbeats, nothing runs in the other direction.
    "emit.heartbeats.enabled": "false",
    "offset.flush.interval.ms": 500,
    "offset.storage.partitions": 2,
    "status.storage.partitions": 2,
    "plugin.discovery": "service_load",
}
for task in ("refresh.topics", "refresh.groups", "sync.topic.configs", "emit.checkpoints", "sync.group.offsets"):
    SETTINGS[f"{task}.interval.seconds"] = 1
for topic in ("", "checkpoints.topic.", "offset-syncs.topic.", "config.storage.", "offset.storage.", "status.storage."):
    SETTINGS[f"{topic}replication.factor"] = 1


def write(broker, topic, first):
    with broker.connect() as raw:
        for partition in range(PARTITIONS):
            numbers = range(first, first + RECORDS)
            raw.append(topic, [Record(b"%d" % number, b"key-%d" % partition) for number in numbers], partition)


def contents(broker, topic):
    return [(it.partition(), it.key(), it.value(), it.timestamp()) for it in consume(broker, topic)]


def member(broker):
    settings = {"group.id": GROUP, "enable.auto.commit": False, "auto.offset.reset": "error"}
    return contextlib.closing(Consumer({"bootstrap.servers": broker.address} | settings))


def committed(broker, topic):
    with member(broker) as consumer:
        return [it.offset for it in consumer.committed([TopicPartition(topic.name, n) for n in range(PARTITIONS)], 60)]


def retention(broker, topic):
    wanted = {"resource_type": 2, "resource_name": topic.name, "configuration_keys": ["retention.ms"]}
    with broker.connect() as raw:
        return raw.ask("describe_configs", 4, resources=[wanted]).results[0].configs[0].value


@pytest.mark.skipif(bool(os.environ.get("QUICK")), reason="QUICK is set")
def test_records_and_settings_are_copied_and_a_group_carries_on_in_the_copy(make_broker, cleanup, tmp_path):
    old, new = make_broker(SHORT_SESSIONS).start(), make_broker(SHORT_SESSIONS).start()
    with old.connect() as raw:
        orders = raw.create_topic({"retention.ms": 7_200_000}, PARTITIONS, "orders")
    write(old, orders, 0)
    # The copy's offsets start at 0, so the group's have to be translated.
    with old.connect() as raw:
        cuts = [{"partition_index": index, "offset": DELETED} for index in range(PARTITIONS)]
        raw.ask("delete_records", 2, topics=[{"name": orders.name, "partitions": cuts}], timeout=TIMEOUT)
    addresses = {"old.bootstrap.servers": old.address, "new.bootstrap.servers": new.address}
    file = tmp_path / "mirror.properties"
    file.write_text("".join(f"{name}={value}\n" for name, value in (SETTINGS | addresses).items()))
    mirror = Member([*MIRROR_MAKER, file, "--clusters", "new"], tmp_path / "mirror.out", cleanup)

    def await_mirror(condition, what):
        def holds():
            assert mirror.process.poll() is None, (tmp_path / "mirror.err").read_text()[-4000:]
            return condition()

        wait_until(holds, what, timeout=120)

    def is_copied():
        with new.connect() as raw:
            exists = raw.describe_topic(COPY.name).error_code == ErrorCode.none
        return exists and contents(new, COPY) == contents(old, orders)

    await_mirror(is_copied, "the first records")
    with member(old) as consumer:
        consumer.commit(
            offsets=[TopicPartition(orders.name, n, RECORDS) for n in range(PARTITIONS)], asynchronous=False
        )
    await_mirror(lambda: committed(new, COPY) == [RECORDS - DELETED] * PARTITIONS, "the group's offsets")

    new.restart(crash=True)
    write(old, orders, RECORDS)
    await_mirror(is_copied, "the later records")
    Cli(old, cleanup, tmp_path).ok("topic", "alter", orders.name, "--set", "retention.ms=3600000")
    await_mirror(lambda: retention(new, COPY) == "3600000", "the changed setting")

    mirror.kill()
    old.kill()
    with member(new) as consumer:
        consumer.subscribe([COPY.name])
        read = consumer.consume(PARTITIONS * RECORDS, 60)
    expected = [(index, number) for index in range(PARTITIONS) for number in range(RECORDS, 2 * RECORDS)]
    assert sorted((it.partition(), int(it.value())) for it in read) == expected
