"""SASL, its settings, and SCRAM users."""

import contextlib
import os
import pty
import stat
import subprocess

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer
from harness import Broker, ErrorCode, RawClient, run_cli, unique_name, wait_until
from harness.access import (
    AUTHORIZER,
    PASSWORD,
    PLAIN,
    SCRAM,
    acl,
    authenticate,
    log_in,
    login_config,
    secure,
    set_acls,
    write_login,
)
from harness.cli import Cli
from harness.clients import consume, produce
from kafka import KafkaProducer

JAAS = "listener.name.users.plain.sasl.jaas.config"
WRONG = "the user name or the password is wrong"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with secure(Broker(tmp_path_factory.mktemp("login"), {"super.users": "User:ANONYMOUS; User:alice"})) as broker:
        Cli(broker.start(), None, None).ok("user", "set", "alice", stdin=PASSWORD.encode())
        yield broker
        assert PASSWORD not in broker.log()


def outcome(broker, mechanism, user, password):
    """The word "in" if librdkafka gets in, or else what the broker has told it."""
    errors = []
    config = {"bootstrap.servers": broker.door.address, "error_cb": errors.append, "log_level": 0}
    client = Producer(config | login_config(mechanism, user, password))

    def settled():
        with contextlib.suppress(KafkaException):
            return client.list_topics(timeout=0.2) and "in"
        client.poll(0)
        return next((error.str() for error in errors if error.code() == KafkaError._AUTHENTICATION), None)

    return wait_until(settled, "the login to end").rpartition("Authentication failed: ")[2].partition(".")[0]


def first_scram_answer(broker, user):
    """The salt and the iterations."""
    with RawClient(broker.door.port) as client:
        client.ask("sasl_handshake", 1, mechanism="SCRAM-SHA-256")
        return client.ask("sasl_authenticate", 2, auth_bytes=f"n,,n={user},r=x".encode()).auth_bytes.split(b",")[1:]


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_clients_log_in_and_an_unknown_user_fails_as_a_wrong_password_does(secured, mechanism):
    with secured.connect() as operator:
        topic = operator.create_topic()
    produce(secured.door, topic, [b"x" * 100_000], login_config(mechanism))
    login = {"sasl_mechanism": mechanism, "sasl_plain_username": "alice", "sasl_plain_password": PASSWORD}
    producer = KafkaProducer(bootstrap_servers=secured.door.address, security_protocol="SASL_PLAINTEXT", **login)
    producer.send(topic.name, b"y").get(30)
    producer.close()
    assert [len(message.value()) for message in consume(secured.door, topic, login_config(mechanism))] == [100_000, 1]
    assert outcome(secured, mechanism, "alice", "guess") == outcome(secured, mechanism, "nobody", PASSWORD) == WRONG


def test_tokens_without_a_header_follow_the_first_version_of_the_handshake(secured):
    for password in [PASSWORD, "guess"]:
        with RawClient(secured.door.port) as client:
            assert client.ask("sasl_handshake", 0, mechanism="PLAIN").mechanisms == tuple(MECHANISMS)
            token = f"\0alice\0{password}".encode()
            client.socket.sendall(len(token).to_bytes(4) + token)
            if password == PASSWORD:
                assert client.socket.recv(4) == bytes(4)
                assert client.ask("metadata", 12, topics=[]).brokers
            else:
                assert client.is_dropped()


def test_a_connection_has_one_attempt_and_must_keep_the_order(secured):
    attempts = [
        (lambda client: authenticate(client, password="guess"), ErrorCode.sasl_authentication_failed),
        (lambda client: client.ask("sasl_handshake", 1, mechanism="GSSAPI"), ErrorCode.unsupported_sasl_mechanism),
        (lambda client: client.ask("sasl_authenticate", 2), ErrorCode.illegal_sasl_state),
    ]
    for attempt, error in attempts:
        with RawClient(secured.door.port) as client:
            assert attempt(client).error_code == error
            assert client.is_dropped()
    for client in [secured.connect(), log_in(secured)]:
        with client:
            assert client.ask("sasl_handshake", 1, mechanism="PLAIN").error_code == ErrorCode.illegal_sasl_state
            assert client.ask("metadata", 12, topics=[]).brokers


def test_a_stranger_can_send_little_and_not_for_long(make_broker):
    broker = secure(make_broker({"listener.name.users.sasl.authentication.timeout.ms": 1500})).start()
    silent, large, chatty = (RawClient(broker.door.port) for _ in range(3))
    with silent, large, chatty, log_in(broker) as alice:
        large.socket.sendall((16385).to_bytes(4))
        with pytest.raises(ConnectionError):
            [chatty.versions() for _ in range(5)]
        for client, why in [(large, "sasl.server.max.receive.size"), (silent, "sasl.authentication.timeout.ms")]:
            assert client.is_dropped()
            wait_until(lambda c=client, w=why: w in "".join(broker.log_lines_about(c)), why)
        assert alice.ask("metadata", 12, topics=[]).brokers


def test_a_login_expires_unless_the_same_user_renews_it(make_broker):
    broker = secure(make_broker({"listener.name.users.plain.connections.max.reauth.ms": 1500})).start()

    def is_served(client):
        with contextlib.suppress(ConnectionError):
            return client.ask("metadata", 12, topics=[])
        return False

    with log_in(broker) as renewing, log_in(broker) as changing, log_in(broker) as lazy:
        assert authenticate(changing, "bob").error_code == ErrorCode.sasl_authentication_failed
        assert changing.is_dropped()
        wait_until(lambda: not is_served(lazy), "the login to expire")
        assert authenticate(renewing).session_lifetime.total_seconds() == 1.5
        assert is_served(renewing)


def test_credentials_are_checked_and_never_shown(secured):
    good = {"mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}
    faults = [{"iterations": 4095}, {"iterations": 16385}, {"salt": b""}, {"salted_password": b"short"}]
    upsertions = [good | fault | {"name": f"u{number}"} for number, fault in enumerate(faults)]
    upsertions += [good | {"name": "odd", "mechanism": 3}, good | {"name": "twice"}, good | {"name": "twice"}]
    with secured.connect() as operator:
        fields = {"upsertions": upsertions, "deletions": [{"name": "absent", "mechanism": 1}]}
        results = operator.ask("alter_user_scram_credentials", 0, **fields).results
        assert [result.error_code for result in results] == [
            ErrorCode.resource_not_found,
            *[ErrorCode.unacceptable_credential] * 4,
            ErrorCode.unsupported_sasl_mechanism,
            ErrorCode.duplicate_resource,
        ]
        this_broker = [{"resource_type": 4, "resource_name": "1"}]
        described = str(operator.ask("describe_configs", 4, resources=this_broker, include_synonyms=True))
    assert JAAS in described and PASSWORD not in described
    logs = list(secured.data_dir.rglob("quorum.log"))
    assert logs and all(stat.S_IMODE(log.stat().st_mode) == 0o600 for log in logs)
    assert not any(PASSWORD.encode() in log.read_bytes() for log in logs)


def test_the_user_command(secured, tmp_path, monkeypatch):
    cli, name = Cli(secured, None, tmp_path), unique_name("user")

    def mechanisms():
        return [(row["mechanism"], row["iterations"]) for row in cli.json("user", "list") if row["name"] == name]

    (tmp_path / "password").write_bytes("\ufeffsésame\r\n".encode())
    cli.ok("user", "set", name, "--password-file", tmp_path / "password")
    assert mechanisms() == [("SCRAM-SHA-256", 4096), ("SCRAM-SHA-512", 4096)]
    assert outcome(secured, "SCRAM-SHA-512", name, "sésame") == "in"
    assert "empty" in cli.fails("user", "set", name)

    terminal, its_end = pty.openpty()
    with subprocess.Popen(cli.command(["user", "set", name]), stdin=its_end, stderr=subprocess.PIPE) as typing:
        for prompt in [b"Password: ", b"Once more: "]:
            assert typing.stderr.read(len(prompt)) == prompt
            os.write(terminal, b"typed\n")
    assert (typing.returncode, b"typed" in os.read(terminal, 100)) == (0, False)
    list(map(os.close, [terminal, its_end]))
    assert outcome(secured, "SCRAM-SHA-256", name, "typed") == "in"

    monkeypatch.setenv("CORELANE_NEW_PASSWORD", "third")
    cli.ok("user", "set", name, "--mechanism", "scram-sha-256", "--iterations", 8192)
    assert mechanisms() == [("SCRAM-SHA-256", 8192)]
    assert outcome(secured, "SCRAM-SHA-256", name, "third") == "in"
    cli.ok("user", "delete", name)
    assert outcome(secured, "SCRAM-SHA-256", name, "third") == WRONG
    assert "does not exist" in cli.fails("user", "delete", name)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sasl.enabled.mechanisms": None}, "no GSSAPI"),
        ({"listener.name.users.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER"}, "OAUTHBEARER"),
        ({"listener.name.users.plain.sasl.server.callback.handler.class": "my.Ldap"}, "no Java classes"),
        ({"principal.builder.class": "my.Names"}, "no Java classes"),
        ({"authorizer.class.name": "my.Authorizer"}, AUTHORIZER),
        ({"super.users": "User:a,User:b"}, "User:NAME;User:NAME"),
        ({JAAS: None}, "no users"),
        ({JAAS: f'{PLAIN} user_a="{PASSWORD}"'}, "must end with ;"),
        ({JAAS: f'{PLAIN} user_a="${{env:PASSWORD}}";'}, "not expanded"),
        ({JAAS: f'my.Module required user_a="{PASSWORD}";'}, "login module must be"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(make_broker, settings, cause):
    status, output = secure(make_broker(settings)).start_and_fail()
    assert (status, cause in output, PASSWORD in output) == (2, True, False), output


def test_a_secret_in_the_arguments_is_refused():
    done = run_cli("preflight", "--set", f'{JAAS}={PLAIN} user_a="{PASSWORD}";')
    assert (done.returncode, "is a secret" in done.stderr, PASSWORD in done.stderr) == (2, True, False)


def test_users_and_acls_hold_on_every_broker_and_after_a_restart(make_cluster, tmp_path):
    cluster = make_cluster()
    one, two, three = map(secure, cluster.brokers.values())
    topic = cluster.start().create_topic(assignment=[[2, 3]])
    Cli(one, None, tmp_path).ok("user", "set", "carol", stdin=PASSWORD.encode())
    with one.connect() as operator:
        set_acls(operator, acl("write", "topic", topic.name, user="carol"), acl("describe", "topic", "*"))
    decoy = first_scram_answer(one, "nobody")
    for broker in [two, three.restart(crash=True)]:
        with log_in(broker) as alice:
            wait_until(lambda a=alice: a.describe_topic(topic.name).error_code == ErrorCode.none, "the ACLs")
            assert alice.fetch(topic).error_code == ErrorCode.topic_authorization_failed
        produce(broker.door, topic, [b"v"], login_config("SCRAM-SHA-512", "carol"))
        assert first_scram_answer(broker, "nobody") == decoy
    assert list(map(len, decoy)) == list(map(len, first_scram_answer(one, "carol")))


def test_the_first_user_of_a_cluster_that_has_only_scram(make_cluster, tmp_path):
    jaas = f'{SCRAM} username="broker" password="{PASSWORD}" user_broker="{PASSWORD}" user_admin="first";'
    settings = {
        "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "inter.broker.listener.name": "PLAINTEXT",
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:broker;User:admin",
    }
    for name in ["enabled.mechanisms", "mechanism.inter.broker.protocol", "mechanism.controller.protocol"]:
        settings[f"sasl.{name}"] = "SCRAM-SHA-512"
    for listener in ["plaintext", "controller"]:
        settings[f"listener.name.{listener}.scram-sha-512.sasl.jaas.config"] = jaas
    cluster = make_cluster(settings, size=2)
    for node in cluster.nodes.values():
        node.spawn()
    wait_until(lambda: all("is ready" in node.log() for node in cluster.nodes.values()), "the cluster")
    cli = Cli(cluster[2], None, tmp_path)
    first = ["--command-config", write_login(tmp_path / "first", "admin", "first")]
    second = ["--command-config", write_login(tmp_path / "second", "admin", "second")]
    wait_until(lambda: not cli.run("topic", "create", "t", "--replicas", 2, *first).returncode, "two brokers")
    cli.ok("produce", "t", *first, stdin=b"replicated\n")
    cli.ok("user", "set", "admin", *first, stdin=b"second")
    assert WRONG in cli.fails("user", "list", *first)
    assert b"admin" in cli.ok("user", "list", *second)
