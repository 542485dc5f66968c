"""What the disk and the loopback interface can do with no broker in the way."""

import json
import os
import platform
import re
import shutil
from collections.abc import Generator
from pathlib import Path

from figures import mid
from lab import Lab, Report
from results import Median, Row

LIMIT = "lower of fio and loopback"
WRITTEN_MIB = 64

# fio's own huge-page modes need pages reserved by root. These put its buffers in a heap of transparent ones.
HUGE_MALLOC = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_threshold=33554432:glibc.malloc.top_pad=4194304"
FIRST_GLIBC_WITH_HUGE_MALLOC = (2, 35)


def has_fio(lab: Lab) -> bool:
    if shutil.which("fio") is None:
        lab.note("Skipped the disk references, and the targets that rest on them: fio is not installed.")
        return False
    if tuple(map(int, re.findall(r"\d+", platform.libc_ver()[1]))) < FIRST_GLIBC_WITH_HUGE_MALLOC:
        lab.note("This C library cannot give fio huge pages, so it may understate the disk by up to half.")
    return True


def fio_file(lab: Lab) -> Path:
    return lab.scratch / "fio.data"


def fio(lab: Lab, options: str) -> Report:
    """Its buffers are in huge pages, like the broker's. In small ones it would understate the disk by up to half."""
    environment = f"GLIBC_TUNABLES={HUGE_MALLOC}"
    command = ["fio", "--name=reference", f"--filename={fio_file(lab).name}", "--output-format=json"]
    # The offset keeps the buffers clear of the heap's ragged start, where no huge page fits.
    arguments = ["--rw=write", "--direct=1", "--iomem_align=2M", *options.split()]
    try:
        output = lab.output(["env", environment, *command, *arguments], lab.broker_cpu)
    finally:
        fio_file(lab).unlink(missing_ok=True)
    # fio may print notes before its JSON.
    job: Report = json.loads(output[output.index("{") :])["jobs"][0]
    figures = {key: job[key] for key in ("read", "write", "sync")}
    lab.runs.append({"tool": "fio", "environment": environment, "arguments": arguments, **figures})
    return job


def sequential_write_mib_per_second(lab: Lab) -> float:
    """Direct writes of 1 MiB, eight at a time, to a new file."""
    size = "1G" if lab.quick else "10G"
    runtime = round(lab.seconds(3) * 1000)
    job = fio(lab, f"--ioengine=io_uring --bs=1M --iodepth=8 --size={size} --runtime={runtime}ms --end_fsync=1")
    return float(job["write"]["bw_bytes"]) / 2**20


def sequential_read_mib_per_second(lab: Lab) -> Median | None:
    """Direct reads of 1 MiB, eight at a time, of a file that fio writes first."""
    options = f"--rw=read --ioengine=io_uring --bs=1M --iodepth=8 --size={'64M' if lab.quick else '1G'}"
    return Median(lab.repeat(lambda: fio(lab, options)["read"]["bw_bytes"] / 2**20)) if has_fio(lab) else None


def write_fio_file(lab: Lab) -> None:
    """So that fio's next job overwrites blocks, as the journal does."""
    with fio_file(lab).open("wb") as file:
        file.write(os.urandom(2**20) * WRITTEN_MIB)
        file.flush()
        os.fsync(file.fileno())


def overwrite(lab: Lab, seconds: float, options: str) -> Report:
    runtime = round(lab.seconds(seconds) * 1000)
    return fio(lab, f"--ioengine=psync {options} --size={WRITTEN_MIB}M --time_based --runtime={runtime}ms")


def paced_synced_writes(lab: Lab, mib_per_second: int) -> Report:
    """Synced direct writes of 16 KiB, one at a time. Time for which one was overdue does not count."""
    job = overwrite(lab, 3.5, f"--bs=16k --sync=dsync --rate={mib_per_second}m")
    return {"ack_latency_us": {"p99": job["write"]["clat_ns"]["percentile"]["99.000000"] / 1000}}


def write_and_sync_us(lab: Lab) -> float:
    """The median direct write of 4 KiB plus the median fdatasync, on a file that was written before."""
    write_fio_file(lab)
    job = overwrite(lab, 2, "--bs=4k --fdatasync=1")
    medians = [part["percentile"]["50.000000"] for part in (job["write"]["clat_ns"], job["sync"]["lat_ns"])]
    return float(sum(medians)) / 1000


def loopback(lab: Lab) -> Report:
    arguments = f"loopback --cpu {lab.load_cpu} --server-cpu {lab.broker_cpu} --duration {lab.seconds(1)}s".split()
    report: Report = json.loads(lab.output([str(lab.bench_binary), *arguments, "--json"], lab.load_cpu))
    lab.runs.append({"tool": "corelane-bench", "arguments": arguments, **report})
    return report


def bulk_limit(lab: Lab) -> Generator[Row, None, Median | None]:
    """Yields both limits of bulk traffic, and returns the lower."""
    copy = mid(lab.repeat(lambda: loopback(lab)), "copy_mib_per_second")
    yield Row("Loopback copy", copy, "MiB/s")
    if not has_fio(lab):
        return None
    disk = Median(lab.repeat(lambda: sequential_write_mib_per_second(lab)))
    yield Row("fio, sequential direct write", disk, "MiB/s")
    return min(copy, disk)
