"""Takes each client on the same tour of three brokers, and checks its report against what the brokers hold.

A tour is a program that takes `ADDRESSES TOPIC GROUP CODEC...`, and does this:

1. It creates the topic with 2 partitions, 3 replicas and a `retention.ms`, grows it to 3 partitions, and changes that
   setting to 7200000. Once it can see both changes, it prints `described PARTITIONS RETENTION`.
2. For each codec, it writes 30 records with acks=all. Record N goes to partition N % 3, with the key `CODEC-N`, that key
   20 times as its value, and the header `codec=CODEC`. Then a new member of the group reads 30 records, prints
   `read PARTITION OFFSET KEY VALUE HEADER` for each and `members COUNT` for the group, commits, and leaves.
3. It prints `committed PARTITION OFFSET` for each partition, and `group NAME` for each group.
4. It deletes the first 5 records of partition 0, the topic `TOPIC-spare` and, if the client can, the group `GROUP-spare`.
"""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import EARLIEST, Cluster, ErrorCode, Topic, unique_name, wait_until
from harness.cli import Cli
from harness.clients import consume, kcat
from jvm import BUILD, OLDEST_JAVA

HERE = Path(__file__).parent
PARTITIONS, RECORDS, DELETED = 3, 30, 5
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
# kafkajs and aiokafka need further packages for the other codecs.
TOURS = {
    "java-2.1": ([*OLDEST_JAVA, "Tour"], CODECS),
    "sarama": ([BUILD / "sarama-tour"], CODECS),
    "kafkajs": (["env", f"NODE_PATH={BUILD}/kafkajs/node_modules", "node", HERE / "kafkajs/tour.js"], CODECS[:2]),
    "aiokafka": ([sys.executable, HERE / "aiokafka_tour.py"], CODECS[:2]),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("tours")) as shared:
        yield shared.start()


@pytest.fixture
def cli(cluster, cleanup, tmp_path):
    return Cli(cluster, cleanup, tmp_path)


def expected_records(codecs):
    keys = [(codec, f"{codec}-{number}") for codec in codecs for number in range(RECORDS)]
    return [
        f"{partition} {offset} {key} {key * 20} {codec}"
        for partition in range(PARTITIONS)
        for offset, (codec, key) in enumerate(keys[partition::PARTITIONS])
    ]


def stored_records(cluster, topic):
    """As another client reads them."""
    parts = [(it, [it.key(), it.value(), dict(it.headers())["codec"]]) for it in consume(cluster, topic)]
    return [f"{it.partition()} {it.offset()} {b' '.join(texts).decode()}" for it, texts in parts]


def stored_codecs(cluster, topic):
    with cluster.leader(topic, 1).connect() as raw:
        return {batch.codec for batch in raw.read_batches(topic, 1)}


@pytest.mark.parametrize("client", TOURS)
def test_a_client_produces_consumes_in_a_group_and_administers(cluster, cli, client):
    program, codecs = TOURS[client]
    topic, group = Topic(unique_name(), None, PARTITIONS), unique_name("group")
    spare, other = cluster.create_topic(name=f"{topic.name}-spare"), cluster.create_topic()
    cli.ok("produce", other.name, stdin=b"one\n")
    cli.ok("consume", other.name, "--group", f"{group}-spare", "--exit")

    command = [*program, cluster.address, topic.name, group, *codecs]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-4000:]

    def said(word):
        return [line.partition(" ")[2] for line in done.stdout.splitlines() if line.startswith(f"{word} ")]

    expected = expected_records(codecs)
    assert said("described") == ["3 7200000"]
    assert sorted(said("read"), key=lambda line: line[0]) == expected
    assert said("members") == ["1"] * len(codecs)
    assert sorted(said("committed")) == [f"{index} {len(expected) // PARTITIONS}" for index in range(PARTITIONS)]
    assert {group, f"{group}-spare"} <= set(said("group"))

    with cluster.leader(topic).connect() as raw:
        assert raw.list_offset(topic, EARLIEST).offset == DELETED
        gone = ErrorCode.unknown_topic_or_partition
        wait_until(lambda: raw.describe_topic(spare.name).error_code == gone, "the spare topic to go")
    assert stored_records(cluster, topic) == expected[DELETED:]
    assert stored_codecs(cluster, topic) == set(codecs)
    if client != "aiokafka":
        assert [row["name"] for row in cli.json("group", "list") if row["name"].startswith(group)] == [group]


def test_kcat_produces_consumes_in_a_group_and_inspects(cluster):
    """Listing metadata and offsets is all the administration that kcat has."""
    topic, group, read = cluster.create_topic(partitions=PARTITIONS), unique_name("group"), []
    codecs = ["none", "zstd"]
    for codec in codecs:
        keys = [f"{codec}-{number}" for number in range(RECORDS)]
        for partition in range(PARTITIONS):
            lines = "".join(f"{key},{key * 20}\n" for key in keys[partition::PARTITIONS])
            options = ["-p", str(partition), "-K,", "-H", f"codec={codec}", "-X", f"compression.codec={codec}"]
            kcat(cluster, "-P", "-t", topic.name, *options, stdin=lines.encode())
        options = ["-e", "-X", "auto.offset.reset=earliest", "-f", "%p %o %k %s %h\n"]
        read += kcat(cluster, "-G", group, *options, topic.name).decode().replace("codec=", "").splitlines()
    assert sorted(read, key=lambda line: line[0]) == expected_records(codecs) == stored_records(cluster, topic)
    assert stored_codecs(cluster, topic) == set(codecs)

    listing = kcat(cluster, "-L", "-t", topic.name).decode()
    assert all(f"broker {node_id} at {broker.address}" in listing for node_id, broker in cluster.brokers.items())
    assert all(f"partition {it.partition_index}, leader {it.leader_id}," in listing for it in cluster.partitions(topic))
    assert kcat(cluster, "-Q", "-t", f"{topic.name}:2:-1").decode().strip() == f"{topic.name} [2] offset 20"
