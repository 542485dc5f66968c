"""Replication between real brokers: what is acknowledged, what is cut, and what is repaired."""

import http.client
import json
import os
import shutil
import signal
from datetime import timedelta

import pytest
from harness import EARLIEST, Cluster, ErrorCode, Record, Topic, decode_batches, encode_batch, values_of, wait_until
from harness.clients import consume
from harness.importing import delete_records
from harness.raw_client import TIMEOUT, fetch_fields, produce_fields
from test_transactions import GROUP, settled, stable_offset

QUICK = {"replica.lag.time.max.ms": 1500, "log.cleaner.backoff.ms": 50, "auto.leader.rebalance.enable": "false"}
EAGER = {
    "cleanup.policy": "compact",
    "segment.ms": 50,
    "min.cleanable.dirty.ratio": 0,
    "delete.retention.ms": 0,
}


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    selector = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
    with Cluster(tmp_path_factory.mktemp("replication"), QUICK | selector, controllers=1, racks="abc") as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Three brokers, all up, of which any may be stopped."""
    return shared_cluster.start()


def placed(cluster, config=None):
    """A topic whose one partition is led by broker 1."""
    return cluster.create_topic(config, assignment=[[1, 2, 3]])


def append(cluster, topic, records, acks=-1):
    def accepted():
        with cluster.leader(topic).connect() as client:
            return client.produce(topic, encode_batch(records), acks=acks).error_code == ErrorCode.none

    wait_until(accepted, "the leader to take a batch")


def read(cluster, topic):
    """Every batch, once the leader knows its high watermark."""
    with cluster.leader(topic).connect() as client:
        wait_until(lambda: not client.list_offset(topic).error_code, "the high watermark")
        return client.read_batches(topic, offset=client.list_offset(topic, EARLIEST).offset)


def records_of(batches):
    return [(record.key, record.value) for batch in batches for record in batch.records()]


def leave_only(cluster, topic, survivor):
    cluster.await_isr(topic)
    for broker in cluster.running():
        if broker.node_id != survivor:
            broker.stop()
    cluster.await_isr(topic, [survivor])


def await_repair(broker, provoke=lambda: None):
    """A damaged leader may leave the ISR before its repair, after it or not at all. A restart settles that."""

    def is_repaired():
        provoke()
        return " repaired " in broker.log()

    wait_until(is_repaired, "the repair")
    broker.restart()


def get(broker, path, method="GET"):
    connection = http.client.HTTPConnection("127.0.0.1", broker.admin_port, timeout=60)
    connection.request(method, path)
    response = connection.getresponse()
    return response.status, response.read()


def test_acks_all_waits_for_a_paused_follower_until_it_has_left_the_isr(cluster):
    topic = placed(cluster, {"min.insync.replicas": 3})
    append(cluster, topic, [b"first"])
    cluster[3].process.send_signal(signal.SIGSTOP)
    with cluster[1].connect() as client:
        hasty = produce_fields(topic, {0: encode_batch([b"second"])}) | {"timeout": timedelta(milliseconds=1)}
        (answer,) = client.ask("produce", 12, **hasty).responses[0].partition_responses
        assert answer.error_code in (ErrorCode.request_timed_out, ErrorCode.not_enough_replicas)
        refusals = (ErrorCode.not_enough_replicas_after_append, ErrorCode.not_enough_replicas)
        assert client.produce(topic, encode_batch([b"third"])).error_code in refusals
        assert client.produce(topic, encode_batch([b"fourth"])).error_code == ErrorCode.not_enough_replicas
        assert client.read_values(topic) == [b"first"]
    cluster[3].process.send_signal(signal.SIGCONT)
    cluster.await_isr(topic)
    append(cluster, topic, [b"last"])
    assert values_of(read(cluster, topic))[-1] == b"last"


def test_a_former_leader_drops_what_was_never_committed(cluster):
    topic = placed(cluster, {"min.insync.replicas": 2})
    append(cluster, topic, [b"kept"])
    cluster[3].stop()
    cluster[2].stop()
    append(cluster, topic, [b"lost"], acks=1)
    cluster[1].stop()
    # Broker 2 left an ISR that was then too small, so it may lead.
    cluster.start(2, 3)
    append(cluster, topic, [b"new"])
    cluster.start(1)
    leave_only(cluster, topic, 1)
    assert values_of(read(cluster, topic)) == [b"kept", b"new"]


def test_a_retry_across_a_failover_is_no_duplicate(cluster):
    topic = placed(cluster)
    with cluster[1].connect() as client:
        batch = encode_batch([b"once"], producer_id=client.init_producer_id(), producer_epoch=0, base_sequence=0)
        assert client.produce(topic, batch).base_offset == 0
    cluster[1].stop()
    assert values_of(read(cluster, topic)) == [b"once"]
    with cluster.leader(topic).connect() as client:
        retried = client.produce(topic, batch)
        assert (retried.error_code, retried.base_offset, client.list_offset(topic).offset) == (ErrorCode.none, 0, 1)


def test_a_leader_logs_each_change_of_leader_or_isr(cluster):
    topic = placed(cluster)
    cluster[1].stop()
    cluster.start().await_isr(topic)
    lead = f"leading {topic.name}-0 in epoch 1 with the ISR"
    wait_until(lambda: f"{lead} [1, 2, 3]; before, the leader was 2 and the ISR [2, 3]" in cluster[2].log(), "a line")
    assert f"{lead} [2, 3]; before, the leader was 1 and the ISR [1, 2, 3]" in cluster[2].log()
    assert [f"leading {topic.name}-0" in cluster[n].log() for n in (1, 3)] == [False, False]


def test_a_producers_second_batch_does_not_overtake_its_refused_first(cluster):
    topic = placed(cluster, {"min.insync.replicas": 3})
    cluster[3].stop()
    cluster.await_isr(topic, [1, 2])
    with cluster[1].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}
        first, second = (encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in (0, 1))
        assert client.produce(topic, first).error_code == ErrorCode.not_enough_replicas
        assert client.produce(topic, second, acks=1).error_code.retriable
        assert [client.produce(topic, batch, acks=1).base_offset for batch in (first, second)] == [0, 1]


def test_a_producers_second_batch_does_not_overtake_a_first_that_went_to_the_last_leader(cluster):
    topic = placed(cluster)
    with cluster[2].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}
        first, second = (encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in (0, 1))
        cluster[1].kill()
        wait_until(lambda: not client.list_offset(topic).error_code, "broker 2 to lead")
        assert client.produce(topic, second).error_code == ErrorCode.not_leader_or_follower
        assert [client.produce(topic, batch).base_offset for batch in (first, second)] == [0, 1]


def test_a_follower_remembers_that_it_refused_a_producer_that_it_did_not_know_yet(cluster):
    topic = placed(cluster)
    with cluster[1].connect() as leader, cluster[2].connect() as follower:
        producer = {"producer_id": leader.init_producer_id(), "producer_epoch": 0}
        stored, refused, behind = (encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in range(3))
        assert follower.produce(topic, refused).error_code == ErrorCode.not_leader_or_follower
        assert leader.produce(topic, stored).base_offset == 0
        cluster[1].stop()
        wait_until(lambda: not follower.list_offset(topic).error_code, "broker 2 to lead")
        assert follower.produce(topic, behind).error_code == ErrorCode.not_leader_or_follower
        assert [follower.produce(topic, batch).base_offset for batch in (refused, behind)] == [1, 2]


@pytest.mark.parametrize("refusal", [ErrorCode.not_enough_replicas, ErrorCode.not_leader_or_follower])
def test_batches_in_flight_behind_a_refused_one_are_not_called_out_of_order(cluster, refusal):
    """librdkafka would take a new epoch, and write again what other partitions have stored but not acknowledged."""
    lacks_replicas = refusal == ErrorCode.not_enough_replicas
    topic = placed(cluster, {"min.insync.replicas": 3 if lacks_replicas else 2})
    with cluster[1].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}
        stored, refused, *behind = (encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in range(6))
        assert client.produce(topic, stored).base_offset == 0
    if lacks_replicas:
        cluster[3].stop()
        cluster.await_isr(topic, [1, 2])
    with cluster[1 if lacks_replicas else 2].connect() as client:
        assert client.produce(topic, refused).error_code == refusal
        if lacks_replicas:
            cluster.start().await_isr(topic)
        else:
            cluster[1].kill()
            wait_until(lambda: not client.list_offset(topic).error_code, "broker 2 to lead")
        errors = [client.produce(topic, batch).error_code for batch in behind]
        assert errors == [ErrorCode.not_leader_or_follower] * 4
        # No more can have been in flight, so this producer has given the refused one up.
        assert client.produce(topic, behind[0]).error_code == ErrorCode.out_of_order_sequence_number
        assert [client.produce(topic, batch).base_offset for batch in (refused, *behind)] == [1, 2, 3, 4, 5]


def test_a_new_leader_allows_for_a_batch_that_is_on_its_way_back_from_the_last(cluster):
    topic = placed(cluster)
    with cluster[1].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}
        batches = [encode_batch([b"x"], base_sequence=sequence, **producer) for sequence in range(5)]
        assert client.produce(topic, batches[0]).base_offset == 0
    cluster[1].stop()
    with cluster[2].connect() as client:
        wait_until(lambda: not client.list_offset(topic).error_code, "broker 2 to lead")
        errors = [client.produce(topic, batches[2]).error_code for _ in range(6)]
        assert errors == [ErrorCode.not_leader_or_follower] * 4 + [ErrorCode.out_of_order_sequence_number] * 2
        assert [client.produce(topic, batch).base_offset for batch in batches[1:3]] == [1, 2]
        assert client.produce(topic, batches[4]).error_code == ErrorCode.out_of_order_sequence_number


def test_a_gap_after_deleted_records_is_reported_at_once(cluster):
    topic = placed(cluster)
    with cluster[1].connect() as client:
        producer = {"producer_id": client.init_producer_id(), "producer_epoch": 0}
        assert client.produce(topic, encode_batch([b"x"], base_sequence=0, **producer)).base_offset == 0
        delete_records(client, topic, 1)
        assert client.list_offset(topic, EARLIEST).offset == 1
        gap = client.produce(topic, encode_batch([b"x"], base_sequence=2, **producer))
        assert gap.error_code == ErrorCode.out_of_order_sequence_number


def test_a_follower_names_the_leader(cluster):
    topic = placed(cluster)
    with cluster[2].connect() as client:
        produced = client.ask("produce", 12, **produce_fields(topic, {0: encode_batch([b"x"])}))
        fetched = client.ask("fetch", 16, **fetch_fields(topic, {0: 0}))
    for response, part in [
        (produced, produced.responses[0].partition_responses[0]),
        (fetched, fetched.responses[0].partitions[0]),
    ]:
        assert part.error_code == ErrorCode.not_leader_or_follower
        assert (part.current_leader.leader_id, part.current_leader.leader_epoch) == (1, 0)
        assert [(node.node_id, node.port, node.rack) for node in response.node_endpoints] == [(1, cluster[1].port, "a")]


def test_a_consumer_reads_from_the_replica_in_its_rack(cluster):
    topic = placed(cluster)
    append(cluster, topic, [b"near"])
    with cluster[1].connect() as leader, cluster[3].connect() as follower:
        sent_on = leader.fetch(topic, rack_id="c", wait=30)
        assert (sent_on.preferred_read_replica, decode_batches(sent_on.records)) == (3, [])
        assert values_of(decode_batches(follower.fetch(topic, rack_id="c", wait=30).records)) == [b"near"]
        assert follower.fetch(topic, 9, rack_id="c").error_code == ErrorCode.not_leader_or_follower
        assert leader.fetch(topic, 9, rack_id="c").error_code == ErrorCode.offset_out_of_range
    assert [message.value() for message in consume(cluster, topic, {"client.rack": "b"})] == [b"near"]


def test_a_restarted_leader_serves_what_was_committed_without_its_followers(cluster):
    topic = placed(cluster, {"min.insync.replicas": 2})
    append(cluster, topic, [b"committed"])
    leave_only(cluster, topic, 1)
    cluster[1].restart()
    assert values_of(read(cluster, topic)) == [b"committed"]


def test_deleted_records_stay_deleted_on_every_replica(cluster):
    topic = placed(cluster)
    append(cluster, topic, [b"0"])
    cluster[3].stop()
    append(cluster, topic, [b"1"])
    append(cluster, topic, [b"2", b"3", b"4"])
    with cluster[1].connect() as client:
        wanted = [{"name": topic.name, "partitions": [{"partition_index": 0, "offset": 3}]}]
        assert (
            client.ask("delete_records", 2, topics=wanted, timeout=TIMEOUT).topics[0].partitions[0].low_watermark == 3
        )
    cluster.start()
    leave_only(cluster, topic, 3)
    assert [batch.next_offset for batch in read(cluster, topic)] == [5]
    with cluster[3].connect() as client:
        assert client.list_offset(topic, EARLIEST).offset == 3


def flip_a_bit(broker, topic):
    with broker.segments(topic)[0].open("r+b") as segment:
        byte = os.pread(segment.fileno(), 1, 100)
        os.pwrite(segment.fileno(), bytes([byte[0] ^ 1]), 100)


def flip_a_bit_in_the_checkpoints(broker, _):
    for checkpoint in broker.data_dir.glob("__journal/*/*/checkpoint"):
        checkpoint.write_bytes(b"?" + checkpoint.read_bytes()[1:])


HARM = {
    "wiped": lambda broker, _: shutil.rmtree(broker.data_dir),
    "no folder": lambda broker, topic: shutil.rmtree(broker.segments(topic)[0].parent),
    "short segment": lambda broker, topic: os.truncate(broker.segments(topic)[0], 4096),
    "flipped bit": flip_a_bit,
    "bad checkpoint": flip_a_bit_in_the_checkpoints,
}


@pytest.mark.parametrize("harm", HARM)
def test_a_harmed_replica_is_repaired_from_the_leader(make_cluster, harm):
    cluster = make_cluster(QUICK, size=2, controllers=1).start()
    topic = cluster.create_topic(assignment=[[1, 2]])
    values = [bytes([n]) * 3000 for n in range(8)]
    for value in values:
        append(cluster, topic, [value])
    cluster[2].stop()
    HARM[harm](cluster[2], topic)
    cluster.start()
    cluster.await_isr(topic)
    if harm == "flipped bit":
        # Only a read can find this, so the replica has to lead first.
        cluster[1].stop()
        cluster.start().await_isr(topic)
        with cluster[2].connect() as client:
            assert client.fetch(topic).error_code == ErrorCode.corrupt_message
        await_repair(cluster[2])
    leave_only(cluster, topic, 2)
    assert values_of(read(cluster, topic)) == values


@pytest.mark.parametrize("keeps_its_id", [False, True])
def test_the_last_replica_in_sync_does_not_lead_with_an_empty_disk(cluster, keeps_its_id):
    topic = placed(cluster)
    append(cluster, topic, [b"everywhere"])
    leave_only(cluster, topic, 1)
    append(cluster, topic, [b"only on 1"])
    identity = cluster[1].data_dir / "corelane.properties"
    before = identity.read_text()
    cluster.wipe(1)
    if keeps_its_id:
        identity.parent.mkdir()
        identity.write_text(before)
    cluster.start()
    assert cluster.partition(topic).leader_id == -1
    with cluster.connect() as client:
        client.delete_topic(topic)


def test_a_groups_offsets_follow_its_partition_away_and_back_to_the_preferred_leader(make_cluster):
    settings = {"offsets.topic.num.partitions": 1, "leader.imbalance.check.interval.seconds": 1}
    cluster = make_cluster(settings, size=2, controllers=1).start()
    topic, offsets = cluster.create_topic(replicas=2), Topic("__consumer_offsets")
    with cluster.connect() as client:
        settled(lambda: client.ask("find_coordinator", 3, key="group", key_type=GROUP))
    cluster.await_isr(offsets)
    preferred = cluster.leader(offsets)

    def replace(offset, broker):
        topics = [{"name": topic.name, "partitions": [{"partition_index": 0, "committed_offset": offset}]}]
        with broker.connect() as client:
            before = stable_offset(client, "group", topic)
            settled(lambda: client.ask("offset_commit", 8, group_id="group", topics=topics).topics[0].partitions[0])
        return before

    assert replace(1, preferred) == -1
    preferred.stop()
    assert replace(2, cluster.leader(offsets)) == 1
    cluster.start()
    assert replace(3, preferred) == 2


def test_tombstones_wait_for_a_replica_that_is_away_and_then_go(cluster):
    topic = placed(cluster, EAGER)
    append(cluster, topic, [Record(key=b"secret", value=b"value")])
    cluster[3].stop()
    append(cluster, topic, [Record(key=b"secret", value=None), Record(key=b"other", value=b"1")])

    def reason():
        return json.loads(get(cluster[2], f"/v1/topics/{topic.name}/compaction")[1])["partitions"][0]["reason"]

    wait_until(lambda: "delete.retention.replica.wait.ms" in reason(), "the tombstone to be held")
    assert records_of(read(cluster, topic)) == [(b"secret", None), (b"other", b"1")]
    cluster.start()
    wait_until(lambda: records_of(read(cluster, topic)) == [(b"other", b"1")], "the tombstone to go")


def test_a_replica_that_missed_a_tombstone_copies_the_gappy_log_afresh(cluster):
    topic = placed(cluster, EAGER | {"delete.retention.replica.wait.ms": 0})
    append(cluster, topic, [Record(key=b"secret", value=b"value"), Record(key=b"old", value=b"0")])
    cluster[3].stop()
    append(cluster, topic, [Record(key=b"secret", value=None)])
    for n in range(5):
        append(cluster, topic, [Record(key=b"clock", value=b"%d" % n)])
    expected = [(b"old", b"0"), (b"clock", b"4")]
    wait_until(lambda: records_of(read(cluster, topic)) == expected, "compaction")
    ends = [batch.next_offset for batch in read(cluster, topic)]
    cluster.start()
    leave_only(cluster, topic, 3)
    assert records_of(read(cluster, topic)) == expected
    assert [batch.next_offset for batch in read(cluster, topic)] == ends


def test_any_broker_looks_up_keys_and_compacts_for_the_whole_cluster(cluster):
    topic = cluster.create_topic({"cleanup.policy": "compact"}, assignment=[[1, 2], [2, 3], [3, 2]])
    for index in range(3):
        with cluster.leader(topic, index).connect() as client:
            for value in (b"old", b"new %d" % index):
                client.append(topic, [Record(key=b"k%d" % index, value=value)], index)
    base = f"/v1/topics/{topic.name}"
    assert [get(cluster[1], f"{base}/keys/k{index}") for index in range(3)] == [(200, b"new %d" % n) for n in range(3)]
    assert get(cluster[1], f"{base}/keys/absent")[0] == 404
    status, report = get(cluster[1], f"{base}/compaction", "POST")
    assert status == 200
    assert [part["clean_bytes"] > 0 for part in json.loads(report)["partitions"]] == [True] * 3
    cluster[2].stop()
    cluster[3].stop()
    status, refusal = get(cluster[1], f"{base}/keys/k0")
    assert (status, b"has no leader" in refusal) == (503, True)
