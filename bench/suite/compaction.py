"""Compaction beside a plain copy of the same files, and what it costs producers."""

import json
import shutil
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from broker import Broker, Failure, seconds_until
from figures import cpu, mid, plot
from lab import Lab, Report
from loads import UNCHECKED, UNTIL_FULL
from peer import come_to_rest, running_peer
from results import CORELANE, SHIPPED, Cpu, Median, Row, Target

TOPIC = "table"
# No dirty ratio is above 1, so the cleaner works only when it is asked to.
FILL = (
    f"--topic {TOPIC} --topic-config cleanup.policy=compact --topic-config min.cleanable.dirty.ratio=1 "
    "--partitions 1 --producers 1 --consumers 0 --record-size 1K --batch-records 64 --warmup 0s --duration 600s"
)
DEDUPE_BUFFER_MIB = 128


def records(lab: Lab) -> int:
    return 2**15 if lab.quick else 2**21


def fill(lab: Lab, broker: Broker, keys: int) -> None:
    """Each record's key is drawn at random from `keys`."""
    broker.start()
    lab.bench(broker, f"{FILL} --keys {keys} --max-bytes {records(lab)}K", None)
    # A restart completes the files, and resets the peak of memory.
    broker.stop()
    broker.start()


def segments(broker: Broker) -> list[Path]:
    return sorted((broker.home / "data" / f"{TOPIC}-0").glob("*.log"))


def copy_seconds(lab: Lab, broker: Broker) -> float:
    """Until the copies are durable, as the cleaner's output is. Direct writes left nothing in the page cache."""
    target = broker.home / "copies"
    target.mkdir()
    began = time.monotonic()
    lab.output(["cp", "--reflink=never", *map(str, segments(broker)), str(target)], lab.broker_cpu)
    lab.output(["sync", *map(str, target.iterdir())], lab.broker_cpu)
    seconds = time.monotonic() - began
    shutil.rmtree(target)
    lab.output(["sync", "--file-system", str(broker.home)], lab.broker_cpu)
    return seconds


def compact_seconds(broker: Broker) -> float:
    settings = dict(line.split("=", 1) for line in broker.config.read_text().splitlines())
    url = f"http://{settings['admin.listener']}/v1/topics/{TOPIC}/compaction"
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    began = time.monotonic()
    try:
        with without_proxy.open(url, data=b"", timeout=600) as response:
            (status,) = json.load(response)["partitions"]
    except OSError as error:
        raise Failure(f"compacting failed: {error}") from None
    if status["dirty_bytes"] or status["uncleanable_bytes"]:
        raise Failure(f"compacting left work undone: {status}")
    return time.monotonic() - began


def compact_once(lab: Lab, keys: int, *, copy: bool) -> Report:
    with lab.corelane_broker() as broker:
        fill(lab, broker, keys)
        report: Report = {"keys": keys, "mib": sum(file.stat().st_size for file in segments(broker)) / 2**20}
        if copy:
            report["copy_seconds"] = copy_seconds(lab, broker)
        resident, before = broker.resident_mib(), broker.cpu_seconds()
        report["seconds"] = compact_seconds(broker)
        report |= {"cpu_seconds": broker.cpu_seconds() - before, "memory_mib": broker.peak_mib() - resident}
        report["mib_left"] = sum(file.stat().st_size for file in segments(broker)) / 2**20
    lab.runs.append({"tool": "suite", **report})
    return report


def speed(runs: list[Report], seconds: str = "seconds") -> Median:
    return Median(run["mib"] / run[seconds] for run in runs)


def spent(runs: list[Report]) -> Cpu:
    return Cpu(f"{mid(runs, 'cpu_seconds'):.2f} s")


def compaction(lab: Lab) -> Iterator[Row]:
    """2 GiB of 1 KiB records with a tenth as many keys, beside cp; then with ten times the keys."""
    few_keys, many_keys = records(lab) // 10, records(lab)
    few = lab.repeat(lambda: compact_once(lab, few_keys, copy=True))
    title, copying = f"Compacting {mid(few, 'mib'):,.0f} MiB with {few_keys:,} keys", speed(few, "copy_seconds")
    yield Row(title, speed(few), "MiB/s", "cp and sync", copying, Target("at least", 0.5), spent(few))

    many = lab.repeat(lambda: compact_once(lab, many_keys, copy=False))
    title, seconds = f"Compacting with {many_keys:,} keys to draw from", mid(few, "seconds")
    yield Row(title, mid(many, "seconds"), "s", "a tenth of the keys", seconds, Target("at most", 10), spent(many))
    memory, buffer = mid(many, "memory_mib"), "log.cleaner.dedupe.buffer.size"
    yield Row("Memory that it adds", memory, "MiB", buffer, DEDUPE_BUFFER_MIB, Target("at most", 1))


def compact_on_kafka(lab: Lab, broker: Broker, count: int) -> Report:
    """Kafka cannot be asked to compact. Its last segment is sealed, and the dirty ratio then lowered."""
    keyed = f"{FILL} --keys {count // 10}"
    lab.bench(broker, f"{keyed} --max-bytes {count}K", None)
    lab.command(broker, "topic", "alter", TOPIC, "--set=segment.ms=1")

    def is_sealed() -> bool:
        lab.bench(broker, f"--topic {TOPIC} --partitions 1 --keys 1 {UNCHECKED} {UNTIL_FULL} --max-bytes 1K", None)
        return int(segments(broker)[-1].stem) >= count

    def is_compacted() -> bool:
        lines = (broker.home / "data" / "cleaner-offset-checkpoint").read_text().splitlines()
        return any(line.startswith(f"{TOPIC} ") and int(line.split()[2]) >= count for line in lines)

    seconds_until(is_sealed, "Kafka to seal its segment", 0.1)
    come_to_rest(lab, broker)
    if is_compacted():
        raise Failure("Kafka compacted before it was timed")
    report: Report = {"mib": sum(file.stat().st_size for file in segments(broker)) / 2**20}
    before = broker.cpu_seconds()
    lab.command(broker, "topic", "alter", TOPIC, "--set=min.cleanable.dirty.ratio=0.01")
    report["seconds"] = seconds_until(is_compacted, "Kafka to compact", 0.005)
    report["cpu_seconds"] = broker.cpu_seconds() - before
    report["mib_left"] = sum(file.stat().st_size for file in segments(broker)) / 2**20
    lab.runs.append({"tool": "suite", "on": broker.home.name, **report})
    lab.command(broker, "topic", "delete", TOPIC)
    seconds_until(lambda: not segments(broker), "Kafka to delete the topic", 0.05)
    come_to_rest(lab, broker)
    return report


def compaction_kafka(lab: Lab) -> Iterator[Row]:
    """Compacting 2 GiB of 1 KiB records with a tenth as many keys, beside Kafka."""
    with running_peer(lab, lambda broker: broker.configure({"log.cleaner.backoff.ms": 20})) as kafka:
        their_turn = None
        if kafka.broker:
            compact_on_kafka(lab, kafka.broker, records(lab) // 2)
            their_turn = partial(compact_on_kafka, lab, kafka.broker, records(lab))
            lab.note("Kafka's cleaner reads from the page cache, and Corelane's from the disk.")
        ours, theirs = lab.in_turn(partial(compact_once, lab, records(lab) // 10, copy=False), their_turn)
    title = f"Compacting {mid(ours, 'mib'):,.0f} MiB with a tenth as many keys as records"
    if theirs:
        yield Row(f"{title}, {SHIPPED}", speed(theirs), "MiB/s", cpu=spent(theirs))
    yield Row(
        title, speed(ours), "MiB/s", SHIPPED, speed(theirs) if theirs else None, Target("at least", 3), spent(ours)
    )


def while_cleaning(lab: Lab) -> Iterator[Row]:
    """Single records at a fixed rate, with the cleaner at rest and at work on the same core and disk."""
    rate = 500 if lab.quick else 5000
    load = f"--topic live --partitions 1 --producers 10 --consumers 0 --record-size 100 --batch-records 1 --rate {rate}"
    timing = (0.3, 1.5)

    def once() -> tuple[Report, Report]:
        with ThreadPoolExecutor(1) as background, lab.corelane_broker() as broker:
            # With this many keys the cleaner both reads and writes a great deal.
            fill(lab, broker, records(lab))
            at_rest = lab.bench(broker, load, (1, timing[1]))
            compacting = background.submit(compact_seconds, broker)
            at_work = lab.bench(broker, load, timing)
            if compacting.done():
                lab.note("A compaction ended before the load did, so its effect on producers may be larger than shown.")
            at_work["compaction_seconds"] = compacting.result()
        return at_rest, at_work

    resting, working = map(list, zip(*lab.repeat(once), strict=True))
    title = f"{rate:,} records/s while compacting"
    plot(lab, f"{title}: acknowledgement", {CORELANE: working, "cleaner at rest": resting})
    for percentile, name, target in [("p50", "median", None), ("p99", "p99", Target("at most", 1.5))]:
        at_rest, at_work = (mid(runs, "ack_latency_us", percentile) for runs in (resting, working))
        yield Row(f"{title}, {name} ack", at_work, "µs", "cleaner at rest", at_rest, target, cpu(working))
