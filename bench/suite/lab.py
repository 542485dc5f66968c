"""What a scenario has to work with: brokers, the load generator, and the record of every run."""

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import wire
from broker import Broker, Failure, Seat, free_ports, on_cpu
from kafka import Kafka, Unavailable

Report = dict[str, Any]
T = TypeVar("T")


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass
class Lab:
    corelane_binary: Path
    bench_binary: Path
    kafka_home: Path | None
    """Where Kafka's jars go unless KAFKA_HOME is set; None to leave Kafka out."""
    scratch: Path
    broker_cpu: int
    load_cpu: int
    quick: bool
    notes: list[str] = field(default_factory=list)
    runs: list[Report] = field(default_factory=list)

    def note(self, message: str) -> None:
        """Something that the reader of the table must know."""
        if message not in self.notes:
            self.notes.append(message)
            say(f"  {message}")

    def seconds(self, full: float) -> float:
        return min(full / 4, 1) if self.quick else full

    def repeat(self, measure: Callable[[], T]) -> list[T]:
        return [measure() for _ in range(1 if self.quick else 3)]

    @cached_property
    def kafka(self) -> Kafka | None:
        if self.kafka_home is None:
            return None
        try:
            kafka = Kafka(self.kafka_home)
        except Unavailable as reason:
            self.note(f"Skipped Apache Kafka: {reason}.")
            return None
        self.note(f"Apache Kafka is version {kafka.version}.")
        return kafka

    def corelane_broker(self, seat: Seat | None = None) -> Broker:
        """A new broker with one shard and no data, not yet started."""
        home, cpu = self.place("corelane", seat)
        settings = {
            "shard.count": "1",
            "shard.cpus": str(cpu),
            "admin.listener": f"127.0.0.1:{free_ports(1)[0]}",
        }
        command = [str(self.corelane_binary), "serve", "--config"]
        return Broker(home, cpu, command, settings, seat)

    def place(self, name: str, seat: Seat | None) -> tuple[Path, int]:
        """A broker's directory and CPU."""
        if seat is None:
            return self.scratch / name, self.broker_cpu
        return self.scratch / f"{name}-{seat.node_id}", self.load_cpu if seat.node_id == 3 else self.broker_cpu

    @contextmanager
    def running_cluster(self, kafka: Kafka | None = None) -> Iterator[list[Broker]]:
        """Three brokers that are also the controllers: Corelane's, unless `kafka` is given."""
        cores = "one core" if self.broker_cpu == self.load_cpu else "two cores"
        self.note(
            f"In a cluster, three brokers and the load share {cores} and one disk: two brokers run on CPU "
            f"{self.broker_cpu}, and the third with the load on CPU {self.load_cpu}. Broker CPU is that of all three."
        )
        with ExitStack() as stack:
            brokers = []
            for seat in Seat.of_cluster(3):
                if kafka is None:
                    brokers.append(stack.enter_context(self.corelane_broker(seat)))
                else:
                    broker = stack.enter_context(Broker(*self.place("kafka", seat), kafka.server_command(), {}, seat))
                    self.output(kafka.format_command(broker.config), broker.cpu, cwd=broker.home)
                    brokers.append(broker)
            for broker in brokers:
                broker.launch()
            for broker in brokers:
                broker.wait_until(lambda connection: wire.listed_brokers(connection) == len(brokers))
            yield brokers

    @contextmanager
    def running_kafka(self, kafka: Kafka) -> Iterator[Broker]:
        with Broker(self.scratch / "kafka", self.broker_cpu, kafka.server_command(), {}) as broker:
            self.output(kafka.format_command(broker.config), self.broker_cpu, cwd=broker.home)
            broker.start()
            yield broker

    def output(self, command: list[str], cpu: int, cwd: Path | None = None) -> str:
        with on_cpu(cpu):
            process = subprocess.Popen(
                command, cwd=cwd or self.scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
        try:
            stdout, stderr = process.communicate()
        finally:
            process.kill()
        if process.returncode != 0:
            raise Failure(f"`{' '.join(command)}` exited with status {process.returncode}: {stderr.strip() or stdout}")
        for line in stderr.splitlines():
            say(f"  {line}")
        return stdout

    def bench(
        self, target: Broker | list[Broker], options: str, timing: tuple[float, float] | None, *more: str
    ) -> Report:
        """One run of corelane-bench. `timing` is the seconds of warm-up and of measuring."""
        brokers = target if isinstance(target, list) else [target]
        arguments = options.split()
        if timing is not None:
            arguments += ["--warmup", f"{self.seconds(timing[0])}s", "--duration", f"{self.seconds(timing[1])}s"]
        wiring = [
            "--brokers",
            ",".join(broker.address for broker in brokers),
            "--broker-pid",
            ",".join(str(broker.pid) for broker in brokers),
            "--timeout",
            "120s",
            "--json",
            "--quiet",
        ]
        output = self.output([str(self.bench_binary), *arguments, *wiring, *more], self.load_cpu)
        report: Report = json.loads(output)["runs"][0]
        name = "+".join(broker.home.name for broker in brokers)
        self.runs.append({"tool": "corelane-bench", "broker": name, "arguments": arguments, **report})
        return report

    def on_corelane(self, options: str, timing: tuple[float, float]) -> list[Report]:
        """Repeats a run, each time on a new broker."""

        def once() -> Report:
            with self.corelane_broker() as broker:
                broker.start()
                return self.bench(broker, options, timing)

        return self.repeat(once)

    def on_warm(self, broker: Broker, options: str, timing: tuple[float, float], warm_for: float) -> list[Report]:
        """Repeats a run on one broker, after `warm_for` seconds of the same load for the JVM to compile it."""
        self.bench(broker, options, (0, warm_for))
        self.runs[-1]["warm_up"] = True
        return self.repeat(lambda: self.bench(broker, options, timing))
