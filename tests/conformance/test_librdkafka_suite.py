"""librdkafka's own integration tests, on three brokers that are set up as its authors set up Kafka."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.access import AUTHORIZER, PASSWORD, login_config
from harness.certificates import Identity, add_listener, jaas, openssl
from librdkafka_suite import Case, Suite
from outside_suites import SLOW, Result, exceptions, is_chosen, judge, with_second_tries

pytestmark = SLOW
SETTINGS = {
    "num.partitions": 4,
    "default.replication.factor": 3,
    "group.initial.rebalance.delay.ms": None,
    "replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector",
    "authorizer.class.name": AUTHORIZER,
    "allow.everyone.if.no.acl.found": "true",
    "connections.max.reauth.ms": 10_000,
    # Controllers must be super users, and the tests' anonymous clients must not be.
    "super.users": "User:node",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
    "sasl.mechanism.controller.protocol": "PLAIN",
    "listener.name.controller.sasl.enabled.mechanisms": "PLAIN",
    "listener.name.controller.plain.sasl.jaas.config": jaas(
        "PLAIN", username="node", password=PASSWORD, user_node=PASSWORD
    ),
}
PATIENCE = {"test.timeout.multiplier": 3}
RACKS = ["RACK1", "RACK2", "RACK3"]
AT_ONCE = 8
# A test ends at its first failure. These are run a subtest at a time, so that one exception hides nothing else.
SPLIT = {"0045", "0081", "0113", "0135", "0142"}
# Its subtests change the settings and ACLs of a whole cluster, so they take turns on one of their own.
APART = "0081"
# They start first, so that the run does not end by waiting for them.
LONGEST = ("0098", "0113/u_", "0030", "0041", "0045", "0052")
ABOUT_TLS = "0097"
# If a broker takes the client's core and answers within its first SSL_connect, librdkafka reports a certificate that it
# refuses as a transport error, and that test fails.
WITHOUT_PREEMPTING = ["chrt", "--batch", "0"]
NEED_LOGIN = ["0135", "0142"]
DESCRIBED_WITH_RIGHTS = ["Topics", "Cluster", "ConsumerGroups_with_authorized_ops"]
# 0019 expects this port to refuse connections.
CLOSED_PORT = 65531


@pytest.fixture(scope="module")
def suite():
    with socket.socket() as never_listening:
        never_listening.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        never_listening.bind(("127.0.0.1", CLOSED_PORT))
        yield Suite()


@pytest.fixture
def run_all(suite, tmp_path, capsys):
    """`set_up` starts a cluster, and returns it, its clients' settings and the tests' variables."""

    def run(title, cases, set_up):
        expected = exceptions("librdkafka", title)
        cases = {case.name: case for case in cases if is_chosen(case.name)}

        def run_on_one_cluster(names, at_once=1):
            if not names:
                return []
            cluster, settings, variables = set_up()
            run_case = suite.prepare(tmp_path / f"for-{cluster.home.name}", PATIENCE | settings, variables)
            with cluster, ThreadPoolExecutor(at_once) as pool:
                order = sorted(names, key=lambda name: not name.startswith(LONGEST))
                return list(pool.map(run_case, map(cases.get, order)))

        results = [Result(name, "left out") for name in cases if expected.get(name) == "left out"]
        names = [name for name in cases if expected.get(name) != "left out"]
        with ThreadPoolExecutor() as beside:
            apart = beside.submit(run_on_one_cluster, [name for name in names if name.startswith(APART)])
            results += run_on_one_cluster([name for name in names if not name.startswith(APART)], AT_ONCE)
            results += apart.result()
        # On a new cluster, because a test that fails leaves topics behind which its patterns would match.
        results = with_second_tries(results, expected, lambda name: run_on_one_cluster([name]))
        judge(f"librdkafka, {title}", results, expected, capsys)

    return run


def cases_of(suite, numbers, scenario="default"):
    return [case for it in numbers for case in (suite.subtests(it, scenario) if it in SPLIT else [Case(it)])]


@pytest.mark.parametrize("scenario", ["default", "noautocreate"])
@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_in_plain_text(suite, run_all, make_cluster, protocol, scenario):
    def set_up():
        creation = {"auto.create.topics.enable": str(scenario == "default").lower()}
        cluster = make_cluster(SETTINGS | creation, racks=RACKS).start()
        variables = {"BROKERS": cluster.address, "TEST_SCENARIO": scenario, "TEST_CONSUMER_GROUP_PROTOCOL": protocol}
        return cluster, {"bootstrap.servers": cluster.address}, variables

    numbers = [number for number in suite.numbers(scenario) if number not in [ABOUT_TLS, *NEED_LOGIN]]
    numbers = [number for number in numbers if protocol == "classic" or suite.joins_a_group(number)]
    run_all(f"{protocol}-{scenario}", cases_of(suite, numbers, scenario), set_up)


@pytest.mark.parametrize("protocol", ["SSL", "SASL_SSL"])
def test_with_tls(suite, run_all, make_cluster, tmp_path, protocol):
    """Clients are known by their certificate, or by a login."""
    authority = Identity.self_signed(tmp_path)
    server, client = authority.issue("/CN=broker"), authority.issue("/CN=client")
    listener = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": server.store,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": authority.certificate,
    }
    login = {
        "ssl.ca.location": authority.certificate,
        "ssl.certificate.location": client.certificate,
        "ssl.key.location": client.key,
        "ssl.key.password": PASSWORD,
    }
    cases, variables = [Case(ABOUT_TLS)], in_every_format(tmp_path, authority, client)
    if protocol == "SSL":
        # The test knows only the alerts with which TLS 1.2 refuses a client.
        listener |= {"ssl.client.auth": "required", "ssl.enabled.protocols": "TLSv1.2"}
    else:
        listener |= {"sasl.enabled.mechanisms": "PLAIN", "plain.sasl.jaas.config": jaas("PLAIN", user_alice=PASSWORD)}
        login |= login_config()
        cases += cases_of(suite, NEED_LOGIN) + [Case("0081", f"do_test_Describe{it}") for it in DESCRIBED_WITH_RIGHTS]

    def set_up():
        # The brokers are anonymous to each other, and must outlast an ACL on the cluster.
        cluster = make_cluster(SETTINGS | {"super.users": "User:node;User:ANONYMOUS"}, racks=RACKS)
        doors = [add_listener(broker, "USERS", protocol, listener) for broker in cluster.brokers.values()]
        for broker in cluster.brokers.values():
            broker.wrapper = WITHOUT_PREEMPTING
        cluster.start()
        servers = {"bootstrap.servers": ",".join(door.address for door in doors), "security.protocol": protocol}
        return cluster, login | servers, variables

    run_all(protocol, cases, set_up)


def in_every_format(directory, authority, client):
    """The variables that 0097 reads."""
    bundle = ["-in", client.certificate, "-inkey", client.key, "-certfile", authority.certificate]
    contents = {
        "SSL_pkcs": openssl("pkcs12", "-export", *bundle, "-passout", f"pass:{PASSWORD}"),
        "SSL_pub_der": client.der(),
        "SSL_priv_der": openssl("pkey", "-in", client.key, "-outform", "DER"),
        "SSL_ca_der": authority.der(),
    }
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    files = {"SSL_pub_pem": client.certificate, "SSL_priv_pem": client.key, "SSL_all_cas_pem": authority.certificate}
    return {name: directory / name for name in contents} | files | {"SSL_password": PASSWORD}
