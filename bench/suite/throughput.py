"""Further loads on which Corelane is compared with Kafka, and with itself at ten times the size."""

from collections.abc import Callable, Iterator

import references
from broker import Broker, Failure
from figures import against, cpu, cpu_per_gib, mid, mid_if_any, note_saturation, plot
from lab import Lab, Report, Timing
from loads import BULK, FLUSH, SMALL_BATCHES, UNCHECKED, UNTIL_FULL, small_batch_load
from peer import running_peer
from results import CORELANE, FLUSHING, SHIPPED, Row, Target

# A consumer that gets less than this share of what is produced is falling behind.
KEEPING_UP = 0.9
CACHING = "Corelane with write.caching=true"
END_TO_END = "end_to_end_latency_us"


def in_steady_state(lab: Lab, options: str, timing: Timing, settings: str = "") -> Callable[[], Report]:
    """A turn of small batches on a topic with so much in it that its tails are being flushed, as they are for good."""
    fill = f"{SMALL_BATCHES} {UNCHECKED} {UNTIL_FULL} --max-bytes {'1M' if lab.quick else '128M'} {settings}"
    return lab.turn(f"{options} --topic steady", timing, first=f"{fill} --topic steady")


def bulk_live(lab: Lab) -> Iterator[Row]:
    """The bulk load, read and checked as it arrives: MiB/s and broker CPU per GiB, beside the limits and Kafka."""
    limit = yield from references.bulk_limit(lab)
    load, timing = f"{BULK} --consumers 4 --max-bytes 8G", (1, 4)
    with running_peer(lab) as kafka:
        ours, shipped, flushing = lab.in_turn(
            lab.turn(load, timing), kafka.turn(load, timing, warm_for=20), kafka.turn(f"{load} {FLUSH}", timing, 3)
        )
    title = "Bulk, read as it arrives"
    note_saturation(lab, title, ours)
    for name, runs in [(CORELANE, ours), (SHIPPED, shipped), (FLUSHING, flushing)]:
        for run in runs:
            run["delivered_mib_per_second"] = min(run["per_second"], run["consumed_per_second"]) / 1024
        if runs and (share := mid(runs, "consumed_per_second") / (mid(runs, "per_second") or 1)) < KEEPING_UP:
            lab.note(f"{title}, {name}: consumers got {share:.0%} of what was produced, and theirs is the rate shown.")
    field = "delivered_mib_per_second"
    yield Row(title, mid(ours, field), "MiB/s", references.LIMIT, limit, Target("at least", 0.85), cpu(ours))
    yield from against(title, field, "MiB/s", ours, (SHIPPED, shipped, None), (FLUSHING, flushing, None))
    for peer, theirs, target in [(SHIPPED, shipped, Target("at most", 1 / 3)), (FLUSHING, flushing, None)]:
        reference = cpu_per_gib(theirs) if theirs else None
        yield Row(f"{title}, broker CPU", cpu_per_gib(ours), "s/GiB", peer, reference, target)


def bulk_sustained(lab: Lab) -> Iterator[Row]:
    """20 GiB of the bulk load with acks=1, beside the limits and Kafka."""
    limit = yield from references.bulk_limit(lab)
    size = "128M" if lab.quick else "20G"
    load = f"{BULK} {UNCHECKED} --acks 1"
    with running_peer(lab) as kafka:
        kafka.warm_up(f"{load} --max-bytes 4G", 15)
        load += f" {UNTIL_FULL} --max-bytes {size}"
        ours, theirs = lab.in_turn(lab.turn(load, None), kafka.turn(load, None))
    title, near = f"Bulk with acks=1, writing {size[:-1]} {size[-1]}iB", Target("at least", 0.9)
    note_saturation(lab, title, ours)
    yield Row(title, mid(ours, "mib_per_second"), "MiB/s", references.LIMIT, limit, near, cpu(ours))
    times = 3.0
    if limit and theirs and (possible := near.bound * limit / mid(theirs, "mib_per_second")) < times:
        lab.note(f"{title}: three times Kafka's rate is beyond the limit, so the target is {near.bound} of the limit.")
        times = possible
    yield from against(title, "mib_per_second", "MiB/s", ours, (SHIPPED, theirs, Target("at least", times)))


def single_records(lab: Lab) -> Iterator[Row]:
    """The small-batch load with one record in each request, beside Kafka."""
    load, timing = f"{small_batch_load(per_request=1)} {UNCHECKED}", (1, 4)
    with running_peer(lab) as kafka:
        ours, shipped, flushing = lab.in_turn(lab.turn(load, timing), *kafka.both_turns(load, timing, warm_for=45))
    note_saturation(lab, "One record per request", ours)
    peers = (SHIPPED, shipped, Target("at least", 3)), (FLUSHING, flushing, Target("at least", 10))
    yield from against("One record per request", "per_second", "records/s", ours, *peers)


def paced_small_batches(lab: Lab) -> Iterator[Row]:
    """End-to-end latency of small batches at half of Kafka's highest rate, as it ships and syncing."""
    load, timing = f"{SMALL_BATCHES} --consumers 1", (2, 10)
    with running_peer(lab) as kafka:
        maxima = [mid_if_any(runs, "per_second") for runs in lab.in_turn(*kafka.both_turns(load, (2, 4), warm_for=45))]
        if any(maximum is not None and maximum <= 0 for maximum in maxima) and not lab.quick:
            raise Failure("Kafka acknowledged nothing while its highest rate was measured")
        fast, slow = (max(round(maximum / 2), 1) if maximum else 2000 for maximum in maxima)
        at_fast, at_slow = (f"{load} --full-requests --rate {rate}" for rate in (fast, slow))
        ours, shipped, caching, ours_slow, flushing = lab.in_turn(
            in_steady_state(lab, at_fast, timing),
            kafka.turn(f"{at_fast} --topic shipped", timing, warm_for=5),
            in_steady_state(lab, at_fast, timing, "--topic-config write.caching=true"),
            in_steady_state(lab, at_slow, timing),
            kafka.turn(f"{at_slow} --topic flushing", timing),
        )
    for peer, maximum in zip([SHIPPED, FLUSHING], maxima, strict=True):
        if maximum is None:
            lab.note("Without Kafka, paced small batches run at a set rate.")
        else:
            yield Row(f"Small batches with a consumer, {peer}", maximum, "records/s")
    for rate, series in [
        (fast, {CORELANE: ours, CACHING: caching, SHIPPED: shipped}),
        (slow, {CORELANE: ours_slow, FLUSHING: flushing}),
    ]:
        plot(lab, f"Small batches at {rate:,} records/s: end to end", series, END_TO_END)
        for name, runs in series.items():
            if any(run["unsent"] for run in runs):
                lab.note(f"{name} did not sustain {rate:,} records/s in every run, so its latency is understated.")
    for title, runs, peer, theirs, bound in [
        (f"{fast:,} records/s", ours, SHIPPED, shipped, 1),
        (f"{fast:,} records/s with write.caching=true", caching, SHIPPED, shipped, 1 / 3),
        (f"{slow:,} records/s", ours_slow, FLUSHING, flushing, 0.1),
    ]:
        for percentile, name in [("p99", "p99"), ("p999", "p99.9")]:
            figure, reference = mid(runs, END_TO_END, percentile), mid_if_any(theirs, END_TO_END, percentile)
            name = f"Small batches at {title}, {name} end to end"
            yield Row(name, figure, "µs", peer, reference, Target("at most", bound), cpu(runs))


def busy_memory(lab: Lab) -> Iterator[Row]:
    """Peak resident memory under the small-batch load at full speed, beside Kafka."""
    load, timing = f"{SMALL_BATCHES} {UNCHECKED}", (1, 5)
    with running_peer(lab) as kafka:
        ours, theirs = lab.in_turn(lab.turn(load, timing), kafka.turn(f"{load} --topic busy", timing, warm_for=20))
    lab.note("Resident memory leaves out the page cache, which Kafka writes through and Corelane does not.")
    figure, reference = mid(ours, "broker", "peak_memory_mib"), mid_if_any(theirs, "broker", "peak_memory_mib")
    title = "Peak memory with 1,000 busy partitions"
    yield Row(title, figure, "MiB", SHIPPED, reference, Target("at most", 0.2), cpu(ours))


def scaling(lab: Lab) -> Iterator[Row]:
    """The small-batch load with ten times the partitions, with ten times the connections, and on two shards."""
    producers, partitions = (10, 100) if lab.quick else (100, 1000)
    shapes = [(producers, partitions), (producers, 10 * partitions), (10 * producers, partitions)]
    base, *larger = lab.in_turn(*(lab.turn(f"{small_batch_load(*shape)} {UNCHECKED}", (2, 4)) for shape in shapes))
    usual = f"{producers} producers, {partitions:,} partitions"
    for (count, width), runs in zip(shapes[1:], larger, strict=True):
        title = f"Small batches, {count:,} producers, {width:,} partitions"
        note_saturation(lab, title, runs)
        yield Row(title, mid(runs, "per_second"), "records/s", usual, mid(base, "per_second"), cpu=cpu(runs))
        for name, field, unit, bound in [
            ("CPU", "cpu_us_each", "µs/record", 1.5),
            ("memory", "peak_memory_mib", "MiB", 10),
        ]:
            figure, reference = (mid(reports, "broker", field) for reports in (runs, base))
            yield Row(f"{title}, broker {name}", figure, unit, usual, reference, Target("at most", bound))

    paced = f"--consumers 1 --full-requests --rate {10 * partitions}"
    few, many = lab.in_turn(*(lab.turn(f"{small_batch_load(*shape)} {paced}", (2, 3)) for shape in shapes[:2]))
    title = f"{10 * partitions:,} records/s with a consumer, {10 * partitions:,} partitions, broker CPU"
    figure, reference = (mid(runs, "broker", "cpu_us_each") for runs in (many, few))
    yield Row(title, figure, "µs/record", usual, reference, Target("at most", 1.5), cpu(many))

    def on_two_shards(broker: Broker) -> None:
        broker.settings["shard.cpus"] = f"{lab.load_cpu},{lab.broker_cpu}"
        broker.configure({"shard.count": 2})

    if lab.load_cpu != lab.broker_cpu:
        lab.note("The second shard shares its core with the load, so compare CPU for each record.")
        load = f"{small_batch_load(*shapes[0])} --consumers 1"
        one, two = lab.in_turn(lab.turn(load, (2, 3)), lab.turn(load, (2, 3), on_two_shards))
        yield from against("Small batches on two shards", "per_second", "records/s", two, ("one shard", one, None))
        figure, reference = (mid(runs, "broker", "cpu_us_each") for runs in (two, one))
        yield Row("Small batches on two shards, broker CPU", figure, "µs/record", "one shard", reference)
