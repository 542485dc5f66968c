"""The measurements. A scenario is a function that yields rows; add one to SCENARIOS and it is run."""

import socket
import time
from collections.abc import Callable, Iterator

import references
import wire
from backlog import backlog
from broker import Failure
from compaction import compaction, compaction_kafka, while_cleaning
from figures import against, cpu, mid, mid_if_any, note_saturation, plot
from lab import Lab, Report
from large_logs import recovery, retention
from librdkafka import librdkafka
from loads import BULK, CHECKED, SINGLE_RECORDS, SMALL_BATCHES, UNCHECKED
from lookup import key_lookup
from peer import running_peer
from preflight import preflight
from pressure import connections, overload
from replication import acks, failover, replicated
from results import CORELANE, FLUSHING, SHIPPED, Cpu, Median, Row, Target
from secured import tls, tls_kafka
from throughput import bulk_live, bulk_sustained, busy_memory, paced_small_batches, scaling, single_records
from transactions import transactions

COMMITS = "commits --groups 1000 --connections 100 --in-flight 5"


def bulk(lab: Lab) -> Iterator[Row]:
    """1 KiB records in large batches, beside fio's sequential write, a loopback copy and Kafka."""
    limit = yield from references.bulk_limit(lab)
    with running_peer(lab) as kafka:
        ours, theirs = lab.in_turn(
            lab.turn(f"{BULK} {CHECKED} --max-bytes {'1G' if lab.quick else '12G'}", (1, 3)),
            kafka.turn(f"{BULK} {UNCHECKED} --max-bytes 3584M", (1, 4), warm_for=15),
        )
    note_saturation(lab, "Bulk", ours)
    figure = mid(ours, "mib_per_second")
    yield Row("Bulk produce", figure, "MiB/s", references.LIMIT, limit, Target("at least", 0.6), cpu(ours))
    yield from against("Bulk produce", "mib_per_second", "MiB/s", ours, (SHIPPED, theirs, None))
    yield Row("Bulk, read back and checked", mid(ours, "read_back_mib_per_second"), "MiB/s")


def latency(lab: Lab) -> Iterator[Row]:
    """One record at a time, beside fio's write and sync plus a loopback round trip."""
    round_trip = mid(lab.repeat(lambda: references.loopback(lab)), "round_trip_us", "p50")
    yield Row("Loopback round trip, median", round_trip, "µs")
    floor = None
    if references.has_fio(lab):
        sync = Median(lab.repeat(lambda: references.write_and_sync_us(lab)))
        yield Row("fio, 4 KiB write and sync, median", sync, "µs")
        floor = sync.map(lambda run: run + round_trip)

    ours = lab.repeat(lab.turn(f"{SINGLE_RECORDS} {CHECKED} --producers 1 --partitions 1 --in-flight 1", (1, 2)))
    plot(lab, "One record at a time: acknowledgement", {CORELANE: ours})
    ack = mid(ours, "ack_latency_us", "p50")
    yield Row(
        "One record at a time, median ack", ack, "µs", "fio + round trip", floor, Target("at most", 1.5), cpu(ours)
    )
    yield Row("One record at a time, p99 ack", mid(ours, "ack_latency_us", "p99"), "µs")


def partitions(lab: Lab) -> Iterator[Row]:
    """The same rate of single records to 1,000 partitions and to one."""
    rate = 1000 if lab.quick else 10_000
    load = f"{SINGLE_RECORDS} {CHECKED} --producers 10 --in-flight 5 --rate {rate}"
    one, many = lab.in_turn(*(lab.turn(f"{load} --partitions {count}", (1, 3)) for count in (1, 1000)))
    plot(lab, f"{rate:,} records/s to 1,000 partitions: acknowledgement", {CORELANE: many, "to one partition": one})
    for percentile, name, target in [("p50", "median", Target("at most", 1.5)), ("p99", "p99", None)]:
        figure, reference = (mid(runs, "ack_latency_us", percentile) for runs in (many, one))
        title = f"{rate:,} records/s to 1,000 partitions, {name} ack"
        yield Row(title, figure, "µs", "to one partition", reference, target, cpu(many))


def small_batches(lab: Lab) -> Iterator[Row]:
    """100 connections, each request one 100-byte record for each of 20 of 1,000 partitions, beside Kafka."""
    with running_peer(lab) as kafka:
        ours, shipped, flushing = lab.in_turn(
            lab.turn(f"{SMALL_BATCHES} {CHECKED} --max-bytes 3G", (2, 5)),
            *kafka.both_turns(f"{SMALL_BATCHES} {UNCHECKED} --max-bytes 768M", (2, 5), warm_for=45),
        )
    note_saturation(lab, "Small batches", ours)
    peers = (SHIPPED, shipped, Target("at least", 10)), (FLUSHING, flushing, Target("at least", 50))
    yield from against("Small batches", "per_second", "records/s", ours, *peers)


def start_and_idle(lab: Lab) -> Iterator[Row]:
    """From launch on an empty directory until Metadata is served; then memory and CPU with no client."""

    def once() -> Report:
        with lab.corelane_broker() as broker:
            ready = broker.start()
            start_cpu = broker.cpu_seconds()
            time.sleep(lab.seconds(3))  # Start-up leaves work in the background.
            before, began = broker.cpu_seconds(), time.monotonic()
            time.sleep(lab.seconds(3))
            idle = (broker.cpu_seconds() - before) / (time.monotonic() - began)
            report = {"ready": ready, "start_cpu": start_cpu, "idle_cores": idle, "resident_mib": broker.resident_mib()}
        lab.runs.append({"tool": "suite", **report})
        return report

    runs = lab.repeat(once)
    spent = Cpu(f"{mid(runs, 'start_cpu') * 1000:.0f} ms")
    yield Row("Ready", mid(runs, "ready").times(1000), "ms", target=Target("under", 200, "figure"), cpu=spent)
    yield Row("Idle memory", mid(runs, "resident_mib"), "MiB", target=Target("under", 50, "figure"))
    yield Row("Idle CPU", mid(runs, "idle_cores").times(100), "% of a core", target=Target("under", 1, "figure"))


def commits(lab: Lab) -> Iterator[Row]:
    """Offset commits of 1,000 groups, at full speed and at a fixed rate, beside Kafka."""
    rate = 1000 if lab.quick else 5000
    paced, timing = f"{COMMITS} --rate {rate}", (1, 2)
    with running_peer(lab) as kafka:
        ours, theirs, ours_paced, theirs_paced = lab.in_turn(
            lab.turn(COMMITS, timing),
            kafka.turn(f"{COMMITS} --topic committed", timing, warm_for=25),
            lab.turn(paced, timing),
            kafka.turn(f"{paced} --topic committed", timing),
        )
    note_saturation(lab, "Commits", ours)
    plot(lab, f"Commits at {rate:,}/s", {CORELANE: ours_paced, SHIPPED: theirs_paced})

    figure, reference = mid(ours, "per_second"), mid_if_any(theirs, "per_second")
    yield Row("Commits of 1,000 groups", figure, "commits/s", SHIPPED, reference, cpu=cpu(ours, "commit"))
    for pace, runs, peer_runs in [("at full speed", ours, theirs), (f"at {rate:,}/s", ours_paced, theirs_paced)]:
        for percentile, name in [("p50", "median"), ("p99", "p99")]:
            figure = mid(runs, "ack_latency_us", percentile)
            reference = mid_if_any(peer_runs, "ack_latency_us", percentile)
            yield Row(f"Commit {pace}, {name}", figure, "µs", SHIPPED, reference, cpu=cpu(runs, "commit"))


def stored_offsets(lab: Lab) -> Iterator[Row]:
    """Restart until offsets are served, with a million stored. All keys differ, so compaction removes none."""
    groups, partitions_each, topic = 500 if lab.quick else 10_000, 100, "stored"
    # Partitions of __consumer_offsets load one by one, so ask for the last group in each.
    witnesses = {wire.offsets_partition(name): name for name in (f"{topic}-{index}" for index in range(groups))}

    with lab.corelane_broker() as broker:

        def restart() -> Report:
            waiting = list(witnesses.values())

            def all_served(connection: socket.socket) -> bool:
                while waiting:
                    offset = wire.committed_offset(connection, waiting[-1], topic, partitions_each - 1)
                    if offset is None:
                        return False
                    if offset != 1:
                        raise Failure(f"after a restart, group {waiting[-1]} is served offset {offset} in place of 1")
                    waiting.pop()
                return True

            broker.stop()
            broker.start()
            served = broker.wait_until(all_served)
            report = {"served": served, "start_cpu": broker.cpu_seconds(), "resident_mib": broker.resident_mib()}
            lab.runs.append({"tool": "suite", **report})
            return report

        broker.start()
        lab.bench(broker, f"commits --topic {topic} --groups {groups} --partitions {partitions_each} --rounds 1", None)
        runs = lab.repeat(restart)

    stored = f"{groups * partitions_each:,} stored offsets"
    spent = Cpu(f"{mid(runs, 'start_cpu') * 1000:.0f} ms")
    yield Row(f"Restart until {stored} are served", mid(runs, "served").times(1000), "ms", cpu=spent)
    yield Row(f"Memory with {stored}", mid(runs, "resident_mib"), "MiB")


def by_name(*scenarios: Callable[[Lab], Iterator[Row]]) -> dict[str, Callable[[Lab], Iterator[Row]]]:
    return {scenario.__name__.replace("_", "-"): scenario for scenario in scenarios}


GROUPS = {
    "basic": by_name(
        bulk,
        latency,
        partitions,
        small_batches,
        tls,
        start_and_idle,
        commits,
        stored_offsets,
        transactions,
        preflight,
        compaction,
        while_cleaning,
        key_lookup,
        acks,
        failover,
        connections,
        overload,
    ),
    "long": by_name(
        bulk_live,
        bulk_sustained,
        single_records,
        paced_small_batches,
        retention,
        backlog,
        tls_kafka,
        replicated,
        compaction_kafka,
        busy_memory,
        recovery,
        scaling,
        librdkafka,
    ),
}
SCENARIOS = GROUPS["basic"] | GROUPS["long"]
