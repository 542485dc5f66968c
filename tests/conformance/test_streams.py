"""WindowedCounts.java, a Kafka Streams application, against three brokers."""

import collections
import random
import shutil
import signal
import subprocess
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from harness import EARLIEST, Topic, run_cli, wait_until
from harness.batches import now_ms
from harness.cli import Cli
from harness.clients import consume
from jvm import JAVA

PARTITIONS, USERS, WINDOW_MS = 2, 12, 10_000
APPLICATION = "visits"
REPARTITION = Topic(f"{APPLICATION}-by-user-repartition", None, PARTITIONS)
CHANGELOG = Topic(f"{APPLICATION}-counts-changelog", None, PARTITIONS)
SYSTEM_TOPICS = [Topic("__consumer_offsets"), Topic("__transaction_state")]
SETTINGS = {
    "min.insync.replicas": 2,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
}
IMPATIENT = {"reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200, "log_level": 2}


class Events:
    """Sends events until it is finished, and works out the outputs that they must give."""

    def __init__(self, cluster, topic, cleanup):
        self.topic, self.sent, self.expected, self.errors = topic, 0, collections.defaultdict(list), []
        self.producer = Producer({"bootstrap.servers": cluster.address, "enable.idempotence": True} | IMPATIENT)
        self.enough = threading.Event()
        cleanup.callback(self.enough.set)
        self.thread = threading.Thread(target=self._send, daemon=True)
        self.thread.start()

    def _send(self):
        choices, start = random.Random(0), now_ms() - 3_600_000
        while not self.enough.wait(0.02):
            # Out of order, so that earlier windows are counted on after their state has been restored.
            user, time = f"user-{choices.randrange(USERS)}", start + choices.randrange(WINDOW_MS + 20 * self.sent)
            counts = self.expected[f"{user}@{time - time % WINDOW_MS}"]
            counts.append(len(counts) + 1)
            place = {"partition": self.sent % PARTITIONS, "timestamp": time}
            self.producer.produce(
                self.topic.name, user, on_delivery=lambda error, _: self.errors.append(error), **place
            )
            self.producer.poll(0)
            self.sent += 1

    def finish(self):
        self.enough.set()
        self.thread.join()
        assert self.producer.flush(60) == 0
        assert not any(self.errors)


class Processor:
    def __init__(self, cluster, source, sink, cleanup, home):
        self.cleanup, self.state, self.log = cleanup, home / "state", home / "streams.log"
        # RocksDB unpacks its library there, and a killed process leaves it behind.
        java = [*JAVA, f"-Djava.io.tmpdir={home}"]
        self.command = [*java, "WindowedCounts", cluster.address, APPLICATION, source.name, sink.name, self.state]
        self.start()
        own = {"group.id": "watcher", "enable.auto.commit": False, "isolation.level": "read_committed"}
        self.watcher, self.outputs = Consumer({"bootstrap.servers": cluster.address} | own | IMPATIENT), 0
        cleanup.callback(self.watcher.close)
        self.watcher.assign([TopicPartition(sink.name, index, OFFSET_BEGINNING) for index in range(PARTITIONS)])

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        self.cleanup.callback(self.process.kill)

    def await_outputs(self, count):
        def reached():
            assert self.process.poll() is None, self.log.read_text()[-6000:]
            self.outputs += sum(not message.error() for message in self.watcher.consume(10_000, 0.05))
            return self.outputs >= count

        wait_until(reached, f"{count} committed outputs; see {self.log}", timeout=240)

    def kill_in_a_transaction(self, cli):
        def is_caught():
            self.process.send_signal(signal.SIGSTOP)
            for listed in cli.json("transaction", "list", "--open"):
                found = cli.json("transaction", "describe", listed["transactional_id"])
                if found["state"] == "Ongoing" and CHANGELOG.name in {it["topic"] for it in found["partitions"]}:
                    return True
            self.process.send_signal(signal.SIGCONT)
            return False

        wait_until(is_caught, "an open transaction that has written to the changelog")
        self.process.kill()
        self.process.wait()


def start_offset(cluster, topic, partition):
    with cluster.leader(topic, partition).connect() as client:
        return client.list_offset(topic, EARLIEST, partition).offset


def test_counts_are_exact_when_the_processor_and_each_broker_are_killed(make_cluster, cleanup, tmp_path):
    cluster = make_cluster(SETTINGS).start()
    cli = Cli(cluster, cleanup, tmp_path)
    source, sink = (cluster.create_topic(partitions=PARTITIONS) for _ in range(2))
    processor, events = Processor(cluster, source, sink, cleanup, tmp_path), Events(cluster, source, cleanup)

    def await_progress():
        processor.await_outputs(events.sent + 25)

    await_progress()
    internal = {row["name"]: row for row in cli.json("topic", "list", "--internal")}
    for topic, kind, policy in [(REPARTITION, "repartition", "delete"), (CHANGELOG, "changelog", "compact,delete")]:
        row = internal[topic.name]
        assert (row["kind"], row["cleanup_policy"], row["replication_factor"]) == (kind, policy, 3)
    settings = {it["name"]: it["value"] for it in cli.json("topic", "describe", REPARTITION.name)["settings"]}
    assert settings["retention.ms"] == "-1", "so only DeleteRecords can move its start"

    # The successor restores from a changelog that is part compacted, and ends in a transaction that nobody will end.
    compacted = run_cli("compaction", "run", CHANGELOG.name, "--admin", f"127.0.0.1:{cluster[1].admin_port}")
    assert compacted.returncode == 0, compacted.stderr
    processor.kill_in_a_transaction(cli)
    shutil.rmtree(processor.state)
    processor.start()
    await_progress()

    for node_id, broker in cluster.brokers.items():
        broker.kill()
        await_progress()
        cluster.start(node_id)
        for topic in [source, sink, REPARTITION, CHANGELOG, *SYSTEM_TOPICS]:
            cluster.await_isr(topic)

    for partition in range(PARTITIONS):
        wait_until(lambda p=partition: start_offset(cluster, REPARTITION, p) > 0, "the repartition topic to be trimmed")
    events.finish()
    processor.await_outputs(events.sent)
    processor.process.terminate()
    processor.process.wait(60)

    counted = collections.defaultdict(list)
    for message in consume(cluster, sink, {"isolation.level": "read_committed"}):
        counted[message.key().decode()].append(int(message.value()))
    assert counted == events.expected
    assert cli.json("transaction", "list", "--hanging") == []
