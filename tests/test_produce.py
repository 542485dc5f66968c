import gzip

import pytest
from harness import LATEST, ErrorCode, Record, Topic, clients, encode_batch, wait_until
from harness.batches import CODECS, now_ms, zeros_in_zstd
from harness.raw_client import produce_fields
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

TEXTS = [b"line %d of some compressible text " % n * 20 for n in range(300)]


@pytest.mark.parametrize("version", range(3, 14))
def test_one_request_gets_a_verdict_for_each_partition(raw, version):
    topic = raw.create_topic(partitions=4)
    raw.append(topic, [b"earlier"], partition=2)
    good = encode_batch([b"a", b"b"])
    batches = {3: good, 1: good[:-1] + b"\1", 9: good, 2: good, -1: good}

    (answer,) = raw.ask("produce", version, **produce_fields(topic, batches)).responses

    assert answer.topic_id == topic.id if version >= 13 else answer.name == topic.name
    assert {part.index: (part.error_code, part.base_offset) for part in answer.partition_responses} == {
        3: (ErrorCode.none, 0),
        1: (ErrorCode.corrupt_message, -1),
        9: (ErrorCode.unknown_topic_or_partition, -1),
        2: (ErrorCode.none, 1),
        -1: (ErrorCode.unknown_topic_or_partition, -1),
    }
    assert [raw.read_values(topic, n) for n in range(4)] == [[], [], [b"earlier", b"a", b"b"], [b"a", b"b"]]


def test_one_request_reaches_several_topics(raw):
    topics = [raw.create_topic() for _ in range(5)]
    data = [produce_fields(topic, {0: encode_batch([topic.name.encode()])})["topic_data"][0] for topic in topics]
    response = raw.ask("produce", 13, **produce_fields(topics[0], {}) | {"topic_data": data})
    assert {answer.topic_id for answer in response.responses} == {topic.id for topic in topics}
    assert [raw.read_values(topic) for topic in topics] == [[topic.name.encode()] for topic in topics]


def test_the_id_of_a_deleted_topic_does_not_reach_its_successor(raw):
    old = raw.create_topic()
    assert raw.delete_topic(old) == ErrorCode.none
    new = raw.create_topic(name=old.name)
    assert raw.produce(old, encode_batch([b"late"]), version=13).error_code == ErrorCode.unknown_topic_id
    assert raw.read_values(new) == []


def test_a_failure_with_acks_0_closes_the_connection(raw):
    raw.send("produce", 12, **produce_fields(Topic("not-created"), {0: encode_batch([b"x"])}, acks=0))
    assert raw.is_dropped()


def test_what_was_sent_with_acks_0_is_kept_when_the_client_hangs_up(broker, raw):
    topic = raw.create_topic()
    with broker.connect() as hasty:
        for text in TEXTS:
            hasty.send("produce", 12, **produce_fields(topic, {0: encode_batch([text])}, acks=0))
    wait_until(lambda: raw.list_offset(topic, LATEST).offset == len(TEXTS), "all the records")
    assert raw.read_values(topic) == TEXTS


def test_log_append_time_is_in_the_answer_and_in_the_batch(raw):
    topic = raw.create_topic({"message.timestamp.type": "LogAppendTime"})
    before = now_ms()
    result = raw.produce(topic, encode_batch([Record(b"x", timestamp=5)]))
    (batch,) = raw.read_batches(topic)
    assert batch.attributes == 0x08
    assert before <= batch.max_timestamp <= now_ms()
    assert int(result.log_append_time.timestamp()) == batch.max_timestamp // 1000
    assert raw.list_offset(topic, before).offset == 0
    assert raw.produce(raw.create_topic(), encode_batch([b"x"])).log_append_time is None


def test_an_unset_max_timestamp_is_taken_from_the_records(raw):
    topic, now = raw.create_topic(), now_ms()
    records = [Record(b"x", timestamp=now - age) for age in (30, 10, 20)]
    assert raw.produce(topic, encode_batch(records, max_timestamp=-1)).error_code == ErrorCode.none
    assert raw.read_batches(topic)[0].max_timestamp == now - 10
    assert raw.list_offset(topic, now - 15).offset == 1


@pytest.mark.parametrize(
    ("config", "bad", "code"),
    [
        ({"cleanup.policy": "compact"}, Record(b"no key"), ErrorCode.invalid_record),
        ({"message.timestamp.before.max.ms": 3_600_000}, Record(b"old", b"k", 1000), ErrorCode.invalid_timestamp),
        ({}, Record(b"in nanoseconds", b"k", now_ms() * 1_000_000), ErrorCode.invalid_timestamp),
    ],
)
def test_a_refusal_names_the_record_to_blame(raw, config, bad, code):
    topic, good = raw.create_topic(config), Record(b"v", b"k")
    result = raw.produce(topic, encode_batch([good, bad, good]))
    assert (result.error_code, [error.batch_index for error in result.record_errors]) == (code, [1])
    assert result.error_message
    assert raw.read_values(topic) == []


def test_a_batch_of_exactly_the_limit_is_the_largest(raw):
    fits = encode_batch([bytes(5000)])
    topic = raw.create_topic({"max.message.bytes": len(fits)})
    assert raw.produce(topic, fits).error_code == ErrorCode.none
    assert raw.produce(topic, encode_batch([bytes(5001)])).error_code == ErrorCode.message_too_large


def test_a_batch_larger_than_a_segment_is_refused(raw):
    topic = raw.create_topic({"segment.bytes": 1 << 20, "max.message.bytes": 4 << 20})
    assert raw.produce(topic, encode_batch([bytes(2 << 20)])).error_code == ErrorCode.record_list_too_large


@pytest.mark.parametrize("setting", ["uncompressed", *CODECS[1:]])
def test_the_topics_codec_replaces_the_producers(broker, raw, setting):
    topic = raw.create_topic({"compression.type": setting})
    for codec in CODECS:
        clients.produce(broker, topic, TEXTS, {"compression.type": codec}, headers=[("sent-as", codec)])
    assert {batch.codec for batch in raw.read_batches(topic)} == {setting.replace("uncompressed", "none")}
    received = [(message.value(), message.headers()) for message in clients.consume(broker, topic)]
    assert received == [(text, [("sent-as", codec.encode())]) for codec in CODECS for text in TEXTS]


def test_a_batch_is_otherwise_stored_as_it_was_compressed(raw):
    topic, sent = raw.create_topic(), encode_batch(TEXTS, lambda plain: gzip.compress(plain, 1), attributes=1)
    raw.produce(topic, sent)
    assert raw.fetch(topic).records[16:] == sent[16:]


def test_a_batch_that_is_slow_to_check_keeps_its_place_in_line(raw):
    topic = raw.create_topic()
    heavy, light = zeros_in_zstd(24), encode_batch([b"x"])
    for batch in (light, heavy, light, heavy, light):
        raw.send("produce", 12, **produce_fields(topic, {0: batch}))
    assert [raw.receive().responses[0].partition_responses[0].base_offset for _ in range(5)] == [0, 1, 25, 26, 50]


@pytest.mark.parametrize("codec", CODECS)
def test_kcat_compresses_as_it_is_told(broker, raw, codec):
    topic, lines = raw.create_topic(), b"".join(text + b"\n" for text in TEXTS)
    clients.kcat(broker, "-P", "-t", topic.name, "-X", f"compression.codec={codec}", stdin=lines)
    assert {batch.codec for batch in raw.read_batches(topic)} == {codec}
    assert clients.kcat(broker, "-C", "-t", topic.name, "-e", "-q") == lines


def test_kafka_python_reads_what_it_wrote(broker, raw):
    topic = raw.create_topic()
    producer = KafkaProducer(bootstrap_servers=broker.address, compression_type="gzip", enable_idempotence=True)
    futures = [producer.send(topic.name, text, b"key", [("h", b"1")]) for text in TEXTS]
    assert [future.get(60).offset for future in futures] == list(range(len(TEXTS)))
    producer.close()

    consumer = KafkaConsumer(bootstrap_servers=broker.address, auto_offset_reset="earliest", consumer_timeout_ms=60_000)
    consumer.assign([TopicPartition(topic.name, 0)])
    received = [next(consumer) for _ in TEXTS]
    consumer.close()
    assert [(one.key, one.value, one.headers) for one in received] == [(b"key", text, [("h", b"1")]) for text in TEXTS]


def test_each_version_of_init_producer_id_grants_a_new_id(raw):
    granted = {raw.init_producer_id(version) for version in range(6)}
    assert len(granted) == 6
    assert min(granted) >= 0


def sequenced(producer_id, sequence, epoch=0):
    return encode_batch([b"%d" % sequence], producer_id=producer_id, producer_epoch=epoch, base_sequence=sequence)


def test_a_new_epoch_starts_at_zero_and_fences_the_old(raw):
    topic, producer = raw.create_topic(), raw.init_producer_id()
    attempts = [(0, 0), (1, 1), (0, 1), (1, 0), (1, 1)]
    assert [raw.produce(topic, sequenced(producer, *attempt)).error_code for attempt in attempts] == [
        ErrorCode.none,
        ErrorCode.out_of_order_sequence_number,
        ErrorCode.none,
        ErrorCode.invalid_producer_epoch,
        ErrorCode.none,
    ]


def test_only_the_last_five_batches_are_recognised(raw):
    topic, producer = raw.create_topic(), raw.init_producer_id()
    for sequence in range(7):
        raw.produce(topic, sequenced(producer, sequence))
    assert raw.produce(topic, sequenced(producer, 2)).base_offset == 2
    assert raw.produce(topic, sequenced(producer, 1)).error_code == ErrorCode.out_of_order_sequence_number
    assert len(raw.read_values(topic)) == 7


def test_a_retry_that_overtakes_its_answer_is_stored_once(raw):
    topic, producer = raw.create_topic(), raw.init_producer_id()
    request = produce_fields(topic, {0: sequenced(producer, 0)})
    raw.socket.sendall(b"".join(raw.frame("produce", 12, **request) for _ in range(3)))
    assert [raw.receive().responses[0].partition_responses[0].base_offset for _ in range(3)] == [0, 0, 0]
    assert raw.read_values(topic) == [b"0"]
