"""What stored data costs: deleting it, and starting with it after a crash."""

from collections.abc import Callable, Iterator
from functools import partial

import wire
from broker import Broker, Failure
from figures import cpu, mid, mid_if_any, plot
from lab import Lab, Report
from loads import BULK, PARTITIONS, STEADY, UNCHECKED, UNTIL_FULL
from peer import Peer, come_to_rest, running_peer
from results import CORELANE, SHIPPED, Cpu, Row, Target


def retention(lab: Lab) -> Iterator[Row]:
    """Latency at 25 and 100 MiB/s before a topic reaches retention.bytes, and while its segments are being deleted."""
    for sizes in [(16, 1, 4)] if lab.quick else [(25, 8, 32), (100, 16, 96)]:
        yield from retention_at(lab, *sizes)


def retention_at(lab: Lab, mib_per_second: int, segment_mib: int, kept_mib: int) -> Iterator[Row]:
    settings = f"--topic-config segment.bytes={segment_mib << 20} --topic-config retention.bytes={kept_mib << 20}"
    load, timing = f"--topic kept {STEADY} --rate {mib_per_second * 1024}", (2, 8)

    def once() -> tuple[Report, Report]:
        with lab.corelane_broker() as broker:
            check_ms = 100 if lab.quick else 1000
            broker.configure({"log.retention.check.interval.ms": check_ms, "log.initial.task.delay.ms": 0})
            broker.start()

            def deleted() -> int:
                with broker.connect() as connection:
                    return sum(wire.offsets(connection, "kept", PARTITIONS, wire.EARLIEST) or [])

            before = lab.bench(broker, f"{load} {settings}", timing)
            if deleted():
                raise Failure("segments were deleted before the topic reached its limit")
            # A segment goes once the rest reach the limit. Stop just there, so that deleting has no backlog.
            room = PARTITIONS * (kept_mib + segment_mib) - before["records_stored"] // 1024
            lab.bench(broker, f"--topic kept {BULK} {UNCHECKED} {UNTIL_FULL} --max-bytes {room}M", None)
            during = lab.bench(broker, load, timing)
            during["deleted_mib"] = deleted() / 1024
            if not during["deleted_mib"]:
                raise Failure("no segment was deleted after the topic reached its limit")
        return before, during

    before, during = map(list, zip(*lab.repeat(once), strict=True))
    title, earlier = f"{mib_per_second} MiB/s while retention deletes", "before the limit"
    plot(lab, f"{title}: acknowledgement", {CORELANE: during, earlier: before})
    for percentile, name, target in [("p50", "median", None), ("p99", "p99", Target("at most", 1.2))]:
        figure, reference = (mid(runs, "ack_latency_us", percentile) for runs in (during, before))
        yield Row(f"{title}, {name} ack", figure, "µs", earlier, reference, target, cpu(during))
    yield Row(f"{title}, deleted in segments of {segment_mib} MiB", mid(during, "deleted_mib"), "MiB")


def crash_turn(lab: Lab, broker: Broker, partitions: int, mib: int) -> Callable[[], Report]:
    """Fills the broker. Each run then writes a little more, kills it at once, and times its return."""
    load = f"--topic stored --partitions {partitions} --partitions-per-request 4 --batch-records 64 {UNCHECKED}"
    lab.bench(broker, f"{load} {UNTIL_FULL} --max-bytes {mib}M", None)

    def once() -> Report:
        lab.bench(broker, f"{load} {UNTIL_FULL} --max-bytes {min(mib // 4, 256)}M", None)
        with broker.connect() as connection:
            ends = wire.offsets(connection, "stored", partitions)
        if ends is None:
            raise Failure("the broker did not serve every partition before it was killed")
        broker.kill()
        broker.launch()
        seconds = broker.wait_until(lambda connection: wire.offsets(connection, "stored", partitions) == ends)
        report = {"tool": "suite", "on": broker.home.name, "mib": mib, "seconds": seconds, "cpu": broker.cpu_seconds()}
        lab.runs.append(report)
        come_to_rest(lab, broker)
        return report

    return once


def recovery(lab: Lab) -> Iterator[Row]:
    """From a start after kill -9 until 1,000 partitions with 10 GiB are served, beside Kafka and a tenth of the data."""
    partitions, mib = (100, 160) if lab.quick else (1000, 10 << 10)

    def crashes(kafka: Peer, size: int) -> list[list[Report]]:
        with lab.corelane_broker() as broker:
            broker.start()
            turn = partial(crash_turn, lab, partitions=partitions, mib=size)
            return lab.in_turn(turn(broker), turn(kafka.broker) if kafka.broker else None)

    small, _ = crashes(Peer(lab, None), mib // 10)
    with running_peer(lab) as kafka:
        ours, theirs = crashes(kafka, mib)
    lab.note("A broker is ready once every partition ends where it did before the kill. The page cache is kept.")
    title = f"Ready after kill -9 with {mib:,} MiB in {partitions:,} partitions"
    figure, spent = mid(ours, "seconds"), Cpu(f"{mid(ours, 'cpu'):.2f} s")
    yield Row(title, figure, "s", SHIPPED, mid_if_any(theirs, "seconds"), Target("at most", 0.05), spent)
    yield Row(title, figure, "s", "a tenth of the data", mid(small, "seconds"), Target("at most", 10), spent)
