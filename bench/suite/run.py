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
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import report
from broker import Failure
from lab import Lab, say
from results import Outcome, Results, from_json
from scenarios import GROUPS, SCENARIOS
from table import cells, markdown

ROOT = Path(__file__).resolve().parents[2]
OUTPUT = ROOT / "target" / "bench"
GIB_NEEDED = 30
MOST_STOLEN = 0.05


def separate_cpus() -> tuple[int, int]:
    """A CPU for the broker and one for the load, on different physical cores if there are two."""

    def core(cpu: int) -> str:
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        return siblings.read_text() if siblings.exists() else str(cpu)

    cpus = sorted(os.sched_getaffinity(0))
    broker = cpus[-1]
    return broker, next((cpu for cpu in cpus if core(cpu) != core(broker)), cpus[0])


def parse_arguments() -> argparse.Namespace:
    listing = "\n\n".join(
        "\n".join([f"{group} scenarios:", *(f"  {name:21}{it.__doc__}" for name, it in scenarios.items())])
        for group, scenarios in GROUPS.items()
    )
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=listing, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    only = "run only this scenario, or the group `basic` or `long`; may be repeated"
    add("--only", action="append", choices=[*SCENARIOS, *GROUPS], metavar="NAME", help=only)
    add("--quick", action="store_true", help="one very short run of each, to see that the suite works")
    add("--no-kafka", action="store_true", help="leave out Apache Kafka")
    patience = "count a scenario as failed after this long, and go on to the next; default: 900"
    add("--give-up-after", type=int, default=900, metavar="SECONDS", help=patience)
    add("--render", nargs="+", type=Path, metavar="JSON", help="measure nothing: merge saved results, and report them")
    stamped = OUTPUT / time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    add("--output", type=Path, default=stamped, metavar="DIR", help="for the results; default: target/bench/<time>")
    for name, variable in [("corelane", "CORELANE"), ("corelane-bench", "CORELANE_BENCH")]:
        default = os.environ.get(variable) or ROOT / "target" / "release" / name
        add(f"--{name}", type=Path, default=default, metavar="FILE", help=f"default: ${variable}, or target/release")
    add("--data-dir", type=Path, default=OUTPUT, metavar="DIR", help="on the disk to measure; default: target/bench")
    for name, cpu in zip(["--broker-cpu", "--load-cpu"], separate_cpus(), strict=True):
        add(name, type=int, default=cpu, choices=sorted(os.sched_getaffinity(0)), metavar="CPU", help=f"default: {cpu}")

    arguments = parser.parse_args()
    try:
        if arguments.render:
            arguments.saved = merge(arguments.render)
        else:
            check_setup(arguments)
            earlier = arguments.output / report.RESULTS
            arguments.saved = merge([earlier] if earlier.exists() else [])
        arguments.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    return arguments


def merge(files: list[Path]) -> Results:
    """A scenario that is in several files is taken from the last."""
    results: Results = {}
    for file in files:
        try:
            results |= from_json(json.loads(file.read_bytes()))
        except ValueError as error:
            raise ValueError(f"cannot use {file}: {error}") from None
    return {name: results[name] for name in [*SCENARIOS, *results] if name in results}


def check_setup(arguments: argparse.Namespace) -> None:
    if not 0 < arguments.give_up_after < 2**31:
        raise ValueError("--give-up-after takes a positive number of seconds")
    for binary in (arguments.corelane, arguments.corelane_bench):
        if not binary.is_file() or not os.access(binary, os.X_OK):
            raise ValueError(f"{binary} is not a program: build it with `cargo build --release`")
    try:
        arguments.data_dir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(f"cannot use --data-dir: {error}") from None
    free = shutil.disk_usage(arguments.data_dir).free / 2**30
    if free < GIB_NEEDED and not arguments.quick:
        raise ValueError(f"{arguments.data_dir} has {free:.1f} GiB free, and the suite needs {GIB_NEEDED}")


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.split(":", 1)[1].strip() for line in lines if line.startswith("model name")), platform.machine())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{model}, {os.cpu_count()} CPUs, {memory:.0f} GiB, Linux {platform.release()}"


def stolen_seconds() -> float:
    """For which a hypervisor has kept the average CPU from running, since the machine started."""
    ticks = int(Path("/proc/stat").read_text().split()[8])
    return ticks / os.sysconf("SC_CLK_TCK") / (os.cpu_count() or 1)


@contextmanager
def within(seconds: int) -> Iterator[None]:
    def give_up(*_: object) -> None:
        raise Failure(f"gave up after {seconds} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def run_scenario(lab: Lab, name: str, seconds: int) -> Outcome:
    """A failure is part of the outcome, so that it does not stop the other scenarios."""
    scenario, began, stolen_before = SCENARIOS[name], time.monotonic(), stolen_seconds()
    machine = f"{describe_machine()}; broker on CPU {lab.broker_cpu}, load on CPU {lab.load_cpu}"
    outcome = Outcome(scenario.__doc__ or "", machine, time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()), lab.quick)
    lab.outcome = outcome
    say(f"{name}: {outcome.description}")
    if lab.broker_cpu == lab.load_cpu:
        lab.note("Broker and load share one CPU, which the targets do not allow for.")
    with lab.surviving_failure(), lab.own_scratch(name), within(seconds):
        for row in scenario(lab):
            say("  " + " | ".join(filter(None, cells(row))))
            outcome.rows.append(row)
    outcome.seconds = time.monotonic() - began
    if (stolen := (stolen_seconds() - stolen_before) / outcome.seconds) > MOST_STOLEN:
        lab.note(f"The hypervisor took {stolen:.0%} of the CPUs' time during `{name}`, which blurs its figures.")
    say(f"  Took {outcome.seconds:.0f} s.")
    return outcome


def measure(arguments: argparse.Namespace) -> Results:
    results: Results = arguments.saved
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
        for name in dict.fromkeys(name for it in arguments.only or GROUPS for name in GROUPS.get(it, [it])):
            results[name] = run_scenario(lab, name, arguments.give_up_after)
            # After each, so that an interrupted run keeps what it has.
            try:
                report.write(results, arguments.output)
            except Exception:  # noqa: BLE001
                say(f"Could not write every file; trying again later.\n{traceback.format_exc()}")
    return results


def main() -> int:
    arguments = parse_arguments()
    results = arguments.saved if arguments.render else measure(arguments)
    report.write(results, arguments.output)
    print(markdown(results), end="")
    say(f"\nThe table, report.html, and every run as JSON are in {arguments.output}.")
    return 1 if any(outcome.failure for outcome in results.values()) else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
