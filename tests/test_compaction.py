"""Compaction in a running broker. What it keeps under crashes is tested at length in src/cleaner/tests."""

import http.client
import json
import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import EARLIEST, ErrorCode, Record, Topic, clients, encode_batch, wait_until
from harness.batches import CODECS, now_ms

HOUR = 3_600_000
OFTEN = {"log.cleaner.backoff.ms": 50, "log.initial.task.delay.ms": 0, "log.retention.check.interval.ms": 50}
# No dirty ratio is above 1.
ON_DEMAND = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 1}
EAGER = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 50}


@pytest.fixture
def broker(make_broker):
    return make_broker(OFTEN).start()


def ask(broker, topic, method):
    connection = http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=120)
    try:
        connection.request(method, f"/v1/topics/{topic.name}/compaction")
        return json.loads(connection.getresponse().read())
    finally:
        connection.close()


def status(broker, topic):
    return ask(broker, topic, "GET")["partitions"][0]


def compact(broker, topic):
    answer = ask(broker, topic, "POST")
    assert "error" not in answer, answer


def await_reason(broker, topic, words):
    wait_until(lambda: words in status(broker, topic)["reason"], f"a reason with {words!r}")


def put(raw, topic, *pairs, partition=0):
    raw.append(topic, [Record(value, key) for key, value in pairs], partition)


def pairs(raw, topic, partition=0):
    batches = raw.read_batches(topic, partition, raw.list_offset(topic, EARLIEST, partition).offset)
    return [(record.key, record.value) for batch in batches for record in batch.records()]


def alter(raw, topic, name, value):
    change = {"name": name, "config_operation": 0, "value": str(value)}
    resources = [{"resource_type": 2, "resource_name": topic.name, "configs": [change]}]
    assert raw.ask("incremental_alter_configs", 1, resources=resources).responses[0].error_code == ErrorCode.none


@pytest.mark.parametrize("codec", CODECS)
def test_a_real_client_finds_the_latest_records_as_they_were(broker, raw, codec):
    topic = raw.create_topic(ON_DEMAND)
    for number, key in enumerate([b"a", b"b", b"a"]):
        values = [b"%d" % count * 100 for count in range(50)]
        config = {"compression.type": codec, "enable.idempotence": True, "linger.ms": 100}
        clients.produce(broker, topic, values, config, key=key, headers={"round": str(number)})

    def seen():
        messages = clients.consume(broker, topic)
        return [(it.offset(), it.timestamp(), it.key(), it.value(), it.headers()) for it in messages]

    before = seen()
    codecs = {batch.base_offset: batch.codec for batch in raw.read_batches(topic)}
    compact(broker, topic)
    assert seen() == [before[99], before[149]]
    assert all(batch.codec == codecs[batch.base_offset] for batch in raw.read_batches(topic) if batch.record_count)


def test_an_emptied_log_still_has_its_end_and_knows_its_producers(broker, raw):
    topic = raw.create_topic(ON_DEMAND | {"delete.retention.ms": 0})
    producer = {"producer_id": raw.init_producer_id(), "producer_epoch": 0}
    sent = [encode_batch([Record(b"v", b"k")] * 2, base_sequence=sequence, **producer) for sequence in (0, 2, 4)]
    assert [raw.produce(topic, batch).base_offset for batch in sent[:2]] == [0, 2]
    put(raw, topic, (b"k", b"v"))
    put(raw, topic, (b"k", None))
    compact(broker, topic)
    wait_until(lambda: not pairs(raw, topic), "the tombstone to go")
    assert [(batch.base_sequence, batch.next_offset) for batch in raw.read_batches(topic)] == [(2, 4), (-1, 6)]
    assert clients.consume(broker, topic) == []
    with broker.restart(crash=True).connect() as again:
        assert [again.produce(again.await_topic(topic), batch).base_offset for batch in sent[1:]] == [2, 6]


def test_a_buffer_too_small_for_the_keys_means_more_passes(make_broker):
    broker = make_broker({"log.cleaner.dedupe.buffer.size": 10_000, "log.cleaner.threads": 2}).start()
    rng = random.Random(1)
    with broker.connect() as raw:
        topic = raw.create_topic(ON_DEMAND, partitions=3)
        written = [(b"%d" % rng.randrange(1000), b"%d" % number) for number in range(3000)]
        for partition in range(3):
            put(raw, topic, *written, partition=partition)
        compact(broker, topic)
        latest = sorted(dict(written).items(), key=lambda pair: int(pair[1]))
        assert [pairs(raw, topic, partition) for partition in range(3)] == [latest] * 3


def test_the_status_follows_a_log_through_its_states(broker, raw):
    topic = raw.create_topic({"min.compaction.lag.ms": HOUR, "min.cleanable.dirty.ratio": 1})
    put(raw, topic, (b"k", b"old"), (b"k", None))
    size = raw.read_batches(topic)[0].length + 12
    assert "cleanup.policy" in status(broker, topic)["reason"]
    assert "cleanup.policy" in ask(broker, topic, "POST")["error"]
    alter(raw, topic, "cleanup.policy", "compact")
    await_reason(broker, topic, "segment.ms")
    compact(broker, topic)
    held = status(broker, topic)
    assert "min.compaction.lag.ms" in held["reason"]
    assert (held["uncleanable_bytes"], held["last_cleaned_ms"], len(pairs(raw, topic))) == (size, None, 2)
    alter(raw, topic, "min.compaction.lag.ms", 0)
    await_reason(broker, topic, "min.cleanable.dirty.ratio")
    assert status(broker, topic)["dirty_bytes"] == size
    alter(raw, topic, "max.compaction.lag.ms", 1)
    await_reason(broker, topic, "delete.retention.ms")
    clean = status(broker, topic)
    assert (clean["dirty_ratio"], clean["clean_bytes"]) == (0, broker.segments(topic)[0].stat().st_size)
    with broker.restart(crash=True).connect() as again:
        assert status(broker, again.await_topic(topic))["last_cleaned_ms"] == clean["last_cleaned_ms"]
        assert pairs(again, topic) == [(b"k", None)]


def test_max_compaction_lag_rolls_a_quiet_topic(raw):
    topic = raw.create_topic(ON_DEMAND | {"max.compaction.lag.ms": 100})
    put(raw, topic, (b"k", b"old"), (b"k", b"new"))
    wait_until(lambda: pairs(raw, topic) == [(b"k", b"new")], "a compaction")


def test_with_both_policies_even_a_latest_value_expires(raw):
    topic = raw.create_topic(EAGER | {"cleanup.policy": "compact,delete", "retention.ms": 2 * HOUR})
    raw.append(topic, [Record(value, b"k", now_ms() - HOUR) for value in (b"old", b"new")])
    wait_until(lambda: pairs(raw, topic) == [(b"k", b"new")], "a compaction")
    alter(raw, topic, "retention.ms", HOUR // 2)
    wait_until(lambda: raw.list_offset(topic, EARLIEST).offset == 2, "retention")


def test_with_both_policies_a_forgotten_key_expires_while_others_are_written(raw):
    topic = raw.create_topic(EAGER | {"cleanup.policy": "compact,delete", "retention.ms": 2000})
    put(raw, topic, (b"forgotten", b"v"))

    def has_expired():
        put(raw, topic, (b"busy", b"v"))
        return raw.list_offset(topic, EARLIEST).offset > 0

    wait_until(has_expired, "retention")


def test_a_tombstone_waits_for_a_group_over_a_restart_but_not_for_ever(broker, raw):
    topic = raw.create_topic(EAGER | {"delete.retention.ms": 0, "delete.retention.lag.max.ms": HOUR})
    raw.commit("slow", topic, 0)
    put(raw, topic, (b"a", None), (b"b", None))
    await_reason(broker, topic, "group at offset 0")
    with broker.restart(crash=True).connect() as again:
        await_reason(broker, again.await_topic(topic), "group at offset 0")
        assert len(pairs(again, topic)) == 2
        again.commit("slow", topic, 1)
        await_reason(broker, topic, "group at offset 1")
        assert pairs(again, topic) == [(b"b", None)]
        alter(again, topic, "delete.retention.lag.max.ms", 1)
        wait_until(lambda: not pairs(again, topic), "the wait to end")


def test_the_offsets_topic_stays_small(make_broker):
    broker = make_broker(OFTEN | {"log.roll.ms": 50, "offsets.topic.num.partitions": 1}).start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        for offset in range(50):
            raw.commit("slow", topic, offset)
        offsets = Topic("__consumer_offsets")
        wait_until(lambda: len(pairs(raw, offsets)) <= 2, "the commits to be compacted")
    with broker.restart().connect() as raw:
        stored = wait_until(lambda: raw.ask("offset_fetch", 7, group_id="slow", topics=None).topics, "the offsets")
        assert stored[0].partitions[0].committed_offset == 49


def test_a_damaged_partition_is_set_aside_and_the_others_go_on(broker, raw):
    topic = raw.create_topic(ON_DEMAND, partitions=2)
    for partition in range(2):
        put(raw, topic, (b"k", b"old"), (b"k", b"new"), partition=partition)
    broker.stop()
    (file,) = broker.segments(topic)
    damaged = file.read_bytes().replace(b"new", b"now")
    file.write_bytes(damaged)
    with broker.start().connect() as again:
        assert file.name in ask(broker, topic, "POST")["error"]
        assert "set aside" in status(broker, topic)["reason"]
        assert (file.read_bytes(), pairs(again, topic, 1)) == (damaged, [(b"k", b"new")])
        file.write_bytes(damaged.replace(b"now", b"new"))
        compact(broker, topic)
        assert pairs(again, topic) == [(b"k", b"new")]


def test_the_output_of_a_compaction_that_crashed_is_removed(broker, raw):
    topic = raw.create_topic(ON_DEMAND)
    put(raw, topic, (b"k", b"v"))
    broker.stop()
    abandoned = broker.segments(topic)[0].with_suffix(".0123456789abcdef.cleaned")
    abandoned.write_bytes(b"half a batch")
    with broker.start().connect() as again:
        wait_until(lambda: not abandoned.exists(), "the file to go")
        assert pairs(again, topic) == [(b"k", b"v")]


@pytest.mark.parametrize("how", ["policy", "deletion"])
def test_a_slow_compaction_shows_progress_and_stops_when_unwanted(make_broker, how):
    broker = make_broker({"log.cleaner.io.max.bytes.per.second": 1000}).start()
    with broker.connect() as raw, ThreadPoolExecutor(1) as background:
        topic, other = raw.create_topic(ON_DEMAND), raw.create_topic(ON_DEMAND)
        put(raw, topic, *[(b"k", bytes(1000))] * 900)
        answer = background.submit(ask, broker, topic, "POST")
        wait_until(lambda: (status(broker, topic)["running"] or {}).get("bytes_total"), "progress")
        if how == "policy":
            alter(raw, topic, "cleanup.policy", "delete")
        else:
            raw.delete_topic(topic)
        assert "error" in answer.result(60)
        compact(broker, other)
        assert how == "deletion" or len(pairs(raw, topic)) == 900


@pytest.mark.parametrize(("name", "value"), [("log.cleaner.enable", "false"), ("log.cleaner.threads", 0)])
def test_a_cleaner_that_is_off_says_so(make_broker, name, value):
    broker = make_broker(OFTEN | {name: value}).start()
    with broker.connect() as raw:
        topic = raw.create_topic(EAGER)
    assert name in status(broker, topic)["reason"]
    assert name in ask(broker, topic, "POST")["error"]


def test_a_cleaner_gives_way_unless_it_has_a_cpu_of_its_own(make_broker):
    def placement(settings):
        broker = make_broker(settings).start()
        with broker.connect() as raw:
            compact(broker, raw.create_topic(ON_DEMAND))
        threads = Path(f"/proc/{broker.process.pid}/task").iterdir()
        thread = min(int(it.name) for it in threads if (it / "comm").read_text() == "cleaner-0\n")
        return os.getpriority(os.PRIO_PROCESS, thread), os.sched_getaffinity(thread)

    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("there is only one CPU")
    assert placement({"shard.count": len(cpus)}) == (19, set(cpus))
    assert placement({"shard.count": 1, "cleaner.cpus": cpus[0]}) == (os.nice(0), {cpus[0]})
