"""A workload of idempotent producers, and of a group in each protocol that reads and commits all that they write."""

import collections
import contextlib
import dataclasses
import json
import math
import random
import struct
import threading
import time

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from harness import ErrorCode, Topic, wait_until

from . import checker
from .checker import Commit, History, Observation, Seen
from .clients import CONSUMER, POSITION_LOST, Clients
from .workload import Workload

TOPICS = {
    "two-in-sync": {"min.insync.replicas": 2, "segment.ms": 10_000},
    "one-in-sync": {"min.insync.replicas": 1},
}
PARTITIONS = 3
PRODUCERS = ("first", "second")
# Each producer sends 100 records a second. Each burst goes to two places, since requests cost more than records.
BURST, BURST_SECONDS = 10, 0.1
COMMIT_SECONDS = 0.4
# A commit that took this long may have been sent twice, and TCP may deliver the first copy after later commits.
RETRIED_COMMIT_SECONDS = 0.5
# Now and then a record is large enough to bypass the journal.
LARGE_BYTES, LARGE_SHARE = 140_000, 0.001
GROUPS = {
    "classic": {"group.protocol": "classic", "session.timeout.ms": 3000, "heartbeat.interval.ms": 700},
    "consumer": {"group.protocol": "consumer"},
}
# One member of each group reads from the leaders, and one from broker 2 whenever that is in sync.
RACKS = ("", "2")
VISIT_SECONDS, ABSENCE_SECONDS = 8, 12
# A rebalance takes longer than a fault, so a group has this many waits for progress in which to commit.
COMMIT_WITHIN = 4
PRODUCER = {"enable.idempotence": True, "acks": "all", "message.timeout.ms": 0, "linger.ms": 10}


class Records(Workload):
    EVIDENCE = ("_places", "_history", "_committed")

    def __init__(self, cluster, home, seed):
        self._cluster, self._home = cluster, home
        self._history = History(read={group: [] for group in GROUPS})
        own = [cluster.create_topic(config, PARTITIONS, name=name) for name, config in TOPICS.items()]
        self._places = [(topic.name, index) for topic in own for index in range(PARTITIONS)]
        self.topics = [
            *own,
            Topic("__consumer_offsets", partitions=cluster[1].settings["offsets.topic.num.partitions"]),
        ]
        self._clients = Clients(cluster, home / "records-clients.log")
        # By producer and place, how many were sent and acknowledged; by group and place, the highest offset.
        self._sent, self._acknowledged, self._committed = (collections.Counter() for _ in range(3))
        self._commit_counts = collections.deque(maxlen=COMMIT_WITHIN)
        self._stop_writing, self._stop_reading = threading.Event(), threading.Event()
        for group in GROUPS:
            self._start_at_zero(group)
        self._writers = [
            self._clients.spawn(self._produce, name, random.Random(f"{seed} {name}")) for name in PRODUCERS
        ]
        self._readers = [self._clients.spawn(self._consume, group, rack) for group in GROUPS for rack in RACKS]

    def progress(self):
        self._commit_counts.append(len(self._history.commits))
        sent, commits = dict(self._sent), self._commit_counts[0]

        def missing():
            self._clients.check()
            keys = [(name, place) for name in PRODUCERS for place in self._places]
            committing = {commit.group for commit in self._history.commits[commits:]}
            writes = [f"a write of {key}" for key in keys if self._acknowledged[key] <= sent.get(key, 0)]
            return writes + [f"a commit of {group}" for group in GROUPS if group not in committing]

        return missing

    def observe(self):
        for group in GROUPS:
            self._observe(group)

    def finish(self):
        self._stop_writing.set()
        self._clients.join(self._writers, "the producers to have every record acknowledged")
        ends = collections.Counter(record.place for record in self._history.acknowledged)

        def all_committed():
            self._clients.check()
            return all(self._committed[group, place] >= end for group in GROUPS for place, end in ends.items())

        # If records are lost this never holds, and the check will say which.
        with contextlib.suppress(TimeoutError):
            wait_until(all_committed, "the groups to commit every record")
        self._stop_reading.set()
        self._clients.join(self._readers, "the consumers to close")
        for group in GROUPS:
            wait_until(lambda g=group: self._observe(g), f"the offsets of {group}")

    def violations(self, logs):
        values = {place: dict(_values(logs[place])) for place in self._places}
        internal = [batch for (topic, _), batches in logs.items() if topic == "__consumer_offsets" for batch in batches]
        yield from checker.check(self._history, values, list(_commits(internal)))
        # What is in doubt is written again under a new epoch, and it is only luck if nothing was.
        epochs = {(batch.producer_id, batch.producer_epoch) for place in self._places for batch in logs[place]}
        if len(epochs) > len(PRODUCERS):
            yield f"idempotence given up: the producers' ids and epochs are {sorted(epochs)}"
        for group in GROUPS:
            for place, log in values.items():
                if (offset := self._committed[group, place]) != len(log):
                    yield f"stuck: {group} has committed {offset} of the {len(log)} records of {place}"

    def summary(self):
        history = self._history
        return (
            f"{len(history.acknowledged)} records acknowledged, {sum(map(len, history.read.values()))} read, "
            f"{len(history.commits)} offsets committed and {len(history.doubtful_commits)} in doubt"
        )

    def abandon(self):
        self._stop_writing.set()
        self._stop_reading.set()
        fields = {field.name: getattr(self._history, field.name) for field in dataclasses.fields(History)}
        (self._home / "records-history.json").write_text(json.dumps(fields))

    def _produce(self, name, chance):
        def delivered(error, message):
            # Sends never time out, so a cluster that recovers must take them all.
            if error:
                self._clients.failures.append(f"{name} could not send {message.value()[:40]}: {error}")
            else:
                self._history.acknowledged.append(record := _seen(message))
                self._acknowledged[name, record.place] += 1

        producer = Producer(self._clients.settings(name) | PRODUCER)
        while not self._stop_writing.wait(BURST_SECONDS):
            for place in chance.choices(chance.sample(self._places, 2), k=BURST):
                size = LARGE_BYTES if chance.random() < LARGE_SHARE else chance.randrange(200)
                value = f"{name} {self._sent[name, place]} {chance.randbytes(size // 2).hex()}"
                self._history.sent.append(Seen(place, None, value))
                self._sent[name, place] += 1
                producer.produce(place[0], value, partition=place[1], on_delivery=delivered)
            producer.poll(0)
        producer.flush()

    def _consume(self, group, rack, seconds=math.inf):
        """Returns whether it read anything."""
        uncommitted, has_read, leave_at = {}, False, time.monotonic() + seconds
        own = {"group.id": group, "client.rack": rack} | GROUPS[group]
        consumer = Consumer(self._clients.settings(f"{group}{rack}") | CONSUMER | own)

        def disown(_consumer, partitions):
            for partition in partitions:
                uncommitted.pop((partition.topic, partition.partition), None)

        consumer.subscribe(list(TOPICS), on_revoke=disown, on_lost=disown)
        while not self._stop_reading.wait(COMMIT_SECONDS) and time.monotonic() < leave_at:
            # One at a time: a batch may hold records of a partition that was revoked while it filled.
            while (message := consumer.poll(0)) is not None:
                if error := message.error():
                    assert not error.fatal() and error.code() not in POSITION_LOST, f"{group}: {error}"
                    self._clients.log.warning("%s: %s", group, error)
                    # If the coordinator moves just then, librdkafka never asks again (librdkafka#5586).
                    if "Failed to fetch committed offsets" in error.str():
                        consumer.unsubscribe()
                        consumer.subscribe(list(TOPICS), on_revoke=disown, on_lost=disown)
                else:
                    self._history.read[group].append(record := _seen(message))
                    uncommitted[record.place] = record.offset + 1
                    has_read = True
            for place in self._commit(consumer, group, uncommitted):
                del uncommitted[place]
        consumer.close()
        return has_read

    def _commit(self, consumer, group, offsets):
        """Returns the places whose offsets were acknowledged."""
        if not offsets:
            return []
        wanted = [TopicPartition(*place, offset) for place, offset in offsets.items()]
        began = time.monotonic()
        try:
            done = [
                (it.topic, it.partition) for it in consumer.commit(offsets=wanted, asynchronous=False) if not it.error
            ]
        except KafkaException as error:
            self._clients.log.warning("%s cannot commit %s: %s", group, offsets, error)
            done = []
        was_slow = time.monotonic() - began >= RETRIED_COMMIT_SECONDS
        for place, offset in offsets.items():
            if place in done:
                self._history.commits.append(Commit(group, place, offset))
            if was_slow or place not in done:
                self._history.doubtful_commits.append(Commit(group, place, offset))
        for place in done:
            self._committed[group, place] = max(self._committed[group, place], offsets[place])
        return done

    def _start_at_zero(self, group):
        """From then on a missing offset is an error, and no reason to start again."""
        with contextlib.closing(Consumer(self._clients.settings(group) | CONSUMER | {"group.id": group})) as consumer:
            zeros = dict.fromkeys(self._places, 0)
            wait_until(lambda: len(self._commit(consumer, group, zeros)) == len(zeros), f"the first commit of {group}")

    def _observe(self, group):
        """Records the group's offsets if the brokers agree on its coordinator. One that was deposed may not know."""
        floors = {place: self._committed[group, place] for place in self._places}
        topics = [{"name": name, "partition_indexes": list(range(PARTITIONS))} for name in TOPICS]
        replies = []
        for broker in self._cluster.running():
            try:
                with broker.connect() as client:
                    replies.append(client.ask("offset_fetch", 7, group_id=group, topics=topics))
            except ConnectionError:
                return False
        claims = [reply for reply in replies if reply.error_code != ErrorCode.not_coordinator]
        if [reply.error_code for reply in claims] != [ErrorCode.none]:
            return False
        for topic in claims[0].topics:
            for partition in topic.partitions:
                served = Commit(group, (topic.name, partition.partition_index), partition.committed_offset)
                self._history.observations.append(Observation(served, floors[served.place]))
        return True


class RebalancedRecords(Records):
    """A third member keeps joining each group, taking over some partitions, and leaving."""

    EVIDENCE = (*Records.EVIDENCE, "_visits")

    def __init__(self, cluster, home, seed):
        super().__init__(cluster, home, seed)
        self._visits = dict.fromkeys(GROUPS, 0)
        self._readers += [self._clients.spawn(self._visit, group) for group in GROUPS]

    def violations(self, logs):
        yield from super().violations(logs)
        for group, count in self._visits.items():
            if not count:
                yield f"stuck: no member that joined {group} was given a record"

    def summary(self):
        return f"{super().summary()}; {sum(self._visits.values())} members joined, took over partitions and left"

    def _visit(self, group):
        while not self._stop_writing.wait(ABSENCE_SECONDS):
            self._visits[group] += self._consume(group, "", VISIT_SECONDS)


def _seen(message):
    offset = message.offset()
    known = offset is not None and offset >= 0
    return Seen((message.topic(), message.partition()), offset if known else None, message.value().decode())


def _values(batches):
    for batch in batches:
        for offset, record in enumerate(batch.records(), batch.base_offset):
            yield offset, record.value.decode()


def _commits(batches):
    """An offset's key is version 1, group, topic and partition. Its value starts with a version and the offset."""
    for record in (record for batch in batches for record in batch.records()):
        version, size = struct.unpack_from(">hh", record.key)
        if version == 1 and (group := record.key[4 : 4 + size].decode()) in GROUPS:
            place = record.key[6 + size : -4].decode(), int.from_bytes(record.key[-4:])
            yield Commit(group, place, int.from_bytes(record.value[2:10]) if record.value else -1)
