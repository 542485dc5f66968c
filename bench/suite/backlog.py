"""Reading a backlog that is in no cache while producers write, by a broker and by a bare copy."""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import references
from bare_copy import copy_mib_per_second
from broker import Broker
from figures import against, mid, note_saturation, plot
from lab import Lab, Report
from loads import BULK, STEADY, UNCHECKED, UNTIL_FULL
from peer import running_peer
from results import CORELANE, SHIPPED, Row, Target

BARE = "no broker"
DRAIN = "drain --topic backlog"
# It then has the core only while the producers' generator sleeps, and adds nothing to their latency.
WHEN_IDLE = ["chrt", "--idle", "0"]


def segments(broker: Broker) -> list[Path]:
    return sorted((broker.home / "data").glob("backlog-*/*.log"))


def evict(lab: Lab, broker: Broker) -> None:
    """Drops the backlog from the page cache, which needs no root once it is synced."""
    lab.output(["sync", "--file-system", str(broker.home)], lab.load_cpu)
    for segment in segments(broker):
        with segment.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def broker_turn(lab: Lab, broker: Broker, live: str, make_cold: Callable[[], None]) -> Callable[[], Report]:
    """Each run's report is the drain's, with those of the producers `before` and `during` it."""
    make_cold()
    # The backlog lasts about this long, since it is read no faster with producers than without.
    seconds = min(lab.bench(broker, DRAIN, None)["seconds"], 5)
    lab.runs[-1]["warm_up"] = True
    window = f"{live} --warmup {0.15 * seconds:.3f}s --duration {0.7 * seconds:.3f}s"

    def once() -> Report:
        make_cold()
        before = lab.bench(broker, window, None)
        with lab.background() as background:
            reading = background.submit(lab.bench, broker, f"{DRAIN} --duration {seconds:.3f}s", None, under=WHEN_IDLE)
            during = lab.bench(broker, window, None)
        lab.output(["sync", "--file-system", str(broker.home)], lab.load_cpu)
        return reading.result() | {"before": before, "during": during}

    return once


def bare_turn(lab: Lab, files: list[Path], mib_per_second: int) -> Callable[[], Report]:
    """The same work for the disk and the loopback, with fio's synced writes in place of the producers."""

    def once() -> Report:
        references.write_fio_file(lab)
        before = references.paced_synced_writes(lab, mib_per_second)
        references.write_fio_file(lab)
        with lab.background() as background:
            writing = background.submit(references.paced_synced_writes, lab, mib_per_second)
            copied = copy_mib_per_second(lab, files, until=writing.done)
        report = {"tool": "suite", "on": BARE, "mib_per_second": copied, "before": before, "during": writing.result()}
        lab.runs.append(report)
        return report

    return once


def backlog(lab: Lab) -> Iterator[Row]:
    """Reading a backlog of 8 GiB that is in no cache while producers write 20 MiB/s, beside Kafka and a bare copy."""
    if shutil.which(WHEN_IDLE[0]) is None:
        lab.note("Skipped the backlog: chrt is not installed.")
        return
    mib, mib_per_second = (256, 4) if lab.quick else (8 << 10, 20)
    # Four segments in each partition, since most of a real backlog is in sealed ones.
    sizes = f"--max-bytes {mib}M --topic-config segment.bytes={(mib << 20) // 64}"
    fill = f"--topic backlog {BULK} {UNCHECKED} {UNTIL_FULL} {sizes}"
    live = f"--topic live {STEADY} --rate {mib_per_second * 1024} --spin 0us"
    with running_peer(lab) as kafka, lab.corelane_broker() as broker:

        def restart() -> None:
            """Corelane keeps a cache of its own, and remembers which segments were read."""
            broker.stop()
            broker.start()
            lab.warm_up(broker, live, 2)
            evict(lab, broker)

        broker.start()
        lab.bench(broker, fill, None)
        our_turn, their_turn = broker_turn(lab, broker, live, restart), None
        if peer := kafka.broker:
            lab.bench(peer, fill, None)
            kafka.warm_up(live, 10)
            their_turn = broker_turn(lab, peer, live, lambda: evict(lab, peer))
        without = bare_turn(lab, segments(broker), mib_per_second) if references.has_fio(lab) else None
        ours, theirs, bare = lab.in_turn(our_turn, their_turn, without)
    lab.note("The backlog is dropped from the page cache before each run. A virtual disk's host may still cache it.")

    title = "Draining a cold backlog"
    note_saturation(lab, title, ours)
    yield from against(title, "mib_per_second", "MiB/s", ours, (SHIPPED, theirs, Target("at least", 1.5)))
    if bare:
        yield Row(title, mid(ours, "mib_per_second"), "MiB/s", BARE, mid(bare, "mib_per_second"))
        lab.note("With no broker, p99 is that of fio's synced writes. Unlike a broker's, it leaves out time overdue.")
    yield Row(title, mid(ours, "mib_per_second"), "MiB/s", "fio", references.sequential_read_mib_per_second(lab))
    series: dict[str, list[Report]] = {}
    for name, runs, target in [(CORELANE, ours, Target("at most", 1.5)), (SHIPPED, theirs, None), (BARE, bare, None)]:
        if runs:
            during, before = ([run[when] for run in runs] for when in ("during", "before"))
            series |= {} if name == BARE else {name: during, f"{name}, before": before}
            figure, reference = (mid(reports, "ack_latency_us", "p99") for reports in (during, before))
            yield Row(f"{title}, p99 ack at {mib_per_second} MiB/s, {name}", figure, "µs", "before", reference, target)
    plot(lab, f"{title}: acknowledgement of {mib_per_second} MiB/s", series)
