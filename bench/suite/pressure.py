"""More connections, and more load, than a broker has memory for."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import wire
from broker import Broker, Failure, seconds_until
from figures import cpu, mid, note_saturation, plot
from lab import Lab, Report
from loads import BULK, CHECKED, SINGLE_RECORDS, UNCHECKED, UNTIL_FULL
from results import CORELANE, Median, Row, Target

LIMIT = "memory.limit.bytes"
WITHIN_LIMIT = Target("at most", 1)
CONNECTIONS = 10_000
# The broker keeps about half of its open-file limit for storage.
FILES_PER_CONNECTION = 2
CONNECTIONS_LIMIT_MIB = 256
OVERLOAD_FACTOR = 10
CROWD = "--partitions 16 --record-size 1K --batch-records 256 --in-flight 5 --idempotent --spin 0us"
# One round of requests over so many connections is itself long, and a run must span several.
TIMING = (2, 4)
RECORDS_PER_MIB = 1024
ESTABLISHED = "01"


class Overload(NamedTuple):
    producers: int
    """Each may have 1.25 MiB unanswered, so that together they far exceed the limit."""
    limit_mib: int
    crash_mib: int

    def limit(self, broker: Broker) -> None:
        broker.configure({LIMIT: self.limit_mib << 20})


def connections(lab: Lab) -> Iterator[Row]:
    """10,000 connections that all produce, at full speed and at a fixed rate, under a memory limit."""
    count = 100 if lab.quick else CONNECTIONS
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= files < count * FILES_PER_CONNECTION:
        lab.note(f"{count:,} connections need `ulimit -Hn {count * FILES_PER_CONNECTION}`, and it is {files}.")
        count = files // FILES_PER_CONNECTION * 9 // 10

    def limit(broker: Broker) -> None:
        broker.configure({LIMIT: CONNECTIONS_LIMIT_MIB << 20})

    crowd, rate = f"--producers {count} --partitions 16 --in-flight 1 {CHECKED}", 2 * count
    full, paced = lab.in_turn(
        lab.turn(f"{crowd} --record-size 1K --batch-records 16 --max-bytes 3G", TIMING, limit),
        lab.turn(f"{crowd} {SINGLE_RECORDS} --rate {rate} --spin 0us", TIMING, limit),
    )
    title = f"{count:,} connections, each with a 16 KiB batch in flight"
    note_saturation(lab, title, full)
    yield Row(title, mid(full, "mib_per_second"), "MiB/s", cpu=cpu(full))
    yield Row(f"{title}, p99 ack", mid(full, "ack_latency_us", "p99"), "µs")
    peak = mid(full, "broker", "peak_memory_mib")
    yield Row(f"{title}, peak memory", peak, "MiB", LIMIT, CONNECTIONS_LIMIT_MIB, WITHIN_LIMIT)

    title = f"{count:,} connections, each with 2 records/s"
    yield Row(title, mid(paced, "per_second"), "records/s", cpu=cpu(paced))
    for percentile, name in [("p50", "median"), ("p99", "p99")]:
        yield Row(f"{title}, {name} ack", mid(paced, "ack_latency_us", percentile), "µs")
    peak = mid(paced, "broker", "peak_memory_mib")
    yield Row(f"{title}, peak memory", peak, "MiB", LIMIT, CONNECTIONS_LIMIT_MIB, WITHIN_LIMIT)
    plot(lab, f"{title}: acknowledgement", {CORELANE: paced})


def unread_mib(broker: Broker) -> float:
    """What clients have written and the broker has not read: the kernel's queues at both ends."""
    port, queued = f":{broker.port:04X}", 0
    for line in Path("/proc/net/tcp").read_text().splitlines()[1:]:
        _, local, remote, state, queues, *_ = line.split()
        to_send, to_read = (int(queue, 16) for queue in queues.split(":"))
        if state == ESTABLISHED:
            queued += to_read if local.endswith(port) else to_send if remote.endswith(port) else 0
    return queued / 2**20


def overload_once(lab: Lab, size: Overload, rate: int) -> Report:
    """A timed run, and then one through a crash. The generator sends again only what had no answer."""
    load = f"{CROWD} --producers {size.producers} --rate {rate}"
    with lab.background() as background, lab.corelane_broker() as broker:
        size.limit(broker)
        broker.start()
        idle = broker.resident_mib()
        timed, unread = background.submit(lab.bench, broker, f"{load} {UNCHECKED} --max-bytes 0", TIMING), []
        while not timed.done():
            time.sleep(0.25)
            unread.append(unread_mib(broker))
        report = timed.result()
        report["unread_mib"] = median([mib for mib in unread if mib] or [0])

        load += f" --topic crash {CHECKED} {UNTIL_FULL} --max-bytes {size.crash_mib}M"
        crashing = background.submit(lab.bench, broker, load, None, watched=False)
        with broker.connect() as connection:

            def is_time() -> bool:
                stored = sum(wire.offsets(connection, "crash", 16) or [])
                return crashing.done() or stored >= size.crash_mib * RECORDS_PER_MIB / 4

            seconds_until(is_time, "the broker to store a quarter of the load", 0.01)
        peak = broker.peak_mib()
        broker.kill()
        broker.start()
        checked = crashing.result()
        if not checked["interruptions"]:
            raise Failure("the load ended before the broker was killed")
        report |= {
            "idle_mib": idle,
            "peak_mib": peak,
            "peak_mib_after_restart": broker.peak_mib(),
            "checked": checked["records_checked"],
            "lost": checked["records_stored"] - checked["records_checked"],
        }
    return report


def overload(lab: Lab) -> Iterator[Row]:
    """Ten times the load that the broker can take, under a small memory limit, and through a kill -9."""
    size = Overload(20, 16, 64) if lab.quick else Overload(400, 128, 2048)
    capacity = mid(lab.repeat(lab.turn(f"{BULK} {UNCHECKED}", (0.3, 1), size.limit)), "mib_per_second")
    due = capacity * OVERLOAD_FACTOR
    runs = lab.repeat(lambda: overload_once(lab, size, max(round(due * RECORDS_PER_MIB), 1)))
    accepted, unread = mid(runs, "mib_per_second"), mid(runs, "unread_mib")
    lab.note(
        f"Overload: records fall due at {OVERLOAD_FACTOR} times the rate that 4 producers reach. No client can put that "
        "on the wire: once TCP's buffers are full it writes only as fast as the broker reads, and the rest is never "
        "sent. kill -9 tests the process, and not the disk's cache."
    )
    if unread < size.limit_mib:
        lab.note(f"Overload: less than {LIMIT} waited to be read, so the generator pressed the broker only lightly.")

    yield Row(f"Overload, offered by the schedule of {size.producers} producers", due, "MiB/s")
    yield Row("Overload, sent and accepted", accepted, "MiB/s", "4 producers", capacity, cpu=cpu(runs))
    unsent = Median(100 * run["unsent"] / (run["unsent"] + run["records_stored"]) for run in runs)
    yield Row("Overload, held back by TCP and never sent", unsent, "% of offered")
    yield Row("Overload, sent and waiting in TCP's buffers", unread, "MiB", LIMIT, size.limit_mib)
    yield Row("Overload, memory before any load", mid(runs, "idle_mib"), "MiB")
    for name, key in [("peak memory", "peak_mib"), ("peak memory after the restart", "peak_mib_after_restart")]:
        yield Row(f"Overload, {name}", mid(runs, key), "MiB", LIMIT, size.limit_mib, WITHIN_LIMIT)
    yield Row("Overload, read back and checked after kill -9", mid(runs, "checked"), "records")
    yield Row("Overload, acknowledged and lost", mid(runs, "lost"), "records", target=Target("at most", 0, "figure"))
