"""A request that has fully arrived is carried out, and what waits on a connection is bounded."""

import random
import socket
import struct

from harness import ErrorCode, encode_batch, wait_until
from harness.raw_client import TIMEOUT, Topic, fetch_fields, fetched, new_topic, produce_fields, unique_name

MIB = 1 << 20


def test_a_request_followed_at_once_by_a_close_is_carried_out(broker, raw):
    names = [unique_name() for _ in range(10)]
    for name in names:
        with broker.connect() as hasty:
            hasty.ask("api_versions", 0)
            hasty.send("create_topics", 7, topics=[new_topic(name)], timeout=TIMEOUT)
    wait_until(lambda: all(raw.describe_topic(name).error_code == ErrorCode.none for name in names), "the topics")


def test_a_client_that_has_stopped_sending_is_still_answered(broker):
    with broker.connect() as client:
        client.ask("api_versions", 0)
        client.send("api_versions", 0)
        client.socket.shutdown(socket.SHUT_WR)
        assert client.receive().error_code == ErrorCode.none


def test_acks_0_records_that_need_slow_compression_outlive_their_connection(broker, raw):
    topic = raw.create_topic({"compression.type": "gzip"})
    values = [random.Random(n).randbytes(1000) for n in range(600)]
    with broker.connect() as hasty:
        hasty.ask("api_versions", 0)
        hasty.send("produce", 12, **produce_fields(topic, {0: encode_batch(values)}, acks=0))
    wait_until(lambda: raw.list_offset(topic).offset == len(values), "the records")


def test_requests_behind_a_parked_fetch_go_on_when_their_client_leaves(broker, raw):
    quiet, topic = raw.create_topic(), raw.create_topic()
    with broker.connect() as hasty:
        hasty.send("fetch", 12, **fetch_fields(quiet, {0: 0}, wait=600_000))
        hasty.send("produce", 12, **produce_fields(topic, {0: encode_batch([b"last words"])}, acks=0))
    wait_until(lambda: raw.read_values(topic) == [b"last words"], "the record")


def test_a_transactional_batch_is_refused(raw):
    topic = raw.create_topic()
    batch = encode_batch([b"v"], attributes=0x10, producer_id=77, producer_epoch=0, base_sequence=0)
    assert raw.produce(topic, batch).error_code == ErrorCode.transactional_id_authorization_failed
    assert raw.read_values(topic) == []


def test_a_long_name_with_many_partitions_is_refused(broker, raw):
    request = fetch_fields(Topic("x" * 32_000, None, 1), dict.fromkeys(range(5000), 0))
    with broker.connect() as client:
        client.send("fetch", 12, **request)
        assert client.is_dropped()
    request = fetch_fields(Topic("x" * 32_000, None, 1), {0: 0})
    assert fetched(raw.ask("fetch", 12, **request))[0].error_code == ErrorCode.unknown_topic_or_partition


def test_a_response_lists_only_so_many_faulty_records(raw):
    topic = raw.create_topic({"cleanup.policy": "compact"}, partitions=30)
    keyless = encode_batch([b"v"] * 100)
    answers = raw.ask("produce", 12, **produce_fields(topic, dict.fromkeys(range(30), keyless))).responses[0]
    assert {answer.error_code for answer in answers.partition_responses} == {ErrorCode.invalid_record}
    assert sum(len(answer.record_errors) for answer in answers.partition_responses) == 1000


def test_frames_that_are_begun_and_abandoned_take_only_what_arrived(make_broker, cleanup):
    broker = make_broker({"memory.limit.bytes": 128 * MIB, "shard.count": 1}).start()
    stalled = [cleanup.enter_context(broker.connect()) for _ in range(5)]
    for client in stalled:
        client.socket.sendall(struct.pack(">ihh", 100 * MIB, 0, 12) + bytes(64 << 10))
    with broker.connect() as raw:
        raw.append(raw.create_topic(), [bytes(300_000)])
    # It did not have to wait for any of them to be dropped.
    assert "stalled" not in broker.log()


def test_a_session_that_does_not_fit_in_memory_is_not_granted(make_broker):
    broker = make_broker({"memory.limit.bytes": 320 * MIB, "shard.count": 1}).start()
    request = fetch_fields(Topic("missing", None, 1), dict.fromkeys(range(15_000), 0), session_epoch=0)
    with broker.connect() as first, broker.connect() as second:
        assert first.ask("fetch", 12, **request).session_id != 0
        assert second.ask("fetch", 12, **request).session_id == 0


def test_requests_are_read_in_order_while_the_shard_may_read_no_further_ahead(make_broker, cleanup):
    broker = make_broker({"shard.count": 1}).start()
    raw = cleanup.enter_context(broker.connect())
    gate, topic, values = raw.create_topic(), raw.create_topic(), [bytes([n]) * 20_000 for n in range(3)]
    # Each holds what was read behind its parked fetch, and together that is more than the shard allows.
    crowd = [cleanup.enter_context(broker.connect()) for _ in range(60)]
    for client in crowd:
        frames = [client.frame("fetch", 12, **fetch_fields(gate, {0: 0}, wait=600))]
        frames += [client.frame("produce", 12, **produce_fields(topic, {0: encode_batch([it])})) for it in values]
        client.socket.sendall(b"".join(frames))
    raw.append(gate, [b"open" * 1000])
    for client in crowd:
        assert fetched(client.receive())[0].records
        offsets = [client.receive().responses[0].partition_responses[0].base_offset for _ in values]
        assert 0 <= offsets[0] < offsets[1] < offsets[2]
    assert sorted(raw.read_values(topic)) == sorted(values * len(crowd))
