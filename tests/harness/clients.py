"""Real clients: librdkafka through confluent-kafka, and kcat."""

import shutil
import subprocess

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from .raw_client import unique_name


def produce(broker, topic, values, config=None, **options):
    """Sends the values, and fails unless all are acknowledged. `options` are those of `Producer.produce`."""
    producer = Producer({"bootstrap.servers": broker.address} | (config or {}))
    outcomes = []
    for value in values:
        producer.produce(topic.name, value, on_delivery=lambda error, _: outcomes.append(error), **options)
    assert producer.flush(60) == 0
    assert not any(outcomes), next(filter(None, outcomes))


def consume(broker, topic, config=None):
    """Every message of the topic, by partition and then offset. It joins no group, and checks CRCs."""
    own = {"group.id": unique_name("reader"), "enable.auto.commit": False, "enable.partition.eof": True}
    quick = {"check.crcs": True, "fetch.wait.max.ms": 20}
    consumer = Consumer({"bootstrap.servers": broker.address} | own | quick | (config or {}))
    try:
        unfinished, messages = set(range(topic.partitions)), []
        consumer.assign([TopicPartition(topic.name, partition, OFFSET_BEGINNING) for partition in unfinished])
        while unfinished:
            message = consumer.poll(60)
            assert message is not None, f"partitions {unfinished} never reached their end"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF, error
                unfinished.discard(message.partition())
            else:
                messages.append(message)
        return sorted(messages, key=lambda message: message.partition())
    finally:
        consumer.close()


def kcat(broker, *arguments, stdin=b""):
    """kcat's output. Skips the test where it is not installed."""
    if not shutil.which("kcat"):
        pytest.skip("kcat is not installed")
    command = ["kcat", "-b", broker.address, *arguments]
    done = subprocess.run(command, input=stdin, capture_output=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout
