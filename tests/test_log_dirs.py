"""Brokers with several data directories: moving replicas between them, and replacing one."""

import re
import shutil

from harness import ErrorCode, Topic, encode_batch, values_of, wait_until
from test_replication import append, leave_only, read
from test_transactions import SMALL, STATE_TOPIC, RawProducer, committed_values


def move(broker, topic, directory, partition=0):
    dirs = [{"path": str(directory), "topics": [{"name": topic.name, "partitions": [partition]}]}]
    with broker.connect() as client:
        return client.ask("alter_replica_log_dirs", 2, dirs=dirs).results[0].partitions[0].error_code


def homes(broker, topic):
    """Each directory that has a log of the topic, and whether that is still being filled."""
    with broker.connect() as client:
        results = client.ask("describe_log_dirs", 4, topics=[{"topic": topic.name, "partitions": [0]}]).results
    return [(it.log_dir, part.is_future_key) for it in results for found in it.topics for part in found.partitions]


def with_two_directories(broker):
    directories = [broker.home / "one", broker.home / "two"]
    broker.settings["log.dirs"] = ",".join(map(str, directories))
    return directories


def test_replicas_move_back_and_forth_under_writes(make_cluster):
    cluster = make_cluster(size=2, controllers=1)
    directories = {node_id: with_two_directories(cluster[node_id]) for node_id in (1, 2)}
    topic = cluster.start().create_topic({"min.insync.replicas": 2}, assignment=[[1, 2]])
    written = []
    with cluster[1].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}

        def write():
            value = b"%d" % len(written) * 20_000
            batch = encode_batch([value], base_sequence=len(written), **producer)
            wait_until(lambda: client.produce(topic, batch).error_code == ErrorCode.none, "a write")
            written.append(value)
            return True

        for turn in (1, 0, 1):
            for node_id, (broker, target) in {n: (cluster[n], directories[n][turn]) for n in (1, 2)}.items():
                assert write() and move(broker, topic, target) == ErrorCode.none
                wait_until(
                    lambda b=broker, t=target: write() and homes(b, topic) == [(str(t), False)], f"move {node_id}"
                )
    cluster[1].kill()
    cluster[2].restart(crash=True)
    cluster.start().await_isr(topic)
    with cluster.leader(topic).connect() as client:
        wait_until(lambda: not client.list_offset(topic).error_code, "the high watermark")
        assert client.read_values(topic) == written
    assert [homes(cluster[n], topic) for n in (1, 2)] == [[(str(directories[n][1]), False)] for n in (1, 2)]


def test_a_crash_during_a_move_leaves_one_whole_log(make_broker):
    broker = make_broker()
    directories = with_two_directories(broker)
    values = [bytes([n]) * 500_000 for n in range(40)]
    with broker.start().connect() as client:
        topic = client.create_topic()
        for value in values:
            client.append(topic, [value])
    assert move(broker, topic, broker.home / "three") == ErrorCode.log_dir_not_found
    assert move(broker, topic, directories[1], partition=1) == ErrorCode.unknown_topic_or_partition
    assert move(broker, topic, directories[1]) == ErrorCode.none
    wait_until(lambda: str(directories[1]) in dict(homes(broker, topic)), "the move to begin")
    broker.restart(crash=True)
    assert [is_future for _, is_future in homes(broker, topic)] == [False]
    with broker.connect() as client:
        assert client.read_values(topic) == values


def test_a_transaction_goes_on_when_its_logs_have_moved(make_broker):
    broker = make_broker(SMALL)
    directories = with_two_directories(broker)
    with broker.start().connect() as client:
        topic, producer = client.create_topic(), RawProducer(client)
        assert (producer.write(topic, b"aborted"), producer.end(False)) == (ErrorCode.none,) * 2
        assert producer.write(topic, b"committed") == ErrorCode.none
        for moved in (topic, Topic(STATE_TOPIC)):
            (target,) = (str(it) for it in directories if str(it) not in dict(homes(broker, moved)))
            assert move(broker, moved, target) == ErrorCode.none
            wait_until(lambda m=moved, t=target: homes(broker, m) == [(t, False)], f"{moved.name} to move")
        assert producer.end(True) == ErrorCode.none
        producer.await_state("CompleteCommit")
    assert committed_values(broker, topic) == [b"committed"]


def test_a_directory_that_vanishes_is_named_and_the_other_goes_on(make_broker):
    broker = make_broker({"shard.count": 1})
    kept, gone = with_two_directories(broker)
    with broker.start().connect() as client:
        topics = {homes(broker, topic)[0][0]: topic for topic in (client.create_topic(), client.create_topic())}
        elsewhere, acknowledged = gone.rename(broker.home / "elsewhere"), []

        def is_refused():
            value = b"%06d" % len(acknowledged) * 30_000
            code = client.produce(topics[str(gone)], encode_batch([value])).error_code
            assert code in (ErrorCode.none, ErrorCode.kafka_storage_error)
            return code or acknowledged.append(value)

        wait_until(is_refused, "the loss to be noticed")
        wait_until(lambda: f"{gone} takes no more writes" in broker.log(), "a line about it")
        assert re.search(rf"cannot \w+ {re.escape(str(gone))}/\S+: No such file", broker.log())
        client.append(topics[str(kept)], [b"well"])
    broker.kill()
    elsewhere.rename(gone)
    with broker.start().connect() as client:
        assert client.read_values(client.await_topic(topics[str(kept)])) == [b"well"]
        assert client.read_values(topics[str(gone)])[: len(acknowledged)] == acknowledged


def test_a_disk_that_comes_back_after_its_replacement_is_not_trusted(make_cluster):
    cluster = make_cluster(size=2, controllers=1)
    replaced, kept = with_two_directories(cluster[1])
    topic = cluster.start().create_topic({"min.insync.replicas": 2}, assignment=[[1, 2]])

    def give_up_the_other_directory():
        identity = kept / "corelane.properties"
        identity.write_text(re.sub("directories=.*", "", identity.read_text()))

    append(cluster, topic, [b"on the old disk"])
    assert homes(cluster[1], topic) == [(str(replaced), False)]
    cluster[1].stop()
    old_disk = replaced.rename(cluster[1].home / "unmounted")
    give_up_the_other_directory()
    cluster.start().await_isr(topic)
    append(cluster, topic, [b"on the new disk"])
    cluster[1].stop()
    cluster[2].stop()
    shutil.rmtree(replaced)
    old_disk.rename(replaced)
    give_up_the_other_directory()
    assert cluster.start(1).partition(topic).leader_id == -1
    cluster.start()
    leave_only(cluster, topic, 1)
    assert values_of(read(cluster, topic)) == [b"on the old disk", b"on the new disk"]


def test_a_directory_that_was_given_up_does_not_replace_a_newer_log(make_broker):
    broker = make_broker({"shard.count": 1})
    kept, given_up = with_two_directories(broker)
    with broker.start().connect() as client:
        topic = client.create_topic()
        client.append(topic, [b"old"])
    assert move(broker, topic, given_up) == ErrorCode.none
    wait_until(lambda: homes(broker, topic) == [(str(given_up), False)], "the move")
    broker.stop()

    def start_without_it():
        identity = kept / "corelane.properties"
        identity.write_text(re.sub("directories=.*", "", identity.read_text()))
        broker.settings["log.dirs"] = kept
        return broker.start().connect()

    with start_without_it() as client:
        client.append(client.await_topic(topic), [b"new"])
    broker.stop()
    with_two_directories(broker)
    status, output = broker.start_and_fail()
    assert status == 1 and f"{topic.name}-0 is in both {given_up} and {kept}" in output
    with start_without_it() as client:
        assert client.read_values(client.await_topic(topic)) == [b"new"]
