"""The controllers' quorum and the brokers' sessions, with real processes."""

import contextlib
import http.client
import os
import shutil
import signal
import socket

import pytest
from harness import ErrorCode, wait_until

QUICK = {"broker.heartbeat.interval.ms": 200, "broker.session.timeout.ms": 1000, "shard.count": 1}


def readiness(node):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", node.admin_port, timeout=60)) as connection:
        try:
            connection.request("GET", "/v1/ready")
        except ConnectionError:
            return 0, ""
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def await_log(node, text, count=1):
    wait_until(lambda: node.log().count(text) >= count, f"node {node.node_id} to log {text!r}")


def await_exit(node):
    status, node.process = node.process.wait(60), None
    return status


def active_controller(cluster):
    def found():
        with cluster.connect() as client:
            quorum = client.describe_quorum()
        return not quorum.error_code and cluster[quorum.leader_id]

    return wait_until(found, "an active controller")


def await_brokers(cluster, ids):
    wait_until(lambda: all(cluster[n].listed_brokers() == set(ids) for n in ids), f"the brokers to be {ids}")


def await_promotion(cluster, node_id):
    promoted = f"controller {node_id} has caught up"
    wait_until(lambda: any(promoted in node.log() for node in cluster.nodes.values()), promoted)


def identity(node):
    return (node.data_dir / "corelane.properties").read_text()


def test_a_new_cluster_says_whom_it_waits_for_and_can_be_stopped_meanwhile(make_cluster):
    cluster = make_cluster(QUICK)
    cluster[1].spawn()
    missing = f"3@127.0.0.1:{cluster[3].controller_port}"
    await_log(cluster[1], missing)
    status, body = readiness(cluster[1])
    assert status == 503
    assert missing in body
    cluster[1].stop()
    assert readiness(cluster.start()[1])[0] == 200


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_the_cluster_outlives_its_active_controller(make_cluster, end):
    cluster = make_cluster(QUICK).start()
    topic = cluster.create_topic(partitions=3)
    first = active_controller(cluster)
    getattr(first, end)()
    await_brokers(cluster, set(cluster.brokers) - {first.node_id})
    assert active_controller(cluster) is not first
    ids = set()
    for broker in cluster.running():
        with broker.connect() as client:
            name = client.describe_topic(f"made-on-{broker.node_id}", create=True).name
            assert client.describe_topic(name).error_code == ErrorCode.none
            ids.add(client.init_producer_id())
    assert len(ids) == 2
    cluster.start().await_isr(topic)


def test_every_controller_in_turn_can_lose_its_disk_or_its_log(make_cluster):
    cluster = make_cluster(QUICK).start()
    topic = cluster.create_topic()
    with cluster.leader(topic).connect() as client:
        client.append(topic, [b"kept"])
    for node_id, node in cluster.nodes.items():
        if node_id == 2:
            node.kill()
            log = node.data_dir / "__metadata/quorum.log"
            log.write_bytes(b"garbage" + log.read_bytes()[7:])
        else:
            cluster.wipe(node_id)
        await_promotion(cluster.start(), node_id)
        cluster.await_isr(topic)
    assert len(list(cluster[2].data_dir.glob("__metadata/quorum.log.damaged-*"))) == 1
    with cluster.leader(topic).connect() as client:
        assert client.read_values(client.await_topic(topic)) == [b"kept"]


def test_a_lone_node_grows_into_three_and_is_never_lone_again(make_cluster):
    cluster = make_cluster(QUICK)
    first, voters = cluster[1], cluster[1].settings["controller.quorum.voters"]
    first.settings["controller.quorum.voters"] = None
    with first.start().connect() as client:
        topic = client.create_topic()
    first.stop()
    first.settings["controller.quorum.voters"] = voters
    cluster.start()
    await_promotion(cluster, 2)
    await_promotion(cluster, 3)
    first.stop()
    cluster.create_topic(replicas=2)
    assert cluster.partition(topic).replica_nodes == (1,)
    first.settings["controller.quorum.voters"] = None
    status, output = first.start_and_fail()
    assert status == 1
    assert "controller.quorum.voters" in output


def test_dedicated_controllers_are_found_by_their_addresses_alone(make_cluster):
    cluster = make_cluster(QUICK, size=1, controllers=3)
    servers = ",".join(f"127.0.0.1:{node.controller_port}" for node in cluster.controllers.values())
    for node in cluster.nodes.values():
        node.settings |= {"controller.quorum.voters": None, "controller.quorum.bootstrap.servers": servers}
    leader = active_controller(cluster.start())
    wait_until(lambda: readiness(leader)[0] == 200, "the controller to be ready")
    leader.stop()
    cluster.create_topic(replicas=1)
    active_controller(cluster).kill()
    (last,) = [node for node in cluster.controllers.values() if node.process]
    wait_until(lambda: "active controller" in readiness(last)[1], "the last controller to miss the others")
    cluster[1].stop()


def test_a_broker_of_another_cluster_is_refused_untouched(make_cluster, make_broker):
    stranger = make_broker({"node.id": 2, "controller.quorum.voters": None}).start()
    stranger.stop()
    cluster = make_cluster(QUICK, size=1).start()
    joiner = cluster.add_broker({"log.dirs": stranger.data_dir})
    before = identity(stranger)
    status, output = joiner.start_and_fail()
    assert status == 1
    assert "belongs to cluster" in output
    assert identity(stranger) == before
    assert cluster[1].listed_brokers() == {1}


def test_an_id_is_refused_while_it_is_in_use_and_a_paused_broker_loses_it(make_cluster):
    cluster = make_cluster(QUICK, size=1, controllers=1).start()
    first, twin = cluster[1], cluster.add_broker({"node.id": 1})
    status, output = twin.start_and_fail()
    assert status == 1
    assert "node.id 1 is in use" in output
    first.process.send_signal(signal.SIGSTOP)
    twin.start()
    first.process.send_signal(signal.SIGCONT)
    assert await_exit(first) == 1
    assert "another process has registered as broker 1" in first.log()


def test_a_paused_broker_is_fenced_and_comes_back(make_cluster):
    cluster = make_cluster(QUICK, size=2, controllers=1).start()
    cluster[2].process.send_signal(signal.SIGSTOP)
    await_brokers(cluster, {1})
    cluster[2].process.send_signal(signal.SIGCONT)
    await_brokers(cluster, {1, 2})


def test_a_damaged_directory_is_set_aside_only_if_others_have_its_partitions(make_cluster):
    cluster = make_cluster(QUICK, size=2, controllers=1).start()
    shared, own = cluster.create_topic(replicas=2), cluster.create_topic(assignment=[[2]])
    with cluster.leader(shared).connect() as client:
        client.append(shared, [b"kept"])
    broker = cluster[2]
    broker.stop()
    (broker.data_dir / "__journal/layout").write_text("garbage")
    before = identity(broker)
    status, output = broker.start_and_fail()
    assert status == 1
    assert f"{own.name}-0" in output
    assert identity(broker) == before

    with cluster.connect() as client:
        assert client.delete_topic(own) == ErrorCode.none
    cluster.start().await_isr(shared)
    (aside,) = broker.data_dir.glob("damaged-*")
    assert {"__journal", f"{shared.name}-0"} <= set(os.listdir(aside))
    shutil.rmtree(aside)
    cluster[1].stop()
    with cluster.leader(shared).connect() as client:
        assert client.read_values(client.await_topic(shared)) == [b"kept"]


@pytest.mark.parametrize(
    ("sent", "complaint"),
    [
        (b"\0\0\0\x0a\0\x12\0\0\0\0\0\1\0\0", "Kafka's clients belong on a broker's listener"),
        (b"CLANEQRM\xff\xff\xff\xff", "no room"),
        (b"CLANEQRM\0\0\0\2\x09\0", "version 9"),
        (b"CLANEQRM\0\0\0\2\1\xff", "cannot read"),
    ],
    ids=["a Kafka client", "too large", "another version", "garbage"],
)
def test_the_controller_listener_drops_what_it_cannot_read(make_broker, sent, complaint):
    broker = make_broker().start()
    with socket.create_connection(("127.0.0.1", broker.controller_port)) as connection:
        connection.sendall(sent)
        await_log(broker, complaint)
    with broker.connect() as client:
        client.create_topic()
