"""`corelane import` from Apache Kafka itself."""

import subprocess

from confluent_kafka import Consumer, TopicPartition
from harness import Broker, Record, wait_until
from harness.access import AUTHORIZER, EVERY_ACL, acl, set_acls
from harness.clients import produce
from harness.importing import assert_same, begin, delete_records, run_import, seen, transactional_producer
from jvm import JAVA
from test_compaction import alter
from test_transactions import stable_offset

SETTINGS = {
    "admin.listener": None,
    "shard.count": None,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "log.cleaner.backoff.ms": 100,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    "log.initial.task.delay.ms": 0,
    "log.retention.hours": -1,
}
GUARDED = {"authorizer.class.name": AUTHORIZER, "super.users": "User:ANONYMOUS"}
EAGER = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 0, "segment.ms": 50, "delete.retention.ms": 0}


class Kafka(Broker):
    def spawn(self):
        config = self.write_settings()
        storage = ["kafka.tools.StorageTool", "format", "-t", "Y29yZWxhbmUtaW1wb3J0cw", "-c", config]
        with self.log_file.open("a") as log:
            subprocess.run([*JAVA, *storage], stdout=log, stderr=log, timeout=120, check=True)
            self.process = subprocess.Popen([*JAVA, "kafka.Kafka", config], stdout=log, stderr=log)


def test_consumers_find_on_corelane_what_they_left_on_kafka(make_broker, cleanup, tmp_path):
    kafka = cleanup.enter_context(Kafka(tmp_path / "kafka", SETTINGS | GUARDED)).start()
    target = make_broker(GUARDED).start()
    old, new = cleanup.enter_context(kafka.connect()), cleanup.enter_context(target.connect())
    plain = old.create_topic({"message.timestamp.type": "LogAppendTime", "max.message.bytes": 4 << 20}, partitions=2)
    compacted, orders = old.create_topic(EAGER), old.create_topic()
    set_acls(old, acl("read", "topic", "orders.", prefix=True), acl("read", "group", "billing", deny=True))

    for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
        produce(kafka, plain, [b"x" * 300] * 10, {"compression.type": codec}, partition=0, headers={"codec": codec})
    old.append(plain, [b"x" * (3 << 20)], partition=1)
    delete_records(old, plain, 13)
    old.commit("billing", plain, 27, committed_leader_epoch=0)

    producer, slow = transactional_producer(kafka), transactional_producer(kafka)
    for topic in (compacted, orders):
        for keys, commits in [((b"a", b"b"), True), ((b"a", b"c"), False)]:
            begin(producer, topic, *keys)
            (producer.commit_transaction if commits else producer.abort_transaction)(60)
    begin(slow, compacted, b"a")
    slow.commit_transaction(60)
    begin(slow, compacted, b"a")
    slow.abort_transaction(60)

    def has_empty_batch():
        old.append(compacted, [Record(b"later", b"a")])
        return any(batch.record_count == 0 for batch in old.read_batches(compacted))

    wait_until(has_empty_batch, "Kafka to compact")
    # So that both logs hold still while they are compared.
    alter(old, compacted, "min.compaction.lag.ms", 3_600_000)

    old.commit("shipping", orders, 1)
    begin(slow, orders, b"open")
    shipping = Consumer({"bootstrap.servers": kafka.address, "group.id": "shipping"})
    cleanup.callback(shipping.close)
    slow.send_offsets_to_transaction([TopicPartition(orders.name, 0, 2)], shipping.consumer_group_metadata(), 60)
    errors = run_import(kafka, target, status=1)[1]
    assert "a transaction is open" in errors and 'group "shipping" has offsets in a transaction' in errors
    assert seen(target, orders) == seen(kafka, orders)
    slow.commit_transaction(60)
    wait_until(lambda: len(seen(kafka, orders)) == 3, "the commit's marker")
    assert stable_offset(old, "shipping", orders) == 2
    summary, _ = run_import(kafka, target)
    assert stable_offset(new, "shipping", orders) == 2

    assert {row["name"] for row in summary["topics"]} == {plain.name, compacted.name, orders.name}
    assert_same(kafka, target, plain)
    assert_same(kafka, target, orders)
    # Kafka's cleaner may have finished one more pass since the first run.
    here, there = seen(target, compacted), seen(kafka, compacted)
    assert all(record in here for record in there)
    assert {record[3]: record for record in here} == {record[3]: record for record in there}
    assert set(new.ask("describe_acls", 3, **EVERY_ACL).resources) == set(
        old.ask("describe_acls", 3, **EVERY_ACL).resources
    )
    consumer = Consumer({"bootstrap.servers": target.address, "group.id": "billing"})
    cleanup.callback(consumer.close)
    consumer.subscribe([plain.name])
    assert consumer.poll(60).offset() == 27
    assert "takes no imports" in run_import(target, kafka, status=1)[1]
