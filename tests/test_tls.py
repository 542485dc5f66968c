"""TLS on the listeners, and security between nodes."""

import contextlib
import random
import shutil
import socket
import ssl
import subprocess
import time
from types import SimpleNamespace

import pytest
from harness import Broker, ErrorCode, RawClient, run_cli, wait_until
from harness.certificates import LOOPBACK, Identity, add_listener, client_properties, jaas, openssl
from harness.clients import consume, produce
from harness.metrics import Metrics

API_VERSIONS, TLS_ALERT = bytes.fromhex("0000000a 0012 0000 00000007 ffff"), b"\x15\x03"
AUTHORIZER = {"authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer"}


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Identity.self_signed(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def secured(tmp_path_factory, authority):
    home = tmp_path_factory.mktemp("secured")
    own = authority.issue("/CN=middle", "basicConstraints=CA:TRUE").issue("/CN=broker")
    pinned = Identity.self_signed(home, "/CN=elsewhere").issue("/CN=pinned", "basicConstraints=CA:FALSE")
    (home / "trust.pem").write_text(authority.certificate.read_text() + pinned.certificate.read_text())
    with Broker(home, {"ssl.keystore.location": own.store, "ssl.truststore.location": home / "trust.pem"}) as broker:
        narrow = {"ssl.enabled.protocols": "TLSv1.1,TLSv1.2", "ssl.handshake.timeout.ms": 1000}
        narrow["ssl.cipher.suites"] = "TLS_RSA_WITH_RC4_128_MD5,TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"
        inline = {
            "ssl.keystore.location": "",
            "ssl.keystore.key": own.key.read_text().replace("\n", " \\\n  ").rstrip(" \\\n"),
            "ssl.keystore.certificate.chain": own.chain.replace("\n", "\\n"),
        }
        rules = {"ssl.principal.mapping.rules": "RULE:CN=(.*),OU=staff/$1/L"}
        doors = {
            "open": add_listener(broker, "OPEN", "SSL"),
            "narrow": add_listener(broker, "NARROW", "SSL", narrow | inline),
            "mutual": add_listener(broker, "MUTUAL", "SSL", {"ssl.client.auth": "required"}),
            "mapped": add_listener(broker, "MAPPED", "SSL", {"ssl.client.auth": "requested"} | rules),
        }
        broker.settings |= AUTHORIZER | {"super.users": "User:ANONYMOUS;User:carol"}
        yield SimpleNamespace(broker=broker.start(), own=own, pinned=pinned, **doors)


def context(trust, own=None, version=ssl.TLSVersion.MAXIMUM_SUPPORTED):
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.load_verify_locations(trust.certificate)
    made.maximum_version = version
    if own:
        made.load_cert_chain(own.store)
    return made


def connect(door, *arguments, **options):
    return RawClient(door.port, tls=context(*arguments, **options))


def is_let_in(door, *arguments, **options):
    with contextlib.suppress(OSError), connect(door, *arguments, **options) as client:
        return client.ask("api_versions", 0).error_code == ErrorCode.none
    return False


def librdkafka(trust):
    return {"security.protocol": "SSL", "ssl.ca.location": str(trust.certificate)}


def logged(broker, text):
    wait_until(lambda: text in broker.log(), f"{text!r} in the log")


@pytest.mark.parametrize("door", ["open", "narrow"])
def test_records_of_every_size_come_back(secured, authority, door):
    door, source = getattr(secured, door), random.Random(1)
    values = [source.randbytes(size) for size in [0, 1, 16383, 16384, 16385, 900_000, *range(0, 200_000, 9973)]]
    with secured.broker.connect() as raw:
        topic = raw.create_topic()
    produce(door, topic, values, librdkafka(authority))
    assert [message.value() for message in consume(door, topic, librdkafka(authority))] == values


def test_sealed_segments_are_encrypted_too_and_pipelined_requests_all_answered(make_broker, authority):
    broker = make_broker({"ssl.keystore.location": authority.issue("/CN=broker").store})
    door, values = add_listener(broker, "OPEN", "SSL"), [bytes([n]) * 500_000 for n in range(20)]
    broker.start()
    with connect(door, authority) as client:
        topic = client.create_topic({"segment.bytes": str(1 << 20)})
        for value in values:
            client.append(topic, [value])
    # Now nothing is in memory.
    broker.restart()
    assert len(broker.segments(topic)) > 5
    with connect(door, authority) as client:
        client.await_topic(topic)
        # Without TLS, the second reading would be spliced.
        for _ in range(2):
            assert client.read_values(topic, partition_max_bytes=8 << 20) == values
        client.socket.sendall(API_VERSIONS * 3000)
        answers = client.socket.makefile("rb")
        assert {answers.read(int.from_bytes(answers.read(4)))[:6] for _ in range(3000)} == {b"\0\0\0\7\0\0"}


def test_versions_and_suites_are_the_listeners_own(secured, authority):
    with connect(secured.open, authority) as wide, connect(secured.narrow, authority) as narrow:
        assert wide.socket.version() == "TLSv1.3"
        assert narrow.socket.cipher()[:2] == ("ECDHE-ECDSA-CHACHA20-POLY1305", "TLSv1.2")
    with secured.broker.connect() as raw:
        described = str(raw.ask("describe_configs", 4, resources=[{"resource_type": 4, "resource_name": "1"}]))
    assert "listener.name.narrow.ssl.keystore.key" in described
    assert secured.own.key.read_text().splitlines()[1] not in described + secured.broker.log()


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_only_trusted_certificates_get_in(secured, authority, tmp_path, version):
    def gets_in(own, door=secured.mutual):
        return is_let_in(door, authority, own, version=version)

    namesake = Identity.self_signed(tmp_path)
    assert gets_in(authority.issue("/CN=good")) and gets_in(secured.pinned) and gets_in(None, secured.mapped)
    assert not gets_in(None)
    assert not gets_in(namesake) and not gets_in(namesake.issue("/CN=forged"))
    assert not gets_in(namesake.issue("/CN=forged/OU=staff"), secured.mapped)
    assert not gets_in(authority.issue("/CN=old", days=-1))
    assert not gets_in(authority.issue("/CN=server", "extendedKeyUsage=serverAuth"))
    # To be trusted is not to be an authority.
    assert not gets_in(secured.pinned.issue("/CN=carol"))
    for words in ["showed no certificate", "unknown issuer", "has expired"]:
        logged(secured.broker, words)


@pytest.mark.parametrize(
    ("version", "alert"),
    [(ssl.TLSVersion.TLSv1_2, "ALERT_HANDSHAKE_FAILURE"), (ssl.TLSVersion.TLSv1_3, "ALERT_CERTIFICATE_REQUIRED")],
)
def test_a_missing_certificate_gets_the_alert_of_its_tls_version(secured, authority, version, alert):
    with pytest.raises(ssl.SSLError, match=alert), connect(secured.mutual, authority, version=version) as client:
        client.socket.recv(1)


def test_the_subject_is_the_user(secured, authority):
    def may_create(door, subject):
        with connect(door, authority, authority.issue(subject)) as client:
            topic = {"name": "checked", "num_partitions": 1, "replication_factor": 1}
            return not client.ask("create_topics", 7, topics=[topic], validate_only=True).topics[0].error_code

    assert may_create(secured.mapped, "/OU=staff/CN=Carol")
    assert not may_create(secured.mapped, "/OU=staff/CN=Dave")
    assert not is_let_in(secured.mapped, authority, authority.issue("/OU=guests/CN=carol"))
    assert not may_create(secured.mutual, "/C=DE/DC=org/O=A, B=C/OU=x+UID=7/CN=Zoë /emailAddress=z@x")
    # As Java's X500Principal writes it.
    name = r"1.2.840.113549.1.9.1=#16037a4078,CN=Zoë\ ,OU=x+UID=7,O=A\, B\=C,DC=org,C=DE"
    logged(secured.broker, '"User:' + name.replace("\\", "\\\\") + '"')


def test_clients_that_speak_no_tls_or_never_finish_are_dropped(secured, authority, cleanup):
    with socket.create_connection(("127.0.0.1", secured.open.port), 60) as plain:
        plain.sendall(API_VERSIONS)
        assert plain.makefile("rb").read()[:2] == TLS_ALERT
    logged(secured.broker, "it does not speak TLS")
    slow = [cleanup.enter_context(socket.create_connection(("127.0.0.1", secured.narrow.port), 60)) for _ in range(50)]
    for connection in slow[::2]:
        connection.sendall(b"\x16\x03\x01\x02\x00\x01")
    assert is_let_in(secured.open, authority)
    assert {connection.recv(1) for connection in slow} == {b""}
    logged(secured.broker, "did not finish the TLS handshake in 1000 ms")


def test_a_changed_store_is_used_and_a_bad_one_is_not(make_broker, authority, tmp_path):
    first, second = authority.issue("/CN=first"), authority.issue("/CN=second", days=9)
    other = Identity.self_signed(tmp_path)
    store, trust = shutil.copy(first.store, tmp_path / "store.pem"), shutil.copy(authority.certificate, tmp_path / "ca")
    broker = make_broker({"ssl.keystore.location": store, "ssl.truststore.location": trust})
    door = add_listener(broker, "MUTUAL", "SSL", {"ssl.client.auth": "required"})
    broker.start()

    def shown(own):
        with connect(door, authority, own) as client:
            return client.socket.getpeercert(binary_form=True)

    def days_left():
        expiry = Metrics(broker).sum("certificate_expiry_timestamp_seconds", purpose="listener MUTUAL")
        return round((expiry - time.time()) / 86400)

    with connect(door, authority, first) as old:
        store.write_text(first.key.read_text() + second.chain)
        logged(broker, "holds no certificate that belongs to the private key")
        assert "keeping the old certificates" in broker.log() and shown(first) == first.der() and days_left() == 2
        shutil.copy(second.store, store)
        shutil.copy(other.certificate, trust)
        wait_until(lambda: is_let_in(door, authority, other), "the new trust store")
        assert shown(other) == second.der() and not is_let_in(door, authority, first) and days_left() == 9
        assert old.ask("api_versions", 0).error_code == ErrorCode.none


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"ssl.keystore.location": None}, "there is no key"),
        ({"ssl.keystore.location": "absent.pem"}, "cannot read"),
        ({"ssl.keystore.key": "secret"}, "both set"),
        ({"ssl.keystore.type": "PKCS11"}, "ssl.keystore.type"),
        ({"ssl.client.auth": "required"}, "needs ssl.truststore.location"),
        ({"listener.name.OPEN.ssl.client.auth": "yes"}, "expected none, requested or required"),
        ({"listener.name.open.ssl.client.auht": "required"}, "is unknown"),
        ({"ssl.enabled.protocols": "TLSv1.1"}, "expected TLSv1.2"),
        ({"ssl.cipher.suites": "TLS_RSA_WITH_AES_128_CBC_SHA"}, "TLS_AES_128_GCM_SHA256"),
        ({"ssl.engine.factory.class": "my.Factory"}, "Java code"),
        ({"ssl.principal.mapping.rules": "RULE:(/x/"}, "unclosed group"),
        ({"admin.ssl.client.auth": "required"}, "needs admin.listener.tls=true"),
        ({"security.inter.broker.protocol": "SASL_SSL"}, "which uses PLAINTEXT"),
    ],
)
def test_what_cannot_be_honoured_stops_the_start(make_broker, secured, settings, words):
    broker = make_broker({"ssl.keystore.location": secured.own.store} | settings)
    add_listener(broker, "OPEN", "SSL")
    status, output = broker.start_and_fail()
    assert status != 0 and words in output, output


@pytest.mark.parametrize("form", ["pkcs12", "encrypted"])
def test_the_command_that_converts_a_store_works(make_broker, authority, tmp_path, form):
    own, store = authority.issue("/CN=broker"), tmp_path / "it's a store"
    if form == "pkcs12":
        openssl("pkcs12", "-export", "-in", own.store, "-out", store, "-passout", "pass:secret")
    else:
        store.write_bytes(openssl("pkey", "-in", own.key, "-aes128", "-passout", "pass:secret") + own.chain.encode())
    broker = make_broker({"ssl.keystore.location": store})
    door = add_listener(broker, "OPEN", "SSL")
    command = broker.start_and_fail()[1].partition("made by: ")[2]
    # Without a terminal, openssl takes the password from its input.
    subprocess.run(command, shell=True, input=b"secret\n", start_new_session=True, capture_output=True, check=True)
    broker.settings["ssl.keystore.location"] = f"{store}.pem"
    broker.start()
    assert is_let_in(door, authority)


def secure(cluster, authority, between_brokers, to_controllers, mechanism):
    """Every node is the user `node`, by password or by certificate. The harness goes on using PLAINTEXT."""
    login = jaas(mechanism, username="node", password="open sesame", user_node="open sesame")
    for node in cluster.nodes.values():
        node.settings |= AUTHORIZER | {
            "super.users": "User:node;User:ANONYMOUS",
            "listener.security.protocol.map": f"PLAINTEXT:PLAINTEXT,CONTROLLER:{to_controllers}",
            "ssl.keystore.location": authority.issue(f"/CN=node/OU={node.node_id}", LOOPBACK).store,
            "ssl.truststore.location": authority.certificate,
            "ssl.client.auth": "required",
            "ssl.principal.mapping.rules": r"RULE:OU=\\d+,CN=(.*)/$1/,DEFAULT",
            "sasl.enabled.mechanisms": mechanism,
            "sasl.mechanism.controller.protocol": mechanism,
            f"listener.name.controller.{mechanism.lower()}.sasl.jaas.config": login,
        }
        if node.node_id in cluster.brokers:
            add_listener(node, "INNER", between_brokers, {f"{mechanism.lower()}.sasl.jaas.config": login})
            node.settings["inter.broker.listener.name"] = "INNER"
    return cluster


def test_a_secured_cluster_survives_a_failover(make_cluster, authority):
    cluster = secure(make_cluster(), authority, "SASL_SSL", "SSL", "SCRAM-SHA-512").start()
    topic = cluster.create_topic({"min.insync.replicas": "2"})
    values = [bytes([n]) * 200_000 for n in range(30)]
    produce(cluster, topic, values[:15])
    cluster.await_isr(topic)
    with cluster.connect() as raw:
        controller = cluster[raw.describe_quorum().leader_id]
    # Both kinds of leader are lost, in turn.
    for failed, more in [(controller, values[15:20]), (None, values[20:])]:
        failed = failed or cluster.leader(topic)
        failed.kill()
        cluster.await_isr(topic, set(cluster.brokers) - {failed.node_id})
        produce(cluster, topic, more)
        cluster.start().await_isr(topic)
    assert [message.value() for message in consume(cluster, topic)] == values
    assert not any("open sesame" in node.log() for node in cluster.nodes.values())


@pytest.mark.parametrize(
    ("between_brokers", "to_controllers", "mechanism"),
    [("SSL", "SASL_SSL", "PLAIN"), ("SASL_PLAINTEXT", "SASL_PLAINTEXT", "SCRAM-SHA-256")],
)
def test_the_other_protocols_between_nodes(make_cluster, authority, between_brokers, to_controllers, mechanism):
    cluster = secure(make_cluster(size=2, controllers=1), authority, between_brokers, to_controllers, mechanism)
    # HTTP knows the users of the listeners for clients.
    users = {f"{mechanism.lower()}.sasl.jaas.config": jaas(mechanism, user_node="open sesame")}
    add_listener(cluster[2], "USERS", "SASL_PLAINTEXT", users)
    cluster.start()
    topic = cluster.create_topic({"min.insync.replicas": "2", "cleanup.policy": "compact"}, assignment=[[1, 2]])
    produce(cluster, topic, [b"value"], key=b"key")
    # Broker 2 has to ask broker 1.
    login = client_properties(cluster.home, "SASL_PLAINTEXT", login=(mechanism, "node", "open sesame"))
    admin = ["--admin", f"127.0.0.1:{cluster[2].admin_port}", "--command-config", login]
    found = run_cli("get", topic.name, "key", *admin)
    assert found.stdout == "value\n", found.stderr

    intruder, controller = cluster[2], cluster[101]
    intruder.kill()
    setting = f"listener.name.controller.{mechanism.lower()}.sasl.jaas.config"
    intruder.settings[setting] = jaas(mechanism, username="node", password="guess")
    intruder.spawn()
    logged(intruder, "the user name or the password is wrong")
    logged(controller, "its login failed")


def test_a_node_without_cluster_action_stays_out_until_it_is_granted(make_cluster, authority):
    cluster = secure(make_cluster(size=1), authority, "SSL", "SSL", "PLAIN").start()
    guest = cluster.add_broker({"ssl.keystore.location": authority.issue("/CN=guest").store})
    guest.settings |= {"ssl.truststore.location": authority.certificate, "controller.listener.names": "CONTROLLER"}
    guest.settings["listener.security.protocol.map"] = "PLAINTEXT:PLAINTEXT,CONTROLLER:SSL"
    guest.spawn()
    logged(cluster[1], '"User:CN=guest" from 127.0.0.1, for a link to the controller')
    logged(guest, "it denies this node ClusterAction")
    assert cluster[1].listed_brokers() == {1}
    grant = {"resource_type": 4, "resource_name": "kafka-cluster", "resource_pattern_type": 3, "host": "*"}
    grant |= {"principal": "User:CN=guest", "operation": 9, "permission_type": 3}
    with cluster.connect() as raw:
        assert raw.ask("create_acls", 3, creations=[grant]).results[0].error_code == ErrorCode.none
    wait_until(lambda: cluster[1].listed_brokers() == {1, 2}, "the guest to join")
