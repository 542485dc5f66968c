"""kafka-exporter watching three brokers. `run` does not fetch it: put `kafka_exporter` on the PATH."""

import contextlib
import shutil
from types import SimpleNamespace

import pytest
from confluent_kafka import Consumer, TopicPartition
from group_drill import Member
from harness import unused_port, wait_until
from harness.importing import delete_records
from harness.metrics import Metrics

PROGRAM = shutil.which("kafka_exporter")
REPLICAS = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]


class Exporter(Member):
    def __init__(self, cluster, cleanup):
        self.port = unused_port()
        servers = [f"--kafka.server={broker.address}" for broker in cluster.running()]
        command = [PROGRAM, *servers, f"--web.listen-address=127.0.0.1:{self.port}", "--refresh.metadata=100ms"]
        super().__init__(command, cluster.home / "exporter.out", cleanup)

    def shows(self, name, values, **labels):
        """Waits until the series `kafka_<name>` with these labels have these values, in the order of partitions."""
        found = []

        def matches():
            assert self.process.poll() is None, self.output.with_suffix(".err").read_text()[-4000:]
            with contextlib.suppress(ConnectionRefusedError):
                samples = Metrics(SimpleNamespace(admin_port=self.port)).samples
                own = [it for it in samples if it[0] == f"kafka_{name}" and labels.items() <= it[1].items()]
                found[:] = [value for _, _, value in sorted(own, key=lambda it: it[1].get("partition"))]
            return found == values

        with contextlib.suppress(TimeoutError):
            wait_until(matches, name)
        assert found == values, f"kafka_{name} {labels}"


def append(cluster, topic, counts):
    for index, count in enumerate(counts):
        with cluster.leader(topic, index).connect() as raw:
            raw.append(topic, [b"order"] * count, index)


def join_and_commit(cluster, topic, protocol, offsets, cleanup):
    """Returns the only member of a group that is named after its protocol."""
    own = {"group.id": protocol, "group.protocol": protocol, "enable.auto.commit": False}
    consumer = cleanup.enter_context(contextlib.closing(Consumer({"bootstrap.servers": cluster.address} | own)))
    consumer.subscribe([topic.name])
    wait_until(lambda: consumer.poll(0.1) is None and len(consumer.assignment()) == topic.partitions, "an assignment")
    consumer.commit(offsets=[TopicPartition(topic.name, *it) for it in enumerate(offsets)], asynchronous=False)
    return consumer


@pytest.mark.skipif(not PROGRAM, reason="kafka_exporter is not on the PATH")
def test_it_reports_offsets_lag_and_the_loss_of_a_broker(make_cluster, cleanup):
    cluster = make_cluster().start()
    topic = cluster.create_topic(assignment=REPLICAS, name="orders")
    append(cluster, topic, [10, 20, 30])
    with cluster[1].connect() as raw:
        delete_records(raw, topic, 4)
    join_and_commit(cluster, topic, "consumer", [10, 10, 10], cleanup).close()
    member = join_and_commit(cluster, topic, "classic", [5, 6, 7], cleanup)

    exporter = Exporter(cluster, cleanup)
    exporter.shows("brokers", [3])
    exporter.shows("topic_partitions", [3], topic="orders")
    for name, values in {
        "oldest_offset": [4, 0, 0],
        "current_offset": [10, 20, 30],
        "leader": [1, 2, 3],
        "leader_is_preferred": [1, 1, 1],
        "in_sync_replica": [3, 3, 3],
        "under_replicated_partition": [0, 0, 0],
    }.items():
        exporter.shows(f"topic_partition_{name}", values, topic="orders")
    exporter.shows("consumergroup_members", [1], consumergroup="classic")
    exporter.shows("consumergroup_current_offset", [5, 6, 7], consumergroup="classic")
    exporter.shows("consumergroup_lag", [5, 14, 23], consumergroup="classic")
    exporter.shows("consumergroup_lag", [0, 10, 20], consumergroup="consumer")
    member.close()
    exporter.shows("consumergroup_members", [0], consumergroup="classic")

    cluster[3].kill()
    cluster.await_isr(topic, [1, 2])
    append(cluster, topic, [1, 1, 1])
    exporter.shows("brokers", [2])
    for name, values in {
        "leader": [1, 2, 1],
        "leader_is_preferred": [1, 1, 0],
        "replicas": [3, 3, 3],
        "in_sync_replica": [2, 2, 2],
        "under_replicated_partition": [1, 1, 1],
    }.items():
        exporter.shows(f"topic_partition_{name}", values, topic="orders")
    exporter.shows("consumergroup_lag_sum", [45], consumergroup="classic")
    exporter.shows("consumergroup_lag_sum", [33], consumergroup="consumer")
