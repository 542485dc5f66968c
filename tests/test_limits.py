"""The limits on connections, groups, transactional ids and producer ids."""

import contextlib
import itertools

import pytest
from harness import ErrorCode, RawClient, encode_batch, unused_port, wait_until
from harness.metrics import Metrics, await_metric
from harness.raw_client import TIMEOUT
from test_transactions import settled


def served(cleanup, port, **options):
    """A new connection that stays open, or `None` if the broker has closed it."""
    client = cleanup.enter_context(RawClient(port, **options))
    with contextlib.suppress(ConnectionError):
        client.ask("api_versions", 0)
        return client


def fill(cleanup, port, count, **options):
    """Waits, since the connections that the harness has closed may count for a moment longer."""
    clients = [wait_until(lambda: served(cleanup, port, **options), "a place") for _ in range(count)]
    assert not served(cleanup, port, **options)
    return clients


def test_max_connections_refuses_until_one_leaves(make_broker, cleanup):
    broker = make_broker({"max.connections": 3}).start()
    fill(cleanup, broker.port, 3)[0].close()
    fill(cleanup, broker.port, 1)
    assert Metrics(broker).sum("refused_connections_total") >= 2
    wait_until(lambda: "max.connections is 3" in broker.log(), "the log line")


def test_each_address_has_its_own_limit(make_broker, cleanup):
    broker = make_broker({"max.connections.per.ip": 2, "max.connections.per.ip.overrides": "127.0.0.2:3,127.0.0.3:0"})
    broker.start()
    for source, count in {"127.0.0.2": 3, "127.0.0.3": 0, "127.0.0.4": 2, "127.0.0.5": 2}.items():
        fill(cleanup, broker.port, count, source=source)
    wait_until(lambda: "allows that address 3" in broker.log(), "the log line")


def test_the_inter_broker_listener_has_only_its_own_limit(make_broker, cleanup):
    broker, port = make_broker({"max.connections": 2, "listener.name.plaintext.max.connections": 4}), unused_port()
    broker.settings["listeners"] += f",CLIENTS://127.0.0.1:{port}"
    broker.settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,CLIENTS:PLAINTEXT"
    await_metric(broker.start(), "connections", 0)
    fill(cleanup, port, 2)
    fill(cleanup, broker.port, 4)
    assert "ignoring" not in broker.log()


def test_a_follower_gets_in_where_clients_have_taken_every_place(make_cluster, cleanup):
    cluster = make_cluster({"max.connections": 4}).start()
    topic = cluster.create_topic({"min.insync.replicas": 2}, assignment=[(1, 2)])
    cluster[2].stop()
    client, *_ = fill(cleanup, cluster[1].port, 4)
    cluster[2].start()
    wait_until(lambda: len(client.describe_topic(topic.name).partitions[0].isr_nodes) == 2, "the follower")
    wait_until(lambda: not client.produce(topic, encode_batch([b"copied"])).error_code, "a replicated write")
    assert not served(cleanup, cluster[1].port)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("max.connections.per.ip", 0),
        ("max.connections.per.ip.overrides", "127.0.0.1"),
        ("listener.name.plaintext.max.connections", "many"),
    ],
)
def test_a_limit_that_makes_no_sense_stops_the_start(make_broker, name, value):
    status, output = make_broker({name: value}).start_and_fail()
    assert status != 0 and name in output


def test_groups_are_bounded_and_those_that_exist_go_on(make_broker):
    broker = make_broker({"group.state.max.bytes": 50_000, "offsets.topic.num.partitions": 1}).start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        outcomes = [raw.try_commit(f"g{number}", topic, 1) for number in range(30)]
        assert [code for code, _ in itertools.groupby(outcomes)] == [ErrorCode.none, ErrorCode.policy_violation]
        member = {"group_id": "new", "rebalance_timeout": TIMEOUT, "session_timeout": TIMEOUT}
        joined = raw.ask("join_group", 9, protocol_type="consumer", protocols=[{"name": "range"}], **member)
        subscription = {"member_id": "m", "subscribed_topic_names": [topic.name], "topic_partitions": []}
        beat = raw.ask("consumer_group_heartbeat", 1, **subscription, **member)
        assert joined.error_code == beat.error_code == ErrorCode.group_max_size_reached
        assert "group.state.max.bytes" in beat.error_message
        assert Metrics(broker).sum("coordinator_full_total") == outcomes.count(ErrorCode.policy_violation) + 2
        raw.ask("delete_groups", 2, groups_names=["g1", "g2"])
        wait_until(lambda: not raw.try_commit("late", topic, 1), "the room that was freed")
    broker.settings["group.state.max.bytes"] = 1
    with broker.restart().connect() as raw:
        raw.commit("g0", topic, 2)
        assert raw.try_commit("later", topic, 1) == ErrorCode.policy_violation
        assert len(raw.ask("list_groups", 4).groups) == outcomes.count(ErrorCode.none) - 1
    assert "share of group.state.max.bytes" in broker.log()


def test_transactional_ids_are_bounded_and_those_that_exist_go_on(make_broker):
    def init(name):
        fields = {"transactional_id": name, "transaction_timeout": TIMEOUT}
        return settled(lambda: raw.ask("init_producer_id", 5, **fields)).error_code

    broker = make_broker({"transaction.state.max.bytes": 5000, "transaction.state.log.num.partitions": 1}).start()
    with broker.connect() as raw:
        wait_until(lambda: not raw.ask("find_coordinator", 3, key="t", key_type=1).error_code, "the coordinator")
        outcomes = [init(f"t{number}") for number in range(20)]
        assert [code for code, _ in itertools.groupby(outcomes)] == [ErrorCode.none, ErrorCode.policy_violation]
    broker.settings["transaction.state.max.bytes"] = 1
    with broker.restart().connect() as raw:
        assert (init("t0"), init("new")) == (ErrorCode.none, ErrorCode.policy_violation)
    assert "share of transaction.state.max.bytes" in broker.log()


def test_a_flood_of_producer_ids_costs_only_its_own_partitions_their_oldest(make_broker):
    broker = make_broker({"producer.state.max.entries": 40, "shard.count": 1}).start()

    def send(topic, producer_id, partition=0):
        batch = encode_batch([b"v"], producer_id=producer_id, producer_epoch=0, base_sequence=0)
        return raw.produce(topic, batch, partition).base_offset

    def remembered():
        response = raw.ask("describe_producers", 0, topics=[{"name": flooded.name, "partition_indexes": [0, 1, 2]}])
        return sum(len(partition.active_producers) for partition in response.topics[0].partitions)

    with broker.connect() as raw:
        calm, flooded = raw.create_topic(), raw.create_topic(partitions=3)
        send(calm, 1000)
        offsets = [send(flooded, number, number % 3) for number in range(90)]
        wait_until(lambda: remembered() < 40, "producers to be forgotten")
        assert (send(calm, 1000), send(flooded, 89, 2)) == (0, offsets[89]), "their retries are still recognised"
    wait_until(lambda: "producer.state.max.entries" in broker.log(), "the log line")
