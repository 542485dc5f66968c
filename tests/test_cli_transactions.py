"""`transaction`, and what `topic list` and `consume` make of internal topics."""

import base64
import json

import pytest
from confluent_kafka import Consumer
from harness import ErrorCode, run_cli, unique_name, wait_until
from harness.cli import Cli
from test_transactions import SMALL, STATE_TOPIC, RawProducer, committed_values, markers

OFFSETS_TOPIC = "__consumer_offsets"


@pytest.fixture
def cli(broker, cleanup, tmp_path):
    return Cli(broker, cleanup, tmp_path)


@pytest.fixture
def own(make_broker, cleanup, tmp_path):
    """A broker whose internal topics hold only what the test puts there, and which lets transactions hang."""
    broker = make_broker(SMALL | {"transaction.partition.verification.enable": "false"}).start()
    return Cli(broker, cleanup, tmp_path), cleanup.enter_context(broker.connect())


def table(output):
    return [line.split() for line in output.decode().splitlines()]


def records(cli, topic, *options):
    return [json.loads(line) for line in cli.ok("consume", topic, "--exit", *options).splitlines()]


def test_an_open_transaction_is_listed_described_and_aborted(broker, cli, raw):
    topic, producer, idle = raw.create_topic(partitions=2), RawProducer(raw), RawProducer(raw)
    assert [producer.write(topic, b"1", partition) for partition in (0, 1)] == [ErrorCode.none] * 2
    raw.append(topic, [b"2"])

    listed = {"transactional_id": producer.name, "state": "Ongoing", "producer_id": producer.id, "coordinator": 1}
    still_open = cli.json("transaction", "list", "--open")
    assert listed in still_open
    assert idle.name not in [row["transactional_id"] for row in still_open]
    assert [idle.name, "Empty", str(idle.id), "1"] in table(cli.ok("transaction", "list"))
    described = cli.json("transaction", "describe", producer.name)
    assert described.pop("started_at_ms") > 0
    partitions = [{"topic": topic.name, "partition": index} for index in (0, 1)]
    assert described == listed | {"producer_epoch": 0, "timeout_ms": 60_000, "partitions": partitions}
    assert [topic.name, "1"] in table(cli.ok("transaction", "describe", producer.name))
    assert cli.numbers(topic.name, "--exit", "--read-committed") == []

    cli.ok("transaction", "abort", producer.name)
    assert producer.end(True) == ErrorCode.producer_fenced
    assert committed_values(broker, topic) == [b"2"]
    assert cli.numbers(topic.name, "--exit", "--read-committed") == [2]
    assert sorted(cli.numbers(topic.name, "--exit")) == [1, 1, 2]
    assert cli.json("transaction", "describe", producer.name)["started_at_ms"] is None


def test_abort_fences_nobody_without_cause_and_makes_no_id(cli, raw):
    topic, idle, unknown = raw.create_topic(), RawProducer(raw), unique_name("txn")
    assert "its state is Empty" in cli.fails("transaction", "abort", idle.name)
    assert idle.write(topic, b"x") == idle.end(True) == ErrorCode.none
    for action in ("abort", "describe"):
        assert f'"{unknown}" does not exist' in cli.fails("transaction", action, unknown)
    assert "does not exist" in cli.fails("transaction", "list", "--hanging", "--topic", unknown)
    assert "no partition 7" in cli.fails("transaction", "abort", "-t", topic.name, "-p", 7, "--start-offset", 0)


@pytest.mark.parametrize(
    "arguments",
    ["abort", "abort a --topic t -p 0 --start-offset 0", "abort --topic t", "abort a -p 0", "list --topic t"],
)
def test_half_a_place_is_bad_usage(cli, arguments):
    assert cli.run("transaction", *arguments.split()).returncode == 2


def test_only_a_hanging_transaction_is_aborted_by_its_place(own):
    cli, raw = own
    assert cli.json("transaction", "list", "--hanging") == []
    topic, other = raw.create_topic(), raw.create_topic()
    hanging, healthy = RawProducer(raw, modern=False), RawProducer(raw)
    # Its coordinator knows of a transaction, but not that this partition is in it.
    assert hanging.add(other, 0) == [ErrorCode.none]
    assert hanging.write(topic, b"1") == healthy.write(topic, b"2") == ErrorCode.none

    (found,) = cli.json("transaction", "list", "--hanging")
    assert (found["topic"], found["start_offset"], found["producer_id"]) == (topic.name, 0, hanging.id)
    assert table(cli.ok("transaction", "list", "--hanging", "-t", topic.name))[1][:3] == [topic.name, "0", "0"]
    abort = ["transaction", "abort", "--topic", topic.name, "--partition", 0, "--start-offset"]
    assert healthy.name in cli.fails(*abort, 1)
    assert "no open transaction starts at offset 2" in cli.fails(*abort, 2)
    assert markers(raw, topic) == []

    cli.ok(*abort, 0)
    assert healthy.end(True) == ErrorCode.none
    healthy.await_state("CompleteCommit")
    assert cli.numbers(topic.name, "--exit", "--read-committed") == [2]
    assert cli.json("transaction", "list", "--hanging") == []


def test_offsets_and_transactions_are_decoded(own):
    cli, raw = own
    topic, producer = raw.create_topic(), RawProducer(raw)
    for offset, commit in [(5, True), (9, False)]:
        assert producer.send_offset("billing", topic, offset) == producer.end(commit) == ErrorCode.none
    producer.await_state("CompleteAbort")
    cli.ok("group", "delete", "billing")

    key = {"type": "offset", "group": "billing", "topic": topic.name, "partition": 0}

    def offsets(*options):
        return [
            it["value"] and it["value"]["offset"] for it in records(cli, OFFSETS_TOPIC, *options) if it["key"] == key
        ]

    assert offsets() == offsets("--json") == [5, 9, None]
    assert offsets("--read-committed") == [5, None]
    first = cli.ok("consume", OFFSETS_TOPIC, "-n", 1, "-K", r"\t").split(b"\t")
    assert (json.loads(first[0]), json.loads(first[1])["offset"]) == (key, 5)
    assert records(cli, OFFSETS_TOPIC, "--json", "--no-decode")[0]["key"].startswith("\0\1\0\7billing")

    changes = records(cli, STATE_TOPIC)
    assert all(it["key"] == {"type": "transaction", "transactional_id": producer.name} for it in changes)
    states = "Empty Ongoing PrepareCommit CompleteCommit Ongoing PrepareAbort CompleteAbort"
    assert [it["value"]["state"] for it in changes] == states.split()
    assert changes[1]["value"]["partitions"] == {OFFSETS_TOPIC: [0]}


def test_groups_of_both_protocols_are_decoded(own, cleanup):
    cli, raw = own
    topic = raw.create_topic(partitions=2)
    for protocol in ("classic", "consumer"):
        settings = {"group.id": protocol, "group.protocol": protocol, "client.id": "reader"}
        member = Consumer({"bootstrap.servers": cli.broker.address} | settings)
        cleanup.callback(member.close)
        member.subscribe([topic.name])
        wait_until(lambda it=member: it.poll(0.05) or it.assignment(), "an assignment")

    latest = {it["key"]["type"]: it["value"] for it in records(cli, OFFSETS_TOPIC)}
    (classic,) = latest["classic_group"]["members"]
    assert (classic["client_id"], classic["id"]) == ("reader", latest["classic_group"]["leader"])
    assert topic.name.encode() in base64.b64decode(classic["assignment"]["base64"])
    assert latest["member_subscription"]["topics"] == [topic.name]
    share = {cli.json("topic", "describe", topic.name)["id"]: [0, 1]}
    assert latest["member_target"]["partitions"] == latest["member_assignment"]["assigned"] == share
    assert latest["group_epoch"] == latest["target_epoch"] == {"epoch": latest["member_assignment"]["epoch"]}


def test_internal_topics_are_listed_with_kind_size_and_compaction(own):
    cli, raw = own
    admin = ["--admin", f"127.0.0.1:{cli.broker.admin_port}"]
    assert RawProducer(raw).send_offset("billing", raw.create_topic(), 1) == ErrorCode.none
    raw.create_topic(name="app-by-user-repartition")
    raw.create_topic({"cleanup.policy": "compact"}, name="app-counts-changelog")
    cli.ok("produce", "app-counts-changelog", "--key", "k", stdin=b"x" * 3000)
    assert run_cli("compaction", "run", "app-counts-changelog", *admin).returncode == 0

    rows = cli.json("topic", "list", "--internal", *admin)
    assert [(row["name"], row["kind"], row["cleanup_policy"]) for row in rows] == [
        (OFFSETS_TOPIC, "offsets", "compact"),
        (STATE_TOPIC, "transactions", "compact"),
        ("app-by-user-repartition", "repartition", "delete"),
        ("app-counts-changelog", "changelog", "compact"),
    ]
    offsets, _, repartition, changelog = rows
    assert (repartition["size_bytes"], repartition["compaction"]) == (0, None)
    assert 3000 < changelog["size_bytes"] < 4000
    assert changelog["compaction"]["last_compacted_ms"] > 0
    assert offsets["compaction"] == {"dirty_bytes": 0, "last_compacted_ms": None}
    without_admin = ["app-counts-changelog", "changelog", "1", "1", "3.0KiB", "compact", "-", "-"]
    assert table(cli.ok("topic", "list", "--internal"))[-1] == without_admin
    assert OFFSETS_TOPIC not in [row["name"] for row in cli.json("topic", "list")]
