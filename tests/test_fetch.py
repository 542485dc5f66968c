import random
import time
import uuid

import pytest
from harness import EARLIEST, LATEST, MAX_TIMESTAMP, ErrorCode, Record, Topic, decode_batches, encode_batch, values_of
from harness.batches import now_ms
from harness.raw_client import fetch_fields, fetched
from test_admin_partitions import delete_records
from test_transactions import RawProducer

#: Longer than the connection's timeout, so a fetch that is not woken fails the test.
FOREVER = 600
KILOBYTE = bytes(1000)
BATCH_SIZE = len(encode_batch([KILOBYTE]))


def values_by_partition(response):
    return {index: values_of(decode_batches(part.records)) for index, part in fetched(response).items()}


def from_start(topic):
    return dict.fromkeys(range(topic.partitions), 0)


@pytest.mark.parametrize("version", range(4, 19))
def test_one_fetch_gets_an_answer_for_each_partition(raw, version):
    topic = raw.create_topic(partitions=4)
    for partition in range(3):
        raw.append(topic, [b"a%d" % partition], partition)
        raw.append(topic, [b"b%d" % partition], partition)

    response = raw.ask("fetch", version, **fetch_fields(topic, {2: 1, 0: 0, 1: 3, 3: 0, 7: 0}))

    parts = fetched(response)
    assert values_by_partition(response) == {2: [b"b2"], 0: [b"a0", b"b0"], 1: [], 3: [], 7: []}
    assert {index: part.error_code for index, part in parts.items() if part.error_code} == {
        1: ErrorCode.offset_out_of_range,
        7: ErrorCode.unknown_topic_or_partition,
    }
    assert [(parts[n].high_watermark, parts[n].last_stable_offset) for n in (0, 3)] == [(2, 2), (0, 0)]
    assert version < 5 or parts[0].log_start_offset == 0


def test_read_committed_sees_records_outside_transactions(raw):
    topic = raw.create_topic()
    raw.append(topic, [b"plain"])
    assert raw.read_values(topic, isolation_level=1) == [b"plain"]


@pytest.mark.parametrize(
    ("topic", "version", "code"),
    [
        (Topic("not-created"), 12, ErrorCode.unknown_topic_or_partition),
        (Topic("", uuid.UUID(int=12345)), 13, ErrorCode.unknown_topic_id),
    ],
)
def test_an_error_does_not_wait(raw, topic, version, code):
    assert raw.fetch(topic, version=version, wait=FOREVER).error_code == code


def test_a_negative_offset_is_out_of_range(raw):
    assert raw.fetch(raw.create_topic(), -5, wait=FOREVER).error_code == ErrorCode.offset_out_of_range


def test_min_bytes_adds_up_over_partitions(broker, raw):
    topic = raw.create_topic(partitions=4)
    with broker.connect() as consumer:
        consumer.send("fetch", 12, **fetch_fields(topic, from_start(topic), wait=FOREVER, min_bytes=4 * BATCH_SIZE))
        for partition in range(4):
            raw.append(topic, [KILOBYTE], partition)
        assert values_by_partition(consumer.receive()) == {partition: [KILOBYTE] for partition in range(4)}


def test_less_than_min_bytes_comes_when_the_wait_is_over(raw):
    topic = raw.create_topic()
    raw.append(topic, [b"little"])
    started = time.monotonic()
    assert values_of(decode_batches(raw.fetch(topic, wait=0.3, min_bytes=10_000).records)) == [b"little"]
    assert time.monotonic() - started > 0.25


def test_min_bytes_0_does_not_wait(raw):
    assert raw.fetch(raw.create_topic(), wait=FOREVER, min_bytes=0).high_watermark == 0


@pytest.mark.parametrize("acks", [1, -1])
def test_an_append_to_any_partition_wakes_every_waiting_fetch(broker, raw, cleanup, acks):
    topic = raw.create_topic(partitions=4)
    consumers = [cleanup.enter_context(broker.connect()) for _ in range(4)]
    offsets = from_start(topic)
    for partition in range(4):
        for consumer in consumers:
            consumer.send("fetch", 12, **fetch_fields(topic, offsets, wait=FOREVER))
        raw.append(topic, [b"news"], partition, acks)
        assert [values_by_partition(consumer.receive())[partition] for consumer in consumers] == [[b"news"]] * 4
        offsets[partition] = 1


def test_deleting_the_topic_ends_a_waiting_fetch(broker, raw):
    topic = raw.create_topic()
    with broker.connect() as consumer:
        consumer.send("fetch", 12, **fetch_fields(topic, {0: 0}, wait=FOREVER))
        assert raw.delete_topic(topic) == ErrorCode.none
        code = fetched(consumer.receive())[0].error_code
    assert code in (ErrorCode.unknown_topic_or_partition, ErrorCode.not_leader_or_follower)


@pytest.fixture
def filled(raw):
    """Six partitions of three batches."""
    topic = raw.create_topic(partitions=6)
    for partition in [*range(6)] * 3:
        raw.append(topic, [KILOBYTE], partition)
    return topic


@pytest.mark.parametrize(
    ("max_bytes", "partition_max_bytes", "expected"),
    [
        (100 * BATCH_SIZE, 2 * BATCH_SIZE + 100, [2, 2, 2, 2, 2, 2]),
        (7 * BATCH_SIZE + 100, 100 * BATCH_SIZE, [3, 3, 1, 0, 0, 0]),
        (5 * BATCH_SIZE, 2 * BATCH_SIZE, [2, 2, 1, 0, 0, 0]),
        (1, 100 * BATCH_SIZE, [1, 0, 0, 0, 0, 0]),
        (100 * BATCH_SIZE, 1, [1, 0, 0, 0, 0, 0]),
    ],
)
def test_limits_are_spent_in_the_order_of_the_request(raw, filled, max_bytes, partition_max_bytes, expected):
    order = [5, 0, 3, 2, 4, 1]
    limits = {"max_bytes": max_bytes, "partition_max_bytes": partition_max_bytes}
    response = raw.ask("fetch", 12, **fetch_fields(filled, dict.fromkeys(order, 0), **limits))
    assert [len(values_by_partition(response)[partition]) for partition in order] == expected
    assert sum(len(part.records or b"") for part in fetched(response).values()) <= max(max_bytes, BATCH_SIZE)


def test_the_batch_that_may_pass_the_limit_is_the_first_that_exists(raw, filled):
    response = raw.ask("fetch", 12, **fetch_fields(filled, {0: 3, 1: 3, 2: 0, 3: 0}, max_bytes=1))
    assert values_by_partition(response) == {0: [], 1: [], 2: [KILOBYTE], 3: []}


class Session:
    def __init__(self, client, topic, version=12, **options):
        self.client, self.topic, self.version, self.id, self.epoch = client, topic, version, 0, 0
        self.first = self.poll(from_start(topic), **options)
        self.id = self.first.session_id
        assert self.id != 0

    def send(self, changed=None, forget=(), **options):
        forgotten = [{"topic": self.topic.name, "topic_id": self.topic.id, "partitions": forget}] if forget else []
        state = {"session_id": self.id, "session_epoch": self.epoch, "forgotten_topics_data": forgotten}
        self.client.send("fetch", self.version, **fetch_fields(self.topic, changed or {}, **state | options))
        self.epoch += 1

    def poll(self, *arguments, **options):
        self.send(*arguments, **options)
        return self.client.receive()

    def news(self, *arguments, **options):
        response = self.poll(*arguments, **options)
        assert (response.error_code, response.session_id) == (ErrorCode.none, self.id)
        return values_by_partition(response)


@pytest.mark.parametrize("version", [7, 12, 13, 18])
def test_a_session_mentions_only_what_changed(raw, version):
    topic = raw.create_topic(partitions=8)
    session = Session(raw, topic, version)
    assert len(fetched(session.first)) == 8
    assert session.news() == {}
    raw.append(topic, [b"one"], 5)
    assert session.news() == {5: [b"one"]}
    assert session.news() == {5: [b"one"]}, "the consumer has not moved on"
    assert session.news({5: 1}) == {}
    assert session.news(forget=[5]) == {}
    raw.append(topic, [b"two"], 5)
    assert session.news() == {}
    assert session.news({5: 0}) == {5: [b"one", b"two"]}


def test_a_session_is_woken_by_a_partition_that_the_request_does_not_name(broker, raw):
    topic = raw.create_topic(partitions=4)
    with broker.connect() as consumer:
        session, moved = Session(consumer, topic), {}
        for partition in range(4):
            session.send(moved, wait=FOREVER)
            raw.append(topic, [b"news"], partition)
            assert values_by_partition(consumer.receive()) == {partition: [b"news"]}
            moved = {partition: 1}


@pytest.mark.parametrize("seed", range(3))
def test_a_session_misses_no_record_of_partitions_that_were_quiet(broker, raw, seed):
    chance, topic = random.Random(seed), raw.create_topic(partitions=130)
    with broker.connect() as consumer:
        session, ends, moved = Session(consumer, topic), from_start(topic), {}
        for _ in range(40):
            # Quiet fetches, some of which time out, and changes of metadata, come between the records.
            for _ in range(chance.randrange(3)):
                assert session.news(moved, wait=chance.choice([0, 0.001])) == {}
                moved = {}
            if chance.random() < 0.1:
                raw.create_topic()
            unread = set(chance.sample([0, 1, 63, 64, 65, 128, 129], chance.randint(1, 3)))
            if waits_first := chance.random() < 0.5:
                session.send(moved, wait=FOREVER)
            for partition in unread:
                raw.append(topic, [b"%d" % ends[partition]], partition)
            while unread:
                news = values_by_partition(consumer.receive()) if waits_first else session.news(moved, wait=FOREVER)
                waits_first, moved = False, {}
                for partition in filter(news.get, news):
                    assert news[partition] == [b"%d" % ends[partition]]
                    unread.remove(partition)
                    moved[partition] = ends[partition] = ends[partition] + 1


def test_a_session_hears_of_a_quiet_partition_whose_start_moves(raw):
    topic = raw.create_topic()
    raw.append(topic, [b"one", b"two"])
    session = Session(raw, topic)
    assert session.news({0: 2}) == {}
    delete_records(raw, topic, 1)
    assert fetched(session.poll())[0].log_start_offset == 1


def test_a_session_follows_a_high_watermark_that_it_may_not_read_up_to(raw):
    topic = raw.create_topic()
    session = Session(raw, topic, isolation_level=1)
    assert RawProducer(raw).write(topic, b"undecided") == ErrorCode.none
    part = fetched(session.poll(isolation_level=1))[0]
    assert (part.high_watermark, part.last_stable_offset, part.records) == (1, 0, b"")
    assert session.news(isolation_level=1) == {}
    assert session.news(isolation_level=0) == {0: [b"undecided"]}


def test_a_session_under_a_tight_limit_starves_no_partition(raw, filled):
    session = Session(raw, filled, max_bytes=1)
    offsets, news = from_start(filled), values_by_partition(session.first)
    for _ in range(8):
        moved = {partition: offsets[partition] + len(values) for partition, values in news.items() if values}
        offsets |= moved
        news = session.news(moved, max_bytes=1)
    assert min(offsets.values()) >= 1


def test_a_session_refuses_a_wrong_epoch_and_ends_when_closed(raw):
    session = Session(raw, raw.create_topic())
    assert session.poll(session_epoch=7).error_code == ErrorCode.invalid_fetch_session_epoch
    assert session.poll({0: 0}, session_epoch=-1).session_id == 0
    assert session.poll(session_epoch=1).error_code == ErrorCode.fetch_session_id_not_found


def test_a_session_reports_a_deleted_topic(raw):
    topic = raw.create_topic()
    session = Session(raw, topic)
    assert raw.delete_topic(topic) == ErrorCode.none
    code = fetched(session.poll(wait=FOREVER))[0].error_code
    assert code in (ErrorCode.unknown_topic_or_partition, ErrorCode.not_leader_or_follower)


@pytest.mark.parametrize("version", range(1, 11))
def test_list_offsets(raw, version):
    topic, base = raw.create_topic(), now_ms() - 1000
    for deltas in ([10, 20], [50, 40], [30]):
        raw.append(topic, [Record(b"x", timestamp=base + delta) for delta in deltas])
    expected = {EARLIEST: (0, -1), LATEST: (5, -1), 0: (0, base + 10), base + 21: (2, base + 50), base + 51: (-1, -1)}
    earliest_local, latest_tiered = -4, -5
    for since, special, result in [
        (7, MAX_TIMESTAMP, (2, base + 50)),
        (8, earliest_local, (0, -1)),
        (9, latest_tiered, (-1, -1)),
    ]:
        if version >= since:
            expected[special] = result
        else:
            assert raw.list_offset(topic, special, version=version).error_code == ErrorCode.unsupported_version

    found = {timestamp: raw.list_offset(topic, timestamp, version=version) for timestamp in expected}

    assert {timestamp: (part.offset, part.timestamp) for timestamp, part in found.items()} == expected
    assert not any(part.error_code for part in found.values())
    assert version < 4 or found[LATEST].leader_epoch == raw.read_batches(topic)[-1].leader_epoch
    assert raw.list_offset(topic, partition=1, version=version).error_code == ErrorCode.unknown_topic_or_partition


def test_list_offsets_of_an_empty_partition(raw):
    topic = raw.create_topic()
    assert [raw.list_offset(topic, when).offset for when in (EARLIEST, LATEST, 0, MAX_TIMESTAMP)] == [0, 0, -1, -1]


@pytest.mark.parametrize("version", range(2, 5))
def test_offset_for_leader_epoch(raw, version):
    topic = raw.create_topic()
    raw.append(topic, [b"a", b"b"])
    epoch = raw.describe_topic(topic.name).partitions[0].leader_epoch
    current, future = (raw.end_of_epoch(topic, asked, version=version) for asked in (epoch, epoch + 1))
    assert (current.error_code, current.leader_epoch, current.end_offset) == (ErrorCode.none, epoch, 2)
    assert (future.error_code, future.leader_epoch, future.end_offset) == (ErrorCode.none, -1, -1)
    assert raw.end_of_epoch(topic, epoch, 1, version).error_code == ErrorCode.unknown_topic_or_partition


def test_each_restart_starts_an_epoch_and_fences_the_last(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"a", b"b"])
    for crash in (True, False):
        with broker.restart(crash=crash).connect() as raw:
            raw.append(raw.await_topic(topic), [b"a", b"b"])

    with broker.connect() as raw:
        epochs = [batch.leader_epoch for batch in raw.read_batches(topic)]
        assert epochs[0] < epochs[1] < epochs[2] == raw.describe_topic(topic.name).partitions[0].leader_epoch
        ends = [raw.end_of_epoch(topic, epoch) for epoch in epochs]
        assert [(end.leader_epoch, end.end_offset) for end in ends] == list(zip(epochs, [2, 4, 6], strict=True))
        assert [raw.list_offset(topic, when).leader_epoch for when in (EARLIEST, LATEST)] == [epochs[0], epochs[2]]
        for believed, code in [
            (epochs[1], ErrorCode.fenced_leader_epoch),
            (epochs[2], ErrorCode.none),
            (epochs[2] + 1, ErrorCode.unknown_leader_epoch),
        ]:
            assert raw.fetch(topic, leader_epoch=believed).error_code == code
            assert raw.list_offset(topic, leader_epoch=believed).error_code == code
            assert raw.end_of_epoch(topic, epochs[0], leader_epoch=believed).error_code == code
        diverging = raw.fetch(topic, 3, last_epoch=epochs[0]).diverging_epoch
        assert (diverging.epoch, diverging.end_offset) == (epochs[0], 2)
