"""Our own commands over TLS and SASL, and HTTPS."""

import ssl
import subprocess
import urllib.request
from types import SimpleNamespace

import pytest
from harness import BINARY, Broker, Record, run_cli, unique_name
from harness.access import AUTHORIZER
from harness.certificates import LOOPBACK, MODULES, Identity, add_listener, client_properties, jaas

PASSWORD = "open sesame"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    home = tmp_path_factory.mktemp("secured")
    own, authority = Identity.self_signed(home, "/CN=broker", LOOPBACK, key=["rsa:2048"]), Identity.self_signed(home)
    settings = {"ssl.keystore.location": own.store, "ssl.truststore.location": authority.certificate}
    settings |= {"admin.listener.tls": True, "ssl.client.auth": "required"}
    users = {f"{name.lower()}.sasl.jaas.config": jaas(name, user_alice=PASSWORD) for name in MODULES}
    named = {"ssl.keystore.location": authority.issue("/CN=localhost", "basicConstraints=CA:FALSE").store}
    with Broker(home, settings) as broker:
        doors = {
            "mutual": add_listener(broker, "MUTUAL", "SSL"),
            "named": add_listener(broker, "NAMED", "SSL", named | {"ssl.client.auth": "none"}),
            "users": add_listener(broker, "USERS", "SASL_SSL", users | {"sasl.enabled.mechanisms": ",".join(MODULES)}),
            "clear": add_listener(broker, "CLEAR", "SASL_PLAINTEXT", users | {"sasl.enabled.mechanisms": "PLAIN"}),
        }
        broker.start()
        assert "ssl.client.auth does not apply to USERS" in broker.log()
        yield SimpleNamespace(broker=broker, plain=broker, home=home, own=own, authority=authority, **doors)


def alice(mechanism="PLAIN", password=PASSWORD):
    return mechanism, "alice", password


def access(secured, door, protocol, trust="own", own=None, **options):
    trust, own = trust and getattr(secured, trust), own and getattr(secured, own)
    path = client_properties(secured.home, protocol, trust, own, **options)
    return ["--brokers", getattr(secured, door).address, "--command-config", path]


@pytest.mark.parametrize(
    ("door", "protocol", "options"),
    [
        ("mutual", "SSL", {"own": "authority"}),
        ("clear", "SASL_PLAINTEXT", {"login": alice()}),
        *(("users", "SASL_SSL", {"login": alice(mechanism)}) for mechanism in MODULES),
    ],
)
def test_the_commands_work_over_each_protocol(secured, door, protocol, options):
    way, topic = access(secured, door, protocol, **options), unique_name()
    lines = "".join(f"{n}{'x' * 37 * n}\n" for n in range(400))
    for command in [["topic", "create", topic], ["produce", topic], ["group", "list"]]:
        done = run_cli(*command, *way, stdin=lines)
        assert done.returncode == 0, done.stderr
    assert run_cli("consume", topic, "--exit", *way).stdout == lines


@pytest.mark.parametrize(
    ("door", "protocol", "options", "words"),
    [
        ("mutual", "PLAINTEXT", {}, "it speaks TLS"),
        ("plain", "SSL", {}, "as a port without TLS does"),
        ("mutual", "SSL", {"trust": None}, "unknown issuer"),
        ("named", "SSL", {}, "unknown issuer"),
        ("named", "SSL", {"trust": "authority"}, "not for the host name 127.0.0.1"),
        ("mutual", "SSL", {}, "wants a client certificate"),
        ("mutual", "SSL", {"own": "own"}, "does not trust the issuer of our certificate"),
        ("users", "SSL", {}, "needs a login by SASL (PLAIN, SCRAM-SHA-256, SCRAM-SHA-512)"),
        ("users", "SASL_SSL", {"login": alice("PLAIN", "guess")}, "password is wrong"),
        ("users", "SASL_SSL", {"login": alice("SCRAM-SHA-256", "guess")}, "password is wrong"),
        ("clear", "SASL_PLAINTEXT", {"login": alice("SCRAM-SHA-256")}, "offers only PLAIN"),
        ("plain", "SASL_PLAINTEXT", {"login": alice()}, "does not use SASL"),
        ("users", None, {"login": alice()}, "security.protocol is not"),
        ("users", "SASL_SSL", {"more": {"sasl.password": PASSWORD}}, "librdkafka's setting"),
        ("users", "SASL_SSL", {"login": alice("PLAIN", f'{PASSWORD}"')}, "a quote is not closed"),
    ],
)
def test_the_usual_mistakes_are_named(secured, door, protocol, options, words):
    done = run_cli("topic", "list", *access(secured, door, protocol, **options))
    assert done.returncode == 1 and words in done.stderr, done.stderr
    assert "guess" not in done.stderr and PASSWORD not in done.stderr


def test_a_common_name_stands_in_for_the_host_name_and_the_check_can_be_turned_off(secured):
    _, _, *strict = access(secured, "named", "SSL", "authority")
    assert run_cli("topic", "list", "--brokers", f"localhost:{secured.named.port}", *strict).returncode == 0
    lax = access(secured, "named", "SSL", "authority", more={"ssl.endpoint.identification.algorithm": ""})
    assert run_cli("topic", "list", *lax).returncode == 0


def test_https(secured):
    address = f"127.0.0.1:{secured.broker.admin_port}"
    trust = ssl.create_default_context(cafile=secured.own.certificate)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust))
    with direct.open(f"https://{address}/v1/ready") as answer:
        assert answer.status == 200
    with secured.broker.connect() as raw:
        topic = raw.create_topic({"cleanup.policy": "compact"})
    run_cli("produce", topic.name, "--key", "k", "--brokers", secured.broker.address, stdin="v\n")
    _, _, *config = access(secured, "users", "SASL_SSL", login=alice())
    assert run_cli("get", topic.name, "k", "--admin", address, *config).stdout == "v\n"
    assert "use https://" in run_cli("get", topic.name, "k", "--admin", address).stderr
    assert "unknown issuer" in run_cli("get", topic.name, "k", "--admin", f"https://{address}").stderr


def look_up(broker, topic, *options):
    """The value, or else the error."""
    done = run_cli("get", topic.name, "k", "--admin", f"127.0.0.1:{broker.admin_port}", *options)
    return done.stdout + done.stderr


def table(broker):
    with broker.connect() as raw:
        topic = raw.create_topic({"cleanup.policy": "compact"})
        raw.append(topic, [Record(key=b"k", value=b"v")])
    return topic


@pytest.mark.parametrize("protocol", ["SASL_PLAINTEXT", "SSL"])
def test_http_is_no_way_round_a_login_even_without_acls(make_broker, secured, protocol):
    broker = make_broker({name: value for name, value in secured.broker.settings.items() if name.startswith("ssl.")})
    users = {"sasl.enabled.mechanisms": "PLAIN", "plain.sasl.jaas.config": jaas("PLAIN", user_alice=PASSWORD)}
    add_listener(broker, "OUTER", protocol, users)
    topic = table(broker.start())
    assert "needs a user name" in look_up(broker, topic)
    if protocol != "SSL":
        login = client_properties(secured.home, protocol, login=alice())
        assert look_up(broker, topic, "--command-config", login) == "v\n"


def test_a_certificate_names_the_user_over_https(make_broker, secured):
    settings = {name: value for name, value in secured.broker.settings.items() if name.startswith("ssl.")}
    settings |= {"admin.listener.tls": True, "admin.ssl.client.auth": "requested"}
    settings |= {"ssl.principal.mapping.rules": "RULE:CN=(.*),OU=staff/$1/", "authorizer.class.name": AUTHORIZER}
    broker = make_broker(settings | {"super.users": "User:ANONYMOUS;User:carol"}).start()
    topic = table(broker)
    for subject, answer in [
        ("/OU=staff/CN=carol", "v\n"),
        ("/OU=staff/CN=dave", '"User:dave" lacks Read'),
        ("/CN=carol", "needs a user name"),
        (None, "needs a user name"),
    ]:
        config = client_properties(secured.home, trust=secured.own, own=subject and secured.authority.issue(subject))
        assert answer in look_up(broker, topic, "--command-config", config)


def test_the_benchmark_checks_its_records_over_tls_and_sasl(secured):
    bench = BINARY.with_name("corelane-bench")
    if not bench.exists():
        pytest.skip("corelane-bench is not built")
    load = "--producers 2 --partitions 2 --record-size 1K --batch-records 256 --warmup 0s --duration 300ms --quiet"
    way = access(secured, "users", "SASL_SSL", login=alice("SCRAM-SHA-256"))
    done = subprocess.run([bench, *load.split(), *way], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
