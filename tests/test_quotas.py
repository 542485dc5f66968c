"""Byte-rate quotas: setting them, and how clients are held to them."""

import time
from datetime import timedelta

import pytest
from harness import Broker, ErrorCode, encode_batch, unique_name, wait_until
from harness.access import acl, log_in, secure, set_acls
from harness.cli import Cli
from harness.clients import consume, produce
from harness.metrics import Metrics
from harness.raw_client import fetch_fields, fetched, produce_fields

PRODUCE, FETCH = "producer_byte_rate", "consumer_byte_rate"
NO_PAUSE = timedelta()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """A client may be one second ahead of its quota."""
    with secure(Broker(tmp_path_factory.mktemp("quotas"), {"quota.window.num": 2})) as own:
        yield own.start()


def alter(client, entity, rates, **fields):
    """`entity` has a name for each type, or `None` for the default. A rate of `None` is removed."""
    parts = [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()]
    ops = [{"key": key, "value": float(rate or 0), "remove": rate is None} for key, rate in rates.items()]
    return client.ask("alter_client_quotas", 1, entries=[{"entity": parts, "ops": ops}], **fields).entries[0]


def limited(client, rates):
    """A new client id that has these rates."""
    client_id = unique_name("client")
    assert alter(client, {"client-id": client_id}, rates).error_code == ErrorCode.none
    return client_id


def described(client, *components, strict=False):
    filters = [dict(zip(("entity_type", "match_type", "match"), component, strict=False)) for component in components]
    response = client.ask("describe_client_quotas", 1, components=filters, strict=strict)
    return response.error_code or {
        tuple(part.entity_name for part in entry.entity): {value.key: value.value for value in entry.values}
        for entry in response.entries
    }


def pause_after(client, topic, size):
    response = client.ask("produce", 12, **produce_fields(topic, {0: encode_batch([bytes(size)])}))
    assert response.responses[0].partition_responses[0].error_code == ErrorCode.none
    return response.throttle_time


def test_a_producer_over_its_quota_is_answered_and_then_not_heard(broker, raw):
    topic, before = raw.create_topic(), Metrics(broker).sum("throttled_requests_total")
    with broker.connect(client_id=limited(raw, {PRODUCE: 100_000})) as client:
        began = time.monotonic()
        pause = pause_after(client, topic, 150_000).total_seconds()
        assert 0.5 <= pause < 0.51
        client.ask("api_versions", 0)
        assert time.monotonic() - began >= pause
    assert pause_after(raw, topic, 500_000) == NO_PAUSE
    assert Metrics(broker).sum("throttled_requests_total") == before + 1


def test_a_quota_is_shared_by_connections_on_all_shards_and_ends_with_its_removal(broker, raw, cleanup):
    topic, client_id = raw.create_topic(), limited(raw, {PRODUCE: 100})
    clients = [cleanup.enter_context(broker.connect(client_id=client_id)) for _ in range(4)]
    pauses = [pause_after(client, topic, 100_000).total_seconds() for client in clients[:3]]
    assert [round(pause / 1000) for pause in pauses] == [1, 2, 3]
    alter(raw, {"client-id": client_id}, {PRODUCE: None})
    assert pause_after(clients[3], topic, 100_000) == NO_PAUSE


def test_a_muted_client_that_leaves_gives_up_its_connection(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw, broker.connect(client_id=limited(raw, {PRODUCE: 1})) as client:
        assert pause_after(client, raw.create_topic(), 100_000) > timedelta(hours=1)
    wait_until(lambda: Metrics(broker).sum("connections") == 0, "the connections to close")


def test_the_default_user_gives_each_user_a_quota_and_a_named_one_overrides_it(broker, raw, cleanup):
    topic = raw.create_topic()
    set_acls(raw, *(acl("write", "topic", topic.name, user=user) for user in ("alice", "bob")))
    cleanup.callback(alter, raw, {"user": None}, {PRODUCE: None})
    cleanup.callback(alter, raw, {"user": "bob"}, {PRODUCE: None})
    alter(raw, {"user": None}, {PRODUCE: 100})

    def kiloseconds(user):
        with log_in(broker, user) as client:
            client.client_id = unique_name()
            return round(pause_after(client, topic, 100_000).total_seconds() / 1000)

    assert [kiloseconds(user) for user in ("alice", "bob", "alice")] == [1, 1, 2]
    alter(raw, {"user": "bob"}, {PRODUCE: 10**9})
    assert [kiloseconds(user) for user in ("alice", "bob")] == [3, 0]


def test_a_fetch_over_its_quota_is_empty_and_its_session_goes_on(broker, raw):
    topic = raw.create_topic()
    for _ in range(2):
        raw.append(topic, [bytes(900_000)])
    with broker.connect(client_id=limited(raw, {FETCH: 800_000})) as client:
        first = client.ask("fetch", 12, **fetch_fields(topic, {0: 0}, session_epoch=0))
        assert first.throttle_time == NO_PAUSE and len(fetched(first)[0].records) > 900_000
        session = {"session_id": first.session_id}
        held = client.ask("fetch", 12, **fetch_fields(topic, {0: 1}, session_epoch=1, **session))
        assert held.throttle_time > NO_PAUSE and (held.responses, held.session_id) == ((), first.session_id)
        after = client.ask("fetch", 12, **fetch_fields(topic, {}, session_epoch=2, **session))
        assert after.throttle_time == NO_PAUSE and len(fetched(after)[0].records) > 900_000


def test_real_clients_are_slowed_and_lose_nothing(broker, raw):
    topic, values = raw.create_topic(), [bytes([number]) * 10_000 for number in range(200)]
    config = {"client.id": limited(raw, {PRODUCE: 1_000_000, FETCH: 1_000_000})}
    began = time.monotonic()
    produce(broker, topic, values, config | {"batch.size": 50_000})
    produced = time.monotonic()
    assert [message.value() for message in consume(broker, topic, config)] == values
    assert min(produced - began, time.monotonic() - produced) > 0.8


@pytest.mark.parametrize(
    ("entity", "rates", "words"),
    [
        ({"user": "u"}, {PRODUCE: 5, "request_percentage": 10}, 'not "request_percentage"'),
        ({"user": "u"}, {"controller_mutation_rate": 10}, 'not "controller_mutation_rate"'),
        ({"ip": "127.0.0.1"}, {"connection_creation_rate": 10}, 'not for "ip"'),
        ({}, {PRODUCE: 5}, "needs a user"),
        ({"user": "u" * 1025}, {PRODUCE: 5}, "at most 1024"),
        *(({"user": "u"}, {FETCH: rate}, "whole number") for rate in (0, -1, 1.5, 1e30)),
    ],
)
def test_what_would_not_be_enforced_is_refused(raw, entity, rates, words):
    result = alter(raw, entity, rates)
    assert result.error_code == ErrorCode.invalid_request and words in result.error_message
    assert described(raw, ("user", 0, "u")) == {}


def test_filters_and_the_command_line(make_broker, cleanup, tmp_path):
    broker = make_broker().start()
    cli, raw = Cli(broker, cleanup, tmp_path), cleanup.enter_context(broker.connect())
    cli.ok("quota", "set", "--user", "alice", "--produce", 1, "--fetch", 2)
    cli.ok("quota", "set", "--user", "alice", "--default-client-id", "--fetch", 3)
    cli.ok("quota", "set", "--client-id", "app", "--produce", 4)
    assert alter(raw, {"user": "bob"}, {FETCH: 5}, validate_only=True).error_code == ErrorCode.none
    assert described(raw, ("user", 0, "alice")) == {("alice",): {PRODUCE: 1, FETCH: 2}, ("alice", None): {FETCH: 3}}
    assert set(described(raw, ("user", 2), strict=True)) == {("alice",)}
    assert set(described(raw, ("client-id", 1))) == {("alice", None)}
    assert set(described(raw, ("client-id", 2))) == {("alice", None), ("app",)}
    assert described(raw, ("ip", 2)) == {}
    assert described(raw, ("user", 0)) == described(raw, ("user", 2), ("user", 1)) == ErrorCode.invalid_request
    assert described(raw, ("planet", 2)) == ErrorCode.unsupported_version

    cli.ok("quota", "delete", "--user", "alice", "--fetch")
    cli.ok("quota", "delete", "--client-id", "app")
    assert "no quota of client-id app" in cli.fails("quota", "delete", "--client-id", "app")
    assert cli.json("quota", "list") == [
        {"user": "alice", "client_id": None, PRODUCE: 1, FETCH: None},
        {"user": "alice", "client_id": "<default>", PRODUCE: None, FETCH: 3},
    ]
    assert cli.ok("quota", "list").split()[-4:] == [b"alice", b"<default>", b"-", b"3"]


def test_quotas_reach_every_broker_outlive_a_restart_and_spare_replication(make_cluster):
    cluster = make_cluster(size=2).start()
    topic = cluster.create_topic(replicas=2, config={"min.insync.replicas": 2})
    with cluster.connect() as client:
        assert alter(client, {"user": None}, {FETCH: 1}).error_code == ErrorCode.none
    with cluster.leader(topic).connect() as client:
        for _ in range(3):
            client.append(topic, [bytes(100_000)])
    cluster.kill()
    for broker in cluster.start().running():
        with broker.connect() as client:
            assert described(client) == {(None,): {FETCH: 1}}


def test_the_command_line_reads_through_its_pauses(make_broker, cleanup, tmp_path):
    broker = make_broker({"quota.window.num": 2}).start()
    cli, raw = Cli(broker, cleanup, tmp_path), cleanup.enter_context(broker.connect())
    topic, values = raw.create_topic(), [b"%050000d" % number for number in range(4)]
    for value in values:
        raw.append(topic, [value])
    cli.ok("quota", "set", "--default-user", "--fetch", 110_000)
    assert cli.ok("consume", topic.name, "--exit").split() == values
    assert Metrics(broker).sum("throttled_requests_total") > 0
