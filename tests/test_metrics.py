"""`GET /metrics` has the right values."""

import os

from harness import ErrorCode, Record, encode_batch, run_cli, unique_name, wait_until
from harness.metrics import Metrics, await_metric
from test_groups import await_coordinator, commit_fields, errors_of
from test_transactions import RawProducer


def commit(raw, group, topic, offsets):
    fields = commit_fields(await_coordinator(raw, group), topic, offsets)
    assert set(errors_of(raw.ask("offset_commit", 9, **fields))) == {ErrorCode.none}


def test_traffic_is_counted_by_topic_until_it_is_deleted(broker, raw):
    topic, idle, batch = raw.create_topic(partitions=2), raw.create_topic(), encode_batch([b"a" * 100, b"b", b"c"])
    for partition in (0, 1, 1):
        raw.produce(topic, batch, partition)
    raw.produce(topic, batch[:-1])
    raw.fetch(topic, partition=1)
    raw.fetch(topic, partition=1, version=16, max_bytes=1)
    metrics = await_metric(broker, "topic_produced_bytes_total", 3 * len(batch), topic=topic.name)
    assert metrics.sum("topic_produced_records_total", topic=topic.name) == 9
    assert metrics.sum("topic_fetched_bytes_total", topic=topic.name) == 3 * len(batch)
    assert metrics.sum("topic_size_bytes", topic=topic.name) == 3 * len(batch)
    assert metrics.sum("topic_produced_bytes_total", topic=idle.name) == 0
    raw.delete_topic(topic)
    assert topic.name not in Metrics(broker).text


def test_requests_are_counted_and_timed_by_api_and_stage(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic()
        for acks in (-1, -1, -1, 1):
            raw.append(topic, [b"value"], acks=acks)
        raw.produce(topic, encode_batch([b"value"]), partition=9)
        raw.fetch(topic, offset=99)
        raw.describe_topic("absent")
        metrics = await_metric(broker, "connections", 1)
    assert metrics.sum("requests_total", api="Produce") == metrics.sum("request_duration_seconds_count", api="Produce")
    assert metrics.by("error", "request_errors_total", api="Produce") == {"UNKNOWN_TOPIC_OR_PARTITION": 1}
    assert metrics.sum("request_errors_total", api="Fetch", error="OFFSET_OUT_OF_RANGE") == 1
    assert metrics.sum("request_errors_total", api="Metadata", error="UNKNOWN_TOPIC_OR_PARTITION") == 1
    counts = metrics.by("stage", "request_stage_seconds_count", api="Produce")
    assert counts == {"queue": 4, "journal": 4, "sync": 3, "replication": 0, "send": 5}
    stages = metrics.sum("request_stage_seconds_sum", api="Produce")
    assert 0 < stages <= metrics.sum("request_duration_seconds_sum", api="Produce")
    buckets = list(metrics.by("le", "request_duration_seconds_bucket", api="Produce").values())
    assert buckets == sorted(buckets) and buckets[-2:] == [5, 5]
    await_metric(broker, "connections", 0)


def test_lag_is_shown_under_any_name_that_a_group_can_have(broker, raw):
    topic = raw.create_topic(partitions=2)
    raw.append(topic, [b"v"] * 10)
    raw.append(topic, [b"v"] * 5, partition=1)
    quoted, long = 'é\\"} 1 <b>', "x" * 5000
    commit(raw, quoted, topic, {0: 3, 1: 99})
    for offset, group in enumerate([long, long + "y", "a\nup 0"]):
        commit(raw, group, topic, {0: offset, 1: 1})
    metrics = await_metric(broker, "group_topic_lag_records", 7 + 14 + 13 + 12, topic=topic.name)
    assert metrics.by("partition", "group_partition_lag_records", group=quoted) == {"0": 7, "1": 0}
    groups = metrics.by("group", "group_topic_lag_records", topic=topic.name)
    assert sorted(group.partition("…")[0] for group in groups) == ["a", "x" * 200, "x" * 200, quoted]
    assert metrics.sum("topic_size_bytes", topic="__consumer_offsets") > 2 * len(long)


def test_beyond_the_limit_the_largest_lags_are_shown(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic = raw.create_topic(partitions=500)
        raw.append(topic, [b"v"], partition=499)
        for number in range(21):
            commit(raw, f"group-{number}", topic, dict.fromkeys(range(500), 0))
    metrics = await_metric(broker, "metrics_omitted", 500, kind="group_partitions")
    assert len(metrics.select("group_partition_lag_records")) == 10_000
    assert metrics.sum("group_partition_lag_records") == metrics.sum("group_topic_lag_records") == 21


def test_an_open_transaction_shows(make_broker):
    broker = make_broker().start()
    with broker.connect() as raw:
        topic, producer = raw.create_topic(), RawProducer(raw)
        assert producer.write(topic, b"value") == ErrorCode.none
        metrics = await_metric(broker, "open_transactions", 1)
        assert metrics.sum("topic_unstable_records", topic=topic.name) == 1
        wait_until(lambda: Metrics(broker).sum("oldest_transaction_age_seconds") > 0, "an age")
        producer.end(commit=True)
    metrics = await_metric(broker, "topic_unstable_records", 0, topic=topic.name)
    assert metrics.sum("open_transactions") == metrics.sum("oldest_transaction_age_seconds") == 0


def test_the_cleaners_backlog_and_failures_show(make_broker):
    broker, batch = make_broker({"log.cleaner.enable": "false"}).start(), encode_batch([Record(b"k", bytes(600_000))])
    with broker.connect() as raw:
        topic = raw.create_topic({"cleanup.policy": "compact", "segment.bytes": str(1 << 20)})
        for _ in range(3):
            raw.produce(topic, batch)
    metrics = await_metric(broker, "cleaner_backlog_bytes", 2 * len(batch))
    assert metrics.sum("cleaner_due_partitions") == 1
    assert metrics.sum("topic_dirty_bytes", topic=topic.name) == 2 * len(batch)
    broker.stop()
    with broker.segments(topic)[0].open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    broker.settings["log.cleaner.enable"] = "true"
    run_cli("compaction", "run", topic.name, "--admin", f"127.0.0.1:{broker.start().admin_port}")
    await_metric(broker, "cleaner_set_aside_partitions", 1)


def test_a_starting_broker_answers(make_broker):
    broker = make_broker().start()
    broker.stop()
    with broker.starting():
        assert Metrics(broker).sum("serving") == 0
    metrics, space = await_metric(broker, "serving", 1), os.statvfs(broker.data_dir)
    assert metrics.by("directory", "disk_size_bytes") == {str(broker.data_dir): space.f_blocks * space.f_frsize}
    assert metrics.sum("directory_writable") == 1


def test_a_cluster_shows_lag_across_brokers_and_what_a_lost_broker_costs(make_cluster):
    settings = {"offsets.topic.num.partitions": 1, "offsets.topic.replication.factor": 1}
    cluster, group = make_cluster(settings, size=2, controllers=1).start(), unique_name("group")
    (controller,) = cluster.controllers.values()
    with cluster.connect() as raw:
        wait_until(lambda: not raw.ask("find_coordinator", 0, key=group).error_code, "a coordinator")
        stays = cluster[raw.ask("find_coordinator", 0, key=group).node_id]
    goes = cluster[3 - stays.node_id]
    shared = cluster.create_topic({"min.insync.replicas": "2"}, assignment=[[stays.node_id, goes.node_id]])
    lenient = cluster.create_topic({"min.insync.replicas": "1"}, assignment=[[stays.node_id, goes.node_id]])
    remote = cluster.create_topic(assignment=[[goes.node_id]])
    with stays.connect() as near, goes.connect() as far:
        near.append(shared, [b"v"])
        far.append(remote, [b"v"] * 10)
        commit(near, group, remote, {0: 4})
    metrics = await_metric(stays, "group_partition_lag_records", 6, group=group, topic=remote.name, partition="0")
    assert metrics.sum("request_stage_seconds_count", stage="replication") == 1
    assert metrics.sum("under_replicated_partitions") == metrics.sum("active_controller") == 0
    assert Metrics(goes).sum("group_partition_lag_records") is None

    goes.kill()
    await_metric(stays, "isr_shrinks_total", 2)
    metrics = await_metric(stays, "under_replicated_partitions", 2)
    assert metrics.sum("under_min_isr_partitions") == metrics.sum("group_unknown_lags") == 1
    metrics = await_metric(controller, "cluster_offline_partitions", 1)
    assert metrics.by("state", "cluster_brokers") == {"live": 1, "fenced": 1}
    assert metrics.sum("active_controller") == metrics.sum("serving") == 1

    cluster.start().await_isr(lenient)
    assert await_metric(stays, "isr_expands_total", 2).sum("under_replicated_partitions") == 0
