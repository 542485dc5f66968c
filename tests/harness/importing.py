"""`corelane import`, and comparing a copy with its source."""

import json

from confluent_kafka import Producer
from kio.schema.errors import ErrorCode

from .broker import run_cli
from .clients import consume
from .raw_client import EARLIEST, TIMEOUT, unique_name
from .waiting import wait_until


def run_import(source, target, *arguments, status=0):
    """Returns the summary, if there is one, and the rest of the output."""
    done = run_cli("import", "--from", source.address, "--brokers", target.address, "--json", *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout or "null"), done.stderr


def seen(broker, topic, isolation="read_committed"):
    """All that librdkafka shows of each record."""
    messages = consume(broker, topic, {"isolation.level": isolation})
    return [(it.partition(), it.offset(), it.timestamp(), it.key(), it.value(), it.headers()) for it in messages]


def extents(broker, topic):
    with broker.connect() as raw:
        return [
            (raw.list_offset(topic, EARLIEST, index).offset, raw.list_offset(topic, partition=index).offset)
            for index in range(topic.partitions)
        ]


def assert_same(source, target, topic):
    assert extents(target, topic) == extents(source, topic)
    for isolation in ("read_committed", "read_uncommitted"):
        assert seen(target, topic, isolation) == seen(source, topic, isolation)


def transactional_producer(broker):
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": unique_name("txn")})
    producer.init_transactions(60)
    return producer


def begin(producer, topic, *keys):
    """Begins a transaction, and stores a record for each key."""
    producer.list_topics(topic.name, 60)
    producer.begin_transaction()
    for key in keys:
        producer.produce(topic.name, b"in a transaction", key, partition=0)
    assert producer.flush(60) == 0


def delete_records(raw, topic, offset, partition=0):
    topics = [{"name": topic.name, "partitions": [{"partition_index": partition, "offset": offset}]}]
    answer = raw.ask("delete_records", 2, topics=topics, timeout=TIMEOUT).topics[0].partitions[0]
    assert answer.error_code == ErrorCode.none, answer


def commit(raw, group, topic, offset, **fields):
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "committed_offset": offset} | fields]}]

    def accepted():
        raw.ask("find_coordinator", 3, key=group)
        return not raw.ask("offset_commit", 8, group_id=group, topics=topics).topics[0].partitions[0].error_code

    wait_until(accepted, "the commit")
