import struct
from datetime import timedelta

import pytest
from harness import ErrorCode, Topic, unique_name, wait_until

OFFSETS = "__consumer_offsets"
SESSION = timedelta(seconds=30)
NOT_READY = (ErrorCode.coordinator_load_in_progress, ErrorCode.coordinator_not_available, ErrorCode.not_coordinator)

#: What Kafka 4.1 serves.
VERSIONS = {
    "consumer_group_describe": (0, 1),
    "consumer_group_heartbeat": (0, 1),
    "delete_groups": (0, 2),
    "describe_groups": (0, 6),
    "find_coordinator": (0, 6),
    "heartbeat": (0, 4),
    "join_group": (0, 9),
    "leave_group": (0, 5),
    "list_groups": (0, 5),
    "offset_commit": (2, 9),
    "offset_delete": (0, 0),
    "offset_fetch": (1, 9),
    "sync_group": (0, 5),
}


def versions(api):
    return range(VERSIONS[api][0], VERSIONS[api][1] + 1)


def nearest(api, version):
    return min(max(version, VERSIONS[api][0]), VERSIONS[api][1])


def await_coordinator(raw, group):
    wait_until(lambda: raw.ask("find_coordinator", 0, key=group).error_code == ErrorCode.none, "a coordinator")
    wait_until(lambda: raw.ask("offset_fetch", 7, group_id=group).error_code not in NOT_READY, "the offsets to load")
    return group


@pytest.fixture
def group(raw):
    return await_coordinator(raw, unique_name("group"))


def commit_fields(group, topic, offsets, metadata="", **fields):
    each = {"committed_metadata": metadata, "committed_leader_epoch": 0}
    partitions = [{"partition_index": index, "committed_offset": offset} | each for index, offset in offsets.items()]
    return {"group_id": group, "topics": [{"name": topic.name, "partitions": partitions}]} | fields


def errors_of(response):
    return [partition.error_code for topic in response.topics for partition in topic.partitions]


def commit(raw, group, topic, offset):
    assert errors_of(raw.ask("offset_commit", 9, **commit_fields(group, topic, {0: offset}))) == [ErrorCode.none]


def committed(raw, group):
    reply = raw.ask("offset_fetch", 7, group_id=await_coordinator(raw, group), topics=None)
    return {topic.name: topic.partitions[0].committed_offset for topic in reply.topics}


def join_fields(group, member_id=""):
    timeouts = {"session_timeout": SESSION, "rebalance_timeout": SESSION}
    protocols = [{"name": "simple", "metadata": b"wish"}]
    return {"group_id": group, "member_id": member_id, "protocol_type": "custom", "protocols": protocols} | timeouts


def join(raw, group, version=9):
    joined = raw.ask("join_group", version, **join_fields(group))
    if version >= 4:
        assert joined.error_code == ErrorCode.member_id_required
        joined = raw.ask("join_group", version, **join_fields(group, joined.member_id))
    assert joined.error_code == ErrorCode.none
    return joined


def join_consumer(raw, group, version=1, **fields):
    me = {"group_id": group, "member_id": unique_name("member") if version else "", "member_epoch": 0}
    fields = {"rebalance_timeout": SESSION, "topic_partitions": [], "subscribed_topic_names": []} | me | fields
    return raw.ask("consumer_group_heartbeat", version, **fields)


def test_the_advertised_versions_are_the_tested_ones(raw):
    advertised = raw.versions()
    assert {api: advertised[api] for api in VERSIONS} == {api: versions(api) for api in VERSIONS}


@pytest.mark.parametrize("version", versions("find_coordinator"))
def test_find_coordinator(broker, raw, group, version):
    reply = raw.ask("find_coordinator", version, key=group, coordinator_keys=[group, "other"])
    found = reply.coordinators if version >= 4 else [reply] * 2
    assert [(it.error_code, it.node_id, it.port) for it in found] == [(ErrorCode.none, 1, broker.port)] * 2


def test_a_share_consumer_is_told_that_it_is_not_served(raw):
    reply = raw.ask("find_coordinator", 6, coordinator_keys=["share"], key_type=2).coordinators[0]
    assert not reply.error_code.retriable and reply.error_code != ErrorCode.none
    assert "share groups" in reply.error_message


@pytest.mark.parametrize("version", versions("join_group"))
def test_the_life_of_a_classic_group(raw, group, version):
    def ask(api, **fields):
        return raw.ask(api, nearest(api, version), **fields)

    joined = join(raw, group, version)
    assert (joined.leader, joined.protocol_name) == (joined.member_id, "simple")
    assert [member.metadata for member in joined.members] == [b"wish"]
    me = {"group_id": group, "member_id": joined.member_id, "generation_id": joined.generation_id}
    shares = [{"member_id": joined.member_id, "assignment": b"share"}]
    assert (
        ask("sync_group", assignments=shares, protocol_type="custom", protocol_name="simple", **me).assignment
        == b"share"
    )
    assert ask("heartbeat", **me).error_code == ErrorCode.none

    (described,) = ask("describe_groups", groups=[group]).groups
    assert (described.group_state, described.protocol_data) == ("Stable", "simple")
    assert [(it.client_id, it.client_host, it.member_assignment) for it in described.members] == [
        ("tests", "/127.0.0.1", b"share")
    ]
    assert (group, "custom") in [(it.group_id, it.protocol_type) for it in ask("list_groups").groups]
    assert ask("delete_groups", groups_names=[group]).results[0].error_code == ErrorCode.non_empty_group

    leaving = me | {"members": [{"member_id": joined.member_id}]}
    assert ask("leave_group", **leaving).error_code == ErrorCode.none
    again = ask("leave_group", **leaving)
    assert (again.members[0] if version >= 3 else again).error_code == ErrorCode.unknown_member_id
    assert ask("heartbeat", **me).error_code == ErrorCode.unknown_member_id
    assert ask("delete_groups", groups_names=[group]).results[0].error_code == ErrorCode.none
    (gone,) = ask("describe_groups", groups=[group]).groups
    assert (gone.group_state, gone.error_code) == (
        "Dead",
        ErrorCode.group_id_not_found if version >= 6 else ErrorCode.none,
    )


@pytest.mark.parametrize("version", versions("consumer_group_heartbeat"))
def test_the_life_of_a_consumer_group(raw, group, version):
    topic = raw.create_topic(partitions=2)
    joined = join_consumer(raw, group, version, subscribed_topic_names=[topic.name], server_assignor="range")
    assert [(it.topic_id, it.partitions) for it in joined.assignment.topic_partitions] == [(topic.id, (0, 1))]
    described, missing = raw.ask("consumer_group_describe", version, group_ids=[group, "missing"]).groups
    assert (described.group_state, described.assignor_name) == ("Stable", "range")
    assert [it.topic_name for it in described.members[0].assignment.topic_partitions] == [topic.name]
    assert missing.error_code == ErrorCode.group_id_not_found

    def is_listed(**filters):
        return group in [it.group_id for it in raw.ask("list_groups", 5, **filters).groups]

    assert is_listed(states_filter=["stable"], types_filter=["CONSUMER"])
    assert not is_listed(states_filter=["Empty"]) and not is_listed(types_filter=["classic"])
    left = raw.ask("consumer_group_heartbeat", version, group_id=group, member_id=joined.member_id, member_epoch=-1)
    assert left.member_epoch == -1 and is_listed(states_filter=["Empty"])


def test_a_pattern_picks_up_a_new_topic(raw, group):
    joined = join_consumer(raw, group, subscribed_topic_regex=f"{group}-[0-9]+")
    topic, epoch = raw.create_topic(name=f"{group}-1"), joined.member_epoch

    def assigned():
        nonlocal epoch
        reply = raw.ask("consumer_group_heartbeat", 1, group_id=group, member_id=joined.member_id, member_epoch=epoch)
        epoch = reply.member_epoch
        return reply.assignment and [it.topic_id for it in reply.assignment.topic_partitions]

    assert wait_until(assigned, "the new topic") == [topic.id]


@pytest.mark.parametrize("version", versions("offset_fetch"))
def test_commit_fetch_and_delete_offsets(raw, group, version):
    topic = raw.create_topic(partitions=2)
    reply = raw.ask(
        "offset_commit", nearest("offset_commit", version), **commit_fields(group, topic, {0: 7, 2: 8}, "note")
    )
    assert sorted(errors_of(reply)) == [ErrorCode.none, ErrorCode.unknown_topic_or_partition]

    def fetch():
        wanted = {"group_id": group, "topics": [{"name": topic.name, "partition_indexes": [0, 1]}]}
        reply = raw.ask("offset_fetch", version, groups=[wanted], **wanted)
        (answer,) = (reply.groups[0] if version >= 8 else reply).topics
        return [(it.committed_offset, it.metadata) for it in answer.partitions]

    assert fetch() == [(7, "note"), (-1, "")]
    topics = [{"name": topic.name, "partitions": [{"partition_index": 0}]}]
    assert errors_of(raw.ask("offset_delete", 0, group_id=group, topics=topics)) == [ErrorCode.none]
    assert fetch() == [(-1, "")] * 2


def test_a_commit_lands_where_kafka_would_put_it(raw):
    topic = raw.create_topic()
    # Java's hashes of these are 97 to 100, and the topic has four partitions.
    for group, partition in {"a": 1, "b": 2, "c": 3, "d": 0}.items():
        commit(raw, await_coordinator(raw, group), topic, 42)
        record = raw.read_batches(Topic(OFFSETS), partition)[-1].records()[-1]
        assert record.key == struct.pack(
            f">hhch{len(topic.name)}si", 1, 1, group.encode(), len(topic.name), topic.name.encode(), 0
        )
        assert struct.unpack_from(">hq", record.value) == (4, 42) and topic.id.bytes in record.value


def test_pipelined_commits_apply_in_order_and_survive_a_crash(make_broker):
    broker, groups = make_broker().start(), [f"group-{number}" for number in range(8)]
    with broker.connect() as raw:
        topic = raw.create_topic()
        for group in groups:
            await_coordinator(raw, group)
        for first in range(0, 200, 20):
            # The notes make each partition's log longer than one read.
            commits = [commit_fields(it, topic, {0: first + step}, "x" * 4000) for step in range(20) for it in groups]
            raw.socket.sendall(b"".join(raw.frame("offset_commit", 9, **fields) for fields in commits))
            assert all(errors_of(raw.receive()) == [ErrorCode.none] for _ in commits)
    broker.settings["shard.count"] = 3
    with broker.restart(crash=True).connect() as raw:
        assert [committed(raw, group) for group in groups] == [{topic.name: 199}] * len(groups)


def test_members_of_both_protocols_carry_on_after_a_crash(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic, classic = raw.create_topic(), join(raw, await_coordinator(raw, "old"))
        old = {"group_id": "old", "member_id": classic.member_id, "generation_id": classic.generation_id}
        raw.ask("sync_group", 3, assignments=[{"member_id": classic.member_id, "assignment": b"share"}], **old)
        modern = join_consumer(raw, await_coordinator(raw, "new"), subscribed_topic_names=[topic.name])
    with broker.restart(crash=True).connect() as raw:
        await_coordinator(raw, "old")
        assert raw.ask("sync_group", 3, **old).assignment == b"share"
        me = {"member_id": modern.member_id, "member_epoch": modern.member_epoch}
        reply = raw.ask("consumer_group_heartbeat", 1, group_id=await_coordinator(raw, "new"), **me)
        assert (reply.error_code, reply.member_epoch) == (ErrorCode.none, modern.member_epoch)


def test_a_session_ends_on_an_idle_broker(make_broker):
    with make_broker({"group.min.session.timeout.ms": 100}).start().connect() as raw:
        brief = join_fields(await_coordinator(raw, "group")) | {"session_timeout": timedelta(seconds=1)}
        first = raw.ask("join_group", 3, **brief)
        # Only the end of the first member's session can complete this join.
        second = raw.ask("join_group", 3, **join_fields("group") | {"rebalance_timeout": timedelta(hours=1)})
        assert [member.member_id for member in second.members] == [second.member_id] != [first.member_id]


def test_a_consumer_group_goes_by_its_own_settings(make_broker):
    bounds = {"min.heartbeat.interval": 100, "min.session.timeout": 100, "max.session.timeout": 3_600_000}
    settings = {f"group.consumer.{name}.ms": value for name, value in (bounds | {"session.timeout": 3_600_000}).items()}
    with make_broker(settings).start().connect() as raw:
        own = {"consumer.heartbeat.interval.ms": "200", "consumer.session.timeout.ms": "500"}
        configs = [{"name": name, "value": value} for name, value in own.items()]
        # The coordinator runs already, so it must learn of the change.
        plain = join_consumer(raw, await_coordinator(raw, "plain"))
        await_coordinator(raw, "brief")
        raw.ask("alter_configs", 2, resources=[{"resource_type": 32, "resource_name": "brief", "configs": configs}])
        assert join_consumer(raw, "brief").heartbeat_interval == timedelta(milliseconds=200)
        assert plain.heartbeat_interval == timedelta(seconds=5)

        def sizes():
            return [
                len(it.members) for it in raw.ask("consumer_group_describe", 1, group_ids=["plain", "brief"]).groups
            ]

        wait_until(lambda: sizes() == [1, 0], "only the brief session to end")


def test_a_recreated_topic_starts_without_offsets(raw, group):
    topic = raw.create_topic()
    commit(raw, group, topic, 5)
    assert raw.delete_topic(topic) == ErrorCode.none
    raw.create_topic(name=topic.name)
    assert committed(raw, group) == {}


def test_a_commit_larger_than_a_batch_is_refused_whole(raw, group):
    topic = raw.create_topic()
    fields = commit_fields(group, topic, {0: 1}, "x" * 4000)
    fields["topics"][0]["partitions"] *= 300
    assert set(errors_of(raw.ask("offset_commit", 9, **fields))) == {ErrorCode.invalid_commit_offset_size}
    assert committed(raw, group) == {}
