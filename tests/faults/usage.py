"""Samples what the brokers use, and judges whether it stays flat."""

import collections
import contextlib
import json
import os
import statistics
import threading
import time
from pathlib import Path
from typing import NamedTuple

SAMPLE_SECONDS = 2
# Caches are still filling in a shorter stretch.
JUDGED_SECONDS = 600
#: By measure, its unit and how much it may grow within a stretch.
ALLOWED = {"memory": ("MiB", 2), "descriptors": ("descriptors", 8)}


class Sample(NamedTuple):
    seconds: float
    #: The name of the part of the plan. A process that was started in it has no claim to be flat there.
    stretch: str
    node: int
    pid: int
    #: Resident and anonymous, in MiB: the program's own pages come and go with the page cache.
    memory: float
    descriptors: int
    cpu_seconds: float
    #: How many descriptors are sockets, segments and so on.
    kinds: dict


class Trend(NamedTuple):
    """The medians of one process's measure in the four quarters of a stretch."""

    stretch: str
    node: int
    seconds: float
    measure: str
    quarters: list[float]
    peak: float

    @property
    def growth(self):
        """The first quarter is for warming up."""
        return self.quarters[3] - self.quarters[1]

    @property
    def verdict(self):
        if self.seconds < JUDGED_SECONDS:
            return "too short to judge"
        return "GROWS" if self.growth > ALLOWED[self.measure][1] else "flat"

    def __str__(self):
        quarters = " ".join(f"{value:6.1f}" for value in self.quarters)
        return (
            f"{self.stretch:<10} {self.seconds / 60:4.1f} min  broker {self.node}  {ALLOWED[self.measure][0]:<11} "
            f"by quarter {quarters}  peak {self.peak:6.1f}  growth {self.growth:+5.1f}  {self.verdict}"
        )


class Sampler:
    """Within its `with` block, adds a line of JSON to the file for each sample."""

    def __init__(self, cluster, path):
        self._cluster, self._path, self._stop = cluster, path, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self.stretch = "start"

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _run(self):
        began = time.monotonic()
        with self._path.open("a", buffering=1) as file:
            while not self._stop.wait(SAMPLE_SECONDS):
                for node, broker in self._cluster.brokers.items():
                    # It may be on its way out.
                    with contextlib.suppress(OSError, KeyError):
                        if process := broker.process:
                            place = round(time.monotonic() - began, 1), self.stretch, node, process.pid
                            print(json.dumps(Sample(*place, *_measure(process.pid))._asdict()), file=file)


def _measure(pid):
    process = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    memory = round(int(status["RssAnon"].split()[0]) / 1024, 2)
    kinds = collections.Counter()
    for descriptor in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            target = descriptor.readlink()
            kinds[(target.suffix or "file") if target.is_absolute() else target.name.partition(":")[0]] += 1
    return memory, kinds.total(), (int(user) + int(system)) / os.sysconf("SC_CLK_TCK"), kinds


def read_samples(path):
    return [Sample(**json.loads(line)) for line in path.read_text().splitlines()]


def trends(samples, stretch, node):
    """One for each measure. A restart would hide a leak, so it is refused."""
    own = [sample for sample in samples if (sample.stretch, sample.node) == (stretch, node)]
    assert len(own) >= 4, f"too few samples of broker {node} in the stretch {stretch}"
    assert len({sample.pid for sample in own}) == 1, f"broker {node} restarted in the stretch {stretch}"
    for measure in ALLOWED:
        values = [getattr(sample, measure) for sample in own]
        quarters = [statistics.median(values[len(own) * n // 4 : len(own) * (n + 1) // 4]) for n in range(4)]
        yield Trend(stretch, node, own[-1].seconds - own[0].seconds, measure, quarters, max(values))
