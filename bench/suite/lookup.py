"""Key lookup over HTTP, one request at a time, in a topic whose keys all differ."""

import random
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing

from broker import Broker, Failure
from lab import Lab, Report
from results import Median, Row, Target

TOPIC = "table"
LINES_AT_A_TIME = 100_000


def key_of(number: int) -> bytes:
    return b"key-%08d" % number


def value_of(number: int) -> bytes:
    return b"%032d" % number


class Client:
    """Keeps its connection, and parses little, since its own time counts as the broker's."""

    def __init__(self, broker: Broker) -> None:
        settings = dict(line.split("=", 1) for line in broker.config.read_text().splitlines())
        host, port = settings["admin.listener"].split(":")
        self.connection = socket.create_connection((host, int(port)), timeout=300)

    def close(self) -> None:
        self.connection.close()

    def time_lookup(self, number: int, *, exists: bool) -> float:
        """Microseconds. Fails unless the answer is right."""
        request = b"GET /v1/topics/%s/keys/%s HTTP/1.1\r\nHost: broker\r\n\r\n" % (TOPIC.encode(), key_of(number))
        began = time.perf_counter()
        self.connection.sendall(request)
        response = b""
        while not response.endswith((value_of(number), b"}\n")):
            if not (more := self.connection.recv(4096)):
                raise Failure(f"the lookup of key {number} got only {response!r}")
            response += more
        elapsed = time.perf_counter() - began
        if not response.startswith(b"HTTP/1.1 200" if exists else b"HTTP/1.1 404"):
            raise Failure(f"the lookup of key {number} got {response!r}")
        return elapsed * 1e6


def fill(lab: Lab, broker: Broker, keys: int) -> None:
    corelane, brokers = str(lab.corelane_binary), f"--brokers={broker.address}"
    # Several sealed segments and an active one. The lag keeps the cleaner from merging them meanwhile.
    settings = ["cleanup.policy=compact", f"segment.bytes={max(12 * keys, 1 << 20)}", "min.compaction.lag.ms=3600000"]
    lab.output([corelane, "topic", "create", TOPIC, brokers, *(f"--set={it}" for it in settings)], lab.load_cpu)
    with subprocess.Popen([corelane, "produce", TOPIC, "-K,", brokers], stdin=subprocess.PIPE) as producer:
        assert producer.stdin is not None
        for first in range(0, keys, LINES_AT_A_TIME):
            numbers = range(first, min(first + LINES_AT_A_TIME, keys))
            producer.stdin.write(b"".join([key_of(number) + b"," + value_of(number) + b"\n" for number in numbers]))
    if producer.returncode != 0:
        raise Failure(f"`corelane produce` exited with status {producer.returncode}")


def key_lookup(lab: Lab) -> Iterator[Row]:
    """Random lookups among 10 million keys, and the first, which makes the index."""
    keys, lookups = (100_000, 1000) if lab.quick else (10_000_000, 10_000)
    rng = random.Random(1)

    def sample(client: Client, *, exists: bool) -> Report:
        numbers = [rng.randrange(keys) + (0 if exists else keys) for _ in range(lookups)]
        times = sorted(client.time_lookup(number, exists=exists) for number in numbers)
        report = {"exists": exists, "p50": times[lookups // 2], "p99": times[lookups * 99 // 100]}
        lab.runs.append({"tool": "suite", **report})
        return report

    with lab.corelane_broker() as broker:
        broker.start()
        fill(lab, broker, keys)
        with closing(Client(broker)) as client:
            # An absent key needs the index of every segment.
            first = client.time_lookup(keys, exists=False)
            for _ in range(2):
                sample(client, exists=True)
                lab.runs[-1]["warm_up"] = True
            present = lab.repeat(lambda: sample(client, exists=True))
            absent = lab.repeat(lambda: sample(client, exists=False))
        broker.stop()
        broker.start()
        with closing(Client(broker)) as client:
            after_restart = client.time_lookup(keys, exists=False)
        resident = broker.resident_mib()

    among = f"among {keys:,} keys"
    yield Row(f"Lookup {among}, median", Median(run["p50"] for run in present), "µs")
    yield Row(
        f"Lookup {among}, p99", Median(run["p99"] for run in present), "µs", target=Target("under", 1000, "figure")
    )
    yield Row(f"Lookup of an absent key {among}, p99", Median(run["p99"] for run in absent), "µs")
    yield Row(f"First lookup {among}", Median([first / 1000]), "ms")
    yield Row("First lookup after a restart", Median([after_restart / 1000]), "ms")
    yield Row("Memory after it", Median([resident]), "MiB")
