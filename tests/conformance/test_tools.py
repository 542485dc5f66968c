import json

import pytest
from group_drill import Member
from harness import unique_name, wait_until
from harness.clients import consume
from jvm import JAVA, tool

TOPICS, CONFIGS, GROUPS = "TopicCommand", "ConfigCommand", "consumer.group.ConsumerGroupCommand"
CONSUMER = "consumer.ConsoleConsumer"


def rows(table):
    """Each line under a heading, as a dict. Only the last column may have spaces in it."""
    heading, *lines = [line.split() for line in table.splitlines() if line.strip() and not line.endswith(".")]
    return [dict(zip(heading, line, strict=False)) for line in lines]


def test_kafka_topics(broker):
    name = unique_name()
    tool(broker, TOPICS, "--create", "--topic", name, "--partitions", 2, "--config", "retention.ms=60000")
    tool(broker, TOPICS, "--alter", "--topic", name, "--partitions", 3)
    summary, *partitions = tool(broker, TOPICS, "--describe", "--topic", name).strip().splitlines()
    assert "PartitionCount: 3" in summary and "retention.ms=60000" in summary
    assert ["Leader: 1" in line for line in partitions] == [True] * 3
    assert name in tool(broker, TOPICS, "--list").split()
    tool(broker, TOPICS, "--delete", "--topic", name)
    assert name not in tool(broker, TOPICS, "--list").split()


@pytest.mark.parametrize(("kind", "setting"), [("topics", "retention.ms"), ("brokers", "log.retention.ms")])
def test_kafka_configs(broker, raw, kind, setting):
    which = ["--entity-name", raw.create_topic().name] if kind == "topics" else ["--entity-default"]
    entity = ["--entity-type", kind, *which]
    tool(broker, CONFIGS, *entity, "--alter", "--add-config", f"{setting}=987654321")
    assert f"{setting}=987654321" in tool(broker, CONFIGS, *entity, "--describe")
    tool(broker, CONFIGS, *entity, "--alter", "--delete-config", setting)
    assert "987654321" not in tool(broker, CONFIGS, *entity, "--describe")


def test_the_console_tools_and_the_formatters_of_the_offsets_topic(make_broker):
    broker = make_broker().start()
    tool(broker, "ConsoleProducer", "--topic", "lines", stdin="one\ntwo\nthree\n")
    reading = ["--from-beginning", "--max-messages"]
    assert tool(broker, CONSUMER, "--topic", "lines", "--group", "readers", *reading, 3).split() == [
        "one",
        "two",
        "three",
    ]

    with broker.connect() as raw:
        offsets = raw.describe_topic("__consumer_offsets")
        stored = sum(raw.list_offset(offsets, partition=it.partition_index).offset for it in offsets.partitions)

    def formatted(formatter):
        options = ["--topic", offsets.name, "--formatter", f"org.apache.kafka.tools.consumer.{formatter}"]
        text = tool(broker, CONSUMER, *options, *reading, stored)
        return [
            entry
            for entry in json.loads(f"[{text.replace('}{', '},{')}]")
            if entry["key"]["data"]["group"] == "readers"
        ]

    commit = formatted("OffsetsMessageFormatter")[-1]
    assert commit["key"]["data"] == {"group": "readers", "topic": "lines", "partition": 0}
    assert commit["value"]["data"]["offset"] == 3
    *_, stable, empty = (entry["value"]["data"] for entry in formatted("GroupMetadataMessageFormatter"))
    assert [(it["clientId"], it["clientHost"]) for it in stable["members"]] == [("console-consumer", "/127.0.0.1")]
    assert (stable["protocolType"], stable["protocol"], empty["members"]) == ("consumer", "range", [])


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_kafka_consumer_groups_shows_members(make_broker, cleanup, protocol):
    broker = make_broker({"group.min.session.timeout.ms": 1000}).start()
    raw = cleanup.enter_context(broker.connect())
    topic = raw.create_topic(partitions=2)
    command = [*JAVA, "Member", broker.address, topic.name, "readers", protocol]
    member = Member(command, broker.home / "member.out", cleanup)
    wait_until(lambda: member.owns(2), "the member to join")
    (row,) = rows(tool(broker, GROUPS, "--describe", "--group", "readers", "--members"))
    assert (row["HOST"], row["#PARTITIONS"]) == ("/127.0.0.1", "2")
    listed = rows(tool(broker, GROUPS, "--list", "--type", "--state"))
    assert listed == [{"GROUP": "readers", "TYPE": protocol.title(), "STATE": "Stable"}]


def test_kafka_consumer_groups_resets_and_deletes(broker, raw):
    group, kept, dropped = unique_name("group"), raw.create_topic(), raw.create_topic()
    for topic in (kept, dropped):
        raw.append(topic, [b"value"] * 5)
    topics = ["--topic", kept.name, "--topic", dropped.name]
    tool(broker, GROUPS, "--group", group, "--reset-offsets", *topics, "--to-offset", 2, "--execute")
    tool(broker, GROUPS, "--group", group, "--delete-offsets", "--topic", dropped.name)
    (row,) = rows(tool(broker, GROUPS, "--group", group, "--describe"))
    assert (row["TOPIC"], row["CURRENT-OFFSET"], row["LAG"]) == (kept.name, "2", "3")
    tool(broker, GROUPS, "--group", group, "--delete")
    assert group not in tool(broker, GROUPS, "--list").split()


def test_the_java_producer_kafka_transactions_and_the_formatter_of_their_topic(make_broker):
    broker = make_broker({"transaction.state.log.num.partitions": 1}).start()
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=3)
    load = ["--topic", topic.name, "--num-records", 200, "--record-size", 10, "--throughput", -1]
    tool(broker, "ProducerPerformance", *load, "--transactional-id", "java", "--transaction-duration-ms", 1)
    assert len(consume(broker, topic, {"isolation.level": "read_uncommitted"})) == 200
    (listed,) = rows(tool(broker, "TransactionsCommand", "list"))
    assert (listed["TransactionalId"], listed["TransactionState"]) == ("java", "CompleteCommit")
    (described,) = rows(tool(broker, "TransactionsCommand", "describe", "--transactional-id", "java"))
    assert int(described["ProducerEpoch"]) > 0

    formatter = ["--formatter", "org.apache.kafka.tools.consumer.TransactionLogMessageFormatter"]
    text = tool(broker, CONSUMER, "--topic", "__transaction_state", "--from-beginning", "--max-messages", 2, *formatter)
    empty, ongoing = json.loads(f"[{text.replace('}{', '},{')}]")
    assert empty["key"]["data"] == {"transactionalId": "java"}
    assert [it["topic"] for it in ongoing["value"]["data"]["transactionPartitions"]] == [topic.name]


def test_kafka_configs_sets_describes_and_deletes_quotas(make_broker):
    broker = make_broker().start()
    entity = ["--entity-type", "users", "--entity-name", "carol", "--entity-type", "clients", "--entity-default"]
    tool(broker, "ConfigCommand", *entity, "--alter", "--add-config", "producer_byte_rate=1024,consumer_byte_rate=2048")
    tool(broker, "ConfigCommand", *entity, "--alter", "--delete-config", "consumer_byte_rate")
    described = tool(broker, "ConfigCommand", "--describe", "--entity-type", "users", "--entity-type", "clients")
    assert "user-principal 'carol', the default client-id are producer_byte_rate=1024.0\n" in described
