"""A workload of transactions that overwrite and delete a compacted topic's keys, and of whole reads of each replica."""

import contextlib
import itertools
import json
import random
import threading
import time

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition
from harness import wait_until

from .clients import CONSUMER, POSITION_LOST, Clients
from .kinds import NODES
from .scans import Entry, Scan, check_scans, is_compact
from .workload import Workload

TOPIC, PARTITIONS = "table", 3
TOMBSTONE_SECONDS = 10
CONFIG = {
    "cleanup.policy": "compact",
    "segment.ms": 5000,
    "max.compaction.lag.ms": 10_000,
    "delete.retention.ms": TOMBSTONE_SECONDS * 1000,
}
# Keys come from a window that moves on, and are deleted as they leave it: what is kept for each key must go with it.
KEYS, WRITES, LEAVING, PAUSE_SECONDS = 1000, 40, 4, 0.5
TOMBSTONE_SHARE, ABORT_SHARE = 0.1, 0.2
# So long that no transaction's outcome is ever in doubt.
PATIENCE_SECONDS = 300
PRODUCER = {"transactional.id": TOPIC, "transaction.timeout.ms": 2 * PATIENCE_SECONDS * 1000}


class Table(Workload):
    compacted = (TOPIC,)
    EVIDENCE = ("_committed", "_scans")

    def __init__(self, cluster, home, seed):
        self._home, self._clients = home, Clients(cluster, home / "table-clients.log")
        self.topics = [cluster.create_topic(CONFIG, PARTITIONS, name=TOPIC)]
        self._committed, self._scans, self._nodes = [], [], itertools.cycle(NODES)
        self._stop, self._turn = threading.Event(), threading.Lock()
        self._writer = self._clients.spawn(self._write, random.Random(f"{seed} {TOPIC}"))

    def progress(self):
        before = len(self._committed)

        def missing():
            self._clients.check()
            return [] if len(self._committed) > before else ["a commit to the table"]

        return missing

    def observe(self):
        self._scan(next(self._nodes))

    def finish(self):
        self._stop.set()
        self._clients.join([self._writer], "the table's last transaction")
        for node in NODES:
            # If the cleaner is stuck this never holds, and the check will say where.
            with contextlib.suppress(TimeoutError):
                wait_until(lambda n=node: is_compact(self._scan(n)), "compaction", PATIENCE_SECONDS)

    def violations(self, _logs):
        yield from check_scans(self._committed, self._scans)
        for node, scan in {scan.node: scan for scan in self._scans}.items():
            if not is_compact(scan):
                yield f"stuck: broker {node} still has tombstones or old values among {len(scan.entries)} records"

    def summary(self):
        during = [scan for scan in self._scans if scan.written < len(self._committed)]
        return (
            f"{len(self._committed)} writes compacted to {len(self._scans[-1].entries)}, and never more than "
            f"{max(len(scan.entries) for scan in self._scans)} in {len(during)} reads on the way"
        )

    def abandon(self):
        self._stop.set()
        (self._home / "table-history.json").write_text(json.dumps({"committed": self._committed, "scans": self._scans}))

    def _write(self, chance):
        producer, first = Producer(self._clients.settings(TOPIC) | PRODUCER), 0
        producer.init_transactions(PATIENCE_SECONDS)
        while not self._stop.wait(PAUSE_SECONDS):
            writes = dict.fromkeys(range(first, first + LEAVING))
            for number in chance.sample(range(first + LEAVING, first + KEYS), WRITES):
                writes[number] = None if chance.random() < TOMBSTONE_SHARE else chance.randbytes(20).hex()
            with self._turn:
                if self._transact(producer, writes, commit=chance.random() >= ABORT_SHARE):
                    first += LEAVING

    def _transact(self, producer, writes, *, commit):
        """Returns whether it committed."""
        delivered = []
        producer.begin_transaction()
        try:
            for number, value in writes.items():
                producer.produce(TOPIC, value, f"key-{number}", on_delivery=lambda _, it: delivered.append(_entry(it)))
            producer.flush()
            if commit:
                producer.commit_transaction(PATIENCE_SECONDS)
                self._committed += delivered
                return True
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
            self._clients.log.warning("the table's transaction fails: %s", error)
        producer.abort_transaction(PATIENCE_SECONDS)
        return False

    def _scan(self, node):
        """Reads from this replica if it is in sync, while the writer waits."""
        own = {"group.id": TOPIC, "client.rack": str(node), "isolation.level": "read_committed"}
        quick = {"enable.partition.eof": True, "fetch.min.bytes": 1, "auto.offset.reset": "earliest"}
        settings = self._clients.settings("scanner") | CONSUMER | own | quick
        with self._turn, contextlib.closing(Consumer(settings)) as consumer:
            # A commit is answered before its markers are written, so the first end that a reader meets may be early.
            unread = {entry.partition: entry.offset for entry in self._committed}
            entries, began = [], time.monotonic()
            consumer.assign([TopicPartition(TOPIC, index, 0) for index in range(PARTITIONS)])
            while unread:
                assert time.monotonic() < began + PATIENCE_SECONDS, f"broker {node} does not serve {TOPIC} to {unread}"
                if (message := consumer.poll(1)) is None:
                    continue
                if not (error := message.error()):
                    entries.append(_entry(message))
                elif error.code() != KafkaError._PARTITION_EOF:
                    assert not error.fatal() and error.code() not in POSITION_LOST, f"scanner: {error}"
                    self._clients.log.warning("scanner: %s", error)
                elif message.offset() > unread.get(message.partition(), -1):
                    unread.pop(message.partition(), None)
            scan = Scan(node, len(self._committed), entries, time.monotonic() - began >= TOMBSTONE_SECONDS)
        self._scans.append(scan)
        return scan


def _entry(message):
    value = message.value()
    return Entry(message.partition(), message.offset(), message.key().decode(), value and value.decode())
