"""How far `corelane preflight --probe` can be trusted, and what the checks add to a start."""

import ctypes
import json
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import references
from broker import Failure
from lab import Lab, Report
from results import Median, Row, Target

AGREEMENT = 1.5
# The probe's own file size and time for each kind of write.
FILE_MIB = 256
RUNTIME = "2s"
PR_SET_THP_DISABLE = 41


@contextmanager
def without_huge_pages() -> Iterator[None]:
    """For processes started inside. On some disks it halves the rate of large writes, which need more requests."""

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
    """As the probe does it: through io_uring, one request at a time, over a file filled by direct writes of 4 MiB."""
    descriptor = os.open(references.fio_file(lab), os.O_WRONLY | os.O_CREAT | os.O_DIRECT)
    with open(descriptor, "wb", buffering=0) as file, mmap.mmap(-1, 4 * 2**20) as aligned:
        aligned.write(os.urandom(len(aligned)))
        file.writelines(aligned for _ in range(FILE_MIB // 4))
        os.fsync(descriptor)
    pattern = f"--ioengine=io_uring --iodepth=1 --bs={block} --fdatasync=1 --size={FILE_MIB}M"
    return references.fio(lab, f"{pattern} --lat_percentiles=1 --time_based --runtime={RUNTIME}")


def probe_and_fio(lab: Lab) -> dict[str, float]:
    """Each pair back to back, so that both meet the disk in the same state."""
    figures = {}
    for pages in ("huge", "small"):
        with without_huge_pages() if pages == "small" else nullcontext():
            ours = probe(lab)
            figures[f"{pages} rate"] = ours["write_bytes_per_second"] / 2**20
            if references.has_fio(lab):
                figures[f"fio {pages} rate"] = fio_synced_overwrites(lab, "4M")["write"]["bw_bytes"] / 2**20
    figures |= {"median": ours["sync_latency_us"]["p50"], "mean": ours["sync_latency_us"]["mean"]}
    if references.has_fio(lab):
        small = fio_synced_overwrites(lab, "4k")
        # fio times the write and the sync apart. Their means add up exactly, and their medians roughly.
        parts = (small["write"]["lat_ns"], small["sync"]["lat_ns"])
        figures["fio median"] = sum(part["percentile"]["50.000000"] for part in parts) / 1000
        figures["fio mean"] = sum(part["mean"] for part in parts) / 1000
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
    figures = {key: Median(run[key] for run in runs) for key in runs[0]}
    for name, key, unit in [
        ("Probe, 4 KiB write and sync, median", "median", "µs"),
        ("Probe, 4 KiB write and sync, mean", "mean", "µs"),
        ("Probe, synced 4 MiB writes, both in huge pages", "huge rate", "MiB/s"),
        ("Probe, synced 4 MiB writes, both in small pages", "small rate", "MiB/s"),
    ]:
        figure, reference = figures[key], figures.get(f"fio {key}")
        # A row has one bound, so show the one on the side where the probe fell.
        is_lower = reference is not None and figure < reference
        target = Target("at least", round(1 / AGREEMENT, 3)) if is_lower else Target("at most", AGREEMENT)
        yield Row(name, figure, unit, "fio", reference, target)
    unequal = "Probe, synced 4 MiB writes, in huge pages as by default"
    yield Row(unequal, figures["huge rate"], "MiB/s", "fio in small pages", figures.get("fio small rate"))
    took = Median(lab.repeat(lambda: start_up_ms(lab)))
    yield Row("Host checks at start-up", took, "ms", target=Target("under", 20, "figure"))
