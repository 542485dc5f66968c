"""The headline loads from a real client: librdkafka, through kcat."""

import base64
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO

import wire
from broker import Broker, Failure, cpu_seconds, on_cpu, seconds_until
from figures import against, cpu_per_gib, cpu_us_each, note_saturation
from lab import Lab, Report, Timing
from peer import come_to_rest, running_peer
from results import FLUSHING, SHIPPED, Row, Target


@dataclass(frozen=True)
class Load:
    producers: int
    partitions: int
    record_bytes: int
    settings: str
    is_read: bool = False


# Without stickiness each record goes to a partition at random, as keyed ones would.
SMALL = Load(
    producers=10,
    partitions=1000,
    record_bytes=100,
    settings="linger.ms=0 sticky.partitioning.linger.ms=0 batch.num.messages=1 queue.buffering.max.messages=2000",
)
BULK = Load(
    producers=1,
    partitions=16,
    record_bytes=1024,
    settings="linger.ms=5 batch.num.messages=256 queue.buffering.max.messages=30000",
    is_read=True,
)


def start_producer(stack: ExitStack, lab: Lab, broker: Broker, topic: str, load: Load) -> list[subprocess.Popen[bytes]]:
    """Returns the processes: an endless source of lines, and kcat."""
    line = base64.b64encode(os.urandom(load.record_bytes)).decode()[: load.record_bytes]
    command = [
        "kcat",
        "-P",
        "-b",
        broker.address,
        "-t",
        topic,
        *(f"-X{it}" for it in ["acks=all", *load.settings.split()]),
    ]
    with on_cpu(lab.load_cpu):
        source = stack.enter_context(subprocess.Popen(["yes", line], stdout=subprocess.PIPE))
        stack.callback(source.kill)
        kcat = stack.enter_context(subprocess.Popen(command, stdin=source.stdout))
        stack.callback(kcat.kill)
    return [source, kcat]


def start_consumer(stack: ExitStack, lab: Lab, broker: Broker, topic: str, tally: IO[bytes]) -> subprocess.Popen[bytes]:
    """It writes a byte to `tally` for each new record."""
    command = ["kcat", "-C", "-q", "-b", broker.address, "-t", topic, "-o", "end", "-f", "."]
    # Or it pauses for a second each time that its queue is full.
    command += ["-Xqueued.max.messages.kbytes=1000000", "-Xqueued.min.messages=1000000"]
    with on_cpu(lab.load_cpu):
        kcat = stack.enter_context(subprocess.Popen(command, stdout=tally))
    stack.callback(kcat.kill)
    return kcat


def produce(lab: Lab, broker: Broker, topic: str, load: Load, timing: Timing) -> Report:
    """The rate is how fast the partitions' ends move, since kcat reports none."""
    with ExitStack() as stack:
        connection = stack.enter_context(broker.connect())
        tally = stack.enter_context(tempfile.TemporaryFile())

        def stored() -> int:
            if (ends := wire.offsets(connection, topic, load.partitions)) is None:
                raise Failure(f"the broker does not serve every partition of {topic}")
            return sum(ends)

        def sample() -> tuple[float, ...]:
            if any(process.poll() is not None for process in processes):
                raise Failure("kcat ended before its time")
            own = sum(cpu_seconds(it.pid) for it in processes)
            return stored(), os.fstat(tally.fileno()).st_size, time.monotonic(), broker.cpu_seconds(), own

        seconds_until(lambda: wire.offsets(connection, topic, load.partitions) is not None, "the topic", 0.05)
        first = stored()
        processes = [it for _ in range(load.producers) for it in start_producer(stack, lab, broker, topic, load)]
        if load.is_read:
            processes.append(start_consumer(stack, lab, broker, topic, tally))
        seconds_until(lambda: stored() > first, "kcat to produce", 0.05)
        time.sleep(lab.seconds(timing[0]))
        before = sample()
        time.sleep(lab.seconds(timing[1]))
        records, read, seconds, spent, own = (now - then for now, then in zip(sample(), before, strict=True))
    report = {
        "tool": "kcat",
        "on": broker.home.name,
        "topic": topic,
        "settings": load.settings,
        "per_second": records / seconds,
        "consumed_per_second": read / seconds,
        "mib_per_second": records * load.record_bytes / 2**20 / seconds,
        "generator_cores": own / seconds,
        "broker": {"cores": spent / seconds, "cpu_us_each": spent * 1e6 / records if records else None},
    }
    lab.runs.append(report)
    return report


def create(lab: Lab, broker: Broker, topic: str, load: Load, *options: str) -> None:
    lab.command(broker, "topic", "create", topic, f"--partitions={load.partitions}", *options)


def on_corelane(lab: Lab, load: Load, timing: Timing) -> Report:
    with lab.corelane_broker() as broker:
        broker.start()
        create(lab, broker, "ours", load)
        return produce(lab, broker, "ours", load, timing)


def on_kafka(lab: Lab, broker: Broker, topic: str, load: Load, timing: Timing) -> Report:
    report = produce(lab, broker, topic, load, timing)
    come_to_rest(lab, broker)
    return report


def compare(lab: Lab, load: Load, timing: Timing, warm_for: float) -> list[list[Report]]:
    """Corelane, Kafka as it ships, and Kafka syncing."""
    with running_peer(lab) as kafka:
        turns: list[partial[Report] | None] = [None, None]
        if broker := kafka.broker:
            turns = []
            for topic, options, seconds in [("shipped", [], warm_for), ("flushing", ["--set=flush.messages=1"], 2)]:
                create(lab, broker, topic, load, *options)
                on_kafka(lab, broker, topic, load, (0, seconds))["warm_up"] = True
                turns.append(partial(on_kafka, lab, broker, topic, load, timing))
        return lab.in_turn(partial(on_corelane, lab, load, timing), *turns)


def librdkafka(lab: Lab) -> Iterator[Row]:
    """Single-record batches to 1,000 partitions, and bulk, from librdkafka, beside Kafka."""
    if shutil.which("kcat") is None:
        lab.note("Skipped librdkafka: kcat is not installed.")
        return
    version = re.search(r"librdkafka [\d.]+", lab.output(["kcat", "-V"], lab.load_cpu))
    lab.note(
        f"kcat has {version[0] if version else 'librdkafka'}. It sends one partition in each request, so its small "
        "batches are the load of one record per request, and have that load's targets. Its records have no keys."
    )
    ours, shipped, flushing = compare(lab, SMALL, (1, 3), warm_for=40)
    title = "librdkafka, batches of one record to 1,000 partitions"
    note_saturation(lab, title, ours)
    peers = (SHIPPED, shipped, Target("at least", 3)), (FLUSHING, flushing, Target("at least", 10))
    yield from against(title, "per_second", "records/s", ours, *peers)
    # What the rates cannot show where librdkafka is the limit.
    if (figure := cpu_us_each(ours)) is not None:
        yield Row(f"{title}, broker CPU", figure, "µs/record", SHIPPED, cpu_us_each(shipped))

    ours, shipped, flushing = compare(lab, BULK, (1.5, 3), warm_for=10)
    title = "librdkafka, bulk read as it arrives"
    note_saturation(lab, title, ours)
    yield from against(title, "mib_per_second", "MiB/s", ours, (SHIPPED, shipped, None), (FLUSHING, flushing, None))
    reference = cpu_per_gib(shipped) if shipped else None
    yield Row(f"{title}, broker CPU", cpu_per_gib(ours), "s/GiB", SHIPPED, reference, Target("at most", 1 / 3))
