"""Figures, rows and curves from the reports of several runs."""

from collections.abc import Iterator
from typing import Any

from broker import Failure
from lab import Lab, Report
from results import Cpu, Curves, Median, Row, Target
from table import number

# Above this share of its core, the load generator may be what limits a run at full speed.
SATURATED_CORES = 0.9
# The fewest samples with which each percentile differs from the maximum.
SAMPLES_NEEDED = {"p50": 1, "p90": 10, "p99": 100, "p999": 1000, "p9999": 10_000, "max": 1}
BULK_RECORDS_PER_GIB = 2**20


def mid(reports: list[Report], *path: str) -> Median:
    """The median over runs of one field."""
    values: list[Any] = reports
    for key in path:
        values = [value[key] for value in values]
        if None in values:
            raise Failure(f"a run has no {key}: nothing was acknowledged while it measured")
    return Median(values)


def mid_if_any(reports: list[Report], *path: str) -> Median | None:
    return mid(reports, *path) if reports else None


def cpu_us_each(reports: list[Report]) -> Median | None:
    """Over the runs in which anything was acknowledged."""
    return mid_if_any([run for run in reports if run["broker"]["cpu_us_each"] is not None], "broker", "cpu_us_each")


def cpu_per_gib(reports: list[Report]) -> Median:
    """A GiB that was only written counts as half, so that a consumer that falls behind is no gain."""
    return Median(
        run["broker"]["cores"] * BULK_RECORDS_PER_GIB * 2 / (run["per_second"] + run["consumed_per_second"] or 1)
        for run in reports
    )


def cpu(reports: list[Report], unit: str = "record") -> Cpu:
    cores, each = mid(reports, "broker", "cores"), cpu_us_each(reports)
    per_unit = "" if each is None else f", {number(each)} µs/{unit}"
    return Cpu(f"{cores:.2f} cores{per_unit}", float(mid(reports, "generator_cores")))


def note_saturation(lab: Lab, load: str, reports: list[Report]) -> None:
    if (cores := mid(reports, "generator_cores")) > SATURATED_CORES:
        lab.note(f"{load}: the generator used {cores:.2f} of its core, so Corelane may be faster than shown.")


def against(
    name: str, field: str, unit: str, ours: list[Report], *peers: tuple[str, list[Report], Target | None]
) -> Iterator[Row]:
    """For each peer, a row of its own with what it cost, and Corelane's beside it."""
    for peer, theirs, target in peers:
        if theirs:
            yield Row(f"{name}, {peer}", mid(theirs, field), unit, cpu=cpu(theirs))
        yield Row(name, mid(ours, field), unit, peer, mid_if_any(theirs, field), target, cpu(ours))


def plot(lab: Lab, title: str, series: dict[str, list[Report]], field: str = "ack_latency_us") -> None:
    """Adds latency by percentile to the report, with a line for each series that has runs."""

    def line(reports: list[Report]) -> dict[str, list[float]]:
        samples = min(mid(reports, field, "samples").runs)
        return {key: list(mid(reports, field, key).runs) for key, least in SAMPLES_NEEDED.items() if samples >= least}

    lab.outcome.curves.append(Curves(title, {name: line(reports) for name, reports in series.items() if reports}))
