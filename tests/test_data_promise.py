"""Every data directory in tests/fixtures opens whole, and one of a newer format is refused."""

import base64
import contextlib
import http.client
import json
import struct
import tarfile
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest
from crc32c import crc32c
from fixtures.make_data import SETTINGS, brief
from harness import ErrorCode, Topic, encode_batch, run_cli, wait_until
from harness.access import secure, write_login
from harness.clients import consume
from test_transactions import committed_values, settled, stable_offset

FIXTURES = sorted(Path(__file__).with_name("fixtures").glob("*.tar.xz"))
assert FIXTURES


def unpacked(make_broker, archive, shards=2):
    broker = secure(make_broker(SETTINGS | {"shard.count": shards}))
    with tarfile.open(archive) as files:
        files.extractall(broker.home, filter="data")
    return broker


def look_up(broker, user, topic, key):
    login = base64.b64encode(f"{user['name']}:{user['password']}".encode()).decode()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=60)) as connection:
        connection.request("GET", f"/v1/topics/{topic}/keys/{quote(key)}", headers={"Authorization": f"Basic {login}"})
        response = connection.getresponse()
        return brief(response.read()) if response.status == 200 else response.status


def check_topic(broker, raw, name, expected, user):
    topic = raw.await_topic(Topic(name, uuid.UUID(expected["id"]), expected["partitions"]))
    described = raw.describe_topic(name)
    assert (described.topic_id, len(described.partitions)) == topic[1:]
    (result,) = raw.ask("describe_configs", 4, resources=[{"resource_type": 2, "resource_name": name}]).results
    assert {it.name: it.value for it in result.configs}.items() >= expected["config"].items()
    messages = consume(broker, topic, {"isolation.level": "read_committed"})
    found = [[it.partition(), it.offset(), brief(it.key()), brief(it.value())] for it in messages]
    assert found == sorted(expected["records"])
    for _, _, key, value in found if expected["config"].get("cleanup.policy") == "compact" else []:
        assert look_up(broker, user, name, key) == (404 if value is None else value)


def check_groups(raw, expected):
    for name, group in expected.items():
        assert stable_offset(raw, name, Topic(group["topic"])) == group["offset"]
    listed = settled(lambda: raw.ask("list_groups", 5)).groups
    assert {it.group_id: it.group_type for it in listed} == {name: it["type"] for name, it in expected.items()}


def check_user(broker, user):
    login = write_login(broker.home / "login", user["name"], user["password"])
    options = ["--brokers", broker.door.address, "--command-config", login]
    assert run_cli("topic", "list", *options).stdout.split().count(user["may_read"]) == 1
    assert run_cli("topic", "describe", user["may_not_read"], *options).returncode == 1


def check_retry(raw, last):
    topic, batch = Topic(last["topic"]), encode_batch([b"again"], **last["producer"])
    answer = raw.produce(topic, batch, last["partition"])
    assert (answer.error_code, answer.base_offset) == (ErrorCode.none, last["offset"])


def commit(broker, raw, transaction):
    record, offset = transaction["record"], transaction["offset"]
    topic = Topic(record["topic"])
    assert raw.fetch(topic, record["offset"]).last_stable_offset == record["offset"]
    assert settled(lambda: raw.ask("end_txn", 5, committed=True, **transaction["identity"])).error_code == 0
    wait_until(lambda: committed_values(broker, topic)[-1] == record["value"].encode(), "the commit")
    assert stable_offset(raw, offset["group"], Topic(offset["topic"])) == offset["offset"]


@pytest.mark.parametrize("shards", [2, 3])
@pytest.mark.parametrize("archive", FIXTURES, ids=lambda path: path.name)
def test_a_fixture_opens_whole(make_broker, archive, shards):
    expected = json.loads(archive.with_name(archive.name.replace(".tar.xz", ".json")).read_text())
    broker = unpacked(make_broker, archive, shards)
    assert run_cli("log", "verify", broker.data_dir).returncode == 0
    with broker.start().connect() as raw:
        for name, topic in expected["topics"].items():
            check_topic(broker, raw, name, topic, expected["user"])
        check_groups(raw, expected["groups"])
        check_user(broker, expected["user"])
        check_retry(raw, expected["last_batch"])
        commit(broker, raw, expected["open_transaction"])
    broker.stop()
    assert "ERROR" not in broker.log()
    assert "damaged" not in broker.log()
    assert run_cli("log", "verify", broker.data_dir).returncode == 0


def test_a_newer_metadata_format_is_refused_untouched(make_broker):
    broker = unpacked(make_broker, FIXTURES[0])
    file = broker.data_dir / "__metadata/quorum.log"
    log = file.read_bytes()
    header = log[:8] + struct.pack("<I", 99) + log[12:20]
    file.write_bytes(header + struct.pack("<I", crc32c(header)) + log[24:])
    before = {path: path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file()}
    status, output = broker.start_and_fail()
    assert (status, f"{file} has format version 99" in output) == (1, True), output
    assert before == {path: path.read_bytes() for path in broker.data_dir.rglob("*") if path.is_file()}
