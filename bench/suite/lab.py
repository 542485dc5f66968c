"""What a scenario has to work with: brokers, the load generator, and the record of every run."""

import json
import shutil
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import wire
from broker import Broker, Failure, Seat, free_ports, on_cpu
from kafka import SETTINGS, Kafka, Unavailable
from results import Outcome

Report = dict[str, Any]
Timing = tuple[float, float]
"""The seconds of warm-up and of measuring."""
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
    programs: set[subprocess.Popen[str]] = field(default_factory=set)
    outcome: Outcome = field(init=False)
    """Of the scenario that is running."""

    @property
    def runs(self) -> list[Report]:
        return self.outcome.runs

    def note(self, message: str) -> None:
        """Something that the reader of the table must know."""
        if message not in self.outcome.notes:
            self.outcome.notes.append(message)
            say(f"  {message}")

    @contextmanager
    def surviving_failure(self) -> Iterator[None]:
        """An error inside marks the scenario as failed, and what follows the block still runs."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            if isinstance(error, Failure):
                lines = [str(error), *getattr(error, "__notes__", [])]
            else:
                lines = [repr(error), traceback.format_exc()]
            self.outcome.failure += "\n".join(lines) + "\n"
            say("  Failed: " + "\n".join(lines))

    @contextmanager
    def own_scratch(self, name: str) -> Iterator[None]:
        """So that what a failed scenario leaves behind is in no other's way."""
        shared = self.scratch
        self.scratch = shared / name
        try:
            self.scratch.mkdir()
            yield
        finally:
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch = shared

    def seconds(self, full: float) -> float:
        return min(full / 2, 1) if self.quick else full

    def repeat(self, measure: Callable[[], T]) -> list[T]:
        return [measure() for _ in range(1 if self.quick else 3)]

    def in_turn(self, *turns: Callable[[], Report] | None) -> list[list[Report]]:
        """The runs of each. They alternate, so that a drift of the machine falls on all. None has no runs."""
        rounds = self.repeat(lambda: [turn() if turn else None for turn in turns])
        return [[report for report in reports if report is not None] for reports in zip(*rounds, strict=True)]

    @cached_property
    def found_kafka(self) -> Kafka | Unavailable | None:
        try:
            return None if self.kafka_home is None else Kafka(self.kafka_home)
        except Unavailable as reason:
            return reason

    @property
    def kafka(self) -> Kafka | None:
        if isinstance(self.found_kafka, Unavailable):
            self.note(f"Skipped Apache Kafka: {self.found_kafka}.")
            return None
        if self.found_kafka:
            self.note(f"Apache Kafka is version {self.found_kafka.version}.")
        return self.found_kafka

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
            f"{self.broker_cpu}, and the third with the load on CPU {self.load_cpu}. Broker CPU is that of all three. "
            "Corelane's cluster and Kafka's run one after the other."
        )
        with ExitStack() as stack:
            brokers = []
            for seat in Seat.of_cluster(3):
                made = self.corelane_broker(seat) if kafka is None else self.kafka_broker(kafka, seat)
                brokers.append(stack.enter_context(made))
            for broker in brokers:
                broker.launch()
            for broker in brokers:
                broker.wait_until(lambda connection: wire.listed_brokers(connection) == len(brokers))
            yield brokers

    @contextmanager
    def kafka_broker(self, kafka: Kafka, seat: Seat | None = None) -> Iterator[Broker]:
        """A new broker with no data, not yet started."""
        with Broker(*self.place("kafka", seat), kafka.server_command(), SETTINGS, seat) as broker:
            self.output(kafka.format_command(broker.config), broker.cpu, cwd=broker.home)
            yield broker

    @contextmanager
    def background(self) -> Iterator[ThreadPoolExecutor]:
        """A second thread. A failure or an interruption ends the program that it waits for."""
        with ThreadPoolExecutor(1) as executor:
            try:
                yield executor
            except BaseException:
                for program in list(self.programs):
                    program.kill()
                raise

    def output(self, command: list[str], cpu: int, cwd: Path | None = None) -> str:
        with on_cpu(cpu):
            process = subprocess.Popen(
                command, cwd=cwd or self.scratch, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
            )
        self.programs.add(process)
        try:
            stdout, stderr = process.communicate()
        finally:
            self.programs.discard(process)
            process.kill()
        if process.returncode != 0:
            raise Failure(f"`{' '.join(command)}` exited with status {process.returncode}: {stderr.strip() or stdout}")
        for line in stderr.splitlines():
            say(f"  {line}")
        return stdout

    def bench(
        self,
        target: Broker | list[Broker],
        options: str,
        timing: Timing | None,
        *,
        watched: bool = True,
        under: Sequence[str] = (),
    ) -> Report:
        """One run of corelane-bench, started by the command `under` if there is one.

        Only brokers that are not `watched` for CPU and memory may restart meanwhile.
        """
        brokers = target if isinstance(target, list) else [target]
        arguments = options.split()
        if timing is not None:
            arguments += ["--warmup", f"{self.seconds(timing[0])}s", "--duration", f"{self.seconds(timing[1])}s"]
        wiring = ["--brokers", ",".join(broker.address for broker in brokers), "--timeout", "120s", "--json", "--quiet"]
        if watched:
            wiring += ["--broker-pid", ",".join(str(broker.pid) for broker in brokers)]
        if client_config := brokers[0].client_config:
            wiring += ["--command-config", str(client_config)]
        output = self.output([*under, str(self.bench_binary), *arguments, *wiring], self.load_cpu)
        on = "+".join(broker.home.name for broker in brokers)
        report: Report = {"tool": "corelane-bench", "on": on, "tls": bool(client_config), "arguments": arguments}
        report |= json.loads(output)["runs"][0]
        if timing is not None and timing[0] and not report["acknowledged"]:
            self.note(f"A run on {on} had nothing acknowledged in its measured time, and counts as a rate of 0.")
        self.runs.append(report)
        return report

    def command(self, broker: Broker, *arguments: str) -> None:
        """Corelane's command line, which serves for Kafka too."""
        self.output([str(self.corelane_binary), *arguments, f"--brokers={broker.address}"], self.load_cpu)

    def warm_up(self, target: Broker | list[Broker], options: str, seconds: float) -> None:
        self.bench(target, options, (0, seconds))["warm_up"] = True

    def turn(
        self, options: str, timing: Timing | None, prepare: Callable[[Broker], None] | None = None, first: str = ""
    ) -> Callable[[], Report]:
        """Makes a run on a new Corelane each time it is called.

        `prepare` may change its settings, and `first` is the options of a load that comes before.
        """

        def once() -> Report:
            with self.corelane_broker() as broker:
                if prepare:
                    prepare(broker)
                broker.start()
                if first:
                    self.bench(broker, first, None)["warm_up"] = True
                return self.bench(broker, options, timing)

        return once
