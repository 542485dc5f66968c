"""The requests that most tests need, one call each and with no retries."""

import uuid
from datetime import timedelta
from typing import NamedTuple

from kio.schema.errors import ErrorCode

from .batches import decode_batches, encode_batch, values_of
from .connection import Connection
from .waiting import wait_until

LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
TIMEOUT = timedelta(seconds=30)


class Topic(NamedTuple):
    name: str
    id: uuid.UUID | None = None
    partitions: int = 1


def unique_name(prefix="topic"):
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def new_topic(name, partitions=1, config=None, **fields):
    """An entry of a CreateTopics request."""
    configs = [{"name": key, "value": str(value)} for key, value in (config or {}).items()]
    return {"name": name, "num_partitions": partitions, "replication_factor": -1, "configs": configs} | fields


def produce_fields(topic, batches, acks=-1):
    """A Produce request with a batch for each partition in the dict `batches`."""
    data = [{"index": partition, "records": batch} for partition, batch in batches.items()]
    topics = [{"name": topic.name, "topic_id": topic.id, "partition_data": data}]
    return {"acks": acks, "timeout": TIMEOUT, "topic_data": topics}


def fetch_fields(topic, offsets, *, wait=0, partition_max_bytes=1 << 20, leader_epoch=-1, last_epoch=-1, **fields):
    """A Fetch request from the offset of each partition in the dict `offsets`. `wait` is in seconds."""
    each = {
        "partition_max_bytes": partition_max_bytes,
        "current_leader_epoch": leader_epoch,
        "last_fetched_epoch": last_epoch,
    }
    partitions = [{"partition": partition, "fetch_offset": offset} | each for partition, offset in offsets.items()]
    topics = [{"topic": topic.name, "topic_id": topic.id, "partitions": partitions}] if offsets else []
    return {"max_wait": timedelta(seconds=wait), "min_bytes": 1, "topics": topics} | fields


def fetched(response):
    """The parts of a Fetch response about one topic, by partition."""
    return {part.partition_index: part for topic in response.responses for part in topic.partitions}


class RawClient(Connection):
    #: The size of the broker's log when this connected, if that is known.
    logged_before = 0

    def create_topic(self, config=None, partitions=1, name=None):
        """Returns the topic once all its partitions are served."""
        name = name or unique_name()
        (result,) = self.ask("create_topics", 7, topics=[new_topic(name, partitions, config)]).topics
        assert result.error_code == ErrorCode.none, result
        return self.await_topic(Topic(name, result.topic_id, partitions))

    def await_topic(self, topic):
        def served():
            parts = fetched(self.ask("fetch", 12, **fetch_fields(topic, dict.fromkeys(range(topic.partitions), 0))))
            return all(part.error_code in (ErrorCode.none, ErrorCode.offset_out_of_range) for part in parts.values())

        wait_until(served, f"a leader for each partition of {topic.name}")
        return topic

    def delete_topic(self, topic):
        return self.ask("delete_topics", 6, topics=[{"name": topic.name}], timeout=TIMEOUT).responses[0].error_code

    def describe_topic(self, name, version=12, create=False):
        return self.ask("metadata", version, topics=[{"name": name}], allow_auto_topic_creation=create).topics[0]

    def produce(self, topic, batch, partition=0, acks=-1, version=12):
        """The partition's answer to an encoded batch."""
        response = self.ask("produce", version, **produce_fields(topic, {partition: batch}, acks))
        return response.responses[0].partition_responses[0]

    def append(self, topic, records, partition=0, acks=-1):
        """Stores `Record`s or bare values as one batch, and returns its offset."""
        result = self.produce(topic, encode_batch(records), partition, acks)
        assert result.error_code == ErrorCode.none, result
        return result.base_offset

    def fetch(self, topic, offset=0, partition=0, version=12, **options):
        """The partition's answer. `options` are those of `fetch_fields`."""
        return fetched(self.ask("fetch", version, **fetch_fields(topic, {partition: offset}, **options)))[partition]

    def read_batches(self, topic, partition=0, offset=0, **options):
        """Every batch from `offset` to the high watermark."""
        batches = []
        while True:
            part = self.fetch(topic, offset, partition, **options)
            assert part.error_code == ErrorCode.none, part
            if offset >= part.high_watermark:
                return batches
            more = decode_batches(part.records)
            assert more, f"no batch at offset {offset}, below the high watermark {part.high_watermark}"
            batches += more
            offset = more[-1].next_offset

    def read_values(self, topic, partition=0, offset=0, **options):
        return values_of(self.read_batches(topic, partition, offset, **options))

    def list_offset(self, topic, timestamp=LATEST, partition=0, version=10, leader_epoch=-1):
        wanted = {"partition_index": partition, "timestamp": timestamp, "current_leader_epoch": leader_epoch}
        topics = [{"name": topic.name, "partitions": [wanted]}]
        return self.ask("list_offsets", version, replica_id=-1, topics=topics, timeout=TIMEOUT).topics[0].partitions[0]

    def end_of_epoch(self, topic, epoch, partition=0, version=4, leader_epoch=-1):
        wanted = {"partition": partition, "leader_epoch": epoch, "current_leader_epoch": leader_epoch}
        topics = [{"topic": topic.name, "partitions": [wanted]}]
        return self.ask("offset_for_leader_epoch", version, replica_id=-1, topics=topics).topics[0].partitions[0]

    def try_commit(self, group, topic, offset, partitions=(0,), **fields):
        """Commits from outside the group. Returns the first error code that does not ask for another try."""
        each = [{"partition_index": index, "committed_offset": offset} | fields for index in partitions]
        topics = [{"name": topic.name, "partitions": each}]

        def answered():
            self.ask("find_coordinator", 3, key=group)
            answer = self.ask("offset_commit", 9, group_id=group, topics=topics).topics[0].partitions[0]
            return None if answer.error_code.retriable else answer

        return wait_until(answered, "the coordinator").error_code

    def commit(self, *arguments, **fields):
        assert self.try_commit(*arguments, **fields) == ErrorCode.none

    def elect_leader(self, topic, partition=0, unclean=False):
        """The partition's error code."""
        wanted = [{"topic": topic.name, "partitions": [partition]}]
        response = self.ask("elect_leaders", 2, election_type=int(unclean), topic_partitions=wanted, timeout=TIMEOUT)
        return response.replica_election_results[0].partition_result[0].error_code

    def reassign(self, topic, replicas, partition=0, **fields):
        """Starts a move, or with `None` cancels one. Returns the partition's error code."""
        topics = [{"name": topic.name, "partitions": [{"partition_index": partition, "replicas": replicas}]}]
        response = self.ask("alter_partition_reassignments", 1, topics=topics, timeout=TIMEOUT, **fields)
        return response.responses[0].partitions[0].error_code

    def reassignments(self):
        """Those under way, by topic name and partition."""
        topics = self.ask("list_partition_reassignments", 0, topics=None, timeout=TIMEOUT).topics
        return {(topic.name, part.partition_index): part for topic in topics for part in topic.partitions}

    def describe_quorum(self, version=2):
        topics = [{"topic_name": "__cluster_metadata", "partitions": [{"partition_index": 0}]}]
        return self.ask("describe_quorum", version, topics=topics).topics[0].partitions[0]

    def init_producer_id(self, version=5):
        def granted():
            response = self.ask("init_producer_id", version, transactional_id=None, transaction_timeout=TIMEOUT)
            return None if response.error_code.retriable else response

        response = wait_until(granted, "a producer id")
        assert response.error_code == ErrorCode.none, response
        return response.producer_id
