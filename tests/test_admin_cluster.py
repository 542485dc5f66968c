from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import ErrorCode, unique_name, unused_port
from harness.raw_client import TIMEOUT, new_topic

OFFSETS = "__consumer_offsets"


def test_each_listener_is_told_its_own_address(make_broker):
    broker, port = make_broker({"broker.rack": "north"}), unused_port()
    broker.settings["listeners"] += f",OTHER://127.0.0.1:{port}"
    broker.settings["advertised.listeners"] = f"PLAINTEXT://{broker.address},OTHER://localhost:{port}"
    broker.settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,OTHER:PLAINTEXT"
    with broker.start().connect() as first, type(first)(port) as other:
        for raw, expected in [(first, ("127.0.0.1", broker.port, "north")), (other, ("localhost", port, "north"))]:
            for response in (raw.ask("metadata", 13, topics=[]), raw.ask("describe_cluster", 2)):
                assert [(node.host, node.port, node.rack) for node in response.brokers] == [expected]


def test_authorized_operations_are_given_when_asked_for(raw):
    topics = [{"name": raw.create_topic().name}]
    for asked, expected in [(True, (0b1111110100000, 0b110111111000)), (False, (-(2**31), -(2**31)))]:
        flags = {"include_cluster_authorized_operations": asked, "include_topic_authorized_operations": asked}
        response = raw.ask("metadata", 10, topics=topics, **flags)
        assert (response.cluster_authorized_operations, response.topics[0].topic_authorized_operations) == expected
        assert raw.ask("describe_cluster", 2, **flags).cluster_authorized_operations == expected[0]


def test_a_topic_asked_for_many_times_is_described_once(raw):
    topic = raw.create_topic(partitions=3)
    assert len(raw.ask("metadata", 12, topics=[{"name": topic.name}] * 5000).topics) == 1


def test_topic_ids_need_version_12(raw):
    (result,) = raw.ask("metadata", 11, topics=[{"topic_id": raw.create_topic().id}]).topics
    assert result.error_code == ErrorCode.invalid_request


def test_clients_that_race_to_create_a_topic_all_get_the_same(broker):
    name = unique_name()

    def first_use(_):
        with broker.connect() as raw:
            topic = raw.describe_topic(name, create=True)
            return topic.error_code, topic.topic_id

    with ThreadPoolExecutor(8) as pool:
        ((code, _),) = set(pool.map(first_use, range(8)))
    assert code == ErrorCode.none


def test_the_offsets_topic_is_created_from_its_own_settings(make_broker):
    with make_broker({"offsets.topic.segment.bytes": 2 << 20}).start().connect() as raw:
        topic = raw.describe_topic(OFFSETS, create=True)
        assert (topic.is_internal, len(topic.partitions)) == (True, 4)
        (result,) = raw.ask("describe_configs", 4, resources=[{"resource_type": 2, "resource_name": OFFSETS}]).results
        settings = {config.name: config.value for config in result.configs}
        assert (settings["cleanup.policy"], settings["segment.bytes"]) == ("compact", str(2 << 20))


def test_a_topic_that_cannot_be_created_on_first_use_is_explained_in_the_log(make_broker):
    broker = make_broker({"default.replication.factor": 3}).start()
    with broker.connect() as raw:
        assert raw.describe_topic("wanted", create=True).error_code == ErrorCode.unknown_topic_or_partition
    broker.stop()
    assert any("wanted" in line and "replication factor is 3" in line for line in broker.log().splitlines())


@pytest.mark.parametrize("version", range(1, 4))
def test_acls_are_reported_as_disabled(raw, version):
    assert raw.ask("describe_acls", version).error_code == ErrorCode.security_disabled


def test_no_partition_is_being_reassigned(raw):
    response = raw.ask("list_partition_reassignments", 0, timeout=TIMEOUT)
    assert (response.error_code, response.topics) == (ErrorCode.none, ())


def test_a_broker_does_not_pass_for_a_controller(raw):
    assert raw.ask("describe_cluster", 2, endpoint_type=2).error_code == ErrorCode.mismatched_endpoint_type
    assert raw.ask("describe_cluster", 2, endpoint_type=3).error_code == ErrorCode.unsupported_endpoint_type


def test_damaged_metadata_stops_the_start_and_deletes_nothing(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"precious"])
        raw.ask("create_topics", 7, topics=[new_topic("last")])
    broker.kill()
    log = broker.data_dir / "__metadata/quorum.log"
    intact = log.read_bytes()
    log.write_bytes(intact.replace(b"last", b"lost"))
    status, output = broker.start_and_fail()
    assert status == 1
    assert f"quorum.log is damaged at offset {intact.index(b'last') // 4096 * 4096}" in output
    log.write_bytes(intact)
    with broker.start().connect() as raw:
        assert raw.read_values(raw.await_topic(topic)) == [b"precious"]


def test_lost_metadata_does_not_cost_the_records(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        raw.append(topic, [b"precious"])
    broker.stop()
    log = broker.data_dir / "__metadata/quorum.log"
    intact = log.read_bytes()
    log.unlink()
    assert broker.start_and_fail()[0] == 1
    log.write_bytes(intact)
    with broker.start().connect() as raw:
        assert raw.read_values(raw.await_topic(topic)) == [b"precious"]
