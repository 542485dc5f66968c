"""Measures Corelane against its performance targets, beside fio, bare TCP and Apache Kafka."""

import argparse
import json
import os
import platform
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from broker import Failure
from lab import Lab, say
from results import Row, markdown
from scenarios import SCENARIOS

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "target" / "bench"
GIB_NEEDED = 15


def separate_cpus() -> tuple[int, int]:
    """A CPU for the broker and one for the load, on different physical cores if there are two."""

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    cpus = sorted(os.sched_getaffinity(0))
    broker = cpus[-1]
    return broker, next((cpu for cpu in cpus if core(cpu) != core(broker)), cpus[0])


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:16}{scenario.__doc__}" for name, scenario in SCENARIOS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"scenarios:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--only", action="append", choices=SCENARIOS, metavar="SCENARIO", help="run only this; may be repeated")
    add("--quick", action="store_true", help="one very short run of each, to see that the suite works")
    add("--no-kafka", action="store_true", help="leave out Apache Kafka")
    for name, variable in [("corelane", "CORELANE"), ("corelane-bench", "CORELANE_BENCH")]:
        default = os.environ.get(variable) or ROOT / "target" / "release" / name
        add(f"--{name}", type=Path, default=default, metavar="FILE", help=f"default: ${variable}, or target/release")
    add("--data-dir", type=Path, default=OUTPUT, metavar="DIR", help="on the disk to measure; default: target/bench")
    for name, cpu in zip(["--broker-cpu", "--load-cpu"], separate_cpus(), strict=True):
        add(name, type=int, default=cpu, choices=sorted(os.sched_getaffinity(0)), metavar="CPU", help=f"default: {cpu}")

    arguments = parser.parse_args()
    for binary in (arguments.corelane, arguments.corelane_bench):
        if not binary.is_file() or not os.access(binary, os.X_OK):
            parser.error(f"{binary} is not a program: build it with `cargo build --release`")
    try:
        arguments.data_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot use --data-dir: {error}")
    free = shutil.disk_usage(arguments.data_dir).free / 2**30
    if free < GIB_NEEDED and not arguments.quick:
        parser.error(f"{arguments.data_dir} has {free:.1f} GiB free, and the suite needs {GIB_NEEDED}")
    return arguments


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{model}, {os.cpu_count()} CPUs, {memory:.0f} GiB, Linux {platform.release()}"


def measure(lab: Lab, names: list[str]) -> tuple[list[Row], list[str]]:
    """Returns the rows, and the scenarios that failed. One failure does not stop the others."""
    rows: list[Row] = []
    failed = []
    for name in names:
        say(f"{name}: {SCENARIOS[name].__doc__}")
        first_run = len(lab.runs)
        try:
            for row in SCENARIOS[name](lab):
                rows.append(row)
                say("  " + " | ".join(filter(None, row.cells())))
        except Failure as failure:
            say(f"  {failure}")
            failed.append(name)
            lab.notes.append(f"**{name} failed**: {str(failure).splitlines()[0]}")
        for run in lab.runs[first_run:]:
            run["scenario"] = name
    return rows, failed


def main() -> int:
    arguments = parse_arguments()
    began = time.monotonic()
    # As an exception, so that the broker is ended and its data removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.sched_setaffinity(0, {arguments.load_cpu})
    with tempfile.TemporaryDirectory(prefix="data-", dir=arguments.data_dir) as scratch:
        lab = Lab(
            corelane_binary=arguments.corelane.resolve(),
            bench_binary=arguments.corelane_bench.resolve(),
            kafka_home=None if arguments.no_kafka else OUTPUT / "kafka",
            scratch=Path(scratch).resolve(),
            broker_cpu=arguments.broker_cpu,
            load_cpu=arguments.load_cpu,
            quick=arguments.quick,
        )
        lab.note(f"{describe_machine()}; broker on CPU {lab.broker_cpu}, load on CPU {lab.load_cpu}.")
        lab.note("A quick run: its figures mean little." if lab.quick else "Each figure is the median of three runs.")
        if lab.broker_cpu == lab.load_cpu:
            lab.note("Broker and load share one CPU, which the targets do not allow for.")
        rows, failed = measure(lab, arguments.only or list(SCENARIOS))

    OUTPUT.mkdir(parents=True, exist_ok=True)
    path = OUTPUT / time.strftime("results-%Y%m%dT%H%M%SZ.json", time.gmtime())
    results = {"rows": [row.as_json() for row in rows], "notes": lab.notes, "failed": failed, "runs": lab.runs}
    path.write_text(json.dumps(results, indent=1) + "\n")
    print(markdown(rows), "", *(f"- {note}" for note in lab.notes), sep="\n")
    say(f"\nTook {time.monotonic() - began:.0f} s. Every run is in {path}.")
    return 1 if failed else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
