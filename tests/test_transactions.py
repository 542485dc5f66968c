"""The transaction coordinator: epochs, fencing, verification, offsets, timeouts and what survives a crash."""

import re
import struct
from datetime import timedelta

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer
from harness import ErrorCode, Topic, encode_batch, unique_name, wait_until
from harness.clients import consume
from harness.raw_client import produce_fields

STATE_TOPIC = "__transaction_state"
GROUP, TRANSACTION = 0, 1
TRANSACTIONAL, CONTROL = 0x10, 0x20
NOT_YET = {
    ErrorCode.coordinator_load_in_progress,
    ErrorCode.coordinator_not_available,
    ErrorCode.not_coordinator,
    ErrorCode.concurrent_transactions,
    ErrorCode.not_enough_replicas,
    ErrorCode.unstable_offset_commit,
}
SMALL = {"transaction.state.log.num.partitions": 1, "offsets.topic.num.partitions": 1}


def settled(ask):
    """The first answer that is not a request to try again."""

    def attempt():
        answer = ask()
        return None if answer.error_code in NOT_YET else answer

    return wait_until(attempt, "an answer from the coordinator")


class RawProducer:
    """A transactional producer by single requests. A `modern` one leaves adding to the broker, and bumps its epoch."""

    def __init__(self, raw, name=None, *, modern=True, timeout=60.0):
        self.raw, self.name, self.modern = raw, name or unique_name("txn"), modern
        self.id, self.epoch, self.sequences = -1, -1, {}
        settled(lambda: raw.ask("find_coordinator", 3, key=self.name, key_type=TRANSACTION))
        assert self.init(timeout) == ErrorCode.none

    def identity(self):
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def ask(self, api, version, **fields):
        return self.raw.ask(api, version, **self.identity() | fields)

    def adopt(self, answer):
        if answer.error_code == ErrorCode.none:
            self.id, self.epoch, self.sequences = answer.producer_id, answer.producer_epoch, {}
        return answer.error_code

    def init(self, timeout=60.0):
        return self.adopt(
            settled(lambda: self.ask("init_producer_id", 5, transaction_timeout=timedelta(seconds=timeout)))
        )

    def add(self, topic, *partitions, version=3):
        fields = {f"v3_and_below_{name}": value for name, value in self.identity().items()}
        topics = [{"name": topic.name, "partitions": list(partitions)}]
        answer = self.raw.ask("add_partitions_to_txn", version, v3_and_below_topics=topics, **fields)
        return [it.partition_error_code for it in answer.results_by_topic_v3_and_below[0].results_by_partition]

    def write(self, topic, value, partition=0):
        sequence = self.sequences.get((topic, partition), 0)
        who = {"producer_id": self.id, "producer_epoch": self.epoch, "base_sequence": sequence}
        fields = produce_fields(topic, {partition: encode_batch([value], attributes=TRANSACTIONAL, **who)})
        version = 12 if self.modern else 9
        answer = settled(lambda: self.ask("produce", version, **fields).responses[0].partition_responses[0])
        self.sequences[topic, partition] = sequence + (answer.error_code == ErrorCode.none)
        return answer.error_code

    def send_offset(self, group, topic, offset, **fields):
        settled(lambda: self.raw.ask("find_coordinator", 3, key=group, key_type=GROUP))
        topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "committed_offset": offset}]}]
        fields |= {"group_id": group, "topics": topics}
        version = 5 if self.modern else 3
        return settled(lambda: self.ask("txn_offset_commit", version, **fields).topics[0].partitions[0]).error_code

    def end(self, commit):
        answer = settled(lambda: self.ask("end_txn", 5 if self.modern else 3, committed=commit))
        return self.adopt(answer) if self.modern else answer.error_code

    def describe(self):
        return settled(
            lambda: self.raw.ask("describe_transactions", 0, transactional_ids=[self.name]).transaction_states[0]
        )

    def await_state(self, state):
        wait_until(lambda: self.describe().transaction_state == state, f"{self.name} to reach {state}")


def fetch_offset(raw, group, topic, *, stable=True):
    topics = [{"name": topic.name, "partition_indexes": [0]}]

    def ask():
        return raw.ask("offset_fetch", 7, group_id=group, topics=topics, require_stable=stable)

    return settled(ask).topics[0].partitions[0]


def stable_offset(raw, group, topic):
    return settled(lambda: fetch_offset(raw, group, topic)).committed_offset


def markers(raw, topic, partition=0):
    """The epoch of each marker, and whether it commits."""
    batches = [batch for batch in raw.read_batches(topic, partition) if batch.attributes & CONTROL]
    return [(batch.producer_epoch, batch.records()[0].key == struct.pack(">hh", 0, 1)) for batch in batches]


def committed_values(broker, topic):
    return [message.value() for message in consume(broker, topic, {"isolation.level": "read_committed"})]


def test_clients_are_told_to_use_the_newer_protocol(raw):
    features = raw.ask("api_versions", 4, client_software_name="tests", client_software_version="1").finalized_features
    assert {feature.name: feature.max_version_level for feature in features}["transaction.version"] == 2


def test_each_end_bumps_the_epoch_and_fences_late_writes(broker, raw):
    topic, producer = raw.create_topic(partitions=2), RawProducer(raw)
    for number, commit in enumerate([True, False, True]):
        assert producer.epoch == number
        assert [producer.write(topic, b"%d" % number, partition) for partition in (0, 1)] == [ErrorCode.none] * 2
        assert producer.end(commit) == ErrorCode.none
    producer.await_state("CompleteCommit")
    producer.epoch -= 1
    assert producer.write(topic, b"late") == ErrorCode.invalid_producer_epoch
    assert producer.end(False) == ErrorCode.invalid_txn_state
    assert (producer.end(True), producer.epoch) == (ErrorCode.none, 3)
    assert markers(raw, topic, 0) == markers(raw, topic, 1) == [(1, True), (2, False), (3, True)]
    assert committed_values(broker, topic) == [b"0", b"2"] * 2


@pytest.mark.parametrize("offsets", [False, True], ids=["records", "offsets"])
def test_a_transaction_may_begin_before_the_last_ones_marker_has_arrived(broker, raw, offsets):
    topic, producer, group = raw.create_topic(), RawProducer(raw), unique_name("group")

    def write():
        # Until the coordinator has the EndTxn, it does not know the new epoch.
        for _ in range(10_000):
            error = producer.send_offset(group, topic, 1) if offsets else producer.write(topic, b"value")
            if error != ErrorCode.invalid_producer_epoch:
                break
        return error

    assert write() == ErrorCode.none
    with broker.connect() as ender:
        for _ in range(20):
            ender.send("end_txn", 5, committed=True, **producer.identity())
            producer.epoch, producer.sequences = producer.epoch + 1, {}
            assert write() == ErrorCode.none
            assert ender.receive().producer_epoch == producer.epoch


def test_an_older_client_writes_only_where_it_has_added(raw):
    topic, group, producer = raw.create_topic(partitions=2), unique_name("group"), RawProducer(raw, modern=False)
    assert producer.add(topic, 0, 7) == [ErrorCode.operation_not_attempted, ErrorCode.unknown_topic_or_partition]
    assert producer.add(Topic(STATE_TOPIC), 0) == [ErrorCode.topic_authorization_failed]
    assert producer.write(topic, b"early") == ErrorCode.invalid_txn_state
    assert producer.add(topic, 0) == [ErrorCode.none]
    assert [producer.write(topic, b"x", partition) for partition in (0, 1)] == [
        ErrorCode.none,
        ErrorCode.invalid_txn_state,
    ]
    assert producer.send_offset(group, topic, 5) == ErrorCode.invalid_txn_state
    assert producer.ask("add_offsets_to_txn", 3, group_id=group).error_code == ErrorCode.none
    assert producer.send_offset(group, topic, 5) == ErrorCode.none

    asked = producer.identity() | {"verify_only": True, "topics": [{"name": topic.name, "partitions": [0, 1]}]}
    answer = raw.ask("add_partitions_to_txn", 5, transactions=[asked, asked | {"producer_epoch": 9}])
    assert [
        [partition.partition_error_code for partition in result.topic_results[0].results_by_partition]
        for result in answer.results_by_transaction
    ] == [[ErrorCode.none, ErrorCode.transaction_abortable], [ErrorCode.producer_fenced] * 2]

    assert producer.end(True) == ErrorCode.none
    producer.await_state("CompleteCommit")
    assert producer.write(topic, b"late") == ErrorCode.invalid_txn_state
    assert (markers(raw, topic), stable_offset(raw, group, topic)) == ([(0, True)], 5)


def test_a_successor_aborts_and_fences_in_the_words_that_each_version_knows(raw):
    topic, group, zombie = raw.create_topic(), unique_name("group"), RawProducer(raw)
    assert (zombie.write(topic, b"x"), zombie.send_offset(group, topic, 5)) == (ErrorCode.none, ErrorCode.none)
    successor = RawProducer(raw, zombie.name)
    assert (successor.id, successor.epoch) == (zombie.id, 2)
    assert (markers(raw, topic), stable_offset(raw, group, topic)) == ([(1, False)], -1)
    assert {zombie.end(True), zombie.end(False), zombie.init(), *zombie.add(topic, 0)} == {ErrorCode.producer_fenced}
    assert {
        zombie.write(topic, b"y"),
        zombie.send_offset(group, topic, 6),
        zombie.ask("end_txn", 1, committed=True).error_code,
        *zombie.add(topic, 0, version=1),
    } == {ErrorCode.invalid_producer_epoch}


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"transaction_timeout": timedelta(minutes=16)}, ErrorCode.invalid_transaction_timeout),
        ({"transaction_timeout": timedelta()}, ErrorCode.invalid_transaction_timeout),
        ({"transactional_id": ""}, ErrorCode.invalid_request),
        ({"producer_epoch": -1}, ErrorCode.invalid_request),
        ({"producer_id": 1 << 40}, ErrorCode.producer_fenced),
    ],
)
def test_a_bad_start_is_refused(raw, fields, error):
    producer, fields = RawProducer(raw), {"transaction_timeout": timedelta(minutes=1)} | fields
    assert settled(lambda: producer.ask("init_producer_id", 5, **fields)).error_code == error


def test_transactions_are_listed_and_described(raw):
    topic, prefix = raw.create_topic(partitions=2), unique_name("txn")
    busy, idle = RawProducer(raw, f"{prefix}-busy", timeout=100), RawProducer(raw, f"{prefix}-idle")
    assert busy.add(topic, 1, 0) == [ErrorCode.none] * 2

    def listed(**filters):
        answer = raw.ask("list_transactions", 2, **{"transactional_id_pattern": re.escape(prefix) + ".*"} | filters)
        return {it.transactional_id: it.transaction_state for it in answer.transaction_states}

    assert listed() == {busy.name: "Ongoing", idle.name: "Empty"}
    assert listed(state_filters=["Ongoing"]) == listed(producer_id_filters=[busy.id]) == {busy.name: "Ongoing"}
    assert listed(state_filters=["Ongoing"], duration_filter=3_600_000) == listed(transactional_id_pattern=prefix) == {}
    assert raw.ask("list_transactions", 0, state_filters=["Dead", "Lost"]).unknown_state_filters == ("Lost",)
    broken = raw.ask("list_transactions", 2, transactional_id_pattern="(")
    assert broken.error_code == ErrorCode.invalid_regular_expression

    found, missing = raw.ask("describe_transactions", 0, transactional_ids=[busy.name, prefix]).transaction_states
    assert (found.producer_id, found.producer_epoch, found.transaction_timeout.seconds) == (busy.id, 0, 100)
    assert [(it.topic, it.partitions) for it in found.topics] == [(topic.name, (0, 1))]
    assert missing.error_code == ErrorCode.transactional_id_not_found


def test_a_tool_can_abort_by_force_but_not_as_an_earlier_coordinator(broker, raw):
    topic, producer = raw.create_topic(), RawProducer(raw)
    assert producer.write(topic, b"stuck") == ErrorCode.none
    raw.append(topic, [b"behind"])

    def abort(coordinator_epoch):
        topics = [{"name": topic.name, "partition_indexes": [0, 1]}]
        marker = producer.identity() | {"topics": topics, "coordinator_epoch": coordinator_epoch}
        (answer,) = raw.ask("write_txn_markers", 1, markers=[marker]).markers
        return [partition.error_code for partition in answer.topics[0].partitions]

    assert abort(5) == [ErrorCode.none, ErrorCode.unknown_topic_or_partition]
    assert abort(4)[0] == ErrorCode.transaction_coordinator_fenced
    assert committed_values(broker, topic) == [b"behind"]


def test_a_deleted_topic_does_not_hold_up_a_commit(raw):
    kept, doomed, producer = raw.create_topic(), raw.create_topic(), RawProducer(raw)
    assert (producer.write(kept, b"x"), producer.write(doomed, b"x")) == (ErrorCode.none, ErrorCode.none)
    assert (raw.delete_topic(doomed), producer.end(True)) == (ErrorCode.none, ErrorCode.none)
    producer.await_state("CompleteCommit")
    assert markers(raw, kept) == [(1, True)]


def test_pending_and_ended_offsets_survive_a_crash(make_broker, cleanup):
    broker = make_broker(SMALL).start()
    raw = cleanup.enter_context(broker.connect())
    topic, producer = raw.create_topic(), RawProducer(raw)
    for offset, commit in [(1, True), (2, False)]:
        assert (producer.send_offset("group", topic, offset), producer.end(commit)) == (ErrorCode.none, ErrorCode.none)
    assert producer.send_offset("group", topic, 9, generation_id=3, member_id="gone") == ErrorCode.unknown_member_id
    assert producer.send_offset("group", topic, 3) == ErrorCode.none
    broker.restart(crash=True)
    raw = producer.raw = cleanup.enter_context(broker.connect())
    assert fetch_offset(raw, "group", topic).error_code == ErrorCode.unstable_offset_commit
    assert fetch_offset(raw, "group", topic, stable=False).committed_offset == 1
    assert producer.end(True) == ErrorCode.none
    broker.restart(crash=True)
    assert stable_offset(cleanup.enter_context(broker.connect()), "group", topic) == 3


def test_a_silent_producer_is_aborted_and_in_the_end_forgotten(make_broker, cleanup):
    settings = {
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": 50,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 50,
        "transactional.id.expiration.ms": 2000,
    }
    raw = cleanup.enter_context(make_broker(SMALL | settings).start().connect())
    topic = raw.create_topic()
    producer = RawProducer(raw, timeout=0.1)
    assert producer.add(topic, 0) == [ErrorCode.none]
    wait_until(lambda: producer.describe().error_code == ErrorCode.transactional_id_not_found, "the id to expire")
    assert markers(raw, topic) == [(1, False)]
    assert producer.end(True) == ErrorCode.invalid_producer_id_mapping
    records = [record for batch in raw.read_batches(Topic(STATE_TOPIC)) for record in batch.records()]
    assert {record.key[4:].decode() for record in records} == {producer.name}
    empty, ongoing, prepare_abort, complete_abort = 0, 1, 3, 5
    states = [record.value and record.value[16] for record in records]
    assert states == [empty, ongoing, prepare_abort, complete_abort, None]


def test_a_transaction_too_large_to_store_is_refused_with_the_reason(make_broker, cleanup):
    broker = make_broker(SMALL | {"message.max.bytes": 300}).start()
    raw = cleanup.enter_context(broker.connect())
    topic, producer = raw.create_topic(partitions=60), RawProducer(raw, modern=False)
    assert set(producer.add(topic, *range(60))) == {ErrorCode.policy_violation}
    wait_until(lambda: f"max.message.bytes of {STATE_TOPIC}" in broker.log(), "the reason in the log")
    assert (producer.add(topic, 0), producer.end(True)) == ([ErrorCode.none], ErrorCode.none)


def test_librdkafka_commits_back_to_back_until_it_is_fenced(broker, raw):
    topic, config = raw.create_topic(partitions=3), {"bootstrap.servers": broker.address, "linger.ms": 0}
    config["transactional.id"] = unique_name("txn")
    producer = Producer(config)
    producer.init_transactions(60)
    for number in range(31):
        producer.begin_transaction()
        producer.produce(topic.name, b"%02d" % number, partition=number % 3)
        producer.list_topics(topic.name, 60)
        assert producer.flush(60) == 0
        if number < 30:
            (producer.abort_transaction if number % 5 == 0 else producer.commit_transaction)(60)
    Producer(config).init_transactions(60)
    with pytest.raises(KafkaException) as fenced:
        producer.commit_transaction(60)
    assert fenced.value.args[0].code() == KafkaError._FENCED
    assert sorted(committed_values(broker, topic)) == [b"%02d" % number for number in range(30) if number % 5]


def test_a_new_coordinator_finishes_what_the_old_one_decided(make_cluster, cleanup):
    cluster = make_cluster(SMALL | {"transaction.state.log.min.isr": 1}, controllers=1).start()
    with cluster.connect() as raw:
        settled(lambda: raw.ask("find_coordinator", 3, key="any", key_type=TRANSACTION))
    coordinator = cluster.leader(Topic(STATE_TOPIC))
    away, heir = (broker for broker in cluster.running() if broker is not coordinator)
    topic = cluster.create_topic(assignment=[[away.node_id], [heir.node_id]])
    to_coordinator, to_away, to_heir = (cleanup.enter_context(it.connect()) for it in (coordinator, away, heir))
    producer = RawProducer(to_coordinator)
    for partition, producer.raw in enumerate([to_away, to_heir]):
        assert producer.write(topic, b"%d" % partition, partition) == ErrorCode.none
    away.kill()
    producer.raw = to_coordinator
    assert producer.end(True) == ErrorCode.none
    wait_until(lambda: markers(to_heir, topic, 1), "the marker that can be delivered")
    coordinator.kill()
    producer.raw = to_heir
    assert producer.describe().transaction_state == "PrepareCommit"
    cluster.start(away.node_id)
    producer.await_state("CompleteCommit")
    assert committed_values(heir, topic) == [b"0", b"1"]
