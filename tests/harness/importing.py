"""`corelane import`, and comparing a copy with its source."""

import json
import signal
import struct
import subprocess

from confluent_kafka import Producer
from kio.schema.errors import ErrorCode

from .broker import BINARY, run_cli
from .clients import consume
from .raw_client import EARLIEST, TIMEOUT, unique_name
from .waiting import wait_until

IMPORT_KEY = 32_001


def run_import(source, target, *arguments, status=0):
    """Returns the summary, if there is one, and the rest of the output."""
    done = run_cli("import", "--from", source.address, "--brokers", target.address, "--json", *arguments)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout or "null"), done.stderr


class Following:
    """A running `corelane import --follow`, which `cleanup` kills."""

    def __init__(self, cleanup, directory, source, target, *arguments):
        self.log_file = directory / unique_name("import")
        command = [BINARY, "import", "--follow", "--json", "--from", source.address, "--brokers", target.address]
        with self.log_file.open("w") as log:
            process = subprocess.Popen([*command, *arguments], stdout=subprocess.PIPE, stderr=log)
        self.process = cleanup.enter_context(process)
        cleanup.callback(process.kill)

    def await_words(self, words):
        wait_until(lambda: words in self.log_file.read_text(), f"the import to say {words!r}")

    def switch_over(self, status=0):
        """Returns what `run_import` does."""
        self.process.send_signal(signal.SIGINT)
        summary, _ = self.process.communicate(timeout=120)
        assert self.process.returncode == status, self.log_file.read_text()
        return json.loads(summary), self.log_file.read_text()


def send_import(raw, topic, batches, end=0, log_start=0, partition=0):
    """The error of the whole request or else of its one partition, and the log's end."""
    name = topic.name.encode()
    head = struct.pack(">hhihii", IMPORT_KEY, 0, 1, -1, 10_000, 1)
    entry = struct.pack(f">h{len(name)}siiqqi", len(name), name, partition, 1, end, log_start, len(batches))
    raw.socket.sendall(len(head + entry + batches).to_bytes(4) + head + entry + batches)
    answer = raw._read(int.from_bytes(raw._read(4)))
    (error,) = struct.unpack_from(">h", answer, 4)
    if error:
        return error, None
    error, message_size = struct.unpack_from(">hh", answer, 10)
    return error, struct.unpack_from(">qq", answer, 14 + message_size)[1]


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
