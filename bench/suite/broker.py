"""A broker process on one CPU, with its own ports and a data directory that ends with it."""

import itertools
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple, Self

import wire

START_TIMEOUT_SECONDS = 300
GIVE_UP_SECONDS = 120
# Each is given out once. They are below the ports of outgoing connections, which could take one before its broker does.
PORTS = iter(random.sample(range(20_000, 32_000), 12_000))


class Failure(Exception):
    """A measurement could not be made."""


@contextmanager
def on_cpu(cpu: int) -> Iterator[None]:
    """Processes started inside inherit this one CPU, for all their threads."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {cpu})
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def seconds_until(holds: Callable[[], bool], what: str, least_pause: float) -> float:
    began = time.monotonic()
    while not holds():
        if (waited := time.monotonic() - began) > GIVE_UP_SECONDS:
            raise Failure(f"waited {GIVE_UP_SECONDS} s in vain for {what}")
        # Asking takes the brokers' CPU, so ask no more often than an accuracy of 1% needs.
        time.sleep(max(least_pause, waited / 100))
    return time.monotonic() - began


def cpu_seconds(pid: int) -> float:
    # Linux's id for another process's CPU clock, which counts nanoseconds where /proc counts ticks.
    return time.clock_gettime(~pid << 3 | 2)


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True
    return False


def free_ports(count: int) -> list[int]:
    return list(itertools.islice(filter(is_free, PORTS), count))


class Seat(NamedTuple):
    """A node's place in a cluster whose nodes are all both brokers and controllers."""

    node_id: int
    ports: dict[int, tuple[int, int]]
    """Each node's port for clients, and that for controllers."""

    @staticmethod
    def of_cluster(size: int) -> list["Seat"]:
        free = free_ports(2 * size)
        ports = {node: (free.pop(), free.pop()) for node in range(1, size + 1)}
        return [Seat(node, ports) for node in ports]


class Broker:
    def __init__(
        self, home: Path, cpu: int, command: list[str], settings: dict[str, str], seat: Seat | None = None
    ) -> None:
        """`command` is completed by the path of the settings file. Without a `seat` it is a cluster of one."""
        home.mkdir()
        self.home = home
        self.cpu = cpu
        self.node_id, ports = seat or Seat.of_cluster(1)[0]
        self.port, controller_port = ports[self.node_id]
        self.address = f"127.0.0.1:{self.port}"
        self.config = home / "server.properties"
        self.client_config: Path | None = None
        self.log = home / "broker.log"
        self.command = [*command, str(self.config)]
        self.process: subprocess.Popen[bytes] | None = None
        self.launched_at = 0.0
        self.settings = {
            "node.id": str(self.node_id),
            "process.roles": "broker,controller",
            "listeners": f"PLAINTEXT://{self.address},CONTROLLER://127.0.0.1:{controller_port}",
            "advertised.listeners": f"PLAINTEXT://{self.address}",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(f"{node}@127.0.0.1:{port}" for node, (_, port) in ports.items()),
            "offsets.topic.replication.factor": str(len(ports)),
            "transaction.state.log.replication.factor": str(len(ports)),
            "transaction.state.log.min.isr": str(min(len(ports), 2)),
            "log.dirs": "data",
            **settings,
        }
        self.write_settings()

    def write_settings(self) -> None:
        self.config.write_text("".join(f"{key}={value}\n" for key, value in self.settings.items()))

    def configure(self, settings: dict[str, int]) -> None:
        """For its next start."""
        self.settings |= {key: str(value) for key, value in settings.items()}
        self.write_settings()

    def use_listener(self, protocol: str, port: int) -> None:
        """Adds a listener, to which `address` then leads."""
        self.address = f"127.0.0.1:{port}"
        for name in ("listeners", "advertised.listeners"):
            self.settings[name] += f",{protocol}://{self.address}"
        self.write_settings()

    @property
    def pid(self) -> int:
        assert self.process is not None
        return self.process.pid

    def launch(self) -> None:
        with self.log.open("ab") as log, on_cpu(self.cpu):
            self.launched_at = time.monotonic()
            self.process = subprocess.Popen(self.command, cwd=self.home, stdout=log, stderr=log)

    def start(self) -> float:
        """Returns the seconds until it serves Metadata."""
        self.launch()
        return self.wait_until(wire.lists_a_broker)

    def wait_until(self, serves: Callable[[socket.socket], bool]) -> float:
        """Returns the seconds from the launch until `serves` first holds."""
        assert self.process is not None
        while (waited := time.monotonic() - self.launched_at) < START_TIMEOUT_SECONDS:
            if self.process.poll() is not None:
                raise Failure(f"the broker exited with status {self.process.returncode}")
            try:
                with socket.create_connection(("127.0.0.1", self.port), timeout=10) as connection:
                    if serves(connection):
                        return time.monotonic() - self.launched_at
            except OSError:
                pass  # Not listening yet.
            # Asking takes the broker's CPU, so ask no more often than an accuracy of 1% needs.
            time.sleep(max(0.001, waited / 100))
        raise Failure(f"the broker did not serve within {START_TIMEOUT_SECONDS} s")

    def connect(self) -> socket.socket:
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=GIVE_UP_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection

    def stop(self) -> None:
        assert self.process is not None
        self.process.terminate()
        try:
            self.process.wait(START_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            raise Failure(f"the broker did not stop within {START_TIMEOUT_SECONDS} s of SIGTERM") from None

    def kill(self) -> None:
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def resident_mib(self) -> float:
        pages = int(Path(f"/proc/{self.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20

    def peak_mib(self) -> float:
        """The most resident memory since it started."""
        return int(Path(f"/proc/{self.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.kill()
        lines = self.log.read_text(errors="replace").splitlines() if self.log.exists() else []
        shutil.rmtree(self.home)
        if isinstance(error, Exception) and lines:
            error.add_note("\n".join([f"The log of {self.home.name} ends:", *lines[-10:]]))
