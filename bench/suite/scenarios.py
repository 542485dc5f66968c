"""The measurements. A scenario is a function that yields rows; add one to SCENARIOS and it is run."""

import shutil
import socket
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import references
import wire
from broker import Failure
from compaction import compaction, while_cleaning
from figures import cpu, mid, mid_if_any
from lab import Lab, Report
from lookup import key_lookup
from preflight import preflight
from replication import acks, failover
from results import Row, Target
from secured import run_with_tls
from transactions import transactions

BULK = "--producers 4 --partitions 16 --record-size 1K --batch-records 256 --in-flight 5 --acks all"
SMALL_BATCHES = (
    "--producers 100 --partitions 1000 --partitions-per-request 20 --record-size 100 --batch-records 1 "
    "--in-flight 5 --acks all"
)
SINGLE_RECORDS = "--record-size 100 --batch-records 1 --acks all"
COMMITS = "commits --groups 1000 --connections 100 --in-flight 5"
# No consumer runs while the clock does. Corelane's records are all read back and checked afterwards.
CHECKED = "--read-back"
UNCHECKED = "--consumers 0"
# Above this share of its core, the load generator may be what limits a run at full speed.
SATURATED_CORES = 0.9


def note_saturation(lab: Lab, load: str, reports: list[Report]) -> None:
    if (cores := mid(reports, "generator_cores")) > SATURATED_CORES:
        lab.note(f"{load}: the generator used {cores:.2f} of its core, so Corelane may be faster than shown.")


def bulk(lab: Lab) -> Iterator[Row]:
    """1 KiB records in large batches, beside fio's sequential write, a loopback copy and Kafka."""
    copy = mid(lab.repeat(lambda: references.loopback(lab)), "copy_mib_per_second")
    yield Row("Loopback copy", copy, "MiB/s")
    ceiling = None
    if references.has_fio(lab):
        disk = median(lab.repeat(lambda: references.sequential_write_mib_per_second(lab)))
        yield Row("fio, sequential direct write", disk, "MiB/s")
        ceiling = min(copy, disk)

    ours = lab.on_corelane(f"{BULK} {CHECKED} --max-bytes {'1G' if lab.quick else '12G'}", (1, 3))
    note_saturation(lab, "Bulk", ours)
    figure = mid(ours, "mib_per_second")
    yield Row("Bulk produce", figure, "MiB/s", "lower of fio and loopback", ceiling, Target("at least", 0.6), cpu(ours))
    yield Row("Bulk, read back and checked", mid(ours, "read_back_mib_per_second"), "MiB/s")

    if lab.kafka:
        with lab.running_kafka(lab.kafka) as broker:
            # Kafka frees a deleted topic's space a minute later, so all four runs must fit on the disk together.
            theirs = lab.on_warm(broker, f"{BULK} {UNCHECKED} --max-bytes 3584M", (1, 4), warm_for=15)
        peer = mid(theirs, "mib_per_second")
        yield Row("Bulk produce, Kafka as it ships", peer, "MiB/s", broker_cpu=cpu(theirs))
        yield Row("Bulk produce", figure, "MiB/s", "Kafka as it ships", peer, broker_cpu=cpu(ours))


def latency(lab: Lab) -> Iterator[Row]:
    """One record at a time, beside fio's write and sync plus a loopback round trip."""
    round_trip = mid(lab.repeat(lambda: references.loopback(lab)), "round_trip_us", "p50")
    yield Row("Loopback round trip, median", round_trip, "µs")
    floor = None
    if references.has_fio(lab):
        sync = median(lab.repeat(lambda: references.write_and_sync_us(lab)))
        yield Row("fio, 4 KiB write and sync, median", sync, "µs")
        floor = sync + round_trip

    ours = lab.on_corelane(f"{SINGLE_RECORDS} {CHECKED} --producers 1 --partitions 1 --in-flight 1", (1, 2))
    ack = mid(ours, "ack_latency_us", "p50")
    yield Row(
        "One record at a time, median ack", ack, "µs", "fio + round trip", floor, Target("at most", 1.5), cpu(ours)
    )
    yield Row("One record at a time, p99 ack", mid(ours, "ack_latency_us", "p99"), "µs")


def partitions(lab: Lab) -> Iterator[Row]:
    """The same rate of single records to 1,000 partitions and to one."""
    rate = 1000 if lab.quick else 10_000
    load = f"{SINGLE_RECORDS} {CHECKED} --producers 10 --in-flight 5 --rate {rate}"
    one, many = (lab.on_corelane(f"{load} --partitions {count}", (1, 3)) for count in (1, 1000))
    for percentile, name, target in [("p50", "median", Target("at most", 1.5)), ("p99", "p99", None)]:
        figure, reference = (mid(runs, "ack_latency_us", percentile) for runs in (many, one))
        title = f"{rate:,} records/s to 1,000 partitions, {name} ack"
        yield Row(title, figure, "µs", "to one partition", reference, target, cpu(many))


def small_batches(lab: Lab) -> Iterator[Row]:
    """100 connections, each request one 100-byte record for each of 20 of 1,000 partitions, beside Kafka."""
    ours = lab.on_corelane(f"{SMALL_BATCHES} {CHECKED} --max-bytes 3G", (2, 5))
    note_saturation(lab, "Small batches", ours)
    shipped: list[Report] = []
    flushing: list[Report] = []
    if lab.kafka:
        # The runs share a topic: deleting 1,000 partitions would still be costing Kafka during the next one.
        load = f"{SMALL_BATCHES} {UNCHECKED} --max-bytes 768M"
        with lab.running_kafka(lab.kafka) as broker:
            shipped = lab.on_warm(broker, f"{load} --topic shipped", (2, 5), warm_for=45)
            flushing = lab.on_warm(
                broker, f"{load} --topic flushing --topic-config flush.messages=1", (2, 5), warm_for=5
            )

    figure = mid(ours, "per_second")
    for peer, theirs, target in [
        ("Kafka as it ships", shipped, Target("at least", 5)),
        ("Kafka with flush.messages=1", flushing, None),
    ]:
        if theirs:
            yield Row(f"Small batches, {peer}", mid(theirs, "per_second"), "records/s", broker_cpu=cpu(theirs))
        yield Row("Small batches", figure, "records/s", peer, mid_if_any(theirs, "per_second"), target, cpu(ours))


def tls(lab: Lab) -> Iterator[Row]:
    """Bulk and small batches with TLS, beside the same in the clear."""
    if not shutil.which("openssl"):
        lab.note("Skipped TLS: openssl is not installed.")
        return
    for name, load, figure, unit in [
        ("Bulk produce", f"{BULK} {CHECKED} --max-bytes 2G", "mib_per_second", "MiB/s"),
        ("Small batches", f"{SMALL_BATCHES} {UNCHECKED}", "per_second", "records/s"),
    ]:
        timing = (0.5, 1.5)
        plain, secured = lab.on_corelane(load, timing), lab.repeat(partial(run_with_tls, lab, load, timing))
        note_saturation(lab, f"{name} with TLS", secured)
        yield Row(f"{name}, plaintext", mid(plain, figure), unit, broker_cpu=cpu(plain))
        yield Row(f"{name}, TLS", mid(secured, figure), unit, "plaintext", mid(plain, figure), broker_cpu=cpu(secured))
        if CHECKED in load:
            read, reference = (mid(runs, "read_back_mib_per_second") for runs in (secured, plain))
            yield Row("Bulk, read back and checked, TLS", read, unit, "plaintext", reference)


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
    spent = f"{mid(runs, 'start_cpu') * 1000:.0f} ms"
    yield Row("Ready", mid(runs, "ready") * 1000, "ms", target=Target("under", 200, "figure"), broker_cpu=spent)
    yield Row("Idle memory", mid(runs, "resident_mib"), "MiB", target=Target("under", 50, "figure"))
    yield Row("Idle CPU", mid(runs, "idle_cores") * 100, "% of a core", target=Target("under", 1, "figure"))


def commits(lab: Lab) -> Iterator[Row]:
    """Offset commits of 1,000 groups, at full speed and at a fixed rate, beside Kafka."""
    rate = 1000 if lab.quick else 5000
    paced = f"{COMMITS} --rate {rate}"
    ours, ours_paced = (lab.on_corelane(load, (1, 2)) for load in (COMMITS, paced))
    note_saturation(lab, "Commits", ours)
    theirs: list[Report] = []
    theirs_paced: list[Report] = []
    if lab.kafka:
        with lab.running_kafka(lab.kafka) as broker:
            theirs = lab.on_warm(broker, f"{COMMITS} --topic committed", (1, 2), warm_for=25)
            theirs_paced = lab.repeat(lambda: lab.bench(broker, f"{paced} --topic committed", (1, 2)))

    peer = "Kafka as it ships"
    figure, reference = mid(ours, "per_second"), mid_if_any(theirs, "per_second")
    yield Row("Commits of 1,000 groups", figure, "commits/s", peer, reference, broker_cpu=cpu(ours, "commit"))
    for pace, runs, peer_runs in [("at full speed", ours, theirs), (f"at {rate:,}/s", ours_paced, theirs_paced)]:
        for percentile, name in [("p50", "median"), ("p99", "p99")]:
            figure = mid(runs, "ack_latency_us", percentile)
            reference = mid_if_any(peer_runs, "ack_latency_us", percentile)
            yield Row(f"Commit {pace}, {name}", figure, "µs", peer, reference, broker_cpu=cpu(runs, "commit"))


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
    spent = f"{mid(runs, 'start_cpu') * 1000:.0f} ms"
    yield Row(f"Restart until {stored} are served", mid(runs, "served") * 1000, "ms", broker_cpu=spent)
    yield Row(f"Memory with {stored}", mid(runs, "resident_mib"), "MiB")


SCENARIOS: dict[str, Callable[[Lab], Iterator[Row]]] = {
    scenario.__name__.replace("_", "-"): scenario
    for scenario in (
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
    )
}
