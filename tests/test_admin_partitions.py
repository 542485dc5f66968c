import pytest
from harness import EARLIEST, ErrorCode, Topic, unique_name
from harness.raw_client import TIMEOUT


def grow(raw, name, count, assignments=None, version=3, **fields):
    assignments = assignments and [{"broker_ids": ids} for ids in assignments]
    topics = [{"name": name, "count": count, "assignments": assignments}]
    return raw.ask("create_partitions", version, topics=topics, timeout=TIMEOUT, **fields).results[0].error_code


def delete_records(raw, topic, offset, partition=0, version=2):
    topics = [{"name": topic.name, "partitions": [{"partition_index": partition, "offset": offset}]}]
    (result,) = raw.ask("delete_records", version, topics=topics, timeout=TIMEOUT).topics[0].partitions
    return result.error_code, result.low_watermark


def describe(raw, names=(), **fields):
    return raw.ask("describe_topic_partitions", 0, topics=[{"name": name} for name in names], **fields)


def pages(raw, names, limit):
    cursor = None
    while True:
        page = describe(raw, names, response_partition_limit=limit, cursor=cursor)
        yield [f"{topic.name}{one.partition_index}" for topic in page.topics for one in topic.partitions]
        if not page.next_cursor:
            return
        cursor = {"topic_name": page.next_cursor.topic_name, "partition_index": page.next_cursor.partition_index}


@pytest.mark.parametrize("version", range(4))
def test_new_partitions_are_served_as_soon_as_they_are_granted(raw, version):
    topic = raw.create_topic()
    raw.append(topic, [b"old"])
    assert grow(raw, topic.name, 9, version=version, validate_only=True) == ErrorCode.none
    assert grow(raw, topic.name, 3, [[1], [1]], version) == ErrorCode.none
    assert raw.append(topic, [b"new"], partition=2) == 0
    assert len(raw.describe_topic(topic.name).partitions) == 3
    assert raw.read_values(topic) == [b"old"]


def test_impossible_growth_is_refused(raw):
    name = raw.create_topic(partitions=2).name
    assert grow(raw, unique_name(), 3) == ErrorCode.unknown_topic_or_partition
    assert {grow(raw, name, count) for count in (-(2**31), 0, 2)} == {ErrorCode.invalid_partitions}
    assert grow(raw, name, 2**31 - 1) == ErrorCode.policy_violation
    assert {grow(raw, name, 3, ids) for ids in ([[2]], [[]], [[1], [1]])} == {ErrorCode.invalid_replica_assignment}
    assert len(raw.describe_topic(name).partitions) == 2


def test_partitions_are_described_page_by_page(make_broker):
    with make_broker({"max.request.partition.size.limit": 4}).start().connect() as raw:
        for name, partitions in {"c": 1, "a": 2, "b": 3}.items():
            raw.create_topic(name=name, partitions=partitions)
        assert list(pages(raw, [], 2)) == [["a0", "a1"], ["b0", "b1"], ["b2", "c0"]]
        assert list(pages(raw, [], 100)) == [["a0", "a1", "b0", "b1"], ["b2", "c0"]]
        assert list(pages(raw, ["c", "a", "c"], -1)) == [["a0"], ["a1"], ["c0"]]
        errors = [topic.error_code for topic in describe(raw, ["a/b", "missing"]).topics]
        assert errors == [ErrorCode.invalid_topic_exception, ErrorCode.unknown_topic_or_partition]
        for name, index, code in [
            ("b", 0, ErrorCode.invalid_request),
            ("a", -1, ErrorCode.invalid_request),
            ("a", 2**31 - 1, ErrorCode.none),
        ]:
            (topic,) = describe(raw, ["a"], cursor={"topic_name": name, "partition_index": index}).topics
            assert (topic.error_code, topic.partitions) == (code, ())


@pytest.mark.parametrize("version", range(3))
def test_delete_records(raw, version):
    topic = raw.create_topic()
    raw.append(topic, [b"x"] * 10)
    assert delete_records(raw, topic, 4, version=version) == (ErrorCode.none, 4)
    assert delete_records(raw, topic, 2) == (ErrorCode.none, 4)
    assert delete_records(raw, topic, 11) == (ErrorCode.offset_out_of_range, -1)
    assert delete_records(raw, topic, -2) == (ErrorCode.offset_out_of_range, -1)
    assert delete_records(raw, topic, -1) == (ErrorCode.none, 10)
    assert raw.append(topic, [b"next"]) == 10


def test_records_are_deleted_only_where_the_policy_allows(raw):
    compacted = raw.create_topic({"cleanup.policy": "compact"})
    assert delete_records(raw, compacted, 0) == (ErrorCode.policy_violation, -1)
    assert delete_records(raw, compacted, 0, partition=1) == (ErrorCode.unknown_topic_or_partition, -1)
    assert delete_records(raw, Topic(unique_name()), 0) == (ErrorCode.unknown_topic_or_partition, -1)


def test_deleted_records_stay_deleted_after_a_crash(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"x"] * 10)
        assert delete_records(raw, topic, 4) == (ErrorCode.none, 4)
    with broker.restart(crash=True).connect() as raw:
        assert raw.list_offset(raw.await_topic(topic), EARLIEST).offset == 4


@pytest.mark.parametrize("version", range(1, 5))
def test_describe_log_dirs(make_broker, tmp_path, version):
    directories = [str(tmp_path / "one"), str(tmp_path / "two")]
    with make_broker({"log.dirs": ",".join(directories)}).start().connect() as raw:
        topic = raw.create_topic(partitions=4)
        raw.append(topic, [b"x" * 5000], partition=3)

        def sizes(topics):
            results = raw.ask("describe_log_dirs", version, topics=topics).results
            assert [result.log_dir for result in results] == directories
            assert version < 4 or all(0 < result.usable_bytes <= result.total_bytes for result in results)
            partitions = [partition for result in results for one in result.topics for partition in one.partitions]
            return sorted((partition.partition_index, partition.partition_size) for partition in partitions)

        written = len(raw.fetch(topic, partition=3).records)
        assert sizes(None) == [(0, 0), (1, 0), (2, 0), (3, written)]
        assert sizes([{"topic": name, "partitions": [3, 3, 7, -1]} for name in (topic.name, "x")] * 2) == [(3, written)]
