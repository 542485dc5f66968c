"""The HTTP server itself: readiness, errors and limits, and the commands that use it."""

import contextlib
import http.client
import json
import socket

import pytest
from harness import ErrorCode, Record, encode_batch, run_cli, unused_port, wait_until
from harness.confinement import private_mount, with_limits

TABLE = {"cleanup.policy": "compact"}


def connect(broker):
    return http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=60)


def ask(broker, path, method="GET"):
    """The status, the JSON body and the headers."""
    connection = connect(broker)
    try:
        connection.request(method, path)
        response = connection.getresponse()
        assert response.headers["Content-Type"] == "application/json"
        return response.status, json.loads(response.read()), response.headers
    finally:
        connection.close()


def send(broker, data):
    with socket.create_connection(("127.0.0.1", broker.admin_port), timeout=60) as connection:
        connection.sendall(data)
        return connection.recv(4096)


def cli(broker, *arguments):
    return run_cli(*arguments, "--admin", f"127.0.0.1:{broker.admin_port}")


def test_a_serving_broker_is_ready(broker):
    assert ask(broker, "/v1/ready")[:2] == (200, {"ready": True})
    assert send(broker, b"HEAD /v1/ready HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.0 200")


def test_a_broker_that_is_opening_its_data_says_so(make_broker):
    broker = make_broker().start()
    broker.stop()
    with broker.starting():
        for path in ["/v1/ready", "/v1/topics/any/keys/any"]:
            assert ask(broker, path)[:2] == (503, {"error": "the broker is starting"})
    wait_until(lambda: ask(broker, "/v1/ready")[0] == 200, "the broker to be ready")


def test_a_full_disk_is_not_ready(make_broker, cleanup, tmp_path):
    mount = cleanup.enter_context(private_mount(tmp_path / "small", "tmpfs", "size=48m"))
    settings = {"log.dirs": mount.path / "data", "shard.count": 1, "memory.limit.bytes": 32 << 20}
    broker = make_broker(settings, wrapper=mount.wrapper).start()
    with broker.connect() as raw:
        topic, batch = raw.create_topic(), encode_batch([bytes(900_000)])
        assert any(raw.produce(topic, batch).error_code != ErrorCode.none for _ in range(200))

    def refused():
        status, body, _ = ask(broker, "/v1/ready")
        return status == 503 and body["error"]

    assert "the disk is full" in wait_until(refused, "the broker not to be ready")


def test_a_port_in_use_stops_the_start_before_any_data_is_touched(make_broker):
    broker = make_broker()
    with socket.create_server(("127.0.0.1", broker.admin_port)):
        status, output = broker.start_and_fail()
    assert status == 1
    assert str(broker.admin_port) in output
    assert "admin.listener" in output
    assert not broker.data_dir.exists()


def test_an_empty_listener_turns_http_off(make_broker):
    assert "http://" not in make_broker({"admin.listener": ""}).start().log()


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "/", 404, "/v1/ready"),
        ("GET", "/v1/topics/{table}/keys", 404, "no such route"),
        ("GET", "/v1/topics/missing%0A%FF/keys/k", 404, "missing\n"),
        ("POST", "/v1/topics/missing/compaction", 404, "missing does not exist"),
        ("GET", "/v1/topics/{stream}/keys/k", 400, "cleanup.policy"),
        ("POST", "/v1/topics/{stream}/compaction", 400, "cleanup.policy"),
        ("GET", "/v1/topics/{table}/keys/100%", 400, "%25"),
        ("GET", "/v1/topics/{table}/keys/what?now", 400, "%3F"),
        ("GET", "/v1/topics/{table}/keys/k?partition=1", 400, "no partition 1"),
        ("GET", "/v1/topics/{table}/keys/k?partition=-1", 400, "no partition -1"),
        ("GET", "/v1/topics/{table}/keys/k?partition=99999999999", 400, "partition=N"),
        ("POST", "/v1/topics/{table}/compaction?partition=0", 400, "no parameters"),
        ("DELETE", "/v1/topics/{table}/keys/k", 405, "GET"),
    ],
)
def test_errors_are_json_and_name_the_cause(broker, raw, method, path, status, words):
    path = path.format(table=raw.create_topic(TABLE).name, stream=raw.create_topic().name)
    answered, body, headers = ask(broker, path, method)
    assert answered == status
    assert words in body["error"]
    assert ("Allow" in headers) == (status == 405)


def test_what_is_not_http_or_is_too_long_is_refused(broker):
    assert send(broker, b"\0\0\0\x0a\0\x12\0\0\0\0\0\1\xff\xff").startswith(b"HTTP/1.1 400")
    assert send(broker, b"GET /v1/ready HTTP/1.1\r\nLong: ".ljust(64 << 10, b"x")).startswith(b"HTTP/1.1 431")
    assert ask(broker, "/v1/ready")[0] == 200


def test_silent_connections_are_bounded_and_then_closed(make_broker, cleanup):
    broker = make_broker(wrapper=with_limits(nofile=256)).start()
    address = ("127.0.0.1", broker.admin_port)
    silent = [cleanup.enter_context(socket.create_connection(address, timeout=60)) for _ in range(100)]
    silent[0].sendall(b"GET /v1/rea")
    refused = http.client.HTTPResponse(silent[-1])
    refused.begin()
    assert refused.status == 503
    assert "connections" in json.loads(refused.read())["error"]
    with broker.connect() as raw:
        raw.append(raw.create_topic(), [b"Kafka clients are still served"])
    assert [connection.recv(1) for connection in silent[:2]] == [b"", b""]
    assert ask(broker, "/v1/ready")[0] == 200


def test_one_address_gets_half_of_the_connections(make_broker, cleanup):
    broker = make_broker(wrapper=with_limits(nofile=256)).start()

    def refusal_after_a_flood_from(source):
        address = ("127.0.0.1", broker.admin_port)
        flood = [cleanup.enter_context(socket.create_connection(address, 60, (source, 0))) for _ in range(30)]
        refused = http.client.HTTPResponse(flood[-1])
        refused.begin()
        assert refused.status == 503
        return json.loads(refused.read())["error"]

    assert "127.0.0.2 already has" in refusal_after_a_flood_from("127.0.0.2")
    # It stays open: a place that came free during the next flood could go to the last of it.
    probe = cleanup.enter_context(contextlib.closing(connect(broker)))
    probe.request("GET", "/v1/ready")
    assert probe.getresponse().status == 200
    assert "the broker already has" in refusal_after_a_flood_from("127.0.0.3")


def test_get_prints_the_value_whatever_proxy_is_set(broker, raw, monkeypatch):
    for name in ["http_proxy", "HTTP_PROXY", "ALL_PROXY"]:
        monkeypatch.setenv(name, f"http://127.0.0.1:{unused_port()}")
    topic = raw.create_topic(TABLE, partitions=2)
    raw.append(topic, [Record(b"two\nlines", "é/?%".encode(), 5), Record(b"\xff", b"binary", 6)], partition=1)
    assert cli(broker, "get", topic.name, "é/?%").stdout == "two\nlines\n"
    assert cli(broker, "get", topic.name, "é/?%", "--raw").stdout == "two\nlines"
    assert json.loads(cli(broker, "get", topic.name, "binary", "--json").stdout) == {
        "topic": topic.name,
        "partition": 1,
        "offset": 1,
        "timestamp": 6,
        "key": "binary",
        "value": {"base64": "/w=="},
    }
    elsewhere = cli(broker, "get", topic.name, "binary", "--partition", 0)
    assert (elsewhere.returncode, elsewhere.stdout) == (1, "")
    assert elsewhere.stderr == f"error: the key is not in {topic.name}\n"


def test_commands_explain_a_wrong_address(broker):
    for address, status, words in [
        (f"127.0.0.1:{unused_port()}", 1, "cannot reach"),
        (broker.address, 1, "admin.listener"),
        ("127.0.0.1", 2, "HOST:PORT"),
    ]:
        done = run_cli("get", "topic", "key", "--admin", address)
        assert (done.returncode, done.stdout) == (status, "")
        assert words in done.stderr


def test_compaction_is_reported_and_run_as_a_table_and_as_json(broker, raw):
    topic = raw.create_topic(TABLE, partitions=2)
    raw.append(topic, [Record(b"%d" % n, b"key") for n in range(100)])
    heading, *rows = (line.split() for line in cli(broker, "compaction", "status", topic.name).stdout.splitlines())
    assert [row[0] for row in rows] == ["0", "1"]
    assert rows[0][heading.index("LAST-COMPACTED")] == "-"

    done = cli(broker, "compaction", "run", topic.name, "--json")
    first = json.loads(done.stdout)["partitions"][0]
    assert (first["dirty_bytes"], first["uncleanable_bytes"]) == (0, 0)
    assert first["last_cleaned_ms"]
    assert f"compacted {topic.name}" in done.stderr
    assert raw.read_values(topic) == [b"99"]


def test_a_slow_compaction_shows_its_progress(make_broker):
    broker = make_broker({"log.cleaner.io.max.bytes.per.second": 500_000}).start()
    with broker.connect() as raw:
        topic = raw.create_topic(TABLE)
        for _ in range(6):
            raw.append(topic, [Record(bytes(500_000), b"key")])
    done = cli(broker, "compaction", "run", topic.name)
    assert done.returncode == 0
    assert "1 of 1 partition left; read " in done.stderr


def test_a_cleaner_that_is_turned_off_is_named(make_broker):
    broker = make_broker({"log.cleaner.enable": "false"}).start()
    with broker.connect() as raw:
        status, body, _ = ask(broker, f"/v1/topics/{raw.create_topic(TABLE).name}/compaction", "POST")
    assert status == 409
    assert "log.cleaner.enable" in body["error"]
