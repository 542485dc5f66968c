"""`topic`, `group`, `produce` and `consume`, with librdkafka as the other side."""

import json
import os
import pty
import signal
import subprocess

import pytest
from confluent_kafka import Consumer
from harness import run_cli, unique_name, unused_port, wait_until
from harness.cli import Cli
from harness.clients import consume, produce


@pytest.fixture
def cli(broker, cleanup, tmp_path):
    return Cli(broker, cleanup, tmp_path)


def lines(numbers):
    return b"".join(b"%d\n" % number for number in numbers)


def pairs(broker, topic):
    return [(message.key(), message.value()) for message in consume(broker, topic)]


def test_a_topic_is_created_described_altered_and_deleted(cli):
    name = cli.topic("retention.ms=123456789", "segment.ms=60000", partitions=2).name
    assert {"name": name, "partitions": 2, "replication_factor": 1, "internal": False} in cli.json("topic", "list")
    assert [name, "2", "1"] in [line.split() for line in cli.ok("topic", "list").decode().splitlines()]
    cli.ok("produce", name, "--partition", 1, stdin=lines(range(3)))
    cli.ok("topic", "alter", name, "--unset=segment.ms", "--append=cleanup.policy=compact", "--partitions=3")
    wait_until(lambda: len(cli.json("topic", "describe", name)["partitions"]) == 3, "the new partition")

    described = cli.json("topic", "describe", name)
    assert [partition["end_offset"] for partition in described["partitions"]] == [0, 3, 0]
    own = {setting["name"]: setting["value"] for setting in described["settings"] if setting["source"] == "topic"}
    assert own == {"retention.ms": "123456789", "cleanup.policy": "delete,compact"}
    table = [line.split() for line in cli.ok("topic", "describe", name).decode().splitlines()]
    assert ["1", "1", "1", "1", "0", "3"] in table
    assert ["retention.ms", "123456789", "topic"] in table

    cli.ok("topic", "delete", name)
    wait_until(lambda: cli.run("topic", "describe", name).returncode == 1, "the topic to go")
    assert "does not exist" in cli.fails("topic", "delete", name)
    cli.ok("topic", "delete", name, "--if-exists")


def test_a_refusal_is_explained_and_changes_nothing(cli):
    name, other = cli.topic(partitions=2).name, unique_name("cli")
    assert "TOPIC_ALREADY_EXISTS" in cli.fails("topic", "create", name, other)
    cli.ok("topic", "describe", other)
    cli.ok("topic", "create", name, "--if-not-exists")
    assert "soon" in cli.fails("topic", "alter", name, "--set=segment.ms=soon", "--partitions=3")
    assert "INVALID_PARTITIONS" in cli.fails("topic", "alter", name, "--set=segment.ms=60000", "--partitions=1")
    described = cli.json("topic", "describe", name)
    assert len(described["partitions"]) == 2
    assert "topic" not in [setting["source"] for setting in described["settings"]]
    assert "\x1b" not in cli.fails("topic", "create", "a\x1b[2J\nb")
    assert "no partition 2" in cli.fails("produce", name, "--partition=2")
    assert "does not exist" in cli.fails("consume", unique_name("absent"))


@pytest.mark.parametrize("command", ["topic list", "group describe g", "produce t", "consume t"])
def test_an_unreachable_broker_is_one_line(command):
    address = f"127.0.0.1:{unused_port()}"
    done = run_cli(*command.split(), "--bootstrap-server", address)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == f"error: cannot reach a broker at {address}: connection refused\n"


@pytest.mark.parametrize(
    "command",
    ["topic alter t", "topic create t --set oops", "consume t --from soon", "produce t --acks 2", "group seek g"],
)
def test_bad_usage_has_status_2(cli, command):
    done = cli.run(*command.split())
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize(
    ("codec", "acks"), [("none", "0"), ("gzip", "1"), ("snappy", "all"), ("lz4", "-1"), ("zstd", "all")]
)
def test_another_client_reads_what_is_produced(cli, broker, codec, acks):
    topic = cli.topic()
    cli.ok("produce", topic.name, "-z", codec, "--acks", acks, "-H", "a=1", "-H", "b=", stdin=lines(range(2000)))
    wait_until(lambda: cli.numbers(topic.name, "--from=-1", "--exit") == [1999], "the last record")
    messages = consume(broker, topic)
    assert [int(message.value()) for message in messages] == list(range(2000))
    assert messages[0].headers() == [("a", b"1"), ("b", b"")]


def test_keys_go_where_the_java_client_puts_them(cli, broker):
    topic = cli.topic(partitions=5)
    keys = [b"k" * length + b"\xc3\xa9" for length in range(20)]
    cli.ok("produce", topic.name, "-K", r"\t", stdin=b"".join(key + b"\tours\n" for key in keys))
    for key in keys:
        produce(broker, topic, [b"theirs"], {"partitioner": "murmur2_random", "linger.ms": 0}, key=key)
    messages = consume(broker, topic)
    assert len(messages) == 2 * len(keys)
    assert len({(message.key(), message.partition()) for message in messages}) == len(keys)


def test_null_is_sent_only_when_asked_for_and_differs_from_empty(cli, broker):
    topic = cli.topic()
    cli.ok("produce", topic.name, "-K,", "--null=NULL", stdin=b"\xef\xbb\xbfa,1,2\r\nb,\r\n\r\nc,NULL\r\nNULL,x")
    cli.ok("produce", topic.name, "--key=d", "--tombstone")
    cli.ok("produce", topic.name, "--tombstone", stdin=b"e\n")
    assert pairs(broker, topic) == [(b"a", b"1,2"), (b"b", b""), (b"c", None), (None, b"x"), (b"d", None), (b"e", None)]
    assert cli.ok("consume", topic.name, "-K,", "-n4") == b"a,1,2\nb,\nc,<null>\n<null>,x\n"
    assert "missing field `value`" in cli.fails("produce", topic.name, "--json", stdin=b'{"key": "a"}\n')


def test_a_bad_line_is_named_and_those_before_it_are_sent(cli, broker):
    topic = cli.topic()
    message = cli.fails("produce", topic.name, "-K:", stdin=b"a:1\nb:2\noops\nc:3\n")
    assert "after 2 records: line 3" in message
    assert pairs(broker, topic) == [(b"a", b"1"), (b"b", b"2")]


def test_any_bytes_survive_a_copy_through_json(cli, broker):
    source, copy, blob = cli.topic(), cli.topic(), bytes(range(256))
    cli.ok("produce", source.name, "--whole", stdin=blob)
    produce(broker, source, [None, b"", "é\n".encode()], key=b"\xff", headers=[("h", b"\xfe"), ("n", None)])
    assert cli.ok("consume", source.name, "--raw", "-n1") == blob

    exported = cli.ok("consume", source.name, "--exit", "--json")
    records = [json.loads(line) for line in exported.splitlines()]
    assert [record["value"] for record in records[1:]] == [None, "", "é\n"]
    assert (records[1]["key"], records[1]["offset"]) == ({"base64": "/w=="}, 1)
    cli.ok("produce", copy.name, "--json", stdin=exported)
    assert cli.ok("consume", copy.name, "--exit", "--json") == exported.replace(
        source.name.encode(), copy.name.encode()
    )
    assert pairs(broker, copy) == pairs(broker, source)


def test_a_terminal_gets_no_control_characters(cli):
    topic = cli.topic()
    cli.ok("produce", topic.name, "-D", r"\0", stdin=b"a\x1b[2J\xff\n\0")
    terminal, child = pty.openpty()
    with open(terminal, "rb", buffering=0) as screen, open(child, "wb") as out:
        assert cli.spawn("consume", topic.name, "--exit", stdout=out).wait(60) == 0
        assert screen.readline() == b"a\\u{1b}[2J\\xff\\n\r\n"


def test_json_has_no_control_characters(cli):
    topic, text = cli.topic(), "é\x9b2J\x7f\x1b"
    cli.ok("produce", topic.name, stdin=text.encode())
    cli.ok("group", "seek", text, "--to", "start", "--topic", topic.name)
    for command, field in [(["consume", topic.name, "--exit"], "value"), (["group", "describe", text], "name")]:
        printed = cli.ok(*command, "--json").decode()
        assert (json.loads(printed)[field], printed.replace("\n", "").isprintable()) == (text, True)


@pytest.mark.parametrize("option", ["-K,", "--tombstone"])
def test_a_whole_input_that_is_empty_has_no_key_to_send(cli, option):
    topic = cli.topic()
    cli.ok("produce", topic.name, "--whole", option)
    assert cli.ok("consume", topic.name, "--exit") == b""


def test_batches_shrink_to_fit_the_topic(cli):
    topic = cli.topic("max.message.bytes=2000")
    cli.ok("produce", topic.name, stdin=lines(range(5000)))
    assert cli.numbers(topic.name, "--exit") == list(range(5000))
    assert "max.message.bytes" in cli.fails("produce", topic.name, stdin=b"x" * 3000)


def test_consume_starts_and_stops_where_it_is_told(cli):
    name = cli.topic("retention.ms=-1").name
    records = [{"value": str(n), "timestamp": 1_700_000_000_000 + 1000 * n} for n in range(10)]
    cli.ok("produce", name, "--json", stdin="\n".join(map(json.dumps, records)).encode())
    for start, first in [("start", 0), (4, 4), (-3, 7), (-99, 0), (99, 10), ("end", 10), ("@-1h", 10)]:
        assert cli.numbers(name, "--from", start, "--exit") == list(range(first, 10)), start
    assert cli.numbers(name, "--from", "@1700000001500", "--count", 2) == [2, 3]
    verbose = cli.ok("consume", name, "--from", "@2023-11-14T22:13:25Z", "-n1", "--verbose").decode()
    assert verbose == f"{name}\t0\t5\t2023-11-14T22:13:25.000Z\t\t<null>\t5\n"


def test_a_line_is_delivered_while_the_input_stays_open(cli):
    name = cli.topic().name
    _, printed = cli.follow(name)
    producer = cli.spawn("produce", name, stdin=subprocess.PIPE, bufsize=0)
    producer.stdin.write(b"1\n2")
    wait_until(lambda: printed() == [1], "the first line")
    producer.stdin.close()
    assert producer.wait(60) == 0
    wait_until(lambda: printed() == [1, 2], "the second line")


@pytest.mark.parametrize("command", ["consume", "topic describe"])
def test_a_closed_pipe_is_quiet(cli, command):
    name = cli.topic().name
    cli.ok("produce", name, stdin=b"1\n")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as out:
        process = cli.spawn(*command.split(), name, stdout=out, stderr=subprocess.PIPE)
    assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 0)


def test_produce_creates_a_topic_only_if_the_broker_allows(cli, make_broker):
    name = unique_name("auto")
    assert b"created" in cli.run("produce", name, stdin=b"7\n").stderr
    assert cli.numbers(name, "--exit") == [7]
    cli.broker = make_broker({"auto.create.topics.enable": False}).start()
    assert "does not exist" in cli.fails("produce", name, stdin=b"7\n")


def test_a_group_goes_on_from_what_it_printed_and_can_be_moved(cli):
    name, group = cli.topic().name, unique_name("group")
    cli.ok("produce", name, stdin=lines(range(10)))
    assert cli.numbers(name, "--group", group, "-n4") == [0, 1, 2, 3]
    described = cli.json("group", "describe", group)
    assert (described["state"], described["lag"]) == ("Empty", 6)
    assert [name, "0", "4", "10", "6", "-"] in map(str.split, cli.ok("group", "describe", group).decode().splitlines())
    assert {"name": group, "state": "Empty", "protocol": "classic"} in cli.json("group", "list")

    moves = cli.json("group", "seek", group, "--to=start", "--dry-run")
    assert moves == [{"topic": name, "partition": 0, "previous_offset": 4, "offset": 0}]
    assert cli.numbers(name, "--group", group, "--exit") == list(range(4, 10))
    for position, first in [("-2", 8), ("@-1h", 0), ("end", 10), ("3", 3)]:
        cli.ok("group", "seek", group, "--to", position)
        assert cli.numbers(name, "--group", group, "--exit") == list(range(first, 10))

    cli.ok("group", "delete", group)
    assert "does not exist" in cli.fails("group", "describe", group)
    assert "does not exist" in cli.fails("group", "delete", group)
    assert "--topic" in cli.fails("group", "seek", group, "--to=start")
    cli.ok("group", "seek", group, "--to=9", "--topic", name)
    assert cli.numbers(name, "--group", group, "--exit") == [9]


def test_members_share_a_topic_and_hand_over_on_a_signal(cli):
    name, group = cli.topic(partitions=2).name, unique_name("group")
    (leaver, left), (_, stayed) = cli.follow(name, "--group", group), cli.follow(name, "--group", group)
    wait_until(lambda: cli.shares(group) == [1, 1], "both members")
    assert "2 members" in cli.fails("group", "seek", group, "--to=start")
    assert "has members" in cli.fails("group", "delete", group)
    for partition in (0, 1):
        cli.ok("produce", name, "-p", partition, stdin=lines([partition]))
    wait_until(lambda: left() and stayed(), "a record for each")

    leaver.send_signal(signal.SIGINT)
    assert leaver.wait(60) == 0
    assert len(cli.json("group", "describe", group)["members"]) == 1
    for partition in (0, 1):
        cli.ok("produce", name, "-p", partition, stdin=lines([2 + partition]))
    wait_until(lambda: len(stayed()) >= 3, "the handover")
    assert sorted(left() + stayed()) == [0, 1, 2, 3]


def subscribe(cli, group, name, protocol):
    consumer = Consumer({"bootstrap.servers": cli.broker.address, "group.id": group, "group.protocol": protocol})
    cli.cleanup.callback(consumer.close)
    consumer.subscribe([name])
    return consumer


@pytest.mark.parametrize("we_lead", [True, False])
def test_a_group_is_shared_with_another_client(cli, we_lead):
    name, group = cli.topic(partitions=3).name, unique_name("group")
    if we_lead:
        cli.follow(name, "--group", group)
        wait_until(lambda: cli.shares(group) == [3], "the first member")
    other = subscribe(cli, group, name, "classic")
    wait_until(lambda: other.poll(0.05) is None and other.assignment(), "librdkafka's partitions")
    if not we_lead:
        cli.follow(name, "--group", group)
    wait_until(lambda: other.poll(0.05) is None and cli.shares(group) == [1, 2], "both members")


def test_a_group_of_the_consumer_protocol_is_described(cli):
    name, group = cli.topic(partitions=2).name, unique_name("group")
    other = subscribe(cli, group, name, "consumer")
    wait_until(lambda: other.poll(0.05) is None and cli.shares(group) == [2], "the member")
    described = cli.json("group", "describe", group)
    assert described["protocol"] == "consumer"
    assert [row["member"] for row in described["partitions"]] == [described["members"][0]["id"]] * 2


def test_producer_and_consumer_ride_out_a_crash_of_the_broker(cli, make_broker):
    cli.broker = make_broker().start()
    name = cli.topic().name
    _, printed = cli.follow(name, "--group", unique_name("group"))
    producer = cli.spawn("produce", name, stdin=subprocess.PIPE, bufsize=0)
    producer.stdin.write(lines(range(100)))
    wait_until(printed, "the first records")
    cli.broker.kill()
    producer.stdin.write(lines(range(100, 200)))
    producer.stdin.close()
    cli.broker.start()
    assert producer.wait(60) == 0
    assert cli.numbers(name, "--exit") == list(range(200))
    wait_until(lambda: set(printed()) == set(range(200)), "every record")
