"""Transactions in the log: what readers and lookups see of them, across restarts, compactions and failovers."""

import struct

import pytest
from confluent_kafka import Producer
from harness import LATEST, ErrorCode, Record, decode_batches, encode_batch, unique_name, wait_until
from harness.clients import consume
from harness.raw_client import TIMEOUT, fetch_fields, fetched, produce_fields
from test_compaction import ON_DEMAND, compact
from test_lookup import value
from test_replication import EAGER, QUICK, append, get, placed, read
from test_transactions import CONTROL, SMALL, TRANSACTIONAL, RawProducer, committed_values

COMMITTED = {"isolation_level": 1}


def transactional(broker):
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": unique_name("txn")})
    producer.init_transactions(60)
    return producer


def begin(producer, topic, *values, key=b"key"):
    producer.begin_transaction()
    for data in values:
        producer.produce(topic.name, data, key)
    assert producer.flush(60) == 0


def stable_end(raw, topic, timestamp=LATEST):
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "timestamp": timestamp}]}]
    answer = raw.ask("list_offsets", 10, replica_id=-1, topics=topics, timeout=TIMEOUT, **COMMITTED)
    return answer.topics[0].partitions[0].offset


def await_stable(raw, topic):
    wait_until(lambda: stable_end(raw, topic) == raw.list_offset(topic).offset >= 0, "every transaction to end")


def producers(raw, topic):
    topics = [{"name": topic.name, "partition_indexes": [0]}]
    (answer,) = raw.ask("describe_producers", 0, topics=topics).topics[0].partitions
    assert answer.error_code == ErrorCode.none
    return {producer.producer_id: producer for producer in answer.active_producers}


def batch_of(producer, data, sequence):
    who = {"producer_id": producer.id, "producer_epoch": producer.epoch, "base_sequence": sequence}
    return encode_batch([data], attributes=TRANSACTIONAL, **who)


@pytest.mark.parametrize("version", [4, 12])
def test_readers_stop_at_an_open_transaction_and_are_told_of_an_aborted_one(raw, version):
    topic, producer = raw.create_topic(), RawProducer(raw)
    raw.append(topic, [Record(b"before", timestamp=1)])
    assert producer.write(topic, b"undecided") == ErrorCode.none
    raw.append(topic, [b"after"])
    part = raw.fetch(topic, version=version, **COMMITTED)
    assert (part.high_watermark, part.last_stable_offset, len(decode_batches(part.records))) == (3, 1, 1)
    assert [stable_end(raw, topic, timestamp) for timestamp in (LATEST, 1, 2)] == [1, 0, -1]
    state = producers(raw, topic)[producer.id]
    assert (state.current_txn_start_offset, state.last_sequence, state.coordinator_epoch) == (1, 0, -1)

    assert producer.end(commit=False) == ErrorCode.none
    await_stable(raw, topic)
    part = raw.fetch(topic, 2, version=version, **COMMITTED)
    assert [(it.producer_id, it.first_offset) for it in part.aborted_transactions] == [(producer.id, 1)]
    assert raw.fetch(topic, version=version).aborted_transactions is None
    state = producers(raw, topic)[producer.id]
    assert (state.current_txn_start_offset, state.producer_epoch) == (-1, producer.epoch)


def test_a_waiting_fetch_is_woken_by_the_marker_and_not_before(broker, raw):
    topic, producer = raw.create_topic(), RawProducer(raw)
    assert producer.write(topic, b"first") == ErrorCode.none
    with broker.connect() as reader:
        reader.send("fetch", 12, **fetch_fields(topic, {0: 0}, wait=3600, **COMMITTED))
        raw.append(topic, [b"second"])
        assert producer.end(commit=True) == ErrorCode.none
        assert fetched(reader.receive())[0].last_stable_offset == 3


def test_pipelined_requests_keep_their_order_while_the_first_is_verified(raw):
    topic, producer = raw.create_topic(partitions=4), RawProducer(raw)
    assert producer.write(raw.create_topic(), b"the coordinator is ready") == ErrorCode.none
    for sequence in range(5):
        fields = produce_fields(topic, dict.fromkeys(range(4), batch_of(producer, b"value", sequence)))
        raw.send("produce", 12, transactional_id=producer.name, **fields)
    raw.send("produce", 12, **produce_fields(topic, dict.fromkeys(range(4), encode_batch([b"plain"]))))
    for offset in range(6):
        answers = raw.receive().responses[0].partition_responses
        assert [(it.error_code, it.base_offset) for it in answers] == [(ErrorCode.none, offset)] * 4


def test_batches_that_do_not_fit_the_transaction_are_refused(raw):
    topic, producer, other = raw.create_topic(partitions=2), RawProducer(raw), RawProducer(raw)
    assert producer.write(topic, b"first") == ErrorCode.none
    outside = encode_batch([b"x"], producer_id=producer.id, producer_epoch=producer.epoch, base_sequence=1)
    assert raw.produce(topic, outside).error_code == ErrorCode.invalid_txn_state
    fields = produce_fields(topic, {0: batch_of(producer, b"own", 1), 1: batch_of(other, b"foreign", 0)})
    answers = raw.ask("produce", 12, transactional_id=producer.name, **fields).responses[0].partition_responses
    assert [it.error_code for it in answers] == [ErrorCode.none, ErrorCode.invalid_producer_id_mapping]


@pytest.mark.parametrize("crash", [False, True], ids=["stop", "kill"])
def test_outcomes_survive_a_restart_in_sealed_segments_and_in_the_journal(make_broker, crash):
    broker = make_broker(SMALL).start()
    with broker.connect() as raw:
        topic, producer, expected = raw.create_topic({"segment.bytes": 1 << 20}), transactional(broker), []
        for number in range(8):
            values = [struct.pack(">ii", number, nth) * 25_000 for nth in range(2)]
            begin(producer, topic, *values)
            (producer.abort_transaction if number % 3 else producer.commit_transaction)(60)
            expected += [] if number % 3 else values
        begin(producer, topic, b"open")
        first_open = raw.list_offset(topic).offset - 1
    broker.restart(crash=crash)
    with broker.connect() as raw:
        assert stable_end(raw, raw.await_topic(topic)) == first_open
        assert committed_values(broker, topic) == committed_values(broker, topic) == expected
        assert broker.has_spliced()
        producer.commit_transaction(60)
        await_stable(raw, topic)
    assert committed_values(broker, topic) == [*expected, b"open"]


def test_lookup_and_compaction_go_by_committed_values(broker, raw):
    topic, producer = raw.create_topic(ON_DEMAND | {"delete.retention.ms": 0}), transactional(broker)
    before = None
    for data, commit in [(b"1", True), (b"2", True), (None, False), (b"3", False)]:
        begin(producer, topic, data)
        assert value(broker, topic, b"key") == before
        (producer.commit_transaction if commit else producer.abort_transaction)(60)
        await_stable(raw, topic)
        before = data if commit else before
        assert value(broker, topic, b"key") == before
    compact(broker, topic)
    begin(producer, topic, b"4")
    compact(broker, topic)
    assert value(broker, topic, b"key") == b"2"
    everything = consume(broker, topic, {"isolation.level": "read_uncommitted"})
    assert [message.value() for message in everything] == [b"2", b"4"]
    assert [batch.base_offset for batch in raw.read_batches(topic) if batch.attributes & CONTROL] == [3, 7]
    producer.commit_transaction(60)
    await_stable(raw, topic)
    assert value(broker, topic, b"key") == b"4"
    assert committed_values(broker, topic) == [b"2", b"4"]


def test_a_new_leader_knows_what_is_open_and_what_was_aborted(make_cluster):
    cluster = make_cluster(SMALL).start()
    topic, producer = cluster.create_topic(), transactional(cluster)
    for data, end in [(b"committed", producer.commit_transaction), (b"aborted", producer.abort_transaction)]:
        begin(producer, topic, data)
        end(60)
    begin(producer, topic, b"open")
    cluster.await_isr(topic)
    cluster.leader(topic).kill()
    with cluster.leader(topic).connect() as raw:
        wait_until(lambda: raw.list_offset(topic).offset == 5, "the new leader's high watermark")
        assert stable_end(raw, topic) == 4
        assert committed_values(cluster, topic) == [b"committed"]
        producer.produce(topic.name, b"later")
        producer.commit_transaction(60)
        await_stable(raw, topic)
    assert committed_values(cluster, topic) == [b"committed", b"open", b"later"]


def test_a_lookup_does_not_deny_a_commit_that_a_restarted_leader_is_unsure_of(make_cluster):
    settings = SMALL | {"replica.high.watermark.checkpoint.interval.ms": 3_600_000}
    cluster = make_cluster(settings, size=2, controllers=1).start()
    topic = cluster.create_topic({"cleanup.policy": "compact", "min.insync.replicas": 2}, assignment=[[1, 2]])
    producer, path = transactional(cluster), f"/v1/topics/{topic.name}/keys/key"
    begin(producer, topic, b"committed")
    producer.commit_transaction(60)
    wait_until(lambda: get(cluster[1], path) == (200, b"committed"), "the commit to show")
    cluster[2].stop()
    cluster[1].restart(crash=True)
    status, refusal = get(cluster[1], path)
    assert (status, b"which transactions have ended" in refusal) == (503, True)
    cluster.start()
    wait_until(lambda: get(cluster[1], path) == (200, b"committed"), "the commit to show again")


def test_a_follower_that_missed_a_removed_marker_is_left_with_no_open_transaction(make_cluster):
    nearest = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
    replicated = {"transaction.state.log.replication.factor": 3}
    cluster = make_cluster(SMALL | QUICK | nearest | replicated, racks="abc").start()
    topic, producer = placed(cluster, EAGER | {"delete.retention.replica.wait.ms": 0}), transactional(cluster)

    def at_follower():
        with cluster[3].connect() as follower:
            return follower.fetch(topic, rack_id="c", **COMMITTED)

    begin(producer, topic, b"aborted")
    wait_until(lambda: at_follower().high_watermark == 1, "the follower to have the record")
    assert at_follower().last_stable_offset == 0
    cluster[3].stop()
    producer.abort_transaction(60)
    begin(producer, topic, b"committed")
    producer.commit_transaction(60)

    def marker_is_gone():
        append(cluster, topic, [Record(b"tick", b"clock")])
        return [batch.base_offset for batch in read(cluster, topic) if batch.attributes & CONTROL] == [3]

    wait_until(lambda: read(cluster, topic)[-1].next_offset == 4, "the second marker")
    wait_until(marker_is_gone, "the first marker to go")
    cluster.start()
    wait_until(lambda: at_follower().last_stable_offset > 4, "the follower to catch up")
    values = [record.value for batch in decode_batches(at_follower().records) for record in batch.records()]
    assert values[0] == b"committed"


def test_a_sequence_of_an_aborted_transaction_is_not_taken_for_a_retry(raw):
    topic, producer = raw.create_topic(), RawProducer(raw, modern=False)
    for data, expected in [(b"aborted", ErrorCode.none), (b"new", ErrorCode.out_of_order_sequence_number)]:
        producer.sequences.clear()
        wait_until(lambda: producer.add(topic, 0) == [ErrorCode.none], "the transaction to begin")
        assert producer.write(topic, data) == expected
        assert producer.end(commit=False) == ErrorCode.none
        await_stable(raw, topic)
