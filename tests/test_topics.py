import uuid

import pytest
from harness import ErrorCode, Topic, unique_name, wait_until
from harness.raw_client import TIMEOUT, new_topic

TOPIC_RESOURCE, BROKER_RESOURCE = 2, 4
SET_ON_TOPIC, SET_IN_FILE, DEFAULT = 1, 4, 5

#: What Kafka 4.1 serves. Produce is listed from 0, although 0 to 2 are refused, or librdkafka would not compress.
VERSIONS = {
    "api_versions": (0, 4),
    "create_topics": (2, 7),
    "delete_topics": (1, 6),
    "describe_cluster": (0, 2),
    "describe_configs": (1, 4),
    "fetch": (4, 18),
    "init_producer_id": (0, 5),
    "list_offsets": (1, 10),
    "metadata": (0, 13),
    "offset_for_leader_epoch": (2, 4),
    "produce": (0, 13),
}


def versions(api):
    return range(VERSIONS[api][0], VERSIONS[api][1] + 1)


def is_absent(raw, name):
    return raw.describe_topic(name).error_code == ErrorCode.unknown_topic_or_partition


def test_the_advertised_versions_are_the_tested_ones(raw):
    advertised = raw.versions()
    assert {api: advertised[api] for api in VERSIONS} == {api: versions(api) for api in VERSIONS}
    assert 0 in advertised["find_coordinator"]


@pytest.mark.parametrize("version", versions("api_versions"))
def test_api_versions(raw, version):
    response = raw.ask("api_versions", version, client_software_name="tests", client_software_version="1.0")
    assert response.error_code == ErrorCode.none
    assert (3, 0, 13) in [(api.api_key, api.min_version, api.max_version) for api in response.api_keys]


@pytest.mark.parametrize("version", versions("metadata"))
def test_metadata(broker, raw, version):
    topic = raw.create_topic(partitions=3)
    response = raw.ask("metadata", version, topics=[{"name": topic.name}])
    (described,) = response.topics
    assert [(node.node_id, node.host, node.port) for node in response.brokers] == [(1, "127.0.0.1", broker.port)]
    assert (described.error_code, described.name) == (ErrorCode.none, topic.name)
    placement = [(one.partition_index, one.leader_id, one.replica_nodes, one.isr_nodes) for one in described.partitions]
    assert sorted(placement) == [(index, 1, (1,), (1,)) for index in range(3)]
    assert version < 1 or response.controller_id == 1
    assert version < 2 or response.cluster_id
    assert version < 10 or described.topic_id == topic.id

    everything = raw.ask("metadata", version, topics=[] if version == 0 else None)
    assert topic.name in [one.name for one in everything.topics]
    assert version == 0 or raw.ask("metadata", version, topics=[]).topics == ()


def test_metadata_by_topic_id(raw):
    topic, unknown = raw.create_topic(), uuid.uuid4()
    response = raw.ask("metadata", 12, topics=[{"topic_id": topic.id}, {"topic_id": unknown}])
    assert {one.topic_id: (one.error_code, one.name) for one in response.topics} == {
        topic.id: (ErrorCode.none, topic.name),
        unknown: (ErrorCode.unknown_topic_id, None),
    }


def test_metadata_creates_a_topic_only_when_the_client_allows_it(raw):
    wanted, unwanted = unique_name(), unique_name()
    assert is_absent(raw, unwanted)
    wait_until(lambda: raw.describe_topic(wanted, create=True).partitions, "the topic to be created")
    assert is_absent(raw, unwanted)


def test_metadata_creates_no_topic_when_the_broker_forbids_it(make_broker):
    with make_broker({"auto.create.topics.enable": "false"}).start().connect() as raw:
        assert raw.describe_topic("wanted", create=True).error_code == ErrorCode.unknown_topic_or_partition
        raw.create_topic(name="later")
        assert is_absent(raw, "wanted")


@pytest.mark.parametrize("name", ["", ".", "a/b", "nul\0", "two\nlines", "naïve", "x" * 250])
def test_an_illegal_name_is_refused_however_it_arrives(raw, name):
    assert raw.describe_topic(name, create=True).error_code == ErrorCode.invalid_topic_exception
    (result,) = raw.ask("create_topics", 7, topics=[new_topic(name)]).topics
    assert result.error_code == ErrorCode.invalid_topic_exception


@pytest.mark.parametrize("version", versions("create_topics"))
def test_create_topics(raw, version):
    existing, fresh, empty = raw.create_topic().name, unique_name(), unique_name()
    topics = [new_topic(existing), new_topic(fresh, 3, {"retention.ms": 12345678}), new_topic(empty, 0)]
    results = {result.name: result for result in raw.ask("create_topics", version, topics=topics).topics}
    assert {name: result.error_code for name, result in results.items()} == {
        existing: ErrorCode.topic_already_exists,
        fresh: ErrorCode.none,
        empty: ErrorCode.invalid_partitions,
    }
    assert results[empty].error_message
    raw.await_topic(Topic(fresh, partitions=3))
    if version >= 5:
        assert (results[fresh].num_partitions, results[fresh].replication_factor) == (3, 1)
        configs = {config.name: (config.value, config.config_source) for config in results[fresh].configs}
        assert (configs["retention.ms"], configs["cleanup.policy"]) == (("12345678", SET_ON_TOPIC), ("delete", DEFAULT))
    assert version < 7 or results[fresh].topic_id == raw.describe_topic(fresh).topic_id


def test_validate_only_creates_nothing(raw):
    good, bad = unique_name(), unique_name()
    topics = [new_topic(good), new_topic(bad, config={"segment.bytes": "large"})]
    results = raw.ask("create_topics", 7, topics=topics, validate_only=True).topics
    assert {one.name: one.error_code for one in results} == {good: ErrorCode.none, bad: ErrorCode.invalid_config}
    assert is_absent(raw, good)


def placed(*replicas, partitions=-1):
    assignments = [{"partition_index": index, "broker_ids": ids} for index, ids in enumerate(replicas)]
    return {"assignments": assignments, "num_partitions": partitions}


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        (placed([1], [1]), ErrorCode.none),
        (placed([2]), ErrorCode.invalid_replica_assignment),
        (placed([1, 1]), ErrorCode.invalid_replica_assignment),
        (placed([1], partitions=1), ErrorCode.invalid_request),
        ({"replication_factor": 0}, ErrorCode.invalid_replication_factor),
        ({"num_partitions": 2**31 - 1}, ErrorCode.policy_violation),
        ({"configs": [{"name": "retention.ms", "value": None}]}, ErrorCode.invalid_config),
    ],
)
def test_the_shape_of_a_new_topic_is_checked(raw, fields, code):
    (result,) = raw.ask("create_topics", 7, topics=[new_topic(unique_name()) | fields]).topics
    assert result.error_code == code


def test_a_name_given_twice_is_not_created(raw):
    name = unique_name()
    results = raw.ask("create_topics", 7, topics=[new_topic(name), new_topic(name, 2)]).topics
    assert {result.error_code for result in results} == {ErrorCode.invalid_request}
    assert is_absent(raw, name)


def test_names_that_differ_only_in_dots_and_underscores_collide(raw):
    stem = unique_name()
    raw.create_topic(name=f"{stem}.a")
    (result,) = raw.ask("create_topics", 7, topics=[new_topic(f"{stem}_a")]).topics
    assert result.error_code == ErrorCode.invalid_topic_exception


@pytest.mark.parametrize("version", versions("delete_topics"))
def test_delete_topics(raw, version):
    names = [raw.create_topic().name, unique_name()]
    request = {"topic_names": names, "topics": [{"name": name} for name in names], "timeout": TIMEOUT}
    results = {one.name: one.error_code for one in raw.ask("delete_topics", version, **request).responses}
    assert [results[name] for name in names] == [ErrorCode.none, ErrorCode.unknown_topic_or_partition]
    wait_until(lambda: is_absent(raw, names[0]), "the topic to go")


def test_delete_topics_by_id(raw):
    topic, unknown = raw.create_topic(), uuid.uuid4()
    response = raw.ask("delete_topics", 6, topics=[{"topic_id": topic.id}, {"topic_id": unknown}], timeout=TIMEOUT)
    assert {one.topic_id: (one.error_code, one.name) for one in response.responses} == {
        topic.id: (ErrorCode.none, topic.name),
        unknown: (ErrorCode.unknown_topic_id, None),
    }


def test_deletion_can_be_turned_off(make_broker):
    with make_broker({"delete.topic.enable": "false"}).start().connect() as raw:
        topic = raw.create_topic()
        assert raw.delete_topic(topic) == ErrorCode.topic_deletion_disabled
        assert not is_absent(raw, topic.name)


@pytest.mark.parametrize("version", versions("describe_cluster"))
def test_describe_cluster(broker, raw, version):
    response = raw.ask("describe_cluster", version)
    assert (response.error_code, response.controller_id) == (ErrorCode.none, 1)
    assert response.cluster_id == raw.ask("metadata", 12, topics=[]).cluster_id
    assert [(node.broker_id, node.host, node.port) for node in response.brokers] == [(1, "127.0.0.1", broker.port)]


@pytest.mark.parametrize("version", versions("describe_configs"))
def test_describe_configs(raw, version):
    topic = raw.create_topic({"retention.ms": 12345678})
    resources = [
        {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
        for kind, name, keys in [
            (TOPIC_RESOURCE, topic.name, None),
            (BROKER_RESOURCE, "1", ["offsets.topic.num.partitions", "num.partitions", "no.such.setting"]),
            (TOPIC_RESOURCE, "not-created", None),
        ]
    ]
    response = raw.ask("describe_configs", version, resources=resources, include_synonyms=True)
    results = {result.resource_name: result for result in response.results}

    of_topic = {config.name: config for config in results[topic.name].configs}
    assert (of_topic["retention.ms"].value, of_topic["retention.ms"].config_source) == ("12345678", SET_ON_TOPIC)
    assert (of_topic["segment.bytes"].value, of_topic["segment.bytes"].config_source) == (str(1 << 30), DEFAULT)
    assert "log.segment.bytes" in [synonym.name for synonym in of_topic["segment.bytes"].synonyms]
    assert {config.name: (config.value, config.config_source) for config in results["1"].configs} == {
        "offsets.topic.num.partitions": ("4", SET_IN_FILE),
        "num.partitions": ("1", DEFAULT),
    }
    assert results["not-created"].error_code == ErrorCode.unknown_topic_or_partition
