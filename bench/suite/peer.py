"""Apache Kafka, kept running and warm while it takes turns with Corelane."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from broker import Broker, seconds_until
from lab import Lab, Report, Timing
from loads import FLUSH

# Kafka counts as at rest below this share of a core, and is given this long to get there.
RESTING_CORES = 0.1
REST_WITHIN_SECONDS = 3


def come_to_rest(lab: Lab, broker: Broker) -> None:
    """Ends what Kafka leaves for later, which would otherwise fall into the next run."""
    seconds_until(lambda: not any((broker.home / "data").glob("*-delete")), "Kafka to remove a deleted topic", 0.05)
    lab.output(["sync", "--file-system", str(broker.home)], lab.load_cpu)
    deadline, pause = time.monotonic() + lab.seconds(REST_WITHIN_SECONDS), 0.1
    while time.monotonic() < deadline:
        before = broker.cpu_seconds()
        time.sleep(pause)
        if broker.cpu_seconds() - before < RESTING_CORES * pause:
            return
    lab.note(f"Kafka was still busy {REST_WITHIN_SECONDS} s after a run, which may have slowed the next.")


@dataclass(frozen=True)
class Peer:
    lab: Lab
    broker: Broker | None
    """None when Kafka is left out. So then is each of its turns."""

    def warm_up(self, options: str, seconds: float) -> None:
        if self.broker:
            self.lab.warm_up(self.broker, options, seconds)
            come_to_rest(self.lab, self.broker)

    def turn(self, options: str, timing: Timing | None, warm_for: float = 0) -> Callable[[], Report] | None:
        """For `Lab.in_turn`. It first gives the JVM `warm_for` seconds of the same load to compile it."""
        if (broker := self.broker) is None:
            return None

        def once() -> Report:
            report = self.lab.bench(broker, options, timing)
            come_to_rest(self.lab, broker)
            return report

        if warm_for:
            self.warm_up(options, warm_for)
        return once

    def both_turns(self, options: str, timing: Timing, warm_for: float) -> list[Callable[[], Report] | None]:
        """As it ships, and syncing. Each keeps its topic, since deleting many partitions takes Kafka long."""
        self.warm_up(f"{options} --topic shipped", warm_for)
        self.warm_up(f"{options} --topic flushing {FLUSH}", 5)
        return [self.turn(f"{options} --topic {topic}", timing) for topic in ("shipped", "flushing")]


@contextmanager
def running_peer(lab: Lab, prepare: Callable[[Broker], None] | None = None) -> Iterator[Peer]:
    """`prepare` may change its settings before it starts."""
    if (kafka := lab.kafka) is None:
        yield Peer(lab, None)
        return
    with lab.kafka_broker(kafka) as broker:
        if prepare:
            prepare(broker)
        broker.start()
        yield Peer(lab, broker)
