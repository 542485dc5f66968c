"""A workload of transactions that move amounts between accounts, and of consumers that read what is committed."""

import collections
import contextlib
import json
import random
import struct
import threading

from confluent_kafka import Consumer, KafkaError, TopicPartition
from harness import ErrorCode, Topic, wait_until

from .audit import Books, Marker, Outcome, Write, audit
from .clients import CONSUMER, POSITION_LOST, Clients
from .teller import OFFSETS, PARTITIONS, TOPIC, Teller
from .workload import Workload

TELLERS = ("teller-a", "teller-b")
# One reads from the leaders, and one from broker 2 whenever that is in sync.
READERS = {"auditor": "", "auditor-2": "2"}
# Replacing a producer takes longer than a fault, so the tellers have this many waits for progress in which to commit.
COMMIT_WITHIN = 4
TRANSACTIONAL, CONTROL = 0x10, 0x20
READ_COMMITTED = 1
UNFINISHED = ["Ongoing", "PrepareCommit", "PrepareAbort"]


class Transfers(Workload):
    EVIDENCE = ("_places", "_books")

    def __init__(self, cluster, home, seed):
        self._cluster, self._home = cluster, home
        self._clients = clients = Clients(cluster, home / "transfers-clients.log")
        self._places = [(TOPIC, index) for index in range(PARTITIONS)]
        self._books = Books(read={reader: {place: [] for place in self._places} for reader in READERS})
        settings = cluster[1].settings
        self._written = [
            cluster.create_topic({"segment.ms": 10_000}, PARTITIONS, name=TOPIC),
            Topic("__consumer_offsets", partitions=settings["offsets.topic.num.partitions"]),
        ]
        states = Topic("__transaction_state", partitions=settings["transaction.state.log.num.partitions"])
        self.topics = [*self._written, states]
        # By reader and place, the offset at which it last found nothing more.
        self._reached = collections.Counter()
        self._commit_counts = collections.deque(maxlen=COMMIT_WITHIN)
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()

        def teller(name):
            chance = random.Random(f"{seed} {name}")
            return Teller(name, clients.settings(name), self._books, chance, self._stop_writing)

        self._writers = [clients.spawn(teller(name).work) for name in TELLERS]
        self._writers.append(clients.spawn(teller("deserter").desert))
        self._readers = [clients.spawn(self._consume, reader) for reader in READERS]

    def progress(self):
        self._commit_counts.append(self._count(Outcome.COMMITTED))
        before = self._commit_counts[0]

        def missing():
            self._clients.check()
            return [] if self._count(Outcome.COMMITTED) > before else ["the commit of a transfer"]

        return missing

    def observe(self):
        """The tellers and the readers record all that they are told."""

    def finish(self):
        self._stop_writing.set()
        self._clients.join(self._writers, "the tellers to end their transfers and get stable offsets")

        def all_read():
            self._clients.check()
            ends = self._books.ends
            return all(self._reached[reader, place] >= ends[place][0] for reader in READERS for place in self._places)

        wait_until(self._look_at_ends, "every leader and coordinator to answer")
        # If a transaction hangs this never holds, and the check will say where.
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self._look_at_ends() and self._is_settled(), "every transaction to end")
        wait_until(all_read, "the readers to reach the last stable offsets")
        self._stop_reading.set()
        self._clients.join(self._readers, "the readers to close")

    def violations(self, logs):
        entries = {place: list(_entries(logs[place], lambda record: record.value.decode())) for place in self._places}
        offsets = [batches for (topic, _), batches in logs.items() if topic == "__consumer_offsets"]
        # A producer commits for one group, so all its entries are in one of these partitions.
        entries[OFFSETS] = [it for batches in offsets for it in _without_retries(_entries(batches, _group_and_offset))]
        return audit(self._books, entries)

    def summary(self):
        counts = ", ".join(f"{self._count(outcome)} {outcome}" for outcome in Outcome)
        return f"transfers: {counts}, with {len(self._books.resumptions)} takeovers"

    def abandon(self):
        self._stop_writing.set()
        self._stop_reading.set()
        books = self._books
        history = {
            "transfers": [vars(transfer) for transfer in books.transfers],
            "read": {reader: list(places.items()) for reader, places in books.read.items()},
            "resumptions": books.resumptions,
        }
        (self._home / "transfers-history.json").write_text(json.dumps(history))

    def _count(self, outcome):
        return sum(transfer.outcome == outcome for transfer in self._books.transfers)

    def _consume(self, reader):
        own = {"group.id": reader, "client.rack": READERS[reader], "isolation.level": "read_committed"}
        settings = self._clients.settings(reader) | CONSUMER | own | {"enable.partition.eof": True}
        with contextlib.closing(Consumer(settings)) as consumer:
            consumer.assign([TopicPartition(*place, 0) for place in self._places])
            while not self._stop_reading.is_set():
                if (message := consumer.poll(0.2)) is None:
                    continue
                place, error = (message.topic(), message.partition()), message.error()
                if not error:
                    self._books.read[reader][place].append(message.value().decode())
                elif error.code() == KafkaError._PARTITION_EOF:
                    self._reached[reader, place] = message.offset()
                else:
                    assert not error.fatal() and error.code() not in POSITION_LOST, f"{reader}: {error}"
                    self._clients.log.warning("%s: %s", reader, error)

    def _look_at_ends(self):
        """Returns whether all answered. The coordinators come first, since they are done only after their markers."""
        unfinished, ends = [], {}
        for broker in self._cluster.running():
            with broker.connect() as client:
                listed = client.ask("list_transactions", 0, state_filters=UNFINISHED)
            if listed.error_code != ErrorCode.none:
                return False
            unfinished += [state.transactional_id for state in listed.transaction_states]
        for topic in self._written:
            for index in range(topic.partitions):
                with self._cluster.leader(topic, index).connect() as client:
                    part = client.fetch(topic, 0, index, isolation_level=READ_COMMITTED, partition_max_bytes=1)
                if part.error_code != ErrorCode.none:
                    return False
                ends[topic.name, index] = part.last_stable_offset, part.high_watermark
        self._books.unfinished, self._books.ends = unfinished, ends
        return True

    def _is_settled(self):
        return not self._books.unfinished and all(stable == end for stable, end in self._books.ends.values())


def _entries(batches, value_of):
    for batch in batches:
        if batch.attributes & CONTROL:
            yield Marker(batch.producer_id, commit=batch.records()[0].key == struct.pack(">hh", 0, 1))
        elif batch.attributes & TRANSACTIONAL:
            yield from (Write(batch.producer_id, value_of(record)) for record in batch.records())


def _without_retries(entries):
    """Offsets carry no sequence number, so a retry stores one again in the same transaction, to no effect."""
    last = {}
    for entry in entries:
        if last.get(entry.producer_id) != entry:
            yield entry
        last[entry.producer_id] = entry


def _group_and_offset(record):
    """The key has a version and then the group. The value has a version and then the offset."""
    size = int.from_bytes(record.key[2:4])
    return f"{record.key[4 : 4 + size].decode()} {int.from_bytes(record.value[2:10])}"
