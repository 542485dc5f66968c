"""Placement, elections, reassignments and `corelane cluster`, on real clusters."""

import contextlib
import itertools
import os
import signal
import socket
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from confluent_kafka import Producer
from harness import BINARY, Cluster, ErrorCode, RawClient, run_cli, unique_name, unused_port, wait_until
from harness.cli import Cli
from harness.clients import consume, produce
from harness.raw_client import TIMEOUT, new_topic

SETTINGS = {"auto.leader.rebalance.enable": "false"}
VALUES = [b"%d" % n for n in range(300)]
BROKER_RESOURCE = 4


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), SETTINGS, controllers=1, racks="abc") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared):
    """Three live brokers in three racks, of which any may be stopped, since the controller is a node of its own."""
    return shared.start()


@pytest.fixture
def cli_for(cleanup, tmp_path):
    return lambda target: Cli(target, cleanup, tmp_path)


def values(cluster, topic):
    return [message.value() for message in consume(cluster, topic)]


def stop(cluster, node_id):
    """Returns once the other brokers know."""
    cluster[node_id].stop()
    wait_until(lambda: not any(node_id in other.listed_brokers() for other in cluster.running()), "the fencing")


def await_replicas(cluster, topic, replicas):
    cluster.await_state(topic, lambda partition: list(partition.replica_nodes) == replicas, f"replicas {replicas}")


@contextlib.contextmanager
def under_load(cluster, topic):
    """Writes throughout the block, and then checks that each record is there once. Yields a wait for more writes."""
    producer = Producer({"bootstrap.servers": cluster.address, "enable.idempotence": True})
    outcomes, done = [], threading.Event()

    def write():
        for n in itertools.takewhile(lambda _: not done.wait(0.002), itertools.count()):
            producer.produce(topic.name, b"%d" % n, b"%d" % n, on_delivery=lambda error, _: outcomes.append(error))
            producer.poll(0)

    def await_more():
        goal = len(outcomes) + 50
        wait_until(lambda: len(outcomes) >= goal, "more writes")

    writer = threading.Thread(target=write)
    writer.start()
    try:
        await_more()
        yield await_more
        await_more()
    finally:
        done.set()
        writer.join()
    assert producer.flush(60) == 0 and not any(outcomes)
    assert sorted(map(int, values(cluster, topic))) == list(range(len(outcomes)))


def test_a_dead_brokers_leaderships_are_shared_and_it_is_hidden(cluster):
    topic = cluster.create_topic(partitions=6)
    assert Counter(partition.leader_id for partition in cluster.partitions(topic)) == {1: 2, 2: 2, 3: 2}
    alone = cluster.create_topic(assignment=[[3]])
    stop(cluster, 3)
    assert Counter(partition.leader_id for partition in cluster.partitions(topic)) == {1: 3, 2: 3}
    with cluster.connect() as raw:
        assert [broker.broker_id for broker in raw.ask("describe_cluster", 2).brokers] == [1, 2]
        listed = raw.ask("describe_cluster", 2, include_fenced_brokers=True).brokers
        assert [(one.rack, one.is_fenced) for one in listed] == [("a", False), ("b", False), ("c", True)]
        (offline,) = raw.describe_topic(alone.name).partitions
        assert (offline.error_code, offline.leader_id) == (ErrorCode.leader_not_available, -1)
        assert offline.offline_replicas == cluster.partition(alone).offline_replicas == (3,)
        oldest = raw.describe_topic(topic.name, version=0).partitions
        assert {(one.error_code, len(one.replica_nodes)) for one in oldest} == {(ErrorCode.replica_not_available, 2)}
        only_fenced = [{"partition_index": 0, "broker_ids": [3]}]
        (result,) = raw.ask("create_topics", 7, topics=[new_topic("no", -1, assignments=only_fenced)]).topics
        assert result.error_code == ErrorCode.invalid_replica_assignment
    late = cluster.create_topic(partitions=2)
    assert [sorted(partition.isr_nodes) for partition in cluster.partitions(late)] == [[1, 2]] * 2
    cluster.start().await_isr(late)


def test_a_preferred_leader_is_elected_once_it_is_in_sync(cluster):
    topic = cluster.create_topic(assignment=[[3, 2]])
    with cluster.connect() as raw:
        assert raw.elect_leader(topic) == ErrorCode.election_not_needed
        assert raw.elect_leader(topic, partition=1) == ErrorCode.unknown_topic_or_partition
        assert raw.ask("elect_leaders", 2, election_type=7).error_code == ErrorCode.invalid_request
        stop(cluster, 3)
        assert raw.elect_leader(topic) == ErrorCode.preferred_leader_not_available
        cluster.start().await_isr(topic)
        assert cluster.partition(topic).leader_id == 2
        results = raw.ask("elect_leaders", 0, topic_partitions=None, timeout=TIMEOUT).replica_election_results
        assert [one.partition_result[0].error_code for one in results if one.topic == topic.name] == [ErrorCode.none]
        assert cluster.partition(topic).leader_id == 3


def test_a_stale_replica_leads_only_by_an_unclean_election(cluster):
    topic = cluster.create_topic(assignment=[[3, 2]])
    produce(cluster, topic, [b"both"])
    stop(cluster, 2)
    produce(cluster, topic, [b"lost"])
    stop(cluster, 3)
    with cluster.connect() as raw:
        assert raw.elect_leader(topic, unclean=True) == ErrorCode.eligible_leaders_not_available
        state = cluster.start(2).partition(topic)
        assert (state.leader_id, state.eligible_leader_replicas) == (-1, (3,))
        assert raw.elect_leader(topic, unclean=True) == ErrorCode.none
        produce(cluster, topic, [b"new"])
        cluster.start().await_isr(topic)
        assert raw.elect_leader(topic) == ErrorCode.none
    assert values(cluster, topic) == [b"both", b"new"]


def test_reassignments_under_load_lose_nothing(cluster):
    topic = cluster.create_topic(assignment=[[1]])
    with under_load(cluster, topic) as await_more, cluster[2].connect() as raw:
        for replicas in ([2], [3, 1], [1, 2, 3], [2]):
            assert raw.reassign(topic, replicas) == ErrorCode.none
            await_replicas(cluster, topic, replicas)
            cluster.await_isr(topic)
            await_more()
    wait_until(lambda: not cluster[1].segments(topic) and not cluster[3].segments(topic), "old copies to be deleted")


def test_a_reassignment_is_listed_and_can_be_cancelled_or_replaced(cluster, cli_for):
    topic = cluster.create_topic(assignment=[[1]])
    produce(cluster, topic, VALUES)
    stop(cluster, 3)
    with cluster.connect() as raw:
        assert raw.reassign(topic, None) == ErrorCode.no_reassignment_in_progress
        assert raw.reassign(topic, [9]) == ErrorCode.invalid_replica_assignment
        assert raw.reassign(topic, [2], partition=1) == ErrorCode.unknown_topic_or_partition
        refused = raw.reassign(topic, [1, 2], allow_replication_factor_change=False)
        assert refused == ErrorCode.invalid_replication_factor
        for then, outcome in [(None, [1]), ([2], [2])]:
            assert raw.reassign(topic, [3]) == ErrorCode.none
            move = raw.reassignments()[topic.name, 0]
            assert (move.replicas, move.adding_replicas, move.removing_replicas) == ((3, 1), (3,), (1,))
            named = [{"name": topic.name, "partition_indexes": [0, 0, 5]}, {"name": "missing"}]
            assert [one.partitions for one in raw.ask("list_partition_reassignments", 0, topics=named).topics] == [
                (move,)
            ]
            rows = cli_for(cluster).ok("cluster", "status", "--all").decode().splitlines()
            assert [topic.name, "0", "moving", "1", "3,1", "1", "3"] in [row.split() for row in rows]
            assert raw.reassign(topic, then) == ErrorCode.none
            await_replicas(cluster, topic, outcome)
            assert not raw.reassignments()
    assert values(cluster, topic) == VALUES


def test_a_brokers_own_settings_are_its_own_to_tell(cluster):
    def ask(broker, about):
        with cluster[broker].connect() as raw:
            resource = {"resource_type": BROKER_RESOURCE, "resource_name": str(about)}
            (result,) = raw.ask("describe_configs", 4, resources=[resource]).results
            return result.error_code, [config.value for config in result.configs if config.name == "broker.rack"]

    assert (ask(2, about=2), ask(1, about=2)) == ((ErrorCode.none, ["b"]), (ErrorCode.invalid_request, []))


def test_the_command_line_follows_a_failover(cluster, cli_for):
    cli, name, group = cli_for(cluster), unique_name(), unique_name("group")
    cli.ok("topic", "create", name, "--partitions", 3, "--replication-factor", 3)
    with cluster.connect() as raw:
        found = wait_until(lambda: raw.ask("find_coordinator", 3, key=group).node_id + 1, "a coordinator")
    victim = cluster[found - 1]
    # They are told only of the broker that is going to die.
    reader = cli_for(victim).spawn("consume", name, "--group", group, "--count", 60, stdout=subprocess.PIPE)
    writer = cli_for(victim).spawn("produce", name, "--key-separator", ",", stdin=subprocess.PIPE, bufsize=0)
    writer.stdin.write(b"".join(b"%d,%d\n" % (n, n) for n in range(30)))
    seen = [reader.stdout.readline() for _ in range(30)]
    victim.kill()
    writer.stdin.write(b"".join(b"%d,%d\n" % (n, n) for n in range(30, 60)))
    writer.stdin.close()
    wait_until(lambda: group in [row["name"] for row in cli.json("group", "list")], "the group to be listed")
    assert sorted(map(int, seen + reader.stdout.readlines())) == list(range(60))
    assert (writer.wait(60), reader.wait(60)) == (0, 0)
    assert sum(row["end_offset"] for row in cli.json("topic", "describe", name)["partitions"]) == 60
    cli.ok("group", "delete", group)
    cli.ok("topic", "delete", name)


def test_a_broker_is_added_filled_drained_and_unregistered(make_cluster, cli_for):
    cluster = make_cluster(SETTINGS, racks="abc").start()
    cli, topic = cli_for(cluster), cluster.create_topic(partitions=12, replicas=2)
    wide = cluster.create_topic()

    def loads():
        return {row["id"]: (row["leaders"], row["replicas"]) for row in cli.json("cluster", "status")["brokers"]}

    assert "has 3 replicas, and only 2 live brokers would remain" in cli.fails("cluster", "drain", 3)
    assert "no broker 9" in cli.fails("cluster", "drain", 9)
    assert cli.run("cluster", "drain", "all").returncode == 2
    cli.ok("topic", "delete", wide.name)

    cluster.add_broker(rack="d")
    cluster.start()
    with under_load(cluster, topic):
        planned = cli.json("cluster", "rebalance", "--dry-run")
        assert sum(len(set(move["to"]) - set(move["from"])) for move in planned) == 6
        assert loads()[4] == (0, 0)
        assert cli.json("cluster", "rebalance") == planned
        assert loads() == dict.fromkeys([1, 2, 3, 4], (3, 6))
        assert cli.json("cluster", "rebalance") == []
        assert "drain 4" in cli.fails("cluster", "unregister", 4)
        cli.ok("cluster", "drain", 4)
        assert loads()[4] == (0, 0)
        assert "is running" in cli.fails("cluster", "unregister", 4)

        cli.ok("cluster", "rebalance")
        stop(cluster, 4)
        status = cli.json("cluster", "status")
        assert (status["under_replicated"], status["offline"], status["brokers"][3]["state"]) == (6, 0, "fenced")
        assert "broker 4 has replicas and is down" in cli.fails("cluster", "rebalance")
        cli.ok("cluster", "drain", 4)
        cli.ok("cluster", "unregister", 4)
        assert "BROKER_ID_NOT_REGISTERED" in cli.fails("cluster", "unregister", 4)
        assert list(loads()) == [1, 2, 3] and not cli.json("cluster", "status")["unsettled"]


def test_the_quorum_is_described_by_any_broker_and_changes_time_out_without_it(make_cluster, cli_for):
    cluster = make_cluster({"offsets.topic.replication.factor": 4}).start()
    with cluster.connect() as raw:
        refused = raw.ask("find_coordinator", 3, key="group")
        assert refused.error_code == ErrorCode.coordinator_not_available and "3 broker(s)" in refused.error_message
        cluster.add_broker()
        cluster.start()
        wait_until(lambda: not raw.ask("find_coordinator", 3, key="group").error_code, "a coordinator")
        other = [{"topic_name": "other", "partitions": [{"partition_index": 0}]}]
        (answer,) = raw.ask("describe_quorum", 2, topics=other).topics[0].partitions
        assert answer.error_code == ErrorCode.unknown_topic_or_partition
    for broker, version in zip(cluster.running(), (0, 1, 2, 2), strict=True):
        with broker.connect() as raw:
            quorum = raw.describe_quorum(version)
        assert sorted(voter.replica_id for voter in quorum.current_voters) == [1, 2, 3]
        assert [observer.replica_id for observer in quorum.observers] == [4]
        assert quorum.leader_id in (1, 2, 3) and quorum.high_watermark > 0
    members = cli_for(cluster[4]).json("cluster", "status")["quorum"]["members"]
    assert sorted(member["role"] for member in members) == ["leader", "observer", "voter", "voter"]
    assert members[0]["address"] == f"127.0.0.1:{cluster[1].controller_port}"

    cluster[1].kill()
    cluster[2].kill()
    with cluster[4].connect() as raw:
        (result,) = raw.ask("create_topics", 7, topics=[new_topic("late")], timeout=timedelta(seconds=0.2)).topics
    assert result.error_code == ErrorCode.request_timed_out and "200 ms" in result.error_message


def test_a_stopping_broker_is_listed_and_answers_after_its_partitions_have_moved(cluster):
    def is_seen_leaving():
        """One stop. A busy machine can miss the moment."""
        topic = cluster.start().create_topic(assignment=[(3, 1, 2)])
        with cluster[3].connect() as leaving, ThreadPoolExecutor() as background:
            began, stopping = time.monotonic(), background.submit(cluster[3].stop)
            wait_until(lambda: cluster.partition(topic).leader_id == 1, "the partition to move")
            is_seen = False
            with contextlib.suppress(ConnectionError):
                wait_until(lambda: leaving.list_offset(topic).error_code == ErrorCode.not_leader_or_follower, "refusal")
                is_seen = 3 in cluster[1].listed_brokers()
        stopping.result()
        assert time.monotonic() - began >= 1, "it has stopped while it was still listed"
        wait_until(lambda: 3 not in cluster[1].listed_brokers(), "the broker to leave the metadata")
        return is_seen

    assert any(is_seen_leaving() for _ in range(10)), "the broker always left the metadata with its partitions"


def test_the_local_cluster_starts_three_brokers_and_stops_them_all(tmp_path, cleanup):
    def is_free(port):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return True

    def ports(first):
        return [first + kind + node for kind in (0, 100, 552) for node in range(3)]

    # Above the ranges that the harness hands out.
    port = wait_until(lambda: all(map(is_free, ports(first := unused_port() + 10_000))) and first, "free ports")
    script = Path(__file__).parents[1] / "packaging/local-cluster"
    variables = os.environ | {"CORELANE": str(BINARY), "CLUSTER_DATA": str(tmp_path), "PORT": str(port)}
    log = cleanup.enter_context((tmp_path / "log").open("w"))
    process = subprocess.Popen([script], env=variables, stderr=log, start_new_session=True)
    cleanup.callback(process.wait, 60)
    cleanup.callback(process.terminate)

    def is_complete():
        with contextlib.suppress(ConnectionError), RawClient(port + 2) as raw:
            return len(raw.ask("metadata", 12, topics=[]).brokers) == 3

    wait_until(is_complete, "three brokers")
    assert run_cli("produce", "greetings", "--brokers", f"127.0.0.1:{port}", stdin="hello\n").returncode == 0
    assert run_cli("consume", "greetings", "--exit", "--brokers", f"127.0.0.1:{port}").stdout == "hello\n"
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60) == 0
    assert all(map(is_free, ports(port)))
    wait_until(lambda: (tmp_path / "log").read_text().count("INFO stopped") == 3, "three clean stops")
