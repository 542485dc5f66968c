"""How far `corelane preflight --probe` can be trusted, and what the checks add to a start."""

import ctypes
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

import references
from broker import Failure
from lab import Lab, Report
from results import Row, Target

AGREEMENT = 1.5
# The probe's own file size and time for each kind of write.
FILE_MIB = 256
RUNTIME = "2s"
PR_SET_THP_DISABLE = 41


@contextmanager
def without_huge_pages() -> Iterator[None]:
    """For processes started inside. The broker's buffers get huge pages and fio's do not, which on some disks
    doubles the rate of large writes, as each then needs fewer requests."""

    def disable(on: bool) -> None:
        if ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (on, 0, 0, 0))) != 0:
            raise Failure("prctl(PR_SET_THP_DISABLE) was refused")

    disable(True)
    try:
        yield
    finally:
        disable(False)


def probe(lab: Lab) -> Report:
    command = [str(lab.corelane_binary), "preflight", "--probe", "--json", "--set", "log.dirs=."]
    report: Report = json.loads(lab.output(command, lab.broker_cpu))["probes"][0]
    lab.runs.append({"tool": "corelane preflight", **report})
    return report


def fio_synced_overwrites(lab: Lab, block: str) -> Report:
    mebibyte = os.urandom(2**20)
    with references.fio_file(lab).open("wb") as file:
        file.writelines([mebibyte] * FILE_MIB)
        file.flush()
        os.fsync(file.fileno())
    options = f"--ioengine=psync --bs={block} --fdatasync=1 --size={FILE_MIB}M --time_based --runtime={RUNTIME}"
    return references.fio(lab, options)


def probe_and_fio(lab: Lab) -> dict[str, float]:
    """Back to back, so that both meet the disk in the same state."""
    ours = probe(lab)
    figures = {"latency": ours["sync_latency_us"]["p50"], "rate": ours["write_bytes_per_second"] / 2**20}
    with without_huge_pages():
        figures["plain rate"] = probe(lab)["write_bytes_per_second"] / 2**20
    if references.has_fio(lab):
        figures["fio rate"] = fio_synced_overwrites(lab, "4M")["write"]["bw_bytes"] / 2**20
        small = fio_synced_overwrites(lab, "4k")
        parts = (small["write"]["clat_ns"], small["sync"]["lat_ns"])
        figures["fio latency"] = sum(part["percentile"]["50.000000"] for part in parts) / 1000
    return figures


def start_up_ms(lab: Lab) -> float:
    with lab.corelane_broker() as broker:
        broker.start()
        broker.stop()
        logged = re.search(r"preflight took ([\d.]+) ms", broker.log.read_text())
        if logged is None:
            raise Failure("the broker did not log how long its checks took")
    lab.runs.append({"tool": "suite", "preflight_ms": float(logged[1])})
    return float(logged[1])


def preflight(lab: Lab) -> Iterator[Row]:
    """The disk probe's figures beside fio's, and the time that the host checks add to a start."""
    runs = lab.repeat(lambda: probe_and_fio(lab))
    figures = {key: median(run[key] for run in runs) for key in runs[0]}
    for name, key, fio_key, unit in [
        ("Probe, 4 KiB write and sync, median", "latency", "fio latency", "µs"),
        ("Probe, synced 4 MiB writes", "rate", "fio rate", "MiB/s"),
        ("Probe, synced 4 MiB writes, without huge pages", "plain rate", "fio rate", "MiB/s"),
    ]:
        figure, reference = figures[key], figures.get(fio_key)
        # A row has one bound, so show the one on the side where the probe fell.
        is_lower = reference is not None and figure < reference
        target = Target("at least", round(1 / AGREEMENT, 3)) if is_lower else Target("at most", AGREEMENT)
        yield Row(name, figure, unit, "fio", reference, target)
    took = median(lab.repeat(lambda: start_up_ms(lab)))
    yield Row("Host checks at start-up", took, "ms", target=Target("under", 20, "figure"))
