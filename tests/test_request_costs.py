"""What a request may cost, in counts, which no busy machine upsets."""

import itertools

import pytest
from harness import ErrorCode, encode_batch
from harness.metrics import Metrics
from harness.raw_client import fetch_fields, fetched, produce_fields
from test_fetch import FOREVER, Session, values_by_partition

REQUESTS, WINDOWS = 40, 3


def totals(broker):
    metrics = Metrics(broker)
    return [metrics.sum(f"shard_{name}_total") for name in ("allocations", "ring_submissions", "partition_reads")]


def cost_of(broker, request):
    """Each count for one call. Timers can only add to a window, so the lowest counts."""
    windows = []
    for _ in range(WINDOWS):
        before = totals(broker)
        for _ in range(REQUESTS):
            request()
        windows.append([(after - start) / REQUESTS for start, after in zip(before, totals(broker), strict=True)])
    return [min(counts) for counts in zip(*windows, strict=True)]


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize(("partitions", "records"), [(1, 1), (1, 100), (20, 1)])
def test_produce_and_fetch_keep_within_their_counts(make_broker, shards, partitions, records):
    broker = make_broker({"shard.count": shards}).start()
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=partitions)
        batches = dict.fromkeys(range(partitions), encode_batch([b"v" * 10] * records))

        def produce():
            (answer,) = raw.ask("produce", 12, **produce_fields(topic, batches)).responses
            assert {part.error_code for part in answer.partition_responses} == {ErrorCode.none}

        def fetch():
            last_batches = dict.fromkeys(range(partitions), (REQUESTS * WINDOWS - 1) * records)
            parts = fetched(raw.ask("fetch", 12, **fetch_fields(topic, last_batches)))
            assert [len(part.records) for part in parts.values()] == [len(batch) for batch in batches.values()]

        # Each wake-up of a shard is a submission, and so is the journal's write with its sync.
        allocations, submissions, _ = cost_of(broker, produce)
        assert 0 < allocations <= 40 * shards and 1 <= submissions <= 3.5 * shards
        allocations, submissions, reads = cost_of(broker, fetch)
        assert reads == partitions
        assert 0 < allocations <= 10 + 20 * shards + 3 * partitions and submissions <= 2.5 * shards


@pytest.mark.parametrize("shards", [1, 2])
def test_quiet_partitions_cost_a_waiting_session_nothing(make_broker, shards):
    broker = make_broker({"shard.count": shards}).start()
    with broker.connect() as raw, broker.connect() as consumer:
        topic = raw.create_topic(partitions=1000)
        session, ends = Session(consumer, topic), itertools.count()

        def produce_and_fetch():
            session.send({7: next(ends)}, wait=FOREVER)
            raw.append(topic, [b"v"], 7)
            assert values_by_partition(consumer.receive()) == {7: [b"v"]}

        allocations, submissions, reads = cost_of(broker, produce_and_fetch)
        assert allocations <= 100 * shards and submissions <= 6 * shards and 1 <= reads <= 2
