"""What replication costs, and how long the loss of a broker holds writes up."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import wire
from broker import Broker, seconds_until
from figures import against, cpu, cpu_us_each, mid, mid_if_any, plot
from lab import Lab, Report
from loads import FLUSH, UNCHECKED, small_batch_load
from results import CORELANE, FLUSHING, SHIPPED, Row, Target

REPLICATED = "--replication-factor 3 --topic-config min.insync.replicas=2"
LEVELS = ("0", "1", "all")
STREAM = "--producers 2 --partitions 6 --record-size 100 --batch-records 100 --consumers 0"
# A consumer times the levels that have no answer to time. The generator shares a core, so it must not spin.
TRICKLE = "--producers 1 --partitions 6 --record-size 100 --batch-records 1 --spin 0us"
TRICKLE_RATE = 500
TOPIC = "failover"
# What happens, the signal, and whether it goes to the active controller.
LOSSES = [
    ("SIGTERM of a broker", signal.SIGTERM, False),
    ("kill -9 of a broker", signal.SIGKILL, False),
    ("kill -9 of the active controller", signal.SIGKILL, True),
]


def acks(lab: Lab) -> Iterator[Row]:
    """Each level of acks at replication factor 3, at full speed and at a low rate, beside Kafka."""
    loads = {
        "stream": (f"{STREAM} --max-bytes 256M", (0.5, 1.25)),
        "trickle": (f"{TRICKLE} --rate {TRICKLE_RATE}", (0.25, 1.0)),
    }

    def measure(brokers: list[Broker], warm_for: float) -> dict[tuple[str, str], list[Report]]:
        # The runs share a topic, so that none pays for making or deleting one.
        topic = "--topic acks"
        lab.warm_up(brokers, f"{TRICKLE} {topic} {REPLICATED} --rate 5k", warm_for / 2)
        lab.warm_up(brokers, f"{STREAM} {topic} --max-bytes 1G", warm_for / 2)
        return {
            (name, level): lab.repeat(partial(lab.bench, brokers, f"{load} {topic} --acks {level}", timing))
            for name, (load, timing) in loads.items()
            for level in LEVELS
        }

    with lab.running_cluster() as brokers:
        ours = measure(brokers, warm_for=1)
    theirs: dict[tuple[str, str], list[Report]] = {key: [] for key in ours}
    if lab.kafka:
        with lab.surviving_failure(), lab.running_cluster(lab.kafka) as brokers:
            theirs = measure(brokers, warm_for=24)
        lab.note("With acks=all Corelane answers once every in-sync replica has synced; Kafka as it ships syncs none.")
    lab.note("With acks=0 and 1, records/s is what leaders take in a short run; followers may fall behind meanwhile.")

    for level in LEVELS:
        title, runs, peer_runs = f"Three replicas, acks={level}", ours["stream", level], theirs["stream", level]
        yield from against(title, "per_second", "records/s", runs, (SHIPPED, peer_runs, None))
        runs, peer_runs = ours["trickle", level], theirs["trickle", level]
        series = {CORELANE: runs, SHIPPED: peer_runs}
        plot(lab, f"{title}, {TRICKLE_RATE} records/s: end to end", series, "end_to_end_latency_us")
        spans = [("ack", "ack_latency_us")] if level != "0" else []
        for span, field in [*spans, ("end to end", "end_to_end_latency_us")]:
            for percentile, name in [("p50", "median"), ("p99", "p99")]:
                figure, reference = mid(runs, field, percentile), mid_if_any(peer_runs, field, percentile)
                name = f"{title}, {TRICKLE_RATE} records/s, {name} {span}"
                yield Row(name, figure, "µs", SHIPPED, reference, cpu=cpu(runs))


def replicated(lab: Lab) -> Iterator[Row]:
    """Small batches at replication factor 3, beside Kafka."""
    load = f"{small_batch_load(partitions=60 if lab.quick else 1000)} {UNCHECKED}"

    def measure(brokers: list[Broker], topic: str, warm_for: float, settings: str = "") -> list[Report]:
        lab.warm_up(brokers, f"{load} --topic {topic} {REPLICATED} {settings}", warm_for)
        # With so much in flight, a slow cluster takes seconds to give its first answers.
        return lab.repeat(lambda: lab.bench(brokers, f"{load} --topic {topic}", (3, 6)))

    with lab.running_cluster() as brokers:
        ours = measure(brokers, "ours", warm_for=2)
    shipped: list[Report] = []
    flushing: list[Report] = []
    if lab.kafka:
        with lab.surviving_failure(), lab.running_cluster(lab.kafka) as brokers:
            shipped = measure(brokers, "shipped", 90)
            flushing = measure(brokers, "flushing", 10, FLUSH)
    title = "Small batches at replication factor 3"
    peers = (SHIPPED, shipped, Target("at least", 5)), (FLUSHING, flushing, Target("at least", 20))
    yield from against(title, "per_second", "records/s", ours, *peers)
    for peer, theirs, _ in peers:
        if (figure := cpu_us_each(ours)) is not None:
            yield Row(f"{title}, CPU of all brokers", figure, "µs/record", peer, cpu_us_each(theirs))


def seconds_until_written(brokers: list[Broker], partitions: int) -> float:
    """Until one of `brokers` has acknowledged a record for each partition."""
    waiting = set(range(partitions))
    with ExitStack() as stack:
        connections = {broker.node_id: stack.enter_context(broker.connect()) for broker in brokers}

        def all_written() -> bool:
            asked = []
            for node, connection in connections.items():
                known = wire.partitions(connection, TOPIC)
                if led := [
                    index for index, partition in known.items() if partition.leader == node and index in waiting
                ]:
                    wire.send_to_each(connection, TOPIC, led)
                    asked.append(connection)
            for connection in asked:
                waiting.difference_update(wire.acknowledged(connection))
            return not waiting

        return seconds_until(all_written, "every partition to take a write", 0.005)


def settle(brokers: list[Broker], partitions: int) -> int:
    """Waits until all replicas are in sync and the preferred ones lead. Returns the active controller."""
    controller = None

    def is_settled() -> bool:
        nonlocal controller
        for broker in brokers:
            with broker.connect() as connection:
                known = wire.partitions(connection, TOPIC).values()
                if len(known) < partitions or any(len(it.in_sync) < len(brokers) for it in known):
                    return False
                if any(it.leader != it.replicas[0] for it in known):
                    wire.elect_preferred_leaders(connection)
                    return False
                controller = wire.active_controller(connection)
        return controller is not None

    seconds_until(is_settled, "the cluster to be in sync", 0.2)
    seconds_until_written(brokers, partitions)
    assert controller is not None
    return controller


def time_losses(lab: Lab, brokers: list[Broker], partitions: int, rounds: int) -> dict[str, list[Report]]:
    load = f"--topic {TOPIC} --partitions {partitions} --producers 1 --partitions-per-request 20 --batch-records 1"
    lab.warm_up(brokers, f"{load} {REPLICATED} --record-size 100 --consumers 0", 1)
    reports: dict[str, list[Report]] = {name: [] for name, _, _ in LOSSES}
    victim = None
    for name, how, is_controller in LOSSES * rounds:
        if victim:
            victim.stop()
            victim.start()
        controller = settle(brokers, partitions)
        victim = next(broker for broker in brokers if (broker.node_id == controller) == is_controller)
        assert victim.process is not None
        victim.process.send_signal(how)
        seconds = seconds_until_written([broker for broker in brokers if broker is not victim], partitions)
        reports[name].append({"tool": "suite", "on": victim.home.name, "loss": name, "seconds": seconds})
        lab.runs.append(reports[name][-1])
    return reports


def failover(lab: Lab) -> Iterator[Row]:
    """From the loss of one of three brokers until the others take a write for each of 1,000 partitions, beside Kafka."""
    partitions = 100 if lab.quick else 1000
    theirs: dict[str, list[Report]] = {}
    with lab.running_cluster() as brokers:
        ours = time_losses(lab, brokers, partitions, rounds=1 if lab.quick else 3)
    if lab.kafka:
        with lab.surviving_failure(), lab.running_cluster(lab.kafka) as brokers:
            theirs = time_losses(lab, brokers, partitions, rounds=1)
            lab.note("Kafka's failovers are timed once each. Both brokers have their own default timeouts.")
    for name, how, _ in LOSSES:
        target = Target("at most", 3, "figure") if how == signal.SIGKILL else None
        title = f"Writes to {partitions:,} partitions after {name}"
        yield Row(title, mid(ours[name], "seconds"), "s", SHIPPED, mid_if_any(theirs.get(name, []), "seconds"), target)
