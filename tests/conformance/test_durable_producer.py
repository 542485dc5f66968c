"""docs/examples/DurableProducer.java against three brokers."""

import itertools
import subprocess
import threading

from harness import wait_until
from jvm import JAVA

PARTITIONS = 6
# Long enough that the producer's batches fill, so that it moves from partition to partition.
PADDING = "." * 2000


def test_no_send_fails_during_a_rolling_restart(make_cluster, cleanup, tmp_path):
    cluster = make_cluster().start()
    topic = cluster.create_topic({"min.insync.replicas": 2}, PARTITIONS)
    output, errors = tmp_path / "producer.out", tmp_path / "producer.err"
    with output.open("w") as out, errors.open("w") as err:
        command = [*JAVA, "DurableProducer", cluster.address, topic.name]
        producer = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=out, stderr=err, text=True, bufsize=1)
    cleanup.callback(producer.kill)
    sent, enough = [], threading.Event()
    cleanup.callback(enough.set)

    def feed():
        with producer.stdin:
            for number in itertools.takewhile(lambda _: not enough.wait(0.005), itertools.count()):
                sent.append(f"{number}{PADDING}")
                print(sent[-1], file=producer.stdin)

    def acknowledged():
        return [line.split() for line in output.read_text().split("\n")[:-1]]

    def await_writes():
        earlier = len(acknowledged())

        def everywhere():
            assert producer.poll() is None, errors.read_text()[-4000:]
            return len({partition for partition, _, _ in acknowledged()[earlier:]}) == PARTITIONS

        wait_until(everywhere, "an acknowledgement from every partition")

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    await_writes()
    for node_id, broker in cluster.brokers.items():
        broker.stop()
        await_writes()
        cluster.start(node_id).await_isr(topic)
    enough.set()
    assert producer.wait(60) == 0, errors.read_text()[-4000:]

    stored = []
    for partition in range(PARTITIONS):
        with cluster.leader(topic, partition).connect() as client:
            values = [value.decode() for value in client.read_values(topic, partition)]
        assert values == sorted(values, key=lambda value: int(value.rstrip(".")))
        stored += [[str(partition), str(offset), value] for offset, value in enumerate(values)]
    assert sorted(stored) == sorted(acknowledged())
    assert sorted(value for _, _, value in stored) == sorted(sent)
