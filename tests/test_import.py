"""`corelane import`, with Corelane as the source too."""

import functools
import json
import shutil
import signal

import pytest
from confluent_kafka import Consumer
from harness import Broker, ErrorCode, Record, encode_batch, run_cli, unique_name, wait_until
from harness.access import EVERY_ACL, PASSWORD, acl, log_in, secure, set_acls, write_login
from harness.batches import now_ms
from harness.certificates import LOOPBACK, Identity, add_listener, client_properties, jaas
from harness.cli import Cli
from harness.clients import produce
from harness.importing import Following, assert_same, delete_records, extents, run_import, seen, send_import
from test_compaction import ON_DEMAND, alter, compact, put
from test_transactions import RawProducer, fetch_offset, settled

DAY = 86_400_000


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("source"), {"log.retention.hours": -1}) as broker:
        yield broker.start()


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    settings = {"log.initial.task.delay.ms": 0, "log.retention.check.interval.ms": 100}
    with Broker(tmp_path_factory.mktemp("target"), settings) as broker:
        yield broker.start()


@pytest.fixture
def old(source):
    with source.connect() as client:
        yield client


@pytest.fixture
def new(target):
    with target.connect() as client:
        yield client


@pytest.fixture
def copy(source, target):
    return lambda *topics, status=0: run_import(source, target, *(f"-t{it.name}" for it in topics), status=status)


@pytest.fixture
def follow(cleanup, tmp_path):
    return functools.partial(Following, cleanup, tmp_path)


def own_settings(broker, topic):
    rows = json.loads(run_cli("topic", "describe", topic.name, "--json", "-b", broker.address).stdout)["settings"]
    return {row["name"]: row["value"] for row in rows if row["source"] == "topic"}


def committed(raw, group, topic):
    raw.ask("find_coordinator", 3, key=group)
    return settled(lambda: fetch_offset(raw, group, topic))


def test_records_keep_their_offsets_and_a_group_carries_on(source, target, old, new, copy):
    topic, group = old.create_topic({"segment.ms": DAY}, partitions=3), unique_name("group")
    old.append(topic, [Record(b"%d" % n, timestamp=1000 + n) for n in range(10)])
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        config = {"compression.type": codec, "enable.idempotence": True}
        produce(source, topic, [b"x" * 500] * 5, config, partition=0, headers={"codec": codec})
    old.append(topic, [b"gone"] * 7, partition=1)
    delete_records(old, topic, 4)
    delete_records(old, topic, 7, partition=1)
    old.commit(group, topic, 12, committed_metadata="note", committed_leader_epoch=7)

    summary, _ = copy(topic)
    assert extents(target, topic) == [(4, 30), (7, 7), (0, 0)]
    assert_same(source, target, topic)
    assert own_settings(target, topic) == {"segment.ms": str(DAY), "retention.ms": "-1"}
    offset = committed(new, group, topic)
    assert (summary["groups"], offset.metadata, offset.committed_leader_epoch) == (1, "note", -1)
    assert copy(topic)[0]["topics"][0]["copied_bytes"] == 0

    consumer = Consumer({"bootstrap.servers": target.address, "group.id": group, "auto.offset.reset": "latest"})
    consumer.subscribe([topic.name])
    assert consumer.poll(60).offset() == 12
    old.commit(group, topic, 25)
    assert "has members at the target" in copy(topic, status=1)[1]
    consumer.close()
    assert [new.append(topic, [b"next"], partition) for partition in range(3)] == [30, 7, 0]


def test_a_group_that_is_further_on_at_the_target_is_not_moved_back(old, new, copy):
    topic, group = old.create_topic(), unique_name("group")
    old.append(topic, [b"v"] * 10)
    old.commit(group, topic, 99)
    copy(topic)
    assert committed(new, group, topic).committed_offset == 10
    old.commit(group, topic, 3)
    assert "is further on at the target" in copy(topic)[1]
    assert committed(new, group, topic).committed_offset == 10


def test_a_group_whose_offsets_do_not_fit_one_commit_is_copied(old, new, copy):
    topic, group = old.create_topic(partitions=300), unique_name("group")
    for partitions in (range(150), range(150, 300)):
        old.commit(group, topic, 0, partitions, committed_metadata="m" * 4000)
    copy(topic)
    assert len(new.ask("offset_fetch", 7, group_id=group, topics=None).topics[0].partitions) == 300


def test_offsets_that_can_still_change_at_the_source_are_named(source, old, new, copy, cleanup, tmp_path):
    topic, group, producer = old.create_topic(), unique_name("group"), RawProducer(old)
    old.append(topic, [b"v"] * 10)
    old.commit(group, topic, 3)
    assert producer.send_offset(group, topic, 8) == ErrorCode.none
    assert "has offsets in a transaction that is open" in copy(topic, status=1)[1]
    assert committed(new, group, topic).committed_offset == 3
    producer.end(True)
    producer.await_state("CompleteCommit")
    assert copy(topic)[0]["warnings"] == []
    assert committed(new, group, topic).committed_offset == 8

    cli = Cli(source, cleanup, tmp_path)
    cli.follow(topic.name, "--group", group)
    wait_until(lambda: cli.shares(group), "the member")
    assert "still has members at the source" in copy(topic)[0]["warnings"][0]


def test_groups_without_a_coordinator_are_not_left_out_in_silence(make_cluster, target):
    cluster = make_cluster({"shard.count": 1, "offsets.topic.num.partitions": 2}, size=1)
    second = cluster.add_broker()
    topic = cluster.start().create_topic(assignment=[[1]])
    with cluster.connect() as old:
        wait_until(lambda: not old.ask("find_coordinator", 3, key="any").error_code, "the offsets topic")
    second.stop()
    assert "groups may be missing" in run_import(cluster, target, "-t", topic.name, status=1)[1]


def test_batches_larger_than_a_fetch_and_a_segment_are_copied(target, old, new, copy):
    topic = old.create_topic({"max.message.bytes": 10 << 20}, partitions=2)
    values = [[b"small", b"x" * (9 << 20), b"after"], [b"y" * (3 << 20)] * 2]
    for partition, each in enumerate(values):
        for value in each:
            old.append(topic, [value], partition)
    alter(old, topic, "segment.bytes", 1 << 20)
    copy(topic)
    assert copy(topic)[0]["topics"][0]["copied_bytes"] == 0
    assert [new.read_values(topic, partition) for partition in range(2)] == values


def test_broker_times_stay_and_limits_that_came_later_do_not_apply(source, target, old, copy):
    topic = old.create_topic({"message.timestamp.type": "LogAppendTime"})
    old.append(topic, [Record(b"v" * 5000, timestamp=5)])
    alter(old, topic, "max.message.bytes", 100)
    alter(old, topic, "cleanup.policy", "compact")
    copy(topic)
    assert_same(source, target, topic)


def test_a_compacted_topic_keeps_its_gaps_and_resumes_after_both_have_compacted(source, target, old, copy):
    topic = old.create_topic(ON_DEMAND)
    for _ in range(2):
        old.produce(topic, encode_batch([Record(b"", b"a")], producer_id=old.init_producer_id(), base_sequence=0))
        for value in (b"1", b"2", b"3"):
            put(old, topic, (b"a", value), (unique_name().encode(), value), (b"b", value))
            put(old, topic, (b"a", value))
        compact(source, topic)
        assert 0 in [batch.record_count for batch in old.read_batches(topic)]
        copy(topic)
        compact(target, topic)
        assert_same(source, target, topic)


def test_a_tombstone_that_came_and_went_between_two_runs_is_warned_of(source, old, copy):
    topic = old.create_topic(ON_DEMAND | {"delete.retention.ms": 0})
    put(old, topic, (b"deleted", b"1"), (b"kept", b"1"))
    assert copy(topic)[0]["warnings"] == []
    put(old, topic, (b"deleted", None))
    put(old, topic, (b"kept", b"2"))
    wait_until(lambda: compact(source, topic) or old.read_values(topic) == [b"2"], "the tombstone to go")
    assert "may have missed tombstones" in copy(topic)[0]["warnings"][0]


def test_transactions_look_the_same_whether_open_or_ended(source, target, old, new, copy):
    topic = old.create_topic()
    first, second, slow = (RawProducer(old) for _ in range(3))
    for producer, value in [(first, b"kept"), (second, b"aborted"), (slow, b"slow"), (first, b"kept too")]:
        producer.write(topic, value)
    for producer, commits in [(first, True), (second, False)]:
        producer.end(commits)
        producer.await_state("CompleteCommit" if commits else "CompleteAbort")
    assert "a transaction is open from offset 2 of" in copy(topic, status=1)[1]
    assert [record[4] for record in seen(target, topic)] == [b"kept"]
    slow.end(True)
    slow.await_state("CompleteCommit")
    copy(topic)
    assert_same(source, target, topic)
    assert [record[4] for record in seen(target, topic)] == [b"kept", b"slow", b"kept too"]

    # The target hands out the same numbers as the source did.
    namesake = encode_batch([b"new"], producer_id=first.id, producer_epoch=0, base_sequence=0)
    answer = new.produce(topic, namesake)
    assert (answer.error_code, answer.base_offset) == (ErrorCode.none, 7)


def test_a_transaction_left_open_can_be_aborted_at_the_target_which_ends_the_import(target, old, new, copy):
    topic = old.create_topic()
    RawProducer(old).write(topic, b"never committed")
    old.append(topic, [b"plain"])
    copy(topic, status=1)
    done = run_cli("transaction", "abort", "-t", topic.name, "-p", 0, "--start-offset", 0, "-b", target.address)
    assert done.returncode == 0, done.stderr
    assert [record[4] for record in seen(target, topic)] == [b"plain"]
    old.append(topic, [b"at the marker's offset", b"after"])
    assert "not imported from this source" in copy(topic, status=1)[1]


@pytest.mark.parametrize("how", ["before", "after", "deleted", "another source", "more partitions"])
def test_a_topic_with_other_records_is_left_untouched_and_the_rest_is_copied(source, target, old, new, copy, how):
    topic, other = old.create_topic(), old.create_topic()
    old.append(topic, [b"source"] * 3)
    old.append(other, [b"other"])
    if how in ("after", "another source"):
        copy(topic)
    else:
        new.create_topic(name=topic.name, partitions=2 if how == "more partitions" else 1)
    if how == "another source":
        old.delete_topic(topic)
        old.create_topic(name=topic.name)
    elif how != "more partitions":
        new.append(topic, [b"source"])
    if how == "deleted":
        delete_records(new, topic, 1)
    old.append(topic, [b"source"] * 5)
    alter(old, topic, "retention.ms", DAY)
    before = extents(target, topic), own_settings(target, topic)

    summary, errors = copy(topic, other, status=1)
    assert f'giving up topic "{topic.name}"' in errors
    assert [row["name"] for row in summary["topics"] if row["error"]] == [topic.name]
    assert (extents(target, topic), own_settings(target, topic)) == before
    assert extents(target, other) == extents(source, other)


def test_a_log_start_that_passes_the_copy_is_followed_and_reported(source, target, old, copy):
    topic = old.create_topic()
    old.append(topic, [b"first"] * 3)
    copy(topic)
    for _ in range(3):
        old.append(topic, [b"later"] * 3)
    delete_records(old, topic, 7)
    assert "before they were copied" in copy(topic)[1]
    assert_same(source, target, topic)


def test_records_that_only_the_target_would_drop_are_not_skipped(old, new, copy):
    topic = old.create_topic()
    old.append(topic, [Record(b"kept for ever", timestamp=now_ms() - 2 * DAY)] * 3)
    new.create_topic({"retention.ms": DAY}, name=topic.name)
    new.append(topic, [b"a trial"])
    delete_records(new, topic, 1)
    assert "has already used the offsets below 1" in copy(topic, status=1)[1]


def test_what_was_deleted_or_set_only_at_the_target_is_warned_of(old, new, copy):
    topic = old.create_topic()
    old.append(topic, [b"v"] * 3)
    copy(topic)
    delete_records(new, topic, 1)
    alter(new, topic, "unclean.leader.election.enable", "true")
    deleted, setting = copy(topic)[0]["warnings"]
    assert "the target has deleted records" in deleted and "keeps its own unclean.leader" in setting


def test_it_resumes_after_the_target_has_expired_all_that_was_copied(target, old, copy):
    topic = old.create_topic({"retention.ms": DAY})
    old.append(topic, [Record(b"expired", timestamp=now_ms() - 2 * DAY)])
    old.append(topic, [Record(b"expired", timestamp=now_ms() - 2 * DAY)])
    copy(topic)
    wait_until(lambda: extents(target, topic) == [(2, 2)], "retention")
    old.append(topic, [b"fresh"])
    copy(topic)
    assert extents(target, topic) == [(2, 3)]


def test_following_finds_new_topics_partitions_settings_and_offsets(make_broker, target, new, follow):
    source, group = make_broker().start(), unique_name("group")
    with source.connect() as old:
        topic, doomed = old.create_topic(), old.create_topic()
        old.append(topic, [b"v"] * 5)
        old.commit(group, topic, 4)
        following = follow(source, target)
        wait_until(lambda: committed(new, group, topic).committed_offset == 4, "the group's offset")
    source.restart(crash=True)
    with source.connect() as old:
        old.delete_topic(doomed)
        assert run_cli("topic", "alter", topic.name, "-p", 2, "-c", "segment.ms=77000", "-b", source.address).stdout
        topic, late = old.await_topic(topic._replace(partitions=2)), old.create_topic()
        for each, partition in [(topic, 0), (topic, 1), (late, 0)]:
            old.append(each, [b"later"], partition)
        old.commit(group, topic, 2)
        wait_until(lambda: extents(target, topic) == [(0, 6), (0, 1)], "the new partition")
        old.append(late, [b"last"])
    assert f'topic "{doomed.name}" was deleted at the source' in following.switch_over()[1]
    assert [extents(target, late), own_settings(target, topic)] == [[(0, 2)], {"segment.ms": "77000"}]
    assert committed(new, group, topic).committed_offset == 2
    assert {batch.leader_epoch for batch in new.read_batches(topic)} == {0}


def test_following_notices_what_others_do_to_the_target(source, target, old, new, follow):
    topics = replaced, altered, written = [old.create_topic() for _ in range(3)]
    for topic in topics:
        old.append(topic, [b"source"])
    following = follow(source, target, *(f"-t{topic.name}" for topic in topics))
    following.await_words("caught up")
    new.delete_topic(replaced)
    alter(new, altered, "retention.ms", DAY)
    new.append(written, [b"stranger"])

    summary, errors = following.switch_over(status=1)
    assert [row["name"] for row in summary["topics"] if row["error"]] == [written.name]
    assert f'"{replaced.name}" was deleted at the target' in errors and new.read_values(replaced) == [b"source"]
    assert own_settings(target, replaced) == own_settings(target, altered) == {"retention.ms": "-1"}


def test_a_source_that_has_lost_what_was_copied_is_noticed_however_it_has_grown_since(make_broker, target, follow):
    source = make_broker().start()
    with source.connect() as old:
        regrown = {old.create_topic(): count for count in (0, 2, 3, 5)}
    source.stop()
    earlier = shutil.copytree(source.data_dir, source.home / "earlier")

    def write(counts, value):
        with source.start().connect() as old:
            for topic, count in counts.items():
                for _ in range(count):
                    old.append(old.await_topic(topic), [value])

    write(dict.fromkeys(regrown, 3), b"lost")
    following = follow(source, target)
    following.await_words("caught up")
    following.process.send_signal(signal.SIGSTOP)
    source.stop()
    source.settings["log.dirs"] = earlier
    write(regrown, b"other")
    following.process.send_signal(signal.SIGCONT)

    for summary, _ in [following.switch_over(status=1), run_import(source, target, status=1)]:
        assert ["no longer has what was copied" in str(row["error"]) for row in summary["topics"]] == [True] * 4
    assert [extents(target, topic) for topic in regrown] == [[(0, 3)]] * 4


def test_every_replica_gets_the_copy_though_brokers_and_the_command_are_killed(source, old, make_cluster, follow):
    cluster = make_cluster({"shard.count": 1, "offsets.topic.num.partitions": 1}).start()
    topic = old.create_topic(ON_DEMAND | {"cleanup.policy": "compact,delete"})
    emptied = old.create_topic()
    old.append(emptied, [b"gone"] * 5)
    delete_records(old, emptied, 5)
    arguments = ["--topic", f"{topic.name},{emptied.name}", "--replication-factor", "3"]

    def write():
        for n in range(20):
            put(old, topic, (unique_name().encode(), b"v" * 20_000), (b"same", b"%d" % n))
            put(old, topic, (b"same", b"%d" % n))

    def await_copy():
        def has_all():
            with cluster.leader(topic).connect() as leader:
                return leader.list_offset(topic).offset == old.list_offset(topic).offset

        wait_until(lambda: cluster.partitions(topic) and has_all(), "the copy")

    write()
    compact(source, topic)
    delete_records(old, topic, 31)
    following = follow(source, cluster, *arguments)
    await_copy()
    write()
    cluster.leader(topic).kill()
    write()
    await_copy()
    write()
    following.process.kill()
    cluster.start()
    write()
    run_import(source, cluster, *arguments)
    cluster.await_isr(topic)
    cluster.kill()
    cluster.start()

    def next_offset():
        with cluster.leader(emptied).connect() as leader:
            return leader.list_offset(emptied).offset

    wait_until(lambda: next_offset() == 5, "the end of the emptied log")

    def shape(batches):
        return [(batch.base_offset, batch.next_offset, batch.body) for batch in batches]

    expected = shape(old.read_batches(topic, offset=31))
    for node_id, broker in cluster.brokers.items():
        cluster.await_isr(topic)
        with cluster.connect() as client:
            assert client.reassign(topic, sorted(cluster.brokers, key=lambda it, n=node_id: it != n)) == ErrorCode.none
            wait_until(lambda n=node_id: client.elect_leader(topic) and cluster.partition(topic).leader_id == n, "it")
        await_copy()
        with broker.connect() as client:
            wait_until(lambda: not client.list_offset(topic).error_code, "the leader")
            assert shape(client.read_batches(topic, offset=31)) == expected
        assert extents(broker, topic) == extents(source, topic)


def test_a_smaller_target_gets_fewer_replicas_unless_they_were_asked_for(make_cluster, target):
    cluster = make_cluster({"shard.count": 1}, size=2).start()
    topic = cluster.create_topic(partitions=2, replicas=2)
    produce(cluster, topic, [b"v"], partition=0)
    produce(cluster, topic, [b"v"] * 2, partition=1)
    assert "INVALID_REPLICATION_FACTOR" in run_import(cluster, target, "-r", 2, status=1)[1]
    assert "has 2 replicas at the source" in run_import(cluster, target)[1]
    assert extents(target, topic) == [(0, 1), (0, 2)]


def test_each_side_has_its_own_login_acls_are_copied_and_only_cluster_rights_may_import(make_broker, target, tmp_path):
    identity = Identity.self_signed(tmp_path, "/CN=broker", LOOPBACK)
    guarded, closed = secure(make_broker({"ssl.keystore.location": identity.store})), secure(make_broker())
    door = add_listener(guarded, "TLS", "SASL_SSL", {"plain.sasl.jaas.config": jaas("PLAIN", user_bob=PASSWORD)})
    rights = ["describe cluster kafka-cluster", "read topic *", "describe_configs topic *", "describe group *"]
    acls = [acl(*right.split(), user="bob") for right in rights] + [acl("write", "topic", "x", prefix=True, deny=True)]
    as_bob = ["--from-config", client_properties(tmp_path, "SASL_SSL", identity, login=("PLAIN", "bob", PASSWORD))]
    as_alice = ["--command-config", write_login(tmp_path / "alice", "alice", mechanism="PLAIN")]
    with guarded.start().connect() as old, closed.start().connect() as new:
        topic = old.create_topic()
        old.append(topic, [b"secret"])
        set_acls(old, *acls)
        assert "--from-config" in run_import(door, target, status=1)[1]
        assert "--no-acls" in run_import(door, target, *as_bob, status=1)[1]
        assert extents(target, topic) == [(-1, -1)]
        run_import(door, target, *as_bob, "--no-acls")

        own = [acl("all", "topic", "*"), acl("alter", "cluster")]
        set_acls(new, *own)
        assert "needs ClusterAction" in run_import(door, closed.door, *as_bob, *as_alice, status=1)[1]
        with log_in(closed) as alice:
            refusal = send_import(alice, new.create_topic(name=topic.name), encode_batch([b"v"]))
        assert refusal == (ErrorCode.cluster_authorization_failed, None)

        set_acls(new, *own, acl("cluster_action", "cluster"))
        summary, errors = run_import(door, closed.door, *as_bob, *as_alice)
        assert summary["acls"] == 5 and "keeps 3 ACLs that the source lacks" in errors

        def listed(raw):
            resources = raw.ask("describe_acls", 3, **EVERY_ACL).resources
            return {(on.resource_type, on.resource_name, on.pattern_type, it) for on in resources for it in on.acls}

        assert listed(old) < listed(new)
        assert new.read_values(topic) == [b"secret"]


def test_mistakes_on_the_command_line_are_named(source, target):
    assert "the same cluster" in run_import(target, target, status=1)[1]
    assert "does not exist" in run_import(source, target, "-t", "missing", status=1)[1]
    assert "is internal" in run_import(source, target, "-t", "__consumer_offsets", status=1)[1]
    assert run_cli("import", "--from", "nonsense").returncode == 2
