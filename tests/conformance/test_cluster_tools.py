import json

import pytest
from harness import Cluster, wait_until
from harness.clients import consume, produce
from jvm import tool

REASSIGN = "reassign.ReassignPartitionsCommand"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), {"auto.leader.rebalance.enable": "false"}) as cluster:
        yield cluster.start()


def test_kafka_reassign_partitions(cluster, tmp_path):
    topic, sent = cluster.create_topic(assignment=[[1, 2], [2, 1]]), [b"%d" % n for n in range(100)]
    produce(cluster, topic, sent, partition=0)
    topics, plan = tmp_path / "topics.json", tmp_path / "plan.json"
    topics.write_text(json.dumps({"version": 1, "topics": [{"topic": topic.name}]}))
    proposal = tool(cluster, REASSIGN, "--generate", "--topics-to-move-json-file", topics, "--broker-list", "2,3")
    plan.write_text(proposal.strip().splitlines()[-1])
    assert "Successfully started" in tool(cluster, REASSIGN, "--execute", "--reassignment-json-file", plan)
    cluster.await_state(topic, lambda partition: set(partition.replica_nodes) == {2, 3}, "the new replicas")
    assert tool(cluster, REASSIGN, "--verify", "--reassignment-json-file", plan).count("is completed") == 2
    assert [message.value() for message in consume(cluster, topic)] == sent


def test_kafka_leader_election(cluster):
    topic = cluster.create_topic(assignment=[[1, 2, 3]])
    with cluster.connect() as raw:
        assert not raw.reassign(topic, [3, 2, 1])
    which = ["--topic", topic.name, "--partition", 0]
    assert "Successfully completed" in tool(cluster, "LeaderElectionCommand", "--election-type", "preferred", *which)
    cluster.await_state(topic, lambda partition: partition.leader_id == 3, "the preferred leader")


def test_kafka_metadata_quorum(cluster):
    lines = tool(cluster, "MetadataQuorumCommand", "describe", "--status").splitlines()
    status = {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}
    assert int(status["LeaderId"]) in cluster.controllers
    voters = {voter["id"]: voter["endpoints"] for voter in json.loads(status["CurrentVoters"])}
    assert voters == {n: [f"CONTROLLER://127.0.0.1:{node.controller_port}"] for n, node in cluster.controllers.items()}
    _, *rows = tool(cluster, "MetadataQuorumCommand", "describe", "--replication").splitlines()
    assert sorted(row.split()[-1] for row in rows) == ["Follower", "Follower", "Leader"]


def test_kafka_cluster(cluster):
    extra = cluster.add_broker()
    cluster.start()
    extra.stop()
    wait_until(lambda: all(4 not in broker.listed_brokers() for broker in cluster.running()), "the fencing")
    _, *rows = tool(cluster[1], "ClusterTool", "--include-fenced-brokers", command="list-endpoints").splitlines()
    assert {row.split()[0]: "unfenced" in row for row in rows} == {"1": True, "2": True, "3": True, "4": False}
    assert "no longer registered" in tool(cluster[1], "ClusterTool", "--id", 4, command="unregister")
    with cluster.connect() as raw:
        described = raw.ask("describe_cluster", 2, include_fenced_brokers=True)
    assert [broker.broker_id for broker in described.brokers] == [1, 2, 3]
    assert described.cluster_id in tool(cluster[2], "ClusterTool", command="cluster-id")
