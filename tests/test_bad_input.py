"""One client's nonsense gets an error or a closed connection. The others notice nothing."""

import contextlib
import random
import socket
import struct

import pytest
from harness import Broker, ErrorCode, encode_batch, wait_until
from harness.batches import zeros_in_zstd
from harness.metrics import Metrics
from harness.raw_client import fetch_fields, produce_fields

MIB = 1 << 20
MAX_REQUEST = 8 * MIB
MEMORY_LIMIT = 256 * MIB
SETTINGS = {"socket.request.max.bytes": MAX_REQUEST, "memory.limit.bytes": MEMORY_LIMIT}
METADATA, PRODUCE = 3, 0


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("bad-input"), SETTINGS) as own:
        yield own.start()


def assert_serves_others(broker, value=b"unaffected"):
    # Enough connections and partitions to pass through every shard.
    for _ in range(2):
        with broker.connect(timeout=20) as raw:
            topic = raw.create_topic(partitions=2)
            for partition in range(2):
                raw.append(topic, [value], partition)
                assert raw.read_values(topic, partition) == [value]


def framed(api_key, version, body, client_id=b"bad"):
    payload = struct.pack(">hhih", api_key, version, 1, len(client_id)) + client_id + body
    return struct.pack(">i", len(payload)) + payload


JUNK = {
    "oversized frame": (struct.pack(">i", MAX_REQUEST + 1) + bytes(100), "socket.request.max.bytes"),
    "http": (b"POST /v1/topics HTTP/1.1\r\nHost: localhost\r\n\r\n", "HTTP"),
    "tls": (b"\x16\x03\x01\x00\xf8\x01\x00\x00\xf4\x03\x03" + bytes(242), "TLS"),
    "empty frame": (bytes(4), ""),
    "half a header": (struct.pack(">ihb", 3, METADATA, 0), ""),
    "unknown request": (framed(31000, 0, b""), "31000"),
    "unknown version": (framed(METADATA, 99, bytes(8)), "99"),
    "retired version": (framed(PRODUCE, 2, struct.pack(">hii", 1, 1000, 0)), ""),
    "nested count": (framed(PRODUCE, 3, struct.pack(">hhiih1si", -1, 1, 0, 1, 1, b"t", 2**31 - 1)), "partition_data"),
    "compact count": (framed(METADATA, 12, b"\0\xff\xff\xff\xff\x07"), "topics"),
    "a million topics": (framed(METADATA, 1, struct.pack(">i", 10**6) + bytes(2 * 10**6)), "topics"),
    "name that is not utf-8": (framed(METADATA, 1, struct.pack(">ih2s", 1, 2, b"\xff\xfe")), ""),
}


@pytest.mark.parametrize("name", JUNK)
def test_junk_gets_a_closed_connection_and_one_line_that_says_why(broker, name):
    junk, cause = JUNK[name]
    with broker.connect() as offender:
        offender.socket.sendall(junk)
        assert offender.is_dropped()
    wait_until(lambda: broker.log_lines_about(offender), "a log line", timeout=10)
    assert_serves_others(broker)
    (line,) = broker.log_lines_about(offender)
    assert cause in line


def test_a_clients_text_cannot_forge_a_log_line(broker):
    with broker.connect() as offender:
        offender.socket.sendall(framed(METADATA, 1, b"\x7f\xff\xff\xff", client_id=b"x\nFORGED \x1b[2J"))
        assert offender.is_dropped()
    wait_until(lambda: broker.log_lines_about(offender), "a log line", timeout=10)
    assert "\nFORGED" not in broker.log()
    assert "\x1b[2J" not in broker.log()


def test_a_request_that_arrives_byte_by_byte_is_served(raw):
    topic = raw.create_topic()
    for byte in raw.frame("produce", 12, **produce_fields(topic, {0: encode_batch([b"slowly"])})):
        raw.socket.sendall(bytes([byte]))
    assert raw.receive().responses[0].partition_responses[0].error_code == ErrorCode.none
    assert raw.read_values(topic) == [b"slowly"]


def test_half_a_request_stores_nothing(broker, raw):
    topic = raw.create_topic()
    with broker.connect() as quitter:
        quitter.socket.sendall(quitter.frame("produce", 12, **produce_fields(topic, {0: encode_batch([b"x"])}))[:-1])
        quitter.socket.shutdown(socket.SHUT_WR)
        assert quitter.is_dropped()
    assert raw.append(topic, [b"first"]) == 0


@pytest.mark.parametrize(
    "records",
    [
        pytest.param(None, id="null"),
        pytest.param(b"", id="empty"),
        pytest.param(encode_batch([b"x"]) * 2, id="two batches"),
        pytest.param(encode_batch([b"x"])[:-1], id="cut short"),
        pytest.param(encode_batch([b"x"], magic=1), id="old format"),
        pytest.param(encode_batch([b"x"], base_offset=7), id="base offset"),
        pytest.param(encode_batch([b"x"], last_offset_delta=2**31 - 1), id="offset range"),
        pytest.param(
            encode_batch([b"x"], lambda plain: bytes(plain * 2), record_count=2, last_offset_delta=1),
            id="same offset twice",
        ),
        pytest.param(encode_batch([b"x"], producer_id=1, producer_epoch=0), id="no sequence"),
        pytest.param(encode_batch([b"x"], attributes=7), id="unknown codec"),
        *(pytest.param(encode_batch([b"x"], attributes=codec), id=f"not codec {codec}") for codec in range(1, 5)),
    ],
)
def test_an_invalid_batch_is_explained_and_the_connection_lives_on(raw, records):
    topic = raw.create_topic()
    result = raw.produce(topic, records)
    assert result.error_code == ErrorCode.invalid_record
    assert result.error_message
    assert raw.append(topic, [b"first"]) == 0


def test_bombs_are_refused_in_little_memory(make_broker, cleanup):
    broker = make_broker(SETTINGS).start()
    offenders = [cleanup.enter_context(broker.connect()) for _ in range(4)]
    topic = offenders[0].create_topic()
    assert offenders[0].produce(topic, zeros_in_zstd(2)).error_code == ErrorCode.none
    before, large = broker.peak_memory(), zeros_in_zstd(4000)
    for offender in offenders:
        offender.send("produce", 12, **produce_fields(topic, {0: large}))
    assert_serves_others(broker)
    for offender in offenders:
        assert offender.receive().responses[0].partition_responses[0].error_code == ErrorCode.message_too_large
    assert broker.peak_memory() - before < 64 * MIB
    assert offenders[0].list_offset(topic).offset == 2


@pytest.mark.parametrize("size", [10, 500_000], ids=["small requests", "large requests"])
def test_frames_that_never_arrive_hold_up_nobody(broker, cleanup, size):
    # The smaller ones would take whatever room the largest leave.
    for announced in [MAX_REQUEST] * (MEMORY_LIMIT // MAX_REQUEST) + [400_000] * 50:
        cleanup.enter_context(broker.connect()).socket.sendall(struct.pack(">ihh", announced, PRODUCE, 12))
    assert_serves_others(broker, bytes(size))


def test_stalled_and_idle_connections_are_closed_but_not_a_waiting_fetch(make_broker):
    broker = make_broker({"connections.max.idle.ms": 1000}).start()
    with broker.connect() as consumer, broker.connect() as idle, broker.connect() as stalled:
        stalled.socket.sendall(struct.pack(">ihh", 1000, PRODUCE, 12))
        assert consumer.fetch(consumer.create_topic(), wait=2.5).error_code == ErrorCode.none
        assert idle.is_dropped()
        assert stalled.is_dropped()


def test_clients_that_never_read_take_bounded_memory(make_broker, cleanup):
    broker = make_broker(SETTINGS).start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        for _ in range(8):
            raw.append(topic, [bytes(MIB - 1000)])
    deaf = [cleanup.enter_context(broker.connect()) for _ in range(4)]
    request = fetch_fields(topic, {0: 0}, partition_max_bytes=8 * MIB)
    for client in deaf:
        client.socket.sendall(b"".join(client.frame("fetch", 12, **request) for _ in range(100)))
    assert_serves_others(broker)
    assert all(deaf[0].receive().responses[0].partitions[0].records for _ in range(100))
    assert broker.peak_memory() < MEMORY_LIMIT + 64 * MIB


def test_clients_that_send_a_byte_at_a_time_take_little_and_hold_up_nobody(make_broker, cleanup):
    broker = make_broker(SETTINGS).start()
    slow = [cleanup.enter_context(broker.connect()) for _ in range(200)]
    for client in slow:
        client.socket.sendall(struct.pack(">ihh", MAX_REQUEST, PRODUCE, 12))
    for _ in range(3):
        for client in slow:
            client.socket.sendall(b"\0")
        assert_serves_others(broker, bytes(500_000))
    assert "stalled" not in broker.log(), "the others were served only once these had been dropped"
    assert broker.peak_memory() < MEMORY_LIMIT


def test_a_client_that_reads_no_answers_is_no_longer_read_from(make_broker):
    broker = make_broker(SETTINGS | {"socket.send.buffer.bytes": 8192, "socket.receive.buffer.bytes": 8192}).start()
    with broker.connect(timeout=1) as deaf:
        requests = deaf.frame("api_versions", 0) * 10_000
        with pytest.raises(TimeoutError):
            for _ in range(MEMORY_LIMIT // len(requests)):
                deaf.socket.sendall(requests)
        assert_serves_others(broker)
    assert broker.peak_memory() < MEMORY_LIMIT


def test_clients_that_never_read_do_not_hold_others_to_one_batch(make_broker, cleanup):
    broker = make_broker({"memory.limit.bytes": 32 * MIB, "shard.count": 1}).start()
    raw = cleanup.enter_context(broker.connect())
    large, small = raw.create_topic(), raw.create_topic()
    raw.append(large, [bytes(MIB - 1000)])
    for acks in [1] * 49 + [-1]:
        raw.append(small, [bytes(1000)], acks=acks)
    everything = raw.fetch(small).records
    for deaf in [cleanup.enter_context(broker.connect()) for _ in range(8)]:
        deaf.socket.sendall(deaf.frame("fetch", 12, **fetch_fields(large, {0: 0})) * 100)

    def is_used_up():
        metrics = Metrics(broker)
        return metrics.sum("memory_used_bytes", pool="responses") > metrics.sum("memory_limit_bytes", pool="responses")

    wait_until(is_used_up, "the memory for responses to be used up")
    assert raw.fetch(small).records == everything


def test_clients_that_vanish_leave_no_descriptors_behind(broker, raw):
    topic = raw.create_topic()
    before = broker.open_files()
    for _ in range(100):
        with broker.connect() as vanishing:
            vanishing.ask("api_versions", 0)
            vanishing.send("fetch", 12, **fetch_fields(topic, {0: 0}, wait=600))
    wait_until(lambda: broker.open_files() < before + 20, "their sockets to be closed", timeout=20)


@pytest.mark.parametrize("seed", range(3))
def test_mutated_requests_never_stop_the_broker(make_broker, seed):
    broker, rng = make_broker({"auto.create.topics.enable": "false"}).start(), random.Random(seed)
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=2)
        raw.append(topic, [b"a", b"b"])
        positions = [{"name": topic.name, "topic": topic.name, "partitions": [{"timestamp": 1}]}]
        requests = {
            "produce": produce_fields(topic, {1: encode_batch([b"x"])}, acks=1),
            "fetch": fetch_fields(topic, {0: 1, 1: 0}, min_bytes=0, session_epoch=0),
            "list_offsets": {"topics": positions},
            "offset_for_leader_epoch": {"topics": positions},
            "metadata": {"topics": [{"name": topic.name}]},
            "describe_configs": {"resources": [{"resource_type": 2, "resource_name": topic.name}]},
            "init_producer_id": {},
        }
        versions = raw.versions() | {"produce": range(3, 14)}
        frames = [raw.frame(api, version, **fields) for api, fields in requests.items() for version in versions[api]]
    extremes = [b"\x7f" + b"\xff" * 7, b"\x80" + bytes(7), b"\xff" * 8, bytes(8)]
    for _ in range(600):
        frame = bytearray(rng.choice(frames))
        at = rng.randrange(8, len(frame))
        patch = rng.choice([*extremes, rng.randbytes(8)])[: min(rng.choice([1, 2, 4, 8]), len(frame) - at)]
        frame[at : at + len(patch)] = patch
        # A mutation may ask for a long wait, or for no answer.
        with broker.connect(timeout=0.2) as offender, contextlib.suppress(TimeoutError):
            offender.socket.sendall(frame)
            offender.is_dropped()
    assert_serves_others(broker)
