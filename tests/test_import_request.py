"""The request by which `corelane import` appends, with what that command would never send."""

import gzip
import signal

import pytest
from harness import ErrorCode, Record, Topic, decode_batches, encode_batch, run_cli, values_of
from harness.importing import send_import
from harness.metrics import await_metric
from harness.raw_client import EARLIEST, MAX_TIMESTAMP
from test_compaction import ON_DEMAND, compact
from test_replication import append, leave_only, read
from test_transactions import CONTROL, TRANSACTIONAL


def gzipped(batch):
    (plain,) = decode_batches(batch)
    return plain._replace(attributes=1, body=gzip.compress(plain.body, 1))


HIGHEST = 2**45 - 1
GOOD = encode_batch([b"a", b"b"], base_offset=10)
MARKER = Record(b"\0" * 6, b"\0\0\0\1")
BAD = {
    "checksum": GOOD[:-1] + b"\1",
    "cut short": GOOD[:-1],
    "old format": GOOD[:16] + b"\1" + GOOD[17:],
    "overlap": GOOD + encode_batch([b"c"], base_offset=11),
    "negative offset": encode_batch([b"a"], base_offset=-1),
    "huge offset": encode_batch([b"a"], base_offset=2**63 - 1),
    "offset above the limit": encode_batch([b"a"], base_offset=HIGHEST + 1),
    "negative range": encode_batch([b"a"], last_offset_delta=-1),
    "record beyond the batch": encode_batch([b"a", b"b"], last_offset_delta=0),
    "miscounted": encode_batch([b"a"], record_count=2, last_offset_delta=1),
    "compressed record beyond the batch": gzipped(encode_batch([b"a", b"b"], last_offset_delta=0)).encode(),
    "not gzip": encode_batch([b"a"], attributes=1),
    "no marker": encode_batch([b"a"], attributes=CONTROL | TRANSACTIONAL, producer_id=1),
    "nobody's marker": encode_batch([MARKER], attributes=CONTROL | TRANSACTIONAL),
    "too many": b"".join(encode_batch([b""], base_offset=n) for n in range(2**14 + 1)),
}


def test_the_broker_stores_nothing_of_a_bad_request(raw):
    topic = raw.create_topic()
    refusals = {name: send_import(raw, topic, batches)[0] for name, batches in BAD.items()}
    assert refusals == dict.fromkeys(BAD, ErrorCode.invalid_record)
    assert send_import(raw, topic, GOOD, end=5)[0] == ErrorCode.offset_not_available
    assert send_import(raw, topic, GOOD, end=-1)[0] == ErrorCode.invalid_request
    assert send_import(raw, topic, b"", log_start=2**62)[0] == ErrorCode.invalid_request
    raw.commit(topic.name, topic, 0)
    assert send_import(raw, Topic("__consumer_offsets"), GOOD)[0] == ErrorCode.invalid_topic_exception
    assert send_import(raw, topic, GOOD) == (ErrorCode.none, 12)
    assert send_import(raw, topic, GOOD)[0] == ErrorCode.offset_not_available


def test_a_marker_that_kafkas_cleaner_has_emptied_opens_no_transaction(raw):
    topic = raw.create_topic()
    fields = {"attributes": CONTROL | TRANSACTIONAL, "producer_id": 1, "record_count": 0, "body": b""}
    assert send_import(raw, topic, encode_batch([MARKER], **fields) + GOOD) == (ErrorCode.none, 12)
    answer = raw.fetch(topic, isolation_level=1)
    assert (answer.last_stable_offset, [it.record_count for it in decode_batches(answer.records)]) == (12, [0, 2])


def test_extreme_offsets_and_times_are_served_compacted_counted_and_recovered(make_broker):
    broker = make_broker().start()
    empty = {"record_count": 0, "body": b"", "last_offset_delta": 2**31 - 1, "max_timestamp": 2**63 - 1}
    batches = [
        encode_batch([Record(b"old", b"key", -(2**63))], base_offset=3),
        encode_batch([Record(b"no key")], base_offset=2**31),
        encode_batch([Record(b"new", b"key", 7)], base_offset=2**33),
        encode_batch([b""], base_offset=HIGHEST, **empty),
    ]
    end = HIGHEST + 2**31
    with broker.connect() as raw:
        topic = raw.create_topic(ON_DEMAND)
        assert send_import(raw, topic, b"".join(batches)) == (ErrorCode.none, end)
        assert raw.list_offset(topic, MAX_TIMESTAMP).offset == 2**31
        raw.commit("far behind", topic, 0)
    await_metric(broker, "group_topic_lag_records", end)
    broker.kill()
    verified = run_cli("log", "verify", broker.data_dir)
    assert verified.returncode == 0, verified.stdout + verified.stderr
    with broker.start().connect() as raw:
        raw.await_topic(topic)
        assert run_cli("get", topic.name, "key", "--admin", f"127.0.0.1:{broker.admin_port}").stdout == "new\n"
        compact(broker, topic)
        assert (raw.read_values(topic), raw.append(topic, [Record(b"next", b"key")])) == ([b"new"], end)


def test_a_compressed_batch_is_checked_without_being_held(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic, before = raw.create_topic(), broker.peak_memory()
        assert send_import(raw, topic, gzipped(encode_batch([bytes(100 << 20)])).encode()) == (ErrorCode.none, 1)
    assert broker.peak_memory() - before < 50 << 20


@pytest.mark.parametrize("batches", [b"", encode_batch([b"a"], base_offset=100)], ids=["empty", "records"])
def test_a_start_that_was_never_committed_deletes_nothing(make_cluster, batches):
    cluster = make_cluster(size=3, controllers=1)
    topic = cluster.start().create_topic({"min.insync.replicas": 2}, assignment=[[1, 2, 3]])
    cluster.await_isr(topic)
    with cluster[1].connect() as raw:
        raw.await_topic(topic)
        for follower in (2, 3):
            cluster[follower].process.send_signal(signal.SIGSTOP)
        raw.socket.settimeout(1)
        with pytest.raises(TimeoutError):
            send_import(raw, topic, batches, log_start=100)
    for node in (1, 2, 3):
        cluster[node].kill()
    cluster.start(2, 3).await_isr(topic, [2, 3])
    values = [b"%d" % n for n in range(150)]
    append(cluster, topic, values[:100])
    append(cluster, topic, values[100:])
    cluster.start(1)
    leave_only(cluster, topic, 1)
    assert values_of(read(cluster, topic)) == values
    with cluster[1].connect() as raw:
        assert raw.list_offset(topic, EARLIEST).offset == 0


def test_an_empty_source_moves_the_start_of_every_replica(make_cluster):
    cluster = make_cluster(size=2, controllers=1)
    topic = cluster.start().create_topic(assignment=[[1, 2]])
    cluster.await_isr(topic)
    with cluster[1].connect() as raw:
        assert send_import(raw, raw.await_topic(topic), b"", log_start=100) == (ErrorCode.none, 100)
    leave_only(cluster, topic, 2)
    append(cluster, topic, [b"next"])
    with cluster[2].connect() as raw:
        assert (raw.list_offset(topic, EARLIEST).offset, raw.list_offset(topic).offset) == (100, 101)
