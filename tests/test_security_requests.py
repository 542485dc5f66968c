"""Every request that the broker advertises, sent with and without the rights that it needs."""

import dataclasses

import pytest
from harness import Broker, ErrorCode, RawClient, encode_batch, unique_name
from harness.access import EVERY_ACL, acl, log_in, secure, set_acls
from harness.raw_client import TIMEOUT, fetch_fields, new_topic, produce_fields

REFUSALS = {
    "topic": ErrorCode.topic_authorization_failed,
    "group": ErrorCode.group_authorization_failed,
    "cluster": ErrorCode.cluster_authorization_failed,
    "transaction": ErrorCode.transactional_id_authorization_failed,
}
OPEN = {"api_versions", "describe_cluster", "sasl_authenticate", "sasl_handshake"}
# These leave out what may not be seen; test_security_acls.py tries them.
FILTERED = {"list_groups", "list_transactions"}


def requests(topic):
    """For each request, the rights that it needs and its fields."""
    name, group, transaction = topic.name, {"group_id": "g"}, {"transactional_id": "t"}
    by_index = [{"name": name, "topic_id": topic.id, "partitions": [{"partition_index": 0}]}]
    indexes = [{"name": name, "topic_id": topic.id, "partition_indexes": [0]}]
    numbers = [{"name": name, "topic": name, "partitions": [0]}]
    settings = {"resources": [{"resource_type": 2, "resource_name": name}]}
    return {
        "produce": ("write topic", produce_fields(topic, {0: encode_batch([b"v"])})),
        "fetch": ("read topic", fetch_fields(topic, {0: 0})),
        "list_offsets": ("describe topic", {"topics": by_index}),
        "metadata": ("describe topic", {"topics": [{"name": name}]}),
        "describe_topic_partitions": ("describe topic", {"topics": [{"name": name}]}),
        "offset_for_leader_epoch": ("describe topic", {"topics": [{"topic": name, "partitions": [{}]}]}),
        "describe_producers": ("read topic", {"topics": indexes}),
        "create_topics": ("create topic", {"topics": [new_topic(name)]}),
        "create_partitions": ("alter topic", {"topics": [{"name": name, "count": 2}]}),
        "delete_records": ("delete topic", {"topics": by_index}),
        "describe_configs": ("describe_configs topic", settings),
        "alter_configs": ("alter_configs topic", settings),
        "incremental_alter_configs": ("alter_configs topic", settings),
        "find_coordinator": ("describe group", {"key": "g", "coordinator_keys": ["g"]}),
        "join_group": ("read group", group),
        "sync_group": ("read group", group),
        "heartbeat": ("read group", group),
        "leave_group": ("read group", group),
        "consumer_group_heartbeat": ("read group,describe topic", group | {"subscribed_topic_names": [name]}),
        "describe_groups": ("describe group", {"groups": ["g"]}),
        "consumer_group_describe": ("describe group", {"group_ids": ["g"]}),
        "offset_commit": ("read group,read topic", group | {"topics": by_index}),
        "offset_fetch": (
            "describe group,describe topic",
            group | {"topics": indexes, "groups": [group | {"topics": indexes}]},
        ),
        "offset_delete": ("delete group,read topic", group | {"topics": by_index}),
        "delete_groups": ("delete group", {"groups_names": ["g"]}),
        "init_producer_id": ("write transaction", transaction),
        "add_partitions_to_txn": (
            "write transaction,write topic",
            {"v3_and_below_transactional_id": "t", "v3_and_below_topics": numbers},
        ),
        "add_offsets_to_txn": ("write transaction,read group", transaction | group),
        "txn_offset_commit": ("write transaction,read group,read topic", transaction | group | {"topics": by_index}),
        "end_txn": ("write transaction", transaction),
        "describe_transactions": ("describe transaction", {"transactional_ids": ["t"]}),
        "write_txn_markers": ("cluster_action cluster", {"markers": [{"topics": indexes}]}),
        "describe_log_dirs": ("describe cluster", {}),
        "alter_replica_log_dirs": ("alter cluster", {"dirs": [{"topics": numbers}]}),
        "elect_leaders": ("alter cluster", {"topic_partitions": numbers}),
        "alter_partition_reassignments": ("alter cluster", {"topics": by_index}),
        "list_partition_reassignments": ("describe cluster", {}),
        "describe_quorum": ("describe cluster", {}),
        "unregister_broker": ("alter cluster", {"broker_id": 99}),
        "describe_acls": ("describe cluster", EVERY_ACL),
        "create_acls": ("alter cluster", {"creations": [acl("read", "topic", "other")]}),
        "delete_acls": ("alter cluster", {"filters": [EVERY_ACL | {"principal_filter": "User:bob"}]}),
        "describe_user_scram_credentials": ("describe cluster", {}),
        "alter_user_scram_credentials": ("alter cluster", {"deletions": [{"name": "bob", "mechanism": 1}]}),
        "describe_client_quotas": ("describe_configs cluster", {}),
        "alter_client_quotas": ("alter_configs cluster", {"entries": [{"entity": [{"entity_type": "user"}]}]}),
        "delete_topics": ("delete topic", {"topic_names": [name], "topics": [{"name": name}], "timeout": TIMEOUT}),
    }


def errors_in(part):
    if isinstance(part, ErrorCode):
        return {part} - {ErrorCode.none}
    if dataclasses.is_dataclass(part):
        part = tuple(getattr(part, field.name) for field in dataclasses.fields(part))
    return set().union(*map(errors_in, part)) if isinstance(part, tuple) else set()


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secure(Broker(tmp_path_factory.mktemp("requests"))) as broker:
        yield broker.start()


def test_every_request_needs_each_of_its_rights_in_every_version(secured):
    with secured.connect() as operator, log_in(secured) as alice:
        topic = operator.create_topic()
        names = {"topic": topic.name, "group": "g", "transaction": "t", "cluster": "kafka-cluster"}
        table, advertised = requests(topic), alice.versions()
        assert set(advertised) == set(table) | OPEN | FILTERED
        advertised["produce"] = advertised["produce"][3:]
        cases = [(api, advertised[api], *row) for api, row in table.items() if api != "add_partitions_to_txn"]
        cases.insert(0, ("add_partitions_to_txn", range(4), *table["add_partitions_to_txn"]))
        cases.insert(0, ("add_partitions_to_txn", range(4, 6), "cluster_action cluster", {}))
        for api, versions, needs, fields in cases:
            rights = [right.split() for right in needs.split(",")]
            grants = [acl(operation, kind, names[kind]) for operation, kind in rights]
            for held, (_, kind) in enumerate(rights):
                set_acls(operator, *grants[:held])
                for version in versions:
                    response = alice.ask(api, version, **fields)
                    if api == "describe_log_dirs" and version < 3:
                        assert response.results == ()
                    else:
                        assert errors_in(response) - {ErrorCode.group_id_not_found, ErrorCode.not_coordinator} == {
                            REFUSALS[kind]
                        }, (api, version, response)
            set_acls(operator, *grants)
            response = alice.ask(api, versions[-1], **fields)
            assert not errors_in(response) & set(REFUSALS.values()), (api, response)


def test_no_request_is_answered_before_the_login(secured):
    with secured.connect() as operator:
        advertised = operator.versions()
    for api in set(advertised) - {"api_versions", "sasl_handshake", "sasl_authenticate"}:
        with RawClient(secured.door.port) as stranger:
            stranger.send(api, advertised[api][-1])
            assert stranger.is_dropped(), api


def test_a_refusal_does_not_tell_whether_the_topic_exists(secured):
    with secured.connect() as operator, log_in(secured) as alice:
        set_acls(operator)
        missing = operator.create_topic()._replace(name=unique_name())
        for api, (needs, fields) in requests(missing).items():
            if "," not in needs and needs.endswith("topic"):
                version = min(12, alice.versions()[api][-1])
                assert errors_in(alice.ask(api, version, **fields)) == {REFUSALS["topic"]}, api


@pytest.mark.parametrize("api", ["describe_configs", "alter_configs", "incremental_alter_configs"])
def test_the_settings_of_a_group_need_a_right_to_that_group(secured, api):
    right = api.removeprefix("incremental_")
    with secured.connect() as operator, log_in(secured) as alice:
        set_acls(operator, acl(right, "group", "mine"), acl(right, "cluster", "kafka-cluster"))
        for group, errors in [("mine", set()), ("theirs", {REFUSALS["group"]})]:
            assert errors_in(alice.ask(api, 1, resources=[{"resource_type": 32, "resource_name": group}])) == errors
